"""Draws a model and saves it as its publisher does: config.json as it is given, with the towers if it has any."""

from __future__ import annotations

import json
import math
import re
from copy import deepcopy
from pathlib import Path

import families
import torch
import transformers
from checkpoints import WEIGHTS, Edit, Tensors
from families import Config
from safetensors.torch import load_file, save_file

KEPT_IN_FLOAT32 = re.compile(r"e_score_correction_bias|expert_bias|self_attn\.(A_log|dt_bias)")

# By the start of the model type and a pattern in the name. A lone attention layer must be heard among the others,
# and a change in the choice of experts or keys must stay well below the effect of a feature. Gemma's branches end in
# norms, so at gain 1 it amplifies rounding. Muse's are so small that the eps of those norms counts.
GAINS: dict[tuple[str, str], float] = {
    ("qwen", "embed_tokens"): 3.0,
    ("qwen", "o_proj"): 3.0,
    ("qwen", r"mlp\.gate\."): 2.0,
    ("qwen3_5_moe", "dt_bias"): 2.5,
    ("qwen4", "o_proj"): 1.7,
    ("qwen4", "hyper_connection.*(mix|inject)"): 2.5,
    ("qwen4", r"ple\.value_proj"): 4.0,
    ("gemma3", r"layers\.[^5]\.post_"): 0.5,
    ("gemma3", r"layers\.5\.post_attention"): 1.5,
    ("gemma4", r"post_(attention|feedforward)_layernorm\.|post_per_layer"): 0.6,
    ("gemma4", r"router\.proj"): 14.0,
    ("gemma", r"embed_tokens\."): 0.7,
    ("gemma4", "embed_tokens_per_layer"): 0.6,
    ("muse", "o_proj|down_proj"): 0.003,
    ("muse", r"\.post_"): 0.6,
    ("glm", "embed_tokens"): 2.0,
    ("glm5", r"_hc\.base"): 4.0,
    ("lfm2", r"self_attn\.out_proj"): 3.0,
    ("lfm2", r"conv\.out_proj"): 0.6,
    ("nemotron", r"mixer\.o_proj"): 3.0,
}


def draw(name: str, initial: torch.Tensor, kind: str) -> torch.Tensor:
    """Values for one parameter: those of families.draw, unless they would be inert or unlike trained ones."""
    shape = initial.shape
    leaf = name.removesuffix(".weight").rsplit(".", 1)[-1]
    if kind.startswith("glm5") and leaf == "A_log":
        return torch.linspace(0.7, 1.5, shape[0]).log()
    if kind.startswith("glm5") and leaf == "dt_bias":
        return -1.0 - 5.0 * torch.rand(shape)
    if leaf == "index_kpool_compress_ape":
        return torch.randn(shape)
    if leaf == "per_expert_scale":
        return torch.linspace(0.4, 1.8, shape[0])
    gain = math.prod(g for (start, pattern), g in GAINS.items() if kind.startswith(start) and re.search(pattern, name))
    values = gain * families.draw(name, shape, kind)
    if kind.startswith("gemma4") and leaf == "k_norm":  # holds the scores' scale
        return values / shape[0] ** 0.5
    layer_adds_one = len(shape) == 1 and "norm" in leaf and not initial.any()
    return values - 1 if layer_adds_one else values


def random_model(config: Config, seed: int) -> transformers.PreTrainedModel:
    torch.manual_seed(seed)
    architecture = getattr(transformers, config["architectures"][0])
    model = architecture._from_config(transformers.AutoConfig.for_model(**deepcopy(config)), dtype=torch.float32)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(draw(name, parameter, config["model_type"]))
        for name, buffer in model.named_buffers():
            if name.endswith(("e_score_correction_bias", "expert_bias")):
                buffer.copy_(0.3 * torch.randn(buffer.shape))
            if name.endswith("layer_scalar"):
                buffer.copy_(0.65 + 0.25 * torch.rand(buffer.shape))
    return model


def write_published(folder: Path, config: Config, seed: int, stacked: bool = False) -> None:
    """If `stacked`, a layer's experts are one tensor, where transformers would save a module for each."""
    model = random_model(config, seed)
    model.save_pretrained(folder)
    tensors = load_file(folder / WEIGHTS)
    if stacked:
        tensors = {name: tensor for name, tensor in tensors.items() if ".experts." not in name}
        tensors |= {name: tensor for name, tensor in model.state_dict().items() if ".experts." in name}
    narrowed = [name for name in tensors if tensors[name].is_floating_point() and not KEPT_IN_FLOAT32.search(name)]
    save_file(tensors | {name: tensors[name].bfloat16() for name in narrowed}, folder / WEIGHTS, {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def add_unused(shapes: dict[str, tuple[int, ...]]) -> Edit:
    """Tensors that are published, and that transformers passes over."""
    return lambda tensors: tensors | {name: torch.randn(shape).bfloat16() for name, shape in shapes.items()}


def nest_vision_tower(tensors: Tensors) -> Tensors:
    """SigLIP's names have one more level than transformers now saves."""
    return {name.replace("vision_tower.", "vision_tower.vision_model."): tensor for name, tensor in tensors.items()}
