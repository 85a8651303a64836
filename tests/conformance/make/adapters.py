"""Random adapters that PEFT makes, saves and loads.

Settings are LoraConfig's, and two more: `added_tokens` resizes the vocabulary first, and `dtype` is that of the file.
"""

from __future__ import annotations

import json
from pathlib import Path

import torch
from families import Config
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import PreTrainedModel


def trained(name: str, start: torch.Tensor) -> torch.Tensor:
    """Values under which a parameter matters. PEFT starts each where it changes nothing."""
    noise = torch.randn(start.shape)
    if "embedding_A" in name:
        return 0.4 * noise
    if "magnitude" in name:
        return start * (1 + 0.2 * noise)
    if start.ndim == 1:
        return start + 0.25 * noise
    if "lora_" in name:
        return 0.55 * noise / start.shape[-1] ** 0.5
    return start + 0.5 * start.std() * noise


def resize(model: PreTrainedModel, settings: Config) -> PreTrainedModel:
    if added := settings.get("added_tokens"):
        model.resize_token_embeddings(model.config.vocab_size + added, mean_resizing=False)
        with torch.no_grad():
            for module in (model.get_input_embeddings(), model.get_output_embeddings()) if added > 0 else ():
                module.weight[-added:].normal_(std=float(module.weight.std()))
    return model


def write_adapter(base: PreTrainedModel, folder: Path, settings: Config) -> None:
    """Changes `base`."""
    options = {key: value for key, value in settings.items() if key not in ("added_tokens", "dtype")}
    model = get_peft_model(resize(base, settings), LoraConfig(task_type="CAUSAL_LM", **options))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                parameter.copy_(trained(name, parameter))
    model.to(settings.get("dtype", torch.float32)).save_pretrained(folder)
    (folder / "README.md").unlink()
    config = folder / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | dict(base_model_name_or_path=None), indent=2) + "\n")


def load_adapter(base: PreTrainedModel, folder: Path, settings: Config) -> PeftModel:
    """Changes `base`. PEFT cannot run an adapter on a grouped projection, but it can merge one."""
    model = PeftModel.from_pretrained(resize(base, settings), folder).eval()
    if any(name.endswith("o_a_proj.lora_A") for name, _ in model.named_modules()):
        model.merge_adapter()
    return model
