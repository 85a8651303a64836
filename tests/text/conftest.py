"""Fixtures for the tokenizer's tests."""

import pytest
from executables import BEST_SET
from tokenizer_tools import Compiled


@pytest.fixture(scope="module", autouse=True)
def quick_compiler(quick):
    """These tests build the same model many times, and compiling its kernels is nearly all of a build's time."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in quick(BEST_SET).items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def compile_tokenizer(ingot, tmp_path):
    return lambda document: Compiled(ingot, tmp_path, document)
