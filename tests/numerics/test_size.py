"""What a compiled model weighs, with every instruction set and from the compilers that a user has.

Other tests of this folder share these builds.
"""

import json
from pathlib import Path

import pytest
from conformance_cases import Case
from executables import cpu

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.mark.parametrize(
    ("source", "target", "adapters"),
    [(EXAMPLES / "tales.yaml", "sm_80", [EXAMPLES / "bible"]), (Case("bamba").checkpoint, "sm_90a", [])],
    ids=["tales", "bamba"],
)
def test_all_but_the_weights_and_the_tokenizer_takes_under_4_mb(build, source, target, adapters):
    """The example has kernels for quantized weights and adapters; sm_90a adds a second PTX."""
    model = build(source, gpus=target, whole=True)
    info = json.loads(model.call(cpu(), "info", "--json").stdout)
    weights = info["weight_bytes"] + sum((folder / "adapter_model.safetensors").stat().st_size for folder in adapters)
    rest = info["file_bytes"] - weights - info["tokenizer_bytes"]
    print(f"{rest} bytes")
    assert rest < 4e6
