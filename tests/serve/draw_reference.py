"""Draws and log-probabilities in numpy, by sorting, from the documented rule."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

WORD = (1 << 64) - 1


def random_bits(key: int, counter: Any) -> Any:
    """SplitMix64. The counter is a number or an array of uint64."""
    bits = (key + ((counter + 1) * 0x9E3779B97F4A7C15 & WORD)) & WORD
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & WORD
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & WORD
    return bits ^ bits >> 31


def gumbel_noise(seed: int, position: int, count: int) -> np.ndarray:
    bits = random_bits(random_bits(random_bits(seed, 0), position), np.arange(count, dtype=np.uint64))
    fractions: np.ndarray = ((bits >> 41) + 0.5) / 2**23
    return np.asarray(-np.log(-np.log(fractions)))


def adjust(
    logits: np.ndarray,
    prompt: Sequence[int],
    answer: Sequence[int],
    logit_bias: Mapping[str, float] | None = None,
    repetition_penalty: float = 1,
    presence_penalty: float = 0,
    frequency_penalty: float = 0,
    **_: object,
) -> np.ndarray:
    logits = logits.astype(np.float64)
    for key, bias in (logit_bias or {}).items():
        logits[int(key)] += bias
    seen = list({*prompt, *answer})
    logits[seen] *= np.where(logits[seen] > 0, 1 / repetition_penalty, repetition_penalty)
    for token, count in Counter(answer).items():
        logits[token] -= presence_penalty + count * frequency_penalty
    return logits


def kept(
    logits: np.ndarray, temperature: float, top_k: int = 0, top_p: float = 1, min_p: float = 0, **_: object
) -> np.ndarray:
    """Each token's logit below the largest, over the temperature, or -inf if it is left out. Ties stay together."""
    scores = (logits - logits.max()) / temperature
    falling = np.sort(scores)[::-1]
    if 0 < top_k < len(falling):
        falling = falling[falling >= falling[top_k - 1]]
    if top_p < 1:
        mass = np.cumsum(np.exp(falling))
        falling = falling[: np.searchsorted(mass, top_p * mass[-1], side="right") + 1]
    return np.where((scores >= falling[-1]) & (np.exp(scores) >= min_p), scores, -np.inf)


def draw(logits: np.ndarray, position: int, temperature: float, seed: int = 0, **settings: Any) -> int:
    if not temperature:
        return int(logits.argmax())
    return int((kept(logits, temperature, **settings) + gumbel_noise(seed, position, len(logits))).argmax())


def ranking(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tokens from the likeliest on, and each token's log-probability."""
    return np.argsort(-logits, kind="stable"), logits - np.logaddexp.reduce(logits.astype(np.float64))
