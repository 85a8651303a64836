"""A build takes the templates and the special tokens that transformers takes."""

import json

import pytest
import yaml
from cli_tools import ROOT, add_tokenizer, change_json, run
from jsonschema import Draft7Validator
from transformers import PreTrainedTokenizerFast, ProcessorMixin

MESSAGES = [{"role": "user", "content": "Hi"}]
TOOLS = [{"type": "function", "function": {"name": "now"}}]
SHOW = " {{ bos_token }} {{ eos_token }} {{ pad_token is defined }} {{ image_token }} {{ messages }} {{ tools }}"
NAMED = [{"name": name, "template": name + SHOW} for name in ["rag", "tool_use", "default"]]
TOKENS = {"bos_token": "<s>", "eos_token": {"__type": "AddedToken", "content": "</s>"}, "pad_token": None}
MAP = {"special_tokens_map.json": json.dumps({"bos_token": {"content": "<b>"}, "pad_token": "<p>"})}
FILE = {"chat_template.jinja": "file\r\n" + SHOW + "\n"}
SCHEMA = Draft7Validator(json.loads((ROOT / "docs/spec.schema.json").read_text()))


def checkpoint(compiler, config, files=None, case="llama"):
    folder = add_tokenizer(compiler.checkpoint(case))
    change_json(folder / "tokenizer.json", added_tokens=[])
    for name, text in {"tokenizer_config.json": json.dumps(config), **(files or {})}.items():
        compiler.write(text, f"model/{name}")
    return folder


@pytest.mark.parametrize(
    ("config", "files"),
    [
        ({"chat_template": "string" + SHOW, "image_token": "<i>"}, {}),
        ({"chat_template": NAMED, "extra_special_tokens": {"image_token": "<i>"}}, MAP),
        ({"chat_template": NAMED, "added_tokens_decoder": {}}, FILE | MAP),
        ({}, FILE | {"additional_chat_templates/tool_use.jinja": "tool file" + SHOW}),
    ],
)
def test_the_checkpoints_files(compiler, chat, config, files):
    folder = checkpoint(compiler, TOKENS | config, files)
    compiler.build(folder).succeeded()
    reference = PreTrainedTokenizerFast.from_pretrained(folder)
    for options in [{}, {"tools": TOOLS}, {"tools": [], "eos_token": "mine"}]:
        result = chat(compiler.output, messages=MESSAGES, **options)
        assert result.built_in and result.text == reference.apply_chat_template(MESSAGES, tokenize=False, **options)


@pytest.mark.parametrize("case", ["qwen3.5", "llama"])
def test_the_processors_files(compiler, chat, case):
    files = {name: json.dumps({"chat_template": name}) for name in ["processor_config.json", "chat_template.json"]}
    files["chat_template.jinja"] = "chat_template.jinja"
    folder = checkpoint(compiler, {"chat_template": "tokenizer_config.json"}, files, case)
    for _ in range(4):
        processors = ProcessorMixin.get_processor_dict(folder)[0].get("chat_template")
        tokenizers = PreTrainedTokenizerFast.from_pretrained(folder).chat_template
        want = (tokenizers or processors) if case == "llama" else (processors or tokenizers)
        compiler.build(folder).succeeded()
        assert chat(compiler.output).text == want
        (folder / want).unlink()


def test_an_unsupported_template_and_the_ways_around_it(ingot, compiler, chat):
    folder = checkpoint(compiler, TOKENS | {"chat_template": "\n{{ messages | random }}"})
    complaint = "tokenizer_config.json: the default chat template: line 2: the filter 'random' is not supported"
    compiler.build(folder).failed(complaint, "'chat_template: none'")
    run(ingot, "check", folder, "--target", "cpu").failed(complaint)

    own = compiler.folder / compiler.write("{{ bos_token }}own", "specs/own.jinja")
    compiler.build(compiler.write("checkpoint: ../model\nchat_template: own.jinja", "specs/a.yaml")).succeeded()
    assert chat(compiler.output).text == "<s>own"

    compiler.build(compiler.write("checkpoint: model\nchat_template: none")).succeeded()
    result = chat(compiler.output)
    assert (result.built_in, result.error) == (False, "this model has no chat template")
    assert chat(compiler.output, own).text == "<s>own"


def test_the_special_tokens_that_a_reader_must_see(compiler, chat):
    folder = checkpoint(compiler, {"chat_template": "<|channel|>"}, case="gpt-oss")
    special = ["<s>", "<|channel|>", "<|constrain|>", "<|message|>", "<a>", "<|b|>"]
    tokens = [{"content": text, "special": True} for text in special] + [{"content": "<|end|>", "special": False}]
    change_json(folder / "tokenizer.json", added_tokens=tokens)
    spec = "checkpoint: model\nreplies: {when: mine, call: <a>, header: '<\\|b\\|>', bare: false}"
    assert SCHEMA.is_valid(yaml.safe_load(spec))
    compiler.build(compiler.write(spec)).succeeded()
    assert chat(compiler.output).markers == special[1:4]
    assert chat(compiler.output, compiler.folder / compiler.write("<|channel|>mine", "a.jinja")).markers == special[4:]


@pytest.mark.parametrize(
    ("marked", "complaint"),
    [
        ("chat_template: §missing.jinja", "missing.jinja"),
        ("replies: [{§cal: a}]", "unknown key 'cal'; did you mean 'call'?"),
        ("replies: [{bare: §maybe}]", "true or false"),
        ("replies: [§{call: a, header: '('}]", "header: invalid regular expression"),
        ("replies: [§{header: a}]", "needs 'call' or 'bare'"),
        ("replies: [§{call: a, form: $arguments}]", "must have $name and then $arguments"),
        ("replies: [§{call: a, form: [$name-$name$arguments, $name$arguments]}]", "may differ only"),
        ("replies: [§{call: a, form: [$name$arguments, $name$arguments;]}]", "may end differently only"),
        ("replies: [§{call: a, form: $name($arguments), list: $call}]", "$call twice"),
        ("replies: [§{call: a, form: $name($arguments), argument: $key=$text}]", "what ends that"),
        ("replies: [§{call: a, form: $name($arguments, argument: $key=$value}]", "something after $arguments"),
        ("replies: [§{call: a, argument: $key=$value}]", "need a 'form'"),
        ("replies: [§{skip: ''}]", "from 1 to 128 bytes"),
        ("replies: [§tags]", "a syntax of replies"),
    ],
)
def test_a_mistake_in_a_spec(compiler, marked, complaint):
    compiler.checkpoint()
    compiler.assert_points(f"checkpoint: model\n{marked}\n", complaint)
