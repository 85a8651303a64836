"""The bundle, unpacked and rehearsed in the simulator: once for real, and then with stand-ins that misbehave."""

import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from executables import BEST_SET

from qualification.runner import Report, Runner, Step
from qualification.shapes import EIGHT_B, NINE_B

QUALIFY = Path(__file__).parents[1] / "qualify"
BENCH_STEPS = ["bench/batch-1", "bench/batch-8", "bench/deep", "bench/cublas"]
SANITIZER_STEPS = ["sanitize/memcheck", "sanitize/racecheck", "sanitize/initcheck", "sanitize/synccheck"]

# Plays ingot, and every model that it builds. $FAULT is what goes wrong.
STAND_IN = f"""#!{sys.executable} -S
import json, os, shutil, struct, sys, time
command, words, fault = sys.argv[1], sys.argv[2:], os.environ["FAULT"]
after = lambda flag: [value for key, value in zip(words, words[1:]) if key == flag]
if command == "build":
    if fault == "build":
        sys.exit("ingot: error: planted")
    shutil.copy(sys.argv[0], after("-o")[0])
elif command == "info":
    print(json.dumps(dict(layers=2, parameters=1, cuda_bytes_per_token=100, cuda_bytes_per_sequence=1000)))
elif command == "bench":
    if fault == "hang":
        open(os.environ["HUNG"], "w").write(str(os.getpid()))
        time.sleep(600)
    figures = dict(prefill_tokens_per_s=1, decode_tokens_per_s=80, weight_bytes=151200, read_bytes_per_s=1e7)
    print("garbage" if fault == "garbage" else json.dumps(figures))
elif command == "tune":
    print("ingot: stages 3 is rejected: planted", file=sys.stderr)
    open(after("-o")[0], "w").close()
elif command == "logits":
    runs = len(os.listdir(os.environ["TMPDIR"]))  # each has a folder there
    on_gpu = dict(wrong=1.5, nan=float("nan"), race=1 + runs * 1e-6).get(fault, 1)
    for tokens, output in zip(after("--tokens"), after("--output")):
        rows = len(open(tokens).read().split())
        header = repr(dict(descr="<f4", shape=(rows, 2))).encode()
        row = struct.pack("ff", 1, on_gpu if after("--device") == ["cuda"] else 1)
        open(output, "wb").write(b"\\x93NUMPY\\1\\0" + struct.pack("H", len(header)) + header + row * rows)
"""


def write_program(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture(scope="session")
def archive(build_folder):
    subprocess.run([QUALIFY, "bundle", "--build", build_folder], check=True)
    return build_folder / "ingot-qualify.tar.gz"


@pytest.fixture(scope="session")
def unpacked(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    subprocess.run(["tar", "xf", archive], cwd=folder, check=True)
    return folder


@pytest.fixture
def bundle(unpacked, tmp_path):
    return shutil.copytree(unpacked, tmp_path / "another machine", symlinks=True) / "ingot-qualify"


class Rehearsal:
    def __init__(self, bundle, simulator):
        self.bundle, self.simulator, self.out = bundle, simulator, bundle.parent / "out"

    def start(self, *flags, fault=None, rehearse=True):
        if fault:
            write_program(self.bundle / "ingot", STAND_IN)
        environment = self.simulator(OUT=str(self.out), FAULT=fault or "", HUNG=str(self.bundle / "hung"))
        # -S leaves only the standard library.
        command = [sys.executable, "-S", self.bundle / "qualify", *["--rehearse"] * rehearse, *flags]
        return subprocess.Popen(command, env=environment, cwd=self.bundle.parent)

    def run(self, *flags, **options):
        return self.start(*flags, **options).wait()

    def steps(self):
        return json.loads((self.out / "report.json").read_text())["steps"]

    def named(self, outcome):
        return {name: step.get("summary") for name, step in self.steps().items() if step["outcome"] == outcome}

    def wait_for_hang(self, process):
        while not (self.bundle / "hung").exists() or not (self.bundle / "hung").read_text():
            assert process.poll() is None
            time.sleep(0.05)
        return int((self.bundle / "hung").read_text())

    def sanitizer(self, script):
        return "--sanitizer", write_program(self.bundle / "sanitizer", f"#!/bin/sh\n{script}\n")


@pytest.fixture
def rehearsal(bundle, simulator, quick):
    variables = quick(BEST_SET) | {"INGOT_NVRTC": os.environ.get("INGOT_NVRTC", "")}  # the bundle finds its own
    return Rehearsal(bundle, functools.partial(simulator, **variables))


def test_the_bundle_needs_only_glibc(archive, bundle):
    assert archive.stat().st_size < 48 << 20
    log = subprocess.run([bundle / "ingot", "--version"], env={"LD_DEBUG": "libs"}, capture_output=True, text=True)
    assert log.stdout.startswith("ingot")
    loaded = [Path(line.split("calling init: ")[1]) for line in log.stderr.splitlines() if "calling init: " in line]
    foreign = {path.name.split(".")[0] for path in loaded if path.parent != bundle / "lib"}
    assert foreign <= {"ld-linux-x86-64", "libc", "libm", "libresolv"}
    assert not list(bundle.glob("lib/libc.so*"))


def test_the_c_compiler_does_not_get_the_bundled_libraries(bundle, tmp_path):
    compiler = write_program(tmp_path / "cc", '#!/bin/sh\necho "path=<$LD_LIBRARY_PATH>"; exit 1\n')
    command = [bundle / "ingot", "build", bundle / "conformance/cases/llama/model", "-o", tmp_path / "model"]
    result = subprocess.run([*command, "--target", "cpu"], env={"CC": compiler}, capture_output=True, text=True)
    assert "path=<>" in result.stderr


@pytest.mark.parametrize(("model", "parameters"), [(NINE_B, 9_780_235_392), (EIGHT_B, 8_030_261_248)])
def test_a_timed_model_has_its_published_size(ingot, quick, tmp_path, model, parameters):
    (tmp_path / "config.json").write_text(json.dumps(model.config()))
    flags = ["--synthetic-weights", "--target", "cpu", "--context", str(model.context)]
    subprocess.run([ingot, "build", tmp_path, "-o", tmp_path / "model", *flags], env=os.environ | quick([]), check=True)
    info = json.loads(subprocess.check_output([tmp_path / "model", "info", "--json"]))
    assert info["parameters"] == parameters


def test_a_rehearsal_passes(rehearsal):
    sanitizer = rehearsal.sanitizer('[ "$2" != memcheck ] || { shift 6; "$@"; } && echo "ERROR SUMMARY: 0 errors"')
    assert rehearsal.run(*sanitizer) == 0
    assert {"conformance/bamba", "compare/long", *BENCH_STEPS, *SANITIZER_STEPS} <= set(rehearsal.named("passed"))
    assert "tile_rows 128: prefill" in str(rehearsal.steps()["tune"]["facts"]["progress"])
    assert "ingot's own prefill has" in rehearsal.named("passed")["bench/cublas"]
    assert "(on the CPU) PyTorch" in rehearsal.named("passed")["pytorch/batch-1"]
    assert 0 < rehearsal.steps()["compare/long"]["facts"]["worst_error"] < 0.03
    assert sorted(os.listdir(rehearsal.out)) == ["log.txt", "report.json", "report.txt"]
    assert "no figure here is a GPU measurement" in (rehearsal.out / "report.txt").read_text().splitlines()[0]


def test_the_simulator_does_not_pass_for_a_gpu(rehearsal):
    assert rehearsal.run(rehearse=False) == 1
    assert "Simulated" in rehearsal.named("failed")["machine"]


def test_a_misspelled_step_is_no_success(rehearsal):
    assert rehearsal.run("--only", "sanitise", fault="none") == 1


def test_a_missing_sanitizer_is_a_skip(rehearsal):
    assert rehearsal.run("--only", "sanitize", "bench", fault="none") == 0
    assert sorted(rehearsal.named("skipped")) == sorted(SANITIZER_STEPS)
    # 100,000 bytes of matrices and, for each sequence, one token's cache and a state both ways.
    assert rehearsal.steps()["bench/batch-8"]["facts"]["decode_bytes_per_s"] == (100_000 + 8 * 2100) * 80 / 8


@pytest.mark.parametrize(
    ("fault", "step", "words"),
    [
        ("wrong", "compare/long", "against the CPU"),
        ("nan", "compare/long", "not finite"),
        ("race", "compare/long", "different bits"),
        ("garbage", "bench/batch-1", "JSONDecodeError"),
        ("build", "build/small", "planted"),
        ("none", "tune", "stages 3 is rejected"),
    ],
)
def test_it_carries_on_past_a_failure(rehearsal, fault, step, words):
    assert rehearsal.run("--only", step, "sanitize", fault=fault) == 1
    assert words in rehearsal.named("failed")[step]
    assert list(rehearsal.steps())[-1] in rehearsal.named("skipped")


def test_wrong_logits_fail_conformance(rehearsal):
    assert rehearsal.run("--only", "conformance", fault="none") == 1
    assert "shape" in rehearsal.named("failed")["conformance/bamba"]


def test_a_sanitizer_must_exit_cleanly_and_say_so(rehearsal):
    script = """case $2 in
        memcheck) echo "ERROR SUMMARY: 3 errors"; exit 1 ;;
        racecheck) echo "RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)" ;;
        synccheck) echo "ERROR SUMMARY: 0 errors" ;;
    esac"""
    assert rehearsal.run(*rehearsal.sanitizer(script), "--only", "sanitize", fault="none") == 1
    assert sorted(rehearsal.named("failed")) == sorted(SANITIZER_STEPS[:3])


def test_the_deadline_ends_a_hang(rehearsal):
    assert rehearsal.run("--deadline", "5", "--only", "bench", fault="hang") == 1
    first, *rest = rehearsal.named("failed").values()
    assert "the deadline has passed" in first
    assert all(summary == "not started: the deadline has passed" for summary in rest)


def test_the_report_is_saved_as_it_goes_and_after_an_interruption(rehearsal):
    process = rehearsal.start("--only", "bench", fault="hang")
    hung = rehearsal.wait_for_hang(process)
    assert list(rehearsal.named("running")) == ["bench/batch-1"]
    assert "build/small" in (rehearsal.out / "report.txt").read_text()
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 1
    assert rehearsal.named("failed")["bench/batch-1"] == "interrupted"
    assert not Path(f"/proc/{hung}").exists()


def test_a_step_that_hangs_and_ignores_signals_does_not_stop_the_next(tmp_path):
    report = Report(tmp_path, {})
    stubborn = Step("stubborn", 0.5, lambda task: task.call("sh", "-c", "trap '' TERM; sleep 600 & sleep 600"))
    Runner(report, tmp_path).run_together([stubborn, Step("next", 600, lambda task: task.call("echo", "hi"))], 1)
    assert [step["summary"] for step in report.steps.values()] == ["not done in 0.5 s", "hi\n"]
