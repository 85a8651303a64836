"""A decoding step of Llama, Bamba or Qwen3's experts in plain PyTorch, which a CUDA graph can hold.

Weights are random bf16, and projections of one input are merged as ingot's are. A layer is made in two stages, so that
batches share its weights: the first draws those, and the second a batch's cache or state. The position stays put.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Config = dict[str, Any]
Layer = Callable[[Tensor], Tensor]
Mixer = Callable[[int, int], Layer]  # for so many sequences of such a length

HEAD_DIM = 128


def weights(*shape: int) -> Tensor:
    return torch.empty(*shape, dtype=torch.bfloat16).normal_(0, shape[-1] ** -0.5)


def norm(x: Tensor, gain: Tensor) -> Tensor:
    return functional.rms_norm(x, gain.shape, gain, 1e-5)


def ones(width: int) -> Tensor:
    return torch.ones(width, dtype=torch.bfloat16)


def gated(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, 1)
    return functional.silu(gate) * up


def attention(config: Config) -> Mixer:
    width, heads, groups = config["hidden_size"], config["num_attention_heads"], config["num_key_value_heads"]
    qkv, out = weights((heads + 2 * groups) * HEAD_DIM, width), weights(width, heads * HEAD_DIM)
    (cos, sin), gain = weights(2, HEAD_DIM), ones(HEAD_DIM) if config["model_type"] == "qwen3_moe" else None

    def start(batch: int, length: int) -> Layer:
        keys, values = weights(2, batch, groups, length, HEAD_DIM)

        def step(x: Tensor) -> Tensor:
            turned, value = functional.linear(x, qkv).view(batch, -1, HEAD_DIM).split([heads + groups, groups], 1)
            turned = turned if gain is None else norm(turned, gain)
            query, key = (turned * cos + turned.roll(HEAD_DIM // 2, 2) * sin).split([heads, groups], 1)
            keys[:, :, -1], values[:, :, -1] = key, value
            mixed = functional.scaled_dot_product_attention(query.view(batch, groups, -1, HEAD_DIM), keys, values)
            return functional.linear(mixed.reshape(batch, -1), out)

        return step

    return start


def mamba(config: Config) -> Mixer:
    width, heads, size = config["hidden_size"], config["mamba_n_heads"], config["mamba_d_state"]
    inner = heads * config["mamba_d_head"]
    project, out, gain = weights(2 * inner + 2 * size + heads, width), weights(width, inner), ones(inner)
    taps, decay, skip = weights(4, 1, inner + 2 * size), -torch.ones(heads, 1, 1), torch.ones(heads, 1)

    def start(batch: int, _: int) -> Layer:
        history, state = weights(4, batch, inner + 2 * size), torch.zeros(batch, heads, inner // heads, size)

        def step(x: Tensor) -> Tensor:
            z, xbc, dt = functional.linear(x, project).split([inner, inner + 2 * size, heads], 1)
            history.copy_(torch.cat([history[1:], xbc[None]]))
            u, b, c = functional.silu((history * taps).sum(0).float()).split([inner, size, size], 1)
            u, dt = u.view(batch, heads, -1), functional.softplus(dt.float()).view(batch, heads, 1, 1)
            state.mul_((dt * decay).exp()).addcmul_(dt * u[..., None], b[:, None, None])
            y = (state.view(batch, inner, size) @ c[..., None]).view_as(u) + skip * u
            return functional.linear(norm(y.view(batch, inner).to(x.dtype) * functional.silu(z), gain), out)

        return step

    return start


def mlp(config: Config) -> Layer:
    width, inner = config["hidden_size"], config["intermediate_size"]
    gate_and_up, down = weights(2 * inner, width), weights(width, inner)
    return lambda x: functional.linear(gated(functional.linear(x, gate_and_up)), down)


def experts(config: Config) -> Layer:
    width, inner = config["hidden_size"], config["moe_intermediate_size"]
    count, top = config["num_experts"], config["num_experts_per_tok"]
    router, gate_and_up, down = weights(count, width), weights(count, 2 * inner, width), weights(count, width, inner)
    numbers = torch.arange(count)

    def step(x: Tensor) -> Tensor:
        scores, chosen = functional.linear(x, router).topk(top)
        ranked, order = chosen.flatten().sort()
        ends = torch.searchsorted(ranked, numbers, right=True, out_int32=True)
        hidden = gated(functional.grouped_mm(x[order // top], gate_and_up.mT, offs=ends))
        parts = functional.grouped_mm(hidden, down.mT, offs=ends)
        in_place = torch.empty_like(parts).index_copy_(0, order, parts).view(-1, top, width)
        return (scores.softmax(1)[:, None] @ in_place)[:, 0]

    return step


def model(config: Config) -> Callable[[int, int], Callable[[], object]]:
    width, count = config["hidden_size"], config["num_hidden_layers"]
    attends = config.get("attn_layer_indices", range(count))
    mixers = [attention(config) if i in attends else mamba(config) for i in range(count)]
    mlps = [experts(config) if "num_experts" in config else mlp(config) for _ in range(count)]
    (table, head), gain = weights(2, config["vocab_size"], width), ones(width)

    def start(batch: int, length: int) -> Callable[[], object]:
        tokens = torch.randint(len(table), (batch,))
        layers = [layer for mixer, own in zip(mixers, mlps, strict=True) for layer in (mixer(batch, length), own)]

        def step() -> Tensor:
            x = table[tokens]
            for layer in layers:
                x = x + layer(norm(x, gain))
            return functional.linear(norm(x, gain), head).argmax(1)

        return step

    return start
