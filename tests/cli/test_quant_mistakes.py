"""Quantized checkpoints that ingot does not read, that are damaged or contradict themselves, and wrong requests."""

import json
import math
import struct

import pytest
from cli_tools import CASES, MISSING, Weights, change_json, run

GPTQ, ORDERED, V2, AWQ = "gptq-int4-g128", "gptq-int4-act-order", "gptq-v2-int4", "awq-int4"
PACKED, CHANNEL, TENSOR, BLOCK = "compressed-int4-bamba", "fp8-channel-bamba", "fp8-tensor", "fp8-block-ragged"
FP4, MIXED = "compressed-fp4", "modelopt-nvfp4-moe"
EXPERT = "model.layers.0.block_sparse_moe.experts.1.w1"
UP, IN = "model.layers.0.mlp.up_proj", "model.layers.0.mamba.in_proj"
ATTENTION = "model.layers.0.self_attn"
GROUP = "config_groups.group_0"
WEIGHTS = f"{GROUP}.weights"


def quantization_config(case):
    return json.loads((CASES / case / "model/config.json").read_text())["quantization_config"]


def configured(compiler, case, changes):
    """`changes` has values by their dotted paths in quantization_config."""
    config = quantization_config(case)
    for path, value in changes.items():
        *sections, key = path.split(".")
        place = config
        for section in sections:
            place = place[section]
        place[key] = value
        if value is MISSING:
            del place[key]
    return compiler.checkpoint(case, quantization_config=config)


@pytest.mark.parametrize(
    "case, key, value, remedy",
    [
        *[(GPTQ, "bits", bits, "2, 3, 4 and 8 bits") for bits in (1, 5, 16)],
        *[(GPTQ, "checkpoint_format", name, "gptq, gptq_v2") for name in ("marlin", "bitblas", "gptq_p")],
        *[(GPTQ, "quant_method", name, "gptq, awq, compressed-tensors, fp8") for name in ("bitsandbytes", "gguf")],
        (GPTQ, "quant_method", MISSING, "gptq, awq, compressed-tensors, fp8"),
        (GPTQ, "is_marlin_format", True, "gptq and gptq_v2"),
        (GPTQ, "pack_dtype", "int16", "int32"),
        (GPTQ, "bits", MISSING, "is missing"),
        (GPTQ, "bits", "4", "a whole number"),
        (GPTQ, "group_size", 0, "positive, or -1"),
        (GPTQ, "sym", "true", "true or false"),
        (GPTQ, "dynamic", [], "an object"),
        (GPTQ, "dynamic", {"up": {"bits": 6}}, "4 and 8 bits"),
        (GPTQ, "dynamic", {"-:(": {}}, "the pattern '('"),
        (GPTQ, "dynamic", {"+:(": {"bits": 8}}, "the pattern '('"),
        *[(AWQ, "version", name, "gemm") for name in ("gemv", "marlin")],
        (AWQ, "bits", 8, "4 bits"),
        (AWQ, "zero_point", False, "with zero points"),
        *[(PACKED, "format", name, "pack-quantized") for name in ("marlin-24", "mxfp6-pack-quantized")],
        (PACKED, f"{WEIGHTS}.num_bits", 1, "integers of 2 to 8"),
        (FP4, "config_groups.group_1.weights.group_size", 16, "MXFP4 (group, with 32)"),
        (FP4, "config_groups.group_2.weights.strategy", "channel", "group, tensor_group"),
        (FP4, "config_groups.group_2.weights.actorder", "group", "in their own order"),
        (MIXED, "quant_algo", "W4A16_AWQ", "NVFP4"),
        (MIXED, "quantized_layers", {}, "the modules of MIXED_PRECISION"),
        (MIXED, "quantized_layers", {"model": {"quant_algo": "NVFP4", "group_size": 32}}, "NVFP4 with 16"),
        (PACKED, f"{WEIGHTS}.strategy", "tensor_group", "tensor, channel, group, block"),
        (PACKED, f"{WEIGHTS}.actorder", "random", "weight, static, group"),
        (PACKED, "sparsity_config", {"format": "sparse-24-bitmask"}, "dense"),
        (PACKED, "transform_config", {"config_groups": {"u": {"type": "hadamard"}}}, "without transforms"),
        (PACKED, "ignore", [1], "a list of strings"),
        (CHANNEL, f"{WEIGHTS}.num_bits", 6, "floats of 4 and 8 bits"),
        (CHANNEL, f"{WEIGHTS}.symmetric", False, "without zero points"),
        (BLOCK, "fmt", "e5m2", "e4m3"),
        (BLOCK, "scale_fmt", "ue4m3", "ue8m0"),
        (BLOCK, "activation_scheme", "sometimes", "dynamic, static"),
        *[(BLOCK, "weight_block_size", size, "two positive sizes") for size in ([128], [128, 0], 128)],
    ],
)
def test_a_key_that_is_refused(compiler, case, key, value, remedy):
    compiler.build(configured(compiler, case, {key: value})).failed("config.json", f"quantization_config.{key}", remedy)


def test_bitsandbytes_from_before_quant_method(compiler):
    compiler.build(compiler.checkpoint(quantization_config={"load_in_4bit": True})).failed("bitsandbytes", "gptq")


@pytest.mark.parametrize(
    "case, changes, phrases",
    [
        (GPTQ, {"bits": 8}, ["q_proj.qweight' is [32, 128] and not [64, 128]", "int8-g128"]),
        (GPTQ, {"group_size": 64}, ["q_proj.scales' is [2, 128] and not [4, 128]", "int4-g64"]),
        (GPTQ, {"checkpoint_format": "gptq_v2"}, ["q_proj.qzeros'", "checkpoint_format gptq would fit"]),
        (GPTQ, {"dynamic": {"-:.*up_proj": {}}}, [f"'{UP}.qweight' is quantized", "dynamic.-:.*up_proj"]),
        (GPTQ, {"dynamic": {".*up_proj": {"bits": 8}}}, [f"'{UP}.qweight'", "dynamic..*up_proj"]),
        (GPTQ, {"quant_method": "awq"}, ["q_proj.qweight'"]),
        (GPTQ, {"quant_method": "fp8"}, ["q_proj.qweight'", "another quant_method"]),
        (ORDERED, {"sym": True}, ["q_proj.qzeros'", "symmetric codes have 8"]),
        (ORDERED, {"desc_act": False}, ["q_proj.g_idx'", "activation order is off"]),
        (AWQ, {"quant_method": "gptq", "sym": False}, ["q_proj.qweight'"]),
        (AWQ, {"modules_to_not_convert": ["up_proj"]}, [f"'{UP}.qweight' is quantized", "modules_to_not_convert"]),
        (PACKED, {f"{WEIGHTS}.symmetric": True}, [f"'{IN}.weight_zero_point'", WEIGHTS]),
        (PACKED, {f"{WEIGHTS}.actorder": None}, [f"'{IN}.weight_g_idx'", WEIGHTS]),
        (PACKED, {f"{WEIGHTS}.strategy": "channel"}, [f"'{IN}.weight_scale'", "int4-channel"]),
        (PACKED, {"ignore": [IN]}, [f"'{IN}.weight_packed' is quantized", "quantization_config.ignore"]),
        (CHANNEL, {f"{WEIGHTS}.type": "int"}, [f"'{IN}.weight' is F8_E4M3 and not I8"]),
        (CHANNEL, {f"{GROUP}.input_activations.dynamic": False}, [f"no tensor '{IN}.input_scale'"]),
        (MIXED, {"quant_algo": "NVFP4"}, ["q_proj.weight' is F8_E4M3 and not U8", "nvfp4"]),
        (
            MIXED,
            {"quantized_layers": {"lm_head": {"quant_algo": "FP8"}}},
            ["q_proj.weight' is quantized", "quantized_layers"],
        ),
        (TENSOR, {"ignored_layers": [UP]}, [f"'{UP}.weight' is quantized", "ignored_layers"]),
        (BLOCK, {"weight_block_size": [64, 64]}, ["q_proj.weight_scale_inv'", "fp8-64x64"]),
        (BLOCK, {"weight_block_size": None}, ["q_proj.weight_scale_inv'", "fp8-tensor"]),
    ],
)
def test_a_config_that_contradicts_its_tensors(compiler, case, changes, phrases):
    compiler.build(configured(compiler, case, changes)).failed("contradicts", "config.json", *phrases)


def test_codes_that_no_configuration_covers(compiler):
    compiler.build(configured(compiler, PACKED, {f"{GROUP}.targets": ["re:.*_attn"]})).failed(IN, "targets")
    for case in GPTQ, PACKED, TENSOR:
        compiler.build(compiler.checkpoint(case, quantization_config=MISSING)).failed("layers.0", "quantization_config")


def test_a_spec_corrects_a_configuration(compiler):
    for case, wrong, right in [("llama", quantization_config(GPTQ), None), (V2, {"bits": 5}, quantization_config(V2))]:
        want = compiler.image(compiler.checkpoint(case))
        compiler.build(compiler.checkpoint(case, quantization_config=wrong)).failed("quantization_config")
        spec = compiler.write(
            f"checkpoint: model\nconfig: {json.dumps({'quantization_config': right})}\n", "model.yaml"
        )
        assert len(compiler.image(spec)) == len(want)


def overwrite(weights, name, index, code, value):
    struct.pack_into(code, weights.data, weights.header[name]["data_offsets"][0] + struct.calcsize(code) * index, value)


@pytest.mark.parametrize(
    "case, name, index, code, value, phrases",
    [
        *[(ORDERED, f"{UP}.g_idx", 63, "<i", n, [f"{n} at [63]", "from 0 to 1"]) for n in (2, -1, 2**31 - 1)],
        (PACKED, f"{IN}.weight_g_idx", 5, "<i", -(2**31), ["at [5]", "from 0 to 1"]),
        *[
            (case, f"{UP}.scales", 127, "<e", x, ["must be finite"])
            for case in (GPTQ, AWQ)
            for x in (math.inf, math.nan)
        ],
        (PACKED, f"{IN}.weight_scale", 3, "<H", 0xFF80, ["-inf", "must be finite"]),
        (BLOCK, f"{UP}.weight_scale_inv", 5, "<f", math.nan, ["must be finite"]),
        *[(TENSOR, f"{UP}.input_scale", 0, "<f", x, ["finite and positive"]) for x in (0, -1, math.inf, math.nan)],
        *[(TENSOR, f"{UP}.weight", 3 * 64 + 7, "B", nan, ["nan", "[3, 7]"]) for nan in (0x7F, 0xFF)],
        *[(MIXED, f"{EXPERT}.weight_scale", 9, "B", nan, ["nan at [9]"]) for nan in (0x7F, 0xFF)],
        *[(MIXED, f"{EXPERT}.weight_scale_2", 0, "<f", x, ["finite"]) for x in (0, math.nan, 1e38)],
        (FP4, f"{UP}.weight_global_scale", 0, "<f", 1e-44, ["not finite"]),
        (PACKED, f"{IN}.weight_shape", 1, "<q", 63, ["292 and 64"]),
    ],
)
def test_a_damaged_value(compiler, case, name, index, code, value, phrases):
    with Weights(compiler.checkpoint(case)) as weights:
        overwrite(weights, name, index, code, value)
    compiler.build("model").failed(name, *phrases)


@pytest.mark.parametrize("name", ["int4-g32", "fp8-tensor", "fp8-channel"])
def test_a_float_that_cannot_be_quantized(compiler, name):
    with Weights(compiler.checkpoint()) as weights:
        weights.set_bits(f"{UP}.weight", 3 * 64 + 7, 0x7FC0)
    compiler.build("model", "--quant", name).failed(f"{UP}.weight", "[3, 7]")


def resize(weights, name, dtype, shape, element_bytes):
    """The tensor's bytes stay, under a name that is never reached."""
    weights.rename(name, "spare")
    begin = len(weights.data)
    weights.data += bytes(element_bytes * math.prod(shape))
    weights.header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, len(weights.data)]}


@pytest.mark.parametrize("case", [ORDERED, AWQ, PACKED, CHANNEL, TENSOR, BLOCK, FP4])
def test_each_tensor_missing_short_or_of_another_type(compiler, case):
    header = Weights(CASES / case / "model").header
    for name in [name for name in header if name.startswith((UP, IN)) and "input_global" not in name]:
        dtype, shape, (begin, end) = (header[name][key] for key in ("dtype", "shape", "data_offsets"))
        size = (end - begin) // math.prod(shape)
        short = [*shape[:-1], shape[-1] - 1] if shape else [0]
        for change in (dtype, short, size), (dtype, [2, *shape], size), ("I16", shape, 2), ("F64", shape, 8):
            with Weights(compiler.checkpoint(case)) as weights:
                resize(weights, name, *change)
            compiler.build("model").failed(f"'{name}'")
        if not name.endswith("weight_shape"):
            with Weights(compiler.checkpoint(case)) as weights:
                weights.rename(name, "spare")
            compiler.build("model").failed(name.rpartition(".")[0])


def test_a_bias_that_the_model_lacks_must_be_zero(compiler):
    with Weights(compiler.checkpoint(GPTQ)) as weights:
        weights.add(f"{UP}.bias", [128])
        weights.set_bits(f"{UP}.bias", 127, 0x3F80)
    compiler.build("model").failed(f"{UP}.bias")


@pytest.mark.parametrize("shape, phrase", [([1], "finite and positive"), ([3], "one float")])
def test_a_wrong_scale_for_the_cache(compiler, shape, phrase):
    with Weights(compiler.checkpoint(TENSOR)) as weights:
        weights.add(f"{ATTENTION}.k_scale", shape)
    compiler.build("model", "--kv-cache", "fp8").failed(f"{ATTENTION}.k_scale", phrase)


def test_the_copies_of_a_shared_block_must_be_equal(compiler):
    checkpoint = compiler.checkpoint("compressed-int8-zamba2")
    want = compiler.image(checkpoint)
    first, second = (f"model.layers.{layer}.shared_transformer.self_attn.q_proj" for layer in (0, 1))
    with Weights(checkpoint) as weights:
        for part in "weight_packed", "weight_scale", "weight_shape":
            entry = weights.header[f"{first}.{part}"]
            begin = len(weights.data)
            weights.data += weights.data[slice(*entry["data_offsets"])]
            weights.header[f"{second}.{part}"] = entry | {"data_offsets": [begin, len(weights.data)]}
    assert compiler.image(checkpoint) == want
    for part in "weight_packed", "weight_scale":
        with Weights(checkpoint) as weights:
            weights.data[weights.header[f"{second}.{part}"]["data_offsets"][0]] ^= 1
        compiler.build(checkpoint).failed(f"{second}.{part}")
        with Weights(checkpoint) as weights:
            weights.data[weights.header[f"{second}.{part}"]["data_offsets"][0]] ^= 1


def paths(section, start=""):
    for key, value in section.items():
        yield start + key
        if isinstance(value, dict):
            yield from paths(value, f"{start}{key}.")


@pytest.mark.parametrize("case", [ORDERED, AWQ, PACKED, BLOCK])
def test_no_value_crashes_the_compiler(ingot, compiler, case):
    most = 2**31 - 1
    for path in paths(quantization_config(case)):
        for value in None, True, -2, 1, most, 1e300, "re:(", [most, most], [[]], {"": {}}:
            checkpoint = configured(compiler, case, {path: value})
            for flags in [], ["--synthetic-weights"]:
                result = run(ingot, "check", checkpoint, "--target", "cpu", *flags)
                assert result.status == 0 or (result.status == 1 and "error: " in result.err), (path, value, result.err)


@pytest.mark.parametrize("text", ["", "[]", "{", '{"bits": 4}'])
def test_a_wrong_file_beside_the_config(compiler, text):
    checkpoint = compiler.checkpoint(GPTQ)
    change_json(checkpoint / "config.json", quantization_config=MISSING)
    (checkpoint / "quantize_config.json").write_text(text)
    compiler.build(checkpoint).failed("quantize_config.json")


@pytest.mark.parametrize("case", [GPTQ, AWQ, PACKED, TENSOR])
def test_quantizing_twice(compiler, case):
    compiler.build(compiler.checkpoint(case), "--quant", "int8-g32").failed("quantized already", "leave out --quant")
    compiler.assert_points("checkpoint: model\nquant:\n  rules: {§up_proj: int8-g32}", "quantized already")


@pytest.mark.parametrize(
    "flag, value, remedy",
    [
        *[("--quant", name, "intB-gN") for name in ("int1-g32", "int4", "int4-g0", "int4-g-1", "int4-g32x", "q4_k_m")],
        ("--quant", "int4-g" + "9" * 30, "intB-gN"),
        ("--quant-head", "fp8", "fp8-channel"),
        ("--activations", "int4", "auto, float or fp8"),
        ("--kv-cache", "int8", "auto or fp8"),
    ],
)
def test_a_wrong_flag(compiler, flag, value, remedy):
    compiler.build(compiler.checkpoint(), flag, value).failed(f"'{value}'", remedy, status=2)


@pytest.mark.parametrize(
    "marked, phrases",
    [
        ("quant: §int9-g32", ["'int9-g32'", "intB-gN"]),
        ("quant: §[int4-g32]", ["quant"]),
        ("quant: {§formats: int4-g32}", ["'formats'", "format, calibrate, head, keep and rules"]),
        ("quant: {head: §[none]}", ["a format"]),
        ("quant: {rules: §[up_proj]}", ["rules"]),
        ("quant: {rules: {up_proj: §int4}}", ["'int4'", "intB-gN"]),
        ("quant: {rules: {§proj: int4-g32}}", ["'proj' matches no module", "up_proj"]),
        ("quant: {rules: {§lm_head: int4-g32}}", ["'lm_head' matches no layer", "'head'"]),
        ("quant: {keep: [up_proj, §layers.2.*]}", ["'layers.2.*' matches no module"]),
        ("activations: §int8", ["auto, float or fp8"]),
        ("quant: int8-g32\nactivations: §fp8", ["need FP8 weights", "fp8-channel"]),
        ("kv_cache: §f16", ["auto or fp8"]),
    ],
)
def test_a_wrong_spec(compiler, marked, phrases):
    compiler.checkpoint()
    compiler.assert_points(f"checkpoint: model\n{marked}", *phrases)


def test_other_ways_to_publish_the_same_checkpoint(compiler):
    want = compiler.image(compiler.checkpoint(PACKED))
    renamed = {"quantization_config": MISSING, "compression_config": quantization_config(PACKED)}
    assert compiler.image(compiler.checkpoint(PACKED, **renamed)) == want

    want = compiler.image(compiler.checkpoint(GPTQ))
    folder = compiler.checkpoint(GPTQ, quantization_config=MISSING)
    (folder / "quantize_config.json").write_text(json.dumps(quantization_config(GPTQ)))
    with Weights(folder) as weights:
        for name in ("k_scale", "k_zero_point"):  # zeros, which mean nothing without an FP8 cache
            weights.add(f"{ATTENTION}.{name}", [1])
    (folder / "model.safetensors").rename(folder / "gptq_model-4bit-128g.safetensors")
    assert compiler.image(folder) == want


def test_patterns_may_spell_modules_as_the_checkpoint_does(compiler):
    def image(module):
        spec = f"checkpoint: model\nquant: {{format: int8-g32, keep: {module}.layers.0.*}}"
        return compiler.image(compiler.write(spec))

    compiler.checkpoint("nemotron-h-legacy")
    assert image("backbone") == image("model") != compiler.image("model", "--quant", "int8-g32")

    spelled = "checkpoint: model\nspellings: {model.: net.}"
    want = compiler.image(compiler.checkpoint(CHANNEL))
    with Weights(configured(compiler, CHANNEL, {f"{GROUP}.targets": ["re:net.layers"]})) as weights:
        for name in [name for name in weights.header if name.startswith("model.")]:
            weights.rename(name, name.replace("model.", "net."))
    assert compiler.image(compiler.write(spelled)) == want
