"""The family that docs/new-family.md adds, against transformers."""

from pathlib import Path

import pytest
import torch
from executables import BEST_SET, cpu
from measures import assert_conforms, assert_within
from transformers import Olmo2Config, Olmo2ForCausalLM

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/olmo2.yaml"
TOKENS = list(range(3, 93))


@pytest.fixture(scope="module")
def olmo(tmp_path_factory):
    """A spec that points the example at a small checkpoint, and that checkpoint's logits."""
    folder = tmp_path_factory.mktemp("olmo")
    torch.manual_seed(0)
    sizes = dict(vocab_size=100, hidden_size=48, intermediate_size=80, num_attention_heads=4, num_key_value_heads=2)
    model = Olmo2ForCausalLM(Olmo2Config(**sizes, num_hidden_layers=2, eos_token_id=2)).eval().requires_grad_(False)
    for parameter in model.parameters():
        noise = torch.randn(parameter.shape)
        parameter.copy_(1 + noise / 4 if parameter.ndim == 1 else noise / parameter.shape[1] ** 0.5)
    model.save_pretrained(folder / "model")
    (folder / "small.yaml").write_text(f"extends: {EXAMPLE}\ncheckpoint: model\n")
    return folder / "small.yaml", model(torch.tensor([TOKENS])).logits[0].numpy()


def test_on_the_cpu(build, olmo):
    spec, want = olmo
    executable = build(spec, "--precise", gpus="sm_90a", sets=BEST_SET)
    assert_within(executable.logits(cpu(), TOKENS, "--prefill", 70), want, 1e-5)


def test_in_the_simulator(build, olmo, card):
    spec, want = olmo
    executable = build(spec, "--precise", gpus="sm_90a", sets=BEST_SET)
    assert_conforms(executable.logits(card(), TOKENS, "--prefill", 70), want, 0.03)


def test_the_walk_through_quotes_the_example():
    blocks = [part.split("```")[0] for part in (ROOT / "docs/new-family.md").read_text().split("```yaml\n")[1:]]
    assert len(blocks) == 3
    for block in blocks:
        assert block in EXAMPLE.read_text()
