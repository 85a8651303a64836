"""What describes a conformance case."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import torch
from checkpoints import Edit
from families import FAMILIES, Config
from formats import Format

KEPT_ROWS = 80

Quantizer = Callable[[Path, Path], None]  # rewrites the first checkpoint, and writes its values to the second


@dataclass(frozen=True)
class Case:
    tag: str
    family: str | Config  # the settings, or their name in FAMILIES
    changes: Config = field(default_factory=dict)
    architecture: str | None = None  # if given, published.py draws and saves the model
    switches: list[Config] = field(default_factory=list)  # changes to such a case, each of which must move its logits
    wrapper: Config | None = None  # the rest of a multimodal config.json, which has the settings as its `text_config`
    length: int = KEPT_ROWS
    dtype: torch.dtype = torch.bfloat16
    stacked: bool = False  # saved with transformers' own names and shapes
    edits: tuple[Edit, ...] = ()
    config_edits: Config = field(default_factory=dict)  # written into config.json after saving
    late_edits: tuple[Edit, ...] = ()  # which transformers does not see
    legacy: Config | None = None
    published_config: bool = False  # config.json holds the settings as they are written here
    piece: int = 1  # tokens at a time in the second computation
    margin: float = 0  # by which every choice of the top k is clear, in standard deviations of its scores
    layout: Format | Quantizer | None = None
    adapters: dict[str, Config] = field(default_factory=dict)
    adapter_edits: dict[str, Callable[[Path], None]] = field(default_factory=dict)  # which PEFT does not see

    @property
    def routed(self) -> bool:
        return any(self.settings.get(key) for key in ("num_experts_per_tok", "top_k_experts")) or self.tag == "moe"

    @property
    def settings(self) -> Config:
        return (FAMILIES[self.family] if isinstance(self.family, str) else self.family) | self.changes

    def published(self, switch: Config | None = None) -> Config:
        """The config.json of a case with an `architecture`."""
        text = self.settings | (switch or {})
        whole = dict(self.wrapper, text_config=text) if self.wrapper else text
        return deepcopy(dict(whole, architectures=[self.architecture], dtype="bfloat16"))
