"""Each mistake in a model with experts is refused with its tensor or key. Nothing here is compiled."""

import struct

import pytest
import torch
from cli_tools import Weights, change_json, run
from formats import Integers, compressed_int
from packed_models import compressed_config
from safetensors.torch import load_file, save_file

EXPERTS = "model.layers.1.block_sparse_moe.experts"


@pytest.fixture
def check(compiler):
    return lambda source="model": run(compiler.ingot, "check", source, "--target", "cpu", cwd=compiler.folder)


def edit_tensors(checkpoint, change):
    save_file(change(load_file(checkpoint / "model.safetensors")), checkpoint / "model.safetensors")


@pytest.mark.parametrize(("part", "named"), [("0.", "0.gate_proj"), ("3.", "3.gate_proj"), ("2.w3.", "2.up_proj")])
def test_a_missing_expert(compiler, check, part, named):
    def without(tensors):
        return {name: tensor for name, tensor in tensors.items() if not name.startswith(f"{EXPERTS}.{part}")}

    edit_tensors(compiler.checkpoint("mixtral"), without)
    check().failed(f"no tensor 'model.layers.1.mlp.experts.{named}.weight'")


@pytest.mark.parametrize(
    ("case", "name", "phrase"),
    [
        ("stacked-moe", "down_proj", "[6, 42, 27]"),
        ("gpt-oss", "gate_up_proj_bias", "[3, "),
        ("mxfp4-gpt-oss", "down_proj_blocks", "4 experts"),
        ("mxfp4-gpt-oss", "gate_up_proj_scales", "4 experts"),
    ],
)
def test_a_stack_with_too_few(compiler, check, case, name, phrase):
    name = f"model.layers.1.mlp.experts.{name}"
    edit_tensors(compiler.checkpoint(case), lambda tensors: tensors | {name: tensors[name][1:].clone()})
    check().failed(f"'{name}'", phrase)


def test_an_expert_too_many(compiler, check):
    with Weights(compiler.checkpoint("mixtral")) as weights:
        weights.add(f"{EXPERTS}.4.w1.weight", [32, 64])
    check().failed(f"{EXPERTS}.4.w1.weight")


@pytest.mark.parametrize("expert", [4, -1, 1 << 32])
def test_a_table_that_points_past_the_experts(compiler, check, expert):
    name = "layers.1.ffn.gate.tid2eid"
    with Weights(compiler.checkpoint("deepseek-v4")) as weights:
        struct.pack_into("<q", weights.data, weights.header[name]["data_offsets"][1] - 8, expert)
    check().failed(f"'{name}' holds {expert} at [130, 1]", "from 0 to 3")


@pytest.mark.parametrize(
    ("case", "key", "value", "phrase"),
    [
        ("mixtral", "num_experts_per_tok", 5, "1 to 4"),
        ("gpt-oss", "num_experts_per_tok", 0, "1 to 4"),
        ("deepseek-v4", "num_experts_per_tok", 5, "1 to 4"),
        ("deepseek-v3", "num_experts_per_tok", 5, "1 to 4"),  # there are eight, but the kept groups hold four
        ("deepseek-v3", "n_group", 3, "a divisor of the 8 experts"),
        ("deepseek-v3", "topk_group", 5, "1 to 4"),
        ("deepseek-v2", "n_group", 7, "a divisor"),
        ("deepseek-v2", "topk_method", "best", "group_limited_greedy"),
    ],
)
def test_routing_that_cannot_be(compiler, check, case, key, value, phrase):
    compiler.checkpoint(case, **{key: value})
    check().failed(key, phrase)


@pytest.mark.parametrize("others", [None, Integers(8, 32), Integers(4, 32, False)], ids=["floats", "bits", "zeros"])
def test_experts_in_mixed_formats(compiler, check, others):
    usual = compressed_int(Integers(4, 32))
    layouts = {f"{EXPERTS}.{i}.w2": usual for i in range(3)}
    layouts |= {f"{EXPERTS}.3.w2": compressed_int(others)} if others else {}

    def packed(tensors):
        for module, layout in layouts.items():
            tensors |= layout.pack(module, *tensors.pop(f"{module}.weight").shape)[0]
        return tensors

    torch.manual_seed(0)
    edit_tensors(checkpoint := compiler.checkpoint("mixtral"), packed)
    change_json(checkpoint / "config.json", quantization_config=compressed_config(layouts))
    check().failed(f"{EXPERTS}.0.w2.", f"{EXPERTS}.3.w2.", "one format")


@pytest.mark.parametrize(
    ("ends", "phrase"),
    [("[2, 2]", "3 to 4"), ("[0, 5]", "1 to 4"), ("[-1, 2]", "0 to 3"), ("[1]", "[first, end]"), ("2", "list")],
)
def test_a_bad_range(compiler, check, ends, phrase):
    layer = f'x + gated_experts(h, "mlp.experts", route(router(h, "mlp.gate", 4), 2), 4, 32, silu, range={ends})'
    compiler.checkpoint("mixtral")
    check(compiler.write(f"checkpoint: model\nlayers:\n  feed_forward(x, h, layer): {layer}")).failed("range", phrase)
