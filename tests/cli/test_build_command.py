"""The compiler's command line, and builds that the machine lets down."""

import os
import shutil
import signal
import subprocess

import pytest
from cli_tools import EARLIER, ROOT, Weights, run

NO_NVRTC = {"INGOT_NVRTC": "/nonexistent"}
BUILD = ["build", "model", "-o", "new"]


@pytest.mark.parametrize(
    "words, phrase",
    [
        ([], "no command"),
        (["biuld"], "unknown command 'biuld'"),
        (["build", "-o", "new"], "one SOURCE"),
        ([*BUILD, "more"], "one SOURCE"),
        (["build", "model"], "needs -o FILE"),
        (["build", "model", "-o"], "--output needs a value"),
        ([*BUILD, "--bits", "4"], "unknown flag '--bits'"),
        ([*BUILD, "--precise=no"], "--precise takes no value"),
        ([*BUILD, "--context", "0"], "--context takes a whole number"),
        ([*BUILD, "--context=32kb"], "not '32kb'"),
        (["check", "model", "-o", "out"], "check takes no -o; it is a flag of build, tune"),
        (["init"], "init takes one SOURCE"),
        ([*BUILD, "--target", "cpu,sm90"], "unknown target 'sm90'; did you mean 'sm_90'?"),
        ([*BUILD, "--target", "gpu", "--target", "cpu"], "unknown target 'gpu'"),
        ([*BUILD, "--target", "sm_75"], "sm_75 is too old"),
        ([*BUILD, "--target", "sm_80a"], "there is no sm_80a"),
        ([*BUILD, "--target", ","], "names no target"),
        ([*BUILD, "--cpu-isa", "avx2,neon"], "unknown instruction set 'neon'; choose from portable, avx2"),
        ([*BUILD, "--cpu-isa", ","], "list of instruction sets is empty"),
    ],
)
def test_wrong_command_line(ingot, tmp_path, words, phrase):
    assert run(ingot, *words, cwd=tmp_path).failed(phrase, status=2).out == ""
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("words", [["--help"], ["-h"], ["help"], ["build", "--help"]])
def test_help(ingot, words):
    text = run(ingot, *words).succeeded().out
    for flag in ["--output", "--target", "--context", "--precise", "--no-fuse", "--synthetic-weights", "--emit"]:
        assert f" {flag} " in text


def test_each_command_has_its_own_help(ingot):
    flags = {name: run(ingot, name, "--help").succeeded().out for name in ("build", "inspect", "tune", "schema")}
    for flag, owners in (
        ("--emit", "build"),
        ("--html", "inspect"),
        ("--device", "inspect tune"),
        ("--target", "build inspect"),
    ):
        assert [name for name, text in flags.items() if f" {flag} " in text] == owners.split()
    assert run(ingot, "help", "tune").succeeded().out == flags["tune"]


def test_version(ingot):
    assert run(ingot, "--version").succeeded().out.startswith("ingot 0.")


@pytest.mark.parametrize(
    "flags, line",
    [
        ([], b".context = 2048,"),
        (["--context=7"], b".context = 7,"),
        (["--precise"], b".precise = true,"),
        (["--no-fuse"], b".fused = false,"),
        (["--synthetic-weights"], b".synthetic = true,"),
    ],
)
def test_flag_reaches_the_plan(compiler, flags, line):
    assert line in compiler.image(compiler.checkpoint(), *flags)


def test_context(compiler):
    compiler.build(compiler.checkpoint(), "--context", "2049").failed("2049 tokens", "limit of 2048")
    assert b".context = 8192," in compiler.image(compiler.checkpoint("mamba2"))
    compiler.build("model", "--context", "2147483647").failed("limit of 16777216")


def test_emit(compiler):
    compiler.image(compiler.checkpoint(), "--emit", "a/b")
    assert {"00-build.ir", "cpu.plan", "model.c", "cpu_kernels.c"} <= set(os.listdir(compiler.folder / "a/b"))
    compiler.build("model", "--emit", "a/b/model.c").failed("cannot write a/b/model.c/")


@pytest.mark.parametrize(
    "output, phrase",
    [
        ("absent/new", "cannot write absent/new: No such file"),
        ("model", "not a regular file"),
        ("model/model.safetensors", "would replace"),
        ("model/config.json", "would replace"),
        ("./spec", "would replace"),
        ("OTHER.JSON", "would replace"),
        ("n" * 300, "File name too long"),
    ],
)
def test_output_that_cannot_be(compiler, output, phrase):
    def files():
        return {path: path.read_bytes() for path in compiler.folder.rglob("*") if path.is_file()}

    compiler.checkpoint()
    compiler.write("{}", "OTHER.JSON")
    command = [compiler.ingot, "build", compiler.write("checkpoint: model", "spec"), "-o", output, "--target", "cpu"]
    before = files()
    run(*command, env=compiler.env, cwd=compiler.folder).failed(phrase)
    assert files() == before


@pytest.mark.parametrize(
    "words",
    [
        "build -o model/chat_template.jinja",
        "build -o parent",
        "build -o tiles",
        "build -o blob",
        "build -o link",
        "build -o hard",
        "build -o adapter/chat_template.jinja",
        "build -o new --external-weights",
        "build -o new --library",
        "build -o new --emit kept",
        "inspect --html parent",
        "tune -o model/chat_template.jinja",
    ],
)
def test_no_output_replaces_an_input(compiler, words):
    folder, (command, *flags) = compiler.folder, words.split()
    shutil.copytree(ROOT / "examples/tales", folder / "model")
    shutil.copytree(ROOT / "examples/bible", folder / "adapter")
    (folder / "model/model.safetensors").rename(folder / "blob")  # as in the hub's cache
    (folder / "model/model.safetensors").symlink_to("../blob")
    compiler.write("", "model/chat_template.jinja")
    compiler.write("", "adapter/chat_template.jinja")
    compiler.write("version: 1", "tiles")
    compiler.write("checkpoint: model\ntuning: tiles\nlora: {adapters: {mine: adapter}}", "parent")
    os.link(folder / "model/tokenizer.json", folder / "hard")
    (folder / "kept").mkdir()
    for name in "link", "new.weights", "ingot.h", "kept/00-build.ir":
        (folder / name).symlink_to(folder / "model/config.json")
    flags += ["--device" if command == "tune" else "--target", "cpu"]
    spec = compiler.write("extends: ./parent")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    run(compiler.ingot, command, spec, *flags, env=compiler.env, cwd=folder).failed("would replace", "is an input")
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_an_earlier_output_among_the_inputs_is_replaced(compiler):
    folder = compiler.checkpoint()
    command = [compiler.ingot, "build", folder, "-o", folder / "model", "--emit", folder, "--target", "cpu"]
    for _ in range(2):
        run(*command, "--external-weights", env=compiler.env, cwd=compiler.folder).succeeded()


@pytest.mark.parametrize(
    "env, phrases",
    [
        ({"CC": "", "PATH": "/nonexistent"}, ["cannot run the C compiler 'cc'", "install gcc or clang"]),
        ({"CC": "false"}, ["the C compiler 'false' failed"]),
        ({"CC": "cc --no-such-flag"}, ["the C compiler 'cc' failed", "--no-such-flag"]),
        ({"TMPDIR": "/nonexistent"}, ["cannot make a temporary folder in /nonexistent"]),
    ],
)
def test_machine_without_tools(compiler, env, phrases):
    compiler.build(compiler.checkpoint(), env=env).failed(*phrases)


def test_without_nvrtc(compiler):
    result = compiler.build(compiler.checkpoint(), target=None, env=NO_NVRTC).succeeded()
    assert "building for the CPU only: INGOT_NVRTC: /nonexistent" in result.err
    compiler.build("model", "--target", "sm_90a", env=NO_NVRTC).failed("cannot build for sm_90a", "/nonexistent")
    compiler.build("model", target="sm_90a", env={"INGOT_NVRTC": "libm.so.6"}).failed("has no nvrtcVersion")


@pytest.mark.usefixtures("simulator")
def test_target_that_nvrtc_does_not_know(compiler):
    compiler.build(compiler.checkpoint(), target="sm_999").failed("cannot compile for sm_999")


@pytest.mark.parametrize("limit, place", [(1000, "/tmp/ingot-"), (3 << 20, "out/model"), (9 << 20, "out/model")])
def test_full_disk(compiler, limit, place):
    """Among the temporary files, and early and late in an output of 10 MiB."""
    with Weights(compiler.checkpoint(tie_word_embeddings=True, vocab_size=81920)) as weights:
        weights.rename("model.embed_tokens.weight", "old.rotary_emb.inv_freq")
        weights.add("model.embed_tokens.weight", [81920, 64])
    compiler.build("model", file_limit=limit).failed("cannot write", place, "File too large")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_interruption(compiler, number):
    """While the C compiler runs. It says so through one pipe, and then waits on another."""
    started, release = compiler.folder / "started", compiler.folder / "release"
    os.mkfifo(started)
    os.mkfifo(release)
    compiler.write('case "$*" in *model.c*) exec 3<>release; echo >started; read line <&3;; esac', "cc.sh")
    compiler.output.write_bytes(EARLIER)
    with open(release, "r+b", buffering=0) as releasing:
        build = subprocess.Popen(
            [compiler.ingot, "build", compiler.checkpoint(), "-o", compiler.output, "--target", "cpu"],
            env=os.environ | compiler.env | {"CC": "sh cc.sh"},
            cwd=compiler.folder,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: number == signal.SIGKILL or signal.signal(number, signal.SIG_DFL),
        )
        started.read_text()
        os.killpg(build.pid, number)
        errors = build.communicate(timeout=60)[1]
        releasing.write(b"\n")
    if number != signal.SIGKILL:
        assert (build.returncode, errors.strip()) == (1, b"ingot: error: interrupted")
    assert compiler.output.read_bytes() == EARLIER
    compiler.assert_no_litter()


def test_weights_cut_off_during_the_build(compiler):
    compiler.write('for output; do :; done; : >"$output"; : >model/model.safetensors', "cc.sh")
    compiler.build(compiler.checkpoint(), env={"CC": "sh cc.sh"}).failed("cut short")


def test_what_the_parent_process_left(compiler):
    """Closed streams must not end up as the output, and an ignored SIGCHLD must not hide the C compiler's status."""

    def prepare():
        os.closerange(0, 3)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    clean = compiler.image(compiler.checkpoint())
    assert compiler.image("model", target=None, env=NO_NVRTC, preexec_fn=prepare) == clean


@pytest.mark.usefixtures("no_cache")
def test_nvrtc_off_the_loaders_path(compiler, simulator):
    """Without its cache, the loader does not know the toolkit's folder."""
    command = ["/lib64/ld-linux-x86-64.so.2", "--inhibit-cache", compiler.ingot, "build", compiler.checkpoint("mamba2")]
    environment = compiler.env | {"LD_LIBRARY_PATH": ""}
    run(*command, "-o", compiler.output, "--target", "sm_80", env=environment, cwd=compiler.folder).succeeded()
