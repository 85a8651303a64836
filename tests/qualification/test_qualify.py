"""The bundle, unpacked and rehearsed in the simulator: once for real, and then with stand-ins that misbehave."""

import functools
import json
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import sys
import threading
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pytest
from executables import BEST_SET

from qualification import bundle as bundling
from qualification.builds import Builds
from qualification.floors import Costs, Rates, Span
from qualification.report import Report
from qualification.runner import Runner, Step, Use
from qualification.shapes import EIGHT_B, FULL, NINE_B, THIRTY_B, with_ranks
from qualification.steps import Qualification

pytestmark = pytest.mark.wide

QUALIFY = Path(__file__).parents[1] / "qualify"
BENCH_STEPS = ["bench/small/batch-1", "bench/small/batch-8", "bench/small/mixed", "bench/small-cublas/batch-1"]
SANITIZER_STEPS = ["sanitize/memcheck", "sanitize/racecheck", "sanitize/initcheck", "sanitize/synccheck"]

# Plays ingot, and every model that it builds. $FAULT is what goes wrong.
STAND_IN = f"""#!{sys.executable} -S
import json, os, shutil, struct, sys, time
command, words, fault = sys.argv[1], sys.argv[2:], os.environ["FAULT"]
after = lambda flag: [value for key, value in zip(words, words[1:]) if key == flag]
if command == "build":
    if fault == "build" and "cpu" not in words:
        sys.exit("ingot: error: planted")
    shutil.copy(sys.argv[0], after("-o")[0])
elif command == "inspect" and "--json" in words:
    cost = dict(weight_bytes=100_000, state_bytes=2000, context_bytes=100, row_flops=0, context_flops=0)
    cuda = dict(name="cuda", kernels=[dict(name="k", cost=cost)])
    cuda["programs"] = [dict(launches=[dict(kernel="k", stage="body")])]
    print(json.dumps(dict(model=dict(activations="auto"), devices=[cuda])))
elif command == "inspect":
    print("// Cuda compilation tools, release 12.9, V12.9.86")
elif command == "info":
    print(json.dumps(dict(layers=2, parameters=1)))
elif command == "bench" and "--prompt" in words:
    answers = [dict(text=after("--speculate") if fault == "wrong" else "")]
    print(json.dumps(dict(answers=answers, drafted_tokens=8, accepted_tokens=0 if fault == "garbage" else 3)))
elif command == "bench":
    if fault == "hang":
        open(os.environ["HUNG"], "w").write(str(os.getpid()))
        time.sleep(600)
    figures = dict(prefill_tokens_per_s=1, decode_tokens_per_s=80, read_bytes_per_s=1e7)
    figures["profile"] = dict(prefill=dict(kernels=[]), decode=dict(kernels=[dict(name="sample", seconds=1)]))
    print("garbage" if fault == "garbage" else json.dumps(figures))
elif command == "tune":
    print("ingot: stages 3 is rejected: planted", file=sys.stderr)
    open(after("-o")[0], "w").close()
elif command == "logits":
    on_gpu = dict(wrong=1.5, nan=float("nan"), race=1 + os.getpid() % 1000 * 1e-6).get(fault, 1)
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

    def start(self, *flags, fault=None, rehearse=True, **variables):
        if fault:
            write_program(self.bundle / "ingot", STAND_IN)
            (self.bundle / "qualification/pytorch_times.py").write_text('print(\'{"missing": "no PyTorch"}\')')
        environment = self.simulator(OUT=str(self.out), FAULT=fault or "", HUNG=str(self.bundle / "hung"))
        environment |= variables
        # -S leaves only the standard library.
        command = [sys.executable, "-S", self.bundle / "qualify", *["--rehearse"] * rehearse, *flags]
        return subprocess.Popen(command, env=environment, cwd=self.bundle.parent)

    def run(self, *flags, **options):
        return self.start(*flags, **options).wait()

    def steps(self):
        return json.loads((self.out / "report.json").read_text())["steps"]

    def named(self, outcome):
        return {name: step.get("summary") for name, step in self.steps().items() if step["outcome"] == outcome}

    def commands(self):
        """The steps that have started one, in order."""
        lines = (self.out / "log.txt").read_text().splitlines()
        return list(dict.fromkeys(line[1:].split("] $ ")[0] for line in lines if "] $ " in line))

    def carry(self):
        """Leaves only a read-only copy of the report, as a bare machine would get."""
        carried = self.out.rename(self.out.with_name("carried"))
        for path in carried.iterdir():
            path.chmod(0o444)
        return carried

    def wait_for_hang(self, process):
        while not (self.bundle / "hung").exists() or not (self.bundle / "hung").read_text():
            assert process.poll() is None
            time.sleep(0.05)
        return int((self.bundle / "hung").read_text())

    def sanitizer(self, script):
        return "--sanitizer", write_program(self.bundle / "sanitizer", f"#!/bin/sh\n{script}\n")


@pytest.fixture
def rehearsal(bundle, simulator, quick):
    return Rehearsal(bundle, functools.partial(simulator, **quick(BEST_SET)))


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


@pytest.mark.parametrize(
    ("model", "parameters"), [(NINE_B, 9_780_235_392), (EIGHT_B, 8_030_261_248), (THIRTY_B, 30_532_122_624)]
)
def test_a_timed_model_has_its_published_size(ingot, tmp_path, model, parameters):
    (tmp_path / "config.json").write_text(json.dumps(model.config()))
    flags = ["--synthetic-weights", "--target", "cpu", "--context", str(model.context)]
    assert f"parameters   {parameters}\n" in subprocess.check_output([ingot, "check", tmp_path, *flags], text=True)


def test_a_floor_counts_the_experts_that_rows_touch(ingot, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(THIRTY_B.config()))
    report = json.loads(
        subprocess.check_output([ingot, "inspect", tmp_path, "--synthetic-weights", "--target", "cpu", "--json"])
    )
    report["devices"][0]["name"] = "cuda"  # its matrices are as large, and need no NVRTC
    costs, expert, token = Costs(report), 48 * 2 * 3 * 2048 * 768, 48 * 2 * 2 * 512
    dense = 2 * (30_532_122_624 - 151936 * 2048) - 128 * expert
    draws = [{e for i in range(16) for e in random.Random(f"{n} {i}").sample(range(128), 8)} for n in range(200)]
    touched = statistics.mean(map(len, draws))
    assert costs.step([Span(999)]).bytes == pytest.approx(dense + 8 * expert + 1000 * token, rel=1e-3)
    assert costs.step([Span(999)] * 16).bytes == pytest.approx(dense + touched * expert + 16000 * token, rel=0.01)
    prefill, head = costs.step([Span(0, 2048)]), 2 * 151936 * 2048
    flops = 2048 * (dense - head + 8 * expert + 48 * 4 * 4096 * 1024) * 47 / 48  # of the last layer, only its keys
    assert prefill.flops == pytest.approx(flops, rel=0.01)
    assert Rates(3e12, 1e14).least_seconds(prefill) == (prefill.flops / 1e14, "arithmetic")
    assert Rates(3e12, None).least_seconds(prefill) == (prefill.bytes / 3e12, "memory")


def test_a_rehearsal_passes(rehearsal):
    sanitizer = rehearsal.sanitizer('[ "$2" != memcheck ] || { shift 6; "$@"; } && echo "ERROR SUMMARY: 0 errors"')
    assert rehearsal.run(*sanitizer, INGOT_SIM_DEVICES="2") == 0
    assert {"parallel/tensor", "parallel/nccl", "parallel/nccl-threads"} <= set(rehearsal.named("passed"))
    assert {
        "conformance/bamba",
        "compare/long",
        "bits/hybrid",
        "speculate/hybrid",
        *BENCH_STEPS,
        *SANITIZER_STEPS,
    } <= set(rehearsal.named("passed"))
    assert "context_splits 8: prefill" in str(rehearsal.steps()["tune"]["facts"]["progress"])
    assert "ingot's own prefill has" in rehearsal.named("passed")["bench/small-cublas/batch-1"]
    assert "(on the CPU) PyTorch" in rehearsal.named("passed")["pytorch/small"]
    assert re.search(r"sampling .* times its memory floor", rehearsal.named("passed")["bench/small/mixed"])
    shapes = [product["shape"] for product in rehearsal.steps()["products"]["facts"]["products"]]
    assert dict(rows=70, outputs=512, inputs=128, members=0, fp8=False) in shapes
    assert rehearsal.steps()["upload"]["facts"]["upload_bytes"] >= 2 * 106_000
    assert "2 clients get" in rehearsal.named("passed")["serve/penalties"]
    assert 0 < rehearsal.steps()["compare/long"]["facts"]["worst_error"] < 0.03
    assert sorted(os.listdir(rehearsal.out)) == ["log.txt", "report.json", "report.txt"]
    assert "no figure here is a GPU measurement" in (rehearsal.out / "report.txt").read_text().splitlines()[0]


def test_the_simulator_does_not_pass_for_a_gpu(rehearsal):
    assert rehearsal.run(rehearse=False, fault="none") == 1
    assert "Simulated" in rehearsal.named("failed")["machine"]


def test_the_bundle_finds_nvrtc_and_holds_it_against_the_driver(rehearsal):
    assert rehearsal.run(INGOT_NVRTC=os.environ.get("INGOT_NVRTC", ""), INGOT_SIM_DRIVER_VERSION="11080") == 1
    assert re.fullmatch(r"NVRTC: it is 1\d\.\d+, .* CUDA 11.8 cannot load", rehearsal.named("failed")["machine"])


def test_all_that_a_machine_lacks_is_named_at_once(rehearsal, tmp_path):
    compiler = write_program(tmp_path / "cc", "#!/bin/sh\necho 'In model.c:'; echo 'fatal error: no stdint.h'; exit 1")
    assert rehearsal.run(CC=str(compiler), INGOT_NVRTC="/no/libnvrtc.so", INGOT_SIM_ARCH="none") == 1
    driver, c_compiler, nvrtc = map(str.strip, rehearsal.named("failed")["machine"].splitlines())
    assert driver.startswith("driver:") and "cuInit" in driver
    assert c_compiler.startswith("C compiler:") and "no stdint.h" in c_compiler
    assert nvrtc.startswith("NVRTC:") and "/no/libnvrtc.so" in nvrtc
    assert list(rehearsal.steps()) == ["machine"]


def test_the_most_valuable_steps_come_first(unpacked, tmp_path):
    bundle, machine = unpacked / "ingot-qualify", {"target": "sm_90a", "cuda": "13.0", "nvrtc": "13.0", "cards": 1}
    cases, options = bundle / "conformance/cases", Namespace(rehearse=False, sanitizer="sanitizer")
    steps = Qualification(bundle, cases, tmp_path, options, machine).steps()
    assert [(step.name, [need.name for need in step.needs]) for step in steps[:2]] == [
        ("bench/llama/batch-1", ["rates", "build/llama"]),
        ("bench/llama/batch-64", ["rates", "build/llama"]),
    ]
    names = [step.name for step in steps]
    assert len(set(names)) == len(names)
    assert {f"conformance/{case.name}" for case in cases.iterdir()} < set(names)
    assert {name for step in steps for name in step.follows} < set(names)
    checks = "conformance", "sanitize", "compare", "bits", "speculate", "parallel"
    assert all(step.timed != step.name.startswith(checks) for step in steps)


def recorded_step(events, name, uses, *needs, meets=None, **more):
    def action(task):
        events.append(name)
        if meets:
            meets.wait(60)
        events.append(name)
        return ""

    return Step(name, 60, action, needs, uses, **more)


def test_with_few_cores_nothing_overlaps_with_a_timed_step(tmp_path):
    events, together = [], threading.Barrier(3)
    step = functools.partial(recorded_step, events)
    one, two = (step(f"build {i}", Use.CORES, meets=together) for i in (1, 2))
    timed = [step("bench 1", Use.TIMER, one), step("bench 2", Use.TIMER, two)]
    report = Report(tmp_path, "", {})
    steps = [step("case", Use.CARD, meets=together), *timed, step("check", Use.CARD, one)]
    Runner(report, tmp_path, cores=6).run_in_order(steps)
    assert set(events[:3]) == set(events[3:6]) == {"case", "build 1", "build 2"}
    assert events[6:] == [name for name in ("bench 1", "bench 2", "check") for _ in range(2)]
    assert report.outcomes() == {"passed": 6}


def test_with_many_cores_builds_go_on_beside_timed_steps_and_checks_do_not(tmp_path):
    events, together = [], threading.Barrier(2)
    step = functools.partial(recorded_step, events)
    slow, report = step("build", Use.CORES, meets=together), Report(tmp_path, "", {})
    steps = [
        step("late", Use.TIMER, slow),
        step("beside", Use.TIMER, follows=("late", "absent")),
        step("early", Use.TIMER, meets=together),
        step("check", Use.CARD),
    ]
    Runner(report, tmp_path, cores=16).run_in_order(steps)
    assert events[4:] == [name for name in ("late", "beside", "check") for _ in range(2)]
    assert report.outcomes() == {"passed": 5}


def test_a_bundle_without_cases_takes_a_checkout_s(rehearsal, build_folder, tmp_path, capfd):
    (tmp_path / "ingot").symlink_to(build_folder / "ingot")
    subprocess.run([QUALIFY, "bundle", "--without-cases", "--build", tmp_path], check=True)
    assert (tmp_path / "ingot-qualify.tar.gz").stat().st_size < 16 << 20
    cases = (rehearsal.bundle / "conformance/cases").rename(tmp_path / "cases")
    assert rehearsal.run("--only", "machine", fault="none") == 1
    assert "give --cases" in capfd.readouterr().err
    assert rehearsal.run("--only", "build/case-bamba", "--cases", cases, fault="none") == 0
    (cases / "bamba/case.json").write_text("{}")
    assert rehearsal.run("--only", "machine", "--cases", cases, fault="none") == 1
    assert "are not those of" in capfd.readouterr().err


def test_only_builds_only_what_it_needs(rehearsal):
    assert rehearsal.run("--only", "compare/long", fault="none") == 0
    assert rehearsal.commands() == ["machine", "build/small", "reference/long", "compare/long"]
    assert re.search(r"\[reference/long] \$ .* --device cpu .* --threads 2\n", (rehearsal.out / "log.txt").read_text())


def test_it_goes_on_from_a_report_that_was_carried_in(rehearsal):
    assert rehearsal.run("--only", "bench/small/batch-1", "compare/long", fault="wrong") == 1
    first, carried = rehearsal.steps()["bench/small/batch-1"], rehearsal.carry()
    (carried / "log.txt").unlink()
    assert (
        rehearsal.run("--resume", carried, "--only", "bench/small/batch-1", "compare/long", "bench/*cu", fault="none")
        == 0
    )
    assert sorted(rehearsal.commands()) == sorted(
        [
            "machine",
            "rates",
            "build/small",
            "reference/long",
            "compare/long",
            "build/small-cublas",
            "bench/small-cublas/batch-1",
        ]
    )
    assert rehearsal.steps()["bench/small/batch-1"] == first and rehearsal.steps()["compare/long"]["part"] == 2
    assert "ingot's own prefill has 100%" in rehearsal.named("passed")["bench/small-cublas/batch-1"]
    assert re.search(r"ok +bench/small/batch-1 .*\n.*\[part 1]", (rehearsal.out / "report.txt").read_text())


def test_another_report_is_not_mixed_in(rehearsal, capfd):
    def refusal(*flags, **options):
        assert rehearsal.run("--only", "bench", *flags, fault="none", **options) == 1
        assert rehearsal.steps()["bench/small/mixed"] == measured and "bench/small/batch-1" not in rehearsal.steps()
        return "".join(capfd.readouterr())

    assert rehearsal.run("--only", "bench/small/mixed", fault="none") == 0
    measured, resume = rehearsal.steps()["bench/small/mixed"], ("--resume", rehearsal.out)
    assert re.search("is of Simulated H100.*this is Simulated A100", refusal(*resume, INGOT_SIM_ARCH="sm_80"))
    assert "is a rehearsal's report" in refusal(*resume, rehearse=False)
    assert "cannot go on from" in refusal("--resume", rehearsal.bundle / "manifest.json")
    assert "No such file" in refusal("--resume", rehearsal.bundle)
    manifest = rehearsal.bundle / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"digest": "other"}))
    assert "the report of another bundle" in refusal(*resume)


def test_a_bundle_is_known_by_its_files(tmp_path):
    (tmp_path / "case").mkdir()
    digests = []
    for text in "one", "two", "one":
        (tmp_path / "case/logits").write_text(text)
        digests.append(bundling.digest([tmp_path]))
    assert digests[0] == digests[2] != digests[1]


def test_a_misspelled_step_is_no_success(rehearsal):
    assert rehearsal.run("--only", "sanitise", fault="none") == 1


def test_one_card_skips_the_step_that_needs_several(rehearsal):
    assert rehearsal.run("--only", "parallel", fault="none") == 0
    assert rehearsal.named("skipped") == {"parallel/nccl": "this machine has one card"}


def test_a_missing_sanitizer_is_a_skip(rehearsal):
    assert rehearsal.run("--only", "sanitize", "bench", fault="none") == 0
    assert sorted(rehearsal.named("skipped")) == sorted(SANITIZER_STEPS)
    # 100,000 bytes of matrices and, for each sequence, a state both ways and one token's cache, and then two.
    step = rehearsal.steps()["bench/small/batch-8"]["facts"]["step"]
    assert (step["seconds"], step["floor_seconds"]) == (8 / 80, (100_000 + 8 * 2150) / 1e7)


@pytest.mark.parametrize(
    ("fault", "step", "words"),
    [
        ("wrong", "compare/long", "against the CPU"),
        ("nan", "compare/long", "not finite"),
        ("race", "compare/long", "different bits"),
        ("wrong", "parallel/tensor", "against the CPU"),
        ("race", "bits/hybrid", "different bits"),
        ("wrong", "speculate/hybrid", "changed a text"),
        ("garbage", "speculate/hybrid", "0 of 8 guesses"),
        ("garbage", "bench/small/batch-1", "JSONDecodeError"),
        ("build", "build/small", "planted"),
        ("none", "tune", "stages 3 is rejected"),
    ],
)
def test_it_carries_on_past_a_failure(rehearsal, fault, step, words):
    assert rehearsal.run("--only", step, "sanitize", fault=fault) == 1
    assert words in rehearsal.named("failed")[step]
    assert sorted(rehearsal.named("skipped")) == sorted(SANITIZER_STEPS)


def test_a_step_fails_with_its_build(rehearsal):
    assert rehearsal.run("--only", "bench/small/mixed", fault="build") == 1
    assert rehearsal.named("failed")["bench/small/mixed"] == "it needs build/small"


def test_wrong_logits_fail_conformance(rehearsal):
    assert rehearsal.run("--only", "conformance", fault="none") == 1
    assert "shape" in rehearsal.named("failed")["conformance/bamba"]


def test_a_sanitizer_must_exit_cleanly_and_say_so(rehearsal):
    script = """case $2 in
        memcheck) echo "ERROR SUMMARY: 3 errors"; exit 1 ;;
        racecheck) echo "RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)" ;;
        synccheck) echo "error: 999" >&2; echo "========= Error: Device not supported."; exit 1 ;;
    esac"""
    assert rehearsal.run(*rehearsal.sanitizer(script), "--only", "sanitize", fault="none") == 1
    assert sorted(rehearsal.named("failed")) == sorted(SANITIZER_STEPS[:3])
    assert list(rehearsal.named("skipped")) == SANITIZER_STEPS[3:]


def test_the_deadline_ends_a_hang(rehearsal):
    assert rehearsal.run("--deadline", "5", "--only", "bench", fault="hang") == 1
    first, *rest = (rehearsal.named("unfinished")[name] for name in BENCH_STEPS)
    assert first == "the deadline has passed" and rest == ["not started"] * 3


def test_the_report_is_saved_as_it_goes_and_after_an_interruption(rehearsal):
    process = rehearsal.start("--only", "bench", fault="hang")
    hung = rehearsal.wait_for_hang(process)
    assert list(rehearsal.named("running")) == ["bench/small/batch-1"]
    assert "build/small" in (rehearsal.out / "report.txt").read_text()
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 1
    assert rehearsal.named("unfinished")["bench/small/batch-1"] == "interrupted"
    assert not Path(f"/proc/{hung}").exists()
    assert rehearsal.run("--only", "bench", "--resume", rehearsal.out, fault="none") == 0
    assert set(BENCH_STEPS) <= set(rehearsal.named("passed"))
    assert (rehearsal.out / "log.txt").read_text().count("[bench/small/batch-1] $") == 2


def test_a_step_that_hangs_and_ignores_signals_does_not_stop_the_next(tmp_path):
    report = Report(tmp_path, "", {})
    stubborn = Step("stubborn", 0.5, lambda task: task.call("sh", "-c", "trap '' TERM; sleep 600 & sleep 600"))
    Runner(report, tmp_path).run_in_order([stubborn, Step("next", 600, lambda task: task.call("echo", "hi"))])
    assert [step["summary"] for step in report.steps.values()] == ["not done in 0.5 s", "hi\n"]


ONLY_ON_A_CARD = {*(model for model, _ in [*FULL.comparisons.values(), *FULL.benchmarks.values()]), *FULL.bits.values()}
ONLY_ON_A_CARD |= {with_ranks(FULL.divided[0], "tensor=2,pipeline=2"), *FULL.speculating.values()}


@pytest.mark.parametrize("model", sorted(ONLY_ON_A_CARD, key=lambda model: model.name), ids=lambda model: model.name)
def test_a_model_that_only_a_card_gets_would_build(ingot, tmp_path, model):
    source, flags = Builds(ingot, tmp_path, "sm_90a").source_and_flags(replace(model, vocabulary=256))
    command = [ingot, "check", source, *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
