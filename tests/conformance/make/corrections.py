"""Makes a model of transformers 5.17 compute what its publisher's code does, where the two differ."""

from __future__ import annotations

from typing import Any

import torch


class GroupedGatedNorm(torch.nn.Module):
    """Mamba2's gated norm as mamba_ssm has it: each group of B and C is normalized alone."""

    def __init__(self, whole: Any, groups: int) -> None:
        super().__init__()
        self.weight, self.eps, self.groups = whole.weight, whole.variance_epsilon, groups

    def forward(self, y: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
        parts = (y.float() * torch.nn.functional.silu(gate.float())).unflatten(-1, (self.groups, -1))
        return self.weight * (parts * torch.rsqrt(parts.square().mean(-1, keepdim=True) + self.eps)).flatten(-2)


def correct_mixer(mixer: Any, config: Any) -> None:
    """Zamba2 and Nemotron-H bound dt by `time_step_min`, which their publishers use only for the first weights."""
    mixer.time_step_limit = tuple(getattr(config, "time_step_limit", None) or (0.0, float("inf")))
    if mixer.n_groups > 1 and config.model_type in ("mamba2", "bamba", "granitemoehybrid"):
        mixer.norm = GroupedGatedNorm(mixer.norm, mixer.n_groups)


def stretch_rope(rope: Any, theta: float) -> None:
    """Under `use_long_context`, Zyphra's code multiplies theta by 8 ** (d / (d - 2))."""
    dims = 2 * len(rope.inv_freq)
    rope.inv_freq.copy_((theta * 8 ** (dims / (dims - 2))) ** (-torch.arange(0, dims, 2) / dims))


def renormalize(_router: Any, _inputs: Any, routing: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """Under `norm_topk_prob`, DeepSeek-V2's weights sum to 1, and `routed_scaling_factor` does not apply."""
    logits, weights, chosen = routing
    return logits, weights / weights.sum(-1, keepdim=True), chosen


def correct(model: Any) -> Any:
    config = model.config
    for module in list(model.modules()):
        if hasattr(module, "A_log") and hasattr(module, "D"):
            correct_mixer(module, config)
        if type(module).__name__ == "DeepseekV2TopkRouter" and config.norm_topk_prob and module.top_k > 1:
            module.register_forward_hook(renormalize)
    if config.model_type == "zamba2" and config.use_long_context and config.use_mem_rope:
        stretch_rope(model.model.rotary_emb, config.rope_parameters["rope_theta"])
    return model
