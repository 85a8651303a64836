"""Tokens that an adapter adds or drops exist for its sequences alone."""

import json
import shutil

import numpy as np
import pytest
from cli_tools import run
from executables import cpu
from lora_tools import ADDED, VOCABULARY
from measures import assert_same_bits, log_softmax
from tokenizers import Tokenizer

TEXT = f"the fox{ADDED[0]} jumps{ADDED[2]}"


def tokenizer_in(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("name", ["added", "qv"])
def test_a_built_in_adapter_equals_its_folder(tied, plain, name):
    assert_same_bits(plain.logits(cpu(), tied.tokens(name), "--adapter", name), tied.run(plain, cpu(), [name])[0])


def test_tokenize_follows_the_adapter(tied, plain):
    def ids(adapter):
        return [
            int(word) for word in run(plain.path, "tokenize", "--adapter", adapter, text=TEXT).succeeded().out.split()
        ]

    assert ids("added") == ids(tied.adapter("added")) == tokenizer_in(tied.adapter("added")).encode(TEXT).ids
    assert ids("none") == ids("qv") == tokenizer_in(tied.checkpoint).encode(TEXT).ids
    assert max(ids("none")) < VOCABULARY <= max(ids("added"))


@pytest.mark.parametrize(
    ("name", "size"), [("none", VOCABULARY), ("qv", VOCABULARY), ("added", VOCABULARY + 3), ("shrunk", VOCABULARY - 37)]
)
def test_a_token_beyond_the_sequences_vocabulary_is_refused(tied, plain, tmp_path, name, size):
    result = run(plain.path, "logits", "--tokens", "-", "--output", tmp_path / "out", *tied.flags(name), text=str(size))
    result.failed(f"token id {size} is out of range: the vocabulary has {size}")


def test_a_tokenizer_does_not_add_rows_to_the_embedding(tied, plain, tmp_path):
    shutil.copytree(tied.adapter("qv"), tmp_path, dirs_exist_ok=True)
    shutil.copy(tied.adapter("added") / "tokenizer.json", tmp_path)
    run(plain.path, "run", TEXT, "--adapter", tmp_path).failed(str(VOCABULARY))


@pytest.mark.parametrize("device", ["portable", "sm_90a"], indirect=True)
def test_sampling_draws_from_the_sequences_vocabulary(tied, roomy, device):
    """At this temperature the 40 spare tokens would be one draw in eight."""

    def draws(name):
        flags = ["--temperature", 1000, "--max-tokens", 40, "--seed", 1, *tied.flags(name)]
        drawn = roomy("tied").generate(device, "!", *flags)
        assert len(drawn) == 40
        return drawn

    assert max(draws("none")) < VOCABULARY <= max(draws("added-dora")) < VOCABULARY + 40
    assert max(draws("shrunk")) < VOCABULARY - 37


def test_run_reads_and_writes_added_tokens(tied, roomy):
    tokenizer, flags = tokenizer_in(tied.adapter("added")), [*tied.flags("added"), "--max-tokens", 6]
    drawn, prompt = roomy("tied").generate(cpu(), TEXT, *flags), tokenizer.encode(TEXT).ids
    assert drawn == tied.compute_logits("added", prompt + drawn)[len(prompt) - 1 : -1].argmax(axis=1).tolist()

    for seed in range(50):
        flags = [*tied.flags("added"), "--max-tokens", 40, "--temperature", 1000, "--seed", seed]
        if max(drawn := roomy("tied").generate(cpu(), TEXT, *flags), default=0) >= VOCABULARY:
            break
    assert max(drawn) >= VOCABULARY
    assert roomy("tied").call(cpu(), "run", TEXT, *flags).stdout.decode() == tokenizer.decode(drawn) + "\n"


def test_perplexity_is_over_the_adapters_vocabulary(tied, roomy):
    tokens = tokenizer_in(tied.adapter("added-saved")).encode(TEXT).ids
    result = run(roomy("tied").path, "perplexity", "-", "--json", *tied.flags("added-saved"), text=TEXT).succeeded()
    losses = -log_softmax(tied.compute_logits("added-saved", tokens))[np.arange(len(tokens) - 1), tokens[1:]]
    assert json.loads(result.out)["loss"] == pytest.approx(losses.mean(), rel=1e-4)
