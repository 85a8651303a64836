"""The GPU's attention for short spans: the same bits wherever a token's tiles fall, and even shares of the work."""

import json

import numpy as np
import pytest
from executables import BEST_SET, call, cpu
from measures import assert_conforms, assert_same_bits
from safetensors.numpy import save_file

# Without products, the logits are attention's own results. Six heads share keys, so three tokens overfill an item.
SPEC = """
checkpoint: .
tuning: tuning.yaml
layers:
  capped(score): 3 * tanh(score / 3)
model: |
  q, k, v = embedding("q", 352, 96), embedding("k", 352, 16), embedding("v", 352, 16)
  whole = attend(q, k, v, 16, 0.5)
  near = attend(q, k, v, 16, 0.5, window=300, slopes=[0, 0.01, 0.02, 0.03, 0.04, 0.05], score=capped)
  concat([whole, near, attend_latent(q, k, 6, 0.5), best_entries(q, null, v, 2, 64)])
"""
TUNING = "version: 1\ncuda-decode:\n  attention 6 on 1 x 16: {context_splits: 8}\n"
ATTENTION, CHOICES = slice(0, 288), slice(288, 352)

# Ten tiles give some of the eight stripes two. The span crosses the start of the last, and its window that of a tile.
TOKENS = np.random.default_rng(0).integers(352, size=625).tolist()
PIECE, SPAN = 191, slice(573, 581)


@pytest.fixture(scope="module")
def model(build, tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("spans"), np.random.default_rng(0)
    widths = {"q": 96, "k": 16, "v": 16}
    # Eighths, so that the indexer's sums are exact.
    tables = {f"{name}.weight": generator.integers(-12, 13, (352, width)) / 8 for name, width in widths.items()}
    save_file({name: table.astype(np.float32) for name, table in tables.items()}, folder / "model.safetensors")
    for name, text in {"config.json": "{}", "spec.yaml": SPEC, "tuning.yaml": TUNING}.items():
        (folder / name).write_text(text)
    return build(folder / "spec.yaml", gpus="sm_90a", sets=BEST_SET)


def on(card, multiprocessors):
    return card().with_variables(INGOT_SIM_MULTIPROCESSORS=multiprocessors)


@pytest.fixture(scope="module")
def alone(model, card):
    """From SPAN on, one by one. So many blocks share each token's tiles."""
    return model.logits(on(card, 12), TOKENS, "--prefill", SPAN.start, "--chunk", PIECE)


def test_the_results_are_right(model, alone):
    want = model.logits(cpu(), TOKENS)
    assert_conforms(alone[:, ATTENTION], want[:, ATTENTION], 0.005)
    np.testing.assert_array_equal(alone[:, CHOICES], want[:, CHOICES])


@pytest.mark.parametrize(("start", "multiprocessors"), [(SPAN.start, 5), (3 * 205, 1)])
def test_a_span_of_eight_gets_the_bits_of_its_tokens(model, card, alone, start, multiprocessors):
    """The second span's window crosses the start of a tile, and each of two blocks has whole items."""
    got = model.logits(on(card, multiprocessors), TOKENS[: start + 8], "--prefill", start + 8, "--chunk", start // 3)
    assert_same_bits(got[start:], alone[start : start + 8])


def test_other_spans_change_no_bit(model, card, alone):
    """Each short sequence that ends lets in another, whose prompt is beside the first one's tokens."""
    others = [TOKENS[100:109], TOKENS[:3], TOKENS[200:270]] * 4
    flags = "--prefill", SPAN.start, "--chunk", PIECE, "--batch", 2
    got = model.batch_logits(on(card, 3), [TOKENS[:590], *others], *flags)[0]
    assert_same_bits(got[SPAN.start :], alone[SPAN.start : 590])


@pytest.mark.parametrize("kv_heads", [4, 8])
def test_one_long_context_is_shared_evenly(ingot, build, card, tmp_path, kv_heads):
    """The convolution keeps attention out of the head, so only decoding launches the kernel that is counted."""
    rows = f'embedding("x", 8, {kv_heads * 16})'
    last = f'linear(causal_conv(attend({rows}, {rows}, {rows}, 16, 1), "conv", 2), "head", 8)'
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "spec.yaml").write_text(f"checkpoint: .\ncontext: 33000\nmodel: {last}\n")
    model = build(tmp_path / "spec.yaml", "--synthetic-weights", gpus="sm_80", sets=BEST_SET)
    cuda = json.loads(call(ingot, "inspect", model.path, "--json").stdout)["devices"][-1]
    drawing = [kernel["name"] for kernel in cuda["kernels"] if kernel["kind"] == "sample"]
    device = card("sm_80").with_variables(
        INGOT_SIM_MULTIPROCESSORS=66,  # heads this narrow then have the grid that those of 128 have on an H100
        INGOT_SIM_COUNTERS=tmp_path / "counters.json",
        INGOT_SIM_ONLY=",".join(["load_step", "k01_attend", *drawing]),
    )
    depths = "--batch", 64, "--depth", 192, "--first-depth", 32768
    model.call(device, "bench", "--prompt-tokens", 0, "--new-tokens", 1, *depths)
    counts = json.loads((tmp_path / "counters.json").read_text())["kernels"]["k01_attend"]
    pages = max(counts["reads"], key=lambda read: read["bytes_read"])
    step_bytes = (32769 + 63 * 193) * kv_heads * 2 * 32  # the warm-up reads a little too
    assert step_bytes <= pages["bytes_read"] <= 1.05 * step_bytes
    assert step_bytes / 132 <= pages["most_block_bytes"] <= 1.5 * step_bytes / 132
