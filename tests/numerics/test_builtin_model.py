"""The model in examples/tales: it is small, it compiles to what transformers computes, and it knows English."""

import math
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from executables import BEST_SET, cpu
from measures import log_softmax, mean_divergence
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

CHECKPOINT = Path(__file__).resolve().parents[2] / "examples/tales"
MAX_BYTES = 4_000_000
MAX_DIVERGENCE = 0.002
NEW_TOKENS = 48

# Written for this test, so the model was not trained on it.
STORY = """\
There was once a poor smith who lived with his daughter at the edge of a great forest. One evening, as he sat by the \
fire, an old woman knocked at the door and asked him for a piece of bread.
"I have very little," said the smith, "but you shall have half of it."
The old woman thanked him, and before she went away she gave him a small bar of gold. The next morning he took it to \
the town, and when the king saw it he was so pleased that he would not let him go home again."""


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.from_file(str(CHECKPOINT / "tokenizer.json"))


@pytest.fixture(scope="module")
def reference():
    """A function from ids to the logits of transformers in float32."""
    model, report = AutoModelForCausalLM.from_pretrained(CHECKPOINT, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    model.requires_grad_(False)
    return lambda tokens: model(torch.tensor([tokens])).logits[0].numpy()


@pytest.fixture(scope="module")
def model(build):
    """One build serves every test, since --precise changes nothing on a GPU."""
    return build(CHECKPOINT, "--precise", gpus="sm_90a", sets=BEST_SET)


def test_the_folder_is_within_its_size():
    sizes = {path.name: path.stat().st_size for path in CHECKPOINT.iterdir() if path.is_file()}
    assert sizes["model.safetensors"] < sum(sizes.values()) <= MAX_BYTES


@pytest.mark.parametrize(
    "text", [STORY, "The end.<|endoftext|>Once", "  Voilà:\t3 × 29 kg, 銅 🔥\r\n"], ids=["story", "special", "unseen"]
)
def test_token_ids_are_those_of_the_libraries(model, tokenizer, text):
    done = subprocess.run([model.path, "tokenize"], input=text.encode(), capture_output=True, check=True)
    tokens = [int(word) for word in done.stdout.split()]
    assert tokens == tokenizer.encode(text).ids == AutoTokenizer.from_pretrained(CHECKPOINT)(text).input_ids
    assert tokenizer.decode(tokens, skip_special_tokens=False) == text


@pytest.mark.parametrize("prompt", ["Once upon a time", '"Who is there?" cried the'])
def test_precise_greedy_tokens_are_those_of_transformers(model, tokenizer, reference, prompt):
    tokens = model.generate(cpu(), prompt, "--max-tokens", NEW_TOKENS)
    given = tokenizer.encode(prompt).ids
    assert len(tokens) == NEW_TOKENS
    assert tokens == reference(given + tokens)[len(given) - 1 : -1].argmax(1).tolist()


def test_divergence_in_the_simulator(model, tokenizer, reference, card):
    tokens = tokenizer.encode(STORY).ids
    prefilled = len(tokens) - 16
    got, want = model.logits(card(), tokens, "--prefill", prefilled), reference(tokens)
    prefill, decoding = map(mean_divergence, np.split(got, [prefilled]), np.split(want, [prefilled]))
    print(f"prefill: {prefill:.2g}, decoding: {decoding:.2g}")
    assert prefill < MAX_DIVERGENCE
    assert decoding < MAX_DIVERGENCE


def test_it_expects_english(model, tokenizer):
    """Knowing which words are common would beat a uniform guess too, but would not mind their order."""

    def loss(text):
        tokens = tokenizer.encode(text).ids
        return -log_softmax(model.logits(cpu(), tokens))[np.arange(len(tokens) - 1), tokens[1:]].mean()

    words = STORY.split(" ")
    in_order, shuffled = loss(STORY), loss(" ".join(random.Random(0).sample(words, len(words))))
    print(f"nats a token: {in_order:.2f} in order, {shuffled:.2f} shuffled")
    assert in_order < math.log(tokenizer.get_vocab_size()) / 3
    assert shuffled > 2 * in_order


def test_it_samples_varied_and_common_words(model, tokenizer):
    """A word that has a token of its own is frequent in the books. Stray word pieces, run together, have none."""
    flags = "--max-tokens", 200, "--temperature", 0.7, "--top-k", 40, "--seed", 1
    text = model.call(cpu(), "run", "Once upon a time", *flags).stdout.decode()
    words = re.findall("[A-Za-z]+", text)
    common = [word for word in words if len(tokenizer.encode(f" {word}").ids) == 1]
    print(f"{len(words)} words, {len(common)} common, {len(set(words))} different")
    assert len(set(words)) >= 50, text
    assert len(common) >= 0.85 * len(words), text
