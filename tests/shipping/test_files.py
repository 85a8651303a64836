"""External weights, `verify`, and builds that repeat."""

import json
import os
import shutil
import struct

import numpy as np
import pytest
from cli_tools import CASES, ROOT, run, sections
from conformance_cases import Case
from executables import BEST_SET, Executable, call, cpu
from measures import assert_conforms
from safetensors.numpy import save_file

LLAMA = CASES / "llama/model"


@pytest.fixture(scope="module")
def apart(build):
    return build(LLAMA, "--external-weights", gpus="sm_80")


@pytest.fixture
def copy(apart, tmp_path):
    shutil.copy(f"{apart.path}.weights", tmp_path / "moved.weights")
    return shutil.copy(apart.path, tmp_path / "moved")


def flip(path, section, at=0):
    content = bytearray(path.read_bytes())
    content[content.index(sections(bytes(content))[section]) + at] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("device", [*BEST_SET, "sm_80"], indirect=True)
def test_external_weights_are_found_beside_the_real_file(copy, device, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/link").symlink_to(copy)
    case = Case("llama")
    assert b"matrices" not in sections(copy.read_bytes())
    assert_conforms(Executable(tmp_path / "bin/link").logits(device, case.tokens)[-len(case.logits) :], case.logits)


def test_weights_that_are_missing_cut_or_another_builds_are_named(copy, compiler):
    weights = copy.with_suffix(".weights")
    weights.write_bytes(weights.read_bytes()[:-1])
    run(copy, "info").failed(str(weights), "cut off")
    weights.unlink()
    run(copy, "info").failed(str(weights), "does not exist")

    other = shutil.copytree(LLAMA, compiler.folder / "other") / "model.safetensors"
    content = bytearray(other.read_bytes())
    content[8 + struct.unpack_from("<Q", content)[0]] ^= 1
    other.write_bytes(content)
    command = [compiler.ingot, "build", "other", "-o", "twin", "--target", "cpu", "--external-weights"]
    run(*command, env=compiler.env, cwd=compiler.folder).succeeded()
    shutil.copy(compiler.folder / "twin.weights", weights)
    run(copy, "info").failed("another build")


def test_logits_replace_neither_weights_nor_an_adapters_files(copy, tmp_path):
    (folder := tmp_path / "my [own]").mkdir()
    for output in copy.with_suffix(".weights"), folder / "adapter_model.safetensors":
        output.touch()
        run(copy, "logits", "--tokens", "in", "--output", output, "--adapter", folder).failed("replace", status=2)


def test_a_failed_build_leaves_both_files(compiler, tmp_path):
    for name in "model", "model.weights":
        (tmp_path / "out" / name).write_text("earlier")
    command = [compiler.ingot, "build", LLAMA, "-o", "out/model", "--target", "cpu", "--external-weights"]
    run(*command, env={"CC": "false"}, cwd=tmp_path).failed("C compiler")
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == dict.fromkeys(
        ["model", "model.weights"], "earlier"
    )


@pytest.mark.parametrize("device", [*BEST_SET, "sm_80"], indirect=True)
def test_verify_passes_a_whole_model(apart, device):
    report = Executable(apart.path).call(device, "verify").stdout.decode()
    assert "12 of 12 rows" in report and "4 of 4 rows" in report and report.endswith("\npass\n")
    assert ("portable" in report) == (device.kind == "cpu" or cpu().name == "portable")


def test_verify_finds_damage_that_a_run_does_not(copy):
    flip(copy, b"report", at=100)
    run(copy, "bench", "--prompt-tokens", "1", "--new-tokens", "1").succeeded()
    run(copy, "verify").failed("damaged", "'report'")


@pytest.mark.parametrize("device", [*BEST_SET, "sm_80"], indirect=True)
def test_damaged_weights_or_code_do_not_run(copy, device):
    flip(copy.with_suffix(".weights"), b"matrices", at=5000)
    for command in "bench", "verify":
        result = run(copy, command, "--device", device.kind, env=device.environment)
        assert result.failed(f"{copy}.weights is damaged").out == ("fail\n" if command == "verify" else "")
    flip(copy, b"code", at=10)  # padding of the ELF header
    run(copy, "bench").failed("damaged", "'code'")


@pytest.mark.wide
def test_verify_finds_kernels_that_compute_wrongly(ingot, quick, tmp_path):
    if BEST_SET == ["portable"]:
        pytest.skip("needs an instruction set beside the portable one")
    (tmp_path / "cc.sh").write_text('case "$*" in *=portable_*) exec "$@" ;; esac\nexec "$@" -Dsqrtf=expf')
    variables = quick()
    variables["CC"] = variables["CC"].replace(" ", " sh cc.sh ", 1)

    run(ingot, "build", LLAMA, "-o", "wrong", "--target", "cpu", env=variables, cwd=tmp_path).succeeded()
    assert run(tmp_path / "wrong", "verify").failed("prefill on", "does not agree").out.endswith("\nfail\n")


@pytest.mark.wide
@pytest.mark.usefixtures("no_cache")
def test_the_same_inputs_give_the_same_bytes(ingot, build_folder, tmp_path):
    """With the real compilers, in other folders, on other cores and in another time zone."""
    target, cores, files = (
        "sm_80" if (build_folder / "sim/libcuda.so.1").exists() else "cpu",
        os.sched_getaffinity(0),
        [],
    )
    matrix = np.random.default_rng(0).normal(size=(4096, 64)).astype("f2")
    for name, allowed, zone in ("one", cores, "UTC"), ("a second", {min(cores)}, "Asia/Tokyo"):
        folder = tmp_path / name
        (folder / "tiny").mkdir(parents=True)
        (folder / "tiny/config.json").write_text("{}")
        shutil.copy(ROOT / "examples/tales/tokenizer.json", folder / "tiny")
        save_file(dict.fromkeys(["in.weight", "out.weight"], matrix), folder / "tiny/model.safetensors")
        model = 'linear(embedding("in", 4096, 64), "out", 4096)'
        (folder / "spec.yaml").write_text(f"version: 1\ncheckpoint: tiny\nquant: {{head: int8-g32}}\nmodel: {model}")
        run(
            *(ingot, "build", "spec.yaml", "-o", name, "--target", target),
            env={"TMPDIR": str(folder), "TZ": zone},
            cwd=folder,
            preexec_fn=lambda allowed=allowed: os.sched_setaffinity(0, allowed),
        ).succeeded()
        files.append(sections((folder / name).read_bytes()))
    assert [name for name in files[0] if files[0][name] != files[1][name]] == []
    assert (tmp_path / "one/one").read_bytes() == (tmp_path / "a second/a second").read_bytes()
    assert json.loads(run(tmp_path / "one/one", "info", "--json").out)["image_version"] == 1


def test_a_later_version_of_the_spec_is_refused_before_its_keys(compiler):
    compiler.assert_points("novelty: true\nversion: §2", "reads specs of version 1, not '2'")


def test_libevent_takes_nothing_that_only_glibc_2_36_has(build):
    symbols = call("nm", "--dynamic", "--undefined-only", build(LLAMA, sets=BEST_SET).path).stdout
    assert b"epoll_wait" in symbols and b"arc4random" not in symbols
