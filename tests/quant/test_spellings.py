"""Checkpoints that hold the same matrices in other ways give the same file. test_formats.py checks one way of each."""

import json
import re
from dataclasses import replace

import pytest
import torch
from formats import (
    WHOLE,
    Floats,
    Integers,
    awq,
    compressed_fp8,
    compressed_int,
    compressed_nvfp4,
    fp8,
    gptq,
    mixed,
    modelopt,
    modelopt_nvfp4,
)
from packed_models import Probe, Probes

ZEROS = Integers(4, 32, False, every_zero=True)
SHUFFLED = replace(ZEROS, order="shuffled")
BLOCKS = Floats(128, 128, torch.bfloat16, powers_of_two=True)


def f16_compressed(integers, **options):
    return compressed_int(integers, dtype=torch.float16, **options)


@pytest.fixture
def model(tmp_path):
    def make(layout, **more):
        probes = {name: Probe(layout, 136, 192) for name, layout in (dict(proj=layout) | more).items()}
        return Probes(tmp_path / "checkpoint", probes, torch.float16)

    return make


@pytest.fixture
def image(compiler):
    return lambda model, *flags: compiler.image(model.save(), *flags)


def rename(model, **names):
    model.stored |= {f"proj.{new}": model.stored.pop(f"proj.{old}") for old, new in names.items()}
    return model


@pytest.mark.parametrize(
    "layouts",
    [
        [
            gptq(ZEROS),
            gptq(ZEROS, v2=True),
            awq(ZEROS),
            f16_compressed(ZEROS),
            f16_compressed(ZEROS, packed_zeros=False),
        ],
        [gptq(SHUFFLED), gptq(SHUFFLED, v2=True), f16_compressed(SHUFFLED)],
        *[
            [gptq(integers), gptq(integers, v2=True), f16_compressed(integers), f16_compressed(integers, packed=False)]
            for integers in (replace(ZEROS, bits=8), Integers(8, WHOLE), Integers(8, 96, order="uneven"))
        ],
        *[
            [
                *[gptq(integers, version=version) for version in (None, "2.2.0", "6.0.3", "7.0.0")],
                gptq(integers, v2=True, version="2.2.0"),
                f16_compressed(integers),
            ]
            for integers in (replace(ZEROS, bits=2), replace(ZEROS, bits=3), Integers(3, 16))
        ],
        *[
            [f16_compressed(integers), f16_compressed(integers, packed_zeros=False)]
            for integers in (replace(ZEROS, bits=5), replace(ZEROS, bits=7))
        ],
        [modelopt_nvfp4(), modelopt_nvfp4("W4A16_NVFP4"), mixed(dict(proj=modelopt_nvfp4()))],
        [modelopt(Floats(128, 128)), fp8(Floats(128, 128))],
        [modelopt(Floats(1, WHOLE)), fp8(Floats(1, WHOLE))],
        [gptq(Integers(4, WHOLE)), gptq(Integers(4, WHOLE), v2=True), f16_compressed(Integers(4, WHOLE))],
        *[
            [compressed_fp8(floats), fp8(floats)]
            for floats in (Floats(WHOLE, WHOLE, input_scale=0.1), Floats(1, WHOLE), Floats(128, 128), Floats(24, 80))
        ],
    ],
)
def test_methods(model, image, layouts):
    assert len({image(model(layout)) for layout in layouts}) == 1


def test_one_changed_code_changes_the_file(model, image):
    changed = model(gptq(ZEROS))
    changed.stored["proj.qweight"][-1, -1] ^= 1 << 28
    assert image(changed) != image(model(gptq(ZEROS)))


@pytest.mark.parametrize(
    ("layout", "file", "config"),
    [
        (gptq(ZEROS), "quantize_config.json", dict(bits=4, group_size=32, sym=False, damp_percent=0.01)),
        (gptq(ZEROS, v2=True), "quantize_config.json", dict(bits=4.0, group_size=32, sym=False, format="gptq_v2")),
        (awq(ZEROS), "quant_config.json", dict(w_bit=4, q_group_size=32, zero_point=True, version="GEMM")),
        (
            modelopt(Floats(WHOLE, WHOLE, input_scale=0.1)),
            "hf_quant_config.json",
            dict(producer={}, quantization=dict(quant_algo="FP8", kv_cache_quant_algo="FP8", exclude_modules=["lm*"])),
        ),
        (
            modelopt_nvfp4(),
            "hf_quant_config.json",
            dict(
                quantization=dict(
                    quant_algo="MIXED_PRECISION", quantized_layers=dict(proj=dict(quant_algo="NVFP4", group_size=16))
                )
            ),
        ),
    ],
)
def test_a_configuration_in_a_file_of_its_own(model, image, layout, file, config):
    moved = model(layout)
    want = image(moved)
    del moved.config["quantization_config"]
    (moved.folder / file).write_text(json.dumps(config))
    assert image(moved) == want


@pytest.mark.parametrize(
    ("layout", "tensors"),
    [
        (gptq(ZEROS), dict(bias=torch.zeros(136), g_idx=None)),
        (f16_compressed(ZEROS), dict(weight_g_idx=torch.full([192], -1).int(), weight_shape=None)),
        (f16_compressed(ZEROS), dict(input_scale=torch.ones(1), input_zero_point=torch.zeros(1).char())),
        (f16_compressed(Integers(8, WHOLE), packed=False), dict(weight_zero_point=torch.zeros(136, 1).char())),
    ],
)
def test_tensors_that_say_nothing(model, image, layout, tensors):
    changed = model(layout)
    want = image(changed)
    merged = changed.stored | {f"proj.{name}": tensor for name, tensor in tensors.items()}
    changed.stored = {name: tensor for name, tensor in merged.items() if tensor is not None}
    assert image(changed) == want


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float8_e8m0fnu])
def test_scales_that_are_exponents(compiler, model, image, dtype):
    changed = rename(model(fp8(BLOCKS)), weight_scale_inv="scale")
    changed.stored["proj.scale"] = (changed.stored["proj.scale"].float().log2() + 127).byte().view(dtype)
    assert image(changed) == image(model(fp8(BLOCKS)))
    changed.stored["proj.scale"].view(torch.uint8)[1, 0] = 255
    compiler.build(changed.save()).failed("'proj.scale' holds nan")


def test_the_names_that_transformers_gives_fp8_scales(model, image):
    layout = fp8(Floats(WHOLE, WHOLE, input_scale=0.1))
    renamed = rename(model(layout), weight_scale="weight_scale_inv", input_scale="activation_scale")
    assert image(renamed, "--activations", "fp8") == image(model(layout), "--activations", "fp8")


def test_modelopt_has_static_input_scales_and_excludes_by_globs(compiler, model, image):
    floats = Floats(WHOLE, WHOLE, input_scale=0.1)
    changed = model(modelopt(floats))
    assert image(changed, "--activations", "fp8") == image(model(fp8(floats)), "--activations", "fp8")
    changed.config["quantization_config"]["ignore"] = ["pr*"]
    compiler.build(changed.save()).failed("contradicts quantization_config.ignore")
    changed.config["quantization_config"]["quant_algo"] = "NVFP4_AWQ"
    compiler.build(changed.save()).failed("quant_algo is 'NVFP4_AWQ'")


def test_compressed_tensors_divides_where_modelopt_multiplies(model, image):
    multiplies, divides = model(modelopt_nvfp4()), model(compressed_nvfp4())
    multiplies.stored["proj.weight_scale_2"].fill_(2**-10)
    divides.stored["proj.weight_global_scale"].fill_(2**10)
    assert image(multiplies) == image(divides)


def test_gptqs_exclusions_come_first_and_then_the_first_match(model, image):
    mixed = model(gptq(ZEROS), proj_wide=gptq(Integers(8, 64)), proj_float=None)
    want = image(mixed)
    wide, other = dict(bits=8, group_size=64, sym=True), dict(group_size=16)
    dynamic = {"wide": other, "+:proj_[wf]": wide, "proj_wide": other, "-:.*float": {}}
    mixed.config["quantization_config"]["dynamic"] = dynamic
    assert image(mixed) == want


def test_a_name_beats_a_pattern_which_beats_a_class(model, image):
    layouts = [f16_compressed(Integers(4, group)) for group in (32, 64, 96)]
    mixed = model(layouts[0], proj_a=layouts[1], proj_b=layouts[2], proj_float=None)
    want = image(mixed)
    config = mixed.config["quantization_config"]
    for group, targets in zip(config["config_groups"].values(), (["Linear"], ["re:proj_"], ["proj_b"]), strict=True):
        group["targets"] = targets
        del group["weights"]["strategy"]  # group_size implies it
    config["ignore"] = ["re:.*float", "re:roj"]
    assert image(mixed) == want


def products(compiler, model, *flags):
    compiler.build(model.save(), "--emit", "kept", *flags).succeeded()
    launches = (compiler.folder / "kept/cpu.plan").read_text().split("\nlaunch ")
    return sorted(modules for launch in launches if (modules := re.findall(r"linear %\d+ (\w+)", launch)))


def test_projections_merge_only_if_their_formats_and_orders_agree(compiler, model):
    first, second = (gptq(replace(SHUFFLED, order_seed=seed)) for seed in (1, 2))
    wider = gptq(replace(SHUFFLED, bits=8, order_seed=1))
    mixed = model(first, other=second, same=first, plain=gptq(ZEROS), wider=wider)
    assert products(compiler, mixed) == [["other"], ["plain"], ["proj", "same"], ["wider"]]


def test_static_input_scales_keep_projections_apart_only_when_they_are_used(compiler, model):
    first, second = (fp8(Floats(WHOLE, WHOLE, input_scale=scale)) for scale in (0.1, 0.2))
    mixed = model(first, other=second, same=first)
    assert products(compiler, mixed) == [["proj", "other", "same"]]
    assert products(compiler, mixed, "--activations", "fp8") == [["other"], ["proj", "same"]]
