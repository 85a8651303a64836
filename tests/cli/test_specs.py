"""What the keys of a spec and the layer language mean."""

import json
import re

import pytest
from cli_tools import MISSING, ROOT, Weights, run

HEAD = "checkpoint: model\n"
CLEAN = """\
# Halves what each layer adds.
extends: llama
checkpoint: model
context: 64
config:
  rms_norm_eps: 0.001
layers:
  decoder(x): |
    h = rms_norm(x, "input_layernorm", eps)
    x = x + self_attention(h, "self_attn", heads, kv_heads, head_dim, rope_angles(head_dim)) / 2
    h = rms_norm(x, "post_attention_layernorm", eps)
    x + gated_mlp(h, "mlp", config.intermediate_size, activation) / 2
"""


@pytest.fixture
def plain(compiler):
    """What the checkpoint gives with no spec."""
    return compiler.image(compiler.checkpoint())


@pytest.mark.parametrize(
    "text",
    [
        HEAD,
        "extends: llama\n" + HEAD,
        "extends: LLaMA\n" + HEAD,
        HEAD + "extends: llama\nconfig:\n  # all commented out\nlet:\nignore:\n",
        HEAD + "schedule: decoder, decoder\n",
        HEAD + "schedule: [decoder, decoder]\n",
        HEAD + "schedule:\n  - decoder * 2\nquant: null\n",
        HEAD + "schedule: (decoder * 1, [] * 3) * 2\n",
        HEAD + "schedule: |\n  [decoder for i in range(2)]\n",
        HEAD + "let: {eps: 1e-6}\n",
        HEAD + "defaults: {rms_norm_eps: 1}\n",
        '{"checkpoint": "./model/", "context": "2048"}',
    ],
)
def test_spec_that_changes_nothing(compiler, plain, text):
    assert compiler.image(compiler.write(text)) == plain


@pytest.mark.parametrize(
    "text, changes",
    [
        ("config: {rms_norm_eps: 0.5}", {"rms_norm_eps": 0.5}),
        ("let: {eps: 1 / 2}", {"rms_norm_eps": 0.5}),
        ("let: {activation: gelu}", {"hidden_act": "gelu"}),
        ("config: {hidden_act: 'relu', eos_token_id: [7, 8]}", {"hidden_act": "relu", "eos_token_id": [7, 8]}),
        ("config: {rope_parameters: {rope_theta: 1e3}}", {"rope_parameters": {"rope_theta": 1000}}),
        ("config: {rope_parameters: ~, rope_theta: 7}", {"rope_parameters": MISSING, "rope_theta": 7}),
        ("context: 100", {"max_position_embeddings": 100}),
    ],
)
def test_spec_that_stands_for_a_changed_config(compiler, plain, text, changes):
    changed = compiler.image(compiler.write(HEAD + text))
    assert plain != changed == compiler.image(compiler.checkpoint(**changes))


def test_defaults_fill_in_what_the_config_lacks(compiler, plain):
    compiler.checkpoint(hidden_size=MISSING)
    assert compiler.image(compiler.write(HEAD + "defaults: {hidden_size: 64}")) == plain


def test_extends_names_the_family_of_an_unknown_architecture(compiler, plain):
    compiler.checkpoint(architectures=["OtherForCausalLM"])
    assert compiler.image(compiler.write(HEAD + "extends: llama")) == plain


def test_paths_are_relative_to_the_file_that_gives_them_and_later_files_win(compiler):
    compiler.write("checkpoint: ../../model\ncontext: 50\nconfig: {rms_norm_eps: 1, hidden_act: relu}", "a/b/base.yaml")
    compiler.checkpoint()
    extended = compiler.image(compiler.write("config: {rms_norm_eps: 2}\nextends: b/base.yaml", "a/spec.yaml"))
    assert extended == compiler.image(compiler.checkpoint(rms_norm_eps=2, hidden_act="relu"), "--context", "50")


def test_a_config_is_known_by_its_extension_in_any_case(compiler):
    (compiler.checkpoint() / "config.json").rename(compiler.folder / "CONFIG.JSON")
    assert "llama, 2 layers" in compiler.build("CONFIG.JSON", "--synthetic-weights").succeeded().err


def test_tilde_is_the_home_folder(compiler, plain):
    spec = compiler.write("checkpoint: ~/model", "elsewhere/spec.yaml")
    assert compiler.image(spec, env={"HOME": str(compiler.folder)}) == plain


def test_spec_may_have_the_path_of_a_shipped_file(compiler):
    compiler.checkpoint()
    spec = compiler.write("checkpoint: ../../model\nlet: {eps: 0.5}", "models/layers/norms.yaml")
    assert compiler.image(spec) == compiler.image(compiler.checkpoint(rms_norm_eps=0.5))


def test_flags_override_the_spec(compiler, plain):
    spec = compiler.write(HEAD + "context: 9999\ntargets: sm_80\n")
    assert compiler.image(spec, "--context", "2048", env={"INGOT_NVRTC": "/nonexistent"}) == plain


@pytest.mark.parametrize("targets", ["sm_80", "[cpu, SM_80]", "cpu, sm_80"])
def test_targets(compiler, targets):
    spec = compiler.write(f"{HEAD}targets: {targets}\n")
    compiler.build(spec, target=None, env={"INGOT_NVRTC": "/nonexistent"}).failed("cannot build for sm_80")


def test_spellings(compiler, plain):
    with Weights(compiler.folder / "model") as weights:
        for name in list(weights.header):
            weights.rename(name, name.replace("self_attn", "attn"))
    compiler.build("model").failed("no tensor 'model.layers.0.self_attn.q_proj.weight'")
    assert compiler.image(compiler.write(HEAD + "spellings: {self_attn: [attention, attn]}")) == plain


def test_spellings_combine_in_order(compiler, plain):
    with Weights(compiler.folder / "model") as weights:
        for name in list(weights.header):
            weights.rename(name, name.replace("self_attn", "attn").replace("attn.q_proj", "attn.wq"))
    assert compiler.image(compiler.write(HEAD + "spellings: {self_attn: attn, .attn.q_proj: .attn.wq}")) == plain
    compiler.build(compiler.write(HEAD + "spellings: {.attn.q_proj: .attn.wq, self_attn: attn}")).failed("q_proj")


def test_ignore(compiler, plain):
    with Weights(compiler.folder / "model") as weights:
        weights.add("vision.patches.weight", [4, 4])
        weights.add("model.layers.0.self_attn.rotary_emb.inv_freq", [16])
    compiler.build(compiler.write(HEAD + "ignore: patches")).failed("vision.patches.weight")
    assert compiler.image(compiler.write(HEAD + "ignore: vision.*")) == plain


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace("  ", "\t"),
        CLEAN.replace("\n", " \t\n\n"),
        "---\n" + CLEAN + "...\n",
        CLEAN.replace(": 64", ': "64" # tokens').replace('"mlp", ', "'mlp', # a comment\n        "),
    ],
    ids=["windows", "carriage returns", "no last line end", "tabs", "blanks", "document marks", "quotes"],
)
def test_spec_as_people_save_it(compiler, plain, saved):
    assert plain != compiler.image(compiler.write(saved)) == compiler.image(compiler.write(CLEAN))


@pytest.mark.parametrize(
    "expression, value",
    [
        ("2 + 3 * 4 - 6 / 2", 11),
        ("2 ** 3 ** 2 + -2 ** 2", 508),
        ("-7 // 2 + 10", 6),
        ("-7 % 5", 3),
        ("1.5e1", 15),
        ("max(3, min(9, sqrt(16)))", 4),
        ("config.absent.deeper ?? 5", 5),
        ("(0 ?? 5) + 1", 1),
        ("0 or [] or 5", 5),
        ("3 and 4", 4),
        ("1 if false else 2 if not null else 3", 2),
        ("1 if 'b' in ['a', 'b'] and [1, [2]] == [1, [2]] and 1 != '1' and 2 <= 2 else 2", 1),
        ("[i * i for i in range(5)][3]", 9),
        ("([7, 8] * 2)[3]", 8),
        ("config['rope_parameters'].factor", 8),
        ("a, (b, c) = 1, [2, 3]\n  a = a + b\n  a * c", 9),
        ("clamp(high=5, x=9, low=1)", 5),
        ("choose('size', 'b', a=1, b=2)", 2),
        ("width(position * [1, 2, 3])", 3),
        ("1 if true else 1 / 0", 1),
    ],
)
def test_value(compiler, expression, value):
    compiler.checkpoint()
    assert f"context {value}," in compiler.build(compiler.write(f"{HEAD}context_limit: |\n  {expression}")).err


def test_module_parameter_scopes_names(compiler):
    compiler.checkpoint()
    spec = compiler.write(
        HEAD + "layers:\n"
        "  inner(x, module): linear(linear(x, 'relative', 8), '/whole', 8)\n"
        "  unscoped(x): inner(x, 'b')\n"
        "  outer(x, module): unscoped(x)\n"
        "  layer(x): outer(x, 'a')\n"
        "model: linear(stack([layer], 'layers', embedding('tokens', 8, 8)), 'head', 8)\n"
        "harmless: '*'\n"
    )
    compiler.image(spec, "--synthetic-weights", "--emit", "kept")
    modules = re.findall(r"= linear %\d+ (\S+)", (compiler.folder / "kept/00-build.ir").read_text())
    assert modules == ["layers.0.a.b.relative", "whole", "head"]


DOWNLOADING_EXAMPLES = [
    path for path in sorted((ROOT / "examples").glob("*.yaml")) if "checkpoint: hf:" in path.read_text()
]


@pytest.mark.parametrize("example", DOWNLOADING_EXAMPLES, ids=lambda path: path.stem)
def test_example(compiler, example):
    """With a tiny checkpoint in place of the one that it would download."""
    case = "bamba" if "bamba" in example.name else "llama"
    compiler.checkpoint(case, max_position_embeddings=1 << 20)
    compiler.image(compiler.write(f"{HEAD}extends: {json.dumps(str(example))}"), "--synthetic-weights")
    assert compiler.output.stat().st_size > 10000


def test_names_stay_text_in_generated_code(compiler):
    """One real build, in which everything that a user can name is awkward."""
    awkward = 'a b$@*/\\"%s%n??/\n#error\n\\'
    name = awkward.replace("/", "") + "'é\udcff"
    (compiler.folder / "link").symlink_to(compiler.checkpoint().rename(compiler.folder / name))
    lines = [
        "int = embedding(config.names[0], 16, 8)",
        "a = linear(int, config.names[1], 8, bias=true)",
        "__asm__ = rms_norm(a, config.names[0], 1)",
        "linear(__asm__, 'head\\', 16)",
    ]
    spec = f"checkpoint: link\nconfig: {{names: {json.dumps([awkward, '1' + awkward])}}}\nmodel: |\n  "
    temporary = compiler.temporary = compiler.folder / ("@tmp " + name)
    temporary.mkdir()
    result = compiler.build(
        compiler.write(spec + "\n  ".join(lines), f"{name}.yaml"),
        *["--synthetic-weights", "--emit", f"kept {name}"],
        env={"CC": "", "TMPDIR": temporary.name},
    )
    assert "compiler says" not in result.succeeded().err
    info = run(compiler.output, "info", "--json").succeeded().out
    assert json.loads(info)["name"] == name.replace("\udcff", "\ufffd")
    run(compiler.output, "bench", "--prompt-tokens", "2", "--new-tokens", "1").succeeded()


MANUAL = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/specs.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("text", MANUAL, ids=range(len(MANUAL)))
def test_spec_in_the_manual(compiler, text):
    compiler.checkpoint("llama-legacy", max_position_embeddings=8192)
    compiler.write(re.sub(r"hf:\S+", "model", text), "manual.yaml")
    assert b"model_plan" in compiler.image(
        compiler.write(HEAD + "extends: manual.yaml\nharmless: '*'"), "--synthetic-weights"
    )


@pytest.mark.parametrize(
    "text",
    [
        "context: 1k\nconfig: {rms_norm_eps: 0.25, max_position_embeddings: 4K}",
        "context: '1_024'\nconfig: {rms_norm_eps: '0.25', max_position_embeddings: '4096', mlp_bias: 'false'}",
        "<<: {context: 1024}\nconfig: {rms_norm_eps: 0.25}",
        "config: {<<: [&a {rms_norm_eps: 0.25}, {rms_norm_eps: 9}]}\ndefaults: *a\ncontext: 1024",
        "context: 1024\nconfig: {rms_norm_eps: 0.25, <<: {rms_norm_eps: 9}}",
        "context: 1024\nlet: {eps: 1k / 4_096}",
    ],
)
def test_numbers_and_merge_keys_as_people_write_them(compiler, text):
    compiler.checkpoint()
    clean = compiler.image(compiler.write("checkpoint: model\nconfig: {rms_norm_eps: 0.25}\n"), "--context", "1k")
    assert compiler.image(compiler.write(f"checkpoint: model\n{text}\n")) == clean
    assert clean != compiler.image("model", "--context", "1024")
