"""After any take-back, a session's logits have the bits of plain decoding."""

import os
import shutil
from pathlib import Path

import pytest
from conformance_cases import Case
from device_tools import card, device  # noqa: F401
from executables import BEST_SET, compile_model
from take_back_tools import assert_takes_back

HERE = Path(__file__).parent
CPU, GPU = BEST_SET[0], "sm_90a"
KINDS = ["inputs", "scans", "pages"]


@pytest.fixture
def with_driver(ingot, quick, device, tmp_path):  # noqa: F811
    """Compiles a source for the test's device, and returns the path of an executable with take_back_driver.c."""
    environment = os.environ | quick(BEST_SET, "-O1") | {"INGOT_SOURCE": str(HERE.parents[1])}
    environment |= {"PATH": f"{HERE}:{environment['PATH']}", "CC": f"take_back_cc {environment['CC']}"}
    target = "cpu" if device.kind == "cpu" else device.name
    return lambda *words: (
        compile_model(ingot, words[0], tmp_path, "--target", target, *words[1:], environment=environment).path
    )


@pytest.mark.wide
@pytest.mark.exhaustive(when=lambda flags, device: flags != "" or device == "sm_80")
@pytest.mark.parametrize("device", [CPU, GPU, "sm_80"], indirect=True)
@pytest.mark.parametrize("flags", ["", "--no-fuse --kv-cache fp8"], ids=["fused", "unfused-fp8"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_state(with_driver, tmp_path, kind, flags, device):  # noqa: F811
    (tmp_path / "config.json").write_text("{}")
    spec = shutil.copy(HERE / f"take_back_{kind}.yaml", tmp_path)
    assert_takes_back(with_driver(spec, "--synthetic-weights", *flags.split()), device)


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", [CPU, GPU], indirect=True)
@pytest.mark.parametrize("name", ["bamba", "deepseek-v4", "gemma4-per-layer", "glm5-next", "lfm2", "qwen4-exp"])
def test_families(with_driver, name, device):  # noqa: F811
    assert_takes_back(with_driver(Case(name).checkpoint), device)
