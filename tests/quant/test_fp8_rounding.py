"""`activations: fp8` and `kv_cache: fp8` against PyTorch's float8_e4m3fn."""

import functools

import numpy as np
import pytest
import torch
from cli_tools import Weights
from executables import INSTRUCTION_SETS, IS_BRIEF
from formats import WHOLE, Floats, compressed_fp8, fp8
from layer_reference import attend
from packed_models import ROW_COUNTS, TOKENS, Probe, Probes, through_fp8

# Keys and values are exact in float32, rope included, so that every device rounds the same numbers.
LAYERS = {
    "cached(x, module, heads, kv_heads, size, window)": """
q, h, rest = split(x, [heads * size, 64, width(x) - heads * size - 64])
k = linear(h, "k_proj", kv_heads * size)
k = k if size % 2 else rope(k, [0.75, 0.5], [0.5, -1], size)
attend(q, k, linear(h, "v_proj", kv_heads * size), size, 0.5 / size, window)
"""
}


def attention(name, heads, kv_heads, size, window=1000):
    return {name: (f'cached(x, "{name}", {heads}, {kv_heads}, {size}, {window})', heads * size)}


class Rounded:
    """A model, and its logits with and without FP8. `floats` has a format, rows and columns for each product."""

    def __init__(self, folder, method, floats, attentions, cache_scales, dtype, gpus):
        self.floats, self.attentions, self.dtype, self.gpus = floats, attentions, dtype, gpus
        probes = {name: Probe(method(kind), *shape) for name, (kind, *shape) in floats.items()}
        self.model = Probes(folder, probes, dtype, attentions, LAYERS)
        self.model.stored |= cache_scales
        self.spec = self.model.save(activations="fp8", kv_cache="fp8")
        self.logits = self.model.logits_with(rounded_input=self.rounded_input, attend=self.attend)

    def rounded_input(self, x, module):
        if module not in self.floats:
            return x
        kind = self.floats[module][0]
        groups = torch.from_numpy(x).split(x.shape[1] if kind.group == WHOLE else kind.group, dim=1)
        return np.hstack([through_fp8(group, kind.input_scale, kind.powers_of_two) for group in groups])

    def attend(self, q, k, v, size, *more):
        def cached(x, which):
            names = [f"{self.model.scope[0]}.{name}" for name in (f"{which}_scale", "kv_scale")]
            scales = next((self.model.stored[name].reshape(-1, 1) for name in names if name in self.model.stored), None)
            return through_fp8(torch.from_numpy(x).unflatten(1, (-1, size)), scales).reshape(x.shape)

        return attend(q, cached(k, "k"), cached(v, "v"), size, *more)


MODELS = {
    "compressed": dict(
        method=compressed_fp8,
        floats={
            "static": (Floats(WHOLE, WHOLE, input_scale=0.013), 33, 200),
            "saturating": (Floats(WHOLE, WHOLE, input_scale=0.003), 20, 200),
            "token": (Floats(1, WHOLE, torch.bfloat16), 40, 2881),
            "padded_groups": (Floats(1, 80), 24, 1100),
        },
        attentions=attention("by_head", 4, 2, 32) | attention("odd_window", 3, 3, 7, window=70),
        cache_scales={
            "by_head.k_scale": torch.tensor([0.011, 0.002]).reshape(2, 1, 1),  # the second saturates
            "by_head.v_scale": torch.tensor([0.017], dtype=torch.bfloat16),
        },
        dtype=torch.bfloat16,
        gpus="sm_80,sm_89",
    ),
    "ue8m0": dict(
        method=fp8,
        floats={"block": (Floats(128, 128, powers_of_two=True), 141, 1100)},
        attentions=attention("one_scale", 2, 1, 20) | attention("dynamic", 2, 2, 64),
        cache_scales={"one_scale.kv_scale": torch.tensor(0.02)},
        dtype=torch.float16,
        gpus="sm_89",
    ),
}
# A GPU rounds the widened keys and values, the attention's weights and its result to 16 bits.
OPERAND_ROUNDINGS = {torch.bfloat16: 2 * 2**-8, torch.float16: 2 * 2**-11}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return functools.cache(lambda name: Rounded(tmp_path_factory.mktemp(name), **MODELS[name]))


@pytest.fixture(params=MODELS)
def rounded(request, models):
    return models(request.param)


@pytest.fixture
def executable(build, rounded):
    whole = rounded.gpus == "sm_89" and not IS_BRIEF  # sm_80 takes its fallback
    return build(rounded.spec, gpus=rounded.gpus, whole=whole)


def test_the_bounds_tell_fp8_from_no_rounding(rounded):
    errors = rounded.model.errors(rounded.model.logits, rounded.logits)
    assert min(errors.values()) > 3 * OPERAND_ROUNDINGS[rounded.dtype], errors


@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
@pytest.mark.parametrize("prefill", [1, 140])
def test_on_the_cpu(rounded, executable, device, prefill):
    rounded.model.assert_within(executable.logits(device, TOKENS, "--prefill", prefill), rounded.logits)


@pytest.mark.exhaustive(when=lambda rounded: rounded == "ue8m0")
@pytest.mark.parametrize("device", ["sm_80", "sm_89"], indirect=True)
@pytest.mark.parametrize(("rows", "prefill"), [*zip(ROW_COUNTS, ROW_COUNTS, strict=True), (140, 126)])
def test_in_the_simulator(rounded, executable, device, rows, prefill):
    got = executable.logits(device, TOKENS[:rows], "--prefill", prefill)
    rounded.model.assert_within(got, rounded.logits, names=rounded.floats)
    rounded.model.assert_within(got, rounded.logits, OPERAND_ROUNDINGS[rounded.dtype], rounded.attentions)


@pytest.mark.exhaustive(when=lambda rounded: rounded == "compressed")
def test_a_prefill_with_warpgroups(build, rounded, card):
    """Up to four products add to a sum before it is scaled, and each keeps 13 bits of its fraction."""
    got = build(rounded.spec, gpus="sm_90a").logits(card("sm_90a"), TOKENS[:65])
    rounded.model.assert_within(got, rounded.logits, 4 * 2**-13, rounded.floats)


@pytest.mark.exhaustive(when=lambda rounded, device: (rounded, device) == ("ue8m0", "sm_89"))
@pytest.mark.parametrize("device", [INSTRUCTION_SETS[-1], "sm_89"], indirect=True)
def test_sequences_that_share_steps_keep_their_own_scales(rounded, executable, device):
    for got in executable.batch_logits(device, [TOKENS[:n] for n in (70, 3, 66)], "--chunk", 23, "--batch", 2):
        rounded.model.assert_within(got, rounded.logits, OPERAND_ROUNDINGS[rounded.dtype])


@pytest.mark.parametrize(
    ("case", "module"),
    [
        ("fp8-block-ragged", "model.layers.0.self_attn"),
        ("gptq-gpt2", "transformer.h.0.attn"),
        ("awq-bloom", "transformer.h.0.self_attention"),
        ("compressed-int8-zamba2", "model.layers.0.shared_transformer.self_attn"),
    ],
)
def test_each_family_takes_the_checkpoints_scales_for_its_cache(compiler, case, module):
    def dynamic_scales():
        compiler.build("model", "--kv-cache", "fp8", "--emit", "kept").succeeded()
        return (compiler.folder / "kept/00-build.ir").read_text().count("= largest ")

    checkpoint = compiler.checkpoint(case)
    assert dynamic_scales() > 0
    with Weights(checkpoint) as weights:
        for name in f"{module}.k_scale", f"{module}.v_scale":
            weights.add(name, [1])
            weights.set_bits(name, 0, 0x3C00)
    assert dynamic_scales() == 0


def test_fp8_matrix_instructions_start_with_sm_89(executable, simulator):
    uses = {path.stem: ".e4m3.e4m3" in path.read_text() for path in executable.emitted.glob("*.ptx")}
    assert uses.pop("sm_89") and list(uses.values()) == [False]


def test_precise_overrides_both(compiler, rounded):
    overridden = compiler.image(rounded.spec, "--precise")
    assert overridden == compiler.image(rounded.spec, "--precise", "--activations", "auto", "--kv-cache", "auto")
