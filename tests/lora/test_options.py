"""Every option, and every kind of layer, against PEFT's logits. Adapters are loaded from their folders."""

import json
import shutil

import checkpoints
import pytest
import torch
from cuda_shapes import shapes
from executables import INSTRUCTION_SETS, IS_BRIEF, cpu
from lora_tools import ADAPTERS, PREFILL, Base
from measures import HALF_TOLERANCE, assert_conforms, assert_same_bits, assert_within, row_errors
from safetensors.torch import save_file

PRECISE_TOLERANCE = 1e-4
EXACT = [(base, name) for base in ADAPTERS if base != "fp8" for name in ["none", *ADAPTERS[base]]]


@pytest.mark.parametrize(("base", "name"), EXACT)
def test_precise_build(bases, roomy, base, name):
    want = bases(base).logits(name)
    for instruction_set in INSTRUCTION_SETS[-1 if IS_BRIEF and base != "tied" else 0 :]:
        (got,) = bases(base).run(roomy(base), cpu(instruction_set), [name], *PREFILL)
        assert_within(got, want, PRECISE_TOLERANCE)


@pytest.mark.parametrize(("base", "name"), [(base, name) for base, name in EXACT if name != "none"])
def test_the_base_would_not_pass_for_the_adapter(bases, base, name):
    without, want = bases(base).logits("none"), bases(base).logits(name)
    width = min(without.shape[1], want.shape[1])
    with pytest.raises(AssertionError):
        assert_conforms(without[:, :width], want[:, :width])


def assert_all_conform(base, executable, device, names, tolerance=HALF_TOLERANCE):
    """Four sequences at a time, so that decoding takes the kernels for few rows."""
    for name, got in zip(names, base.run(executable, device, names, *PREFILL, "--batch", 4), strict=True):
        try:
            assert_conforms(got, base.logits(name), tolerance)
        except AssertionError as error:
            raise AssertionError(f"adapter {name}") from error


@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
def test_default_build(tied, plain, device):
    assert_all_conform(tied, plain, device, ["none", *ADAPTERS["tied"]])


def test_unfused_build(tied, roomy):
    names = list(ADAPTERS["tied"])
    for name, got in zip(names, tied.run(roomy("tied", "--no-fuse"), cpu(), names, *PREFILL), strict=True):
        assert row_errors(got, tied.logits(name)).max() <= PRECISE_TOLERANCE, name


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("base", "parallel"),
    [*((base, "tensor=3") for base in ADAPTERS if base != "fp8"), ("tied", "pipeline=2"), ("zamba2", "pipeline=2")],
)
def test_on_several_ranks(bases, roomy, base, parallel):
    names, executable = ["none", *ADAPTERS[base]], roomy(base, "--parallel", parallel)
    for name, got in zip(names, bases(base).run(executable, cpu(), names, *PREFILL), strict=True):
        assert row_errors(got, bases(base).logits(name)).max() <= PRECISE_TOLERANCE, name


@pytest.mark.exhaustive(when=lambda base: base == "gptq")
@pytest.mark.parametrize("base", ["tied", "gptq"])
def test_in_the_simulator(bases, roomy, card, base):
    assert_all_conform(bases(base), roomy(base), card(), ["none", *ADAPTERS[base]])


def test_long_sums_are_split_in_the_simulator(bases, roomy, card, tmp_path):
    counters = tmp_path / "counters.json"
    device = card("sm_80").with_variables(INGOT_SIM_COUNTERS=counters)
    assert_all_conform(bases("wide"), roomy("wide"), device, ["all-linear", "none", "dora", "added-saved"])
    kernels = json.loads(counters.read_text())["kernels"]
    shrinks = [name for name, counts in kernels.items() if name.endswith("shrink") and counts["max_grid"][2] > 1]
    products = [own for own in shapes(roomy("wide")) if own.kernel in kernels and own.kernel.endswith("down_proj")]
    assert len(shrinks) == len(products) == 2  # of both programs
    for product in products:
        assert product.splits > 1 and (product.is_gemv or kernels[product.kernel]["atomics"]), product.kernel


def round_input(scale):
    return lambda _, inputs: (inputs[0] / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale


@pytest.fixture(scope="module")
def fp8(tmp_path_factory):
    """The scale of down_proj's input is so large that the base's product sees only zeros."""
    base = Base("fp8", tmp_path_factory.mktemp("fp8"))

    def coarsen(tensors):
        tensors["model.layers.0.mlp.down_proj.input_scale"] *= 2**20
        for name in [name for name in tensors if name.endswith(".input_scale")]:
            module = base.model.get_submodule(name.removesuffix(".input_scale"))
            module.register_forward_pre_hook(round_input(float(tensors[name])))
        return tensors

    checkpoints.edit_tensors(base.checkpoint, coarsen)
    return base


@pytest.mark.exhaustive(when=lambda device: device != INSTRUCTION_SETS[-1])
@pytest.mark.parametrize("device", [*INSTRUCTION_SETS, "sm_90a"], indirect=True)
def test_an_adapter_reads_the_input_before_it_is_rounded_to_fp8(build, fp8, device):
    executable = build(fp8.spec, "--activations", "fp8", gpus=fp8.gpus)
    assert_all_conform(fp8, executable, device, ["none", "all-linear"], 2 * HALF_TOLERANCE)


@pytest.mark.parametrize("name", ADAPTERS["nemotron-h"])
def test_modules_may_be_spelled_as_in_the_checkpoint(bases, roomy, tmp_path, name):
    base = bases("nemotron-h")
    shutil.copy(base.adapter(name) / "adapter_config.json", tmp_path)
    tensors = {key.replace(".model.model.", ".model.backbone."): value for key, value in base.tensors(name).items()}
    assert tensors.keys() != base.tensors(name).keys()
    save_file(tensors, tmp_path / "adapter_model.safetensors")
    got = roomy("nemotron-h").logits(cpu(), base.tokens(name), "--adapter", tmp_path)
    assert_same_bits(got, base.run(roomy("nemotron-h"), cpu(), [name])[0])
