"""Fixtures for the folders whose tests compile models and run them. A conftest.py imports them."""

import functools

import pytest
from executables import INSTRUCTION_SETS, Device, compile_model, cpu


@pytest.fixture(scope="session")
def build(ingot, build_folder, tmp_path_factory):
    """Compiles a source once for each set of flags. Without the CUDA toolkit, `gpus` is ignored."""
    has_toolkit = (build_folder / "sim" / "libcuda.so.1").exists()

    @functools.cache
    def once(source, *flags, gpus=None):
        target = gpus if gpus and has_toolkit else "cpu"
        return compile_model(ingot, source, tmp_path_factory.mktemp("build"), "--target", target, *flags)

    return once


@pytest.fixture(scope="session")
def card(simulator):
    return lambda name="sm_90a": Device(name, "cuda", simulator(name))


@pytest.fixture
def device(request):
    """Turns an indirect parameter, the name of an instruction set or of a card, into a Device."""
    return cpu(request.param) if request.param in INSTRUCTION_SETS else request.getfixturevalue("card")(request.param)
