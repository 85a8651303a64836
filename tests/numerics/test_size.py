"""What a compiled model weighs, from the compilers that a user has."""

import json

from conformance_cases import Case
from executables import cpu


def test_all_but_the_weights_and_the_tokenizer_takes_under_4_mb(build):
    """A hybrid has more kernels than a transformer. This build has every instruction set; test_passes shares it."""
    model = build(Case("bamba").checkpoint, gpus="sm_90a", whole=True)
    info = json.loads(model.call(cpu(), "info", "--json").stdout)
    rest = info["file_bytes"] - info["weight_bytes"] - info["tokenizer_bytes"]
    print(f"{rest} bytes")
    assert rest < 4e6
