"""Draws and log-probabilities in numpy, by sorting, from the documented rule."""

from collections import Counter

import numpy as np

WORD = (1 << 64) - 1


def random_bits(key, counter):
    """SplitMix64. The counter is a number or an array of uint64."""
    bits = (key + ((counter + 1) * 0x9E3779B97F4A7C15 & WORD)) & WORD
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & WORD
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & WORD
    return bits ^ bits >> 31


def gumbel_noise(seed, position, count):
    bits = random_bits(random_bits(random_bits(seed, 0), position), np.arange(count, dtype=np.uint64))
    return -np.log(-np.log(((bits >> 41) + 0.5) / 2**23))


def adjust(logits, prompt, answer, logit_bias=None, repetition_penalty=1, presence_penalty=0, frequency_penalty=0, **_):
    logits = logits.astype(np.float64)
    for token, bias in (logit_bias or {}).items():
        logits[int(token)] += bias
    seen = list({*prompt, *answer})
    logits[seen] *= np.where(logits[seen] > 0, 1 / repetition_penalty, repetition_penalty)
    for token, count in Counter(answer).items():
        logits[token] -= presence_penalty + count * frequency_penalty
    return logits


def kept(logits, temperature, top_k=0, top_p=1, min_p=0, **_):
    """Each token's logit below the largest, over the temperature, or -inf if it is left out. Ties stay together."""
    scores = (logits - logits.max()) / temperature
    falling = np.sort(scores)[::-1]
    if 0 < top_k < len(falling):
        falling = falling[falling >= falling[top_k - 1]]
    if top_p < 1:
        mass = np.cumsum(np.exp(falling))
        falling = falling[: np.searchsorted(mass, top_p * mass[-1], side="right") + 1]
    return np.where((scores >= falling[-1]) & (np.exp(scores) >= min_p), scores, -np.inf)


def draw(logits, position, temperature, seed=0, **settings):
    if not temperature:
        return int(logits.argmax())
    return int((kept(logits, temperature, **settings) + gumbel_noise(seed, position, len(logits))).argmax())


def ranking(logits):
    """The tokens from the likeliest on, and each token's log-probability."""
    return np.argsort(-logits, kind="stable"), logits - np.logaddexp.reduce(logits.astype(np.float64))
