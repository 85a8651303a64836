"""Fixtures for every test that drives the product."""

import os
from pathlib import Path

import pytest
from executables import BEST_SET, INSTRUCTION_SETS

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("INGOT_BUILD", ROOT / "build")).resolve()
# NVRTC frees and allocates all the time. This saves it a sixth of its time, and changes nothing that it makes.
QUICK_MALLOC = "glibc.malloc.tcache_count=60000:glibc.malloc.top_pad=0x4000000:glibc.malloc.hugetlb=1"


def pytest_configure():
    """Kernels are cached in the build folder, not the user's. Downloads stay where they were."""
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    os.environ.setdefault("HF_HOME", f"{caches}/huggingface")
    (BUILD / "quick-cache").mkdir(parents=True, exist_ok=True)
    os.environ["XDG_CACHE_HOME"] = str(BUILD / "quick-cache")
    os.environ.pop("INGOT_CACHE_MB", None)
    os.environ["INGOT_CPU_ISA"] = ",".join(INSTRUCTION_SETS)  # no other can run here
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # torch's threads spin, and would take the core of another test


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
    return BUILD


@pytest.fixture(scope="session")
def ingot(build_folder):
    return build_folder / "ingot"


@pytest.fixture(scope="session")
def compiled_models():
    """What the `build` of device_tools has made. A test that needs it is in the wide tier, unless it is marked."""
    return {}


@pytest.fixture
def no_cache(monkeypatch):
    """For a test that needs the compilers to run."""
    monkeypatch.setenv("INGOT_CACHE_MB", "0")


@pytest.fixture
def every_set(monkeypatch):
    """For a test whose builds need the instruction sets that do not run here too."""
    monkeypatch.delenv("INGOT_CPU_ISA")


@pytest.fixture(scope="session")
def quick_malloc():
    """Variables for a build with the real compilers."""
    return {"GLIBC_TUNABLES": QUICK_MALLOC}


@pytest.fixture(scope="session")
def quick(build_folder, quick_malloc):
    """Variables under which `ingot build` takes the compilers of tests/quick, for only some instruction sets."""
    nvrtc = build_folder / "tests/libquick_nvrtc.so"

    def variables(instruction_sets=INSTRUCTION_SETS, level=""):
        return quick_malloc | {
            "PATH": f"{ROOT / 'tests/quick'}:{os.environ['PATH']}",  # CC cannot hold a path with spaces
            "CC": f"quick-cc {level} {os.environ.get('CC') or 'cc'}",
            "INGOT_NVRTC": str(nvrtc) if nvrtc.exists() else os.environ.get("INGOT_NVRTC", ""),
            "INGOT_CPU_ISA": ",".join(instruction_sets or BEST_SET),
        }

    return variables


@pytest.fixture(scope="session")
def simulator(build_folder):
    """A function from a GPU's name, and any more variables, to an environment in which the simulator plays it."""
    folder = build_folder / "sim"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("needs the CUDA toolkit")

    def environment(card="sm_90a", **variables):
        if int(variables.get("INGOT_SIM_DEVICES", 1)) > 1 and not (folder / "libnccl.so.2").exists():
            pytest.skip("needs nccl.h")
        few = {"INGOT_SIM_MULTIPROCESSORS": "4"}  # so that persistent blocks take several tasks, and few are idle
        patient = {"INGOT_STEP_TIMEOUT": "inf"}  # the simulator is slow, and has a timeout of its own
        return os.environ | {"LD_LIBRARY_PATH": str(folder), "INGOT_SIM_ARCH": card} | few | patient | variables

    return environment
