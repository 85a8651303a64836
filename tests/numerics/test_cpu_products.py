"""The CPU's products with every kind of layout, on each instruction set. cpu_products.c has the cases."""

import subprocess
from pathlib import Path

import pytest
from executables import ALL_SETS

ROOT = Path(__file__).parents[2]
FLAGS = "-std=c11 -O1 -Wall -Werror -ffp-contract=off -fno-math-errno -DPRECISE=0"
SETS = {
    "portable": "",
    "avx2": "-mavx2 -mfma -mf16c",
    "avx512": "-mfma -mavx512f -mavx512bw -mavx512vl -mavx512dq -mavx512vnni",
}


@pytest.mark.wide
@pytest.mark.exhaustive(when=lambda name, integers: name != "portable" and not integers)
@pytest.mark.parametrize(("name", "integers"), [(name, 0) for name in SETS] + [("avx2", 1), ("avx512", 1)])
def test_every_kind_of_layout(tmp_path, name, integers):
    if name not in ALL_SETS:
        pytest.skip(f"this CPU has no {name}")
    source, program = Path(__file__).with_name("cpu_products.c"), tmp_path / "products"
    flags = [*FLAGS.split(), *SETS[name].split(), f"-DINTEGER_INPUT={integers}"]
    subprocess.run(["cc", *flags, "-I", ROOT, source, "-o", program, "-lm"], check=True)
    run = subprocess.run([program], capture_output=True, text=True, check=False)
    assert (run.stdout, run.returncode) == ("", 0)
