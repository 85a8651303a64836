"""Attention over chosen blocks, and the other built-in functions that look back at tokens, in numpy."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from expert_reference import ExpertProbes, pool, weigh
from layer_reference import Value, by_head

MULTIPLIERS = [0x1F3D5B79A3C5E1, -0x2468ACE13579BD, 0x7FFFFFFFFFFFFFF1, 3]  # some products are negative, or overflow


def positions_seen(token: int, selected: Value, every: int, open_block: bool) -> list[int]:
    complete = (token + 1) // every
    chosen = [int(block) * every + i for block in selected[token, :complete] for i in range(every)]
    return chosen + list(range(complete * every, token + 1) if open_block else [])


def attend_to_blocks(queries: Value, keys: Value, values: Value, scale: float, **how: Any) -> Value:
    """Of [tokens, heads, columns]. A token that sees nothing gets zeros."""
    results = np.zeros_like(values)
    for token, query in enumerate(queries):
        if seen := positions_seen(token, how["selected"], how["every"], how.get("open_block", True)):
            weights = weigh(scale * np.einsum("hd,shd->hs", query, keys[seen]), how.get("sinks"))
            results[token] = np.einsum("hs,shd->hd", weights, values[seen])
    return results.reshape(len(queries), -1)


def group_mean(x: Value, groups: int = 1) -> Value:
    return x.reshape(len(x), groups, -1).mean(axis=2).repeat(x.shape[1] // groups, axis=1)


def repeat(x: Value, times: int) -> Value:
    return np.repeat(x, times, axis=1)


def ngram_hash(tokens: list[int], length: int, boundary: int) -> int:
    """Of the n-gram that ends with the last token, as a signed integer of 64 bits."""
    *earlier, last = tokens
    ends = [place for place, token in enumerate(earlier) if token == boundary]
    text = [boundary] * length + earlier[ends[-1] + 1 if ends else 0 :] + [last]
    mixed = 0
    for token, multiplier in zip(reversed(text[-length:]), MULTIPLIERS, strict=False):
        mixed ^= token * multiplier
    return (mixed + 2**63) % 2**64 - 2**63


class BlockProbes(ExpertProbes):
    def built_ins(self) -> dict[str, Any]:
        functions: list[Any] = [group_mean, repeat, self.attend, self.pool, self.ngram_embedding]
        return super().built_ins() | {function.__name__: function for function in functions}

    def attend(self, q: Value, k: Value, v: Value, head_dim: int, scale: float, **how: Any) -> Value:
        heads = q.shape[1] // head_dim
        queries, keys, values = (by_head(x, head_dim, heads) for x in (q, self.cached(k, "k"), self.cached(v, "v")))
        return attend_to_blocks(queries, keys, values, scale, **how)

    def attend_latent(self, q: Value, entries: Value, heads: int, scale: float, **how: Any) -> Value:
        queries, keys = q.reshape(len(q), heads, -1), by_head(self.cached(entries, "k"), entries.shape[1], heads)
        values = keys[..., : queries.shape[2]]
        if "tails" in how:
            queries = np.dstack([queries, how["tails"].reshape(len(q), heads, -1)])
        return attend_to_blocks(queries, keys, values, scale, **how)

    def best_entries(self, q: Value, weights: Value | None, entries: Value, every: int, top: int) -> Value:
        ones = np.ones((len(q), q.shape[1] // entries.shape[1]))
        return super().best_entries(q, ones if weights is None else weights, entries, every, top)

    def pool(self, values: Value, scores: None, bias: None, every: int) -> Value:
        return pool(values, np.zeros_like(values), np.zeros(every * values.shape[1]), every)

    def causal_conv(self, x: Value, module: str, taps: int, bias: bool = False, dilation: int = 1) -> Value:
        y = np.zeros_like(x)
        for first in range(dilation):
            y[first::dilation] = super().causal_conv(x[first::dilation], module, taps, bias)
        return y

    def ngram_embedding(
        self, module: str, width: int, longest: int, heads: int, boundary: int, *names: str, **how: Any
    ) -> Value:
        hashes, unit = (longest - 1) * heads, how.get("rows_unit", 1)
        sizes = np.array([31, 37, 41, 43, 47, 53][:hashes])
        offsets = np.cumsum(sizes) - sizes
        for name, numbers in zip(names, [MULTIPLIERS[:longest], sizes, offsets], strict=True):
            self.stored[name] = torch.tensor(numbers)
        table = self.floats(f"{module}.weight", -(-sizes.sum() // unit) * unit, width // hashes)
        if "shards" in how:
            whole = self.stored.pop(f"{module}.weight")
            for index, (first, end) in enumerate(pairwise([0, 50, 51, 130, len(table)])):
                self.stored[f"{module}.{how['shards']}{index}.weight"] = whole[first:end].clone()
        prefixes = [list(self.tokens[: end + 1]) for end in range(len(self.tokens))]
        mixed = np.array([[ngram_hash(own, 2 + i // heads, boundary) for i in range(hashes)] for own in prefixes])
        return table[offsets + mixed % sizes].reshape(len(prefixes), width)
