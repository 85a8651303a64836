"""Where the compiler cuts a layer, and layers whose parts must not be treated in the usual way."""

import json
import re

import numpy as np
import pytest
from cli_tools import Weights
from executables import BEST_SET, cpu
from measures import assert_within
from safetensors.numpy import save_file

WIDTH, INNER, EXPERTS = 32, 48, 4
TOKENS = list(range(WIDTH))
MLP = {"up.weight": (INNER, WIDTH), "down.weight": (WIDTH, INNER)}
ROUTED = {
    "router.weight": (EXPERTS, WIDTH),
    "up_proj": (EXPERTS, INNER, WIDTH),
    "down_proj": (EXPERTS, WIDTH, INNER),
    "filter.weight": (2 * INNER, 1, 3),
    "last.weight": (WIDTH, 1, 2),
}


def write_model(folder, body, shapes, change=lambda tensors: None, **config):
    """`body` makes the logits of an embedding `x`."""
    random = np.random.default_rng(0)
    shapes = shapes | {"embed.weight": (WIDTH, WIDTH)}
    tensors = {name: random.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    model = f'x = embedding("embed", {WIDTH}, {WIDTH})\n{body}'
    (folder / "spec.yaml").write_text(f"checkpoint: .\ncontext: 64\nmodel: {json.dumps(model)}\n")
    return folder / "spec.yaml"


def divided_and_whole(build, spec, parallel):
    builds = (build(spec, "--precise", *flags, sets=BEST_SET) for flags in (["--parallel", parallel], []))
    return [each.logits(cpu(), TOKENS) for each in builds]


def planned(compiler, spec, *flags):
    """Rank 1's."""
    compiler.build(spec, *flags, "--emit", compiler.folder / "emitted").succeeded()
    return (compiler.folder / "emitted/cpu-rank1.plan").read_text()


@pytest.mark.exhaustive
def test_a_mask_that_is_added_to_a_sum_stays_infinite(build, tmp_path):
    mask = [0] + [1] * (WIDTH - 1)
    body = f'sigmoid(linear(silu(linear(x, "up", {INNER})), "down", {WIDTH}) + log(x * x * {mask}))'
    got, want = divided_and_whole(build, write_model(tmp_path, body, MLP), "tensor=2")
    assert not want[:, 0].any()
    assert_within(got, want, 1e-5)


@pytest.mark.exhaustive
def test_a_norm_without_eps_takes_a_part_of_zeros(build, tmp_path):
    def silence_a_half(tensors):
        tensors["up.weight"][INNER // 2 :] = 0

    body = f'linear(normalize(silu(linear(x, "up", {INNER})), 0), "down", {WIDTH})'
    assert_within(*divided_and_whole(build, write_model(tmp_path, body, MLP, silence_a_half), "tensor=2"), 1e-5)


@pytest.mark.exhaustive
def test_a_convolution_within_experts_sees_the_choices_of_earlier_tokens(build, tmp_path):
    body = f"""chosen, weights = route(linear(x, "router", {EXPERTS}), 2)
up = causal_conv(expert_linear(x, chosen, "up_proj", {EXPERTS}, {INNER}, ["up_proj"]), "filter", 3)
down = expert_linear(up, chosen, "down_proj", {EXPERTS}, {WIDTH}, ["down_proj"], each=true)
causal_conv(mix(down, weights), "last", 2)"""  # so that all products have the same rows
    assert_within(*divided_and_whole(build, write_model(tmp_path, body, ROUTED), "experts=2"), 1e-5)


@pytest.mark.parametrize(("scheme", "all_reduces"), [("dynamic", 1), ("static", 2)])
def test_a_calibrated_input_scale_gets_the_whole_norm(compiler, tmp_path, scheme, all_reduces):
    def quantize(tensors):
        tensors["down.weight"] = np.zeros(MLP["down.weight"], np.uint8)
        for name in ["weight_scale", *["input_scale"] * (scheme == "static")]:
            tensors[f"down.{name}"] = np.ones((), np.float32)

    body = f'linear(normalize(silu(linear(x, "up", {INNER})), 1e-5), "down", {WIDTH})'
    config = dict(quant_method="fp8", activation_scheme=scheme, modules_to_not_convert=["up"])
    spec = write_model(tmp_path, body, MLP, quantize, quantization_config=config)
    with Weights(tmp_path) as weights:
        weights.header["down.weight"]["dtype"] = "F8_E4M3"
    plan = planned(compiler, spec, "--activations", "fp8", "--parallel", "tensor=2")
    assert plan.count("= all_reduce") == all_reduces


# Heads that share keys have 192 columns. The MLP can be cut between groups, if unevenly.
def test_a_group_of_scales_is_cut_only_where_heads_need_that(compiler, tmp_path):
    body = """x = x + self_attention(x, "attention", 15, 5, 64, null)
linear(silu(linear(x, "up", 768)), "down", 32)"""
    flags = "--synthetic-weights", "--quant", "int4-g128", "--quant-head", "int4-g128", "--parallel", "tensor=5"
    plan = planned(compiler, write_model(tmp_path, body, {}), *flags)
    assert re.findall(r"\[(\d+)\] = linear %\d+ (?:attention.q_proj|up)", plan) == ["192", "128"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("quant", "activations", "tolerance"), [("int4-g128", "float", 0.02), ("fp8-block", "fp8", 0.1)]
)
def test_a_gpu_multiplies_groups_that_are_cut(build, card, tmp_path, quant, activations, tolerance):
    shapes = {"q_proj": (288, WIDTH), "k_proj": (144, WIDTH), "v_proj": (144, WIDTH), "o_proj": (WIDTH, 288)}
    shapes = {f"attention.{name}.weight": shape for name, shape in shapes.items()}
    body = 'x + self_attention(x, "attention", 6, 3, 48, null)'
    spec, formats = write_model(tmp_path, body, shapes), ("--quant", quant, "--quant-head", quant)
    want = build(spec, *formats, "--precise", sets=BEST_SET).logits(cpu(), TOKENS)
    flags = *formats, "--activations", activations, "--parallel", "tensor=3"
    divided = build(spec, *flags, gpus="sm_90a", sets=BEST_SET)
    assert "f32[96] = linear" in (divided.emitted / "cpu-rank1.plan").read_text()
    for more in [], ["--prefill", 20]:
        assert_within(divided.logits(card(INGOT_SIM_DEVICES="3"), TOKENS, *more), want, tolerance)
