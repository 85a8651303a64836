import sys

import pytest

pytest.register_assert_rewrite("cli_tools")

from cli_tools import ROOT, Compiler  # noqa: E402
from device_tools import build, card, device  # noqa: E402, F401

sys.path.append(str(ROOT / "examples/library"))


@pytest.fixture
def compiler(ingot, tmp_path):
    return Compiler(ingot, tmp_path)
