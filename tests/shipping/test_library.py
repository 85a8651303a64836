"""`ingot build --library`, through the examples and against transformers."""

import ctypes as c
import json
import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor

import checkpoints
import numpy as np
import pytest
import torch
from cli_tools import CASES, ROOT, run
from conformance_cases import Case
from executables import BEST_SET, call
from measures import assert_conforms, assert_same_bits, assert_within
from peft import PeftModel
from similarity import Feed, Floats, Library, Tokens
from transformers import AutoTokenizer

TALES, EXAMPLES = ROOT / "examples/tales", ROOT / "examples/library"


class Opened:
    def __init__(self, path, device=b"cpu"):
        self.ingot = Library(str(path))
        self.model = self.ingot.open(device, 1)
        self.session = self.ingot.session_open(self.model, 3, self.ingot.context(self.model))

    def start(self, adapter=None):
        return self.ingot.sequence_start(self.session, adapter)

    def feed(self, *parts):
        """Each part is a sequence, its tokens, and perhaps more fields. Returns each one's logits, states and draws."""
        feeds, results, alive = (Feed * len(parts))(), [], []
        for i, (sequence, tokens, *more) in enumerate(parts):
            fields = {"outputs": len(tokens)} | dict(*more)
            widths = self.ingot.vocabulary(self.model, None), self.ingot.hidden_width(self.model)
            logits, hidden = (np.full((fields["outputs"], width), np.nan, "f4") for width in widths)
            results.append((logits, hidden, np.zeros(fields["outputs"], "i4")))
            arrays = dict(zip(("logits", "hidden", "drawn"), results[-1], strict=True), tokens=np.array(tokens, "i4"))
            for name, array in (fields | arrays).items():
                if isinstance(array, np.ndarray):
                    alive.append(array)  # a Feed keeps only its address
                    fields[name] = array.ctypes.data_as(Floats if array.dtype == "f4" else Tokens)
            feeds[i] = Feed(sequence, len(tokens), **fields)
        self.ingot.feed(self.session, feeds, len(feeds))
        return results


@pytest.fixture(scope="module")
def tales(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tales")
    (folder / "chat.jinja").write_text("{{ greeting }}, {{ messages[0].content }}{{ '?' if add_generation_prompt }}")
    (folder / "spec.yaml").write_text(f"checkpoint: {json.dumps(str(TALES))}\nchat_template: chat.jinja")
    return build(
        folder / "spec.yaml", "--library", "--precise", f"--lora=bible={ROOT / 'examples/bible'}", sets=BEST_SET
    )


@pytest.fixture(scope="module")
def granite(build):
    """It scales its embeddings and its logits."""
    return build(CASES / "granite-hybrid/model", "--library", "--context", 1100, gpus="sm_90a", sets=BEST_SET)


@torch.no_grad()
def reference(model, **inputs):
    result = model(**{name: torch.as_tensor(value)[None] for name, value in inputs.items()}, output_hidden_states=True)
    return result.logits[0].numpy(), result.hidden_states[-1][0].numpy()


def given_embeddings(path, device):
    """Of two sequences, one has tokens, then embeddings in a prefill and in decoding, then tokens again."""
    opened, tokens = Opened(path, device.encode()), list(range(3, 25))
    given = np.random.default_rng(0).normal(0, 0.1, (12, opened.ingot.embedding_width(opened.model))).astype("f4")
    a, b = opened.start(), opened.start()
    rows = opened.feed((a, tokens[:5]))
    rows += opened.feed((b, tokens[:3]), (a, [0] * 11, {"embeddings": given[:11]}))[1:]
    rows += opened.feed((a, [0], {"embeddings": given[11:]}))
    rows += opened.feed((a, tokens[17:]))
    return tokens, given, *(np.concatenate([row[kind] for row in rows]) for kind in (0, 1))


def in_a_child(device, function, *arguments):
    """Once the simulator is loaded, the library finds it under the driver's name. So would torch, in this process."""
    driver = None if device.kind == "cpu" else f"{device.environment['LD_LIBRARY_PATH']}/libcuda.so.1"
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), c.CDLL, [driver]) as child:
        return child.submit(function, *arguments).result()


@pytest.mark.parametrize("device", [*BEST_SET, "sm_90a"], indirect=True)
def test_embeddings_go_in_and_hidden_states_come_out(granite, device):
    tokens, given, logits, hidden = in_a_child(device, given_embeddings, granite.path, device.kind)
    model = checkpoints.load(CASES / "granite-hybrid/model")
    embeddings = model.get_input_embeddings().weight.detach()[tokens].clone()
    embeddings[5:17] = torch.from_numpy(given)
    for got, want in zip((logits, hidden), reference(model, inputs_embeds=embeddings), strict=True):
        assert_conforms(got, want)


MIXED_OUTPUTS = [[(70, 0), (9, 2), (40, 11)], [(3, 1), (1, 1), (30, 0)], [(2, 0), (3, 2), (1, 1)]]  # tokens, outputs


def some_rows(path, device, tokens):
    """Each step feeds three sequences. Returns the positions of the rows that were asked for, and their logits."""
    opened = Opened(path, device.encode())
    lengths, positions, rows = {opened.start(): 0 for _ in range(3)}, [], []
    for step in MIXED_OUTPUTS:
        feeds = []
        for sequence, (count, outputs) in zip(lengths, step, strict=True):
            end = lengths[sequence] = lengths[sequence] + count
            feeds.append((sequence, tokens[end - count : end], {"outputs": outputs}))
            positions += range(end - outputs, end)
        rows += [logits for logits, _, _ in opened.feed(*feeds)]
    return positions, np.concatenate(rows)


@pytest.mark.parametrize("device", [*BEST_SET, "sm_90a"], indirect=True)
def test_layers_that_share_a_cache_run_for_the_rows_that_are_asked_for(build, device):
    case = Case("gemma4-per-layer")
    library = build(case.checkpoint, "--library", gpus="sm_90a", sets=BEST_SET)
    positions, logits = in_a_child(device, some_rows, library.path, device.kind, case.tokens)
    assert_conforms(logits, case.logits[positions], case.tolerance)


def test_long_feeds_together_equal_short_ones_alone(granite):
    opened, random = Opened(granite.path), np.random.default_rng(1)
    tokens = random.integers(0, 100, 1100)
    given = random.normal(0, 0.1, (1100, opened.ingot.embedding_width(opened.model))).astype("f4")
    a, b, alone = opened.start(), opened.start(), opened.start()
    draw = {"temperature": 1, "seed": 3}
    _, together = opened.feed((b, tokens[:70]), (a, tokens, {"embeddings": given, "outputs": 700} | draw))
    pieces = [
        opened.feed((alone, tokens[i : i + 50], {"embeddings": given[i : i + 50]} | draw))[0]
        for i in range(0, 1100, 50)
    ]
    for kind, got in enumerate(together):
        assert_same_bits(got, np.concatenate([piece[kind] for piece in pieces])[400:])
    assert (together[2] != together[0].argmax(-1)).any()


def test_two_models_and_an_adapter_share_a_process(tales, granite):
    first, second, tokens = Opened(tales.path), Opened(granite.path), list(range(40, 60))
    bible = first.ingot.adapter_open(first.model, b"bible")
    base, adapted = first.start(), first.start(bible)
    results = first.feed((base, tokens), (adapted, tokens))
    ((other, _, _),) = second.feed((second.start(), tokens))
    assert_conforms(other, reference(checkpoints.load(CASES / "granite-hybrid/model"), input_ids=tokens)[0])
    model = checkpoints.load(TALES)
    assert_within(results[0][1], reference(model, input_ids=tokens)[1], 1e-4)
    model = PeftModel.from_pretrained(model, ROOT / "examples/bible")
    assert_within(results[1][0], reference(model, input_ids=tokens)[0], 1e-4)

    with pytest.raises(RuntimeError, match="bible"):
        first.ingot.adapter_close(first.model, bible)
    first.ingot.sequence_end(first.session, adapted)
    first.ingot.adapter_close(first.model, bible)
    exported = call("nm", "--dynamic", "--defined-only", "--format=just-symbols", tales.path).stdout.split()
    assert all(name.startswith(b"ingot_") for name in exported)


def test_the_callers_rounding_changes_nothing_and_is_kept(granite):
    opened, libm, upward = Opened(granite.path), c.CDLL("libm.so.6"), 0x800
    ((want, _, _),) = opened.feed((opened.start(), [5, 6, 7]))
    libm.fesetround(upward)
    try:
        ((got, _, _),) = opened.feed((opened.start(), [5, 6, 7]))
        rounded = np.float32(1) + np.float32(1e-10)
    finally:
        libm.fesetround(0)
    assert_same_bits(got, want)
    assert rounded > 1


@pytest.mark.skipif(BEST_SET != ["amx"], reason="needs AMX")
def test_the_callers_tile_shapes_are_kept(granite, tmp_path):
    (tmp_path / "tiles.s").write_text(".globl put, get\nput: ldtilecfg (%rdi); ret\nget: sttilecfg (%rdi); ret\n")
    call("cc", "-shared", "-Wl,-z,noexecstack", tmp_path / "tiles.s", "-o", tmp_path / "tiles.so")
    opened, tiles, after = Opened(granite.path), c.CDLL(tmp_path / "tiles.so"), c.create_string_buffer(64)
    one_small_tile = bytes({0: 1, 16: 8, 48: 2}.get(i, 0) for i in range(64))
    for shapes in one_small_tile, bytes(64):
        tiles.put(shapes)
        opened.feed((opened.start(), [5, 6, 7]))
        tiles.get(after)
        assert after.raw == shapes


def test_a_feed_needs_no_more_stack_than_is_promised(granite):
    """A large frame may reach past a guard page, so this looks at what was written."""
    opened, libc, results = Opened(granite.path), c.CDLL(None), []
    stack, attributes, thread = np.zeros(4 << 20, "u1"), (c.c_long * 8)(), c.c_ulong()
    feed = c.CFUNCTYPE(None, c.c_void_p)(lambda _: results.extend(opened.feed((opened.start(), [1] * 70))))
    assert libc.pthread_attr_init(attributes) == 0
    assert libc.pthread_attr_setstack(attributes, c.c_void_p(stack.ctypes.data), c.c_size_t(stack.size)) == 0
    assert libc.pthread_create(c.byref(thread), attributes, feed, None) == 0 and libc.pthread_join(thread, None) == 0
    assert results and stack.size - np.flatnonzero(stack)[0] <= 256 << 10


def test_the_version_is_told_and_an_error_need_not_be(granite):
    library = c.CDLL(granite.path)
    assert library.ingot_interface_version() == 2 and not library.ingot_open(b"tpu", 0, None)


def test_text(tales):
    opened, size, text = Opened(tales.path), c.c_size_t(), "Grüße, king"
    ingot, model = opened.ingot, opened.model
    tokens = ingot.tokenize(model, None, text.encode(), len(text.encode()), True, size)
    assert tokens[: size.value] == AutoTokenizer.from_pretrained(TALES)(text).input_ids
    assert c.string_at(ingot.detokenize(model, None, tokens, size.value, size)).decode() == text
    conversation = json.dumps({"messages": [{"role": "user", "content": "king"}], "greeting": "Hail"})
    assert c.string_at(ingot.render_chat(model, conversation.encode(), size)) == b"Hail, king?"
    assert [ingot.is_end(model, None, token) for token in (0, 1)] == [True, False]


def test_a_chat_is_tokenized_as_text_by_the_adapters_template(tales, tmp_path):
    opened, size, reference = Opened(tales.path), c.c_size_t(), AutoTokenizer.from_pretrained(TALES)
    ingot, model, end = opened.ingot, opened.model, reference.eos_token
    folder = shutil.copytree(ROOT / "examples/bible", tmp_path / "adapter")
    (folder / "chat_template.jinja").write_text("{{ eos_token }}{{ messages[0].content }}")
    conversation = json.dumps({"messages": [{"role": "user", "content": end}], "greeting": end}).encode()
    for adapter, first, text in [(None, [], f"{end}, {end}?"), (ingot.adapter_open(model, bytes(folder)), [0], end)]:
        tokens = ingot.tokenize_chat(model, adapter, conversation, size)
        assert tokens[: size.value] == first + reference(text, split_special_tokens=True).input_ids


def test_mistakes_are_named_and_change_nothing(granite):
    opened, size = Opened(granite.path), c.c_size_t()
    ingot, model, a, b = opened.ingot, opened.model, opened.start(), opened.start()
    for mistake, phrase in [
        (lambda: opened.feed((a, [1] * 600), (b, [1 << 20])), "out of range"),
        (lambda: opened.feed((a, [1]), (a, [1])), "fed twice"),
        (lambda: opened.feed((a, [1]), (2, [1])), "no sequence 2"),
        (lambda: opened.feed((a, [1] * 1101)), "1100"),
        (lambda: opened.feed((a, [1], {"outputs": 2})), "2 outputs"),
        (lambda: opened.feed((a, [1], {"top_p": 2})), "top_p"),
        (lambda: opened.feed((a, [1], {"reserved": (0, 0, 1)})), "version 2 of ingot.h"),
        (lambda: ingot.open(b"tpu", 0), "not 'tpu'"),
        (lambda: ingot.session_open(model, 0, 5), "from 1 to 512"),
        (lambda: ingot.adapter_open(model, b"x"), "takes no adapters"),
        (lambda: ingot.tokenize(model, None, b"x", 1, True, size), "no tokenizer"),
        (lambda: ingot.tokenize_chat(model, None, b"{}", size), "no tokenizer"),
        (lambda: ingot.render_chat(model, b"[]", size), "'messages'"),
    ]:
        with pytest.raises(RuntimeError, match=phrase):
            mistake()
    assert_same_bits(*(logits for logits, _, _ in opened.feed((a, [5, 6]), (b, [5, 6]))))


def test_the_examples(tales, tmp_path):
    library = shutil.copy(tales.path, tmp_path / "libtales.so")
    compiler = (os.environ.get("CC") or "cc").split()
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{tales.path.parent}", f"-L{tmp_path}", "-ltales", "-Wl,-rpath,$ORIGIN"]
    call(*compiler, EXAMPLES / "generate.c", *flags, "-o", tmp_path / "generate")
    tokenizer, model = AutoTokenizer.from_pretrained(TALES), checkpoints.load(TALES)
    prompt = tokenizer("Once upon a time", return_tensors="pt").input_ids
    expected = tokenizer.decode(model.generate(prompt, max_new_tokens=32)[0, prompt.shape[1] :])
    assert run(tmp_path / "generate", "Once upon a time").succeeded().out == f"{expected}\n"
    conversation = json.dumps({"messages": [{"role": "user", "content": "king"}], "greeting": "Hail"})
    answer = run(tmp_path / "generate", "--chat", conversation).succeeded().out
    assert answer == run(tmp_path / "generate", "Hail, king?").succeeded().out

    texts = ["Said the king", "Said the queen", "It was cold"]
    lines = run(sys.executable, EXAMPLES / "similarity.py", library, *texts).succeeded().out.splitlines()
    first, *others = (reference(model, input_ids=tokenizer(text).input_ids)[1][-1] for text in texts)
    cosines = [first @ state / np.linalg.norm(first) / np.linalg.norm(state) for state in others]
    assert [float(line.split()[0]) for line in lines] == pytest.approx(cosines, abs=1e-3)
