"""What a compiled model weighs, with every instruction set and from the compilers that a user has."""

import json
from pathlib import Path

import pytest
from conformance_cases import Case
from executables import cpu

TALES = Path(__file__).resolve().parents[2] / "examples/tales.yaml"


@pytest.mark.parametrize(
    ("source", "target"), [(TALES, "sm_80"), (Case("bamba").checkpoint, "sm_90a")], ids=["tales", "bamba"]
)
def test_all_but_the_weights_and_the_tokenizer_takes_under_4_mb(build, source, target):
    """The example's adapter counts too, and sm_90a adds a second PTX. Other tests share both builds."""
    model = build(source, gpus=target, whole=True)
    info = json.loads(model.call(cpu(), "info", "--json").stdout)
    rest = info["file_bytes"] - info["weight_bytes"] - info["tokenizer_bytes"]
    print(f"{rest} bytes")
    assert rest < 4e6
