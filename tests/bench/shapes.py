"""Published models' dimensions, for builds with --synthetic-weights."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

LLAMA_8B: dict[str, Any] = dict(
    model_type="llama",
    vocab_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=131072,
)
BAMBA_9B: dict[str, Any] = LLAMA_8B | dict(
    model_type="bamba",
    attn_layer_indices=[9, 18, 27],
    mamba_n_heads=128,
    mamba_d_head=64,
    mamba_d_state=128,
)
QWEN_30B: dict[str, Any] = dict(
    model_type="qwen3_moe",
    vocab_size=151936,
    hidden_size=2048,
    intermediate_size=6144,
    moe_intermediate_size=768,
    num_experts=128,
    num_experts_per_tok=8,
    norm_topk_prob=True,
    num_hidden_layers=48,
    num_attention_heads=32,
    num_key_value_heads=4,
    head_dim=128,
    max_position_embeddings=40960,
)
NEMOTRON_56B: dict[str, Any] = dict(
    model_type="nemotron_h",
    vocab_size=131072,
    hidden_size=8192,
    intermediate_size=32768,
    num_hidden_layers=118,
    hybrid_override_pattern="M-M-M-M*-" + "M-M-M-M-M*-" * 9 + "M-" * 5,
    num_attention_heads=64,
    num_key_value_heads=8,
    attention_head_dim=128,
    mamba_num_heads=256,
    mamba_head_dim=64,
    ssm_state_size=256,
    n_groups=8,
    max_position_embeddings=8192,
)
DEEPSEEK_V4_FLASH: dict[str, Any] = dict(
    model_type="deepseek_v4",
    vocab_size=129280,
    hidden_size=4096,
    moe_intermediate_size=2048,
    n_routed_experts=256,
    num_experts_per_tok=6,
    num_hidden_layers=43,
    num_hash_layers=3,
    compress_ratios=[0, 0] + [4, 128] * 20 + [4, 0],
    num_attention_heads=64,
    head_dim=512,
    qk_rope_head_dim=64,
    q_lora_rank=1024,
    o_groups=8,
    o_lora_rank=1024,
    index_n_heads=64,
    index_head_dim=128,
    index_topk=512,
    sliding_window=128,
    max_position_embeddings=1048576,
    expert_dtype="fp4",
    quantization_config=dict(quant_method="fp8", activation_scheme="dynamic", weight_block_size=[128, 128]),
)


def write_config(folder: Path, config: dict[str, Any] = BAMBA_9B, /, **changes: object) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder / "config.json"
