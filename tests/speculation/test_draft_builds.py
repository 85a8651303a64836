"""What the compiler makes of --draft, and what it refuses. The C compiler is a stand-in."""

import json
import re

import pytest
import yaml
from cli_tools import CASES, Compiler, Weights, add_tokenizer, change_json, copy_checkpoint, run, sections
from speculation_tools import write_tokenizer

LLAMA, BAMBA, AWQ = (CASES / name / "model" for name in ["llama", "bamba", "awq-int4"])


@pytest.fixture
def compiler(ingot, tmp_path):
    return Compiler(ingot, tmp_path)


def command(compiler, *words):
    return run(compiler.ingot, *words, cwd=compiler.folder, env=compiler.env)


def report(compiler, *words):
    return json.loads(command(compiler, "inspect", *words, "--json").succeeded().out)


def draft_of(compiler, source, *flags):
    return report(compiler, source, "--target", "cpu", *flags)["draft"]


def built_sections(compiler, source, *flags):
    compiler.image(source, *flags)
    return sections(compiler.output.read_bytes())


# The file


def test_each_model_has_the_sections_that_it_has_alone(compiler):
    model, draft = compiler.checkpoint(), copy_checkpoint("bamba", compiler.folder / "small")
    write_tokenizer(model)
    write_tokenizer(draft)
    alone = built_sections(compiler, model)
    draft_alone = built_sections(compiler, draft, "--quant", "int4-g32", "--quant-head", "int4-g32")
    both = built_sections(compiler, model, "--draft", draft, "--draft-quant", "int4-g32")
    own = [b"report", b"sources", b"constants", b"matrices", b"matrix-blocks"]
    assert set(both) == set(alone) | {b"draft." + name for name in own}
    assert [name for name in alone if both[name] != alone[name]] == [b"code", b"report"]
    assert [both[b"draft." + name] for name in own] == [draft_alone[name] for name in own]


def test_keys_give_the_bytes_that_flags_do_and_flags_override_them(compiler):
    copy_checkpoint("bamba", compiler.folder / "specs/small")
    spec = compiler.write(f"checkpoint: {LLAMA}\ndraft: small\ndraft_quant: int4-g32", "specs/spec.yaml")
    flags = "--draft", "specs/small", "--draft-quant"
    assert compiler.image(spec) == compiler.image(LLAMA, *flags, "int4-g32")
    assert compiler.image(spec, "--draft-quant", "none") == compiler.image(LLAMA, *flags, "none")
    assert compiler.image(spec, "--draft", LLAMA) == compiler.image(
        LLAMA, "--draft", LLAMA, "--draft-quant", "int4-g32"
    )
    assert compiler.image(spec, "--draft", "none") == compiler.image(LLAMA)


def test_the_draft_follows_the_model_and_not_its_own_spec(compiler):
    keys = "targets: sm_90a\ncpu_isa: avx2\nparallel: {tensor: 2}\nmpi: true\ntuning: absent.yaml"
    spec = compiler.write(f"checkpoint: {BAMBA}\n{keys}\nlora: {{targets: q_proj, adapters: {{a: absent}}}}")
    assert compiler.image(LLAMA, "--draft", spec) == compiler.image(LLAMA, "--draft", BAMBA)
    divided = built_sections(compiler, LLAMA, "--draft", BAMBA, "--parallel", "tensor=2")
    whole = built_sections(compiler, LLAMA, "--draft", BAMBA)
    assert all(divided[name] == whole[name] for name in whole if name.startswith(b"draft."))


def test_a_draft_keeps_the_adapter_that_it_merges(compiler):
    case = CASES / "lora-scaling"
    adapter = next(case.glob("*/adapter_config.json")).parent
    checkpoint = case / json.loads((case / "case.json").read_text()).get("checkpoint", "model")
    merged = compiler.write(f"checkpoint: {checkpoint}\nlora: {{merge: a, adapters: {{a: {adapter}}}}}", "merged.yaml")
    spec = compiler.write(f"checkpoint: {checkpoint}\nlora: {{merge: a, adapters: {{b: absent, a: {adapter}}}}}")
    both = built_sections(compiler, checkpoint, "--draft", spec)
    assert both[b"draft.matrices"] == built_sections(compiler, merged)[b"matrices"] != both[b"matrices"]


@pytest.mark.parametrize(
    ("source", "flags", "draft", "matrices"),
    [
        (LLAMA, "", "", "bf16"),
        (LLAMA, "--quant int4-g32", "", "int8-g32"),
        (LLAMA, "--quant auto-4.5", "", "int8-g32"),
        (AWQ, "", "", "int8-g32"),
        (LLAMA, "--quant int4-g32 --draft-quant none", "", "bf16"),
        (LLAMA, "--draft-quant fp8-channel", "quant: int4-g32", "fp8-channel"),
        (LLAMA, "--quant int8-g32", "quant: int4-g32", "bf16, int4-g32"),
        (LLAMA, "--quant int8-g32", "quant: none", "bf16"),
    ],
)
def test_the_drafts_format(compiler, source, flags, draft, matrices):
    spec = compiler.write(f"checkpoint: {LLAMA}\n{draft}")
    assert draft_of(compiler, source, "--draft", spec, *flags.split())["matrices"] == matrices


def test_a_quantized_checkpoint_stays_as_it_is_unless_a_format_is_asked_for(compiler):
    stored = report(compiler, AWQ, "--target", "cpu", "--quant-head", "int8-g32")["model"]["matrices"]
    assert draft_of(compiler, LLAMA, "--quant", "int8-g32", "--draft", AWQ)["matrices"] == stored
    compiler.build(LLAMA, "--draft", AWQ, "--draft-quant", "int8-g32").failed("already", "leave out --draft-quant")


@pytest.mark.parametrize(
    ("context", "limit", "keys", "expected"),
    [(100, 2048, "", 100), (100, 70, "", 70), (100, 2048, "context: 50", 50), (100, 2048, "context: 500", 100)]
    + [(20_000, 30_000, "", 20_000)],
)
def test_the_drafts_context(compiler, context, limit, keys, expected):
    model = compiler.checkpoint(max_position_embeddings=30_000)
    copy_checkpoint("bamba", compiler.folder / "small", max_position_embeddings=limit)
    spec = compiler.write(f"checkpoint: small\n{keys}")
    assert draft_of(compiler, model, "--context", str(context), "--draft", spec)["context"] == expected


def test_emit_keeps_the_drafts_files_in_a_folder(compiler):
    compiler.image(LLAMA, "--draft", BAMBA, "--emit", "both")
    for source, folder in (LLAMA, "both"), (BAMBA, "both/draft"):
        compiler.image(source, "--emit", alone := compiler.folder / source.parent.name)
        for file in filter(lambda path: path.is_file() and path.name != "model.c", alone.rglob("*")):
            assert (compiler.folder / folder / file.relative_to(alone)).read_bytes() == file.read_bytes()


# Other commands


def test_inspect_describes_either_model(compiler):
    compiler.image(LLAMA, "--draft", BAMBA)
    for words in [compiler.output], [LLAMA, "--target", "cpu", "--draft", BAMBA]:
        own = report(compiler, *words)
        assert own.pop("draft")["family"] == "bamba" and own == report(compiler, LLAMA, "--target", "cpu")
        assert report(compiler, *words, "--model", "draft") == report(compiler, BAMBA, "--target", "cpu")
    assert "--model draft describes it" in command(compiler, "inspect", compiler.output).succeeded().out
    assert "scan.h" in command(compiler, "inspect", compiler.output, "--model", "draft", "--show", "source").out
    command(compiler, "inspect", compiler.output, "--model", "big").failed("main or draft", status=2)
    command(compiler, "inspect", compiler.output, "--draft", BAMBA).failed("already built", status=2)
    compiler.image(LLAMA)
    for words in [compiler.output], [LLAMA, "--target", "cpu"]:
        command(compiler, "inspect", *words, "--model", "draft").failed("has no draft model")


def test_check_counts_both_models(compiler):
    def sizes(*words):
        text = command(compiler, "check", *words, "--target", "cpu").succeeded().out
        return text, [float(size) for size in re.findall(r"([\d.]+) MB", text)]

    text, both = sizes(LLAMA, "--draft", BAMBA)
    assert re.search(r"^draft +bamba, 3 layers, \d+ parameters in bf16, context 2048$", text, re.MULTILINE)
    assert both == pytest.approx([*map(sum, zip(sizes(LLAMA)[1], sizes(BAMBA)[1], strict=True))], abs=0.016)


def test_init_writes_the_keys(compiler):
    flags = "--target", "cpu", "--draft", BAMBA, "--draft-quant", "int4-g32"
    spec = yaml.safe_load(command(compiler, "init", LLAMA, *flags).succeeded().out)
    assert (spec["draft"], spec["draft_quant"]) == (str(BAMBA), "int4-g32")


# Vocabularies


def with_tokens(compiler, name, size, changes=None, special=None):
    """A config, and a tokenizer of 256 bytes and the ordinary tokens t256 to t639."""
    special = special or {}
    folder = add_tokenizer(copy_checkpoint("llama", compiler.folder / name, vocab_size=size))
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    tokens = {number: f"t{number}" for number in range(256, 640)} | (changes or {}) | special
    model["vocab"] |= {text: number for number, text in tokens.items()}
    options = dict(single_word=False, lstrip=False, rstrip=False, normalized=False, special=True)
    added = [dict(id=number, content=text) | options for number, text in special.items()]
    change_json(folder / "tokenizer.json", model=model, added_tokens=added)
    (folder / "model.safetensors").unlink()
    return name


def reserved(start):
    return {640 + number: f"<reserved{start + number}>" for number in range(60)}


@pytest.mark.parametrize(
    ("draft", "problem"),
    [
        (dict(size=640), None),
        (dict(size=1024, special=reserved(0)), None),
        (dict(size=704, special=reserved(1)), None),
        (dict(size=704, special={639: "<think>"}), None),
        (dict(size=629), None),
        (dict(size=704, changes={640: "more"}), None),
        (dict(size=628), "token 628 is 't628' in the model and unused in the draft (12 of 704 ids differ)"),
        (
            dict(size=704, changes={300: "t301", 301: "t300"}),
            "token 300 is 't300' in the model and 't301' in the draft",
        ),
        (dict(size=704, changes={639: "ĊĀ"}), r"token 639 is 't639' in the model and '\x0a\x00' in the draft"),
        (dict(size=704, changes={640 + n: f"u{n}" for n in range(12)}), "640 is '<reserved0>' in the model and 'u0'"),
    ],
)
def test_ids_must_mean_the_same_text(compiler, draft, problem):
    model, draft = with_tokens(compiler, "model", 704, special=reserved(0)), with_tokens(compiler, "small", **draft)
    result = compiler.build(model, "--draft", draft, "--synthetic-weights")
    result.failed("the draft model small does not fit", problem) if problem else result.succeeded()


@pytest.mark.parametrize(("size", "fits"), [(640, True), (650, True), (630, True), (651, False), (629, False)])
def test_without_a_tokenizer_the_sizes_are_compared(compiler, size, fits):
    draft = compiler.write(f"checkpoint: {LLAMA / 'config.json'}\ntokenizer: none\nconfig: {{vocab_size: {size}}}")
    result = compiler.build(with_tokens(compiler, "model", 640), "--draft", draft, "--synthetic-weights")
    result.succeeded() if fits else result.failed(f"640 tokens and the draft {size}, and the draft has no tokenizer")


def test_the_refusal_comes_before_the_weights_are_read(compiler):
    write_tokenizer(compiler.checkpoint())
    with Weights(compiler.folder / "model") as weights:
        weights.set_bits("model.layers.0.mlp.up_proj.weight", 0, 0x7FC0)
    draft = add_tokenizer(copy_checkpoint("llama", compiler.folder / "small"))
    for format in "int8-g32", "auto-4.5":
        compiler.build("model", "--quant", format, "--draft", draft).failed("token 0 is '<pad>' in the model")


# Other refusals


def test_what_cannot_work(compiler):
    compiler.build(LLAMA, "--draft-quant", "int8-g32").failed("--draft-quant needs a draft model; add --draft SOURCE")
    compiler.build(LLAMA, "--draft", LLAMA, "--draft-quant", "int8").failed("unknown format 'int8'", status=2)
    compiler.build(LLAMA, "--draft", LLAMA, "--library").failed("a library has no use for a draft model")
    compiler.build(LLAMA, "--draft", "absent").failed("absent does not exist")
    start = f"checkpoint: {LLAMA}\n"
    compiler.assert_points(start + "draft_quant: §int8-g32", "add 'draft: SOURCE'")
    compiler.assert_points(start + f"draft: {LLAMA}\ndraft_quant: §int8", "unknown format 'int8'")
    compiler.assert_points(start + f"draft: {AWQ}\ndraft_quant: §int8-g32", "quantized already")
    compiler.assert_points(start + "draft: §absent", "absent does not exist")
    compiler.assert_points(start + "draft: §[a, b]", "draft")
    compiler.assert_points(start + "draft: §spec.yaml", "spec.yaml is a draft model, so it cannot have one of its own")


@pytest.mark.parametrize("name", ["small.spec", "small/weights"])
def test_the_output_replaces_no_file_of_the_draft(compiler, name):
    folder = copy_checkpoint("bamba", compiler.folder / "small")
    (folder / "model.safetensors").rename(folder / "weights")
    (folder / "model.safetensors").symlink_to("weights")
    spec, before = compiler.write("checkpoint: small", "small.spec"), (compiler.folder / name).read_bytes()
    command(compiler, "build", LLAMA, "--target", "cpu", "--draft", spec, "-o", name).failed("which is an input")
    assert (compiler.folder / name).read_bytes() == before
