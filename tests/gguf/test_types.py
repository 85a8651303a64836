"""Models that have every type of block, against float64 on the values that the gguf package gives those blocks."""

import json

import gguf
import numpy as np
import pytest
from cli_tools import sections
from executables import BEST_SET, INSTRUCTION_SETS, LESSER_SETS, cpu
from gguf_tools import HALVES, QUANTIZED, add_blocks, dequantize, finish, random_blocks
from layer_reference import attend, normalize, rope, sigmoid, softmax
from measures import HALF_TOLERANCE, assert_within, row_errors
from safetensors.numpy import save_file

HIDDEN, INNER, HEADS, KV_HEADS, HEAD_DIM, VOCABULARY, EXPERTS, EPS = 256, 512, 4, 2, 64, 72, 3, 1e-5
TOKENS = np.random.default_rng(0).permutation(VOCABULARY)[:66].tolist()
PRECISE = 1e-4

# GGUF's name, transformers' name, rows and columns
ATTENTION = [
    ("attn_q", "self_attn.q_proj", HEADS * HEAD_DIM, HIDDEN),
    ("attn_k", "self_attn.k_proj", KV_HEADS * HEAD_DIM, HIDDEN),
    ("attn_v", "self_attn.v_proj", KV_HEADS * HEAD_DIM, HIDDEN),
    ("attn_output", "self_attn.o_proj", HIDDEN, HEADS * HEAD_DIM),
]
MLP = [
    ("ffn_gate", "mlp.gate_proj", INNER, HIDDEN),
    ("ffn_up", "mlp.up_proj", INNER, HIDDEN),
    ("ffn_down", "mlp.down_proj", HIDDEN, INNER),
]


def draw_blocks(rng, name, count, size):
    """Blocks, and a factor on all of them, whose values are about `size`.

    Codes and small scales are any bits. Some blocks are larger than the rest, and some are tiny or zero.
    """
    blocks = random_blocks(rng, name, count)
    spread = rng.choice([0, 2**-8, 1, 2], count, p=[0.02, 0.08, 0.8, 0.1]) * rng.uniform(0.5, 1, count)
    signs = rng.choice([-1, 1], (len(HALVES[name]), count))

    def scaled(factor):
        for place, sign in zip(HALVES[name], signs, strict=True):
            blocks[:, place : place + 2] = (sign * spread * factor).astype(np.float16)[:, None].view(np.uint8)
        if name == "MXFP4":
            blocks[:, 0] = np.log2(np.maximum(spread * factor, 2.0**-127)).round() + 127
        return dequantize(name, blocks)

    factor = np.float32(size / scaled(1).std())
    scaled(factor)
    return blocks, factor if name == "NVFP4" else None


def through_int8(x):
    runs = x.reshape(-1, 32)
    scales = np.abs(runs).max(axis=1, keepdims=True) / 127 + 1e-30
    return (np.rint(runs / scales) * scales).reshape(x.shape)


def through_bf16(x):
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


class Llama:
    """Each matrix has the next of `types`. With experts, only they do, and every token takes them all."""

    def __init__(self, folder, types, embedding, head=None, has_experts=False):
        self.folder, self.has_experts, self.rng = folder, has_experts, np.random.default_rng(0)
        self.stored, self.values = {}, {}
        self.layers = len(types) // len(MLP if has_experts else ATTENTION + MLP)
        types = iter(types)
        self.draw("token_embd", embedding, VOCABULARY, HIDDEN)
        self.draw("output_norm", "F32", HIDDEN)
        if head:
            self.draw("output", head, VOCABULARY, HIDDEN)
        for layer in range(self.layers):
            self.draw(f"blk.{layer}.attn_norm", "F32", HIDDEN)
            self.draw(f"blk.{layer}.ffn_norm", "Q8_0", HIDDEN)
            for name, _, *shape in ATTENTION:
                self.draw(f"blk.{layer}.{name}", "BF16" if has_experts else next(types), *shape)
            for name, _, *shape in MLP:
                if has_experts:
                    self.draw(f"blk.{layer}.{name}_exps", next(types), EXPERTS, *shape)
                else:
                    self.draw(f"blk.{layer}.{name}", next(types), *shape)
            if has_experts:
                self.draw(f"blk.{layer}.ffn_gate_inp", "F32", EXPERTS, HIDDEN)
        self.path = self.write("model.gguf")[0]
        self.logits = self.forward(self.values)

    def draw(self, module, name, *shape):
        """What adds to the residual is smaller, so that rounding errors do not grow from layer to layer."""
        kind, factor = gguf.GGMLQuantizationType[name], None
        size = (0.5 if "down" in module or "attn_output" in module else 1) / shape[-1] ** 0.5
        size = 0.25 if module == "token_embd" else size
        if len(shape) == 1:
            blocks = gguf.quantize(self.rng.uniform(0.5, 1.5, shape), kind)
        elif name in QUANTIZED:
            blocks, factor = draw_blocks(self.rng, name, np.prod(shape) // gguf.GGML_QUANT_SIZES[kind][0], size)
            blocks = blocks.reshape(*shape[:-1], -1)
        else:
            blocks = gguf.quantize(self.rng.normal(0, size, shape), kind)
        self.stored[f"{module}.weight"] = name, blocks
        self.values[module] = dequantize(name, blocks).astype(float)
        if factor:
            factors = np.float32(factor * self.rng.uniform(0.5, 1.5, shape[:-2] or 1))
            self.stored[f"{module}.scale"] = "F32", factors
            self.values[module] *= factors.reshape(*shape[:-2], 1, 1)

    def write(self, name, **options):
        writer = gguf.GGUFWriter(self.folder / name, "llama", **options)
        writer.add_block_count(self.layers)
        writer.add_context_length(128)
        writer.add_embedding_length(HIDDEN)
        writer.add_feed_forward_length(INNER)
        writer.add_head_count(HEADS)
        writer.add_head_count_kv(KV_HEADS)
        writer.add_layer_norm_rms_eps(EPS)
        if self.has_experts:
            writer.add_expert_count(EXPERTS)
            writer.add_expert_used_count(EXPERTS)
        for tensor, stored in self.stored.items():
            add_blocks(writer, tensor, *stored)
        return finish(writer)

    def forward(self, values, rounded=np.asarray, attended=np.asarray):
        """Rope turns adjacent rows, as llama.cpp does. The functions round the inputs of blocks and attention."""

        def linear(x, module):
            return (rounded(x) if self.stored[f"{module}.weight"][0] in QUANTIZED else x) @ values[module].mT

        angles = np.outer(range(len(TOKENS)), 10000.0 ** -np.linspace(0, 1, HEAD_DIM // 2, endpoint=False))
        x, stack = values["token_embd"][TOKENS], "_exps" * self.has_experts
        for layer in (f"blk.{i}" for i in range(self.layers)):
            h = normalize(x, EPS) * values[f"{layer}.attn_norm"]
            q, k, v = (linear(h, f"{layer}.attn_{part}") for part in "qkv")
            q, k = (rope(part, np.cos(angles), np.sin(angles), HEAD_DIM, interleaved=True) for part in (q, k))
            x = x + linear(attend(*map(attended, (q, k, v)), HEAD_DIM, HEAD_DIM**-0.5), f"{layer}.attn_output")
            h = normalize(x, EPS) * values[f"{layer}.ffn_norm"]
            gate, up = (linear(h, f"{layer}.ffn_{part}{stack}") for part in ("gate", "up"))
            y = linear(gate * sigmoid(gate) * up, f"{layer}.ffn_down{stack}")
            x = x + (np.einsum("te,etc->tc", softmax(linear(h, f"{layer}.ffn_gate_inp")), y) if stack else y)
        return linear(normalize(x, EPS) * values["output_norm"], "output" if "output" in values else "token_embd")

    def bound(self, device, values):
        """A device may lose half as much again as its rounding of inputs does in float64."""
        roundings = [through_int8] if device.has_integer_products else [through_bf16, through_bf16]
        return max(HALF_TOLERANCE, 1.5 * row_errors(self.forward(values, *roundings), self.forward(values)).max())

    def write_adapter(self):
        """Updates every matrix of the layers. Returns the folder, and the values with it."""
        rng, folder, tensors, values = np.random.default_rng(1), self.folder / "adapter", {}, dict(self.values)
        for layer in range(self.layers):
            for name, module, rows, columns in ATTENTION + MLP:
                a, b = np.float32(rng.normal(0, columns**-0.5, (2, columns))), np.float32(rng.normal(0, 0.2, (rows, 2)))
                start = f"base_model.model.model.layers.{layer}.{module}"
                tensors |= {f"{start}.lora_A.weight": a, f"{start}.lora_B.weight": b}
                if name in ("attn_q", "attn_k"):  # PEFT has the two halves of a head apart
                    b = b.reshape(-1, 2, HEAD_DIM // 2, 2).swapaxes(1, 2).reshape(b.shape)
                values[f"blk.{layer}.{name}"] = values[f"blk.{layer}.{name}"] + b @ a
        folder.mkdir(exist_ok=True)
        save_file(tensors, folder / "adapter_model.safetensors")
        config = dict(peft_type="LORA", r=2, lora_alpha=2, target_modules=".*_proj")
        (folder / "adapter_config.json").write_text(json.dumps(config))
        return folder, values


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """Two ranks cut the first layer's attn_output inside a superblock."""
    types = ["Q2_K", "Q4_0", "Q3_K", "Q4_K", "Q5_0", "Q5_K", "Q6_K"]
    types += [name for name in QUANTIZED if name not in types]
    return Llama(tmp_path_factory.mktemp("dense"), types, embedding="Q5_K", head="Q6_K")


@pytest.fixture(scope="module")
def routed(tmp_path_factory):
    return Llama(tmp_path_factory.mktemp("routed"), [*QUANTIZED, "Q4_K"], embedding="Q3_K", has_experts=True)


@pytest.fixture
def model(request, name):
    return request.getfixturevalue(name)


each_model = pytest.mark.parametrize("name", ["dense", "routed"])


def assert_runs(executable, device, want, bound, *flags):
    """A prefill and single steps, and then a batch."""
    assert_within(executable.logits(device, TOKENS, "--prefill", len(TOKENS) - 1, *flags), want, bound)
    for got in executable.batch_logits(device, [TOKENS[:2]] * 3, "--batch", 3, "--prefill", 1, *flags):
        assert_within(got, want[:2], bound)


@pytest.mark.exhaustive
@each_model
def test_every_matrix_shows_in_the_logits(model):
    """Or else a wrong type could pass the tests below."""
    assert {*QUANTIZED} <= {name for name, _ in model.stored.values()}
    bound = model.bound(cpu(), model.values)
    for module, matrix in model.values.items():
        if model.stored[f"{module}.weight"][0] in QUANTIZED:
            changed = model.forward(model.values | {module: matrix / 2})
            assert row_errors(changed, model.logits).max() > 2 * bound, module


@pytest.mark.exhaustive(when=lambda name: name == "routed")
@each_model
def test_precisely(build, model):
    assert_runs(build(model.path, "--precise", sets=BEST_SET), cpu(), model.logits, PRECISE)


@pytest.mark.exhaustive(when=lambda name, device: name == "routed" or device in LESSER_SETS)
@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
@each_model
def test_on_the_cpu(build, model, device):
    assert_runs(build(model.path), device, model.logits, model.bound(device, model.values))


@pytest.mark.exhaustive(when=lambda name, gpu: (name, gpu) != ("dense", "sm_80"))
@pytest.mark.parametrize("gpu", ["sm_80", "sm_90a"])
@each_model
def test_in_the_simulator(build, model, card, gpu):
    assert_runs(build(model.path, gpus=gpu, sets=BEST_SET), card(gpu), model.logits, HALF_TOLERANCE)


@pytest.mark.exhaustive
@each_model
def test_on_two_ranks(build, model):
    assert_runs(build(model.path, "--precise", "--parallel", "tensor=2", sets=BEST_SET), cpu(), model.logits, PRECISE)


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", [*BEST_SET, "sm_80"], indirect=True)
def test_with_an_adapter_on_two_ranks(build, dense, device):
    folder, values = dense.write_adapter()
    want, bound = dense.forward(values), dense.bound(device, values)
    assert row_errors(want, dense.logits).min() > 2 * bound
    executable = build(dense.path, "--lora", f"it={folder}", "--parallel", "tensor=2", gpus="sm_80", sets=BEST_SET)
    assert_runs(executable, device.with_variables(INGOT_SIM_DEVICES=2), want, bound, "--adapter", "it")


@each_model
def test_parts_give_the_same_weights(compiler, model):
    def weights(path):
        compiler.build(path).succeeded()
        built = sections(compiler.output.read_bytes())
        return built[b"matrices"], built[b"constants"]

    parts = model.write("model.gguf", split_max_tensors=9)
    assert len(parts) > 2 and weights(parts[1]) == weights(model.path)
