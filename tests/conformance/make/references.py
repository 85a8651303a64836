"""Reference logits and their tolerances.

Each reference is computed twice, in one pass and token by token, and the two must agree: some releases of
transformers get hybrid models wrong in one of them. corrections.py has where the references depart from transformers.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import checkpoints
import numpy as np
import torch
from adapters import load_adapter, write_adapter
from case import KEPT_ROWS, Case
from families import Config
from reach import find_reach
from ties import avoid_ties

SWITCH_EFFECT = 3  # the least by which a switch moves the logits, in tolerances


def row_errors(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    return (got.float() - want).norm(dim=-1) / want.norm(dim=-1)


def in_pieces(model: Any, tokens: torch.Tensor, size: int) -> torch.Tensor:
    recurrent = model.config.model_type == "mamba2"
    key = "cache_params" if recurrent else "past_key_values"
    cache, rows = None, []
    for positions in torch.arange(tokens.shape[1]).split(size):
        more = {} if recurrent or model.config.model_type == "bloom" else dict(position_ids=positions[None])
        output = model(input_ids=tokens[:, positions], use_cache=True, **{key: cache}, **more)
        cache = output[key]
        rows.append(output.logits[0])
    return torch.cat(rows)


@torch.no_grad()
def write_reference(folder: Path, source: Path, case: Case, adapter: str | None) -> Config:
    """Writes the tokens and their logits, and describes the run."""
    model, name = checkpoints.load(source), adapter or "base"
    if adapter:
        write_adapter(checkpoints.load(source), folder / adapter, case.adapters[adapter])
        model = load_adapter(model, folder / adapter, case.adapters[adapter])
        if adapter in case.adapter_edits:
            case.adapter_edits[adapter](folder / adapter)
    vocabulary = model.config.get_text_config().vocab_size
    tokens = torch.randint(3, vocabulary, (1, case.length))
    tokens[0, case.length // 2] = vocabulary - 1
    if case.margin:
        avoid_ties(model, tokens, case.margin, KEPT_ROWS)
    logits = model(input_ids=tokens, use_cache=False).logits[0]
    disagreement = float(row_errors(in_pieces(model, tokens, case.piece), logits).max())
    if not disagreement < 1e-4:
        raise RuntimeError(f"{folder.name}: the reference disagrees with itself by {disagreement:.1e}")
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model(input_ids=tokens, use_cache=False).logits[0]
    bf16_error = float(row_errors(rounded, logits)[-KEPT_ROWS:].quantile(0.9))
    (folder / f"{name}.tokens").write_text(" ".join(map(str, tokens[0].tolist())) + "\n")
    np.save(folder / f"{name}.npy", logits[-KEPT_ROWS:].numpy())
    room = 2 if case.layout else 1  # for int8 activations
    tolerance = round(room * max(0.03, 2.5 * bf16_error), 3)
    for switch in () if adapter else case.switches:
        switched = checkpoints.load(source, case.published(switch))(input_ids=tokens, use_cache=False).logits[0]
        if not row_errors(switched, logits)[-KEPT_ROWS:].quantile(0.9) > SWITCH_EFFECT * tolerance:
            raise RuntimeError(f"{folder.name}: the logits hardly depend on {switch}")
    if case.routed:
        (folder / f"{name}.ties.json").write_text(json.dumps(find_reach(model, tokens, tolerance, KEPT_ROWS)) + "\n")
    return dict(name=name, adapter=adapter, tolerance=tolerance)
