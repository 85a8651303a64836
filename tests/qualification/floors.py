"""The least that a step must move and compute, from the costs in `inspect`'s report, and the least time for that."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple


class Span(NamedTuple):
    """A sequence's part of a step."""

    depth: float
    tokens: int = 1
    outputs: int = 1


class Work(NamedTuple):
    bytes: float
    flops: float


class Rates(NamedTuple):
    """As measured. Without a rate of arithmetic, only bytes bound a step."""

    bytes_per_s: float
    flops_per_s: float | None

    def least_seconds(self, work: Work) -> tuple[float, str]:
        computing = work.flops / self.flops_per_s if self.flops_per_s else 0
        return max((work.bytes / self.bytes_per_s, "memory"), (computing, "arithmetic"))


def total(works: Iterable[Work]) -> Work:
    return Work(*map(sum, zip(*works, strict=True)))


def members_touched(members: dict[str, int], rows: int) -> float:
    """What is expected of rows that choose independently and evenly."""
    return members["count"] * (1 - (1 - members["choices"] / members["count"]) ** rows)


def launch_work(cost: dict[str, Any], spans: list[Span]) -> Work:
    """Activations are left out, since fusion and the card's cache can spare them. No timed model has a window."""
    rows = sum(span.tokens for span in spans)
    weights = cost["weight_bytes"]
    if members := cost.get("members"):
        weights += members["bytes"] * members_touched(members, rows)
    cached = sum(span.depth + span.tokens for span in spans)
    pairs = sum(span.tokens * (span.depth + (span.tokens + 1) / 2) for span in spans)
    return Work(
        weights + cost["state_bytes"] * len(spans) + cost["context_bytes"] * cached,
        cost["row_flops"] * rows + cost["context_flops"] * pairs,
    )


class Costs:
    def __init__(self, report: dict[str, Any]) -> None:
        device = next(device for device in report["devices"] if device["name"] == "cuda")
        self.kernels = {kernel["name"]: kernel for kernel in device["kernels"]}
        self.decode, self.prefill = device["programs"][0]["launches"], device["programs"][-1]["launches"]
        self.in_fp8 = report["model"]["activations"] == "fp8"

    def step(self, spans: list[Span]) -> Work:
        heads = [Span(depth + tokens - outputs, outputs) for depth, tokens, outputs in spans if outputs]
        return total(
            launch_work(self.kernels[launch["kernel"]]["cost"], spans if launch["stage"] == "body" else heads)
            for launch in self.decode
        )

    def products(self, profile: list[dict[str, Any]], tokens: int) -> list[dict[str, Any]]:
        """Each matmul in the profile of a prefill of so many tokens: its name, a launch's time, and its shape."""
        in_a_step = Counter(launch["kernel"] for launch in self.prefill if launch["stage"] == "body")
        found = []
        for timed in profile:
            kernel = self.kernels.get(timed["name"], {})
            if timed["name"] not in in_a_step or kernel["kind"] != "product":
                continue
            width = sum(operation["width"] for operation in kernel["fusions"][0] if operation["op"] == "linear")
            members = kernel["cost"].get("members", {"count": 0, "choices": 1})
            shape = {
                "rows": tokens * in_a_step[timed["name"]] // timed["launches"] * members["choices"],
                "outputs": width // members["choices"],
                "inputs": kernel["cost"]["row_flops"] // (2 * width) // 32 * 32,  # less the epilogue's few
                "members": members["count"],
                "fp8": self.in_fp8,
            }
            found.append({"name": timed["name"], "seconds": timed["seconds"] / timed["launches"], "shape": shape})
        return found
