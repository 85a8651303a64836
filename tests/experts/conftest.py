import pytest
import torch

pytest.register_assert_rewrite("cli_tools")

from cli_tools import Compiler  # noqa: E402
from device_tools import build, card, device  # noqa: E402, F401

torch.set_num_threads(1)


@pytest.fixture
def compiler(ingot, tmp_path):
    return Compiler(ingot, tmp_path)
