"""`perplexity` against transformers' loss."""

import json
import math
import resource
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from byte_tokenizer import CORPUS, write_tokenizer
from conformance_cases import Case
from executables import BEST_SET, Executable, cpu
from tokenizers import Tokenizer, normalizers, processors
from transformers import LlamaConfig, LlamaForCausalLM

VOCABULARY, CONTEXT = 320, 600
BLOCK_BYTES = 1 << 16  # the text is read in blocks of this size
WORDS = [*" ".join(CORPUS).split(), "\n", "\n\n", "  ", "1234"]


def prose(word_count):
    return " ".join(np.random.default_rng(word_count).choice(WORDS, word_count))


@dataclass
class Scorer:
    executable: Executable
    model: LlamaForCausalLM
    tokenizer: Tokenizer
    first_tokens: list

    def losses(self, text, window):
        ids = torch.tensor(self.tokenizer.encode(text, add_special_tokens=False).ids)
        room = window - len(self.first_tokens)
        whole = len(ids) // room * room
        losses = []
        for batch in *ids[:whole].view(-1, room).split(64), ids[None, whole:]:
            batch = torch.cat([torch.tensor(self.first_tokens).long().expand(len(batch), -1), batch], 1)
            if len(batch) and batch.shape[1] > 1:
                with torch.no_grad():
                    result = self.model(batch, labels=batch)
                losses.append(-result.logits.log_softmax(-1).gather(2, batch[:, 1:, None]).flatten())
                assert losses[-1].mean().item() == pytest.approx(result.loss.item(), rel=1e-5)
        return torch.cat(losses).double()

    def check(self, path, text, window=None, device=None, tolerance=1e-5):
        path.write_bytes(text.encode())
        flags = ["--window", window] if window else []
        done = self.executable.call(device or cpu(), "perplexity", path, "--json", "--threads", 1, *flags)
        got, losses = json.loads(done.stdout), self.losses(text, window or 512)
        perplexity = losses.mean().exp().item()
        assert (got["tokens"], got["window"]) == (len(losses), window or 512)
        assert got["loss"] == pytest.approx(losses.mean().item(), abs=tolerance)
        assert got["perplexity"] == pytest.approx(perplexity, rel=tolerance)
        standard_error = perplexity * losses.std().item() / math.sqrt(len(losses))
        assert got["standard_error"] == pytest.approx(standard_error, rel=10 * tolerance)
        return got


def make_scorer(build, folder, with_bos, context, gpus=None):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, initializer_range=0.2, **sizes)).eval()
    model.save_pretrained(folder)
    tokenizer = write_tokenizer(folder, VOCABULARY, ["<s>", "</s>"])
    if with_bos:  # and a mark before the text, as Llama 2 has, which must not come back where the text is cut
        tokenizer.normalizer = normalizers.Prepend("_")
        tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
        )
        tokenizer.save(str(folder / "tokenizer.json"))
    executable = build(folder, "--precise", "--context", context, gpus=gpus, sets=BEST_SET)
    return Scorer(executable, model, tokenizer, [0] * with_bos)


@pytest.fixture(scope="module")
def plain(build, tmp_path_factory):
    return make_scorer(build, tmp_path_factory.mktemp("plain"), False, 100)


@pytest.fixture(scope="module")
def with_bos(build, tmp_path_factory):
    return make_scorer(build, tmp_path_factory.mktemp("bos"), True, CONTEXT, "sm_90a")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "text"


def run(executable, *words, piped=b"", status=0, **options):
    command = [executable.path, "perplexity", "--device", "cpu", "--threads", "1", *map(str, words)]
    done = subprocess.run(command, input=piped, capture_output=True, check=False, **options)
    assert done.returncode == status, done.stderr
    assert bool(done.stdout) == (status == 0)
    return (done.stderr if status else done.stdout).decode()


@pytest.mark.parametrize("window", [None, 2, 37, CONTEXT])  # the last takes two steps
def test_windows_start_with_bos(with_bos, path, window):
    with_bos.check(path, prose(500), window)


@pytest.mark.parametrize("letters", [19, 20, 21, 22])
def test_last_window_without_bos(plain, path, letters):
    assert plain.check(path, "ABCDEFGHIJKLMNOPQRSTUV"[:letters], 10)["tokens"] == letters - math.ceil(letters / 10)


def test_in_the_simulator(with_bos, path, card):
    assert "Simulated" in with_bos.check(path, prose(40), 40, card(), tolerance=0.01)["device"]


def test_long_text_is_tokenized_as_a_whole(with_bos, path):
    """The first block ends within a character, and the second within a word of many tokens."""
    start = prose(6000).encode().ljust(BLOCK_BYTES - 1, b"-").decode()
    assert len(start.encode()) == BLOCK_BYTES - 1
    with_bos.check(path, f"{start}🙂 {prose(4000)} {'the' * 15_000} {prose(300)}", 64)


def test_order_mark_and_line_ends(plain, path):
    clean = f"{'A' * (BLOCK_BYTES - 4)}\n{prose(200)}\r"  # so that a block ends between CR and LF
    path.write_bytes(clean.encode())
    expected = run(plain.executable, path, "--json")
    assert run(plain.executable, "-", "--json", piped=clean.replace("\n", "\r\n").encode("utf-8-sig")) == expected


def test_memory_is_bounded(with_bos, path):
    """A file is tokenized to its end before the model loads. Its ids alone would pass the limit."""
    limit = 8 << 20
    text = (prose(1000) * 100 + "the" * 200_000 + "A" * (limit // 4)).encode()
    path.write_bytes(text + b"\xff")
    message = run(
        with_bos.executable, path, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    )
    assert f"is not valid UTF-8 at byte {len(text)}" in message


def test_report(plain, path):
    path.write_text("ABC" * 50)
    done = plain.executable.call(cpu(), "perplexity", path)
    facts = json.loads(run(plain.executable, path, "--json"))
    assert facts["window"] == 100  # the context
    expected = f"perplexity {facts['perplexity']:.4f} standard error {facts['standard_error']:.4f} tokens 148"
    assert done.stdout.decode().split() == expected.split()
    assert b"100 of 150 tokens" in done.stderr


def test_one_loss_has_no_standard_error(plain):
    facts = json.loads(run(plain.executable, "-", "--json", piped=b"AB"))
    assert (facts["tokens"], facts["standard_error"]) == (1, None)
    assert "standard error  unknown" in run(plain.executable, "-", piped=b"AB")


@pytest.mark.parametrize(
    ("words", "piped", "phrase"),
    [
        (["-"], b"", "standard input is empty"),
        (["-"], b"\xef\xbb\xbf", "standard input is empty"),
        (["-"], b"A", "standard input has only one token"),
        (["-"], b"\xef\xbb\xbfa\r\ncaf\xe9 au lait", "standard input is not valid UTF-8 at byte 9"),
        (["-"], b"caf\xc3", "not valid UTF-8 at byte 3"),
        (["-"], "text".encode("utf-16"), "not valid UTF-8 at byte 0"),
        (["missing"], b"", "cannot open missing: No such file"),
        (["."], b"", "cannot read .: Is a directory"),
        (["-", "--window", 101], b"text", "the window has 101 tokens, but the context is 100"),
    ],
)
def test_refusals(plain, tmp_path, words, piped, phrase):
    assert phrase in run(plain.executable, *words, piped=piped, status=1, cwd=tmp_path)


def test_bos_is_not_text(with_bos):
    assert "is empty" in run(with_bos.executable, "-", status=1)
    assert "only one token" in run(with_bos.executable, "-", piped=b"<s>", status=1)


def test_no_tokenizer(build):
    executable = build(Case("mistral").checkpoint)  # as test_conformance.py builds it
    assert "has no tokenizer" in run(executable, "-", piped=b"text", status=1)
