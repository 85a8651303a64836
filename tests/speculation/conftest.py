import functools
import os
import shlex
from pathlib import Path

import pytest

pytest.register_assert_rewrite("cli_tools", "speculation_tools")

from device_tools import build, card, device  # noqa: E402, F401
from executables import BEST_SET, compile_model  # noqa: E402
from speculation_tools import DrivenModel, write_spec  # noqa: E402


@pytest.fixture(scope="session")
def driven(ingot, build_folder, quick, compiled_models, tmp_path_factory):
    """Compiles a model with the drivers, once for each set of flags. `source` is a name for write_spec, or a Path.

    With `sanitized`, the runtime is under ASan and UBSan if that was built.
    """
    objects = build_folder / "tests"

    @functools.cache
    def built(source, *flags, target="cpu", sanitized=False):
        folder = tmp_path_factory.mktemp("build")
        options = ["-Wl,--wrap=main,--wrap=command_serve", objects / "libspeculation_driver.a"]
        if sanitized and (objects / "libingot_sanitized.a").exists():
            options += ["-fsanitize=address,undefined", objects / "libingot_sanitized.a"]
        (folder / "link.options").write_text(shlex.join(map(str, options)))
        environment = os.environ | quick(BEST_SET) | {"QUICK_LINK_OPTIONS": str(folder / "link.options")}
        spec = source if isinstance(source, Path) else write_spec(folder, source)
        return DrivenModel(compile_model(ingot, spec, folder, "--target", target, *flags, environment=environment).path)

    return built
