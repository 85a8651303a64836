"""What the families store and refuse, and mistakes with the operations that only some of them use."""

import itertools
import json
import math
import re

import pytest
from cli_tools import CASES, MISSING, Weights, run, sections

FIRST, SECOND = (f"model.layers.{layer}.shared_transformer" for layer in (0, 2))


def test_shared_weights_are_stored_once(compiler):
    compiler.build(CASES / "zamba2/model", "--emit", "kept").succeeded()
    table = (compiler.folder / "kept/model.c").read_text().split("matrices[] = {")[1].split("};")[0]
    stored = [module for line in table.splitlines()[1:] for module in line.split("// ")[1].split(", ")]
    header = Weights(CASES / "zamba2/model").header
    matrices = [name.removesuffix(".weight") for name in header if len(header[name].get("shape", [])) == 2]
    assert sorted(module.replace(SECOND, FIRST) for module in stored) == sorted(matrices)


def test_a_shared_block_may_lie_in_any_layer_that_uses_it(compiler):
    want = compiler.image(compiler.checkpoint("zamba2"))
    with Weights(compiler.checkpoint("zamba2")) as weights:
        for name in [name for name in weights.header if name.startswith(FIRST)]:
            weights.rename(name, name.replace(FIRST, SECOND))
    assert compiler.image("model") == want


@pytest.mark.parametrize("tensor", ["pre_ff_layernorm", "feed_forward.gate_up_proj_adapter_list.0.1"])
def test_copies_of_a_shared_block_must_agree(compiler, tensor):
    with Weights(compiler.checkpoint("zamba2-repeated")) as weights:
        last = math.prod(weights.header[f"{SECOND}.{tensor}.weight"]["shape"]) - 1
        weights.set_bits(f"{SECOND}.{tensor}.weight", last, 0x4242)
    compiler.build("model").failed(f"{FIRST}.{tensor}.weight", f"{SECOND}.{tensor}.weight", "differ")


@pytest.mark.parametrize(
    ("case", "changes", "phrase"),
    [
        ("nemotron-h", dict(layers_block_type=["mamba", "conv"]), "unknown layer type 'conv'"),
        ("nemotron-h-legacy", dict(hybrid_override_pattern="M-é"), "unknown layer type 'é'"),
        ("mistral", dict(sliding_window=0), "sliding_window"),
        ("qwen2", dict(layer_types=["full_attention"]), "layer_types"),
        ("gpt2", dict(n_head=3), "n_head"),
    ],
)
def test_a_config_that_cannot_run(compiler, case, changes, phrase):
    compiler.build(compiler.checkpoint(case, **changes)).failed(phrase)


@pytest.mark.parametrize(
    ("case", "changes"),
    [
        ("mistral", dict(rope_parameters=MISSING, rope_theta=10000.0, head_dim=MISSING)),
        ("qwen2", dict(rope_parameters=MISSING, rope_theta=10000.0, layer_types=MISSING, sliding_window=8)),
        ("qwen3", dict(rope_parameters=MISSING, rope_theta=10000, rope_scaling=None, layer_types=MISSING)),
        ("bloom", dict(hidden_size=MISSING, n_embed=96, n_head=MISSING, num_attention_heads=3)),
        ("bloom", dict(architectures=["BloomModel"], n_layer=MISSING, num_hidden_layers=1)),
        ("granite-hybrid", dict(layer_types=["mamba", "attention"], rope_parameters=MISSING, time_step_limit=MISSING)),
        ("nemotron-h-legacy", dict(head_dim=MISSING, attention_head_dim=32)),
        ("nemotron-h-legacy", dict(n_groups=MISSING, mamba_n_groups=2, conv_kernel=9, mamba_d_conv=4)),
        ("nemotron-h-biases", dict(time_step_limit=MISSING, mamba_dt_limit=[0.3, math.inf])),
        ("nemotron-h-biases", dict(use_conv_bias=MISSING, mamba_conv_bias=False)),
    ],
)
def test_a_published_spelling_means_what_the_conformance_case_does(compiler, case, changes):
    assert compiler.image(compiler.checkpoint(case, **changes)) == compiler.image(compiler.checkpoint(case))


@pytest.mark.parametrize(
    ("case", "heeded", "unheeded"),
    [
        ("nemotron-h-biases", dict(time_step_limit=[0, math.inf]), dict(time_step_min=0.001, time_step_max=0.1)),
        ("zamba2-repeated", dict(time_step_limit=None), dict(time_step_min=0.001, time_step_max=0.1)),
    ],
)
def test_what_bounds_dt(compiler, case, heeded, unheeded):
    """The references of these cases bound dt below by 0.3. Only `time_step_limit` does that."""
    conforming, other, same = (
        compiler.image(compiler.checkpoint(case, **changes)) for changes in ({}, heeded, unheeded)
    )
    assert other != conforming == same


def test_zamba2_without_a_bias_on_its_convolutions(compiler):
    with Weights(compiler.checkpoint("zamba2")) as weights:
        for name in [name for name in weights.header if name.endswith("conv1d.bias")]:
            weights.rename(name, f"dropped.{name}")
    head = "checkpoint: model\nignore: dropped.*\n"
    compiler.build(compiler.write(head)).failed("conv1d.bias")
    assert compiler.image(compiler.write(head + "let: {conv_bias: false}"))


def test_zamba2_with_a_long_context(compiler):
    compiler.build(compiler.checkpoint("zamba2"), "--context", "4097").failed("limit of 4096")
    compiler.build(compiler.checkpoint("zamba2", use_long_context=True), "--context", "16385").failed("limit of 16384")


def test_the_context_ends_with_the_learned_positions(compiler):
    assert "context 128" in compiler.build(CASES / "gpt2/model").succeeded().err
    compiler.build(CASES / "gpt2/model", "--context", "129").failed("129", "128")


def test_a_damaged_transposed_weight_is_named_as_it_is_stored(compiler):
    with Weights(compiler.checkpoint("gpt2")) as weights:
        weights.set_bits("transformer.h.0.mlp.c_fc.weight", 3 * 96 + 70, 0x7F80)
    compiler.build("model").failed("c_fc.weight", "[3, 70]")


def test_each_window_has_its_own_pages(compiler):
    compiler.build(CASES / "qwen2-window-yarn/model", "--emit", "kept").succeeded()
    pools = re.findall(r"\.window = (\d+), \.page_bytes = (\d+)", (compiler.folder / "kept/model.c").read_text())
    layer_bytes = 2 * 20 * 64 * 2  # keys and values, their width, tokens, bf16
    assert pools == [("0", str(layer_bytes)), ("200", str(2 * layer_bytes))]


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ("attend(x, x, x, 32, 1, slopes=[1, 2, 3])", "3 slopes for 2 heads"),
        ("attend(x, x, x, 32, 1, slopes=x)", "weights alone"),
        ("attend(x, x, x, 32, 1, window=layer + 1)", "at most 4 different windows"),
        ("attend(x, x, x, 32, 1, score=2)", "a function"),
        (
            "attend(x, x, x, 32, 1, score=spread)",
            "only its parameters, numbers and pointwise functions, not 'normalize'",
        ),
        ("linear(x, 'w', 64, interleaved=[3, 4])", "64 rows are not 3 parts"),
        ("linear(x, 'w', 64, interleaved=[2])", "[parts, run]"),
        ("linear(x, ['w', 1.5], 64)", "a part of a path"),
        ("concat([x])", "two values or more"),
        ("tile(x, 2)", "a weight or a list of numbers"),
        ("refuse('not today')", "not today"),
        ("note(['layer ', x], x)", "a part of a message must be a string"),
        ("x if context_within(0.5) else x", "a whole number"),
    ],
)
def test_a_mistake_with_an_operation(compiler, body, phrase):
    compiler.checkpoint(num_hidden_layers=5)
    spec = compiler.write(
        f"checkpoint: model\nlayers:\n  decoder(x, layer): |\n    {body}\n  spread(s): normalize(s, 1)\n"
    )
    result = compiler.build(spec, "--synthetic-weights").failed(phrase)
    assert "spec.yaml:4:" in result.err


@pytest.mark.parametrize(
    ("case", "line", "cache"),
    [
        ("gpt2-published", "", "F16"),
        ("gpt2-published", "narrow_f32: BF16", "BF16"),
        ("gpt2", "", "BF16"),  # stored in bf16
        ("llama-narrow-f32", "", "BF16"),
        ("llama-narrow-f32", "narrow_f32: f16", "F16"),
    ],
)
def test_what_f32_narrows_to(compiler, case, line, cache):
    compiler.checkpoint(case)
    compiler.build(compiler.write(f"checkpoint: model\n{line}\n"), "--emit", "kept").succeeded()
    assert f"#define CACHE_FORMAT {cache}\n" in (compiler.folder / "kept/cpu_kernels.c").read_text()


def test_f32_narrows_to_nothing_else(compiler):
    compiler.build(compiler.write("narrow_f32: fp8\n")).failed("f16 or bf16, not 'fp8'")


@pytest.mark.parametrize("key", ["rope_scaling", "rope_parameters"])
def test_stretching_rope_in_a_spec_keeps_the_checkpoints_theta(compiler, key):
    yarn = {"rope_type": "yarn", "factor": 4}
    want = compiler.image(compiler.checkpoint(rope_parameters=yarn | {"rope_theta": 5e5}))
    compiler.checkpoint(rope_parameters={"rope_type": "default", "rope_theta": 5e5})
    assert compiler.image(compiler.write(f"checkpoint: model\nconfig: {json.dumps({key: yarn})}")) == want
    compiler.checkpoint(rope_parameters=yarn | {"rope_theta": 7})
    assert compiler.image("model") != want
    assert compiler.image(compiler.write("checkpoint: model\nconfig: {rope_theta: 500000}")) == want


def test_a_misspelled_rope_setting_gets_a_warning(compiler):
    compiler.checkpoint()
    result = compiler.build(compiler.write("checkpoint: model\nconfig: {rope_scaling: {rope_typ: yarn}}")).succeeded()
    assert "spec.yaml:2:25: warning: the model never reads 'rope_typ' from 'rope_scaling'" in result.err
    assert "did you mean 'rope_type'" in result.err


def test_gpt_oss_120b_with_synthetic_weights(ingot, compiler):
    sizes = dict(hidden_size=2880, intermediate_size=2880, num_hidden_layers=36, num_attention_heads=64)
    config = compiler.write(json.dumps(dict(sizes, model_type="gpt_oss", vocab_size=201088)), "config.json")
    result = run(ingot, "check", compiler.folder / config, "--synthetic-weights", "--target", "cpu").succeeded()
    assert "parameters   116829156672\n" in result.out


@pytest.mark.parametrize("case", ["phi3", "llama"])
def test_longrope_takes_its_factors_by_the_context(compiler, case):
    def checkpoint(short, long):
        pairs = 12 if case == "phi3" else 16
        settings = dict(rope_type="longrope", short_factor=[short] * pairs, long_factor=[long] * pairs)
        return compiler.checkpoint(case, rope_scaling=settings, original_max_position_embeddings=100)

    said = compiler.build(checkpoint(1, 4)).succeeded().err
    assert "context 100" in said and "long factors" not in said
    assert compiler.build("model", "--context", "101").succeeded().err.count("long factors") == 1
    for context, same, other in ("100", (1, 9), (4, 4)), ("101", (9, 4), (1, 1)):
        want, *images = (compiler.image(checkpoint(*pair), "--context", context) for pair in ((1, 4), same, other))
        assert images[0] == want != images[1]


def test_longrope_needs_a_factor_for_each_pair(compiler):
    compiler.build(compiler.checkpoint("phi3", partial_rotary_factor=0.5)).failed("has 12 factors, but needs 8")


@pytest.mark.parametrize(("case", "kind"), [("gemma3", "sliding"), ("gemma3", "full"), ("gemma4-moe", "full")])
def test_rope_settings_for_a_type_that_no_layer_has(compiler, case, kind):
    def image(kinds):
        text = json.loads((CASES / case / "model/config.json").read_text())["text_config"]
        rope = {f"{kind}_attention": dict(rope_type="default", rope_theta=500) for kind in kinds}
        text |= dict(num_hidden_layers=1, layer_types=[f"{kind}_attention"], rope_parameters=rope, rope_scaling=None)
        return compiler.image(compiler.checkpoint(case, text_config=text), "--synthetic-weights")

    assert image(["sliding", "full"]) == image([kind])


def test_the_first_name_of_lfm2s_theta(compiler):
    config = json.loads((CASES / "lfm2/model/config.json").read_text())
    theta = config.get("rope_parameters", config)["rope_theta"]
    assert compiler.image(compiler.checkpoint("lfm2", theta=theta)) == compiler.image(compiler.checkpoint("lfm2"))
    assert "never reads 'theta'" in compiler.build(compiler.checkpoint("lfm2", theta=theta + 1)).succeeded().err


def test_layers_that_share_an_fp8_cache_take_the_scales_of_its_owner(compiler):
    def image(scale_of_sharers):
        folder = compiler.checkpoint("gemma4-per-layer")
        config = json.loads((folder / "config.json").read_text())["text_config"]
        with Weights(folder) as weights:
            for layer in range(config["num_hidden_layers"]):
                shares = layer >= config["num_hidden_layers"] - config["num_kv_shared_layers"]
                for letter in "kv":
                    name = f"model.language_model.layers.{layer}.self_attn.{letter}_scale"
                    weights.add(name, [1])
                    weights.set_bits(name, 0, scale_of_sharers if shares else 0x3C00)
        return compiler.image(folder, "--kv-cache", "fp8")

    assert image(0x3D00) == image(0x3C00)


def fp8_table(compiler, shards=None, scales=1, **changes):
    """Qwen4-Exp with codes for its n-grams, whole or divided after these rows. Returns the table's module."""
    with Weights(compiler.checkpoint("qwen4-exp", **changes)) as weights:
        stored = [name for name in weights.header if ".ngram_embedding." in name]
        module = stored[0][: stored[0].index(".ngram_embedding.")] + ".ngram_embedding"
        shapes = [weights.header[name]["shape"] for name in stored if name.startswith(module)]
        rows, columns = sum(shape[0] for shape in shapes), shapes[0][1]
        for index, name in enumerate(name for name in stored if name.startswith(module)):
            weights.rename(name, f"mtp.{index}")
        for index, (first, end) in enumerate(itertools.pairwise([0, *(shards or []), rows])):
            begin = len(weights.data)
            weights.data += bytes(i * 7 % 127 for i in range(first * columns, end * columns))
            entry = dict(dtype="F8_E4M3", shape=[end - first, columns], data_offsets=[begin, len(weights.data)])
            weights.header[f"{module}.shard_{index}.weight" if shards else f"{module}.weight"] = entry
        if scales:
            weights.add(f"{module}.weight_scale", [1] if scales == 1 else [rows, 1])
            for row in range(1 if scales == 1 else rows):
                weights.set_bits(f"{module}.weight_scale", row, 0x3C80)
    return module


@pytest.mark.parametrize("shards", [None, [5, 40]])
def test_a_table_of_ngrams_in_fp8_has_one_scale(compiler, shards):
    def matrices():
        compiler.image("model")
        return sections(compiler.output.read_bytes())[b"matrices"]

    by_row = {"targets": ["re:.*ngram_embedding"], "weights": dict(type="float", num_bits=8, strategy="channel")}
    config = dict(quant_method="compressed-tensors", config_groups={"group_0": by_row})
    fp8_table(compiler, scales="each row", quantization_config=config)
    want = matrices()
    fp8_table(compiler, shards, quantization_config=dict(quant_method="fp8", weight_block_size=[128, 128]))
    assert matrices() == want


def test_a_damaged_table_of_ngrams_in_fp8(compiler):
    module = fp8_table(compiler, [5], scales=None)
    compiler.build("model").failed(f"{module}.weight_scale")
    fp8_table(compiler, [5], scales="each row")
    compiler.build("model").failed(f"{module}.weight_scale", "should be one float")
    fp8_table(compiler, [5])
    with Weights(compiler.folder / "model") as weights:
        weights.set_bits(f"{module}.shard_1.weight", 0, 0x7F00)
    compiler.build("model").failed(f"{module}.shard_1.weight", "at [0, 1]")
    fp8_table(compiler, [5])
    with Weights(compiler.folder / "model") as weights:
        weights.header[f"{module}.shard_0.weight"]["shape"].reverse()
    compiler.build("model").failed(f"{module}.shard_0.weight")
