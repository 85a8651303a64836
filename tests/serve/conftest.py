import contextlib
import functools
import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("browser_tools", "cli_tools", "serve_tools")

from browser_tools import browser  # noqa: E402, F401
from device_tools import card  # noqa: E402, F401
from executables import BEST_SET, compile_model  # noqa: E402
from model_tools import write_parrot, write_tales, write_tiny  # noqa: E402
from serve_tools import Server  # noqa: E402


@pytest.fixture(scope="session")
def build(ingot, build_folder, quick, tmp_path_factory):
    """The runtime is under ASan and UBSan, unless it is to load the simulator. So a leak fails a server's exit."""
    runtime = build_folder / "tests/libingot_sanitized.a"
    has_toolkit = (build_folder / "sim/libcuda.so.1").exists()

    def built(write, *flags, gpus=None, sanitized=True):
        folder, environment = tmp_path_factory.mktemp("build"), os.environ | quick(BEST_SET)
        if sanitized and runtime.exists() and not gpus:
            environment |= {
                "PATH": f"{Path(__file__).parent}:{environment['PATH']}",
                "CC": f"sanitizing-cc {environment['CC']}",
                "SANITIZED_RUNTIME": str(runtime),
                "SANITIZERS": "address,undefined",
            }
        target = gpus if gpus and has_toolkit else "cpu"
        return compile_model(ingot, write(folder), folder, "--target", target, *flags, environment=environment)

    return built


@pytest.fixture(scope="session")
def tales(build):
    return build(write_tales)


@pytest.fixture(scope="session")
def parrot(build):
    return build(write_parrot)


@pytest.fixture(scope="session")
def tiny(build):
    return functools.cache(lambda case, gpus=None: build(write_tiny(case), "--synthetic-weights", gpus=gpus))


@pytest.fixture
def serve():
    with contextlib.ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(Server(*arguments, **options))


@pytest.fixture(scope="session")
def server(tales):
    with Server(tales) as started:
        yield started


@pytest.fixture(scope="session")
def parrot_server(parrot):
    with Server(parrot) as started:
        yield started


@pytest.fixture(scope="session")
def dumping_server(parrot, tmp_path_factory):
    """Its prompts are all that the template is given, as JSON."""
    template = tmp_path_factory.mktemp("template") / "dump.jinja"
    given = "[messages, tools, enable_thinking | default(none), reasoning_effort | default(none)]"
    template.write_text("{# <tool_call></tool_call> #}{{ " + given + " | tojson(sort_keys=true) }}")
    with Server(parrot, "--chat-template", template) as started:
        yield started
