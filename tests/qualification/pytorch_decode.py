"""Times a Llama's or a Bamba's decoding step in plain PyTorch: pytorch_decode.py CONFIG DEVICE STEPS

Weights are random bf16, projections of one input are merged as ingot's are, and on a GPU the step is one CUDA graph.
It prints JSON. The position stays halfway through the steps, which reads as much of the cache as they do on average.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or find_spec("torch"):
    import torch
    from torch import Tensor
    from torch.nn import functional

HEAD_DIM = 128


def weights(*shape: int) -> Tensor:
    return torch.randn(*shape, dtype=torch.bfloat16) * shape[-1] ** -0.5


def norm(x: Tensor, gain: Tensor) -> Tensor:
    return functional.rms_norm(x, gain.shape, gain, 1e-5)


def attention(config: dict[str, Any], length: int) -> Callable[[Tensor], Tensor]:
    width, heads, groups = config["hidden_size"], config["num_attention_heads"], config["num_key_value_heads"]
    qkv, out = weights((heads + 2 * groups) * HEAD_DIM, width), weights(width, width)
    keys, values = weights(2, 1, groups, length, HEAD_DIM)
    cos, sin = weights(2, HEAD_DIM)

    def step(x: Tensor) -> Tensor:
        turned, value = functional.linear(x, qkv).view(-1, HEAD_DIM).split([heads + groups, groups])
        query, key = (turned * cos + turned.roll(HEAD_DIM // 2, 1) * sin).split([heads, groups])
        keys[0, :, -1], values[0, :, -1] = key, value
        mixed = functional.scaled_dot_product_attention(query.view(1, groups, -1, HEAD_DIM), keys, values)
        return functional.linear(mixed.reshape(1, width), out)

    return step


def mamba(config: dict[str, Any]) -> Callable[[Tensor], Tensor]:
    width, heads, size = config["hidden_size"], config["mamba_n_heads"], config["mamba_d_state"]
    inner = heads * config["mamba_d_head"]
    project, out, gain = weights(2 * inner + 2 * size + heads, width), weights(width, inner), weights(inner)
    taps, history = weights(2, 4, inner + 2 * size)
    state, decay, skip = torch.zeros(heads, inner // heads, size), -torch.ones(heads, 1, 1), torch.ones(heads, 1)

    def step(x: Tensor) -> Tensor:
        z, xbc, dt = functional.linear(x, project)[0].split([inner, inner + 2 * size, heads])
        history.copy_(torch.cat([history[1:], xbc[None]]))
        u, b, c = functional.silu((history * taps).sum(0).float()).split([inner, size, size])
        u, dt = u.view(heads, -1), functional.softplus(dt.float()).view(heads, 1, 1)
        state.mul_((dt * decay).exp()).addcmul_(dt * u[..., None], b)
        y = (state @ c + skip * u).view(1, inner).to(x.dtype)
        return functional.linear(norm(y * functional.silu(z), gain), out)

    return step


def model(config: dict[str, Any], length: int) -> Callable[[], None]:
    width, hidden, count = config["hidden_size"], config["intermediate_size"], config["num_hidden_layers"]
    attends = config.get("attn_layer_indices", range(count))
    mixers = [attention(config, length) if i in attends else mamba(config) for i in range(count)]
    mlps = [(weights(2 * hidden, width), weights(width, hidden)) for _ in range(count)]
    (table, head), gain = weights(2, config["vocab_size"], width), weights(width)
    token = torch.zeros(1, dtype=torch.long)

    def step() -> None:
        x = table[token]
        for mixer, (gate_and_up, down) in zip(mixers, mlps, strict=True):
            x = x + mixer(norm(x, gain))
            gate, up = functional.linear(norm(x, gain), gate_and_up).chunk(2, 1)
            x = x + functional.linear(functional.silu(gate) * up, down)
        token.copy_(functional.linear(norm(x, gain), head).argmax(1))

    return step


def as_graph(step: Callable[[], None]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()  # as ingot waits for each token

    return replay


def main(config: str, device: str, steps: str) -> dict[str, object]:
    if not find_spec("torch") or (device == "cuda" and not torch.cuda.is_available()):
        return {"missing": f"{sys.executable} has no PyTorch for {device}"}
    torch.set_default_device(device)
    step = model(json.loads(Path(config).read_text()), int(steps) // 2 + 1)
    for _ in range(3):
        step()
    step = as_graph(step) if device == "cuda" else step
    step()
    start = time.perf_counter()
    for _ in range(int(steps)):
        step()
    return {"version": torch.__version__, "decode_tokens_per_s": int(steps) / (time.perf_counter() - start)}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
