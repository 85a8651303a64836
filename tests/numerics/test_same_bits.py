"""In a GPU's step of up to 64 rows, a span of up to 8 tokens gets the bits that its tokens get alone, one by one."""

import json
import re
import shutil

import numpy as np
import pytest
from conformance_cases import DESCRIPTIONS, LORA_CASES, Case
from executables import BEST_SET
from layer_reference import SPECS
from measures import assert_same_bits

# Wide enough that a norm takes several warps, and that products split their sums. No size fills its tiles.
WIDE = dict(vocab_size=131, hidden_size=640, intermediate_size=128, num_attention_heads=3, num_key_value_heads=1)
WIDE |= dict(num_hidden_layers=1, head_dim=64, max_position_embeddings=256)
MODELS = {
    "dense": dict(model_type="qwen3"),
    "hybrid": dict(model_type="bamba", num_hidden_layers=2, attn_layer_indices=[1], mamba_expand=1, mamba_n_heads=10,
                   mamba_d_head=64, mamba_d_state=32, mamba_n_groups=2),
    "routed": dict(model_type="qwen3_moe", num_experts=40, num_experts_per_tok=3, moe_intermediate_size=128),
}  # fmt: skip
FORMATS = {"bf16": [], "int4": ["--quant", "int4-g128"]}
FORMATS |= {
    "offsets": ["--quant", "q4_k", "--quant-head", "q2_k"],
    "folded": ["--quant", "nvfp4", "--quant-head", "ingot4"],
}

BATCHES = [64, 33, 17, 9, 5, 4, 3, 2]  # of successive steps
SCHEDULES = [  # each sequence's length, and the flags that cut them into steps
    ([sum(size > i for size in BATCHES) for i in range(64)], "--prefill 0"),
    ([10] * 8, "--chunk 8"),
    ([10, 2, 7], "--chunk 3"),
    ([10], "--chunk 2"),
    ([10], "--chunk 4"),
    ([10], "--chunk 7"),
]


def assert_same_in_any_batch(model, device, length=10):
    """The sequences of a batch are the starts of three, so that few have to run alone."""
    texts = np.random.default_rng(1).integers(60, size=(3, max(length, 40))).tolist()
    starts = [texts[0][:length], texts[1][:10], texts[2][:10]]
    alone = model.batch_logits(device, starts, "--batch", 1, "--prefill", 0)

    def run(lengths, flags):
        sequences = [texts[i % 3][:count] for i, count in enumerate(lengths)]
        together = model.batch_logits(device, sequences, *flags.split())
        return [(got, alone[i % 3][: len(got)]) for i, got in enumerate(together)]

    for lengths, flags in [*SCHEDULES, ([length, 7], "--chunk 5")]:
        for got, want in run(lengths, flags):
            assert_same_bits(got, want)
    first, _, *others = run([8, 40, 1, 5], "")  # beside a piece of a prompt
    for got, want in first, *others:
        assert_same_bits(got, want)


@pytest.mark.exhaustive(when=lambda flags: flags != "")
@pytest.mark.parametrize("flags", ["", "--quant fp8-block --activations fp8"], ids=["bf16", "fp8"])
def test_a_loop_rounds_alike_wherever_it_runs(build, card, tmp_path, flags):
    (tmp_path / "config.json").write_text("{}")
    spec = shutil.copy(SPECS / "placements.yaml", tmp_path)
    model = build(spec, "--synthetic-weights", *flags.split(), gpus="sm_90a", sets=BEST_SET)
    assert_same_in_any_batch(model, card())

    def places(program):
        plan = (model.emitted / f"{program}.plan").read_text()
        return {" ".join(found) for found in re.findall(r"(\w+) +%.* = (normalize|balance|convolve)", plan)}

    assert places("cuda-decode") == {"prologue normalize", "tail normalize", "tail balance", "epilogue convolve"}
    assert places("cuda-batch") >= {"main normalize", "main balance", "main convolve"}


@pytest.mark.exhaustive(when=lambda kind, format, device: (kind, format, device) != ("dense", "int4", "sm_80"))
@pytest.mark.parametrize("device", ["sm_80", "sm_90a"], indirect=True)
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kind", MODELS)
def test_wide_layers(build, tmp_path, kind, format, device):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(WIDE | MODELS[kind]))
    assert_same_in_any_batch(build(config, "--synthetic-weights", *FORMATS[format], gpus=device.name), device)


@pytest.mark.exhaustive(when=lambda name: name != "bamba")
@pytest.mark.parametrize("name", sorted(set(DESCRIPTIONS) - set(LORA_CASES)))
def test_every_family(build, card, name):
    """All but CI's go past a page, and past the cases' windows and summaries. That one's build is shared."""
    case, in_ci = Case(name), name == "bamba"
    model = build(case.checkpoint, gpus="sm_90a", whole=in_ci)
    assert_same_in_any_batch(model, card(), 10 if in_ci else min(70, len(case.tokens)))
