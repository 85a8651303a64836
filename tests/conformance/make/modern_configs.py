"""Small configs of the families of 2025 and 2026, with the keys of the published ones."""

from __future__ import annotations

from typing import Any

from families import TOKENS, YARN, Config

LINEAR, FULL, SLIDING = "linear_attention", "full_attention", "sliding_attention"


def rope(theta: float, **settings: Any) -> Config:
    return dict(rope_type="default", rope_theta=theta) | settings


def mrope(*section: int, **settings: Any) -> Config:
    return rope(300.0, partial_rotary_factor=0.25, mrope_interleaved=True, mrope_section=list(section)) | settings


def qwen_wrapper(model_type: str, width: int, **settings: Any) -> Config:
    tower = dict(
        model_type=model_type,
        depth=1,
        hidden_size=8,
        intermediate_size=8,
        num_heads=1,
        patch_size=2,
        num_position_embeddings=4,
        out_hidden_size=width,
        deepstack_visual_indexes=[],
    )
    return dict(model_type=model_type, tie_word_embeddings=False, vision_config=tower) | settings


def qwen_predictor(width: int) -> dict[str, tuple[int, ...]]:
    """A few of the tensors of the layer that predicts further tokens."""
    norms = ("norm", "pre_fc_norm_hidden", "pre_fc_norm_embedding", "layers.0.input_layernorm")
    return {"mtp.fc.weight": (width, 2 * width)} | {f"mtp.{name}.weight": (width,) for name in norms}


def glm_predictor(layer: str, width: int) -> dict[str, tuple[int, ...]]:
    norms = ("enorm", "hnorm", "shared_head.norm", "input_layernorm")
    return {f"{layer}.eh_proj.weight": (width, 2 * width)} | {f"{layer}.{name}.weight": (width,) for name in norms}


def gemma4_rope(local: float = 100.0, **settings: Any) -> Config:
    full = rope(3000.0, rope_type="proportional", partial_rotary_factor=0.25) | settings
    return dict(full_attention=full, sliding_attention=rope(local))


BASE: Config = dict(TOKENS, hidden_size=48, max_position_embeddings=2048, num_attention_heads=3, num_key_value_heads=1)
TOWER: Config = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, patch_size=2)

DELTA: Config = dict(
    BASE,
    hidden_act="silu",
    rms_norm_eps=1e-6,
    attention_bias=False,
    head_dim=64,
    linear_conv_kernel_dim=4,
    linear_num_key_heads=2,
    linear_num_value_heads=6,
    linear_key_head_dim=32,
    linear_value_head_dim=16,
)
QWEN_EXPERTS: Config = dict(
    num_experts=6, num_experts_per_tok=4, moe_intermediate_size=24, shared_expert_intermediate_size=40
)
QWEN35: Config = dict(
    DELTA,
    model_type="qwen3_5_text",
    hidden_size=80,
    intermediate_size=72,
    num_hidden_layers=4,
    full_attention_interval=3,
    layer_types=[LINEAR, LINEAR, FULL, LINEAR],
    attn_output_gate=True,
    mlp_only_layers=[],
    mtp_num_hidden_layers=1,
    mamba_ssm_dtype="float32",
    rope_parameters=mrope(3, 3, 2),
)
QWEN35_MOE: Config = dict(
    {k: v for k, v in QWEN35.items() if k != "intermediate_size"},
    **QWEN_EXPERTS,
    model_type="qwen3_5_moe_text",
    hidden_size=48,
    num_hidden_layers=3,
    full_attention_interval=2,
    layer_types=[LINEAR, FULL, LINEAR],
    num_attention_heads=2,
    head_dim=256,
    rope_parameters=mrope(11, 11, 10),
    linear_num_key_heads=1,
    linear_num_value_heads=2,
    linear_key_head_dim=128,
    linear_value_head_dim=128,
)
QWEN3_NEXT: Config = dict(
    DELTA,
    **QWEN_EXPERTS,
    model_type="qwen3_next",
    num_hidden_layers=3,
    full_attention_interval=2,
    intermediate_size=56,
    decoder_sparse_step=1,
    mlp_only_layers=[],
    norm_topk_prob=True,
    tie_word_embeddings=False,
    linear_num_key_heads=3,
    linear_key_head_dim=48,
    linear_value_head_dim=24,
    partial_rotary_factor=0.25,
    rope_theta=300.0,
    rope_scaling=None,
    use_sliding_window=False,
)
QWEN4: Config = dict(
    DELTA,
    **QWEN_EXPERTS,
    model_type="qwen4_exp_text",
    num_hidden_layers=3,
    full_attention_interval=3,
    layer_types=[LINEAR, LINEAR, FULL],
    output_gate_type="sigmoid",
    partial_rotary_factor=0.25,
    rope_parameters=mrope(3, 3, 2),
    hc_count=4,
    hc_lowrank=12,
    mtp_num_hidden_layers=1,
    tie_word_embeddings=False,
    indexer_n_heads=8,
    indexer_kv_heads=1,
    indexer_head_dim=32,
    indexer_budget=8,
    indexer_compress_ratio=4,
    ple_layer_ids=[2],
    ple_embed_dim=48,
    ple_conv_kernel_size=4,
    ngram_size=3,
    heads_per_ngram=3,
    ngram_vocab_size_base=100,
    make_ngram_vocab_size_divisible_by=16,
    split_ngram_parts=4,
    eos_token_id=TOKENS["vocab_size"] - 1,  # which write_reference puts among the tokens: no n-gram reaches across it
)

GEMMA2: Config = dict(
    BASE,
    model_type="gemma2",
    intermediate_size=72,
    num_hidden_layers=3,
    head_dim=32,
    sliding_window=19,
    query_pre_attn_scalar=14,
    attn_logit_softcapping=2.0,
    final_logit_softcapping=2.0,
    hidden_act="gelu_pytorch_tanh",
    cache_implementation="hybrid",
)
# As published, this leaves to the defaults the layers' pattern, both rope bases, the activation and the tied head.
GEMMA3: Config = dict(
    BASE,
    model_type="gemma3_text",
    intermediate_size=72,
    num_hidden_layers=7,
    head_dim=32,
    sliding_window=19,
    query_pre_attn_scalar=14,
    rope_scaling=dict(rope_type="linear", factor=8.0),
)
GEMMA4: Config = dict(
    BASE,
    model_type="gemma4_text",
    intermediate_size=56,
    hidden_activation="gelu_pytorch_tanh",
    rms_norm_eps=1e-6,
    num_hidden_layers=3,
    layer_types=[SLIDING, SLIDING, FULL],
    sliding_window=19,
    head_dim=32,
    global_head_dim=64,
    num_key_value_heads=3,
    num_global_key_value_heads=1,
    attention_k_eq_v=True,
    rope_parameters=gemma4_rope(),
    final_logit_softcapping=2.0,
    hidden_size_per_layer_input=0,
    vocab_size_per_layer_input=TOKENS["vocab_size"],
    num_kv_shared_layers=0,
    use_double_wide_mlp=False,
    enable_moe_block=False,
    use_bidirectional_attention="vision",
    tie_word_embeddings=True,
)
GEMMA4_PER_LAYER: Config = dict(
    GEMMA4,
    num_hidden_layers=7,
    layer_types=[SLIDING, FULL, SLIDING, FULL, SLIDING, SLIDING, FULL],
    intermediate_size=40,
    num_key_value_heads=1,
    num_global_key_value_heads=None,
    attention_k_eq_v=False,
    hidden_size_per_layer_input=24,
    num_kv_shared_layers=3,
    use_double_wide_mlp=True,
    use_bidirectional_attention=None,
)
# Published, though these layers take their keys and values from earlier ones.
SHARED_KV: dict[str, tuple[int, ...]] = {
    f"model.language_model.layers.{layer}.self_attn.{name}.weight": shape
    for layer, head in ((4, 32), (5, 32), (6, 64))
    for name, shape in dict(k_proj=(head, 48), v_proj=(head, 48), k_norm=(head,)).items()
}
GEMMA4_TOWER: Config = dict(
    TOWER, model_type="gemma4_vision", num_key_value_heads=1, head_dim=8, position_embedding_size=4
)
GEMMA4_WRAPPER: Config = dict(
    model_type="gemma4", tie_word_embeddings=True, audio_config=None, vision_config=dict(GEMMA4_TOWER, standardize=True)
)
GEMMA4_SWITCHES: list[Config] = [
    dict(final_logit_softcapping=None),
    dict(sliding_window=20),
    dict(rope_parameters=gemma4_rope(3000.0)),
    dict(rope_parameters=gemma4_rope(partial_rotary_factor=1.0)),
]
MUSE: Config = dict(
    BASE,
    model_type="muse_glimmer_text",
    intermediate_size=88,
    hidden_activation="silu",
    num_hidden_layers=4,
    layer_types=[SLIDING, FULL, SLIDING, FULL],
    layer_rope_theta=[500.0, 0, 500.0, 0],
    rope_parameters=rope(500.0),
    head_dim=32,
    sliding_window=21,
    qk_scale_factor=1.6,
    rms_norm_eps=1e-5,
    post_norm_eps=1e-8,
    output_multiplier=0.6,
    final_logit_softcapping=0.8,
    attention_bias=False,
    tie_word_embeddings=False,
)
MUSE_WRAPPER: Config = dict(
    model_type="muse_glimmer",
    out_hidden_size=32,
    projector_hidden_size=8,
    vision_config=dict(TOWER, model_type="muse_glimmer_vision", pos_emb_height=2, pos_emb_width=2),
)

SIGMOID_EXPERTS: Config = dict(
    n_routed_experts=6,
    num_experts_per_tok=4,
    n_shared_experts=1,
    moe_intermediate_size=24,
    n_group=1,
    topk_group=1,
    norm_topk_prob=True,
    routed_scaling_factor=2.5,
    num_nextn_predict_layers=1,
    tie_word_embeddings=False,
)
SIGMOID_SWITCHES: list[Config] = [dict(routed_scaling_factor=1.0), dict(norm_topk_prob=False)]
NEMOTRON: Config = dict(
    BASE,
    **SIGMOID_EXPERTS,
    model_type="nemotron_h",
    hidden_size=80,
    head_dim=32,
    intermediate_size=24,
    mamba_num_heads=6,
    mamba_head_dim=16,
    ssm_state_size=16,
    n_groups=3,
    conv_kernel=4,
    chunk_size=32,
    expand=2,
    mamba_hidden_act="silu",
    mlp_hidden_act="relu2",
    moe_shared_expert_intermediate_size=56,
    layer_norm_epsilon=1e-5,
    use_bias=False,
    use_conv_bias=True,
    mlp_bias=False,
    attention_bias=False,
    rope_theta=10000,
    partial_rotary_factor=1.0,  # as published, though there is no rope
)
GLM: Config = dict(
    BASE,
    **SIGMOID_EXPERTS,
    num_key_value_heads=3,
    intermediate_size=88,
    hidden_act="silu",
    rms_norm_eps=1e-5,
    num_hidden_layers=3,
    first_k_dense_replace=1,
    topk_method="noaux_tc",
    attention_bias=False,
    q_lora_rank=40,
    kv_lora_rank=64,
)
GLM4_LITE: Config = dict(
    GLM,
    model_type="glm4_moe_lite",
    qk_nope_head_dim=48,
    qk_rope_head_dim=16,
    v_head_dim=64,
    routed_scaling_factor=1.8,
    partial_rotary_factor=1.0,
    rope_theta=1000.0,
    rope_scaling=None,
)
KDA: Config = dict(
    num_heads=3, head_dim=32, short_conv_kernel_size=4, gate_lower_bound=-5.0, kda_layers=[0, 1], full_attn_layers=[2]
)
GLM5: Config = dict(
    GLM,
    model_type="glm5_next_text",
    layer_types=[LINEAR, LINEAR, "deepseek_sparse_attention"],
    mlp_layer_types=["dense", "dense", "sparse"],
    first_k_dense_replace=2,
    scoring_func="sigmoid",
    swiglu_limit=1.0,
    linear_attn_config=KDA,
    mla_use_nope=True,
    head_dim=0,
    qk_rope_head_dim=0,
    qk_nope_head_dim=32,
    v_head_dim=32,
    indexer_types=["full"] * 3,
    index_n_heads=16,
    index_head_dim=32,
    index_topk=8,
    index_kpool=4,
    index_kpool_compress=True,
    index_kpool_always_select_tail=True,
    mhc=True,
    hc_mult=4,
    hc_eps=1e-6,
    hc_sinkhorn_iters=20,
)

# Beyond original_max_position_embeddings, transformers' two ways disagree, and engines choose the factors by the
# length or by the context. Here every rule takes the short ones, at any context up to 8192.
LONGROPE: Config = dict(
    type="longrope", short_factor=[1 + i / 2 for i in range(12)], long_factor=[2.0 + 3 * i for i in range(12)]
)
PHI3: Config = dict(
    BASE,
    model_type="phi3",
    hidden_size=96,
    intermediate_size=136,
    hidden_act="silu",
    rms_norm_eps=1e-5,
    num_hidden_layers=3,
    partial_rotary_factor=0.75,
    rope_theta=1000.0,
    rope_scaling=LONGROPE,
    sliding_window=262144,
    max_position_embeddings=262144,
    original_max_position_embeddings=8192,
    tie_word_embeddings=True,
)
LFM2: Config = dict(
    BASE,
    model_type="lfm2",
    hidden_size=96,
    num_hidden_layers=4,
    full_attn_idxs=[2],
    conv_L_cache=3,
    conv_bias=False,
    block_ff_dim=130,
    block_auto_adjust_ff_dim=True,
    block_ffn_dim_multiplier=1.0,
    block_multiple_of=24,
    norm_eps=1e-5,
    rope_theta=1000.0,
)
SCALED_YARN: Config = dict(
    YARN,
    type="yarn",
    rope_theta=1000.0,
    factor=16.0,
    original_max_position_embeddings=48,
    mscale=1.0,
    mscale_all_dim=1.0,
    llama_4_scaling_beta=0.4,
)
MINISTRAL3: Config = dict(
    BASE,
    model_type="ministral3",
    hidden_size=80,
    intermediate_size=136,
    hidden_act="silu",
    rms_norm_eps=1e-5,
    num_hidden_layers=2,
    head_dim=32,
    max_position_embeddings=768,
    sliding_window=None,
    rope_parameters=SCALED_YARN,
    tie_word_embeddings=False,
)
MISTRAL3_WRAPPER: Config = dict(
    model_type="mistral3",
    image_token_index=2,
    spatial_merge_size=2,
    tie_word_embeddings=False,
    vision_config=dict(TOWER, model_type="pixtral", head_dim=8, image_size=8),
)
MULTIPLIERS: Config = dict(
    embedding_multiplier=2.5,
    lm_head_multiplier=0.4,
    key_multiplier=0.7,
    attention_in_multiplier=1.4,
    attention_out_multiplier=1.3,
    ssm_in_multiplier=1.5,
    ssm_out_multiplier=0.6,
    mlp_multipliers=[1.6, 0.7],
    ssm_multipliers=[0.7, 1.3, 0.5, 1.6, 0.3],
)
FALCON_H1: Config = dict(
    BASE,
    **MULTIPLIERS,
    model_type="falcon_h1",
    intermediate_size=72,
    num_hidden_layers=2,
    head_dim=32,
    rope_theta=1000.0,
    rope_scaling=None,
    attn_layer_indices=None,
    mamba_use_mlp=True,
    mlp_expansion_factor=8,
    mamba_d_ssm=64,
    mamba_n_heads=4,
    mamba_d_head=16,
    mamba_d_state=16,
    mamba_n_groups=2,
    mamba_expand=2,
    mamba_chunk_size=32,
    mamba_rms_norm=True,
    mamba_norm_before_gate=False,
)
DENSE: Config = dict(BASE, intermediate_size=72, num_hidden_layers=2, rope_theta=1000.0, rope_scaling=None)
SMOLLM3: Config = dict(
    DENSE,
    model_type="smollm3",
    num_hidden_layers=3,
    no_rope_layers=[1, 0, 1],
    no_rope_layer_interval=2,
    layer_types=[FULL] * 3,
    use_sliding_window=False,
    sliding_window=None,
    max_window_layers=28,
)
GRANITE_MULTIPLIERS: Config = dict(
    embedding_multiplier=2.0, attention_multiplier=0.4, residual_multiplier=0.6, logits_scaling=3.0
)
GRANITE: Config = dict(DENSE, **GRANITE_MULTIPLIERS, model_type="granite", tie_word_embeddings=True)
OLMO2: Config = dict(DENSE, model_type="olmo2", num_attention_heads=4, num_key_value_heads=2, rms_norm_eps=1e-6)
OLMO3: Config = dict(
    OLMO2,
    model_type="olmo3",
    layer_types=[SLIDING, FULL],
    sliding_window=19,
    rope_theta=500000,
    rope_scaling=dict(YARN, attention_factor=1.3),
)
