"""After any take-back, a session's logits have the bits of plain decoding."""

import shutil
from pathlib import Path

import pytest
from executables import BEST_SET
from speculation_tools import SEEDS
from take_back_tools import assert_takes_back

CPU, GPU = BEST_SET[0], "sm_90a"


def target_of(device):
    return "cpu" if device.kind == "cpu" else device.name


@pytest.mark.exhaustive(when=lambda flags, device: flags != "" or device == "sm_80")
@pytest.mark.parametrize("device", [CPU, GPU, "sm_80"], indirect=True)
@pytest.mark.parametrize("flags", ["", "--no-fuse --kv-cache fp8"], ids=["fused", "unfused-fp8"])
def test_every_kind_of_state(driven, tmp_path, flags, device):
    (tmp_path / "config.json").write_text("{}")
    spec = Path(shutil.copy(Path(__file__).with_name("take_back.yaml"), tmp_path))
    model = driven(spec, "--synthetic-weights", *flags.split(), target=target_of(device))
    for seed in SEEDS:
        assert_takes_back(model.path, device, seed)


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", [CPU, GPU], indirect=True)
@pytest.mark.parametrize("name", ["bamba", "deepseek-v4", "gemma4-per-layer", "glm5-next", "lfm2", "qwen4-exp"])
def test_families(driven, name, device):
    for seed in SEEDS:
        assert_takes_back(driven(name, target=target_of(device)).path, device, seed)
