"""Fixtures for every test that drives the product."""

import os
import re
from pathlib import Path

import pytest
from executables import INSTRUCTION_SETS, IS_BRIEF

ROOT = Path(__file__).resolve().parents[1]


def pytest_collection_modifyitems(config, items):
    lines = (ROOT / "tests/left-to-all.txt").read_text().splitlines() if IS_BRIEF else []
    lesser = "|".join(INSTRUCTION_SETS[:-1]) or "(?!)"
    patterns = [line.replace("LESSER", f"({lesser})") for line in lines if line and not line.startswith("#")]
    left = [item for item in items if any(re.search(pattern, item.nodeid) for pattern in patterns)]
    config.hook.pytest_deselected(items=left)
    items[:] = [item for item in items if item not in left]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Unless a download failed, a skipped test of the CUDA path says CUDA: scripts/tally looks for that."""
    report = yield
    if report.skipped and "simulator" in item.fixturenames and isinstance(report.longrepr, tuple):
        path, line, reason = report.longrepr
        report.longrepr = path, line, reason if "CUDA" in reason or "cannot download" in reason else f"{reason} (CUDA)"
    return report


@pytest.fixture(scope="session")
def build_folder():
    return Path(os.environ.get("INGOT_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def ingot(build_folder):
    return build_folder / "ingot"


@pytest.fixture(scope="session")
def quick(build_folder):
    """Variables under which `ingot build` takes the compilers of tests/quick. The best instruction set comes last."""
    cache, nvrtc = build_folder / "quick-cache", build_folder / "tests/libquick_nvrtc.so"
    cache.mkdir(exist_ok=True)

    def variables(instruction_sets=INSTRUCTION_SETS):
        return {
            "PATH": f"{ROOT / 'tests/quick'}:{os.environ['PATH']}",  # CC cannot hold a path with spaces
            "CC": f"quick-cc {os.environ.get('CC') or 'cc'}",
            "INGOT_NVRTC": str(nvrtc) if nvrtc.exists() else os.environ.get("INGOT_NVRTC", ""),
            "QUICK_CACHE": str(cache),
            "QUICK_SETS": " ".join(instruction_sets),
        }

    return variables


@pytest.fixture(scope="session")
def simulator(build_folder):
    """A function from a GPU's name, and any more variables, to an environment in which the simulator plays it."""
    folder = build_folder / "sim"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("needs the CUDA toolkit")

    def environment(card="sm_90a", **variables):
        return os.environ | {"LD_LIBRARY_PATH": str(folder), "INGOT_SIM_ARCH": card} | variables

    return environment
