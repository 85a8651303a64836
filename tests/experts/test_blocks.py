"""Attention over chosen blocks, n-gram embeddings and dilated convolutions against numpy, at awkward sizes."""

import json

import numpy as np
import pytest
import torch
from block_reference import BlockProbes
from cli_tools import run
from executables import BEST_SET, INSTRUCTION_SETS
from expert_reference import TOKENS
from measures import assert_same_bits
from packed_models import DRAWN_TOKENS, EXACT, through_fp8
from safetensors.torch import save_file

OPERAND_ROUNDINGS = 2 * 2**-11  # a GPU rounds the attention's weights to f16
BOUNDARY = TOKENS[3]

LAYERS = {"start(x, size)": "split(x, [size, width(x) - size])[0]"}
PRELUDE = """
means = pool(keys, null, null, 4)
few = best_entries(start(x, 3 * 9), null, means, 4, 5)
many = best_entries(start(x, 2 * 9), start(keys, 2), keys, 3, 50)
"""
CHOICES = {"few": "few", "many": "many"}
UNROUNDED = {
    "means": "means",
    "trigrams": f'ngram_embedding("trigrams", 6 * 20, 3, 3, {BOUNDARY}, "m", "s", "o", rows_unit=16, shards="part")',
    "fourgrams": 'ngram_embedding("fourgrams", 3 * 7, 4, 1, 0, "m4", "s4", "o4")',
    "dilated": 'causal_conv(start(x, 37), "dilated", 4, true, dilation=3)',
    "longest": 'causal_conv(keys, "longest", 2, dilation=31)',
    "group_mean": 'group_mean(start(x, 3 * 23), 3) + repeat(weight("each", 3), 23)',
}
ROUNDED = {
    "grouped": "attend(start(x, 34 * 8), start(kv, 16), start(x, 16), 8, 0.3, selected=many, every=3)",
    "odd": """attend(start(x, 6 * 13), start(kv, 39), start(x, 39), 13, 0.2, sinks=weight("sinks", 6), selected=few,
                     every=4)""",
    "tails": "attend_latent(start(x, 3 * 31), kv, 3, 0.1, tails=start(x, 3 * 9), selected=few, every=4)",
    "closed": "attend_latent(start(x, 2 * 40), kv, 2, 0.1, selected=many, every=3, open_block=false)",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    generator = np.random.default_rng(0)
    inputs = dict(x=generator.integers(-64, 65, (DRAWN_TOKENS, 273)) / 32)
    inputs |= dict(kv=generator.integers(-64, 65, (DRAWN_TOKENS, 40)) / 32)
    inputs |= dict(keys=generator.integers(-2, 3, (DRAWN_TOKENS, 9)).astype(float))  # every rank is exact
    probes = CHOICES | UNROUNDED | ROUNDED
    return BlockProbes(tmp_path_factory.mktemp("blocks"), inputs, probes, torch.float16, PRELUDE, LAYERS)


@pytest.fixture(scope="module")
def executable(build, model):
    return build(model.save(), "--precise", gpus="sm_90a")


def assert_right(model, got, device):
    model.assert_within(got, model.logits, 0, CHOICES)
    model.assert_within(got, model.logits, EXACT, UNROUNDED)
    model.assert_within(got, model.logits, OPERAND_ROUNDINGS if device.kind == "cuda" else EXACT, ROUNDED)


def test_the_inputs_reach_the_cases_that_they_are_for(model):
    assert model.logits[:, model.ranges["many"]].max() >= 64  # past a GPU's first tile, and out of three pages
    assert not model.logits[:2, model.ranges["closed"]].any() and model.logits[2, model.ranges["closed"]].all()
    assert TOKENS.count(BOUNDARY) > 3


@pytest.mark.parametrize("device", [*INSTRUCTION_SETS, "sm_90a"], indirect=True)
def test_a_prompt_in_pieces_and_then_single_tokens(model, executable, device):
    assert_right(model, executable.logits(device, TOKENS, "--prefill", 225, "--chunk", 67), device)


@pytest.mark.parametrize("device", [*BEST_SET, "sm_90a"], indirect=True)
def test_steps_of_a_few_rows_in_reused_slots(model, executable, device):
    for got in executable.batch_logits(device, [TOKENS[:n] for n in (5, 1, 2, 37, 7)], "--chunk", 8, "--batch", 2):
        assert_right(model, got, device)


@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
def test_the_cpu_gives_the_same_bits_for_any_schedule(executable, device):
    sequences = [TOKENS, TOKENS[5:6], TOKENS[9:80], TOKENS[100:117]]
    want = np.concatenate([executable.logits(device, tokens, "--threads", 1) for tokens in sequences])
    for flags in "--threads 1 --prefill 0", "--threads 2 --chunk 13 --batch 2":
        assert_same_bits(np.concatenate(executable.batch_logits(device, sequences, *flags.split())), want)


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", [*BEST_SET, "sm_89"], indirect=True)
def test_an_fp8_cache(build, model, device):
    """Rounding would change the indexer's ties, so this stops where `many` still has room for all blocks."""
    executable = build(model.save(), "--kv-cache", "fp8", gpus="sm_89", sets=BEST_SET)
    got = executable.logits(device, TOKENS[:150], "--prefill", 147)
    want = model.logits_with(cached=lambda entries, module: through_fp8(torch.from_numpy(entries), None))
    model.assert_within(got, want, OPERAND_ROUNDINGS if device.kind == "cuda" else EXACT, ["grouped", "closed"])
    assert model.errors(got, model.logits, ["grouped"])["grouped"] > 3 * OPERAND_ROUNDINGS


def test_attention_does_no_more_work_once_its_blocks_are_full(executable, card, tmp_path):
    def products(depth, decoded):
        device = card().with_variables(INGOT_SIM_COUNTERS=tmp_path / "counters.json")
        executable.logits(device, (TOKENS * 2)[: depth + decoded], "--prefill", depth)
        kernels = json.loads((tmp_path / "counters.json").read_text())["kernels"]
        return sum(counts["matrix_instructions"] for name, counts in kernels.items() if "latent" in name)

    assert products(156, 1) - products(156, 0) == products(312, 1) - products(312, 0) > 0


def check(ingot, folder, expression, tensors):
    model = f'x = embedding("embed", 8, 8)\nlinear({expression}, "head", 8)'
    (folder / "spec.yaml").write_text(json.dumps(dict(checkpoint=".", model=model)))
    (folder / "config.json").write_text("{}")
    save_file(
        {"embed.weight": torch.ones(8, 8), "head.weight": torch.ones(8, 8)} | tensors, folder / "model.safetensors"
    )
    return run(ingot, "check", "spec.yaml", "--target", "cpu", cwd=folder)


@pytest.mark.parametrize(
    ("expression", "phrase"),
    [
        ("attend(x, x, x, 4, 1, window=4, selected=x)", "window must be null if blocks are 'selected'"),
        ("attend(x, x, x, 4, 1, score=tanh, selected=x)", "score must be null if blocks are 'selected'"),
        ("attend_latent(x, x, 1, 1, window=4, selected=x)", "window must be null if blocks are 'selected'"),
        ("attend(x, x, x, 3, 1, selected=x)", "not groups of heads of 3"),
        ('causal_conv(x, "conv", 5, dilation=8)', "spans at most 32 tokens, not 33"),
        ('x + ngram_embedding("t", 8, 4, 1, 0, "m", "s", "o")', "width 8 does not divide among 3 hashes"),
    ],
)
def test_a_mistake_in_a_spec(ingot, tmp_path, expression, phrase):
    check(ingot, tmp_path, expression, {}).failed(phrase)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"s": torch.tensor([3, 0])}, "give hash 1 0 rows from row 3"),
        ({"o": torch.tensor([-1, 3])}, "give hash 0 3 rows from row -1"),
        ({"s": torch.tensor([3, 2**62])}, "of a table's 1073741824 at most"),
        ({"m": torch.ones(2)}, "'m' is F32, but should be I64 or I32"),
        ({"t.p1.weight": torch.ones(3, 4)}, "no tensor 't.p2.weight' of shape [1, 4]"),
        ({"t.p1.weight": torch.ones(5, 4)}, "'t.p1.weight' should be [4, 4]"),
        ({"t.p1.weight": torch.ones(4, 4).half()}, "'t.p1.weight' is F16, but 't.p0.weight' is F32"),
    ],
)
def test_a_damaged_table(ingot, tmp_path, change, phrase):
    tensors = dict(m=torch.tensor([3, 5]), s=torch.tensor([3, 5]), o=torch.tensor([0, 3]))
    tensors |= {"t.p0.weight": torch.ones(4, 4), "t.p1.weight": torch.ones(4, 4)}
    expression = 'x + ngram_embedding("t", 8, 2, 2, 0, "m", "s", "o", shards="p")'
    check(ingot, tmp_path, expression, tensors | change).failed(phrase)
