"""What CPack and `cmake --install` make, and where NVRTC is found."""

import os
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from cli_tools import CASES, ROOT, run
from executables import BEST_SET, call
from terminal_tools import Terminal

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
    notices = {"libbsd-dev", "libedit-dev", "libjs-marked", "liblzma-dev", "libncurses-dev"}
    assert {f"share/doc/ingot/licences/{name}" for name in notices} <= listed
    assert b"libc6-dev (>= 2." in call("dpkg-deb", "--field", deb, "Depends").stdout


def test_the_manual_has_every_flag(prefix, ingot):
    page = (prefix / "share/man/man1/ingot.1").read_text().replace("\\-", "-")
    helps = [call(ingot, name, "--help") for name in ("build", "check", "init", "inspect", "tune", "schema")]
    flags = re.findall(r"^  (-.*?)  ", "".join(text.stdout.decode() for text in helps), re.MULTILINE)
    assert len(flags) > 15 and re.findall(r"^\.B (.*)", page, re.MULTILINE) == flags
    page = (prefix / "share/man/man1/ingot-model.1").read_text().replace("\\-", "-")
    assert "\n.B --cache-tokens N\ntokens in" in page.split(".SH OPTIONS OF SERVE")[1].split(".SH")[0]


@pytest.fixture(scope="module")
def model(build):
    return build(CASES / "llama/model", sets=BEST_SET).path


SHELLS = {
    "bash": ["PS1=$ ", "bash", "--norc"],
    "zsh": ["PS1=$ ", "zsh", "--no-rcs"],
    "fish": ["fish", "--init-command", "function fish_prompt; echo '$ '; end; set fish_autosuggestion_enabled 0"],
}
SETUPS = {  # as in the manual, where fish sources the link when it starts
    "bash": ". $share/bash-completion/completions/ingot; complete -o default -F _ingot smol",
    "zsh": "fpath+=($share/zsh/site-functions); autoload compinit; compinit -uD; compdef _ingot smol",
    "fish": "ln -s $share/fish/vendor_completions.d/ingot.fish smol.fish; source smol.fish",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_completion(prefix, model, tmp_path, shell):
    (tmp_path / "smol").symlink_to(model)
    (tmp_path / "spec.yaml").touch()
    (tmp_path / ".local/share/fish/generated_completions").mkdir(parents=True)  # or fish reads every manual page
    share = prefix / "share"
    variables = [f"PATH={prefix}/bin:{os.environ['PATH']}", f"share={share}", f"XDG_DATA_DIRS={share}"]
    with Terminal(tmp_path, "XDG_CONFIG_HOME=", "XDG_DATA_HOME=", *variables, *SHELLS[shell], columns=200) as terminal:
        terminal.wait_for("$")
        terminal.enter(f"{SETUPS[shell]}; echo ready")
        terminal.wait_for("ready\n$")
        for typed, completed in [
            ("ingot ins", "ingot inspect"),
            ("ingot build spe", "ingot build spec.yaml"),
            ("ingot tune x --t", "ingot tune x --threads"),
            ("ingot build x --k", "ingot build x --kv-cache"),
            ("ingot build --target cpu,sm_9", "ingot build --target cpu,sm_90a"),
            ("ingot inspect --show=sa", "ingot inspect --show=sass"),
            ("./smol --threads 2 per", "./smol --threads 2 perplexity"),
            ("./smol chat --sy", "./smol chat --system"),
        ]:
            terminal.type(f"{typed}\t")
            terminal.wait_for(f"$ {completed}", anywhere=True)
            terminal.press("C-u")
            terminal.enter("echo next")
            terminal.wait_for("next\n$")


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
