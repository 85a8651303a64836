"""Each key of config.json is applied, refused, reported or known to be harmless."""

import json
import math

import pytest
from cli_tools import CASES, MISSING, ROOT, Weights, change_json, run

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
PLAIN = {"rope_type": "default", "rope_theta": 500.0}
OWN_ATTENTION = """
checkpoint: model
layers:
  attention(x, layer): self_attention(x, "self_attn", heads, kv_heads, head_dim, rope_angles(head_dim), window=24)
"""


@pytest.fixture
def check(ingot, compiler):
    return lambda source, *flags: run(ingot, "check", source, "--target", "cpu", *flags, cwd=compiler.folder)


def stored(case, key):
    return json.loads((CASES / case / "model/config.json").read_text())[key]


def changed(case, key, **members):
    """A case, and one of its mappings with other members."""
    merged = stored(case, key) | members
    return case, {key: {name: value for name, value in merged.items() if value is not MISSING}}


def test_no_checkpoint_of_the_project_has_an_unknown_key(check):
    sources = [*sorted(CASES.glob("*/model")), ROOT / "examples/tales", ROOT / "examples/tales.yaml"]
    assert [said for source in sources if "warning" in (said := check(source).succeeded().err)] == []


# Applied


@pytest.mark.parametrize(
    ("case", "written", "meant"),
    [
        ("llama", dict(rope_parameters=PLAIN, rope_scaling=YARN), dict(rope_parameters=PLAIN | YARN)),
        (
            "llama",
            dict(rope_parameters=PLAIN, rope_scaling=YARN, rope_theta=70),
            dict(rope_parameters=YARN | {"rope_theta": 70}),
        ),
        (
            "llama",
            dict(original_max_position_embeddings=32),
            changed("llama", "rope_parameters", original_max_position_embeddings=32)[1],
        ),
        (
            "llama",
            dict(rope_parameters=YARN | {"attn_factor": 0.5}),
            dict(rope_parameters=YARN | {"attention_factor": 0.5 * (1 + 0.1 * math.log(4))}),
        ),
        *[
            ("bamba", written, dict(rope_parameters=PLAIN | {"partial_rotary_factor": 0.25}))
            for written in (
                dict(rope_parameters=PLAIN, partial_rotary_factor=0.25),
                dict(rope_parameters=PLAIN, partial_rotary_factor=MISSING, attn_rotary_emb=8),
            )
        ],
        ("gpt2", dict(num_attention_heads=4), dict(n_head=4)),
        ("gpt2", dict(hidden_size=32, num_hidden_layers=1), dict(n_embd=32, n_layer=1)),
        ("gpt2", dict(max_position_embeddings=64), dict(n_positions=64)),
        ("mistral", dict(layer_types=["full_attention"] * 2, model_type="ministral"), dict(sliding_window=None)),
        ("deepseek-v2", dict(moe_layer_freq=2), dict(first_k_dense_replace=2)),
        ("deepseek-v2", dict(num_experts=8), dict(n_routed_experts=8)),
        ("deepseek-v3", dict(num_local_experts=12), dict(n_routed_experts=12)),
        ("deepseek-v4", dict(num_local_experts=3), dict(n_routed_experts=3)),
        ("deepseek-v4", dict(swiglu_limit=0), dict(swiglu_limit=math.inf)),
        (
            "deepseek-v2",
            changed("deepseek-v2", "rope_scaling", mscale=0.5, mscale_all_dim=MISSING)[1],
            dict(rope_scaling=YARN | {"factor": 32, "attention_factor": 1 + 0.05 * math.log(32)}),
        ),
    ],
)
def test_a_key_means_what_a_tested_one_does(compiler, case, written, meant):
    got, want, usual = (
        compiler.image(compiler.checkpoint(case, **changes), "--synthetic-weights") for changes in (written, meant, {})
    )
    assert got == want != usual


@pytest.mark.parametrize(
    ("case", "changes", "limit"),
    [
        (
            "qwen3",
            dict(max_position_embeddings=40960, rope_scaling=YARN | {"original_max_position_embeddings": 32768}),
            131072,
        ),
        ("qwen2", dict(rope_scaling={"type": "yarn", "factor": 2.5}), 5120),
        ("mistral", dict(rope_scaling={"type": "linear", "factor": 3}), 6144),
        (*changed("llama", "rope_parameters", original_max_position_embeddings=2048), 16384),
        (*changed("llama", "rope_parameters", factor=64), 2048),  # as Llama 3.2, whose factor is not for its context
        ("llama", dict(rope_scaling=YARN), 2048),
        ("bamba", dict(rope_scaling=YARN | {"factor": 64}), 4096),
        ("granite-rope", dict(rope_scaling=YARN | {"factor": 64}), 4096),
        ("granite-hybrid", dict(rope_scaling=YARN | {"factor": 64}), 2048),  # no rope
        ("zamba2", dict(rope_scaling=YARN | {"factor": 128}), 8192),
        ("gpt-oss", dict(max_position_embeddings=64), 2048),
        ("deepseek-v3", dict(max_position_embeddings=64), 2048),
        ("deepseek-v4", dict(max_position_embeddings=64), 2048),
        ("deepseek-v4-published", dict(max_position_embeddings=64), 2048),
    ],
)
def test_the_limit_of_the_context_follows_a_stretched_rope(compiler, check, case, changes, limit):
    compiler.checkpoint(case, **changes)
    check("model", "--context", str(limit)).succeeded()
    check("model", "--context", str(limit + 1)).failed(f"limit of {limit};")


# Refused


@pytest.mark.parametrize("case", ["llama", "gpt2", "bloom", "bamba", "zamba2", "nemotron-h", "deepseek-v4"])
def test_no_family_runs_without_a_causal_mask(compiler, check, case):
    check(compiler.checkpoint(case, is_causal=False)).failed("'is_causal'")


@pytest.mark.parametrize(
    ("case", "changes", "key"),
    [
        *[
            (case, {key: value}, key)
            for case, key, value in [
                ("llama", "is_encoder_decoder", True),
                ("gpt2", "add_cross_attention", True),
                ("gpt2", "pruned_heads", {"0": [1]}),
                ("llama", "sliding_window", 24),
                ("bloom", "sliding_window", 24),
                ("nemotron-h", "sliding_window", 24),
                ("llama", "attention_chunk_size", 24),
                ("llama", "layer_types", ["full_attention", "sliding_attention"]),
                ("mixtral", "layer_types", ["full_attention", "sliding_attention"]),
                ("qwen3-moe", "layer_types", ["full_attention", "sliding_attention"]),
                ("mistral", "layer_types", ["full_attention", "chunked_attention"]),
                ("llama", "num_kv_shared_layers", 1),
                ("llama", "per_layer_config", {"1": {"rms_norm_eps": 0.5}}),
                ("llama", "transformers_weights", "other.safetensors"),
                ("llama", "configuration_files", ["config.4.0.0.json"]),
                ("llama", "rope_interleaved", True),
                ("qwen2", "partial_rotary_factor", 0.5),
                ("granite-rope", "partial_rotary_factor", 0.5),
                ("granite-hybrid", "normalization_function", "layernorm"),
                ("granite-hybrid", "position_embedding_type", "alibi"),
                ("mamba2", "rms_norm", False),
                ("zamba2", "use_shared_mlp_adapter", False),
                ("zamba2", "hybrid_layer_ids", [0]),
                ("zamba2", "attention_head_dim", 32),
                ("zamba2", "mamba_headdim", 16),
                ("zamba2", "num_hidden_layers", 2),
                ("deepseek-v2", "scoring_func", "sigmoid"),
                ("deepseek-v3", "scoring_func", "softmax"),
                ("deepseek-v3", "topk_method", "greedy"),
                ("deepseek-v4", "norm_topk_prob", False),
                ("deepseek-v4", "n_shared_experts", 2),
                ("deepseek-v4", "num_key_value_heads", 2),
                ("deepseek-v4", "topk_method", "greedy"),
                ("deepseek-v4", "n_group", 2),
                ("deepseek-v4", "topk_group", 2),
            ]
        ],
        *[
            (*changed(case, owner, **{key: value}), f"{owner}.{key}")
            for case, owner, key, value in [
                ("llama", "rope_parameters", "partial_rotary_factor", 0.5),
                ("gpt-oss", "rope_parameters", "extrapolation_factor", 0),
                ("gpt-oss", "rope_parameters", "apply_yarn_scaling", False),
                ("mistral", "rope_parameters", "llama_4_scaling_beta", 0.1),
                ("qwen3", "rope_parameters", "full_attention", PLAIN),
                ("gptq-v2-int4", "quantization_config", "adapter", {"name": "lora", "rank": 8}),
                ("gptq-v2-int4", "quantization_config", "rotation", "hadamard"),
                ("awq-int4", "quantization_config", "backend", "llm-awq"),
            ]
        ],
        (*changed("awq-int4", "quantization_config", version=MISSING, format="gemv"), "quantization_config.format"),
    ],
)
def test_a_key_that_would_change_the_results(compiler, check, case, changes, key):
    result = check(compiler.checkpoint(case, **changes)).failed()
    assert key in result.err.splitlines()[0]


# Accepted


@pytest.mark.parametrize(
    ("case", "changes"),
    [
        ("llama", dict(is_causal=True, sliding_window=2048, layer_types=["full_attention"] * 2, anything=None)),
        ("llama", dict(sliding_window=24, use_sliding_window=False, max_window_layers=1, partial_rotary_factor=1.0)),
        ("llama", dict(pruned_heads={}, is_decoder=False, unsloth_fixed=True, _attn_implementation_autoset=True)),
        ("llama", dict(rope_theta=500, rope_interleaved=False, is_llama_config=True, pretraining_tp=2)),
        changed("llama", "rope_parameters", type="llama3", partial_rotary_factor=1),
        ("mixtral", dict(layer_types=["full_attention"] * 2, router_jitter_noise=0.1)),
        ("qwen2", dict(sliding_window=8, use_mrope=False)),
        ("gpt2", dict(n_ctx=128, n_special=0, task_specific_params={"text-generation": {"max_length": 50}})),
        ("bloom", dict(offset_alibi=100, skip_bias_add_qkv=False, bias_dropout_fusion=True, unk_token_id=0)),
        ("mamba2", dict(norm_before_gate=True, rms_norm=True, intermediate_size=128, time_step_scale=1.0)),
        ("granite-hybrid", dict(rope_theta=10000, normalization_function="rmsnorm", init_method="mup")),
        ("zamba2-two-blocks", dict(rope_theta=10000, use_shared_mlp_adapter=True)),
        ("gpt-oss", dict(experts_per_token=3, initial_context_length=64)),
        ("deepseek-v3", dict(scoring_func="sigmoid", topk_method="noaux_tc", moe_layer_freq=1, ep_size=1)),
        changed("gptq-v2-int4", "quantization_config", damp_percent=0.1, dataset="c4", meta={"quantizer": ["x"]}),
    ],
)
def test_leftovers_change_nothing(compiler, case, changes):
    assert compiler.image(compiler.checkpoint(case, **changes)) == compiler.image(compiler.checkpoint(case))


@pytest.mark.parametrize("case", ["llama", "bamba", "zamba2", "deepseek-v4"])
def test_stored_buffers_mean_nothing(compiler, case):
    want = compiler.image(compiler.checkpoint(case))
    with Weights(compiler.checkpoint(case)) as weights:
        for buffer in "cos_cached", "sin_cached", "_cos_cached", "inv_freq", "original_inv_freq":
            weights.add(f"model.layers.0.self_attn.rotary_emb.{buffer}", [4])
        for name in "model.rotary_emb.cos_cached", "model.causal_mask", "model.position_ids", "v_head.summary.weight":
            weights.add(name, [4])
    assert compiler.image("model") == want


# Reported


@pytest.mark.parametrize(
    ("case", "changes", "names"),
    [
        ("llama", dict(logit_scale=2, clip_qkv=8), "'logit_scale', 'clip_qkv';"),
        ("mamba2", dict(num_attention_heads=2), "'num_attention_heads';"),
        ("llama", dict(rope_theta=70), "'rope_theta';"),  # the one in `rope_parameters` wins
        (*changed("qwen3", "rope_parameters", factor=4), "'rope_parameters.factor';"),  # the type is still `default`
        (*changed("fp8-tensor", "quantization_config", smooth=True), "'quantization_config.smooth';"),
    ],
)
def test_an_unknown_key_is_named(compiler, check, case, changes, names):
    compiler.checkpoint(case, **changes)
    for result in check("model"), compiler.build("model"):
        assert f"warning: model/config.json: the model never reads {names}" in result.succeeded().err


def test_an_unknown_key_beside_config_json_is_named(compiler, check):
    folder = compiler.checkpoint("gptq-v2-int4", quantization_config=MISSING)
    settings = stored("gptq-v2-int4", "quantization_config") | {"damp_percent": 0.1, "smooth": True}
    (folder / "quantize_config.json").write_text(json.dumps(settings))
    said = check("model").succeeded().err
    assert "model/quantize_config.json: the model never reads 'quantize_config.smooth';" in said


# In a spec


def test_a_spec_declares_keys_harmless(compiler):
    want = compiler.image(compiler.checkpoint())
    compiler.checkpoint(my_run=1, my_seed=2, sliding_window=24)
    assert compiler.image(compiler.write("checkpoint: model\nharmless: [my_*, sliding_window]")) == want


def test_a_spec_says_when_a_key_is_neutral(compiler, check):
    spec = compiler.write("checkpoint: model\nlet: {eps: 1e-6}\nneutral:\n  logit_scale: value == 1\n")
    config = compiler.checkpoint(logit_scale=1.0) / "config.json"
    assert check(spec).succeeded().err == ""
    change_json(config, logit_scale=0.25)
    assert check(spec).failed("'logit_scale' = 0.25 would change").err.startswith("spec.yaml:4:3: ")


def test_a_family_of_ones_own_is_told_what_it_never_reads(compiler, check):
    spec = compiler.write(
        "checkpoint: model\nmodel: linear(embedding('embed', config.vocab_size, config.hidden_size), 'head', 131)"
    )
    config = compiler.checkpoint("llama-legacy") / "config.json"
    said = check(spec, "--synthetic-weights").succeeded().err
    assert all(f"'{key}'" in said for key in ["rope_theta", "rope_scaling", "rms_norm_eps", "hidden_act"])
    assert not any(key in said for key in ["hidden_size", "attention_dropout", "eos_token_id"])
    change_json(config, is_causal=False)
    check(spec, "--synthetic-weights").failed("'is_causal'")


def test_layers_of_ones_own_may_do_what_a_key_says(compiler, check):
    compiler.checkpoint("mistral")
    assert "never reads 'sliding_window';" in check(compiler.write(OWN_ATTENTION)).succeeded().err


def test_replacing_a_definition_overrules_the_keys_that_it_names(compiler, check):
    compiler.checkpoint("mistral")
    spec = compiler.write("checkpoint: model\nlet: {eps: 1}\nlayers:\n  window_of(layer): 8\nschedule: decoder * 2")
    assert check(spec).succeeded().err == ""


def test_a_value_of_ones_own_lifts_no_refusal_but_null_does(compiler, check):
    compiler.checkpoint(sliding_window=24)
    check(compiler.write("checkpoint: model\nlet: {eps: 1e-3}")).failed("'sliding_window' = 24")
    assert check(compiler.write("checkpoint: model\nconfig: {sliding_window: null}")).succeeded().err == ""


def test_a_window_that_the_context_never_fills_changes_nothing(compiler, check):
    compiler.checkpoint(sliding_window=24)
    assert check("model", "--context", "24").succeeded().err == ""
    check("model", "--context", "25").failed("'sliding_window' = 24")


def test_a_spec_can_bound_dt_as_transformers_does(compiler):
    compiler.checkpoint("zamba2")
    given, limit, plain = (
        compiler.image(compiler.write(f"checkpoint: model\nconfig: {{{config}}}"))
        for config in ("time_step_min: 0.3", "time_step_limit: [0.3, .inf]", "")
    )
    assert given == limit != plain
