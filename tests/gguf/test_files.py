"""What the reader makes of files, whole and damaged. No model is compiled: driver.c shows what was read."""

import json
import math
import os
import resource
import shlex
import struct
import subprocess

import gguf
import numpy as np
import pytest
from cli_tools import ROOT, run
from gguf import GGUFValueType as Value
from gguf_tools import QUANTIZED, add_blocks, dequantize, finish, random_blocks

TYPES = gguf.GGMLQuantizationType


class Reader:
    def __init__(self, driver):
        self.driver = driver

    def describe(self, path):
        return json.loads(run(self.driver, path).succeeded().out)

    def floats(self, path, tensor):
        return np.frombuffer(subprocess.check_output([self.driver, path, tensor]), np.float32)

    def refuses(self, path, *phrases):
        """In little memory, whatever the counts say."""

        def limit():
            resource.setrlimit(resource.RLIMIT_DATA, (32 << 20, 32 << 20))

        run(self.driver, path, preexec_fn=limit).failed(*phrases)


@pytest.fixture(scope="module")
def reader(build_folder, tmp_path_factory):
    driver = tmp_path_factory.mktemp("driver") / "driver"
    archives = [build_folder / "libingot_compiler.a", build_folder / "libingot_runtime.a"]
    libraries = ["-ljansson", "-lutf8proc", "-lxxhash", "-lm"]
    cc = shlex.split(os.environ.get("CC") or "cc")
    run(*cc, "-I", ROOT, ROOT / "tests/gguf/driver.c", *archives, *libraries, "-o", driver).succeeded()
    return Reader(driver)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


# ---- Files that the gguf package writes ----


def test_blocks_have_the_values_that_gguf_gives_them(reader, path):
    rng, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "any")
    blocks = {name: random_blocks(rng, name, 600).reshape(4, 50, -1) for name in QUANTIZED}
    blocks |= {name: gguf.quantize(rng.normal(size=(3, 7)), TYPES[name]) for name in ("F32", "F16", "BF16")}
    for name, stored in blocks.items():
        add_blocks(writer, name, name, stored)
    finish(writer)
    for name, stored in blocks.items():
        np.testing.assert_array_equal(reader.floats(path, name), dequantize(name, stored).ravel(), name)


def test_knows_every_type_and_refuses_the_unread_by_name(reader, path):
    writer, want = gguf.GGUFWriter(path, "any"), {}
    for kind in set(TYPES) - {TYPES.Q8_1}:  # which no file has, and whose size the package and ggml disagree on
        columns, size = gguf.GGML_QUANT_SIZES[kind]
        add_blocks(writer, f"t{kind.value}", kind.name, np.zeros((5, 3 * size), np.uint8))
        want[f"t{kind.value}"] = [kind.name, f"[5, {3 * columns}]", 15 * size]
    finish(writer)
    assert reader.describe(path)["tensors"] == want
    for tensor, (name, _, _) in want.items():
        if name not in [*QUANTIZED, "F32", "F16", "BF16"]:
            run(reader.driver, path, tensor).failed(f"tensor '{tensor}' is {name}, which ingot does not read", "Q4_K")


def test_metadata_of_every_type(reader, path):
    values = {
        Value.UINT8: 255, Value.INT8: -128, Value.UINT16: 65535, Value.INT16: -32768, Value.UINT32: 2**32 - 1,
        Value.INT32: -(2**31), Value.UINT64: 2**63 - 1, Value.INT64: -(2**63), Value.FLOAT32: 1.5, Value.FLOAT64: 0.1,
        Value.BOOL: True, Value.STRING: "a\0é", Value.ARRAY: [[1, 2], [3]],
    }  # fmt: skip
    writer = gguf.GGUFWriter(path, "any")
    for kind, value in values.items():
        writer.add_key_value(kind.name, value, kind)
    writer.add_uint64("huge", 2**64 - 1)
    writer.add_array("not_finite", [math.inf, -math.inf, math.nan])
    finish(writer)
    want = {kind.name: value for kind, value in values.items()} | {"general.architecture": "any", "huge": 2.0**64}
    want["not_finite"] = [{"__float__": name} for name in ("Infinity", "-Infinity", "NaN")]
    assert reader.describe(path)["metadata"] == want


@pytest.mark.parametrize("alignment", [1, 8, 4096])
def test_alignment(reader, path, alignment):
    writer = gguf.GGUFWriter(path, "any")
    writer.add_custom_alignment(alignment)
    for first in 1, 4:
        writer.add_tensor(f"from{first}", np.arange(first, first + 3, dtype=np.float16))
    finish(writer)
    assert reader.floats(path, "from4").tolist() == [4, 5, 6]


def write_parts(path, names="abcde", **options):
    writer = gguf.GGUFWriter(path, "any", split_max_tensors=2, **options)
    for name in names:
        writer.add_tensor(name, np.full(3, ord(name), np.float32))
    return finish(writer)


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_part_stands_for_all(reader, path, small_first_shard):
    parts = write_parts(path, small_first_shard=small_first_shard)
    assert len(parts) == 3 + small_first_shard
    for part in parts:
        assert reader.describe(part)["metadata"]["general.architecture"] == "any"
        assert [reader.floats(part, name)[2] for name in "abcde"] == [*b"abcde"]


def test_refuses_parts_that_do_not_fit(reader, path):
    first, second, third = write_parts(path)
    whole = second.read_bytes()
    strangers = {
        "this part and the first belong to different models": write_parts(path.with_stem("more"), "abcdef")[1],
        "tensor 'a' is there twice": write_parts(path.with_stem("other"), "xyabz")[1],
        "is part 2 of 2, so its name must end in -00002-of-00002.gguf": write_parts(path.with_stem("few"), "abcd")[1],
        "is part 3 of 3, so its name": third,
        "named as one of 3 parts, but is whole": write_parts(path, "x")[0],
    }
    for message, stranger in strangers.items():
        second.write_bytes(stranger.read_bytes())
        reader.refuses(first, f"{second}: ", message)
    second.write_bytes(whole[:-32])
    reader.refuses(third, f"{second}: the file is cut off")
    second.unlink()
    reader.refuses(first, f"{second} is missing; all 3 parts")
    reader.refuses(first.rename(path), "its name must end in -00001-of-00003.gguf")
    reader.refuses(path.with_stem("model-00001-of-99999"), "the most is 4096")


# ---- Files that no writer would write ----


def string(text):
    return struct.pack("<Q", len(text)) + text


def key(name, kind, value):
    return string(name) + struct.pack("<I", kind) + value


def number(name, value):
    return key(name, Value.INT64, struct.pack("<q", value))


def array(kind, count):
    return struct.pack("<IQ", kind, count)


def tensor(name=b"t", sizes=(8,), kind=TYPES.F32, offset=0):
    return string(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset)


def file(keys=(), tensors=(), data=0, version=3, counts=None):
    header = b"GGUF" + struct.pack("<IQQ", version, *(counts or (len(tensors), len(keys))))
    header += b"".join([*keys, *tensors])
    return header + bytes(-len(header) % 32 + data)


DAMAGED = {
    "cut off inside its header": b"",
    "not a GGUF file": b"tjgg\3\0\0\0",
    "a web page, not a GGUF file": b"\n<!DOCTYPE html>\n<html>",
    "a git-lfs pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "big-endian": file(version=3 << 24),
    "version 1; ingot reads versions 2 and 3": file(version=1),
    "version 4;": file(version=4),
    "more than 65536 keys": file(counts=(0, 65537)),
    "more than 65536 tensors": file(counts=(2**64 - 1, 0)),
    "the name of a key has 257 bytes": file([number(b"k" * 257, 0)]),
    "the name of a tensor has 0 bytes": file(tensors=[tensor(b"")]),
    "the name of a key is not text": file([number(b"\x1b[2J", 0)]),
    "the name of a tensor is not text": file(tensors=[tensor(b"\xff")]),
    "key 'k' is there twice": file([number(b"k", 0)] * 2),
    "key 'k': the file is damaged: GGUF has no type of value 13": file([key(b"k", 13, b"")]),
    "key 'text': the metadata would take more than 256 MiB": file([key(b"text", Value.STRING, b"\xff" * 8)]),
    "key 'bytes': the metadata would take more": file([key(b"bytes", Value.ARRAY, array(Value.UINT8, 2**22))]),
    "key 'wraps': the metadata would take more": file([key(b"wraps", Value.ARRAY, array(Value.UINT64, 2**61))]),
    "key 'short': the file is cut off": file([key(b"short", Value.ARRAY, array(Value.STRING, 2**21))]),
    "arrays nest more than 4 deep": file([key(b"k", Value.ARRAY, array(Value.ARRAY, 1) * 5)]),
    "general.alignment is 0": file([number(b"general.alignment", 0)]),
    "general.alignment is 24": file([number(b"general.alignment", 24)]),
    f"general.alignment is {2**62}": file([number(b"general.alignment", 2**62)]),
    "key 'general.alignment' must be an integer": file([key(b"general.alignment", Value.FLOAT32, b"\0\0\xc0\x7f")]),
    "has 5 dimensions": file(tensors=[tensor(sizes=[1] * 5)]),
    "'long' is too large": file(tensors=[tensor(b"long", [2**63])]),
    "'wraps' is too large": file(tensors=[tensor(b"wraps", [2**16] * 4)]),
    "'empty' is too large": file(tensors=[tensor(b"empty", [0, 2**30, 2**30])]),
    "has type 4, which ingot does not know": file(tensors=[tensor(kind=4)]),
    "has type 4294967295": file(tensors=[tensor(kind=2**32 - 1)]),
    "rows of 128, but Q4_K comes in blocks of 256": file(tensors=[tensor(sizes=[128, 2], kind=TYPES.Q4_K)], data=160),
    "tensor 't' is there twice": file(tensors=[tensor(), tensor(offset=32)], data=64),
    "tensor 'u' overlaps another": file(tensors=[tensor(), tensor(b"u")], data=32),
    "tensor 't' follows bytes that belong to no tensor": file(tensors=[tensor(offset=2**64 - 32)], data=32),
    "the last 5 bytes belong to no tensor": file(tensors=[tensor()], data=37),
    "cut off: tensor 't' ends 1 bytes after it": file(tensors=[tensor()], data=31),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_refuses_damage(reader, path, message):
    path.write_bytes(DAMAGED[message])
    reader.refuses(path, str(path), message)


def test_reads_version_2_and_refuses_every_cut(reader, path):
    whole = file([key(b"k", Value.ARRAY, array(Value.STRING, 1) + string(b"v"))], [tensor(sizes=[3])], 12, version=2)
    path.write_bytes(whole)
    assert reader.describe(path) == {"metadata": {"k": ["v"]}, "tensors": {"t": ["F32", "[3]", 12]}}
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        run(reader.driver, path).failed("the file is cut off")


def test_a_file_that_was_merged_from_parts_is_whole(reader, path):
    path.write_bytes(file([number(b"split.no", 0), number(b"split.count", 0)], [tensor()], 32))
    assert [*reader.describe(path)["tensors"]] == ["t"]
