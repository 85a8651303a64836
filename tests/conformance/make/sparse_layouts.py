"""The forms in which checkpoints with experts are published."""

from __future__ import annotations

import json
import re
import shutil
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from checkpoints import WEIGHTS, edit_tensors, load, quantize
from families import Config
from formats import WHOLE, Floats, Format, Integers, Packed, Tensors, draw_mxfp4, fp8, gptq
from safetensors.torch import load_file, save_file

V4_FP8 = re.compile(r"(attn\.(wq_a|wq_b|wkv|wo_a|wo_b)|indexer\.wq_b|shared_experts\.w\d)\.weight")
V4_FLOAT32 = re.compile(r"hc_|attn_sink|\.ape|gate\.bias")


def name_block_mlp(tensors: Tensors) -> Tensors:
    return {name.replace(".block_sparse_moe.", ".mlp."): tensor for name, tensor in tensors.items()}


def name_as_v4(tensors: Tensors) -> Tensors:
    """The published names, where transformers does not restore them on saving."""

    def published(name: str) -> str:
        name = name.removeprefix("model.").replace("embed_tokens.", "embed.").replace("hc_head.hc_", "hc_head_")
        return name.replace(".attn.norm.", ".attn.kv_norm.")

    return {published(name): tensor for name, tensor in tensors.items()}


def add_prediction_layer(tensors: Tensors) -> Tensors:
    """Part of a layer for multi-token prediction, after a model's only layer. Nothing may read it."""
    vocabulary, hidden = tensors["lm_head.weight"].shape
    shapes = {f"{norm}.weight": (hidden,) for norm in ("enorm", "hnorm", "shared_head.norm")}
    extra = {name: torch.ones(shape) for name, shape in shapes.items()}
    extra |= {f"{table}.weight": torch.ones(vocabulary, hidden) for table in ("embed_tokens", "shared_head.head")}
    extra["eh_proj.weight"] = torch.ones(hidden, 2 * hidden)
    for name, tensor in tensors.items():
        if re.search(r"layernorm|\.gate\.|experts\.0\.|q_a_proj", name):
            extra[name.removeprefix("model.layers.0.")] = torch.ones(tensor.shape)
    return tensors | {f"model.layers.1.{name}": tensor.bfloat16() for name, tensor in extra.items()}


def add_v4_prediction_layer(tensors: Tensors) -> Tensors:
    """The same under `mtp.`, with a tensor of each format."""
    copied = re.compile(r"layers\.0\.(attn\.wkv|attn_norm|ffn\.experts\.0\.w1|hc_attn_base)")
    extra = {name.replace("layers.", "mtp."): tensor.clone() for name, tensor in tensors.items() if copied.match(name)}
    return tensors | extra | {f"mtp.0.{norm}.weight": tensors["norm.weight"].clone() for norm in ("enorm", "hnorm")}


def repack(folder: Path, twin: Path, quantization: Config, pack: Callable[[str, torch.Tensor], Packed]) -> None:
    """Stores each tensor as `pack` says; `twin` gets the values that it stands for."""
    shutil.copytree(folder, twin, dirs_exist_ok=True)
    stored: Tensors = {}
    plain: Tensors = {}
    for name, tensor in load_file(folder / WEIGHTS).items():
        parts, values = pack(name, tensor)
        stored |= parts
        plain[name] = (values.float() if values.is_floating_point() else values).contiguous()
    save_file(stored, folder / WEIGHTS, {"format": "pt"})
    save_file(plain, twin / WEIGHTS, {"format": "pt"})
    config = json.loads((folder / "config.json").read_text()) | dict(quantization_config=quantization)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def quantize_gpt_oss(folder: Path, twin: Path) -> None:
    def pack(name: str, tensor: torch.Tensor) -> Packed:
        if tensor.ndim != 3:
            return {name: tensor}, tensor
        blocks, scales, values = draw_mxfp4(tensor.mT)  # its floats are [experts, inputs, outputs]
        return {f"{name}_blocks": blocks, f"{name}_scales": scales}, values.mT

    floats = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    repack(folder, twin, dict(quant_method="mxfp4", modules_to_not_convert=floats), pack)


def quantize_v4(folder: Path, twin: Path) -> None:
    """FP4 routed experts, block FP8 for most other products, and float32 or bfloat16 for the rest."""
    floats = Floats(128, 128, powers_of_two=True)

    def pack(name: str, tensor: torch.Tensor) -> Packed:
        scale = name.removesuffix("weight") + "scale"
        if ".experts." in name:
            blocks, scales, values = draw_mxfp4(tensor)
            return {name: blocks.flatten(1).view(torch.int8), scale: scales.view(torch.float8_e8m0fnu)}, values
        if V4_FP8.search(name):
            codes, scales, values = floats.draw(*tensor.shape)
            return {name: codes, scale: scales.to(torch.float8_e8m0fnu)}, values
        if tensor.is_floating_point() and not V4_FLOAT32.search(name):
            tensor = tensor.bfloat16()
        return {name: tensor}, tensor

    repack(folder, twin, fp8(floats).config, pack)


def gptq_by_expert(integers: Integers, agreeing_layer: int) -> Format:
    """Each matrix has an order of its own, except that in one layer an expert's gate and up share theirs."""

    def pack(name: str, n: int, k: int) -> Packed:
        owner = name.replace("up_proj", "gate_proj") if f".layers.{agreeing_layer}." in name else name
        return gptq(replace(integers, order_seed=zlib.crc32(owner.encode()))).pack(name, n, k)

    return replace(gptq(integers), pack=pack)


@torch.no_grad()
def largest_inputs(model: Any, tokens: torch.Tensor) -> dict[str, float]:
    """For each of Mixtral's products, by its published name. Every expert sees every token."""
    largest: dict[str, float] = {}
    names = {module: name.replace(".mlp.", ".block_sparse_moe.") for name, module in model.named_modules()}

    def note(module: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        name, x = names[module], inputs[0]
        largest[name] = float(x.abs().max())
        for expert, weight in enumerate(getattr(module, "gate_up_proj", ())):
            gate, up = (x @ weight.T).chunk(2, -1)
            largest[f"{name}.{expert}.w1"] = largest[f"{name}.{expert}.w3"] = largest[name]
            largest[f"{name}.{expert}.w2"] = float((module.act_fn(gate) * up).abs().max())

    for module, name in names.items():
        if name.endswith(("_proj", ".experts")):
            module.register_forward_pre_hook(note)
    model(input_ids=tokens, use_cache=False)
    return largest


def quantize_static_fp8(folder: Path, twin: Path) -> None:
    """Calibrates the input scales. The room above the largest input differs from expert to expert."""
    quantize(folder, twin, fp8(Floats(WHOLE, WHOLE, input_scale=1.0)))
    model = load(twin)
    largest = largest_inputs(model, torch.randint(3, model.config.vocab_size, (16, 80)))

    def scale(module: str) -> torch.Tensor:
        expert = re.search(r"experts\.(\d+)", module)
        return torch.tensor(largest[module] * 1.5 ** (1 + int(expert[1]) if expert else 1) / 448)

    def calibrate(tensors: Tensors) -> Tensors:
        return tensors | {name: scale(name.rpartition(".")[0]) for name in tensors if name.endswith(".input_scale")}

    edit_tensors(folder, calibrate)
