"""`merge` against PEFT: its logits, or where no kernel has to run, the weights of its merged model."""

import json
import re
import warnings

import numpy as np
import pytest
import torch
from adapters import load_adapter
from cli_tools import CASES, run, sections
from executables import BEST_SET, call, cpu
from lora_tools import ENDS, LINEAR, PREFILL, VOCABULARY, on
from measures import assert_within

COMBINED = {
    "tied": on(
        *LINEAR, "lm_head", lora_bias=True, bias="all", modules_to_save=["q_norm", "model.norm"], added_tokens=3
    ),
    "zamba2": on("in_proj", "q_proj", "down_proj", *ENDS, use_dora=True, modules_to_save=["conv1d", "o_proj"]),
    "wide": on("lm_head", "down_proj", added_tokens=-37),
    "bloom": on("query_key_value", lora_bias=True, bias="all"),
}


def merging(base, name, more=""):
    return base.write_spec(f"merge-{name}", f"merge: it, adapters: {{it: {base.adapter(name)}}}{more}")


@pytest.fixture(scope="module")
def merged(bases, build):
    def once(name):
        bases(name).adapter("combined", COMBINED[name])
        spec = merging(bases(name), "combined", ", targets: [dense]" if name == "bloom" else "")
        return build(spec, "--precise", sets=BEST_SET)

    return once


@pytest.mark.parametrize("name", COMBINED)
def test_a_merged_model_gives_the_adapters_logits(bases, merged, name):
    got = merged(name).logits(cpu(), bases(name).tokens("combined"), *PREFILL)
    assert_within(got, bases(name).logits("combined"), 1e-4)


def test_it_has_the_adapters_tokenizer(merged):
    assert run(merged("tied").path, "tokenize", text="<tool>").succeeded().out.split() == [str(VOCABULARY + 2)]


def test_another_adapter_applies_on_top(bases, merged):
    base, executable = bases("bloom"), merged("bloom")
    folder, tokens = base.adapter("on-top", on("dense", use_dora=True)), base.tokens("none")
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        both = load_adapter(base.adapted("combined").merge_and_unload(), folder, {})
        want = both(input_ids=torch.tensor([tokens])).logits[0].numpy()
    assert_within(executable.logits(cpu(), tokens, "--adapter", folder), want, 1e-4)


def test_it_links_no_code_for_adapters(merged):
    def symbols(name):
        return set(re.findall(r"\b(?:peft|change|adapter)_\w+", call("nm", merged(name).path).stdout.decode()))

    assert {"peft_open", "adapter_pack", "adapter_library"} <= symbols("bloom")
    assert symbols("tied") == set()
    run(merged("tied").path, "run", "fox", "--adapter", "it").failed("takes no adapters", "--lora NAME=DIR")
    assert json.loads(run(merged("tied").path, "info", "--json").succeeded().out)["adapters"] == []


@pytest.mark.parametrize("name", ["all-linear", "dora", "head", "saved-norms"])
def test_it_has_the_kernels_of_the_base(tied, compiler, name):
    def kernels(source):
        compiler.build(source, "--context", "64", "--emit", "emitted").succeeded()
        return re.sub(r"//.*", "", (compiler.folder / "emitted/cpu_kernels.c").read_text())

    assert kernels(merging(tied, name)) == kernels(tied.checkpoint) != kernels(tied.spec)


def stored(compiler, source, *flags):
    compiler.build(source, "--context", "64", *flags).succeeded()
    return np.frombuffer(sections(compiler.output.read_bytes())[b"matrices"], np.uint8)


def peft_merges(base, name, folder, dtype):
    with warnings.catch_warnings(action="ignore"):
        base.adapted(name).merge_and_unload().to(dtype).save_pretrained(folder)
    return folder


PLAIN = [("tied", name) for name in ["all-linear", "dora", "rank-pattern", "saved-mlp", "added", "added-tokens"]]
PLAIN += [("wide", name) for name in ["both-ends", "added-dora", "added-saved", "tokens-of-both"]]
PLAIN += [("gpt2", "all-linear"), ("bloom", "all-linear"), ("nemotron-h", "linear")]


@pytest.mark.parametrize(("base", "name"), PLAIN)
def test_weights_are_rounded_as_pefts(bases, compiler, tmp_path, base, name):
    """A sum in another order may round the other way, for about one weight in 10,000."""
    got = stored(compiler, merging(bases(base), name))
    want = stored(compiler, peft_merges(bases(base), name, tmp_path / "merged", torch.bfloat16))
    assert got.shape == want.shape
    assert (got != want).mean() < 1e-3


def test_merging_comes_before_quantizing(tied, compiler, tmp_path):
    flags = ["--quant", "fp8-channel", "--quant-head", "fp8-channel"]
    got = stored(compiler, merging(tied, "dora"), *flags)
    want = stored(compiler, peft_merges(tied, "dora", tmp_path / "merged", torch.float32), *flags)
    assert (got != want).mean() < 1e-2
    assert (got != stored(compiler, tied.checkpoint, *flags)).mean() > 0.1


def test_synthetic_weights_cannot_be_merged_into(tied, compiler):
    compiler.build(merging(tied, "q"), "--synthetic-weights").failed("cannot be merged into synthetic weights")


def test_published_codes_cannot_be_merged_into(compiler):
    case = CASES / "lora-on-gptq"
    marked = f"checkpoint: {case}/model\nlora:\n  adapters: {{it: {case}/tuned}}\n  merge: §true\n"
    compiler.assert_points(marked, "stored quantized", "leave out 'merge'")
