import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

SOURCE_LINE = re.compile(r" *# \S+\.yaml:\d+$", re.MULTILINE)


@pytest.fixture(scope="module")
def dumps_of(ingot, tmp_path_factory):
    """A function from a source to its last graph and its plans. The build stops there, so it needs no CUDA toolkit."""
    scratch = tmp_path_factory.mktemp("golden")
    cc, stand_in = shlex.split(os.environ.get("CC") or "cc"), Path(__file__).with_name("failing_nvrtc.c")
    subprocess.run([*cc, "-shared", "-fPIC", stand_in, "-o", scratch / "nvrtc.so"], check=True)
    environment = os.environ | {"CC": "false", "INGOT_NVRTC": str(scratch / "nvrtc.so"), "XDG_CACHE_HOME": str(scratch)}

    def emit(source):
        folder = tmp_path_factory.mktemp("emitted")
        flags = "--synthetic-weights", "--target", "sm_90a", "--emit", folder, "-o", folder / "model"
        done = subprocess.run([ingot, "build", source, *flags], env=environment, capture_output=True, text=True)
        assert re.fullmatch(r"ingot: error: .*(NVRTC|C compiler).*\s*", done.stderr), done.stderr
        plans = [path for path in folder.glob("*.plan") if "-rank" not in path.name or "decode-rank1" in path.name]
        paths = {"graph.ir": max(folder.glob("*.ir"))} | {path.name: path for path in plans}
        return {name: SOURCE_LINE.sub("", path.read_text()) for name, path in paths.items()}

    return emit
