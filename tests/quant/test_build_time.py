"""Quantizing while building. The weights are read back as the logits of one-hot inputs."""

import json
import os
import re

import numpy as np
import pytest
import torch
import yaml
from cli_tools import CASES
from executables import INSTRUCTION_SETS, cpu
from formats import Floats, Integers, compressed_fp8, compressed_int
from measures import assert_conforms, assert_within
from packed_models import compressed_config
from safetensors.torch import save_file

ROWS, COLUMNS = 140, 232
INTEGER_FORMATS = {"int4-g32": (4, 32), "int4-g128": (4, 128), "int4-channel": (4, COLUMNS)}
INTEGER_FORMATS |= {"int8-g64": (8, 64), "int8-channel": (8, COLUMNS)}
FP8_FORMATS = {"fp8-tensor": (ROWS, COLUMNS), "fp8-channel": (1, COLUMNS), "fp8-block": (128, 128)}
FORMATS = [*INTEGER_FORMATS, *FP8_FORMATS, "none"]
HEAD = "int8-g32"
STORED_AS = {"int8-g64": "transposed=true", "fp8-block": "transposed=true", "int4-g32": "interleaved=[2, 10]"}


def write_model(folder, tensors, model, **keys):
    save_file({f"{module}.weight": tensor for module, tensor in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text("{}")
    (folder / "spec.yaml").write_text(yaml.safe_dump(dict(checkpoint=".", model=model, **keys), sort_keys=False))
    return folder / "spec.yaml"


def draw(rows, with_extremes):
    """Heavy tails, rows of all sizes, and some that are hard: zeros, one value alone, equal values."""
    weights = torch.randn(rows, COLUMNS) * (0.4 * torch.randn(rows, COLUMNS)).exp() * torch.randn(rows, 1).exp() / 50
    weights[0], weights[1, :128], weights[2, 1:], weights[3] = 0, 0, 0, 0.3
    weights[4], weights[5] = weights[4].abs(), -weights[5].abs()
    if with_extremes:
        weights[6:10] *= torch.tensor([[1e-24], [1e-12], [1e12], [1e36]])
    return weights


@pytest.fixture(scope="module")
def weights(build, tmp_path_factory):
    """For each format, the floats and what became of them. The second half of the tokens reads the head."""
    torch.manual_seed(0)
    vocabulary = ROWS * len(FORMATS)
    floats = {name: draw(ROWS, name not in ("fp8-tensor", "fp8-block")) for name in FORMATS}
    floats["int4-g128"], floats["fp8-block"] = floats["int4-g128"].bfloat16(), floats["fp8-block"].half()
    floats[HEAD] = draw(vocabulary, True)
    products = {name: f'linear(x, "{name}", {ROWS}, {STORED_AS.get(name, "false")})' for name in FORMATS}
    products["fp8-tensor"] = f"concat(split({products['fp8-tensor']}, [33, {ROWS - 33}]))"
    parts = ", ".join(products.values())
    model = f'x, y = split(embedding("embed", {vocabulary}, {2 * COLUMNS}), [{COLUMNS}] * 2)\n'
    model += f'concat([{parts}]) + linear(y, "{HEAD}", {vocabulary})'
    quant = dict(head=HEAD, rules={name: name for name in FORMATS})
    tensors = floats | dict(embed=torch.eye(vocabulary, 2 * COLUMNS))
    tensors |= {name: floats[name].T.contiguous() for name in ("int8-g64", "fp8-block")}
    tensors["int4-g32"] = floats["int4-g32"].reshape(2, -1, 10, COLUMNS).transpose(0, 1).reshape(ROWS, COLUMNS)
    executable = build(write_model(tmp_path_factory.mktemp("formats"), tensors, model, quant=quant))
    layers, head = np.split(executable.logits(cpu("portable"), range(2 * COLUMNS)).T, 2, axis=1)
    got = dict(zip(FORMATS, np.split(layers, len(FORMATS)), strict=True)) | {HEAD: head}
    return {name: (floats[name].double(), torch.from_numpy(got[name]).double()) for name in floats}


def nearest(values, scales, bits):
    scales = scales.bfloat16().double()
    return (values / scales).nan_to_num().round().clamp(-(1 << bits - 1), (1 << bits - 1) - 1) * scales


@pytest.mark.parametrize(("name", "shape"), [*INTEGER_FORMATS.items(), (HEAD, (8, 32))])
def test_integers_beat_rounding_to_nearest(weights, name, shape):
    bits, group = shape
    half, ratios = 1 << bits - 1, []
    for floats, got in zip(*(matrix.split(group, dim=1) for matrix in weights[name]), strict=True):
        extremes = floats.gather(1, floats.abs().argmax(dim=1, keepdim=True))
        plain = [nearest(floats, scales, bits) for scales in (extremes.abs() / (half - 1), extremes / -half)]
        error, *plain_errors = ((values - floats).square().sum(dim=1) for values in (got, *plain))
        least = torch.minimum(*plain_errors)
        assert (error <= least * (1 + 1e-4)).all(), f"rows {torch.nonzero(error > least * (1 + 1e-4)).flatten()}"
        ratios.append((error / least)[10:])
    assert torch.cat(ratios).mean() < 0.98


@pytest.mark.parametrize(("name", "shape"), [*INTEGER_FORMATS.items(), (HEAD, (8, 32))])
def test_a_group_is_codes_times_one_bf16_scale(weights, name, shape):
    bits, group = shape
    half = 1 << bits - 1
    for got in weights[name][1][10:40].split(group, dim=1):
        extreme_codes = torch.tensor([code for code in range(-half, half) if code])
        scales = (got.gather(1, got.abs().argmax(dim=1, keepdim=True)) / extreme_codes)[..., None]
        assert (nearest(got[:, None], scales, bits) == got[:, None]).all(dim=2).any(dim=1).all()


@pytest.mark.parametrize("name", FP8_FORMATS)
def test_fp8_takes_the_greatest_magnitude_to_448(weights, name):
    def blocks(matrix):
        return [block for rows in matrix.split(FP8_FORMATS[name][0]) for block in rows.split(FP8_FORMATS[name][1], 1)]

    for floats, got in zip(*map(blocks, weights[name]), strict=True):
        scale = floats.float().abs().max()[None] / torch.tensor([448.0])
        want = (floats.float() / scale).nan_to_num().clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale
        assert torch.equal(got.float(), want)


def test_none_leaves_the_floats(weights):
    assert torch.equal(*weights["none"])


# ---- Builds that need no C compiler ----


@pytest.fixture(scope="module")
def square(tmp_path_factory):
    torch.manual_seed(0)
    tensors = dict(embed=torch.randn(8, 1024).bfloat16(), square=torch.randn(1024, 1024).bfloat16())
    model = 'linear(linear(embedding("embed", 8, 1024), "square", 1024), "head", 8, tied_to="embed")'
    return write_model(tmp_path_factory.mktemp("square"), tensors, model)


@pytest.mark.parametrize(
    ("name", "bits"),
    [("int4-g32", 4.5), ("int4-g128", 4.125), ("int4-channel", 4), ("int8-g32", 8.5), ("int8-channel", 8)]
    + [("fp8-tensor", 8), ("fp8-channel", 8), ("fp8-block", 8.25)],
)
def test_the_file_has_the_manuals_size_on_any_number_of_cores(compiler, square, name, bits):
    image = compiler.image(square, "--quant", name)
    assert 16 - (len(compiler.image(square)) - len(image)) * 8 / 1024**2 == pytest.approx(bits, abs=0.05)
    one_core = {min(os.sched_getaffinity(0))}
    assert compiler.image(square, "--quant", name, preexec_fn=lambda: os.sched_setaffinity(0, one_core)) == image


def test_progress_is_shown_only_for_quantizing(compiler, square):
    assert re.search(
        r"^quantizing the weights \(6\d\d\.\d kB\)$", compiler.build(square, "--quant", "int4-g128").err, re.M
    )
    assert "quantizing" not in compiler.build(square).succeeded().err
    assert "quantizing" not in compiler.build(CASES / "awq-int4/model").succeeded().err


def test_a_terminal_gets_a_bar(compiler, square):
    screen, terminal = os.openpty()
    compiler.build(square, "--quant", "int4-g128", preexec_fn=lambda: os.dup2(terminal, 2)).succeeded()
    os.write(terminal, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(screen, 4096)
    os.close(terminal), os.close(screen)
    assert re.search(rb"\rthe weights +\[#+\] 100%", shown)


def test_groups_that_need_padding_get_a_warning(compiler, square):
    assert "warning: int4-g48 pads" in compiler.build(square, "--quant", "int4-g48").succeeded().err


def formats_of(compiler, case, text, *flags):
    """By module, less the model's prefix."""
    spec = compiler.write(f"checkpoint: {CASES / case / 'model'}\n{text}")
    compiler.build(spec, "--emit", "kept", *flags).succeeded()
    graph = (compiler.folder / "kept/00-build.ir").read_text()
    found = re.findall(r"(?:linear %\d+|embedding(?: %\d+)?) (?:model\.|transformer\.)?(\S+) +((?:int|fp8)\S+)?", graph)
    return {module: name or "none" for module, name in found}


RULES = """quant:
  format: int4-g64
  head: int8-g32
  keep: [layers.0.*, o_proj]
  rules:
    layers.2.mamba.out_proj: none
    down_proj: int8-channel
    "mamba.*": fp8-channel
    "*.feed_forward.[du]*": fp8-block
"""


def test_the_first_rule_that_matches_decides(compiler):
    formats = formats_of(compiler, "bamba", RULES)
    assert {formats[module] for module in formats if module.startswith("layers.0.")} == {"none"}
    want = {"embed_tokens": "int8-g32", "lm_head": "int8-g32"}
    want |= {"layers.1.self_attn.o_proj": "none", "layers.1.self_attn.q_proj": "int4-g64"}
    want |= {"layers.2.mamba.out_proj": "none", "layers.2.mamba.in_proj": "fp8-channel"}
    want |= {"layers.1.feed_forward.down_proj": "int8-channel", "layers.1.feed_forward.up_proj": "fp8-block"}
    assert {module: formats[module] for module in want} == want


def test_flags_override_the_spec(compiler):
    renamed = {"int4-g64": "int8-g128", "int8-g32": "fp8-tensor"}
    want = {module: renamed.get(name, name) for module, name in formats_of(compiler, "bamba", RULES).items()}
    assert formats_of(compiler, "bamba", RULES, "--quant", "INT8_g128", "--quant-head", "fp8-tensor") == want
    assert set(formats_of(compiler, "bamba", RULES, "--quant", "none").values()) == {"none", "int8-g32"}


def test_a_files_quant_replaces_that_of_the_file_it_extends(compiler):
    compiler.write(RULES, "base.yaml")
    assert set(formats_of(compiler, "bamba", "extends: base.yaml\nquant: fp8-block").values()) == {"none", "fp8-block"}


def test_positions_stay_float_and_a_tied_head_is_stored_once(compiler):
    formats = formats_of(compiler, "gpt2", "quant: {format: int4-g32, head: int8-g32}")
    assert (formats["wpe"], formats["wte"], formats["h.0.attn.c_attn"]) == ("none", "int8-g32", "int4-g32")
    assert (compiler.folder / "kept/model.c").read_text().count("{INT8, ") == 1


def test_the_head_of_a_quantized_checkpoint(compiler):
    formats = formats_of(compiler, "awq-int4", "", "--quant-head", "int8-g32")
    assert (formats["lm_head"], formats["layers.0.mlp.up_proj"]) == ("int8-g32", "int4-g64")


# ---- Synthetic weights ----


@pytest.mark.parametrize(
    ("case", "key"),
    [
        ("awq-int4", "modules_to_not_convert"),
        ("fp8-tensor", "modules_to_not_convert"),
        ("fp8-tensor", "ignored_layers"),
    ],
)
def test_synthetic_weights_leave_out_what_the_configuration_does(compiler, case, key):
    config = json.loads((CASES / case / "model/config.json").read_text())["quantization_config"]
    config[key] = ["gate", "model.layers.0.", "self_attn", "mlp.down_proj"]
    formats = formats_of(
        compiler, case, yaml.safe_dump(dict(config=dict(quantization_config=config))), "--synthetic-weights"
    )
    assert [module for module in formats if formats[module] != "none"] == [
        "layers.1.mlp.gate_proj",
        "layers.1.mlp.up_proj",
    ]


SYNTHETIC = """
x = embedding("embed", 70, 200)
linear(normalize(linear(x, "first", 100) + linear(x, "second", 100), 1e-5), "head", 70)
"""


def configured_formats():
    layouts = dict(first=compressed_int(Integers(4, 48, False)), second=compressed_fp8(Floats(16, 64)))
    return dict(quantization_config=compressed_config(layouts))


@pytest.mark.parametrize(
    ("config", "quant", "formats"),
    [
        ({}, dict(format="int4-g128", head="fp8-channel", rules=dict(second="int8-g32")), ["int4-g128", "int8-g32"]),
        (configured_formats(), dict(head="int8-g32"), ["int4-g48", "fp8-16x64"]),
    ],
    ids=["quant", "quantization_config"],
)
def test_synthetic_weights_are_the_same_on_every_device(build, card, tmp_path, config, quant, formats):
    (tmp_path / "config.json").write_text(json.dumps(config | dict(dtype="float16")))
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(dict(checkpoint="config.json", model=SYNTHETIC, quant=quant)))
    executable = build(tmp_path / "spec.yaml", "--synthetic-weights", gpus="sm_80")
    assert all(name in (executable.emitted / "00-build.ir").read_text() for name in [*formats, quant["head"]])
    want = executable.logits(cpu("portable"), range(70))
    assert 0.1 < want.std() < 10
    assert_within(executable.logits(card("sm_80"), range(70), "--prefill", 66), want, 2 * 2**-11)
    for name in INSTRUCTION_SETS:
        assert_conforms(executable.logits(cpu(name), range(70)), want)
