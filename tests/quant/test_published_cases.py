"""The conformance cases that are quantized, against transformers' logits."""

import pytest
from conformance_cases import QUANTIZED_CASES, Case, three_ways
from executables import INSTRUCTION_SETS, IS_BRIEF, LESSER_SETS
from measures import assert_conforms, assert_within

EXHAUSTIVELY_SIMULATED = {"gptq-int2-g16": "sm_90a", "gptq-int3-act-order": "sm_80", "compressed-fp4": "sm_89"}
SIMULATED = {"compressed-int4-bamba": "sm_90a"} | EXHAUSTIVELY_SIMULATED
PRECISE = ["compressed-int8-zamba2"]


def plain(build, name):
    return build(Case(name).checkpoint, gpus=SIMULATED.get(name), whole=name in SIMULATED and not IS_BRIEF)


@pytest.mark.exhaustive(when=lambda name, device: device in LESSER_SETS or device == EXHAUSTIVELY_SIMULATED.get(name))
@pytest.mark.parametrize(
    ("name", "device"),
    [*[(name, device) for name in QUANTIZED_CASES for device in INSTRUCTION_SETS], *SIMULATED.items()],
    indirect=["device"],
)
def test_default_build(build, name, device):
    case = Case(name)
    for logits in three_ways(plain(build, name), device, case):
        assert_conforms(logits, case.logits, case.tolerance)


@pytest.mark.exhaustive(when=lambda device: device in LESSER_SETS)
@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
@pytest.mark.parametrize("name", PRECISE)
def test_precise_build(build, name, device):
    case = Case(name)
    for logits in three_ways(build(case.checkpoint, "--precise"), device, case):
        assert_within(logits, case.logits, 1e-4)
