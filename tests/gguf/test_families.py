"""Files that llama.cpp's converter wrote, against transformers. make_family_files.py makes them."""

import lzma
from pathlib import Path

import numpy as np
import pytest
from executables import BEST_SET, cpu
from measures import HALF_TOLERANCE, assert_conforms, assert_within

FOLDER = Path(__file__).with_name("families")
NAMES = sorted(path.stem for path in FOLDER.glob("*.npz"))
# The files that are not named for the family that builds them.
FAMILY_OF = {
    "llama-biases": "llama",
    "mistral": "llama",
    "gemma4-unified": "gemma4",
    "gemma4-per-layer": "gemma4",
    "gemma4-moe": "gemma4",
    "granite-attention-only": "granite",
    "granite-hybrid-moe": "granite-hybrid",
    "nemotron-h-moe": "nemotron-h",
    "qwen3.5-mixed": "qwen3.5",
    "qwen3-next-whole": "qwen3-next",
    "gpt-oss-floats": "gpt-oss",
    "deepseek-v2-whole": "deepseek-v2",
    "glm4-moe-lite": "deepseek-v3",
}
# Those that add few rules to another file's.
LESSER = {*FAMILY_OF, "mistral3", "olmo2", "qwen2", "granite", "granite-hybrid", "nemotron-h", "lfm2", "qwen3.5"}
LESSER -= {"gemma4-per-layer", "gemma4-moe", "granite-hybrid-moe", "nemotron-h-moe"}


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    for name in NAMES:
        (folder / f"{name}.gguf").write_bytes(lzma.decompress((FOLDER / f"{name}.gguf.xz").read_bytes()))
    return lambda name: folder / f"{name}.gguf"


def last_logits(executable, device, name):
    """Some come from the prefill and some from decoding. Also their reference."""
    stored = np.load(FOLDER / f"{name}.npz")
    tokens, want = stored["tokens"].tolist(), stored["logits"]
    return executable.logits(device, tokens, "--prefill", len(tokens) - 4)[-len(want) :], want


@pytest.mark.parametrize("name", NAMES)
def test_the_family_accounts_for_every_key_and_tensor(compiler, converted, name):
    said = compiler.build(converted(name)).succeeded().err
    assert "warning" not in said
    assert f": {FAMILY_OF.get(name, name)}, " in said


@pytest.mark.exhaustive(when=lambda name: name in LESSER)
@pytest.mark.parametrize("name", NAMES)
def test_precise_logits(build, converted, name):
    executable = build(converted(name), "--precise", sets=["portable"])
    assert_within(*last_logits(executable, cpu("portable"), name), 1e-4)


@pytest.mark.exhaustive(when=lambda name, device: (name, device) != ("qwen3.5", "sm_90a"))
@pytest.mark.parametrize("device", [*BEST_SET, "sm_90a"], indirect=True)
@pytest.mark.parametrize("name", ["llama", "qwen3.5", "granite-hybrid-moe", "gpt-oss", "deepseek-v2"])
def test_rounded_logits(build, converted, name, device):
    """Where rows, columns or experts move. Rounded activations get the room of the quantized conformance cases."""
    executable = build(converted(name), gpus="sm_90a", sets=BEST_SET)
    assert_conforms(*last_logits(executable, device, name), 2 * HALF_TOLERANCE)
