"""The cases of the families of 2025 and 2026: each one's config, and the changes to it that its logits must show."""

from __future__ import annotations

from typing import Any

from case import Case
from families import Config
from modern_configs import (
    FALCON_H1,
    GEMMA2,
    GEMMA3,
    GEMMA4,
    GEMMA4_PER_LAYER,
    GEMMA4_SWITCHES,
    GEMMA4_TOWER,
    GEMMA4_WRAPPER,
    GLM4_LITE,
    GLM5,
    GRANITE,
    GRANITE_MULTIPLIERS,
    KDA,
    LFM2,
    LONGROPE,
    MINISTRAL3,
    MISTRAL3_WRAPPER,
    MUSE,
    MUSE_WRAPPER,
    NEMOTRON,
    OLMO2,
    OLMO3,
    PHI3,
    QWEN3_NEXT,
    QWEN4,
    QWEN35,
    QWEN35_MOE,
    SCALED_YARN,
    SHARED_KV,
    SIGMOID_SWITCHES,
    SMOLLM3,
    TOWER,
    glm_predictor,
    mrope,
    qwen_predictor,
    qwen_wrapper,
)
from published import add_unused, nest_vision_tower


def modern(architecture: str, text: Config, wrapper: Config | None = None, **options: Any) -> Case:
    return Case("modern", text, architecture=architecture, wrapper=wrapper, **options)


MODERN_CASES: dict[str, Case] = {
    "qwen3.5": modern(
        "Qwen3_5ForConditionalGeneration",
        QWEN35,
        qwen_wrapper("qwen3_5", 80),
        late_edits=(add_unused(qwen_predictor(80)),),
        length=210,
        switches=[dict(rope_parameters=mrope(11, 11, 10, partial_rotary_factor=1.0))],
    ),
    "qwen3.5-moe": modern(
        "Qwen3_5MoeForConditionalGeneration",
        QWEN35_MOE,
        qwen_wrapper("qwen3_5_moe", 48),
        late_edits=(add_unused(qwen_predictor(48)),),
        stacked=True,
        length=150,
        switches=[dict(num_experts_per_tok=2), dict(rope_parameters=mrope(22, 21, 21, partial_rotary_factor=0.5))],
    ),
    "qwen3-next": modern(
        "Qwen3NextForCausalLM",
        QWEN3_NEXT,
        late_edits=(add_unused(qwen_predictor(48)),),
        length=140,
        switches=[dict(num_experts_per_tok=2), dict(partial_rotary_factor=1.0)],
    ),
    "qwen4-exp": modern(
        "Qwen4ExpForConditionalGeneration",
        QWEN4,
        qwen_wrapper("qwen4_exp", 48),
        stacked=True,
        late_edits=(add_unused({"mtp.pre_fc_norm_embedding.weight": (48,)}),),
        switches=[dict(indexer_budget=2048), dict(indexer_compress_ratio=2), dict(output_gate_type="silu")],
    ),
    "gemma2": modern(
        "Gemma2ForCausalLM",
        GEMMA2,
        switches=[
            dict(attn_logit_softcapping=None),
            dict(final_logit_softcapping=None),
            dict(query_pre_attn_scalar=32),
            dict(sliding_window=2048),
        ],
    ),
    "gemma3": modern(
        "Gemma3ForConditionalGeneration",
        GEMMA3,
        dict(
            model_type="gemma3",
            mm_tokens_per_image=4,
            vision_config=dict(TOWER, model_type="siglip_vision_model", image_size=8, vision_use_head=False),
        ),
        late_edits=(nest_vision_tower,),
        switches=[
            dict(rope_scaling=None),
            dict(rope_local_base_freq=1e6),
            dict(query_pre_attn_scalar=32),
            dict(sliding_window=20),
            dict(sliding_window_pattern=7),
        ],
    ),
    "gemma4-unified": modern(
        "Gemma4UnifiedForConditionalGeneration",
        dict(GEMMA4, model_type="gemma4_unified_text", global_head_dim=512),
        dict(
            model_type="gemma4_unified",
            tie_word_embeddings=True,
            audio_config=dict(model_type="gemma4_unified_audio", audio_embed_dim=8),
            vision_config=dict(
                model_type="gemma4_unified_vision", patch_size=1, mm_embed_dim=8, mm_posemb_size=4, output_proj_dims=8
            ),
        ),
        switches=GEMMA4_SWITCHES,
    ),
    "gemma4-per-layer": modern(
        "Gemma4ForConditionalGeneration",
        GEMMA4_PER_LAYER,
        dict(
            GEMMA4_WRAPPER,
            vision_config=dict(GEMMA4_TOWER, use_clipped_linears=True),
            audio_config=dict(
                model_type="gemma4_audio",
                hidden_size=8,
                num_hidden_layers=1,
                num_attention_heads=1,
                subsampling_conv_channels=[8, 4],
                output_proj_dims=8,
            ),
        ),
        late_edits=(add_unused(SHARED_KV),),
        switches=GEMMA4_SWITCHES,
    ),
    "gemma4-moe": modern(
        "Gemma4ForConditionalGeneration",
        dict(
            GEMMA4,
            num_attention_heads=4,
            num_key_value_heads=4,
            num_global_key_value_heads=2,
            enable_moe_block=True,
            num_experts=6,
            top_k_experts=4,
            moe_intermediate_size=24,
        ),
        GEMMA4_WRAPPER,
        switches=[*GEMMA4_SWITCHES, dict(top_k_experts=2), dict(enable_moe_block=False)],
    ),
    "muse-glimmer": modern(
        "MuseGlimmerForConditionalGeneration",
        MUSE,
        MUSE_WRAPPER,
        switches=[
            dict(layer_rope_theta=[500.0] * 4),
            dict(qk_scale_factor=1.0),
            dict(post_norm_eps=1e-5),
            dict(output_multiplier=1.0),
            dict(final_logit_softcapping=1000.0),
            dict(sliding_window=22),
        ],
    ),
    "nemotron-h-moe": modern(
        "NemotronHForCausalLM",
        dict(
            NEMOTRON,
            num_hidden_layers=5,
            hybrid_override_pattern="MEM*E",
            moe_latent_size=40,
            mtp_hybrid_override_pattern="*E",
        ),
        late_edits=(add_unused({"mtp.layers.0.eh_proj.weight": (80, 160), "mtp.layers.0.enorm.weight": (80,)}),),
        switches=SIGMOID_SWITCHES,
    ),
    "glm4-moe-lite": modern(
        "Glm4MoeLiteForCausalLM",
        GLM4_LITE,
        late_edits=(add_unused(glm_predictor("model.layers.3", 48)),),
        switches=[*SIGMOID_SWITCHES, dict(rope_interleave=False)],
    ),
    "glm5-next": modern(
        "Glm5NextForConditionalGeneration",
        GLM5,
        dict(
            model_type="glm5_next",
            tie_word_embeddings=False,
            vision_config=dict(
                model_type="glm5_next_vision",
                depth=1,
                hidden_size=8,
                intermediate_size=8,
                num_heads=1,
                patch_size=2,
                image_size=8,
                out_hidden_size=48,
                projection_intermediate_size=8,
            ),
        ),
        late_edits=(add_unused(glm_predictor("model.language_model.layers.3", 48)),),
        switches=[
            *SIGMOID_SWITCHES,
            dict(index_topk=2048),
            dict(index_kpool_always_select_tail=False),
            dict(swiglu_limit=100.0),
            dict(hc_sinkhorn_iters=1),
            dict(linear_attn_config=dict(KDA, gate_lower_bound=-1.0)),
        ],
    ),
    "phi3": modern(
        "Phi3ForCausalLM",
        PHI3,
        switches=[
            dict(rope_scaling=dict(LONGROPE, short_factor=LONGROPE["long_factor"])),
            dict(rope_scaling=dict(LONGROPE, short_factor=[1.0] * 12)),
            dict(max_position_embeddings=8192),
        ],
    ),
    "lfm2": modern("Lfm2ForCausalLM", LFM2, switches=[dict(rope_theta=1e6)]),
    "ministral3": modern(
        "Mistral3ForConditionalGeneration",
        MINISTRAL3,
        MISTRAL3_WRAPPER,
        length=170,
        switches=[
            dict(rope_parameters=dict(SCALED_YARN, **change))
            for change in (dict(llama_4_scaling_beta=0.0), dict(factor=1.0), dict(mscale_all_dim=None))
        ],
    ),
    "falcon-h1": modern(
        "FalconH1ForCausalLM",
        FALCON_H1,
        switches=[
            dict(mamba_norm_before_gate=True),
            dict(key_multiplier=1.0),
            dict(ssm_multipliers=None),
            dict(mlp_multipliers=None),
        ],
    ),
    "smollm3": modern("SmolLM3ForCausalLM", SMOLLM3, switches=[dict(no_rope_layers=[1] * 3)]),
    "granite": modern("GraniteForCausalLM", GRANITE, switches=[{key: 1.0} for key in GRANITE_MULTIPLIERS]),
    "olmo2": modern("Olmo2ForCausalLM", OLMO2, switches=[dict(rope_theta=1e6)]),
    "olmo3": modern("Olmo3ForCausalLM", OLMO3, switches=[dict(sliding_window=20), dict(rope_scaling=None)]),
}
