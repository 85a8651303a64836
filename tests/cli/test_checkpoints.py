"""Checkpoints that are damaged, unusual, or not what their config says."""

import json
import math
import os
import random
import struct

import pytest
from cli_tools import MISSING, Weights, add_tokenizer, change_json

UP = "model.layers.1.mlp.up_proj.weight"
NORM = "model.norm.weight"
INDEX = "model.safetensors.index.json"
SHARD = "model-00002-of-00002.safetensors"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 140288\n"


@pytest.mark.parametrize(
    "changes, phrases",
    [
        ({"architectures": ["OtherForCausalLM"]}, ["unknown architecture 'OtherForCausalLM'", "LlamaForCausalLM"]),
        ({"architectures": None, "model_type": "other"}, ["unknown model_type 'other'", "llama"]),
        ({"architectures": MISSING, "model_type": MISSING}, ["neither 'architectures' nor 'model_type'"]),
        ({"hidden_act": "mish"}, ["unknown activation 'mish' ('hidden_act' in config.json)", "silu"]),
        ({"rope_parameters": {"rope_type": "stretchy"}}, ["unknown rope type 'stretchy'", "llama3"]),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, ["unknown rope type 'dynamic'"]),
        ({"rope_scaling": {"type": "linear"}}, ["'rope_scaling.factor' in config.json", "missing or null"]),
        ({"rope_scaling": {"type": "linear", "factor": 0}}, ["'rope_scaling.factor' in config.json", "is 0"]),
        ({"rope_scaling": "linear"}, ["'rope_scaling' in config.json must be a mapping"]),
        ({"rope_parameters": {"rope_theta": -1}}, ["'rope_parameters.rope_theta' in config.json"]),
        ({"hidden_size": MISSING}, ["'hidden_size' in config.json", "missing or null"]),
        ({"hidden_size": "64"}, ["'hidden_size' in config.json", "the string '64'"]),
        ({"hidden_size": 64.5}, ["'hidden_size' in config.json", "is 64.5"]),
        ({"vocab_size": 10**30}, ["'vocab_size' in config.json", "is 1e+30"]),
        ({"vocab_size": True}, ["'vocab_size' in config.json", "is true"]),
        ({"num_hidden_layers": -1}, ["'num_hidden_layers' in config.json"]),
        ({"num_hidden_layers": 2**40}, ["'num_hidden_layers' in config.json"]),
        ({"num_attention_heads": 0, "head_dim": None}, ["'num_attention_heads' in config.json", "is 0"]),
        ({"num_attention_heads": -2}, ["is -64", "'num_attention_heads' in config.json and 'head_dim'"]),
        ({"rms_norm_eps": math.nan}, ["'rms_norm_eps' in config.json must be a number"]),
        ({"rms_norm_eps": 1e300}, ["'rms_norm_eps' in config.json must be a finite number"]),
        ({"tie_word_embeddings": "false"}, ["'tie_word_embeddings' in config.json must be true or false"]),
        ({"max_position_embeddings": 0}, ["'max_position_embeddings' in config.json"]),
        ({"eos_token_id": "</s>"}, ["eos_token_id must be a token id"]),
        ({"eos_token_id": [2, 2**32]}, ["eos_token_id must be a token id"]),
        ({"quantization_config": {"quant_method": "gptq"}}, ["quantization_config"]),
        ({"intermediate_size": 97}, ["mlp.gate_proj.weight' should be [97, 64]; the checkpoint has [96, 64]"]),
        ({"tie_word_embeddings": False}, ["no tensor 'lm_head.weight' of shape [131, 64]"]),
        ({"attention_bias": True}, ["no tensor 'model.layers.0.self_attn.q_proj.bias' of shape [64]"]),
        ({"num_hidden_layers": 3}, ["the schedule has 3 layers, but the checkpoint has 2"]),
        ({"num_hidden_layers": 1}, ["the schedule ends after 1 layer, but the checkpoint has 2"]),
    ],
)
def test_config_that_is_refused(compiler, changes, phrases):
    compiler.build(compiler.checkpoint(**changes)).failed(*phrases)


@pytest.mark.parametrize("case", ["llama", "mamba2", "bamba"])
def test_no_value_in_a_config_crashes_the_compiler(compiler, case):
    values = [MISSING, None, True, "x", [], [1], {}, 0, -1, 1, 3, 0.5, 257, 2**21, 2**31, math.inf, math.nan]
    path = compiler.checkpoint(case) / "config.json"
    clean = path.read_text()
    for key, value in random.Random(0).sample([(key, value) for key in json.loads(clean) for value in values], 60):
        path.write_text(clean)
        change_json(path, **{key: value})
        compiler.build(path, "--synthetic-weights", env={"CC": "/nonexistent"}).failed()


@pytest.mark.parametrize(
    "name", ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", INDEX]
)
@pytest.mark.parametrize(
    "content, phrase",
    [
        (b"", "invalid JSON"),
        (b'{\n  "a": 1,\n}', ":3:1: invalid JSON"),
        (b"<!DOCTYPE html>", ":1:1: invalid JSON"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (LFS_POINTER.encode(), "git-lfs pointer"),
    ],
)
def test_file_that_is_no_json(compiler, name, content, phrase):
    folder = add_tokenizer(compiler.checkpoint("llama-legacy"))
    (folder / name).write_bytes(content)
    compiler.build(folder).failed(name, phrase)


def test_json_as_people_save_it(compiler):
    folder = add_tokenizer(compiler.checkpoint("llama-legacy"))
    clean = compiler.image(folder)
    change_json(
        folder / "config.json",
        hidden_size=64.0,
        eos_token_id=2.0,
        _name_or_path="NaN \\",
        task_specific_params=[math.inf, -math.inf, math.nan],
    )
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": int(1e30)}))
    for path in folder.glob("*.json"):
        text = json.dumps(json.loads(path.read_text()), indent="\t", sort_keys=True)
        path.write_bytes(("\ufeff" + text + "\n\n").replace("\n", "\r\n").encode())
    assert compiler.image(folder) == clean


def test_bare_infinity_is_infinity(compiler):
    clean = compiler.image(compiler.checkpoint("mamba2"))
    assert compiler.image(compiler.checkpoint("mamba2", time_step_limit=[0, math.inf])) == clean
    assert compiler.image(compiler.checkpoint("mamba2", time_step_limit=[0, 1e30])) != clean


def test_sharded_and_linked_files(compiler):
    folder = compiler.checkpoint("llama-legacy")
    clean = compiler.image(folder)
    blobs = folder.rename(compiler.folder / 'it\'s "blobs"')
    folder.mkdir()
    for path in blobs.iterdir():
        (folder / path.name).symlink_to(path)
    assert compiler.image("model/") == clean
    (blobs / SHARD).unlink()
    compiler.build(folder).failed("cannot open", SHARD)


@pytest.mark.parametrize(
    "name, phrase",
    [
        ("config.json", "cannot open model/config.json"),
        (INDEX, "neither model.safetensors nor model.safetensors.index.json"),
        (SHARD, f"cannot open model/{SHARD}"),
    ],
)
def test_missing_file(compiler, name, phrase):
    (compiler.checkpoint("llama-legacy") / name).unlink()
    compiler.build("model").failed(phrase)


@pytest.mark.parametrize(
    "names, advice",
    [
        (["pytorch_model.bin"], "save_pretrained"),
        (["pytorch_model-00001-of-00002.bin", "pytorch_model-00002-of-00002.bin"], "save_pretrained"),
        (["consolidated.00.pth"], "save_file"),
        (["weights.pt"], "save_file"),
    ],
)
def test_weights_in_pytorchs_own_format(compiler, names, advice):
    folder = compiler.checkpoint()
    for name in [*names, "optimizer.pt", "rng_state.pth", "training_args.bin"]:
        (folder / name).write_bytes(b"PK")
    compiler.build("model").succeeded()
    (folder / "model.safetensors").unlink()
    compiler.build("model").failed(f"model/{names[0]} is a PyTorch pickle", advice)


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_weights_that_are_no_file(compiler, make):
    path = compiler.checkpoint() / "model.safetensors"
    path.unlink()
    make(path)
    compiler.build("model").failed("model.safetensors is not a regular file")


@pytest.mark.parametrize(
    "weight_map, phrase",
    [
        (MISSING, "has no weight_map"),
        ([SHARD], "has no weight_map"),
        ({UP: 3}, "inside the checkpoint's folder"),
        ({UP: "../model/" + SHARD}, "inside the checkpoint's folder"),
        ({UP: "/" + SHARD}, "inside the checkpoint's folder"),
        ({UP: SHARD}, "no tensor 'model.embed_tokens.weight'"),
        ({UP: SHARD, NORM: "./" + SHARD}, "two shards"),
    ],
)
def test_index_that_is_wrong(compiler, weight_map, phrase):
    change_json(compiler.checkpoint("llama-legacy") / INDEX, weight_map=weight_map)
    compiler.build("model").failed(phrase)


@pytest.mark.parametrize(
    "content, phrase",
    [
        (LFS_POINTER.encode(), "git-lfs pointer"),
        (b"<!DOCTYPE html><html>Not found</html>", "not a safetensors file"),
        (b"PK\x03\x04" + bytes(100), "not a safetensors file"),
        (struct.pack("<Q", 2**64 - 1) + b"{}", "not a safetensors file"),
        (struct.pack("<Q", 0) + b"{}", "invalid JSON"),
        (struct.pack("<Q", 2) + b"{}", "has no tensors"),
    ],
)
def test_weights_that_are_something_else(compiler, content, phrase):
    (compiler.checkpoint() / "model.safetensors").write_bytes(content)
    compiler.build("model").failed(phrase)


def test_weights_cut_off(compiler):
    path = compiler.checkpoint() / "model.safetensors"
    size = path.stat().st_size
    header_end = size - len(Weights(path).data)
    for length in [size - 1, size // 2, header_end + 1, header_end, header_end - 1, *range(10, -1, -1)]:
        os.truncate(path, length)
        compiler.build("model").failed("model/model.safetensors: the file is cut off")


@pytest.mark.parametrize(
    "entry, phrase",
    [
        ({"shape": [64, 96]}, "should be [96, 64]; the checkpoint has [64, 96]"),
        ({"shape": [96, 64, 1]}, "should be [96, 64]; the checkpoint has [96, 64, 1]"),
        ({"shape": [96, 65]}, "has 12288 bytes for 6240 BF16 values"),
        ({"shape": [-96, -64]}, "no valid dtype, shape and data_offsets"),
        ({"dtype": "I16"}, "is I16"),
        ({"dtype": "F32"}, "has 12288 bytes for 6144 F32 values"),
        ({"data_offsets": [2, 12290]}, "overlaps another"),
    ],
)
def test_tensor_that_is_wrong(compiler, entry, phrase):
    with Weights(compiler.checkpoint()) as weights:
        weights.header[UP] |= entry
    compiler.build("model").failed(UP, phrase)


def test_bytes_that_shift_the_tensors(compiler):
    """As when a download was resumed at the wrong place, or line ends were converted."""
    with Weights(compiler.checkpoint()) as weights:
        weights.data[1000:1000] = bytes(2)
    compiler.build("model").failed("the last 2 bytes belong to no tensor")


def test_missing_tensor(compiler):
    with Weights(compiler.checkpoint()) as weights:
        weights.rename(UP, UP + "s")
    compiler.build("model").failed(f"no tensor '{UP}' of shape [96, 64]", f"'{UP}s'")


def test_unused_tensor_cannot_steer_the_terminal(compiler):
    with Weights(compiler.checkpoint()) as weights:
        weights.add("extra\x1b[2J%n", [2, 3])
    compiler.build("model").failed("nothing in the model uses the checkpoint's tensor 'extra?[2J%n' [2, 3]")


@pytest.mark.parametrize("bits, shown", [(0x7FC0, "nan"), (0x7F80, "inf"), (0xFF80, "-inf")])
@pytest.mark.parametrize("name, index, place", [(UP, 96 * 64 - 1, "[95, 63]"), (NORM, 5, "[5]")])
def test_weight_that_is_not_finite(compiler, name, index, place, bits, shown):
    with Weights(compiler.checkpoint()) as weights:
        weights.set_bits(name, index, bits)
    compiler.build("model").failed(f"tensor '{name}' holds {shown} at {place}")


@pytest.mark.parametrize(
    "source, phrase",
    [
        ("absent", "absent does not exist"),
        ("model/model.safetensors", "for a checkpoint, name its folder"),
        ("model/config.json", "a config alone needs --synthetic-weights"),
    ],
)
def test_source_that_is_no_checkpoint(compiler, source, phrase):
    compiler.checkpoint()
    compiler.build(source).failed(phrase)
