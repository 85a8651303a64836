"""The built-in functions for experts and latent attention in numpy, and models whose logits are probes side by side.

Each function says what the result is, for one token at a time, and nothing of how a kernel gets there.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import yaml
from formats import Config, Format, Tensors
from layer_reference import Reference, Value, by_head
from packed_models import DRAWN_TOKENS
from safetensors.torch import save_file

# Token t has row t % DRAWN_TOKENS of each input. These are letters, so that a tokenizer of bytes can say them.
TOKENS = (ord("a") + np.r_[:DRAWN_TOKENS, np.random.default_rng(0).integers(DRAWN_TOKENS, size=206)]).tolist()


def softmax(scores: Value, axis: int = -1) -> Value:
    weights = np.exp(scores - scores.max(axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)


def best(ranks: Value, count: int) -> Value:
    """The highest first, and of equals the earliest. A NaN is as low as anything."""
    return np.argsort(-np.where(np.isnan(ranks), -np.inf, ranks), kind="stable")[:count]


def choose_experts(ranks: Value, top: int, groups: int, kept_groups: int, group_top: int) -> Value:
    group_ranks = np.sort(ranks.reshape(groups, -1))[:, -group_top:].sum(axis=1)
    running = np.arange(len(ranks)).reshape(groups, -1)[np.sort(best(group_ranks, kept_groups))].ravel()
    return running[best(ranks[running], top)]


def mix(x: Value, weights: Value, parts: int | None = None) -> Value:
    shape = len(x), parts or weights.shape[1], -1
    return np.einsum("tiw,tij->tjw", x.reshape(shape), weights.reshape(shape)).reshape(len(x), -1)


def balance(x: Value, rounds: int, eps: float) -> Value:
    matrices = softmax(x.reshape(len(x), round(x.shape[1] ** 0.5), -1)) + eps
    for axis in ([1, 2] * rounds)[:-1]:
        matrices = matrices / (matrices.sum(axis=axis, keepdims=True) + eps)
    return matrices.reshape(x.shape)


def pool(values: Value, scores: Value, bias: Value, every: int, overlapping: bool = False) -> Value:
    both = np.stack([values, scores + bias.reshape(every, -1)[np.arange(len(values)) % every]])
    early, late = np.split(both, 2, axis=2) if overlapping else (both[:, :0], both)
    means = []
    for token in range(len(values)):
        start = token - token % every
        seen = np.hstack([early[:, max(start - every, 0) : start], late[:, start : token + 1]])
        means.append((seen[0] * softmax(seen[1], axis=0)).sum(axis=0))
    return np.array(means)


def weigh(scores: Value, sinks: Value | None) -> Value:
    """Of [heads, seen] scores."""
    return softmax(scores) if sinks is None else softmax(np.hstack([scores, sinks.T]))[:, :-1]


def attend(q: Value, k: Value, v: Value, head_dim: int, scale: float, sinks: Value | None = None) -> Value:
    queries, keys, values = (by_head(x, head_dim, q.shape[1] // head_dim) for x in (q, k, v))
    weights = [weigh(scale * np.einsum("hd,shd->hs", query, keys[: t + 1]), sinks) for t, query in enumerate(queries)]
    return np.array([np.einsum("hs,shd->hd", own, values[: t + 1]).ravel() for t, own in enumerate(weights)])


class ExpertProbes(Reference):
    """`inputs` are the embedding's columns by name, each [DRAWN_TOKENS, width]. `probes` are expressions of those and
    of what `prelude` defines.

    `layouts` gives, for the module that holds them, each expert's format. Other experts are stacked floats.
    """

    def __init__(
        self,
        folder: Path,
        inputs: Mapping[str, Value],
        probes: Mapping[str, str],
        dtype: torch.dtype,
        prelude: str = "",
        layers: Mapping[str, str] | None = None,
        layouts: Mapping[str, Callable[[int], Format]] | None = None,
    ) -> None:
        self.folder, self.inputs, self.dtype, self.layouts = folder, inputs, dtype, layouts or {}
        self.stored: Tensors = {}
        self.by_token: Tensors = {}  # with DRAWN_TOKENS rows, until the vocabulary is known
        self.matrices: dict[str, Value] = {}
        widths = [values.shape[1] for values in inputs.values()]
        body = f'{", ".join(inputs)} = split(embedding("embed", config.vocab_size, {sum(widths)}), {widths})\n'
        body += f"{prelude.strip()}\nconcat([{', '.join(probes.values())}])"
        (folder / "model.yaml").write_text(yaml.safe_dump(dict(layers=dict(layers or {}), model=body)))
        with np.errstate(all="ignore"):
            super().__init__(folder / "model.yaml", TOKENS)
        self.ranges = dict(zip(probes, self.last_parts, strict=True))

    def built_ins(self) -> dict[str, Any]:
        functions: list[Any] = [mix, balance, pool, attend, self.concat, self.route, self.expert_linear]
        functions += [self.head_linear, self.attend_latent, self.best_entries]
        constants = dict(null=None, config=SimpleNamespace(vocab_size=None))
        return super().built_ins() | constants | {function.__name__: function for function in functions}

    def save(self, config: Config | None = None, **keys: Any) -> Path:
        """Returns a spec that has these keys too."""
        vocabulary = self.logits.shape[1]
        tensors = self.stored | {name: torch.from_numpy(values) for name, values in self.tensors.items()}
        tensors |= {name: rows[torch.arange(vocabulary) % DRAWN_TOKENS] for name, rows in self.by_token.items()}
        save_file(tensors, self.folder / "model.safetensors")
        settings = dict(vocab_size=vocabulary, dtype=str(self.dtype).removeprefix("torch.")) | (config or {})
        (self.folder / "config.json").write_text(json.dumps(settings))
        (self.folder / "spec.yaml").write_text(yaml.safe_dump(dict(extends="./model.yaml", checkpoint=".") | keys))
        return self.folder / "spec.yaml"

    def logits_with(self, **roundings: Callable[[Value, str], Value]) -> Value:
        """With other functions in place of `rounded_input` or `cached`."""
        for name, function in roundings.items():
            setattr(self, name, function)
        with np.errstate(all="ignore"):
            logits = self.names["model"]()
        for name in roundings:
            delattr(self, name)
        return logits

    def errors(self, got: Value, want: Value, names: Iterable[str]) -> dict[str, float]:
        """Of each probe's worst row, for as many tokens as `got` has. A row of zeros must be just that."""

        def worst(at: slice) -> float:
            misses, sizes = (np.linalg.norm(x[:, at], axis=1) for x in (got - want[: len(got)], want[: len(got)]))
            return float((misses / np.maximum(sizes, 1e-100)).max())

        with np.errstate(invalid="ignore"):
            return {name: worst(self.ranges[name]) for name in names}

    def assert_within(self, got: Value, want: Value, bound: float, names: Iterable[str]) -> None:
        wrong = {name: f"{error:.2g}" for name, error in self.errors(got, want, names).items() if not error <= bound}
        assert not wrong, f"with {len(got)} tokens, off by more than {bound}: {wrong}"

    def rounded_input(self, x: Value, module: str) -> Value:
        return x

    def cached(self, entries: Value, module: str) -> Value:
        return entries

    # Tensors

    def path(self, name: str) -> str:
        return ".".join([*self.scope, name])

    def floats(self, name: str, *shape: int) -> Value:
        values = np.random.default_rng(zlib.crc32(name.encode())).normal(0, shape[-1] ** -0.5, shape)
        self.stored[name] = torch.from_numpy(values).to(self.dtype)
        return self.stored[name].double().numpy()

    def codes(self, module: str, layout: Format, rows: int, columns: int) -> Value:
        if module not in self.matrices:
            torch.manual_seed(zlib.crc32(module.encode()))
            tensors, values = layout.pack(module, rows, columns)
            self.stored |= tensors
            self.matrices[module] = values.double().numpy()
        return self.matrices[module]

    def of_tokens(self, name: str, rows: torch.Tensor) -> Value:
        self.by_token[name] = rows
        return rows.double().numpy()[np.array(self.tokens) % DRAWN_TOKENS]

    # The built-in functions

    def concat(self, parts: Sequence[Value]) -> Value:
        ends = np.cumsum([part.shape[1] for part in parts])
        self.last_parts = [slice(end - part.shape[1], end) for part, end in zip(parts, ends, strict=True)]
        return np.hstack(parts)

    def embedding(self, module: str, vocabulary: int, width: int) -> Value:
        table = torch.from_numpy(np.hstack(list(self.inputs.values())))
        assert torch.equal(table.to(self.dtype).to(table.dtype), table)
        return self.of_tokens(f"{module}.weight", table.to(self.dtype))

    def route(self, scores: Value, top: int, **how: Any) -> list[Value]:
        scores = softmax(scores) if how.get("softmax") else scores
        if "table" in how:
            table = np.random.default_rng(1).integers(scores.shape[1], size=(DRAWN_TOKENS, top))
            table[::2] = table[0, 0]  # half of the tokens have one expert for all their choices
            chosen = self.of_tokens(self.path(how["table"]), torch.from_numpy(table)).astype(int)
        else:
            groups = how.get("groups", 1), how.get("kept_groups", 1), how.get("group_top", 1)
            chosen = np.array([choose_experts(ranks, top, *groups) for ranks in scores + how.get("bias", 0)])
        weights = np.take_along_axis(scores, chosen, axis=1)
        weights = weights / weights.sum(axis=1, keepdims=True) if how.get("renormalize") else weights
        gains = np.ravel(how["gains"])[chosen] if "gains" in how else 1
        return [chosen.astype(float), weights * how.get("scale", 1) * gains]

    def expert_linear(
        self, x: Value, chosen: Value, module: str, experts: int, width: int, parts: Sequence[str], **how: Any
    ) -> Value | list[Value]:
        inputs = by_head(x, x.shape[1] // (chosen.shape[1] if how.get("each") else 1), chosen.shape[1])
        stack, columns, rows = self.path(module), inputs.shape[2], len(parts) * width
        holder = stack.rpartition(".")[0]
        floats = None if holder in self.layouts else self.floats(stack, experts, rows, columns)
        biases = self.tensor(f"{module}_bias", (experts, rows), 0, 1) if how.get("bias") else np.zeros((experts, rows))
        results = np.zeros((len(parts), *chosen.shape, width))
        for expert in range(experts):
            rows_of_expert = (chosen == expert) & (expert in range(*how.get("range") or [experts]))
            for index, part in enumerate(parts):
                own, at = f"{holder}.{expert}.{part}", slice(index * width, (index + 1) * width)
                if floats is None:
                    matrix = self.codes(own, self.layouts[holder](expert), width, columns)
                else:
                    matrix = floats[expert, at]
                product = self.rounded_input(inputs[rows_of_expert], own) @ matrix.T
                results[index, rows_of_expert] = product + biases[expert, at]
        joined = list(results.reshape(len(parts), len(x), -1))
        return joined if len(parts) > 1 else joined[0]

    def head_linear(
        self, x: Value, module: str, heads: int, head_rows: int, columns: int, first: int, rows: int, **how: bool
    ) -> Value:
        whole = self.floats(self.path(f"{module}.weight"), heads * head_rows, columns)
        matrices = whole.reshape(heads, head_rows, columns)[:, first : first + rows]
        matrices = matrices if how.get("backwards") else matrices.transpose(0, 2, 1)
        parts = x.reshape(len(x), heads, -1)[:, :, : matrices.shape[1]]
        return np.einsum("thi,hio->tho", parts, matrices).reshape(len(x), -1)

    def attend_latent(self, q: Value, entries: Value, heads: int, scale: float, **how: Any) -> Value:
        queries, every, scope = q.reshape(len(q), heads, -1), how.get("every", 1), ".".join(self.scope)
        value_width, results = queries.shape[2], []
        if "tails" in how:
            queries = np.dstack([queries, how["tails"].reshape(len(q), heads, -1)[..., value_width - len(entries.T) :]])
        entries = self.cached(entries, scope)
        summaries = self.cached(how["summaries"], scope) if "summaries" in how else entries[:0]
        for token, query in enumerate(queries):
            complete = summaries[every - 1 : token + 1 : every]
            if "selected" in how:
                complete = complete[how["selected"][token, : len(complete)].astype(int)]
            seen = np.vstack([entries[: token + 1][-how.get("window", len(q)) :], complete])
            results.append((weigh(scale * query @ seen.T, how.get("sinks")) @ seen[:, :value_width]).ravel())
        return np.array(results)

    def best_entries(self, q: Value, weights: Value, entries: Value, every: int, top: int) -> Value:
        entries, results = self.cached(entries, ".".join(self.scope)), []
        for token, query in enumerate(q.reshape(len(q), weights.shape[1], -1)):
            ranks = weights[token] @ np.maximum(query @ entries[every - 1 : token + 1 : every].T, 0)
            results.append(np.sort(best(ranks, top)) if len(ranks) > top else np.arange(top))
        return np.array(results, dtype=float)
