"""The cases with experts."""

from __future__ import annotations

import sparse_layouts as layouts
import torch
from adapter_layouts import orient_as_peft_0_18, spell_as_v4_checkpoint
from case import Case
from families import Config
from formats import WHOLE, Floats, Integers, compressed_int, fp8, mixed, modelopt, modelopt_nvfp4

CLEAR = 0.05
STACKED = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
SHARED = [f"shared_experts.{part}_proj" for part in ("gate", "up", "down")]
LATENT = ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj"]
COMPRESSOR = ["compressor.kv_proj", "compressor.gate_proj"]
INDEXER = [f"compressor.indexer.{part}_proj" for part in ("kv", "gate", "q_b", "scorer.weights")]
V4_ADAPTER: Config = dict(
    r=2, lora_alpha=3, target_modules=[*COMPRESSOR, *INDEXER, "o_a_proj", *SHARED], dtype=torch.bfloat16
)

SPARSE_CASES: dict[str, Case] = {
    **{name: Case("moe", name) for name in ("mixtral", "qwen3-moe", "gpt-oss", "granite-hybrid-moe", "deepseek-v3")},
    "deepseek-v2": Case("moe", "deepseek-v2", published_config=True, margin=CLEAR),
    "deepseek-v2-renormalized": Case(
        "moe",
        "deepseek-v2",
        dict(num_hidden_layers=1, first_k_dense_replace=0, norm_topk_prob=True),
        published_config=True,
        margin=CLEAR,
    ),
    "deepseek-v3-wide": Case(
        "moe",
        "deepseek-v3",
        dict(
            hidden_size=36,
            num_hidden_layers=1,
            first_k_dense_replace=0,
            num_nextn_predict_layers=1,
            num_attention_heads=18,
            num_key_value_heads=18,
            q_lora_rank=20,
            kv_lora_rank=512,
            qk_rope_head_dim=64,
            qk_nope_head_dim=8,
            v_head_dim=6,
            rope_interleave=False,
            attention_bias=True,
            moe_intermediate_size=10,
            n_routed_experts=70,
            n_group=7,
            topk_group=3,
            num_experts_per_tok=6,
            norm_topk_prob=False,
            routed_scaling_factor=0.5,
        ),
        length=170,
        late_edits=(layouts.add_prediction_layer,),
        margin=CLEAR,
    ),
    "stacked-moe": Case(
        "moe",
        "qwen3-moe",
        dict(hidden_size=42, moe_intermediate_size=27, num_experts=7, head_dim=24, mlp_only_layers=[]),
        dtype=torch.float16,
        stacked=True,
        margin=CLEAR,
    ),
    "mxfp4-gpt-oss": Case("moe", "gpt-oss", layout=layouts.quantize_gpt_oss),
    "compressed-int4-moe": Case("moe", "mixtral", dict(intermediate_size=64), layout=compressed_int(Integers(4, 32))),
    "compressed-int8-moe": Case(
        "moe",
        "mixtral",
        dict(hidden_size=72, intermediate_size=42, head_dim=32, num_local_experts=5),
        edits=(layouts.name_block_mlp,),
        layout=compressed_int(Integers(8, 32, False)),
        margin=CLEAR,
    ),
    "modelopt-nvfp4-moe": Case(
        "moe",
        "mixtral",
        dict(intermediate_size=48, num_hidden_layers=1),
        layout=mixed(
            {
                **{
                    f"model.layers.0.self_attn.{name}_proj": modelopt(Floats(WHOLE, WHOLE, input_scale=0.1))
                    for name in "qkv"
                },
                "model.layers.0.self_attn.o_proj": None,
                "model.layers.0.block_sparse_moe.experts": modelopt_nvfp4(),
            }
        ),
        margin=CLEAR,
    ),
    "gptq-moe-act-order": Case(
        "moe",
        "qwen3-moe",
        dict(
            hidden_size=96,
            intermediate_size=40,
            moe_intermediate_size=72,
            num_hidden_layers=4,
            decoder_sparse_step=2,
            mlp_only_layers=[],
            num_experts=5,
            num_experts_per_tok=2,
            norm_topk_prob=False,
            rope_theta=1000.0,
        ),
        published_config=True,
        layout=layouts.gptq_by_expert(Integers(4, 32, False, "shuffled"), agreeing_layer=1),
        margin=CLEAR,
    ),
    "fp8-block-moe": Case(
        "moe",
        "deepseek-v3",
        dict(moe_intermediate_size=160, n_routed_experts=4, n_group=1, topk_group=1, num_experts_per_tok=2),
        layout=fp8(Floats(128, 128)),
    ),
    "fp8-static-moe": Case(
        "moe",
        "mixtral",
        dict(hidden_size=80, intermediate_size=56, head_dim=32, num_hidden_layers=1, num_local_experts=5),
        layout=layouts.quantize_static_fp8,
        margin=4 * CLEAR,  # for FP8 activations
    ),
    "lora-experts": Case(
        "moe",
        "deepseek-v3",
        dict(  # gate_up_proj is square, so that only peft_version tells its orientation
            hidden_size=40,
            moe_intermediate_size=20,
            first_k_dense_replace=0,
            q_lora_rank=24,
            kv_lora_rank=40,
            qk_nope_head_dim=12,
            qk_rope_head_dim=8,
            v_head_dim=20,
            n_routed_experts=6,
            n_group=3,
            routed_scaling_factor=1.5,
        ),
        margin=CLEAR,
        adapters=dict(
            stacked=dict(r=4, lora_alpha=12, target_modules=[], target_parameters=STACKED),
            patterns=dict(
                r=2,
                lora_alpha=4,
                use_rslora=True,
                target_modules=[],
                target_parameters=["mlp.experts.down_proj", "mlp.gate.weight"],
                rank_pattern={"layers.1.mlp.experts.down_proj": 5},
                alpha_pattern={"experts.down_proj": 8},
            ),
            modules=dict(r=4, lora_alpha=6, target_modules=[*LATENT, *SHARED]),
            peft_0_18=dict(r=3, lora_alpha=9, target_modules=[], target_parameters=STACKED),
        ),
        adapter_edits=dict(peft_0_18=orient_as_peft_0_18),
    ),
    "lora-gpt-oss": Case(
        "moe",
        "gpt-oss",
        dict(hidden_size=96, intermediate_size=96, num_local_experts=5, num_experts_per_tok=2),
        layout=layouts.quantize_gpt_oss,
        margin=CLEAR,
        adapters=dict(
            stacked=dict(
                r=3, lora_alpha=1.5, alpha_pattern={"gate_up_proj": 36}, target_modules=[], target_parameters=STACKED
            ),
        ),
    ),
    "deepseek-v4": Case("v4", "deepseek-v4", edits=(layouts.name_as_v4,)),
    "lora-deepseek-v4": Case(
        "v4",
        "deepseek-v4",
        edits=(layouts.name_as_v4,),
        adapters=dict(
            compressor=dict(r=4, lora_alpha=12, target_modules=r".*\.compressor\.(kv|gate)_proj"),
            grouped=dict(r=4, lora_alpha=8, target_modules=["o_a_proj"]),
        ),
    ),
    "deepseek-v4-published": Case(
        "v4",
        "deepseek-v4-published",
        length=290,
        dtype=torch.float32,
        edits=(layouts.name_as_v4,),
        late_edits=(layouts.add_v4_prediction_layer,),
        published_config=True,
        layout=layouts.quantize_v4,
        margin=0.08,
        adapters=dict(tuned=V4_ADAPTER, respelled=V4_ADAPTER),
        adapter_edits=dict(respelled=spell_as_v4_checkpoint),
    ),
}
