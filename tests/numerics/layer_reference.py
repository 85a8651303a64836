"""Evaluates a spec with numpy, in float64, and draws the weights that it asks for.

The layer language is nearly Python, so Python runs it: this file shares no code with the compiler. It knows the keys
`extends`, `layers` and `model`, and only the part of the language that is Python too. A value is [tokens, width].
"""

from __future__ import annotations

import ast
import functools
import inspect
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from safetensors.numpy import save_file

SPECS = Path(__file__).parent / "specs"

Value = np.ndarray


def sigmoid(x: Value) -> Value:
    return 0.5 + 0.5 * np.tanh(x / 2)


def softmax(scores: Value, axis: int = -1) -> Value:
    weights = np.exp(scores - scores.max(axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)


def normalize(x: Value, eps: float, groups: int = 1, centered: bool = False) -> Value:
    parts = x.reshape(len(x), groups, -1)
    parts = parts - parts.mean(axis=2, keepdims=True) if centered else parts
    return (parts / np.sqrt((parts**2).mean(axis=2, keepdims=True) + eps)).reshape(x.shape)


def rope(x: Value, cosines: Value, sines: Value, head_dim: int, interleaved: bool = False, last: bool = False) -> Value:
    cosines, sines = np.atleast_2d(cosines)[:, None], np.atleast_2d(sines)[:, None]
    heads, pairs = x.reshape(len(x), -1, head_dim).copy(), sines.shape[2]
    turned: Value = np.arange(2 * pairs) + (head_dim - 2 * pairs if last else 0)
    left, right = (turned[::2], turned[1::2]) if interleaved else (turned[:pairs], turned[pairs:])
    first, second = heads[..., left], heads[..., right]
    heads[..., left], heads[..., right] = first * cosines - second * sines, second * cosines + first * sines
    return heads.reshape(x.shape)


def mix(x: Value, weights: Value, parts: int | None = None) -> Value:
    parts = parts or weights.shape[1]
    return (weights.reshape(len(weights), parts, -1).swapaxes(1, 2) @ x.reshape(len(x), parts, -1)).reshape(len(x), -1)


def balance(x: Value, rounds: int, eps: float) -> Value:
    matrices = softmax(x.reshape(len(x), round(x.shape[1] ** 0.5), -1)) + eps
    for axis in ([1, 2] * rounds)[:-1]:
        matrices = matrices / (matrices.sum(axis=axis, keepdims=True) + eps)
    return matrices.reshape(x.shape)


def by_head(x: Value, size: int, heads: int) -> Value:
    """[tokens, heads, size], with each of the value's own heads repeated for those that share it."""
    own = x.reshape(len(x), -1, size)
    return own.repeat(heads // own.shape[1], axis=1)


def attend(
    q: Value,
    k: Value,
    v: Value,
    head_dim: int,
    scale: float,
    window: int | None = None,
    slopes: Sequence[float] = (0,),
    sinks: Sequence[float] = (-math.inf,),
    score: Callable[..., Value] = lambda score: score,
) -> Value:
    queries, keys, values = (by_head(x, head_dim, q.shape[1] // head_dim) for x in (q, k, v))
    seen = np.tri(len(q)) - np.tri(len(q), k=-(window or len(q)))
    distances = np.maximum(np.arange(len(q))[:, None] - np.arange(len(q)), 0)
    named = {"distance": distances} if "distance" in inspect.signature(score).parameters else {}
    scores = score(scale * np.einsum("thd,shd->hts", queries, keys), **named) - np.multiply.outer(slopes, distances)
    scores = np.where(seen, scores, -np.inf)
    sunk = np.broadcast_to(np.reshape(sinks, (-1, 1, 1)), (*scores.shape[:2], 1))
    weights = softmax(np.concatenate([scores, sunk], axis=2))[..., :-1]
    return np.einsum("hts,shd->thd", weights, values).reshape(q.shape)


def ssm_scan(u: Value, b: Value, c: Value, dt: Value, a: Value, d: Value, groups: int = 1) -> Value:
    heads, a, d = dt.shape[1], np.ravel(a), np.ravel(d)
    inputs, (b, c) = u.reshape(len(u), heads, -1), (by_head(x, x.shape[1] // groups, heads) for x in (b, c))
    state, y = np.zeros(()), inputs * d[:, None]
    for t in range(len(u)):
        state = np.exp(dt[t] * a)[:, None, None] * state + np.einsum("h,hd,hs->hds", dt[t], inputs[t], b[t])
        y[t] += np.einsum("hds,hs->hd", state, c[t])
    return y.reshape(u.shape)


STATELESS: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("floor", "exp", "log", "sqrt", "sin", "cos", "tanh")},
    **{function.__name__: function for function in (sigmoid, normalize, rope, mix, balance, attend, ssm_scan)},
    "concat": np.hstack,
    "erf": np.vectorize(math.erf),
    "silu": lambda x: x * sigmoid(x),
    "softplus": lambda x: np.logaddexp(0, x),
    "min": np.minimum,
    "max": np.maximum,
    "split": lambda x, widths: np.split(x, np.cumsum(widths)[:-1], axis=1),
    "tile": np.tile,
    "width": lambda x: x.shape[1],
    "true": True,
    "false": False,
    "inf": math.inf,
    "pi": math.pi,
}


def read_definitions(spec: Path) -> dict[str, str]:
    """Bodies by signature; the model is `model()`."""
    keys = yaml.safe_load(spec.read_text())
    inherited = read_definitions(spec.parent / keys["extends"]) if "extends" in keys else {}
    return inherited | keys.get("layers", {}) | ({"model()": keys["model"]} if "model" in keys else {})


class Reference:
    def __init__(self, spec: Path, tokens: Sequence[int]) -> None:
        self.spec, self.tokens = spec, tokens
        self.tensors: dict[str, Value] = {}
        self.scope: list[str] = []
        self.names = self.built_ins()
        self.names["position"] = np.arange(len(tokens), dtype=float)[:, None]
        for signature, body in read_definitions(spec).items():
            self.define(signature, body)
        self.logits = self.names["model"]()

    def built_ins(self) -> dict[str, Any]:
        methods = self.weight, self.embedding, self.linear, self.causal_conv, self.stack
        return STATELESS | {method.__name__: method for method in methods}

    def write_checkpoint(self, folder: Path) -> Path:
        """Returns a spec that names it."""
        save_file(self.tensors, folder / "model.safetensors")
        (folder / "config.json").write_text("{}")
        (folder / "spec.yaml").write_text(f"extends: {self.spec}\ncheckpoint: .\n")
        return folder / "spec.yaml"

    @contextmanager
    def within(self, *modules: str) -> Iterator[None]:
        outer, self.scope = self.scope, [*self.scope, *modules]
        yield
        self.scope = outer

    def define(self, signature: str, body: str) -> None:
        *assignments, result = map(ast.unparse, ast.parse(body).body)
        exec("\n ".join([f"def {signature}:", *assignments, f"return {result}"]), self.names)
        function = self.names[signature.partition("(")[0]]

        @functools.wraps(function)
        def scoped(*arguments: Any, **named: Any) -> Any:
            module = inspect.signature(function).bind(*arguments, **named).arguments.get("module")
            with self.within(*[module] if module else []):
                return function(*arguments, **named)

        self.names[function.__name__] = scoped

    def tensor(self, name: str, shape: tuple[int, ...], mean: float, spread: float) -> Value:
        path = ".".join([*self.scope, name])
        values = np.random.default_rng(zlib.crc32(path.encode())).normal(mean, spread, shape)
        self.tensors[path] = values.astype(np.float32)
        return self.tensors[path].astype(float)

    # The built-in functions that have weights or a scope

    def weight(self, name: str, width: int, typical: float = 1) -> Value:
        return self.tensor(name, (width,), typical, 0.2)[None]

    def embedding(self, module: str, vocabulary: int, width: int) -> Value:
        return self.tensor(f"{module}.weight", (vocabulary, width), 0, 1)[list(self.tokens)]

    def linear(self, x: Value, module: str, width: int, bias: bool = False) -> Value:
        y = x @ self.tensor(f"{module}.weight", (width, x.shape[1]), 0, x.shape[1] ** -0.5).T
        return y + self.weight(f"{module}.bias", width, 0) if bias else y

    def causal_conv(self, x: Value, module: str, taps: int, bias: bool = False) -> Value:
        taps_by_column = self.tensor(f"{module}.weight", (x.shape[1], 1, taps), 0, taps**-0.5)[:, 0]
        padded = np.pad(x, ((taps - 1, 0), (0, 0)))
        y = np.sum([padded[tap : tap + len(x)] * taps_by_column[:, tap] for tap in range(taps)], axis=0)
        return y + self.weight(f"{module}.bias", x.shape[1], 0) if bias else y

    def stack(self, schedule: Sequence[Callable[..., Any]], module: str, x: Any) -> Any:
        for index, layer in enumerate(schedule):
            with self.within(module, str(index)):
                x = layer(*x) if isinstance(x, list | tuple) else layer(x)
        return x
