"""Families in the folders that INGOT_FAMILIES names."""

import json

import pytest
from cli_tools import MISSING, run

MINE = "extends: llama\narchitectures: MineForCausalLM\nmodel_type: mine\nlet: {eps: 0.5}\n"


@pytest.fixture
def compiler(compiler):
    compiler.write(MINE, "first/mine.yaml")
    compiler.write("not: [yaml", "first/._mine.yaml")
    compiler.write("not: [yaml", "first/README.md")
    compiler.write(MINE.replace("0.5", "0.25"), "second/other.yml")
    compiler.env["INGOT_FAMILIES"] = "first::second/"
    return compiler


def ask(compiler, *words):
    return run(compiler.ingot, *words, env=compiler.env, cwd=compiler.folder).succeeded().out


def family(compiler, source="model"):
    return ask(compiler, "check", source, "--target", "cpu").split()[1]


@pytest.mark.parametrize(
    "keys", [dict(architectures=["MineForCausalLM"]), dict(architectures=MISSING, model_type="mine")]
)
def test_config_json_selects_the_first_that_fits(compiler, keys):
    folder = compiler.checkpoint(**keys)
    want = compiler.image(compiler.write("extends: Mine\ncheckpoint: model"))
    assert compiler.image(folder) == want and family(compiler) == "mine"
    assert compiler.image(compiler.write(ask(compiler, "init", "model", "--target", "cpu"))) == want
    assert compiler.image(folder, env={"INGOT_FAMILIES": "second:first"}) != want


def test_its_keys_lie_under_the_specs_and_the_flags(compiler):
    compiler.write(MINE + "checkpoint: elsewhere\ncontext: 48\nbatch: 3\nquant: int8-g32", "first/mine.yaml")
    compiler.checkpoint(architectures=["MineForCausalLM"])
    own = "checkpoint: model\ncontext: 32\nlet: {eps: 0.125}"
    for flags in [[], ["--quant", "int4-g32"]]:
        want = compiler.image(compiler.write(f"extends: mine\n{own}"), *flags)
        assert compiler.image(compiler.write(own), *flags) == want


def test_a_family_does_not_take_the_checkpoints_of_the_one_it_extends(compiler):
    compiler.write("extends: llama\nlet: {eps: 0.5}", "first/another.yaml")
    compiler.checkpoint()
    assert family(compiler) == "llama"


def test_a_family_may_replace_and_extend_a_built_in_one(compiler):
    derived = compiler.image(compiler.checkpoint("qwen3"))
    want = compiler.image(compiler.checkpoint(rms_norm_eps=0.5))
    compiler.write("extends: llama\narchitectures: LlamaForCausalLM\nlet: {eps: 0.5}", "first/llama.yaml")
    assert compiler.image(compiler.checkpoint()) == want
    assert compiler.image(compiler.checkpoint("qwen3")) == derived


def test_the_listings_have_it(compiler):
    names = json.loads(ask(compiler, "schema"))["properties"]["extends"]["anyOf"][0]["enum"]
    assert {"mine", "other", "llama"} <= set(names)
    compiler.build(compiler.write("extends: mien")).failed("unknown family 'mien'; did you mean 'mine'?")
    unknown = compiler.checkpoint(architectures=["NewForCausalLM"])
    compiler.build(unknown).failed("'NewForCausalLM'", "docs/new-family.md", "INGOT_FAMILIES", "MineForCausalLM")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (MINE + "contxt: 1", "first/mine.yaml:5:1: error: unknown key 'contxt'"),
        ("architectures: [", "first/mine.yaml:"),
        (MINE.replace("llama", "mine"), "first/mine.yaml extends itself"),
        ("architectures: MineForCausalLM", "first/mine.yaml is a family, so it needs 'model' or 'extends'"),
    ],
)
def test_a_mistake_in_it(compiler, text, complaint):
    compiler.write(text, "first/mine.yaml")
    assert complaint in compiler.build(compiler.checkpoint(architectures=["MineForCausalLM"])).failed().err


def test_a_missing_folder_gets_one_warning(compiler):
    log = compiler.build(compiler.checkpoint(), env={"INGOT_FAMILIES": "absent"}).succeeded().err
    assert log.count("warning: INGOT_FAMILIES: cannot read the folder absent") == 1
