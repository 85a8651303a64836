"""Times PyTorch, and prints JSON: pytorch_times.py DEVICE rates|decode|products ARGUMENTS_AS_JSON

On a GPU all that is timed is a CUDA graph, so Python's own time does not count.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or find_spec("torch"):
    import torch
    from pytorch_model import model, weights
    from torch.nn import functional

REPEATS = 10  # of a product, in one graph


def on_gpu() -> bool:
    return torch.get_default_device().type == "cuda"


def seconds_of(work: Callable[[], object], rounds: int, repeats: int = 1) -> float:
    """The host waits after each round, as ingot does for each token."""

    def run() -> None:
        for _ in range(repeats):
            work()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    work()
    if on_gpu():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            run()
        replay()
    start = time.perf_counter()
    for _ in range(rounds):
        replay() if on_gpu() else run()
    return (time.perf_counter() - start) / rounds / repeats


def product_seconds(rows: int, outputs: int, inputs: int, members: int = 0, fp8: bool = False) -> float:
    """Members get equal shares of the rows. FP8 is left out where there is none."""
    x, matrix = weights(rows, inputs) * inputs**0.5, weights(members or 1, outputs, inputs)
    if members:
        ends = (torch.arange(1, members + 1) * rows // members).int()
        return seconds_of(lambda: functional.grouped_mm(x, matrix.mT, offs=ends), 3, REPEATS)
    if fp8 and on_gpu() and torch.cuda.get_device_capability() >= (8, 9):
        x, matrix, one = x.to(torch.float8_e4m3fn), (matrix * inputs**0.5).to(torch.float8_e4m3fn), torch.ones(())
        return seconds_of(lambda: torch._scaled_mm(x, matrix[0].T, one, one, out_dtype=torch.bfloat16), 3, REPEATS)
    return seconds_of(lambda: functional.linear(x, matrix[0]), 3, REPEATS)


def rates(size: int) -> dict[str, object]:
    """cuBLAS on square matrices, and a copy from pinned memory."""
    source = torch.ones(4 * size**2, dtype=torch.uint8, device="cpu", pin_memory=on_gpu())
    target = torch.empty(len(source), dtype=torch.uint8)
    return {
        "flops_per_s": 2 * size**3 / product_seconds(size, size, size),
        "fp8_flops_per_s": 2 * size**3 / product_seconds(size, size, size, fp8=True),
        "copy_bytes_per_s": len(source) / seconds_of(lambda: target.copy_(source, non_blocking=True), 3),
    }


def decode(config: dict[str, Any], batches: dict[str, list[int]], steps: int) -> dict[str, object]:
    """Each batch is its sequences and their length. One that the card has no room for is left out."""
    start, seconds = model(config), {}
    for name, (batch, length) in batches.items():
        try:
            seconds[name] = seconds_of(start(batch, length), steps)
        except torch.OutOfMemoryError:
            print(f"no room for {name}", file=sys.stderr)
    return {"step_seconds": seconds}


def products(shapes: list[dict[str, Any]]) -> dict[str, object]:
    return {"seconds": [product_seconds(**shape) for shape in shapes]}


def main(device: str, command: str, arguments: str) -> dict[str, object]:
    if not find_spec("torch") or (device == "cuda" and not torch.cuda.is_available()):
        return {"missing": f"{sys.executable} has no PyTorch for {device}"}
    torch.set_default_device(device)
    commands: dict[str, Callable[..., dict[str, object]]] = {"rates": rates, "decode": decode, "products": products}
    try:
        return {"version": torch.__version__, **commands[command](**json.loads(arguments))}
    except torch.OutOfMemoryError:
        return {"missing": "the card has no room"}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
