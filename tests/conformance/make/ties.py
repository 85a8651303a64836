"""Picks tokens for which rounding does not change what a router or an indexer chooses."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class Margins(TorchFunctionMode):
    """For each token, the least gap between the last score that a top-k takes and the first that it leaves."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.least = torch.full((length,), torch.inf)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        # A top-k with several rows for a token only sums the best of each group, which a tie does not change.
        if function in (torch.topk, torch.Tensor.topk) and args[0].shape[:-1].numel() == len(self.least):
            self.note(args[0].flatten(0, -2), result.indices.shape[-1])
        return result

    def note(self, scores: torch.Tensor, k: int) -> None:
        if k < scores.shape[1]:
            ranked = scores.sort(descending=True).values
            ranked = ranked.where(ranked.isfinite(), torch.nan)
            deviation = (ranked - ranked.nanmean(1, keepdim=True)).square().nanmean(1).sqrt()
            gap = (ranked[:, k - 1] - ranked[:, k]) / deviation.clamp(min=1e-6)
            self.least = self.least.fmin(gap)  # not a number where the mask leaves no choice


def avoid_ties(model: Any, tokens: torch.Tensor, margin: float, kept_rows: int) -> None:
    """Redraws tokens in place. This ends because a token's choices do not depend on those that follow it."""
    length = tokens.shape[1]
    wanted = torch.full((length,), margin)
    wanted[:-kept_rows] /= 10  # enough for float32, and otherwise these rows count for little
    for _ in range(10 * length):
        with Margins(length) as margins:
            model(input_ids=tokens, use_cache=False)
        close = margins.least < wanted
        if not close.any():
            return
        tokens[0, close] = torch.randint(3, model.config.get_text_config().vocab_size, (int(close.sum()),))
    raise RuntimeError(f"found no tokens whose choices are all clear by {margin}")
