"""Quantized weights and adapters on several ranks, against the same model on one."""

import json

import numpy as np
import pytest
import yaml
from cli_tools import CASES, run, sections
from executables import BEST_SET, cpu
from measures import assert_conforms, assert_within, row_errors
from mpi_tools import mpirun
from safetensors.numpy import save_file

VOCABULARY, HIDDEN, HEADS, KEY_HEADS, HEAD_DIM, INNER, ADDED = 131, 64, 6, 3, 24, 420, 5
TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=20).tolist()
FLOAT_ROUNDING = 2e-5

# The first layer's cuts fall within groups and blocks. The second has scales that span all ranks.
FORMATS = {
    "0.self_attn.o_proj": "int4-g32",
    "0.mlp.*": "fp8-block",
    "1.self_attn.o_proj": "int8-channel",
    "1.mlp.down_proj": "fp8-tensor",
}
PROJECTIONS = {
    "self_attn.q_proj": (HEADS * HEAD_DIM, HIDDEN),
    "self_attn.k_proj": (KEY_HEADS * HEAD_DIM, HIDDEN),
    "self_attn.v_proj": (KEY_HEADS * HEAD_DIM, HIDDEN),
    "self_attn.o_proj": (HIDDEN, HEADS * HEAD_DIM),
    "mlp.gate_proj": (INNER, HIDDEN),
    "mlp.up_proj": (INNER, HIDDEN),
    "mlp.down_proj": (HIDDEN, INNER),
}
LINEAR = {f"model.layers.{layer}.{name}": shape for layer in range(2) for name, shape in PROJECTIONS.items()}
ENDS = dict.fromkeys(["model.embed_tokens", "lm_head"], (VOCABULARY, HIDDEN))
NORMS = [f"model.layers.{layer}.{name}_layernorm" for layer in range(2) for name in ("input", "post_attention")]


def drawn(shapes, seed):
    """A matrix keeps the size of its input, and a vector is near 1."""
    random = np.random.default_rng(seed)
    values = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return {name: 1 + x / 4 if x.ndim == 1 else x / x.shape[1] ** 0.5 for name, x in values.items()}


def write_base(folder, inner=INNER):
    shapes = {module: tuple(inner if size == INNER else size for size in shape) for module, shape in LINEAR.items()}
    shapes |= ENDS | dict.fromkeys([*NORMS, "model.norm"], (HIDDEN,))
    tensors = {f"{module}.weight": shape for module, shape in shapes.items()}
    tensors |= {f"{module}.bias": shape[:1] for module, shape in LINEAR.items() if "self_attn" in module}
    save_file(drawn(tensors, 0), folder / "model.safetensors")
    config = json.loads((CASES / "llama/model/config.json").read_text())
    config |= dict(num_attention_heads=HEADS, num_key_value_heads=KEY_HEADS, head_dim=HEAD_DIM, attention_bias=True)
    config |= dict(intermediate_size=inner, tie_word_embeddings=False)
    (folder / "config.json").write_text(json.dumps(config))


def write_adapter(folder, targets, more, **options):
    shapes = {f"{module}.lora_A.weight": (4, columns) for module, (_, columns) in targets.items()}
    shapes |= {f"{module}.lora_B.weight": (rows, 4) for module, (rows, _) in targets.items()}
    folder.mkdir()
    tensors = drawn({f"base_model.model.{name}": shape for name, shape in (shapes | more).items()}, 1)
    save_file(tensors, folder / "adapter_model.safetensors")
    config = dict(peft_type="LORA", r=4, lora_alpha=2, target_modules=list(targets))
    (folder / "adapter_config.json").write_text(json.dumps(config | options))


def write_adapters(folder):
    targets = LINEAR | {"lm_head": ENDS["lm_head"]}
    magnitudes = {f"{module}.lora_magnitude_vector": shape[:1] for module, shape in targets.items()}
    write_adapter(folder / "dora", targets, magnitudes, use_dora=True)

    biases = {f"{module}.lora_B.bias": shape[:1] for module, shape in LINEAR.items()}
    biases |= {f"{module}.base_layer.bias": shape[:1] for module, shape in LINEAR.items() if "self_attn" in module}
    write_adapter(folder / "biases", LINEAR, biases, lora_bias=True, bias="all")

    saved = {module: shape for module, shape in LINEAR.items() if "mlp" in module}
    saved |= dict.fromkeys(NORMS, (HIDDEN,)) | dict.fromkeys(ENDS, (VOCABULARY + ADDED, HIDDEN))
    targets = {module: shape for module, shape in LINEAR.items() if "o_proj" in module}
    weights = {f"{module}.weight": shape for module, shape in saved.items()}
    write_adapter(folder / "saved", targets, weights, modules_to_save=list(saved))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    write_base(folder)
    write_adapters(folder)
    return folder


def write_spec(folder, name, **keys):
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(dict(checkpoint=".", context=64, **keys), sort_keys=False))
    return path


def assert_as_on_one_rank(build, spec, parallel, *flags):
    """Returns the logits."""
    got, want = (
        build(spec, "--precise", *more, sets=BEST_SET).logits(cpu(), TOKENS, "--prefill", 17, *flags)
        for more in (["--parallel", parallel], [])
    )
    assert_within(got, want, FLOAT_ROUNDING)
    return got


# With four ranks, one has no key head of its own.
@pytest.mark.exhaustive(when=lambda parallel: parallel != "tensor=3")
@pytest.mark.parametrize("parallel", ["tensor=3", "tensor=4", "tensor=2,pipeline=2"])
@pytest.mark.parametrize("adapter", ["dora", "biases", "saved"])
def test_an_adapter_is_loaded_over_quantized_parts(build, folder, parallel, adapter):
    lora = dict(targets="*", saved="*", max_rank=4, added_tokens=ADDED)
    spec = write_spec(folder, "roomy", quant=dict(rules=FORMATS), lora=lora)
    base = assert_as_on_one_rank(build, spec, parallel)
    adapted = assert_as_on_one_rank(build, spec, parallel, "--adapter", folder / adapter)
    assert row_errors(adapted[:, :VOCABULARY], base).min() > 0.01


@pytest.mark.exhaustive
@pytest.mark.parametrize("adapter", ["dora", "biases", "saved"])
def test_gpus_take_their_parts_of_an_adapter(build, card, folder, adapter):
    spec = write_spec(folder, "plain", lora=dict(targets="*", saved="*", max_rank=4, added_tokens=ADDED))
    flags = TOKENS, "--prefill", 17, "--adapter", folder / adapter
    divided = build(spec, "--parallel", "tensor=2,pipeline=2", gpus="sm_90a", sets=BEST_SET)
    want = build(spec, "--precise", sets=BEST_SET).logits(cpu(), *flags)
    assert_conforms(divided.logits(card(INGOT_SIM_DEVICES="4"), *flags), want)


@pytest.mark.exhaustive
@pytest.mark.parametrize("layer", [0, 1])
def test_a_stage_may_have_nothing_to_adapt(build, folder, tmp_path, layer):
    module = f"model.layers.{layer}.mlp.down_proj"
    write_adapter(tmp_path / "it", {module: LINEAR[module]}, {})
    spec = write_spec(folder, f"layer-{layer}", lora=dict(adapters=dict(it=str(tmp_path / "it"))))
    base = assert_as_on_one_rank(build, spec, "pipeline=2", "--adapter", "none")
    assert row_errors(assert_as_on_one_rank(build, spec, "pipeline=2", "--adapter", "it"), base).min() > 0.01


@pytest.mark.exhaustive
@pytest.mark.parametrize("quant", ["none", "int4-g128", "int8-g32", "fp8-block", "fp8-channel", "mxfp4"])
def test_dora_is_merged_and_quantized_as_a_whole(build, folder, quant):
    lora = dict(adapters=dict(it="./dora"), merge=True)
    spec = write_spec(folder, quant, quant=dict(format=quant, head=quant), lora=lora)
    assert_as_on_one_rank(build, spec, "tensor=3")


@pytest.mark.exhaustive
def test_a_module_that_cannot_be_replaced_is_refused_by_name(build, folder, tmp_path):
    spec = write_spec(folder, "narrow", lora=dict(targets="*", saved=["*norm"], max_rank=4, added_tokens=ADDED))
    executable = build(spec, "--parallel", "tensor=2,pipeline=2", sets=BEST_SET)
    (tmp_path / "tokens").write_text("1 2 3")
    flags = "--device", "cpu", "--tokens", tmp_path / "tokens", "--output", tmp_path / "logits.npy"
    run(executable.path, "logits", *flags, "--adapter", folder / "saved").failed("mlp.", "would replace", "saved: [")


@pytest.mark.parametrize("quant", ["none", "int4-g32"])
@pytest.mark.parametrize("parallel", ["tensor=3", "pipeline=2"])
def test_the_file_grows_only_by_padding(compiler, folder, quant, parallel):
    def matrix_bytes(*flags):
        compiler.build(folder, "--quant", quant, *flags).succeeded()
        return len(sections(compiler.output.read_bytes())[b"matrices"])

    assert 1 <= matrix_bytes("--parallel", parallel) / matrix_bytes() < 1.25


@pytest.mark.exhaustive
def test_dora_checks_what_rank_0_reads_of_other_ranks_weights(build_for_mpi, tmp_path):
    """Each rank has a copy of the file, as on two machines. The first layer is not rank 0's, and has whole blocks."""
    inner, module = 1 << 15, "model.layers.0.mlp.down_proj"
    write_base(tmp_path, inner)
    magnitudes = {f"{module}.lora_magnitude_vector": (HIDDEN,)}
    write_adapter(tmp_path / "dora", {module: (HIDDEN, inner)}, magnitudes, use_dora=True)
    spec = write_spec(tmp_path, "wide", lora=dict(targets=["down_proj"], max_rank=4))
    whole, copy = build_for_mpi(spec, "--parallel", "pipeline=2", "--mpi"), tmp_path / "model"
    image = bytearray(whole.read_bytes())
    matrices = sections(image)[b"matrices"]
    image[image.index(matrices) + len(matrices) * 5 // 12] ^= 1
    copy.write_bytes(image), copy.chmod(0o755)
    (tmp_path / "tokens").write_text("1 2 3")
    words = "logits", "--tokens", tmp_path / "tokens", "--output", tmp_path / "logits.npy"
    mpirun("-n", 1, copy, *words, ":", "-n", 1, whole, *words).succeeded()
    mpirun("-n", 1, copy, *words, "--adapter", tmp_path / "dora", ":", "-n", 1, whole, *words).failed("is damaged")
