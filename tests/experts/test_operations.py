"""Each built-in function for experts and latent attention against numpy, at sizes that miss the tiles."""

import json
import re

import numpy as np
import pytest
import torch
from cli_tools import add_tokenizer
from executables import BEST_SET, INSTRUCTION_SETS, cpu
from expert_reference import TOKENS, ExpertProbes
from measures import assert_same_bits
from packed_models import DRAWN_TOKENS, EXACT

OPERAND_ROUNDINGS = 2 * 2**-11  # a GPU rounds what one kernel hands to the next, and the attention's weights, to f16
EXPERTS, UNCHOSEN = 7, 6


def draw_inputs():
    """Small integers over powers of two, which every device holds exactly, so that no rounding changes a choice."""
    generator = np.random.default_rng(0)

    def integers(least, most, width):
        return generator.integers(least, most + 1, (DRAWN_TOKENS, width)).astype(float)

    few, own, divisors = integers(1, 4, 12) / 4, integers(1, 32, EXPERTS) / 8, integers(0, 1, 12)
    few[0], own[:, UNCHOSEN], divisors[:4] = 1, -1, 0
    dividends = integers(-1, 1, 12)
    dividends[:3] = [[0], [1], [-1]]  # whole rows of NaN and of each infinity
    picks, pick_divisors = integers(-2, EXPERTS + 1, 4), integers(0, 3, 4).clip(max=1)
    picks[0], pick_divisors[0] = [0, -0.5, 60000, EXPERTS], [0, 1, 2**-20, 1]
    return dict(
        x=integers(-64, 64, 75) / 32,
        wide=integers(-64, 64, 1101) / 32,
        kv=integers(-64, 64, 26) / 32,
        keys=integers(-2, 2, 25),
        few=few,
        many=integers(-200, 200, 1001) / 64,
        own=own,
        dividends=dividends,
        divisors=divisors,
        picks=picks,
        pick_divisors=pick_divisors,
    )


LAYERS = {
    "start(x, size)": "split(x, [size, width(x) - size])[0]",
    "mlp(x, module, routing, among)": f"""
chosen, weights = routing
gate, up = expert_linear(x, chosen, "in", {EXPERTS}, 37, ["gate", "up"], bias=true, range=among)
mix(expert_linear(silu(gate) * up, chosen, "out", {EXPERTS}, 45, ["down"], each=true, bias=true, range=among), weights)
""",
}
ROUTINGS = {
    "ties": "route(few, 5)",
    "all": "route(few, 12, softmax=true, renormalize=true, scale=2.5)",
    "thousand": "route(many, 9, softmax=true)",
    "by_maximum": "route(few, 4, groups=4, kept_groups=2)",
    "by_two": "route(few, 4, groups=4, kept_groups=2, group_top=2, renormalize=true)",
    "biased": 'route(many, 5, bias=weight("bias", 1001, typical=0), groups=77, kept_groups=3, group_top=2)',
    "table": 'route(start(few, 5), 3, table="table", renormalize=true)',
    "gains": 'route(few, 3, softmax=true, renormalize=true, gains=weight("gains", 12))',
    "usual": "route(own, 3, softmax=true, renormalize=true)",
}
PRELUDE = "".join(f"{name}_routing = {expression}\n" for name, expression in ROUTINGS.items())
PRELUDE += """
odd = dividends / divisors
selected = best_entries(x, start(keys, 3), keys, 3, 9)
summaries = pool(start(x, 52), start(wide, 52), weight("run_bias", 3 * 52), 3, true)
"""

CHOICES = {f"{name}_chosen": f"{name}_routing[0]" for name in ROUTINGS}
CHOICES |= {"not_finite": "route(odd, 5)[0]", "best_entries": "selected"}
ANY_CHOICES = {"not_finite_groups": "route(odd, 6, softmax=true, groups=4, kept_groups=2, group_top=2)[0]"}
ANY_CHOICES |= {"not_finite_sums": "route(odd, 6, groups=4, kept_groups=2, group_top=2)[0]"}
UNROUNDED = {f"{name}_weights": f"{name}_routing[1]" for name in ROUTINGS} | {
    "unchosen": f'expert_linear(x, usual_routing[0], "last.w", {EXPERTS}, 5, ["w"], bias=true, range=[6, 7])',
    "strays": f'expert_linear(x, picks / pick_divisors, "strays.w", {EXPERTS}, 133, ["w"], bias=true)',
    "long": 'mix(expert_linear(wide, table_routing[0], "long.w", 5, 70, ["w"]), table_routing[1])',
    "of_thousand": 'expert_linear(kv, biased_routing[0], "thousand.w", 1001, 3, ["w"])',
    "forwards": 'head_linear(x, "heads", 3, 19, 25, 4, 11)',
    "backwards": 'head_linear(x, "heads", 3, 19, 25, 2, 7, backwards=true)',
    "overlapping": "summaries",
    "pool": 'pool(start(x, 37), start(wide, 37), weight("long_run_bias", 5 * 37), 5)',
    "balance": "balance(keys, 3, 0.01)",
}
LOUD = 4096  # so that the greatest logit is one of the whole MLP's
ROUNDED = {
    "whole": f'mlp(x, "mlp", usual_routing, null) * {LOUD}',
    "low": 'mlp(x, "mlp", usual_routing, [0, 2])',
    "high": f'mlp(x, "mlp", usual_routing, [2, {EXPERTS}])',
    "sinks": 'attend(start(x, 52), kv, start(wide, 26), 13, 0.2, sinks=weight("sinks", 4, typical=5))',
    "latent": "attend_latent(start(x, 60), kv, 3, 0.1, tails=start(wide, 27), summaries=summaries, every=3)",
    "sparse": """attend_latent(start(wide, 17 * 26), kv, 17, 0.1, window=70, sinks=weight("more", 17, typical=3),
                               summaries=summaries, every=3, selected=selected)""",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    probes = CHOICES | ANY_CHOICES | UNROUNDED | ROUNDED
    folder = add_tokenizer(tmp_path_factory.mktemp("operations"))
    return ExpertProbes(folder, draw_inputs(), probes, torch.float16, PRELUDE, LAYERS)


@pytest.fixture(scope="module")
def spec(model):
    return model.save()


@pytest.fixture(scope="module")
def executable(build, spec):
    return build(spec, "--precise", gpus="sm_90a")


def assert_right(model, got, device):
    bound = OPERAND_ROUNDINGS if device.kind == "cuda" else EXACT
    model.assert_within(got, model.logits, 0, CHOICES)
    model.assert_within(got, model.logits, EXACT, UNROUNDED)
    model.assert_within(got, model.logits, bound, ROUNDED)
    for name in ANY_CHOICES:
        assert all(len(set(row) & set(range(12))) == len(row) for row in got[:, model.ranges[name]]), name
    whole, low, high = (got[:, model.ranges[name]] for name in ("whole", "low", "high"))
    np.testing.assert_allclose(low + high, whole / LOUD, atol=EXACT)


def test_the_inputs_reach_the_cases_that_they_are_for(model):
    def probe(name):
        return model.logits[:, model.ranges[name]]

    counts = np.bincount(probe("usual_chosen").astype(int).ravel(), minlength=EXPERTS)
    assert counts.max() > 128 and counts[UNCHOSEN] == 0
    assert not probe("unchosen").any() and 0 < probe("low").any(axis=1).mean() < 1
    assert (probe("by_two_chosen") != probe("by_maximum_chosen")).any()
    assert probe("best_entries").max() >= 64  # past a GPU's first tile


@pytest.mark.parametrize("device", [*INSTRUCTION_SETS, "sm_90a"], indirect=True)
@pytest.mark.parametrize("flags", ["", "--prefill 221 --chunk 67"])
def test_one_sequence(model, executable, device, flags):
    assert_right(model, executable.logits(device, TOKENS, *flags.split()), device)


def test_gate_and_up_are_one_product_where_the_body_makes_their_input(executable):
    kernels = set(re.findall(r"\bk\d+_(?:in|out)\b", (executable.emitted / "cpu_kernels.c").read_text()))
    assert len(kernels) == 2 * 3  # the whole, and its two ranges


@pytest.mark.exhaustive
def test_unfused(model, build, spec):
    executable = build(spec, "--precise", "--no-fuse", sets=BEST_SET)
    assert_right(model, executable.logits(cpu(), TOKENS, "--prefill", 221), cpu())


@pytest.mark.parametrize("device", [*BEST_SET, "sm_90a"], indirect=True)
@pytest.mark.parametrize("flags", ["--prefill 0", "--chunk 8 --batch 3"], ids=["8 down to 1", "reused slots"])
def test_steps_of_a_few_rows(model, executable, device, flags):
    for got in executable.batch_logits(device, [TOKENS[:n] for n in (*range(1, 8), 35)], *flags.split()):
        assert_right(model, got, device)


@pytest.mark.parametrize("device", [*BEST_SET, "sm_90a"], indirect=True)
def test_the_head_stage_routes_the_last_row_of_a_prompt(model, executable, device):
    for length in 2, 7, 9, 12, 20:
        (token,) = executable.generate(device, bytes(TOKENS[:length]).decode(), "--max-tokens", 1)
        assert token == model.logits[length - 1].argmax()
        assert model.ranges["whole"].start <= token < model.ranges["whole"].stop


@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
def test_the_cpu_gives_the_same_bits_for_any_schedule(executable, device):
    sequences = [TOKENS, TOKENS[5:6], TOKENS[9:80], TOKENS[100:117]]
    want = np.concatenate([executable.logits(device, tokens, "--threads", 1) for tokens in sequences])
    for flags in "--threads 1 --prefill 0", "--threads 2 --chunk 13 --batch 2", "--threads 7 --chunk 200":
        assert_same_bits(np.concatenate(executable.batch_logits(device, sequences, *flags.split())), want)


def test_split_work_does_not_depend_on_the_order_of_blocks(model, executable, card, tmp_path):
    counters = tmp_path / "counters.json"
    devices = (card().with_variables(INGOT_SIM_SEED=seed, INGOT_SIM_COUNTERS=counters) for seed in (1, 2))
    first, second = (executable.logits(device, TOKENS, "--prefill", 227) for device in devices)
    assert_same_bits(second, first)
    assert_right(model, first, card())
    kernels = json.loads(counters.read_text())["kernels"]
    split = {name.partition("_")[2] for name, counts in kernels.items() if counts["atomics"]}  # blocks count arrivals
    assert {"attend", "index", "latent", "w"} <= split
