"""The command: executables and sources, code on request, and bad input."""

import ctypes
import ctypes.util
import importlib.util
import os
import re
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from cli_tools import CASES, EARLIER, ROOT, Weights, copy_checkpoint
from inspect_tools import about, device_of, sections_of

LLAMA = CASES / "llama/model"


def test_an_executable_and_its_source_agree(inspect, hostile, tmp_path):
    from_source = inspect(hostile.source, *hostile.flags, "--json", "--html", tmp_path / "source.html").succeeded()
    shutil.copyfile(hostile.path, tmp_path / "copy")  # which cannot be run
    from_file = inspect(tmp_path / "copy", "--json", "--html", tmp_path / "file.html").succeeded()
    assert from_source.out == from_file.out
    assert (tmp_path / "source.html").read_bytes() == (tmp_path / "file.html").read_bytes()


def test_the_report_does_not_depend_on_the_folder(inspect, tmp_path):
    pages = []
    for folder in (tmp_path / "one", tmp_path / "another/deeper"):
        copy_checkpoint("llama", folder / "model")
        (folder / "spec.yaml").write_text(
            f"checkpoint: {folder}/model\nlet:\n  activation: tanh\nlayers:\n  f(x): x * x\nschedule: f, decoder\n"
        )
        flags = "--synthetic-weights", "--target", "cpu", "--html", folder / "page.html"
        inspect(folder / "spec.yaml", *flags).succeeded()
        pages.append((folder / "page.html").read_text())
    assert pages[0] == pages[1]
    assert "f(x): x * x" in pages[0] and str(ROOT) not in pages[0]


def test_a_source_needs_no_pass_over_the_weights(inspect, tmp_path):
    checkpoint = copy_checkpoint("llama", tmp_path / "model")
    with Weights(checkpoint) as weights:
        weights.set_bits("model.layers.0.mlp.up_proj.weight", 0, 0x7FC0)  # a build refuses this NaN
    assert inspect(checkpoint, "--target", "cpu").succeeded().out == inspect(LLAMA, "--target", "cpu").out


def test_the_text_has_every_kernel_and_its_figures(inspect, bamba, simulator):
    text = inspect(bamba.path).succeeded().out
    assert "computed, not measured: sm_80 stands for the data sheet of the A100" in text
    for device in bamba.report["devices"]:
        for kernel in device["kernels"]:
            assert f"\n{device['name']} {kernel['name']}: {kernel['kind']}" in text
    cuda = device_of(bamba.report, "cuda")
    (group,), kernel = about(cuda["steps"][0]["kernels"], "o_proj"), about(cuda["kernels"], "o_proj")[0]
    own = inspect(bamba.path, "--kernel", kernel["name"]).succeeded().out
    assert "grid {} x {} x {}, {} threads".format(*group["shape"]["grid"], group["shape"]["threads"]) in own
    assert f"{kernel['resources']['sm_80']['registers']} registers" in own and "no spills" in own
    assert "decode, 1 row: 8.83 kB and 8.26 kflop in each launch (computed)" in own
    held = group["occupancy"]["sm_80"]
    assert "{resident_blocks} resident (limit: {limit}); {blocks} blocks in {waves:.2f} waves".format(**held) in own
    assert re.search(rf"{kernel['name']} .* memory +{100 * held['warp_share']:.0f}% +{held['waves']:.2f}\n", text)
    assert text.count("\n  occupancy  sm_80") == len(cuda["kernels"])
    assert "cuda" not in inspect(bamba.path, "--device", "cpu").succeeded().out


# Code


def test_the_stored_source_is_what_was_compiled(inspect, bamba):
    for device in bamba.report["devices"]:
        shown = inspect(bamba.path, "--show", "source", "--device", device["name"]).succeeded().out
        pieces = re.split(r"^// ---- (.*)\n", shown, flags=re.MULTILINE)
        files = dict(zip(pieces[1::2], pieces[2::2], strict=True))
        assert files == {path: (bamba.kept / path).read_text() for path in files}
        assert set(re.findall(r'^#include "(.*)"', shown, re.MULTILINE)) < set(files)


def test_one_kernels_source_comes_with_the_template_that_it_calls(inspect, bamba):
    for device in bamba.report["devices"]:
        for kernel in device["kernels"][:-1]:
            flags = "--show", "source", "--device", device["name"], "--kernel", kernel["name"]
            own, template = inspect(bamba.path, *flags).succeeded().out.split(f"// ---- {kernel['template']}\n")
            assert set(re.findall(r"\b(k\d\d_\w+)_Arguments", own)) == {kernel["name"]} and own.endswith(";\n}\n")
            called = re.search(r"\b(?!worker_wait)(\w+)(\(worker, |<k\d\d\w+_Shape)", own)[1]
            assert re.search(rf"(void|struct) {called}\b", template)


def test_ptx_and_cubin(inspect, bamba, simulator, tmp_path):
    whole = (bamba.kept / "sm_80.ptx").read_text()
    assert inspect(bamba.path, "--show", "ptx").succeeded().out == whole
    name = about(device_of(bamba.report, "cuda")["kernels"], "attend")[0]["name"]
    own = inspect(bamba.path, "--show", "ptx", "--kernel", name).succeeded().out
    assert re.findall(r"\.entry (\w+)", own) == [name] and own in whole and re.search(r"ret;\s*}\n$", own)
    with open(tmp_path / "cubin", "wb") as cubin:
        inspect(bamba.path, "--show", "cubin", "--device", "sm_80", stdout=cubin).succeeded()
    assert (tmp_path / "cubin").read_bytes() == (bamba.kept / "sm_80.cubin").read_bytes()
    inspect(bamba.path, "--show", "ptx", "--device", "cpu").failed("the CPU's kernels have no PTX")


@pytest.mark.wide  # nvdisasm comes with triton, which the basic tier lacks
def test_sass(inspect, hostile, simulator):
    triton = importlib.util.find_spec("triton")
    bundled = triton and str(Path(triton.origin).parent / "backends/nvidia/bin")
    program = shutil.which("nvdisasm") or shutil.which("nvdisasm", path=bundled) or pytest.skip("needs nvdisasm")
    name = about(device_of(hostile.report, "cuda")["kernels"], "head")[0]["name"]
    env = {"PATH": str(Path(program).parent), "INGOT_NVDISASM": ""}
    own = inspect(hostile.path, "--show", "sass", "--kernel", name, env=env).succeeded().out
    assert re.findall(r"\.section\s+\.text\.(\w+)", own) == [name] and "HMMA" in own and "EXIT" in own


def test_sass_without_a_working_nvdisasm(inspect, bamba, simulator, tmp_path):
    def show(**env):
        return inspect(bamba.path, "--show", "sass", env=env | {"TMPDIR": str(tmp_path)})

    show(INGOT_NVDISASM=str(tmp_path / "absent")).failed("SASS needs nvdisasm", "absent")
    show(INGOT_NVDISASM="false").failed("nvdisasm failed on the cubin for sm_80")
    if not Path("/usr/local/cuda/bin/nvdisasm").exists():
        show(INGOT_NVDISASM="", PATH=str(tmp_path), CUDA_HOME="", CUDA_PATH="").failed("SASS needs nvdisasm, which")
    assert not os.listdir(tmp_path)


# Bad input


def test_files_that_hold_no_model(inspect, ingot, bamba, tmp_path):
    subprocess.run(["strip", bamba.path, "-o", tmp_path / "stripped"], check=True)
    (tmp_path / "cut").write_bytes(bamba.path.read_bytes()[:-1])
    for path in (tmp_path / "stripped", tmp_path / "cut", ingot):
        inspect(path).failed("holds no model", "stripped or cut off")
    inspect(LLAMA / "model.safetensors").failed("is not a spec")
    inspect(tmp_path / "absent").failed("does not exist")


@pytest.mark.parametrize("section", ["report", "sources"])
def test_a_damaged_section(inspect, bamba, tmp_path, section):
    image = bytearray(bamba.path.read_bytes())
    image[sections_of(image)[section][0] + 100] ^= 1
    (tmp_path / "damaged").write_bytes(image)
    inspect(tmp_path / "damaged").failed(f"section '{section}' does not match its checksum")


def with_report(path, text, copy, name=b"report", size=None):
    """A copy with another report, and checksums to match. `size` is what the report claims to inflate to."""
    text = struct.pack("<Q", len(text) if size is None else size) + zlib.compress(text)
    xxhash = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits
    xxhash.argtypes, xxhash.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64
    image = bytearray(path.read_bytes())
    table, _, count = struct.unpack_from("<QQI", image, len(image) - 32)
    offset, _ = sections_of(image)["report"]
    image[offset : offset + len(text)] = text
    struct.pack_into(
        "<24sQQQ", image, image.index(b"report\0", table), name, offset, len(text), xxhash(text, len(text))
    )
    struct.pack_into("<Q", image, len(image) - 24, xxhash(bytes(image[table : table + 48 * count]), 48 * count))
    copy.write_bytes(image)
    return copy


def test_reports_that_this_ingot_did_not_write(inspect, bamba, tmp_path):
    copy = tmp_path / "copy"
    inspect(with_report(bamba.path, b"{}", copy, name=b"other")).failed("holds no report; build it again")
    inspect(with_report(bamba.path, b'{"version": 2}', copy)).failed("version 2; this ingot reads version 1")
    inspect(with_report(bamba.path, b"{", copy)).failed("not a JSON object")
    for size in 1, 3, 2**64 - 1:
        inspect(with_report(bamba.path, b"{}", copy, size=size)).failed("section 'report'")
    odd = b"""{"version": 1, "devices": [7, {"steps": [{"kernels": [{}]}], "kernels": [{"name": "k", "template": "t",
        "source": {"first_line": 9, "last_line": -9}, "fusions": [[{"line": 99}]], "callers": [-1]}]}]}"""
    assert " k: " in inspect(with_report(bamba.path, odd, copy)).succeeded().out
    assert "// ---- t" in inspect(copy, "--show", "source", "--kernel", "k").succeeded().out


@pytest.mark.parametrize(
    ("flags", "status", "phrase"),
    [
        (["--kernel", "k02_scam"], 1, "did you mean 'k02_scan'?"),
        (["--device", "sm_89"], 1, "no kernels for 'sm_89'"),
        (["--show", "source", "--device", "cpu", "--kernel", "sample"], 1, "part of the runtime"),
        (["--show", "asm"], 2, "--show takes source, ptx, cubin or sass"),
        (["--show", "cubin", "--kernel", "sample"], 2, "takes no --kernel"),
        (["--json", "--kernel", "sample"], 2, "the whole report"),
        (["--context", "8"], 2, "already built"),
        (["-o", "page.html"], 2, "inspect takes no -o"),
    ],
)
def test_wrong_flags(inspect, bamba, flags, status, phrase):
    assert inspect(bamba.path, *flags).failed(phrase, status=status).out == ""


def test_no_gpu_target_means_no_ptx(inspect):
    inspect(LLAMA, "--target", "cpu", "--show", "ptx").failed("no GPU target")


def test_the_page_appears_whole_or_not_at_all(inspect, bamba, tmp_path):
    page = tmp_path / "page.html"
    page.write_bytes(EARLIER)
    inspect(bamba.path, "--html", page, file_limit=10000).failed("cannot write", "page.html")
    assert os.listdir(tmp_path) == ["page.html"] and page.read_bytes() == EARLIER
    inspect(bamba.path, "--html", tmp_path / "absent/page.html").failed("cannot write")


def test_the_page_replaces_no_input(inspect, bamba, tmp_path):
    copy = shutil.copyfile(bamba.path, tmp_path / "copy")
    inspect(copy, "--html", copy).failed("would replace")
    checkpoint = copy_checkpoint("llama", tmp_path / "model")
    inspect(checkpoint, "--target", "cpu", "--html", checkpoint / "config.json").failed("would replace")
