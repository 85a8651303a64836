"""Files that llama.cpp's converter wrote, against transformers. make_family_files.py makes them."""

import itertools
import json
import lzma
from pathlib import Path

import gguf
import numpy as np
import pytest
from cli_tools import run
from executables import BEST_SET, cpu
from gguf_tools import add_blocks, finish
from measures import HALF_TOLERANCE, assert_conforms, assert_within
from safetensors.numpy import save_file

FOLDER = Path(__file__).with_name("families")
NAMES = sorted(path.stem for path in FOLDER.glob("*.npz"))
# The files that are not named for the family that builds them.
FAMILY_OF = {
    "gpt2-floats": "gpt2",
    "llama-biases": "llama",
    "mistral": "llama",
    "gemma4-unified": "gemma4",
    "gemma4-per-layer": "gemma4",
    "gemma4-moe": "gemma4",
    "gemma4-nvfp4": "gemma4",
    "granite-attention-only": "granite",
    "granite-hybrid-moe": "granite-hybrid",
    "granite-attention-moe": "granite-hybrid",
    "bamba-usual-rope": "bamba",
    "nemotron-h-moe": "nemotron-h",
    "qwen3.5-mixed": "qwen3.5",
    "qwen3-next-whole": "qwen3-next",
    "gpt-oss-floats": "gpt-oss",
    "deepseek-v2-whole": "deepseek-v2",
    "deepseek-v3-whole": "deepseek-v3",
    "glm4-moe-lite": "deepseek-v3",
}
# Those that add few rules to another file's.
LESSER = {*FAMILY_OF, "mistral3", "olmo2", "qwen2", "granite", "granite-hybrid", "nemotron-h", "lfm2", "qwen3.5"}
LESSER -= {"gemma4-per-layer", "gemma4-moe", "granite-hybrid-moe", "nemotron-h-moe"}


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    for name in NAMES:
        (folder / f"{name}.gguf").write_bytes(lzma.decompress((FOLDER / f"{name}.gguf.xz").read_bytes()))
    return lambda name: folder / f"{name}.gguf"


def last_logits(executable, device, name, *flags, reference="logits"):
    """Some come from the prefill and some from decoding. Also their reference."""
    stored = np.load(FOLDER / f"{name}.npz")
    tokens, want = stored["tokens"].tolist(), stored[reference]
    return executable.logits(device, tokens, "--prefill", len(tokens) - 4, *flags)[-len(want) :], want


@pytest.mark.parametrize("name", NAMES)
def test_the_family_accounts_for_every_key_and_tensor(compiler, converted, name):
    said = compiler.build(converted(name)).succeeded().err
    assert "warning" not in said
    assert f": {FAMILY_OF.get(name, name)}, " in said


@pytest.mark.parametrize("name", ["deepseek-v2", "deepseek-v4", "qwen3-next", "gpt-oss", "granite-hybrid-moe"])
def test_synthetic_weights(compiler, converted, name):
    compiler.build(converted(name), "--synthetic-weights").succeeded()


@pytest.mark.exhaustive(when=lambda name: name in LESSER)
@pytest.mark.parametrize("name", NAMES)
def test_precise_logits(build, converted, name):
    executable = build(converted(name), "--precise", sets=["portable"])
    assert_within(*last_logits(executable, cpu("portable"), name), 1e-4)


@pytest.mark.exhaustive(when=lambda name, device: (name, device) != ("qwen3.5", "sm_90a"))
@pytest.mark.parametrize("device", [*BEST_SET, "sm_90a"], indirect=True)
@pytest.mark.parametrize("name", ["llama", "qwen3.5", "granite-hybrid-moe", "gpt-oss", "deepseek-v2"])
def test_rounded_logits(build, converted, name, device):
    """Where rows, columns or experts move. Rounded activations get the room of the quantized conformance cases."""
    executable = build(converted(name), gpus="sm_90a", sets=BEST_SET)
    assert_conforms(*last_logits(executable, device, name), 2 * HALF_TOLERANCE)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["deepseek-v2", "qwen3.5", "qwen3-next", "granite-hybrid-moe"])
def test_on_two_ranks(build, converted, name):
    executable = build(converted(name), "--precise", "--parallel", "tensor=2", sets=["portable"])
    assert_within(*last_logits(executable, cpu("portable"), name), 1e-4)


# Mixes of types, in which neighbours such as q and k, or gate and up, differ


def write_mixed(source, path, as_floats=False):
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if key != "general.architecture" and not key.startswith("GGUF."):
            writer.add_key_value(key, field.contents(), field.types[0])
    kinds = itertools.cycle(gguf.GGMLQuantizationType[name] for name in ("Q8_0", "Q5_0", "BF16", "Q4_1", "F16"))
    for tensor in reader.tensors:
        kind, values = tensor.tensor_type, tensor.data
        if tensor.name.endswith(".weight") and values.ndim > 1 and tensor.shape[0] % 32 == 0:
            values = gguf.quantize(gguf.dequantize(values, kind), kind := next(kinds))
            if as_floats:
                kind, values = gguf.GGMLQuantizationType.F32, gguf.dequantize(values, kind)
        add_blocks(writer, tensor.name, kind.name, values)
    return finish(writer)[0]


@pytest.mark.parametrize("name", [name for name in NAMES if name not in LESSER])
def test_a_mix_of_types_is_accepted(ingot, converted, tmp_path, name):
    assert (
        run(ingot, "check", write_mixed(converted(name), tmp_path / "m.gguf"), "--target", "cpu").succeeded().err == ""
    )


@pytest.mark.exhaustive
def test_a_mix_of_types_keeps_its_values(build, converted, tmp_path):
    name = "granite-hybrid-moe"
    files = [write_mixed(converted(name), tmp_path / f"{floats}.gguf", floats) for floats in (False, True)]
    got, want = (last_logits(build(path, "--precise", sets=["portable"]), cpu("portable"), name)[0] for path in files)
    assert_within(got, want, 1e-4)


# Adapters, which were made for the original checkpoint


@pytest.mark.exhaustive(when=lambda name: name != "qwen3.5")
@pytest.mark.parametrize("name", [name for name in NAMES if (FOLDER / f"{name}-adapter").exists()])
def test_an_adapter(build, converted, name):
    adapter = FOLDER / f"{name}-adapter"
    executable = build(converted(name), "--precise", f"--lora=tuned={adapter}", sets=["portable"])
    for choice in "tuned", adapter:
        assert_within(*last_logits(executable, cpu("portable"), name, "--adapter", choice, reference="adapted"), 1e-4)
    assert_within(*last_logits(executable, cpu("portable"), name), 1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["gpt2-floats", "gpt-oss-floats"])
def test_a_merged_adapter(build, converted, tmp_path, name):
    lora = dict(adapters=dict(tuned=str(FOLDER / f"{name}-adapter")), merge=True)
    (tmp_path / "spec.yaml").write_text(json.dumps(dict(checkpoint=str(converted(name)), lora=lora)))
    executable = build(tmp_path / "spec.yaml", "--precise", sets=["portable"])
    assert_within(*last_logits(executable, cpu("portable"), name, reference="adapted"), 1e-4)


def write_adapter(folder, module, rows, columns):
    folder.mkdir()
    config = dict(peft_type="LORA", r=2, lora_alpha=2, target_modules=[module])
    (folder / "adapter_config.json").write_text(json.dumps(config))
    start, shapes = f"base_model.model.model.layers.0.{module}", dict(A=(2, columns), B=(rows, 2))
    tensors = {f"{start}.lora_{part}.weight": np.ones(shape, np.float32) for part, shape in shapes.items()}
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder


SPLIT = [("deepseek-v2", "self_attn.kv_b_proj", 192, 64), ("qwen3-next", "linear_attn.in_proj_qkvz", 448, 64)]
RESCALED = [("falcon-h1", "self_attn.k_proj", 32, 64), ("falcon-h1", "feed_forward.down_proj", 64, 64)]


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("name, module, rows, columns", SPLIT + RESCALED)
def test_an_adapter_for_a_changed_module_is_refused(compiler, converted, name, module, rows, columns, merge):
    write_adapter(compiler.folder / "tuned", module, rows, columns)
    spec = dict(checkpoint=str(converted(name)), lora=dict(adapters=dict(tuned="tuned"), merge=merge))
    cause = "the converter has multiplied" if name == "falcon-h1" else "this model has no"
    compiler.build(compiler.write(json.dumps(spec))).failed(module, cause)


@pytest.mark.parametrize(
    "name, lora, module",
    [
        ("falcon-h1", "targets: all-linear", "mamba.in_proj"),
        ("falcon-h1", "saved: lm_head", "lm_head"),
        ("falcon-h1", "added_tokens: 1", "embed_tokens"),
        ("falcon-h1", "targets: up_proj, saved: input_layernorm", None),
        ("gemma4-nvfp4", "targets: down_proj", "experts.down_proj"),
        ("gemma4-nvfp4", "saved: per_expert_scale", "per_expert_scale"),
        ("gemma4-nvfp4", "targets: mlp.down_proj", None),
        ("gemma4-moe", "targets: down_proj", None),
    ],
)
def test_a_rescaled_module_takes_no_adapter_later(compiler, converted, name, lora, module):
    result = compiler.build(compiler.write(f"checkpoint: {converted(name)}\nlora: {{{lora}}}"))
    result.failed(f"{module}', which the converter has multiplied") if module else result.succeeded()


@pytest.mark.exhaustive
@pytest.mark.parametrize("name, module, rows, columns", SPLIT)
def test_a_split_module_takes_no_adapter_later(build, converted, tmp_path, name, module, rows, columns):
    (tmp_path / "spec.yaml").write_text(f"checkpoint: {converted(name)}\nlora: {{targets: all-linear}}")
    executable = build(tmp_path / "spec.yaml", sets=["portable"])
    adapter = write_adapter(tmp_path / "tuned", module, rows, columns)
    run(executable.path, "info", "--adapter", adapter).failed(module, "this model has no")
