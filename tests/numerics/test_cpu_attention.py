"""The CPU's attention with heads that cut across vectors and the bands of a page, in tiles of every height."""

import numpy as np
import pytest
from executables import INSTRUCTION_SETS, LESSER_SETS
from layer_reference import attend
from measures import assert_same_bits, assert_within
from safetensors.numpy import save_file

# Without products, the logits are attention's own results.
SPEC = """
checkpoint: .
model: |
  q, k, v = embedding("q", 640, 480), embedding("k", 640, 160), embedding("v", 640, 160)
  concat([attend(split(q, [160, 320])[0], k, v, 10, 0.25), attend(q, k, v, 80, 0.125, window=100)])
"""
TOKENS = np.random.default_rng(0).integers(640, size=300).tolist()


@pytest.mark.exhaustive(when=lambda device: device in LESSER_SETS)
@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
def test_short_spans_get_the_right_sums_and_the_same_bits(build, tmp_path, device):
    generator = np.random.default_rng(0)
    widths = {"q": 480, "k": 160, "v": 160}
    tables = {f"{name}.weight": generator.integers(-12, 13, (640, width)) / 8 for name, width in widths.items()}
    save_file({name: table.astype(np.float32) for name, table in tables.items()}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "spec.yaml").write_text(SPEC)
    model = build(tmp_path / "spec.yaml")

    q, k, v = (table[TOKENS] for table in tables.values())  # which the cache holds exactly
    whole = model.logits(device, TOKENS)
    assert_within(whole, np.hstack([attend(q[:, :160], k, v, 10, 0.25), attend(q, k, v, 80, 0.125, window=100)]), 1e-5)
    for rows in range(1, 10):
        assert_same_bits(model.logits(device, TOKENS, "--chunk", rows, "--threads", 1 + rows % 2), whole)
