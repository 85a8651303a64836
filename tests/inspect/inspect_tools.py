"""Ways around a report and an image, and names that try to be more than text."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

from cli_tools import CASES

HOSTILE = "</script><img src=x onerror=alert(1)><!-- */ \"' $@ %s%n\nint injected;\x1b[2J\x9b\u202e\u2028 ??/\\"
HOSTILE_FILE = HOSTILE.replace("/", "|")
HOSTILE_COMMENT = '</script><script>alert(2)</script> "the report and the sources"'
HOSTILE_SPEC = f"""\
layers:
  __proto__(x): |
    x + linear(x, config.module, 64) # {HOSTILE_COMMENT}
model: |
  linear(linear(stack([__proto__] * 2, "layers", embedding("tokens", 4096, 64)), "up", 1024), "head", 4096)
"""

BAMBA_9B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "attn_layer_indices": [9, 18, 27],
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "mamba_n_heads": 128,
    "mamba_d_head": 64,
    "mamba_d_state": 128,
    "vocab_size": 128256,
    "max_position_embeddings": 262144,
}


@dataclass
class Built:
    path: Path
    kept: Path
    source: Path
    flags: list
    report: dict


def write_config(folder, case, **changes):
    config = json.loads((CASES / case / "model/config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


def named(items, name):
    (item,) = (item for item in items if item["name"] == name)
    return item


def device_of(report, name):
    return named(report["devices"], name)


def about(items, subject):
    """The kernels that are named for `subject`, whatever their numbers."""
    return [item for item in items if item["name"].partition("_")[2] == subject]


def sections_of(image):
    """Each one's offset and size."""
    table, _, count = struct.unpack_from("<QQI", image, len(image) - 32)
    entries = struct.iter_unpack("<24sQQQ", image[table : table + 48 * count])
    return {name.rstrip(b"\0").decode(): (offset, size) for name, offset, size, _ in entries}
