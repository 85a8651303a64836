"""The text model of a multimodal checkpoint: its section of config.json, and its tensors' names."""

import json

import pytest
from cli_tools import CASES, MISSING, Weights, change_json, run

STORED = json.loads((CASES / "qwen3.5/model/config.json").read_text())
TEXT = STORED["text_config"]


def checkpoint(compiler, outer=None, **changes):
    text = {key: value for key, value in (TEXT | changes).items() if value is not MISSING}
    return compiler.checkpoint("qwen3.5", **dict(text_config=text) | (outer or {}))


def test_the_text_model_saved_alone_is_the_same(compiler):
    want = compiler.image(checkpoint(compiler))
    alone = dict(TEXT, architectures=["Qwen3_5ForCausalLM"], text_config=MISSING, vision_config=MISSING)
    with Weights(checkpoint(compiler, alone)) as weights:
        for name in list(weights.header):
            weights.rename(name, name.replace("language_model.", ""))
    assert compiler.image("model") == want


def test_the_names_that_some_releases_of_transformers_5_saved(compiler):
    want = compiler.image(checkpoint(compiler))
    with Weights(checkpoint(compiler)) as weights:
        for name in list(weights.header):
            nested = name.replace("language_model.", "language_model." * 3)
            weights.rename(name, nested.replace("model.visual.", "model.language_model.visual."))
    assert compiler.image("model") == want


def test_the_published_keys_of_fp8_are_known(compiler):
    config = dict(quant_method="fp8", weight_per_tensor=False, act_per_tensor=False, weight_block_size=[128, 128])
    compiler.image(checkpoint(compiler, dict(quantization_config=config)), "--synthetic-weights")


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        (dict(hidden_size=7, rms_norm_eps=0.5), {}),
        (dict(tie_word_embeddings=False, eos_token_id=2), dict(tie_word_embeddings=True, eos_token_id=9)),
        (dict(eos_token_id=None), {}),
        ({}, dict(layer_types=MISSING)),
        ({}, dict(rope_parameters=MISSING, rope_theta=300)),
    ],
)
def test_a_config_that_means_the_same(compiler, outer, inner):
    assert compiler.image(checkpoint(compiler, outer, **inner)) == compiler.image(checkpoint(compiler))


def test_a_spec_overrides_a_key_of_the_section(compiler):
    want = compiler.image(checkpoint(compiler, rms_norm_eps=0.5))
    assert compiler.image(checkpoint(compiler)) != want
    assert compiler.image(compiler.write("checkpoint: model\nconfig: {rms_norm_eps: 0.5}")) == want


def test_the_keys_of_the_section_are_accounted_for(compiler):
    assert "never reads 'logit_scale'" in compiler.build(checkpoint(compiler, logit_scale=2)).succeeded().err
    compiler.build(checkpoint(compiler, attn_output_gate=False)).failed("'attn_output_gate' = false")
    compiler.build(checkpoint(compiler, sliding_window=8)).failed("'sliding_window' = 8")


def test_the_section_must_be_a_mapping(compiler):
    compiler.build(checkpoint(compiler, dict(text_config=[1]))).failed("config.json", "'text_config' must be a mapping")


def test_towers_are_left_out_and_count_for_nothing(compiler):
    def outcome():
        return compiler.image("model"), run(compiler.ingot, "check", folder, "--target", "cpu").succeeded().out

    folder = checkpoint(compiler)
    want = outcome()
    with Weights(folder) as weights:
        weights.add("model.visual.large.weight", [1000, 1000])
    towers = sum("visual" in name for name in weights.header)
    assert f"left out the towers of this multimodal checkpoint ({towers} tensors)" in compiler.build(folder).err
    assert outcome() == want
    assert "left out" not in compiler.build(compiler.checkpoint()).err


@pytest.mark.parametrize("prefix", ["model.", "model.language_model."])
def test_a_quantization_config_may_use_any_spelling(compiler, prefix):
    def formats(**keys):
        config = {"quant_method": "compressed-tensors", "format": "pack-quantized"} | keys
        folder = checkpoint(compiler, dict(quantization_config=config))
        return compiler.image(folder, "--synthetic-weights")

    def groups(target):
        return {"group_0": {"targets": [target], "weights": {"num_bits": 8, "strategy": "channel"}}}

    towers = ["re:.*visual.*", "model.visual.blocks.0.attn.qkv"]
    named = formats(config_groups=groups(f"re:{prefix}layers.*"), ignore=[*towers, f"{prefix}layers.0.mlp.up_proj"])
    assert named == formats(config_groups=groups("Linear"), ignore=["lm_head", "re:.*layers.0.mlp.up_proj"])
    assert named != formats(config_groups=groups("Linear"), ignore=["lm_head"])


def test_codes_stored_under_another_spelling_than_the_targets(compiler):
    folder = compiler.checkpoint("compressed-int4-bamba")
    spec = compiler.write("checkpoint: model\nspellings: {model.layers: model.language_model.layers}")
    want = compiler.image(spec)
    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    for group in config["config_groups"].values():
        group["targets"] = [r"re:model\.language_model\.layers\..*"]
    change_json(folder / "config.json", quantization_config=config)
    assert compiler.image(spec) == want


@pytest.mark.parametrize(("text_type", "family"), [("ministral3", "ministral3"), ("mistral", "mistral3")])
def test_the_type_of_the_text_model_tells_families_apart(compiler, text_type, family):
    text = json.loads((CASES / "ministral3/model/config.json").read_text())["text_config"]
    folder = compiler.checkpoint("ministral3", text_config=text | dict(model_type=text_type, rope_parameters=None))
    assert run(compiler.ingot, "check", folder, "--target", "cpu").succeeded().out.split()[1] == family
