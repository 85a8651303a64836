"""Rewrites a saved adapter into other forms that mean the same."""

from __future__ import annotations

import json
from pathlib import Path

from families import Config
from safetensors.torch import load_file, save_file

WEIGHTS = "adapter_model.safetensors"
CONFIG = "adapter_config.json"

V4_SPELLINGS = {  # applied in order
    "model.model.layers": "model.layers",
    "self_attn": "attn",
    "mlp": "ffn",
    "compressor.indexer.q_b_proj": "indexer.wq_b",
    "compressor.indexer.scorer": "indexer",
    "compressor.indexer": "indexer.compressor",
    "shared_experts.gate_proj": "shared_experts.w1",
    "shared_experts.down_proj": "shared_experts.w2",
    "shared_experts.up_proj": "shared_experts.w3",
    "o_a_proj": "wo_a",
    "kv_proj": "wkv",
    "gate_proj": "wgate",
}


def write_config(folder: Path, config: Config) -> None:
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n")


def spell_as_v4_checkpoint(folder: Path) -> None:
    """Each module under the name that it has in the checkpoint."""

    def spelled(name: str) -> str:
        for theirs, published in V4_SPELLINGS.items():
            name = name.replace(theirs, published)
        return name

    tensors = {spelled(name): tensor for name, tensor in load_file(folder / WEIGHTS).items()}
    save_file(tensors, folder / WEIGHTS, {"format": "pt"})
    config = json.loads((folder / CONFIG).read_text())
    write_config(folder, config | dict(target_modules=sorted(map(spelled, config["target_modules"]))))


def orient_as_peft_0_18(folder: Path) -> None:
    """Each expert's A becomes its B transposed, and the reverse. The adapter holds only stacked experts."""
    config = json.loads((folder / CONFIG).read_text())
    tensors, rank = load_file(folder / WEIGHTS), config["r"]
    for a_name in [name for name in tensors if ".lora_A." in name]:
        b_name = a_name.replace(".lora_A.", ".lora_B.")
        a = tensors[a_name].unflatten(0, (-1, rank))  # [experts, rank, inputs]
        b = tensors[b_name].unflatten(1, (rank, -1))  # [outputs, rank, experts]
        tensors[a_name] = b.permute(2, 1, 0).flatten(0, 1).contiguous()
        tensors[b_name] = a.permute(2, 1, 0).flatten(1).contiguous()
    save_file(tensors, folder / WEIGHTS, {"format": "pt"})
    write_config(folder, config | dict(peft_version="0.18.0"))
