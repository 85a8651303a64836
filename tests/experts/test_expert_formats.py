"""Quantized experts and FP8 entries against their dequantized matrices, under the rounding that each device does."""

import numpy as np
import pytest
import torch
import yaml
from cli_tools import Weights
from executables import BEST_SET, INSTRUCTION_SETS, cpu
from expert_reference import TOKENS, ExpertProbes
from formats import E2M1, WHOLE, Floats, Format, Integers, compressed_fp8, compressed_int
from packed_models import DRAWN_TOKENS, EXACT, compressed_config, exact_inputs, through_fp8, through_int8
from safetensors.torch import save_file

EXPERTS = 5
OPERAND_ROUNDINGS = 2 * 2**-11  # a GPU rounds the widened entries and the attention's weights to f16
SCHEDULES = [(140, 137), (8, 8)]  # tokens, and how many of them are the prompt
RANGES = {"static": [1, 5], "int8": [2, 4]}  # these have a scale or an order of columns for each expert
LAYERS = {"start(x, size)": "split(x, [size, width(x) - size])[0]"}


def inputs(width):
    torch.manual_seed(0)
    scores = torch.rand(DRAWN_TOKENS, EXPERTS).argsort() / 4 + 0.25
    return dict(x=exact_inputs(width).numpy(), scores=scores.numpy())


def product(name, rows, columns, each=False):
    x = f"start(x, {columns * (2 if each else 1)})"
    options = f"each={str(each).lower()}, range={RANGES.get(name, 'null')}"
    return f'expert_linear({x}, chosen, "{name}.w", {EXPERTS}, {rows}, ["w"], {options})'


# ---- FP8 and integers ----

# For each probe: an expert's kind of codes, rows, columns, and whether each choice has an input of its own.
FLOATS = {
    "static": (lambda expert: Floats(WHOLE, WHOLE, input_scale=0.013 / 2**expert), 33, 200, False),  # some saturate
    "token": (lambda expert: Floats(1, WHOLE, torch.bfloat16), 40, 550, True),
    "block": (lambda expert: Floats(128, 128), 141, 1100, False),
}
INTEGERS = {
    "int4": (lambda expert: Integers(4, 32, False, "shuffled" if expert else "plain", every_zero=True), 33, 224, True),
    "int8": (lambda expert: Integers(8, 64, False, "shuffled"), 35, 1100, False),
}
ENTRIES = {"entries": "attend_latent(start(x, 66), entries, 3, 0.02, window=70, summaries=entries * 0.75, every=3)"}


def layout_of(kind):
    return compressed_fp8(kind) if isinstance(kind, Floats) else compressed_int(kind)


class Quantized:
    def __init__(self, folder):
        self.kinds = {name: kind for name, (kind, *_) in (FLOATS | INTEGERS).items()}
        layouts = {name: lambda expert, kind=kind: layout_of(kind(expert)) for name, kind in self.kinds.items()}
        probes = {name: product(name, *shape) for name, (_, *shape) in (FLOATS | INTEGERS).items()} | ENTRIES
        prelude = "chosen, weights = route(scores, 2)\nentries = split(start(x, 122), [100, 22])[1]"
        self.model = ExpertProbes(folder, inputs(1101), probes, torch.float16, prelude, LAYERS, layouts)
        self.model.stored["int4.0.w.weight_g_idx"] = (torch.arange(224) // 32).int()  # the one expert that is in order
        config = compressed_config({f"re:{name}\\..*": layout(1) for name, layout in layouts.items()})
        self.spec = self.model.save(dict(quantization_config=config), activations="fp8", kv_cache="fp8")
        self.logits = {
            how: self.model.logits_with(
                rounded_input=lambda x, module, how=how: self.rounded_input(x, module, *how),
                cached=lambda entries, module: through_fp8(torch.from_numpy(entries), None),
            )
            for how in [(False, False), (True, False), (True, True)]
        }

    def rounded_input(self, x, module, int8, multiplied):
        name, expert, _ = module.split(".")
        kind = self.kinds[name](int(expert))
        if name in FLOATS:
            groups = torch.from_numpy(x).split(x.shape[1] if kind.group == WHOLE else kind.group, dim=1)
            return np.hstack([through_fp8(group, kind.input_scale) for group in groups])
        index = self.model.stored[f"{module}.weight_g_idx"]
        return through_int8(x, index.numpy(), multiplied and name == "int8") if int8 else x


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    return Quantized(tmp_path_factory.mktemp("quantized"))


def test_the_bounds_tell_rounding_from_none(quantized):
    errors = quantized.model.errors(quantized.model.logits, quantized.logits[True, False], quantized.model.ranges)
    assert errors.pop("entries") > 3 * OPERAND_ROUNDINGS and min(errors.values()) > 100 * EXACT


@pytest.mark.parametrize("device", [*BEST_SET, "sm_89"], indirect=True)
@pytest.mark.parametrize(("rows", "prefill"), SCHEDULES)
def test_fp8_and_integers(build, quantized, device, rows, prefill):
    got = build(quantized.spec, gpus="sm_89", sets=BEST_SET).logits(device, TOKENS[:rows], "--prefill", prefill)
    want = quantized.logits[device.has_integer_products, device.has_multipliers]
    quantized.model.assert_within(got, want, EXACT, FLOATS | INTEGERS)
    quantized.model.assert_within(got, want, OPERAND_ROUNDINGS if device.kind == "cuda" else EXACT, ENTRIES)


# ---- MXFP4 as published ----

# Each row has one scale byte. The inputs are as far the other way as keeps the results within float32.
SCALE_BYTES = {"low": (range(128), 2.0**40), "high": (range(128, 255), 2.0**-40)}


def mxfp4(draw):
    def pack(name, rows, columns):
        codes, scales = draw(rows, columns)
        values = E2M1.double()[codes] * (scales.double() - 127).exp2().repeat_interleave(32, dim=1)
        blocks = (codes[:, 0::2] | codes[:, 1::2] << 4).unflatten(1, (-1, 16))
        return {f"{name}.blocks": blocks.to(torch.uint8), f"{name}.scales": scales.to(torch.uint8).contiguous()}, values

    return lambda expert: Format({}, pack)


def scaled_by(scale_bytes):
    def draw(rows, columns):
        """Under the last two scales, the greater codes stand for more than a float32 holds, and become 0."""
        codes, scales = torch.randint(16, (rows, columns)), torch.tensor(scale_bytes)[:, None]
        return codes * (E2M1[codes] * 2.0 ** (scales - 127)).isfinite(), scales.repeat(1, columns // 32)

    return draw


def extreme_codes(rows, columns):
    """6 and -6, in some rows one alone."""
    negative = torch.rand(rows, columns) < torch.arange(rows)[:, None] % 3 / 2
    return 7 + 8 * negative, torch.randint(120, 128, (rows, columns // 32))


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    columns, layouts = inputs(1121), {"extreme.experts": mxfp4(extreme_codes)}
    probes = dict(extreme=product("extreme.experts", 36, 1120))
    for name, (scale_bytes, gain) in SCALE_BYTES.items():
        columns[name], layouts[f"{name}.experts"] = columns["x"][:, :64] * gain, mxfp4(scaled_by(scale_bytes))
        probes[name] = f'expert_linear({name}, chosen, "{name}.experts.w", {EXPERTS}, {len(scale_bytes)}, ["w"])'
    prelude, folder = "chosen, weights = route(scores, 2)", tmp_path_factory.mktemp("mxfp4")
    model = ExpertProbes(folder, columns, probes, torch.bfloat16, prelude, LAYERS, layouts)
    return model, model.save(dict(quantization_config=dict(quant_method="mxfp4")))


@pytest.mark.parametrize("device", [*INSTRUCTION_SETS, "sm_80"], indirect=True)
@pytest.mark.parametrize(("rows", "prefill"), SCHEDULES)
def test_mxfp4_takes_every_scale_and_the_extreme_codes(build, published, device, rows, prefill):
    model, spec = published
    got = build(spec, gpus="sm_80").logits(device, TOKENS[:rows], "--prefill", prefill).astype(float)
    want = model.logits.copy()
    if device.has_integer_products:
        want = model.logits_with(rounded_input=lambda x, module: through_int8(x, np.zeros(x.shape[1])))
    for name, (scale_bytes, _) in SCALE_BYTES.items():  # so that all rows count alike
        for logits in got, want:
            logits[:, model.ranges[name]] /= 2.0 ** np.tile(np.array(scale_bytes) - 127, 2)
    model.assert_within(got, want, EXACT, model.ranges)


def test_the_last_scale_byte_is_refused(compiler):
    with Weights(compiler.checkpoint("mxfp4-gpt-oss")) as weights:
        name = "model.layers.1.mlp.experts.down_proj_scales"
        weights.data[weights.header[name]["data_offsets"][1] - 1] = 255
    compiler.build("model").failed(f"'{name}[3]'", "a scale must be finite")


# ---- --quant mxfp4 ----

ROWS, COLUMNS = 72, 72


def test_mxfp4_errs_no_more_than_the_usual_rounding(build, tmp_path):
    """The weights are read back as the logits of one-hot inputs: an expert's first, and then the head's."""
    torch.manual_seed(0)
    floats = torch.randn(4 * ROWS, COLUMNS) * (0.4 * torch.randn(4 * ROWS, COLUMNS)).exp()
    floats *= torch.randn(4 * ROWS, 1).exp() / 50
    floats[0], floats[1, 1:], floats[2] = 0, 0, 0.3
    floats[3:7] *= torch.tensor([[1e-24], [1e-12], [1e12], [1e36]])
    experts, head = floats.chunk(2)
    tensors = {"experts.w": experts.reshape(2, ROWS, COLUMNS), "head.weight": head.clone()}
    save_file(tensors | {"embed.weight": torch.eye(2 * ROWS, 2 * COLUMNS)}, tmp_path / "model.safetensors")
    model = f'x, y = split(embedding("embed", {2 * ROWS}, {2 * COLUMNS}), [{COLUMNS}] * 2)\n'
    model += f'expert_linear(x, [0, 1], "experts.w", 2, {ROWS}, ["w"]) + linear(y, "head", {2 * ROWS})'
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(dict(checkpoint=".", model=model)))
    executable = build(tmp_path / "spec.yaml", "--quant", "mxfp4", "--quant-head", "mxfp4", sets=["portable"])
    got = torch.from_numpy(np.vstack(np.hsplit(executable.logits(cpu("portable"), range(2 * COLUMNS)).T, 2)))

    def nearest(values, exponents):
        choices = E2M1.double() * exponents.exp2()[..., None]
        return (values[..., None] - choices).square().amin(dim=2).sum(dim=1)

    ratios = []
    for wanted, stored in zip(floats.double().split(32, dim=1), got.double().split(32, dim=1), strict=True):
        usual = wanted.abs().amax(dim=1, keepdim=True).log2().floor().clamp(min=-125) - 2
        error, usual_error = (stored - wanted).square().sum(dim=1), nearest(wanted, usual)
        assert (error <= usual_error * (1 + 1e-4)).all()
        assert (torch.stack([nearest(stored, usual + step) for step in (-1, 0, 1)]) == 0).any(dim=0).all()
        ratios.append((error / usual_error)[7:])
    assert torch.cat(ratios).mean() < 0.98


@pytest.mark.parametrize(
    ("quant", "router"), [("mxfp4", "bf16"), ("{format: mxfp4, rules: {mlp.gate: int8-g32}}", "int8-g32")]
)
def test_routers_stay_float_unless_a_rule_names_them(compiler, quant, router):
    compiler.checkpoint("mixtral")
    compiler.build(compiler.write(f"checkpoint: model\nquant: {quant}"), "--emit", "kept").succeeded()
    lines = [line for line in (compiler.folder / "kept/00-build.ir").read_text().splitlines() if "= linear" in line]
    routers, experts = ([line for line in lines if part in line] for part in (".mlp.gate ", ".experts."))
    assert (len(routers), len(experts)) == (2, 6)
    assert all("mxfp4" in line for line in experts)
    assert all("mxfp4" not in line and ("int8-g32" in line) == (router != "bf16") for line in routers)
