"""Every published format against its dequantized matrix, on every device."""

import functools

import pytest
import torch
from cuda_shapes import gemvs
from executables import INSTRUCTION_SETS, LESSER_SETS
from formats import (
    WHOLE,
    Floats,
    Integers,
    blocks_of,
    compressed_fp8,
    compressed_int,
    compressed_mxfp4,
    compressed_nvfp4,
    gptq,
)
from measures import assert_same_bits
from packed_models import ROW_COUNTS, TOKENS, Probe, Probes, through_int8

# The first model's GPU operands are f16, and the second's bf16.
GPTQ = {
    "g128": Probe(gptq(Integers(4, 128)), 520, 16768, bias=True),  # a decoding block takes several panels
    "g16": Probe(gptq(Integers(4, 16, False, every_zero=True)), 24, 200),
    "int2": Probe(gptq(Integers(2, 64, False, every_zero=True)), 48, 192),
    "int3_shuffled": Probe(gptq(Integers(3, 32, False, "shuffled", every_zero=True)), 64, 160),
    "g48_ragged": Probe(gptq(Integers(8, 48, False, every_zero=True)), 52, 232),
    "g96_shuffled": Probe(gptq(Integers(4, 96, False, "shuffled")), 72, 2880),
    "g32_uneven": Probe(gptq(Integers(4, 32, False, "uneven")), 32, 576),
    "row_extreme": Probe(gptq(Integers(8, WHOLE, extreme=True)), 36, 4544),
    "g128_extreme": Probe(gptq(Integers(4, 128, False, every_zero=True, extreme=True)), 24, 10944),
}
COMPRESSED = {
    "int4_odd": Probe(compressed_int(Integers(4, 32, False, "shuffled", every_zero=True)), 33, 77),
    "int8_extreme": Probe(compressed_int(Integers(8, 64, False, every_zero=True, extreme=True)), 35, 2881),
    "int4_tensor": Probe(compressed_int(Integers(4, WHOLE, False, block_rows=WHOLE), packed_zeros=False), 131, 5),
    "i8_block": Probe(compressed_int(Integers(8, 128, block_rows=16), packed=False, dtype=torch.float32), 37, 1100),
    "nvfp4": Probe(compressed_nvfp4(), 35, 208),
    "mxfp4": Probe(compressed_mxfp4(), 33, 96),
    "fp8_first": Probe(compressed_fp8(Floats(WHOLE, WHOLE)), 20, 64),
    "fp8_second": Probe(compressed_fp8(Floats(WHOLE, WHOLE)), 45, 64),
    "fp8_codes": Probe(compressed_fp8(Floats(1, WHOLE, every_code=True)), 254, 64),
    "fp8_block": Probe(compressed_fp8(Floats(128, 128, torch.bfloat16)), 141, 2881),
    "floats": Probe(None, 40, 2881),
}
MODELS = {"gptq": (GPTQ, torch.float16), "compressed": (COMPRESSED, torch.bfloat16)}
EIGHT_BITS = {"g48_ragged", "row_extreme", "int8_extreme", "i8_block"}
each_model = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def once(name):
        model = Probes(tmp_path_factory.mktemp(name), *MODELS[name])
        return model, model.save()

    return once


def int8_input(model, device, x, module):
    stored = {key.removeprefix(f"{module}."): tensor for key, tensor in model.stored.items()}
    if module not in model.layouts or module.startswith("fp8"):
        return x
    index = stored.get("g_idx", stored.get("weight_g_idx", blocks_of(x.shape[1], WHOLE))).numpy()
    return through_int8(x, index // 2 if module == "g16" else index, device.has_multipliers and module in EIGHT_BITS)


@each_model
@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
def test_on_the_cpu(build, saved, name, device):
    model, spec = saved(name)
    rounded = model.logits_with(rounded_input=functools.partial(int8_input, model, device))
    got = build(spec, gpus="sm_80").logits(device, TOKENS, "--prefill", 131)
    model.assert_within(got, model.logits if device.name == "portable" else rounded)
    integers = [module for module in model.layouts if not module.startswith("fp8")]
    assert min(model.errors(rounded, model.logits, integers).values()) > 1e-3


@pytest.mark.exhaustive(when=lambda device: device in LESSER_SETS)
@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
@pytest.mark.parametrize(("name", "flag"), [("gptq", "--precise"), ("compressed", "--activations=float")])
def test_float_activations(build, saved, name, flag, device):
    model, spec = saved(name)
    model.assert_within(build(spec, *flag.split("=")).logits(device, TOKENS, "--prefill", 131), model.logits)


@each_model
@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
def test_the_cpu_gives_the_same_bits_for_any_schedule(build, saved, name, device):
    executable = build(saved(name)[1], gpus="sm_80")
    want = executable.logits(device, TOKENS, "--threads", 1)
    for flags in ["--prefill", 1, "--threads", 1], ["--chunk", 13, "--threads", 3], ["--chunk", 2, "--threads", 2]:
        assert_same_bits(executable.logits(device, TOKENS[:30], *flags), want[:30])
    for count in ROW_COUNTS:
        assert_same_bits(executable.logits(device, TOKENS[:count], "--threads", 5), want[:count])
    for got in executable.batch_logits(device, [TOKENS[:count] for count in (5, 1, 17, 7)], "--batch", 3):
        assert_same_bits(got, want[: len(got)])


@each_model
@pytest.mark.parametrize("rows", ROW_COUNTS)
def test_in_the_simulator(build, saved, card, name, rows):
    model, spec = saved(name)
    executable = build(spec, gpus="sm_80")
    model.assert_within(executable.logits(card("sm_80"), TOKENS[:rows]), model.logits)
    splits = {shape.constants["width"]: shape.splits for shape in gemvs(executable)}
    assert all(splits[probe.columns] > 1 for probe in model.probes.values() if probe.columns > 2880)


@pytest.mark.exhaustive
@each_model
def test_with_warpgroups(build, saved, card, name):
    """A batch with narrow products and with wide ones, and a prefill."""
    model, spec = saved(name)
    executable = build(spec, gpus="sm_90a")
    for rows in 9, 17, 65:
        model.assert_within(executable.logits(card("sm_90a"), TOKENS[:rows]), model.logits)


@each_model
def test_split_sums_do_not_depend_on_the_order_of_blocks(build, saved, card, name):
    executable = build(saved(name)[1], gpus="sm_80")
    first, second = (
        executable.logits(card("sm_80").with_variables(INGOT_SIM_SEED=seed), TOKENS[:10], "--prefill", 9)
        for seed in (1, 2)
    )
    assert_same_bits(second, first)
