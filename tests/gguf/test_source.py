"""A GGUF file as the source of a build: the commands, a spec's rules, and the refusals."""

import json
import os
import re

import gguf
import numpy as np
import pytest
from cli_tools import ROOT, run
from executables import BEST_SET, cpu
from gguf_tools import add_blocks, dequantize, finish, random_blocks
from measures import assert_conforms, assert_within
from mock_hub import REPOSITORY, MockHub
from safetensors.numpy import save_file

VOCABULARY, LAYERS, HEADS, KV_HEADS = 80, 2, 4, 2
TOKENS = list(range(3, 23))
MODULES = {
    "attn_q": "self_attn.q_proj", "attn_k": "self_attn.k_proj", "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj", "ffn_gate": "mlp.gate_proj", "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj", "attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm",
}  # fmt: skip


class Llama:
    """A tiny model under GGUF's names, with its rows in transformers' order. Tests change its keys and tensors."""

    def __init__(self, width=64, head_dim=16, layers=LAYERS):
        self.rng, self.head_dim = np.random.default_rng(1), head_dim
        self.architecture = "llama"
        self.keys = {
            "block_count": layers, "context_length": 128, "embedding_length": width, "feed_forward_length": 96,
            "attention.head_count": HEADS, "attention.head_count_kv": KV_HEADS, "attention.key_length": head_dim,
            "attention.layer_norm_rms_epsilon": 1e-5, "rope.freq_base": 1234.56, "rope.dimension_count": head_dim,
        }  # fmt: skip
        q, kv = HEADS * head_dim, KV_HEADS * head_dim
        shapes = [(q, width), (kv, width), (kv, width), (width, q), (96, width), (96, width), (width, 96), width, width]
        self.tensors = {"token_embd.weight": self.draw((VOCABULARY, width)), "output_norm.weight": self.draw(width)}
        for layer in range(layers):
            self.tensors |= {
                f"blk.{layer}.{name}.weight": self.draw(shape) for name, shape in zip(MODULES, shapes, strict=True)
            }

    def draw(self, shape):
        values = self.rng.standard_normal(shape)
        return (values / shape[1] ** 0.5).astype(np.float16) if values.ndim > 1 else (1 + values / 4).astype(np.float32)

    def converted(self, name, values):
        """As llama.cpp's converter orders the rows of q and k."""
        if name.split(".")[-2] not in ("attn_q", "attn_k"):
            return values
        return values.reshape(-1, 2, self.head_dim // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)

    def write(self, path, whole_keys=None, **options):
        """A tensor may be a type's name with blocks, which are written as they are. Returns the parts."""
        path.parent.mkdir(exist_ok=True)
        writer = gguf.GGUFWriter(path, self.architecture, **options)
        writer.add_tokenizer_model("none")
        keys = {f"{self.architecture}.{key}": value for key, value in self.keys.items()} | (whole_keys or {})
        for key, value in keys.items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        for name, values in self.tensors.items():
            if isinstance(values, tuple):
                add_blocks(writer, name, *values)
            else:
                writer.add_tensor(name, np.ascontiguousarray(self.converted(name, values)))
        return finish(writer)

    def write_folder(self, folder):
        """The checkpoint that it would be converted from."""
        folder.mkdir(parents=True)
        names = {"token_embd": "model.embed_tokens", "output_norm": "model.norm"}
        layers = self.keys["block_count"]
        names |= {f"blk.{i}.{own}": f"model.layers.{i}.{name}" for i in range(layers) for own, name in MODULES.items()}
        tensors = {names[name.removesuffix(".weight")] + ".weight": values for name, values in self.tensors.items()}
        save_file(
            {name: np.ascontiguousarray(values) for name, values in tensors.items()}, folder / "model.safetensors"
        )
        config = dict(architectures=["LlamaForCausalLM"], model_type="llama", vocab_size=VOCABULARY, rms_norm_eps=1e-5)
        config |= dict(hidden_size=self.keys["embedding_length"], intermediate_size=96, num_hidden_layers=layers)
        config |= dict(num_attention_heads=HEADS, num_key_value_heads=KV_HEADS, head_dim=self.head_dim)
        config |= dict(rope_theta=1234.56, max_position_embeddings=128, tie_word_embeddings=True)
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def quantize(self, name, kind="Q8_0"):
        self.tensors[name] = kind, gguf.quantize(self.tensors[name], gguf.GGMLQuantizationType[kind])


@pytest.fixture
def llama():
    return Llama()


@pytest.fixture
def attempt(compiler, llama):
    """Builds the model as the test has left it, through a spec if there is more to say."""

    def built(*flags, spec=None, whole_keys=None):
        llama.write(compiler.folder / "m.gguf", whole_keys)
        return compiler.build(compiler.write(f"checkpoint: m.gguf\n{spec}") if spec else "m.gguf", *flags)

    return built


# A file is its checkpoint. An image holds its source's name, so both are called `model`.


def add_adapter(folder, rng):
    folder.mkdir()
    config = dict(peft_type="LORA", r=2, lora_alpha=4, target_modules=["q_proj", "k_proj"])
    (folder / "adapter_config.json").write_text(json.dumps(config))
    shapes = {"q_proj.lora_A": (2, 64), "q_proj.lora_B": (64, 2), "k_proj.lora_A": (2, 64), "k_proj.lora_B": (32, 2)}
    tensors = {
        f"base_model.model.model.layers.{layer}.self_attn.{name}.weight": rng.standard_normal(shape, np.float32)
        for layer in range(LAYERS)
        for name, shape in shapes.items()
    }
    save_file(tensors, folder / "adapter_model.safetensors")


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "config: {rope_theta: 99}",
        "quant: {format: int4-g32, head: int8-g32, keep: k_proj}",
        "parallel: {tensor: 2}",
        "lora: {adapters: {one: adapter}}",
        "lora: {adapters: {one: adapter}, merge: true}",
    ],
)
def test_it_builds_what_its_checkpoint_does(compiler, llama, settings):
    llama.write(compiler.folder / "file/model")
    llama.write_folder(compiler.folder / "folder/model")
    add_adapter(compiler.folder / "adapter", llama.rng)
    got, want = (compiler.image(compiler.write(f"checkpoint: {way}/model\n{settings}")) for way in ("file", "folder"))
    assert got == want


def test_a_split_file_from_the_hub_keeps_its_name(ingot, compiler, llama):
    """In the cache each part is a link to a hash."""
    parts = llama.write(compiler.folder / "m.gguf", split_max_tensors=7)
    with MockHub({part.name: part.read_bytes() for part in parts}) as hub:
        env = {"HF_HOME": str(compiler.folder), "HF_HUB_CACHE": str(compiler.folder / "hub"), "HF_ENDPOINT": hub.url}

        def name_of(source):
            report = run(ingot, "inspect", source, "--target", "cpu", "--json", env=env).succeeded().out
            return json.loads(report)["model"]["name"]

        assert name_of(f"hf:{REPOSITORY}/{parts[0].name}") == f"{REPOSITORY}/{parts[0].name}"
        (link,) = compiler.folder.glob(f"hub/*/snapshots/*/{parts[0].name}")
        assert link.is_symlink() and name_of(link) == parts[0].name


@pytest.mark.exhaustive
def test_tune_takes_it(compiler, llama, quick):
    llama.quantize("blk.0.attn_q.weight", "Q5_1")
    llama.write(compiler.folder / "m.gguf")
    words = "tune", "m.gguf", "-o", "tuned.yaml", "--device", "cpu", "--threads", "1", "--knobs", "streams"
    said = run(compiler.ingot, *words, env=quick(BEST_SET), cwd=compiler.folder).succeeded().err
    assert "streams 2: prefill" in said and "rejected" not in said
    compiler.build("m.gguf", "--tuning", "tuned.yaml").succeeded()


def test_any_part_of_a_split_file_is_the_whole(compiler, llama):
    parts = llama.write(compiler.folder / "m.gguf", split_max_tensors=7)
    want = compiler.image(llama.write(compiler.folder / "whole" / parts[1].name.replace("-of-", "-xx-"))[0])
    assert len(parts) == 3
    assert compiler.image(parts[1]).replace(b"-of-", b"-xx-") == want.replace(b"-of-", b"-xx-")


def test_the_other_commands_take_it(ingot, compiler, llama):
    llama.quantize("blk.0.ffn_up.weight", "Q5_1")
    (path,) = llama.write(compiler.folder / "m.gguf")
    for flags in [], ["--synthetic-weights"]:
        said = run(ingot, "check", path, "--target", "cpu", *flags).succeeded()
        assert "family       llama" in said.out and "q5_1" in said.out and said.err == ""
    assert "up_proj" in run(ingot, "inspect", path, "--target", "cpu").succeeded().out
    spec = compiler.write(run(ingot, "init", path, "--target", "cpu").succeeded().out)
    assert compiler.image(spec) == compiler.image(path)
    assert len(compiler.image(path, "--synthetic-weights")) < len(compiler.image(path)) - 50_000


@pytest.mark.parametrize(
    "embedding, spec, want",
    [("F16", "", "F16"), ("F32", "", "BF16"), ("Q8_0", "", "BF16"), ("Q8_0", "narrow_f32: f16", "F16")],
)
def test_only_a_file_of_f16_is_known_to_fit_f16(attempt, compiler, llama, embedding, spec, want):
    llama.tensors["token_embd.weight"] = llama.tensors["token_embd.weight"].astype(np.float32)
    llama.quantize("token_embd.weight", embedding)
    attempt("--emit", "emitted", spec=spec).succeeded()
    sources = "".join(path.read_text() for path in (compiler.folder / "emitted").glob("cpu_kernels.c"))
    assert sources.count("BF16") > 0 if want == "BF16" else sources.count("BF16") == 0


# A spec's rules


def test_rules_undo_any_arrangement(compiler, llama):
    llama.write_folder(compiler.folder / "folder/model")
    for layer in range(LAYERS):
        t = {name: llama.tensors.pop(f"blk.{layer}.{name}.weight") for name in list(MODULES)[2:]}
        moved = t["ffn_down"][:, 16:].reshape(64, 2, 4, 5, 2).swapaxes(2, 3).reshape(64, 80)
        stored = {
            "both": np.stack([t["ffn_gate"], t["ffn_up"]], axis=1).reshape(-1, 64),
            "top": t["attn_v"][:5],
            "bottom": t["attn_v"][5:],
            "stack": t["attn_output"].reshape(4, 16, 64)[:, ::-1],
            "down": np.concatenate([t["ffn_down"][:, :16], moved], axis=1),
            "gains": np.stack([-2 * t["attn_norm"], t["ffn_norm"]], axis=1),
        }
        llama.tensors |= {f"blk.{layer}.{name}.weight": values for name, values in stored.items()}
    llama.write(compiler.folder / "model")
    spec = """
        checkpoint: model
        gguf:
          tensors:
            N.mlp.gate_proj: gguf_part(gguf_swap("blk.N.both", 96, 2), 0, 96)
            N.mlp.up_proj: gguf_part(gguf_swap("blk.N.both", 96, 2), 96, 96)
            N.self_attn.v_proj: gguf_join(["blk.N.top", ["blk", N, "bottom"]])
            N.self_attn.o_proj: gguf_join([gguf_part("blk.N.stack", 15 - i, axis=1) for i in range(16)], axis=1)
            N.mlp.down_proj: gguf_swap("blk.N.down", 5, 4, run=2, first=16, axis=1)
            N.input_layernorm: -gguf_part("blk.N.gains", 0, axis=1) / 2
            N.post_attention_layernorm: gguf_part("blk.N.gains", 1, axis=1)
    """
    assert compiler.image(compiler.write(spec)) == compiler.image("folder/model")


@pytest.fixture(scope="module")
def moved_codes(tmp_path_factory):
    """A spec that moves rows and columns of codes, and the same model as floats in order.

    Runs of 128 columns change superblocks, and runs of 16 groups. NVFP4's scales lie beside its matrices.
    """
    tmp_path = tmp_path_factory.mktemp("moved")
    llama = Llama(width=256, head_dim=128, layers=1)
    stored = {}
    for name, kind, scale in ("attn_q", "Q6_K", 1), ("attn_output", "Q4_K", 1), ("attn_k", "NVFP4", 3e-4):
        rows, columns = llama.tensors[f"blk.0.{name}.weight"].shape
        blocks = random_blocks(
            llama.rng, kind, rows * columns // gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][0]
        )
        for place in {"Q6_K": [208], "Q4_K": [0, 2], "NVFP4": []}[kind]:
            blocks[:, place + 1] = blocks[:, place + 1] & 0x80 | (0x01 if kind == "Q6_K" else 0x08)
        stored[f"blk.0.{name}.weight"] = kind, blocks.reshape(rows, -1)
        values = dequantize(kind, blocks).reshape(rows, columns) * np.float32(scale)
        if name == "attn_output":
            values = values.reshape(rows, 2, 2, 128).swapaxes(1, 2)
        else:
            values = values.reshape(-1, 64, 2, columns).swapaxes(1, 2)
        llama.tensors[f"blk.0.{name}.weight"] = values.reshape(rows, columns)
    llama.quantize("blk.0.ffn_down.weight", "Q5_1")
    stored["blk.0.ffn_down.weight"] = kind, blocks = llama.tensors["blk.0.ffn_down.weight"]
    llama.tensors["blk.0.ffn_down.weight"] = (
        dequantize(kind, blocks).reshape(256, 3, 2, 16).swapaxes(1, 2).reshape(256, 96)
    )
    folder = llama.write_folder(tmp_path / "folder")
    llama.tensors |= stored | {"blk.0.attn_k.scale": np.float32([3e-4]), "blk.0.attn_k.input_scale": np.float32([7])}
    llama.converted = lambda name, values: values
    llama.write(tmp_path / "m.gguf")
    (spec := tmp_path / "spec.yaml").write_text("""
        checkpoint: m.gguf
        gguf:
          tensors:
            N.self_attn.o_proj: gguf_swap("blk.N.attn_output", 2, 2, run=128, axis=1)
            N.mlp.down_proj: gguf_swap("blk.N.ffn_down", 3, 2, run=16, axis=1)
    """)
    return spec, folder


@pytest.mark.exhaustive(when=lambda ranks: ranks > 1)
@pytest.mark.parametrize("ranks", [1, 2])
def test_moved_codes_keep_their_values(build, moved_codes, ranks):
    spec, folder = moved_codes
    executable = build(spec, "--precise", "--parallel", f"tensor={ranks}", sets=BEST_SET)
    want = build(folder, "--precise", sets=BEST_SET).logits(cpu(), TOKENS)
    assert_within(executable.logits(cpu(), TOKENS, "--prefill", 15), want, 1e-4)


@pytest.mark.exhaustive
def test_moved_codes_in_the_simulator(build, moved_codes, card):
    spec, folder = moved_codes
    want = build(folder, "--precise", sets=BEST_SET).logits(cpu(), TOKENS)
    assert_conforms(build(spec, gpus="sm_90a", sets=BEST_SET).logits(card(), TOKENS, "--prefill", 15), want, 0.03)


def test_a_users_family_is_selected_by_its_condition(compiler, llama):
    family = "extends: llama\nmodel_type: {0}\ngguf: {{architecture: [llama, other], when: gguf.flavor == {1}}}"
    compiler.write(family.format("sour", 1), "families/sour.yaml")
    compiler.write(family.format("sweet", 2), "families/sweet.yaml")

    def attempt():
        llama.write(compiler.folder / "m.gguf")
        return compiler.build("m.gguf", env={"INGOT_FAMILIES": "families"})

    assert ": llama, 2 layers" in attempt().succeeded().err
    llama.keys["flavor"] = 2
    assert ": sweet, 2 layers" in (said := attempt().succeeded().err) and "warning" not in said
    llama.architecture, llama.keys["flavor"] = "other", 3
    attempt().failed("m.gguf meets the condition of no family with the architecture 'other'")


def test_the_example_family_reads_its_files(compiler, llama):
    llama.architecture = "starcoder2"
    llama.keys["attention.layer_norm_epsilon"] = llama.keys.pop("attention.layer_norm_rms_epsilon")
    llama.tensors = {name: values for name, values in llama.tensors.items() if "ffn_gate" not in name}
    modules = [name for name in llama.tensors if name != "token_embd.weight"]
    llama.tensors |= {name.replace("weight", "bias"): llama.draw(len(llama.tensors[name])) for name in modules}
    llama.write(compiler.folder / "m.gguf")
    said = compiler.build("m.gguf", env={"INGOT_FAMILIES": str(ROOT / "examples/families")}).succeeded().err
    assert ": starcoder2, 2 layers" in said and "warning" not in said


@pytest.mark.parametrize(
    "rule, phrase",
    [
        ("null", "no rule under 'gguf' in the spec says which tensor of a GGUF file holds 'model.layers.0.mlp.up_"),
        ("1 + 1", "a rule for a tensor must be a tensor or its name, but is 2"),
        ('gguf_tensor("blk.N.ffn_up") * 2', "'blk.0.ffn_up.weight' is a matrix here, so its values cannot change"),
        ('gguf_part("blk.N.ffn_up", 0, 64, axis=1)', "nor its columns be cut or joined"),
        ('gguf_part("blk.N.ffn_up", 1, 96)', "'blk.0.ffn_up.weight' is [96, 64], but needs at least 97 along axis 0"),
        ('gguf_swap("blk.N.ffn_up", 5, 2)', "does not divide into blocks of 5 by 2 runs of 1"),
        ('gguf_swap("blk.N.ffn_up", 2, 2, axis=2)', "so it has no axis 2"),
        ('gguf_join(["blk.N.ffn_up", "blk.N.ffn_down"])', "is [64, 96], so it does not join 'blk.0.ffn_up.weight'"),
        ("gguf_join([])", "must be a list of tensors"),
        ('gguf_join(["blk.N.attn_v", "blk.N.attn_output"])', "'blk.0.attn_v.weight' is F16 and 'blk.0.attn_output"),
    ],
)
def test_a_wrong_rule(attempt, llama, rule, phrase):
    llama.quantize("blk.0.attn_output.weight")
    attempt(spec=f"gguf:\n  tensors:\n    N.mlp.up_proj: {rule}").failed(phrase)


def test_misspelled_rules(attempt):
    attempt(spec="gguf: {tensor: {}}").failed("unknown key 'tensor'; did you mean 'tensors'?")
    said = attempt(spec="gguf: {config: {rope_teta: 5}}").succeeded().err
    assert "never reads 'rope_teta' from its config; did you mean 'rope_theta'?" in said


def test_the_manual_lists_the_architectures(attempt, llama):
    llama.architecture = "other"
    known = attempt().failed().err.split("The known ones are ")[1].strip().split(", ")
    table = (ROOT / "docs/gguf.md").read_text().split("| Architecture | Families |")[1].split("\n\n")[0]
    assert sorted(known) == sorted(re.findall(r"`(.*?)`", "".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))))


def test_the_manual_quotes_bloom():
    quoted = (ROOT / "docs/gguf.md").read_text().split("says of GGUF:\n\n```yaml\n")[1].split("```")[0]
    assert quoted + "\n" in (ROOT / "models/bloom.yaml").read_text()


# Refusals


def test_architectures(attempt, llama):
    attempt(spec="extends: qwen2").failed("m.gguf has the architecture 'llama', but the spec describes 'qwen2'")
    attempt(whole_keys={"general.type": "adapter"}).failed("m.gguf is an adapter")
    llama.architecture = "clip"
    attempt().failed("m.gguf is the projector (mmproj) of a multimodal model; name the file of its text model")
    llama.architecture = "rwkv\x1b7"
    llama.keys = {}
    attempt().failed("m.gguf: unknown architecture 'rwkv_7'", "The known ones are", "gemma3, ")
    llama.architecture = "internlm2"
    llama.keys = Llama().keys
    attempt(spec="extends: llama\ngguf: {architecture: internlm2}").succeeded()


@pytest.mark.parametrize(
    "key, value, phrase",
    [
        ("embedding_length", None, "'llama.embedding_length' in the GGUF file must be a whole number"),
        ("block_count", "2", "'llama.block_count' in the GGUF file must be"),
        ("block_count", 3, "m.gguf has no tensor 'blk.2.attn_norm.weight'"),
        (
            "block_count",
            1,
            "nothing in the model uses the checkpoint's tensor 'blk.1.attn_k.weight' [32, 64] or 8 more",
        ),
        ("feed_forward_length", 128, "tensor 'blk.0.ffn_gate.weight' should be [128, 64]; m.gguf has [96, 64]"),
        ("attention.head_count_kv", [2, 1], "follows from 'llama.attention.head_count_kv' in the GGUF file"),
        ("attention.layer_norm_rms_epsilon", None, "'llama.attention.layer_norm_rms_epsilon' in the GGUF file"),
        ("attention.causal", False, "always causal"),
        ("attention.scale", 0.5, "m.gguf: 'llama.attention.scale' = 0.5 would change the results"),
        ("final_logit_softcapping", 30.0, "'llama.final_logit_softcapping' = 30.0 would change the results"),
        ("rope.dimension_count", 8, "'llama.rope.dimension_count' = 8 would change the results"),
        ("rope.scaling.attn_factor", 2.0, "'llama.rope.scaling.attn_factor' = 2.0 would change the results"),
    ],
)
def test_keys(attempt, llama, key, value, phrase):
    llama.keys = {name: given for name, given in (llama.keys | {key: value}).items() if given is not None}
    attempt().failed(phrase)


def test_an_unknown_type_of_rope(attempt, llama):
    llama.keys |= {"rope.scaling.type": "spiral", "rope.scaling.factor": 2.0}
    attempt().failed("unknown rope type 'spiral' ('llama.rope.scaling.type' in the GGUF file)")


def test_an_unread_key_or_tensor_can_be_declared(attempt, llama):
    llama.keys |= {"my.key": 1, "expert_count": 0, "expert_shared_feed_forward_length": 0}
    assert "warning: m.gguf: the model never reads 'llama.my.key';" in attempt().succeeded().err
    llama.tensors["cls.weight"] = llama.draw(4)
    attempt().failed("nothing in the model uses the checkpoint's tensor 'cls.weight' [4]; list")
    assert "warning" not in attempt(spec="harmless: llama.my.key\nignore: cls.*").succeeded().err


def test_layers_that_predict_further_tokens_are_skipped(attempt, llama):
    llama.keys["nextn_predict_layers"] = 1
    assert ": llama, 1 layers" in attempt().succeeded().err


def test_damaged_values(attempt, llama):
    llama.tensors["blk.1.ffn_norm.weight"][5] = np.inf
    attempt().failed("tensor 'blk.1.ffn_norm.weight' holds inf at [5]")


def test_a_type_that_is_not_read(compiler):
    llama = Llama(width=256)
    llama.quantize("blk.1.attn_q.weight", "TQ1_0")
    compiler.build(*llama.write(compiler.folder / "m.gguf")).failed("'blk.1.attn_q.weight' is TQ1_0")


def test_codes_are_not_quantized_again(attempt, llama):
    llama.quantize("blk.1.ffn_up.weight")
    attempt("--quant", "int4-g32").failed("'blk.1.ffn_up.weight' is quantized already", "leave out --quant\n")
    attempt("--quant-head", "int8-g32").succeeded()
    llama.quantize("token_embd.weight")
    attempt("--quant-head", "int8-g32").failed("'token_embd.weight' is quantized already", "leave out --quant-head")


def test_a_folder_of_files_says_what_to_name(compiler, llama):
    llama.write(compiler.folder / "all/a.gguf", split_max_tensors=7)
    compiler.build("all").failed("name the file, all/a-00001-of-00003.gguf\n")
    llama.write(compiler.folder / "all/b.gguf")
    (compiler.folder / "all/config.json").write_text('{"model_type": "llama"}')
    compiler.build("all/").failed("name one of them, such as all/a-00001-of-00003.gguf or all/b.gguf\n")


def test_the_output_replaces_no_part(ingot, compiler, llama):
    first, _, last = llama.write(compiler.folder / "m.gguf", split_max_tensors=7)
    (bare,) = llama.write(compiler.folder / "bare")
    os.link(last, alias := compiler.folder / "alias")
    for source, output in (first, last), (first, alias), (bare, bare):
        before = output.read_bytes()
        command = [ingot, "build", source, "--target", "cpu", "-o", output]
        run(*command, env=compiler.env, cwd=compiler.folder).failed("would replace")
        assert output.read_bytes() == before


def test_a_file_that_changes_during_the_build(compiler, llama):
    first, _, last = llama.write(compiler.folder / "m.gguf", split_max_tensors=7)
    compiler.write(
        f'printf 12 | dd bs=1 seek=5000 conv=notrunc status=none of={last.name}\nsh joining_cc.sh "$@"', "cc.sh"
    )
    compiler.build(first, env={"CC": "sh cc.sh"}).failed(f"{last.name} changed while it was being read")
