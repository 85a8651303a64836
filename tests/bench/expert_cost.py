"""Sets a model with 64 experts and top-4 beside a dense one with the same active bytes. The weights are synthetic.

On the CPU the two executables take turns, and each figure is the median of the rounds' ratios. In the simulator, the
bytes that one token's two expert products read are counted; nothing there is a timing.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import sys
import tempfile
from pathlib import Path

from lora_cost import output
from quant_counts import count_step

EXPERTS, TOP, WIDTH, INNER, LAYERS = 64, 4, 1024, 512, 12
BITS = {"none": 16, "int4-g32": 4.5, "mxfp4": 4.25}
MIN_SPEED, MAX_READ_RATIO = 0.85, 1.05


def build(ingot: Path, folder: Path, sparse: bool, layers: int, *flags: object) -> Path:
    config = dict(
        model_type="qwen3_moe",
        vocab_size=1024,  # so that the head, which is the same in both, hides nothing
        hidden_size=WIDTH,
        num_attention_heads=8,
        num_key_value_heads=2,
        num_hidden_layers=layers,
        num_experts=EXPERTS if sparse else 0,
        num_experts_per_tok=TOP,
        moe_intermediate_size=INNER,
        intermediate_size=TOP * INNER,
    )
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    output(ingot, "build", folder, "--synthetic-weights", "--emit", folder, "-o", folder / "model", *flags)
    return folder / "model"


def rates(program: Path) -> tuple[float, float]:
    report = json.loads(output(program, "bench", "--json", "--prompt-tokens", 256, "--new-tokens", 128))
    return report["decode_tokens_per_s"], report["prefill_tokens_per_s"]


def speed_ratios(ingot: Path, scratch: Path, form: str, rounds: int) -> list[float]:
    """Of decoding and of prefill."""
    sparse, dense = (
        build(ingot, scratch / f"{form}-{kind}", kind, LAYERS, "--quant", form, "--target", "cpu")
        for kind in (True, False)
    )
    timed = [(rates(sparse), rates(dense)) for _ in range(rounds)]
    return [statistics.median(first[phase] / second[phase] for first, second in timed) for phase in (0, 1)]


def read_ratio(build_folder: Path, scratch: Path, form: str) -> float:
    folder = scratch / f"{form}-gpu"
    build(build_folder / "ingot", folder, True, 1, "--quant", form, "--target", "sm_90a", "--context", 64)
    kernels = count_step(folder, build_folder, "sm_90a", 1)
    sizes = {int(size) for size in re.findall(r"\.matrix_bytes = (\d+)", (folder / "model.c").read_text())}
    grouped = [counts for name, counts in kernels.items() if name.endswith(("gate_up_proj", "down_proj"))]
    assert [counts["launches"] for counts in grouped] == [1, 1]
    read = sum(r["bytes_read"] for counts in grouped for r in counts["reads"] if r["allocation_bytes"] in sizes)
    return float(read / (TOP * 3 * WIDTH * INNER * BITS[form] / 8))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the folder with ingot and sim/")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["speed", "reads"])
    options = parser.parse_args()
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for form in BITS:
            name = "bf16" if form == "none" else form
            if options.only != "reads":
                decode, prefill = speed_ratios(options.build / "ingot", Path(scratch), form, options.rounds)
                print(f"{name:9} CPU speed over the dense model's: decode {decode:.2f}, prefill {prefill:.2f}")
                failed |= decode < MIN_SPEED
            if options.only != "speed":
                ratio = read_ratio(options.build, Path(scratch), form)
                print(f"{name:9} simulated reads over the chosen experts' size: {ratio:.4f}")
                failed |= ratio > MAX_READ_RATIO
    return failed


if __name__ == "__main__":
    sys.exit(main())
