import pytest

pytest.register_assert_rewrite("cli_tools")

from cli_tools import Compiler  # noqa: E402
from device_tools import build, card, device  # noqa: E402, F401


@pytest.fixture
def compiler(ingot, tmp_path):
    return Compiler(ingot, tmp_path)
