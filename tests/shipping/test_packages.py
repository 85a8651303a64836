"""What CPack and `cmake --install` make, and where NVRTC is found."""

import os
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from cli_tools import CASES, ROOT, run
from executables import BEST_SET, call

pytestmark = pytest.mark.wide


@pytest.fixture(scope="module")
def packages(build_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    call("cpack", "--config", build_folder / "CPackConfig.cmake", "-B", folder)
    return folder


@pytest.fixture(scope="module")
def prefix(packages):
    with tarfile.open(next(packages.glob("*.tar.gz"))) as archive:
        archive.extractall(packages / "unpacked")
    return next((packages / "unpacked").iterdir())


def test_an_installed_ingot_knows_nothing_of_the_checkout(prefix, build_folder, quick, tmp_path):
    program = prefix / "bin/ingot"
    for folder in ROOT, build_folder:
        assert os.fsencode(f"{folder}/") not in program.read_bytes()
    shutil.copytree(ROOT / "examples/tales", tmp_path / "tales")
    run(program, "build", "tales", "-o", "model", "--target", "cpu", env=quick(BEST_SET), cwd=tmp_path).succeeded()
    assert run(tmp_path / "model", "Once upon a", "--max-tokens", "1").succeeded().out == " time\n"


def test_the_deb_holds_what_the_tarball_does(packages, prefix):
    if not shutil.which("dpkg-deb"):
        pytest.skip("needs dpkg-deb")
    (deb,) = packages.glob("ingot_*.deb")
    listed = set(re.findall(r"^-.* \./usr/(.+)$", call("dpkg-deb", "--contents", deb).stdout.decode(), re.MULTILINE))
    assert listed == {str(path.relative_to(prefix)) for path in prefix.rglob("*") if path.is_file()}
    assert {"bin/ingot", "include/ingot.h", "share/man/man1/ingot-model.1", "share/doc/ingot/LICENSE"} <= listed
    assert b"libc6-dev (>= 2." in call("dpkg-deb", "--field", deb, "Depends").stdout


def test_the_manual_has_every_flag(prefix, ingot):
    page = (prefix / "share/man/man1/ingot.1").read_text().replace("\\-", "-")
    helps = [call(ingot, name, "--help") for name in ("build", "check", "init", "inspect", "tune", "schema")]
    flags = re.findall(r"^  (-.*?)  ", "".join(text.stdout.decode() for text in helps), re.MULTILINE)
    assert len(flags) > 15 and re.findall(r"^\.B (.*)", page, re.MULTILINE) == flags
    page = (prefix / "share/man/man1/ingot-model.1").read_text().replace("\\-", "-")
    assert "\n.B --cache-tokens N\ntokens in" in page.split(".SH OPTIONS OF SERVE")[1].split(".SH")[0]


@pytest.mark.parametrize(
    "words, choices",
    [
        ("in", "init inspect"),
        ("build x --q", "--quant --quant-head"),
        ("build --target sm_9", "sm_90a"),
        ("build x", ""),
    ],
)
def test_completion(prefix, words, choices):
    script = f'. "$0"; COMP_WORDS=(ingot {words}); COMP_CWORD={len(words.split())}; _ingot; echo "${{COMPREPLY[@]}}"'
    variables = {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    assert (
        run("bash", "-c", script, prefix / "share/bash-completion/completions/ingot", env=variables).out
        == f"{choices}\n"
    )


@pytest.mark.parametrize(
    "variable, folder",
    [
        ("CUDA_HOME", "lib64"),
        ("CONDA_PREFIX", "lib"),
        ("VIRTUAL_ENV", "lib/python3.11/site-packages/nvidia/cu13/lib"),
        ("CONDA_PREFIX", "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib"),
    ],
)
def test_nvrtc_is_found(compiler, tmp_path, variable, folder):
    """An empty library stands in, and is known by what it lacks."""
    library = Path(tmp_path, "an [odd] prefix", folder, "libnvrtc.so.13")
    library.parent.mkdir(parents=True)
    call("cc", "-shared", "-x", "c", os.devnull, "-o", library)
    places = dict.fromkeys(["INGOT_NVRTC", "CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"], "")
    places[variable] = str(tmp_path / "an [odd] prefix")
    compiler.build(CASES / "llama/model", target="sm_80", env=places).failed("this NVRTC has no nvrtcVersion")
