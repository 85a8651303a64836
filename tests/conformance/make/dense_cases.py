"""The cases without experts."""

from __future__ import annotations

from typing import Any

import checkpoints
import torch
from case import Case
from families import Config
from formats import (
    WHOLE,
    Floats,
    Format,
    Integers,
    awq,
    compressed_fp8,
    compressed_int,
    compressed_mxfp4,
    compressed_nvfp4,
    fp8,
    gptq,
    mixed,
)


def quantized(family: str, layout: Format, **changes: Any) -> Case:
    return Case("quant", family, changes, layout=layout)


YARN: Config = dict(rope_type="yarn", rope_theta=1000.0, factor=32.0, original_max_position_embeddings=64)
ONE_HEAD: Config = dict(
    num_attention_heads=1, intermediate_size=16, mamba_expand=1, num_hidden_layers=1, layers_block_type=["hybrid"]
)
WIDE: Config = dict(hidden_size=256, intermediate_size=128, num_hidden_layers=1, head_dim=64)
SQUARE: Config = dict(intermediate_size=128, tie_word_embeddings=False)
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
MLP = ["gate_proj", "up_proj", "down_proj"]

DENSE_CASES: dict[str, Case] = {
    **{name: Case("dense", name) for name in ("mistral", "qwen2", "qwen3", "gpt2", "bloom")},
    **{name: Case("hybrid", name) for name in ("zamba2", "zamba2-two-blocks", "nemotron-h", "granite-hybrid")},
    "zamba2-legacy": Case("hybrid", "zamba2", legacy={}),
    "nemotron-h-legacy": Case(
        "hybrid",
        "nemotron-h",
        legacy=dict(layers_block_type=None, mtp_layers_block_type=None, hybrid_override_pattern="M-*M-"),
    ),
    "qwen2-window-yarn": Case(
        "dense",
        "qwen2",
        dict(
            hidden_size=40,
            intermediate_size=56,
            num_hidden_layers=3,
            use_sliding_window=True,
            sliding_window=200,
            max_window_layers=1,
            rope_parameters=YARN,
        ),
        length=1100,
        legacy=dict(layer_types=None),
    ),
    "qwen3-yarn-options": Case(
        "dense",
        "qwen3",
        dict(
            hidden_size=36,
            intermediate_size=48,
            head_dim=24,
            attention_bias=True,
            use_sliding_window=True,
            sliding_window=3,
            layer_types=["sliding_attention", "full_attention"],
            rope_parameters=dict(YARN, mscale=2.0, mscale_all_dim=0.5, beta_fast=4.0, beta_slow=0.5, truncate=False),
        ),
    ),
    "gpt2-published": Case(
        "dense",
        "gpt2",
        dict(n_embd=35, n_head=5, n_inner=None, scale_attn_weights=False, scale_attn_by_inverse_layer_idx=True),
        length=128,
        dtype=torch.float32,
        edits=(checkpoints.add_masks, checkpoints.drop_prefix),
    ),
    "bloom-six-heads": Case(
        "dense",
        "bloom",
        dict(hidden_size=42, n_head=6, n_layer=2, apply_residual_connection_post_layernorm=True),
        length=300,
        dtype=torch.float16,
        edits=(checkpoints.drop_prefix,),
    ),
    "zamba2-repeated": Case(
        "hybrid",
        "zamba2",
        dict(
            hidden_size=35,
            intermediate_size=40,
            num_attention_heads=5,
            n_mamba_heads=2,
            add_bias_linear=True,
            time_step_min=0.3,
            time_step_max=0.5,
        ),
        config_edits=dict(time_step_limit=[0.3, 1e6]),
        edits=(checkpoints.repeat_shared_block,),
        piece=2,
    ),
    "zamba2-head-160": Case(
        "hybrid",
        "zamba2",
        dict(
            hidden_size=80,
            intermediate_size=32,
            num_attention_heads=1,
            num_hidden_layers=1,
            layers_block_type=["hybrid"],
        ),
    ),
    "zamba2-head-128": Case("hybrid", "zamba2", dict(ONE_HEAD, hidden_size=64), length=150),
    "zamba2-head-224": Case("hybrid", "zamba2", dict(ONE_HEAD, hidden_size=112), length=150),
    "zamba2-three-blocks": Case(  # layers 0 and 4 share one, which their indices would not tell
        "hybrid",
        "zamba2",
        dict(
            hidden_size=32,
            mamba_expand=1,
            adapter_rank=4,
            intermediate_size=16,
            num_hidden_layers=5,
            num_mem_blocks=3,
            layers_block_type=["hybrid", "mamba", "hybrid", "hybrid", "hybrid"],
            rope_parameters=dict(YARN, attention_factor=0.7),  # sharper attention would magnify rounding
            use_conv_bias=False,  # which transformers ignores
        ),
        legacy={},
    ),
    "nemotron-h-biases": Case(
        "hybrid",
        "nemotron-h",
        dict(
            hidden_size=32,
            use_bias=True,
            mlp_bias=True,
            use_conv_bias=False,
            time_step_min=0.3,
            time_step_max=0.5,
            time_step_limit=(0.3, float("inf")),
        ),
        piece=2,
    ),
    "granite-rope": Case(
        "hybrid",
        "granite-hybrid",
        dict(
            hidden_size=32,
            mamba_d_head=16,
            position_embedding_type="rope",
            attention_bias=True,
            mamba_proj_bias=True,
            rope_parameters=dict(YARN, attention_factor=1.5),
        ),
    ),
    "llama": Case("dense", "llama"),
    "llama-legacy": Case("dense", "llama", legacy=dict(head_dim=None)),
    "llama-narrow-f32": Case(
        "dense",
        "llama",
        dict(
            hidden_size=30,
            intermediate_size=45,
            num_attention_heads=3,
            num_key_value_heads=3,
            hidden_act="gelu",
            attention_bias=True,
            mlp_bias=True,
            tie_word_embeddings=False,
            rope_parameters=None,
            rms_norm_eps=0.02,
        ),
        dtype=torch.float32,
        edits=(checkpoints.add_frequencies,),
        legacy=dict(head_dim=None, num_key_value_heads=None, rope_theta=None),
    ),
    "llama-linear-f16": Case(
        "dense",
        "llama",
        dict(
            hidden_size=54,
            intermediate_size=100,
            num_attention_heads=6,
            num_key_value_heads=2,
            head_dim=40,
            hidden_act="gelu_pytorch_tanh",
            rope_parameters=dict(rope_type="linear", rope_theta=300.0, factor=3.0),
        ),
        length=333,
        dtype=torch.float16,
        edits=(checkpoints.store_head_twice,),
    ),
    "llama-head-256-mixed": Case(
        "dense",
        "llama",
        dict(hidden_size=24, intermediate_size=72, head_dim=256, hidden_act="relu2"),
        length=150,
        dtype=torch.float32,
        edits=(checkpoints.store_head_only, checkpoints.mix_dtypes),
        legacy=dict(rope_scaling=dict(type="linear", factor=2.0)),
    ),
    "mamba2": Case("hybrid", "mamba2"),
    "mamba2-odd-groups": Case(
        "hybrid",
        "mamba2",
        dict(
            hidden_size=21,
            num_heads=6,
            head_dim=7,
            state_size=5,
            n_groups=3,
            conv_kernel=2,
            hidden_act="relu",
            use_bias=True,
            use_conv_bias=False,
            time_step_limit=(0.2, 0.5),
            tie_word_embeddings=True,
        ),
        length=150,
        piece=2,  # transformers' step for one token forgets time_step_limit
    ),
    "mamba2-state-256-f16": Case(
        "hybrid",
        "mamba2",
        dict(hidden_size=40, expand=4, num_heads=2, head_dim=80, state_size=256, conv_kernel=7, hidden_act="swish"),
        length=150,
        dtype=torch.float16,
        legacy={},
    ),
    "bamba": Case("hybrid", "bamba"),
    "bamba-long": Case("hybrid", "bamba", dict(mamba_d_state=128, mamba_d_head=64, mamba_n_heads=2), length=700),
    "bamba-yarn": Case(  # over half of each head
        "hybrid",
        "bamba",
        dict(
            hidden_size=32,
            intermediate_size=16,
            num_hidden_layers=2,
            mamba_d_head=16,
            head_dim=32,
            rope_parameters=dict(YARN, partial_rotary_factor=0.5),
        ),
        legacy={},
    ),
    "bamba-legacy": Case(
        "hybrid",
        "bamba",
        dict(
            hidden_size=35,
            intermediate_size=52,
            num_attention_heads=5,
            head_dim=100,
            attn_layer_indices=[0, 2],
            mamba_expand=4,
            mamba_n_heads=4,
            mamba_d_head=35,
            mamba_n_groups=2,
            mamba_d_state=20,
            mamba_d_conv=3,
            hidden_act="gelu_new",
            attention_bias=True,
            mlp_bias=True,
            mamba_proj_bias=True,
            tie_word_embeddings=True,
            rope_parameters=dict(rope_type="default", rope_theta=700.0),
        ),
        length=150,
        legacy=dict(mamba_d_head="auto"),
    ),
    "mamba2-groups": Case("corrected", "mamba2", dict(num_heads=8, head_dim=16, n_groups=4)),
    "bamba-groups": Case("corrected", "bamba", dict(mamba_n_groups=4)),
    "granite-groups": Case("corrected", "granite-hybrid", dict(hidden_size=32, mamba_d_head=16, mamba_n_groups=2)),
    "zamba2-long-context": Case("corrected", "zamba2", dict(use_long_context=True)),
    "mistral-layer-types": Case(
        "corrected",
        "mistral",
        dict(head_dim=32),
        config_edits=dict(layer_types=["full_attention", "sliding_attention"]),
    ),
    "yarn-top-level-length": Case(
        "corrected",
        "llama",
        config_edits=dict(
            original_max_position_embeddings=32, rope_parameters=dict(rope_type="yarn", factor=8.0, rope_theta=10000.0)
        ),
    ),
    "gptq-int4-g128": quantized("llama", gptq(Integers(4, 128)), **WIDE),
    "gptq-int4-act-order": quantized("llama", gptq(Integers(4, 32, False, "shuffled")), **SQUARE),
    "gptq-v2-int4": quantized("qwen2", gptq(Integers(4, 64, False), v2=True), **SQUARE),
    "gptq-int8-channel": quantized("llama", gptq(Integers(8, WHOLE))),
    "gptq-int2-g16": quantized("llama", gptq(Integers(2, 16, False)), **SQUARE, num_hidden_layers=1),
    "gptq-int3-act-order": quantized("llama", gptq(Integers(3, 32, False, "shuffled")), **SQUARE, num_hidden_layers=1),
    "gptq-gpt2": quantized("gpt2", gptq(Integers(4, 32, False, "shuffled")), n_layer=1, n_positions=80),
    "awq-int4": quantized("qwen2", awq(Integers(4, 64, False)), **SQUARE),
    "awq-bloom": quantized("bloom", awq(Integers(4, 32, False))),
    "compressed-int4-bamba": quantized("bamba", compressed_int(Integers(4, 32, False, "shuffled"))),
    "compressed-int8-zamba2": quantized(
        "zamba2",
        compressed_int(Integers(8, 32)),
        hidden_size=32,
        intermediate_size=40,
        num_hidden_layers=2,
        layers_block_type=["hybrid", "hybrid"],
    ),
    "compressed-fp4": quantized(
        "llama",
        mixed(
            {
                "model.layers.0.self_attn.o_proj": compressed_fp8(Floats(1, WHOLE, torch.bfloat16)),
                "model.layers.0.self_attn": compressed_mxfp4(),
                "model.layers.0.mlp": compressed_nvfp4(),
            }
        ),
        **SQUARE,
        num_hidden_layers=1,
    ),
    "fp8-tensor": quantized("llama", fp8(Floats(WHOLE, WHOLE, input_scale=32 / 448))),
    "fp8-channel-bamba": quantized("bamba", compressed_fp8(Floats(1, WHOLE, torch.bfloat16))),
    "fp8-block-ragged": quantized("qwen3", fp8(Floats(128, 128)), **dict(WIDE, hidden_size=160, intermediate_size=288)),
    "lora-bamba": Case(
        "lora",
        "bamba",
        adapters=dict(
            attention=dict(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"]),
            everything=dict(r=4, lora_alpha=4, target_modules=[*ATTENTION, *MLP, "in_proj", "embed_tokens", "lm_head"]),
        ),
    ),
    "lora-scaling": Case(
        "lora",
        "llama",
        adapters=dict(
            rslora=dict(r=16, lora_alpha=4, use_rslora=True, target_modules=r".*\.(k|up)_proj"),
            patterns=dict(
                r=4,
                lora_alpha=4,
                target_modules=ATTENTION,
                rank_pattern={"v_proj": 12},
                alpha_pattern={"layers.1.self_attn.v_proj": 30},
            ),
            dora=dict(r=4, lora_alpha=8, use_dora=True, target_modules=["q_proj", "down_proj"]),
            tied_head=dict(r=4, lora_alpha=16, target_modules=["lm_head"]),
        ),
    ),
    "lora-new-tokens": Case(
        "lora",
        "mistral",
        adapters=dict(
            grown=dict(target_modules=["o_proj"], modules_to_save=["embed_tokens", "lm_head"], added_tokens=5),
        ),
    ),
    "lora-on-gptq": Case(
        "lora",
        "llama",
        SQUARE,
        layout=gptq(Integers(4, 32, True, "shuffled")),
        adapters=dict(
            tuned=dict(target_modules=[*ATTENTION, "gate_proj", "down_proj"]),
        ),
    ),
}
