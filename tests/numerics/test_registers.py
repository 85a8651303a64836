"""The products' inner loops keep their sums in AVX2's sixteen registers. One that spills runs at half the speed."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FLAGS = "-std=c11 -O2 -fPIC -ffp-contract=off -fno-math-errno -mavx2 -mfma -mf16c -DPRECISE=0 -DINTEGER_INPUT=0"
SUMS = 12  # of the tallest block


def innermost_loops(assembly):
    """The blocks that jump back to their own label."""
    return [
        body for _, body in re.findall(r"^(\.L\w+):.*\n((?:(?!\.L\w+:).*\n)*?)\tj\w+\t\1\n", assembly, re.MULTILINE)
    ]


@pytest.mark.parametrize("weights", [".format = F32", ".format = F16", ".format = BF16", "INT4, .group = 32, BF16"])
def test_the_tallest_block_spills_nothing(weights):
    source = f"""
        #include "templates/cpu/multiply.h"
        DEFINE_MULTIPLIER(multiplier, {{{weights}}});
        const Multiplier *kept = &multiplier;
    """
    command = ["cc", *FLAGS.split(), "-I", ROOT, "-x", "c", "-S", "-o", "-", "-"]
    assembly = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    tallest = [
        loop for loop in innermost_loops(assembly) if len(set(re.findall(r"vfmadd231ps.*(%ymm\d+)", loop))) >= SUMS - 2
    ]
    assert tallest
    assert not [line for loop in tallest for line in loop.splitlines() if "%ymm" in line and "(%rsp)" in line]
