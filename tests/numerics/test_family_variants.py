"""Other options, formats and adapters of the families that have a modern conformance case, against transformers."""

import warnings
import zlib
from dataclasses import replace

import checkpoints
import numpy as np
import pytest
import torch
from adapters import load_adapter, write_adapter
from conformance_cases import Case
from executables import BEST_SET, cpu
from families import YARN
from formats import WHOLE, Floats, Integers, awq, compressed_fp8, compressed_int, fp8, gptq, modelopt
from make_cases import write_checkpoint
from measures import assert_conforms, assert_same_bits, assert_within
from modern_cases import MODERN_CASES, modern
from modern_configs import BASE, FULL, GLM, LONGROPE, MISTRAL3_WRAPPER, SLIDING, rope
from transformers import AutoConfig

TOKENS = [3 + 37 * i % 127 for i in range(70)]
STATIC = Floats(WHOLE, WHOLE, input_scale=0.1)
UNSET = object()


def variant(name, layout=None, architecture=None, stacked=False, **changes):
    case = MODERN_CASES[name]
    settings = {key: value for key, value in (case.settings | changes).items() if value is not UNSET}
    wrapper = None if architecture else case.wrapper
    return modern(architecture or case.architecture, settings, wrapper, layout=layout, stacked=stacked)


def unset(*keys):
    return dict.fromkeys(keys, UNSET)


LFM2_TOWER = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, patch_size=2)
MISTRAL = dict(BASE, model_type="mistral", intermediate_size=40, num_hidden_layers=1, sliding_window=30)
GROUPED = dict(n_routed_experts=8, n_group=4, topk_group=2, num_experts_per_tok=3)
NESTED_ROPE = {FULL: dict(YARN, rope_theta=900.0), SLIDING: rope(50.0, rope_type="linear", factor=2.0)}
VARIANTS = {
    "nemotron-no-latent": variant("nemotron-h-moe", stacked=True, moe_latent_size=None, mlp_bias=True, **GROUPED),
    "nemotron-modelopt": variant("nemotron-h-moe", modelopt(STATIC), hybrid_override_pattern="E*-ME", mlp_bias=True),
    "nemotron-awq": variant("nemotron-h-moe", compressed_int(Integers(4, 8, False)), norm_topk_prob=False),
    "glm-lite-fp8": variant(
        "glm4-moe-lite",
        fp8(Floats(32, 32)),
        q_lora_rank=None,
        rope_interleave=False,
        attention_bias=True,
        mlp_layer_types=["sparse", "dense", "sparse"],
        rope_scaling=dict(YARN, mscale_all_dim=0.7),
        n_shared_experts=2,
        **GROUPED,
    ),
    "glm4-moe": modern(
        "Glm4MoeForCausalLM",
        {key: value for key, value in GLM.items() if "lora" not in key}
        | dict(model_type="glm4_moe", head_dim=32, use_qk_norm=True, attention_bias=True, first_k_dense_replace=2),
    ),
    "muse-defaults": variant(
        "muse-glimmer",
        compressed_fp8(Floats(1, WHOLE)),
        num_hidden_layers=5,
        attention_bias=True,
        hidden_activation="gelu_pytorch_tanh",
        **unset("layer_types", "layer_rope_theta", "qk_scale_factor", "output_multiplier", "rope_parameters"),
    ),
    "phi3-window-gptq": variant(
        "phi3",
        gptq(Integers(4, 32, False, "shuffled")),
        rope_scaling=None,
        sliding_window=20,
        tie_word_embeddings=False,
        **unset("partial_rotary_factor", "num_key_value_heads"),
    ),
    "phi3-su-awq": variant(
        "phi3",
        awq(Integers(4, 32, False)),
        rope_scaling=dict(LONGROPE, type="su", factor=4.0, original_max_position_embeddings=8192),
    ),
    "lfm2-biases": variant(
        "lfm2",
        conv_bias=True,
        conv_L_cache=5,
        layer_types=["conv", FULL, FULL, "conv"],
        block_ffn_dim_multiplier=1.3,
        tie_embedding=False,
        **unset("full_attn_idxs", "rope_theta"),
    ),
    "lfm2-vl": replace(
        variant("lfm2", block_auto_adjust_ff_dim=False),
        architecture="Lfm2VlForConditionalGeneration",
        wrapper=dict(model_type="lfm2_vl", projector_hidden_size=8, vision_config=LFM2_TOWER),
    ),
    "lfm2-moe": modern(
        "Lfm2MoeForCausalLM",
        dict(BASE, model_type="lfm2_moe", num_hidden_layers=3, layer_types=["conv", FULL, "conv"], intermediate_size=40)
        | dict(num_dense_layers=1, num_experts=6, moe_intermediate_size=24, routed_scaling_factor=1.5),
    ),
    "ministral3-fp8": variant("ministral3", fp8(STATIC), sliding_window=40),
    "ministral3-alone": variant(
        "ministral3", architecture="Ministral3ForCausalLM", **unset("rope_parameters", "head_dim", "rms_norm_eps")
    ),
    "mistral3": modern("Mistral3ForConditionalGeneration", MISTRAL, dict(MISTRAL3_WRAPPER, tie_word_embeddings=True)),
    "falcon-h1-no-norm": variant(
        "falcon-h1",
        mamba_rms_norm=False,
        mamba_d_ssm=None,
        mamba_d_head="auto",
        **dict.fromkeys(("mamba_proj_bias", "projectors_bias", "attention_bias", "mlp_bias"), True),
    ),
    "falcon-h1-norm-first": variant(
        "falcon-h1", gptq(Integers(8, WHOLE)), mamba_norm_before_gate=True, mamba_conv_bias=False
    ),
    "smollm3-window": variant(
        "smollm3", use_sliding_window=True, sliding_window=20, **unset("no_rope_layers", "layer_types", "rope_theta")
    ),
    "granite-moe": variant(
        "granite", architecture="GraniteMoeForCausalLM", model_type="granitemoe", attention_bias=True
    ),
    "olmo3-nested": variant(
        "olmo3", num_hidden_layers=4, rope_parameters=NESTED_ROPE, **unset("rope_scaling", "rope_theta", "layer_types")
    ),
    "granite-proportional": variant(
        "granite",
        mlp_bias=True,
        rope_theta=UNSET,
        rope_scaling=rope(50.0, rope_type="proportional", partial_rotary_factor=0.4, factor=2.0),
    ),
    "qwen-next-dense-layers": variant(
        "qwen3-next", norm_topk_prob=False, mlp_only_layers=[1], attention_bias=True, rope_scaling=YARN
    ),
    "qwen-next-fp8": variant("qwen3-next", fp8(Floats(32, 32)), decoder_sparse_step=2, linear_num_key_heads=2),
    "qwen-next-awq": variant("qwen3-next", compressed_int(Integers(4, 8, False)), tie_word_embeddings=True),
    "qwen-moe-text": variant("qwen3.5-moe", fp8(Floats(32, 32)), "Qwen3_5MoeForCausalLM", norm_topk_prob=False),
    "gemma2-uncapped": variant(
        "gemma2",
        attn_logit_softcapping=None,
        final_logit_softcapping=None,
        layer_types=[FULL, SLIDING, SLIDING],
        attention_bias=True,
        tie_word_embeddings=False,
    ),
    "gemma3-text": variant(
        "gemma3",
        architecture="Gemma3ForCausalLM",
        final_logit_softcapping=2.0,
        sliding_window_pattern=2,
        num_hidden_layers=3,
        rope_local_base_freq=50.0,
        rope_theta=700.0,
        rope_scaling=YARN,
    ),
    "gemma3-rope-by-type": variant(
        "gemma3",
        compressed_int(Integers(4, 8, True)),
        num_hidden_layers=2,
        layer_types=[FULL, SLIDING],
        rope_parameters=NESTED_ROPE,
        rope_scaling=UNSET,
    ),
    "gemma4-defaults": variant(
        "gemma4-per-layer",
        architecture="Gemma4ForCausalLM",
        num_hidden_layers=8,
        num_kv_shared_layers=2,
        **unset("layer_types", "rope_parameters", "global_head_dim", "use_double_wide_mlp", "final_logit_softcapping"),
    ),
    "gemma4-everything": variant(
        "gemma4-moe",
        num_hidden_layers=12,
        layer_types=[SLIDING, FULL] * 5 + [SLIDING] * 2,
        num_kv_shared_layers=10,
        use_double_wide_mlp=True,
        hidden_size_per_layer_input=8,
        attention_bias=True,
        rope_parameters=NESTED_ROPE,
    ),
    "gemma4-heads-by-layer": variant(
        "gemma4-moe",
        compressed_fp8(STATIC),
        attention_k_eq_v=False,
        enable_moe_block=False,
        per_layer_config={"2": dict(head_dim=48, num_key_value_heads=1)},
    ),
    "gemma4-unified-text": variant(
        "gemma4-unified", architecture="Gemma4UnifiedForCausalLM", attention_k_eq_v=False, global_head_dim=32
    ),
}
IN_CI = ["nemotron-modelopt", "gemma4-heads-by-layer"]

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
MLP = ["gate_proj", "up_proj", "down_proj"]
ADAPTERS = {
    "nemotron-h-moe": dict(
        target_modules=["in_proj", *ATTENTION, "fc1_latent_proj", "fc2_latent_proj", "shared_experts.up_proj"],
        target_parameters=["experts.up_proj", "experts.down_proj"],
    ),
    "glm4-moe-lite": dict(target_modules="all-linear"),
    "muse-glimmer": dict(target_modules="all-linear"),
    "phi3": dict(target_modules="all-linear", use_dora=True, rank_pattern=dict(qkv_proj=6)),
    "lfm2": dict(target_modules="all-linear"),
    "ministral3": dict(target_modules=[*ATTENTION, *MLP], modules_to_save=["lm_head"]),
    "falcon-h1": dict(target_modules=["in_proj", *ATTENTION, *MLP]),
    "qwen3-next": dict(target_modules="all-linear"),
    "gemma3": dict(target_modules="all-linear"),
    "gemma4-per-layer": dict(target_modules=r".*language_model.*(_proj|_gate|projection|embed_tokens_per_layer)"),
    "gemma4-moe": dict(
        target_modules=r".*language_model.*_proj", target_parameters=["experts.gate_up_proj", "experts.down_proj"]
    ),
    "olmo3": dict(target_modules="all-linear", modules_to_save=["q_norm"]),
}


def write(folder, case):
    """Returns transformers' model."""
    seed = zlib.crc32(case.architecture.encode())
    return checkpoints.load(write_checkpoint(folder / "model", folder / "twin", case, seed))


@torch.no_grad()
def assert_agrees(executable, model, tokens=TOKENS, *flags):
    want = model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0].numpy()
    assert_within(executable.logits(cpu(), tokens, "--prefill", len(tokens) - 9, *flags), want, 1e-4)


@pytest.mark.exhaustive(when=lambda name: name not in IN_CI)
@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant(build, tmp_path, name):
    model = write(tmp_path, VARIANTS[name])
    assert_agrees(build(tmp_path / "model", "--precise", sets=BEST_SET), model)


@pytest.mark.exhaustive(when=lambda name: name in VARIANTS)
@pytest.mark.parametrize("name", [*VARIANTS, *ADAPTERS, "smollm3", "granite", "olmo2"])
def test_a_config_means_the_same_as_transformers_saves_it(compiler, tmp_path, name):
    case = replace(VARIANTS.get(name) or MODERN_CASES[name], layout=None)
    write_checkpoint(tmp_path / "model", tmp_path / "twin", case, 0)
    want = compiler.image("model")
    AutoConfig.from_pretrained(tmp_path / "model").save_pretrained(tmp_path / "model")
    assert compiler.image("model") == want


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter(build, tmp_path, name):
    model, settings = write(tmp_path, MODERN_CASES[name]), dict(ADAPTERS[name], r=4, lora_alpha=6)
    with warnings.catch_warnings(action="ignore"):
        write_adapter(checkpoints.load(tmp_path / "model"), tmp_path / "tuned", settings)
        model = load_adapter(model, tmp_path / "tuned", settings)
    executable = build(tmp_path / "model", "--precise", f"--lora=tuned={tmp_path / 'tuned'}", sets=BEST_SET)
    assert_agrees(executable, model, TOKENS, "--adapter", "tuned")


@pytest.mark.exhaustive
def test_a_context_beyond_the_original_takes_the_long_factors(build, tmp_path):
    """transformers takes them for a pass over more tokens than the original context."""
    model = write(tmp_path, variant("phi3", original_max_position_embeddings=40))
    assert_agrees(build(tmp_path / "model", "--precise", sets=BEST_SET), model, TOKENS[:40])
    assert_agrees(build(tmp_path / "model", "--precise", "--context", 70, sets=BEST_SET), model)


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", [*BEST_SET, "sm_90a"], indirect=True)
@pytest.mark.parametrize("name", ["nemotron-h-moe", "lfm2", "phi3", "falcon-h1"])
def test_quantized_at_build_time(build, name, device):
    """Rounded weights and activations get twice the room, as in the quantized conformance cases."""
    case = Case(name)
    executable = build(case.checkpoint, "--quant", "int8-g32", gpus="sm_90a", sets=BEST_SET)
    assert_conforms(
        executable.logits(device, case.tokens, "--prefill", 70), case.logits, 2 * case.tolerance, case.reach
    )


@pytest.mark.parametrize(
    "name", ["lfm2", "falcon-h1", "ministral3", pytest.param("nemotron-h-moe", marks=pytest.mark.exhaustive)]
)
def test_a_batch_gives_the_same_bits(build, name):
    executable, sequences = build(Case(name).checkpoint), [TOKENS, TOKENS[:1], TOKENS[9:], TOKENS[5:7]]
    want = np.concatenate([executable.logits(cpu(), tokens) for tokens in sequences])
    for flags in "--batch 3 --chunk 5", "--batch 4 --prefill 1":
        assert_same_bits(np.concatenate(executable.batch_logits(cpu(), sequences, *flags.split())), want)
