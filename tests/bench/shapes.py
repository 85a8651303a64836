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


def write_config(folder: Path, config: dict[str, Any] = BAMBA_9B, /, **changes: object) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder / "config.json"
