"""Writes a transformers model as float32 GGUF, for the families and the options that make_pair.py uses."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import torch

Named = tuple[str, torch.Tensor]


def describe_llama(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config.num_key_value_heads)


def describe_bamba(writer: gguf.GGUFWriter, config: Any) -> None:
    layers = range(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv([config.num_key_value_heads * (i in config.attn_layer_indices) for i in layers])
    writer.add_rope_dimension_count(config.hidden_size // config.num_attention_heads // 2)
    writer.add_ssm_conv_kernel(config.mamba_d_conv)
    writer.add_ssm_state_size(config.mamba_d_state)
    writer.add_ssm_group_count(config.mamba_n_groups)
    writer.add_ssm_inner_size(config.mamba_expand * config.hidden_size)
    writer.add_ssm_time_step_rank(config.mamba_n_heads)


def describe_qwen(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim // 4)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
    writer.add_ssm_state_size(config.linear_key_head_dim)
    writer.add_ssm_group_count(config.linear_num_key_heads)
    writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)
    writer.add_ssm_time_step_rank(config.linear_num_value_heads)
    if not hasattr(config, "num_experts"):
        writer.add_feed_forward_length(config.intermediate_size)
        return
    writer.add_expert_count(config.num_experts)
    writer.add_expert_used_count(config.num_experts_per_tok)
    writer.add_expert_feed_forward_length(config.moe_intermediate_size)
    writer.add_expert_shared_feed_forward_length(config.shared_expert_intermediate_size)


def describe_gemma(writer: gguf.GGUFWriter, config: Any) -> None:
    layers = [config.per_layer_config[i] for i in range(config.num_hidden_layers)]
    narrow, wide = layers[0].head_dim, layers[-1].head_dim
    doubled = config.num_kv_shared_layers * config.use_double_wide_mlp
    inner = config.intermediate_size
    writer.add_feed_forward_length([inner] * (len(layers) - doubled) + [2 * inner] * doubled)
    writer.add_head_count_kv([layer.num_key_value_heads for layer in layers])
    writer.add_shared_kv_layers(config.num_kv_shared_layers)
    writer.add_embedding_length_per_layer_input(config.hidden_size_per_layer_input)
    writer.add_sliding_window(config.sliding_window)
    writer.add_sliding_window_pattern([kind == "sliding_attention" for kind in config.layer_types])
    writer.add_final_logit_softcapping(config.final_logit_softcapping)
    writer.add_rope_freq_base(config.rope_parameters["full_attention"]["rope_theta"])
    for add in writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count:
        add(wide)
    for add in writer.add_key_length_swa, writer.add_value_length_swa, writer.add_rope_dimension_count_swa:
        add(narrow)
    writer.add_tensor("rope_freqs.weight", torch.where(torch.arange(wide // 2) < wide // 8, 1, 1e30).numpy())


def convert_plainly(name: str, tensor: torch.Tensor) -> Named:
    return name, tensor


def convert_bamba(name: str, tensor: torch.Tensor) -> Named:
    if name.endswith("A_log"):
        return name, -tensor.exp()[:, None]
    if name.endswith(".D"):
        return name, tensor[:, None]
    return name, tensor[None] if name.endswith("mamba.norm.weight") else tensor.squeeze()


def convert_qwen(name: str, tensor: torch.Tensor) -> Named:
    """With more value heads than key heads, llama.cpp would also want another order of them."""
    if name.endswith("A_log"):
        return name, -tensor.exp()
    is_zero_centered = name.endswith("norm.weight") and "linear_attn" not in name
    return name + ".weight" * (".experts." in name), tensor.squeeze() + is_zero_centered


def convert_gemma(name: str, tensor: torch.Tensor) -> Named:
    return name + ".weight" * name.endswith("layer_scalar"), tensor


class Family(NamedTuple):
    architecture: gguf.MODEL_ARCH
    describe: Callable[[gguf.GGUFWriter, Any], None]
    convert: Callable[[str, torch.Tensor], Named]


FAMILIES = {
    "llama": Family(gguf.MODEL_ARCH.LLAMA, describe_llama, convert_plainly),
    "bamba": Family(gguf.MODEL_ARCH.GRANITE_HYBRID, describe_bamba, convert_bamba),
    "qwen3_5_text": Family(gguf.MODEL_ARCH.QWEN35, describe_qwen, convert_qwen),
    "qwen3_5_moe_text": Family(gguf.MODEL_ARCH.QWEN35MOE, describe_qwen, convert_qwen),
    "gemma4_text": Family(gguf.MODEL_ARCH.GEMMA4, describe_gemma, convert_gemma),
}


def write_gguf(model: Any, path: Path) -> None:
    """The model's head is tied."""
    config, family = model.config, FAMILIES[model.config.model_type]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[family.architecture])
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    family.describe(writer, config)
    names = gguf.get_tensor_name_map(family.architecture, config.num_hidden_layers)
    for name, tensor in model.model.state_dict(prefix="model.").items():
        name, tensor = family.convert(name.replace("dt_bias", "dt_proj.bias"), tensor.float())
        spelled = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if spelled is None:
            raise ValueError(f"GGUF has no name for {name}")
        writer.add_tensor(spelled, tensor.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
