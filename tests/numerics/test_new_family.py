"""The family that docs/new-family.md adds, against transformers."""

from pathlib import Path

import pytest
import torch
from executables import BEST_SET, cpu
from measures import assert_conforms, assert_within
from transformers import Starcoder2Config, Starcoder2ForCausalLM

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/families/starcoder2.yaml"
TOKENS = list(range(3, 93))


@pytest.fixture(autouse=True)
def families(monkeypatch):
    monkeypatch.setenv("INGOT_FAMILIES", str(EXAMPLE.parent))


@pytest.fixture(scope="module")
def starcoder(tmp_path_factory):
    """A small checkpoint, and its logits."""
    folder = tmp_path_factory.mktemp("starcoder")
    torch.manual_seed(0)
    sizes = dict(vocab_size=100, hidden_size=48, intermediate_size=80, num_attention_heads=4, num_key_value_heads=2)
    config = Starcoder2Config(**sizes, num_hidden_layers=2, sliding_window=40, bos_token_id=2, eos_token_id=2)
    model = Starcoder2ForCausalLM(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        noise = torch.randn(parameter.shape)
        parameter.copy_(1 + noise / 4 if parameter.ndim == 1 else noise / parameter.shape[1] ** 0.5)
    model.save_pretrained(folder)
    return folder, model(torch.tensor([TOKENS])).logits[0].numpy()


def test_on_the_cpu(build, starcoder):
    folder, want = starcoder
    executable = build(folder, "--precise", gpus="sm_90a", sets=BEST_SET)
    assert_within(executable.logits(cpu(), TOKENS, "--prefill", 70), want, 1e-5)


def test_in_the_simulator(build, starcoder, card):
    folder, want = starcoder
    executable = build(folder, "--precise", gpus="sm_90a", sets=BEST_SET)
    assert_conforms(executable.logits(card(), TOKENS, "--prefill", 70), want, 0.03)


def test_the_walk_through_quotes_the_example():
    blocks = [part.split("```")[0] for part in (ROOT / "docs/new-family.md").read_text().split("```yaml\n")[1:]]
    *steps, multimodal = blocks
    assert "\n".join(steps) in EXAMPLE.read_text()
    assert all(line in (ROOT / "models/qwen3.5.yaml").read_text() for line in multimodal.splitlines())
