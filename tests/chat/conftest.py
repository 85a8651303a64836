"""No test here compiles a model: `Compiler` writes images with a stand-in for cc, and driver.c reads them."""

import json
import os
import shlex
from types import SimpleNamespace

import pytest
from call_tools import Driver
from cli_tools import ROOT, Compiler, run


@pytest.fixture
def compiler(ingot, tmp_path):
    return Compiler(ingot, tmp_path)


@pytest.fixture(scope="session")
def chat(build_folder, tmp_path_factory):
    driver = tmp_path_factory.mktemp("driver") / "driver"
    libraries = ["-ljansson", "-llzma", "-lpcre2-8", "-lutf8proc", "-lxxhash", "-lm"]
    cc = shlex.split(os.environ.get("CC") or "cc")
    run(
        *cc, "-I", ROOT, ROOT / "tests/chat/driver.c", build_folder / "libingot_runtime.a", *libraries, "-o", driver
    ).succeeded()

    def ask(image, *template, messages=(), tools=None, env=None, **variables):
        request = json.dumps({"messages": messages, "tools": tools, "variables": variables})
        return SimpleNamespace(**json.loads(run(driver, image, *template, text=request, env=env).succeeded().out))

    return ask


@pytest.fixture(scope="session")
def driver(build_folder, tmp_path_factory):
    with Driver(build_folder / "tests/reply_driver", tmp_path_factory.mktemp("tokenizer")) as started:
        yield started
