"""Fixtures for the folders whose tests compile models and run them. A conftest.py imports them."""

import functools
import os
from pathlib import Path

import pytest
from executables import INSTRUCTION_SETS, IS_BRIEF, Device, Executable, compile_model, cpu


class OnDemand(Executable):
    """Compiles for a device when it is first run there. `path` is the build for all of them."""

    def __init__(self, build, target, sets):
        self.build, self.target, self.sets = build, target, sets
        build("cpu", sets[-1:])

    @property
    def path(self):
        return self.build(self.target, self.sets).path

    def call(self, device, *words):
        if device.kind == "cuda":
            return self.build(self.target, self.sets[-1:]).call(device, *words)
        return self.build("cpu", (device.name,)).call(device, *words)


@pytest.fixture(scope="session")
def build(ingot, build_folder, quick, quick_malloc, compiled_models, tmp_path_factory):
    """Compiles a source once for each set of flags. Without the CUDA toolkit, `gpus` is ignored.

    The build is a quick one, for `gpus` and `sets` alone, unless `whole` asks for all that a user gets.
    """
    has_toolkit = (build_folder / "sim" / "libcuda.so.1").exists()

    def optimization_level(source):
        """-O1 compiles sooner and runs slower, with the same bits. It suits the small models that tests write."""
        return "-O1" if IS_BRIEF and Path(source).is_relative_to(tmp_path_factory.getbasetemp()) else ""

    def once(source, flags, whole, target, sets):
        key = source, flags, whole, target, sets
        if key not in compiled_models:
            every_set = quick_malloc | {"INGOT_CPU_ISA": ""}
            environment = os.environ | (every_set if whole else quick(sets, optimization_level(source)))
            folder = tmp_path_factory.mktemp("build")
            compiled_models[key] = compile_model(
                ingot, source, folder, "--target", target, *flags, environment=environment
            )
        return compiled_models[key]

    def built(source, *flags, gpus=None, sets=INSTRUCTION_SETS, whole=False):
        make, target = functools.partial(once, source, flags, whole), gpus if gpus and has_toolkit else "cpu"
        return make(target, tuple(sets)) if whole else OnDemand(make, target, tuple(sets))

    return built


@pytest.fixture(scope="session")
def card(simulator):
    return lambda name="sm_90a", **variables: Device(name, "cuda", simulator(name, **variables))


@pytest.fixture
def device(request):
    """Turns an indirect parameter, the name of an instruction set or of a card, into a Device."""
    return cpu(request.param) if request.param in INSTRUCTION_SETS else request.getfixturevalue("card")(request.param)
