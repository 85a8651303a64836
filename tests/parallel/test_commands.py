"""The commands and the library of a model whose ranks are threads, against those of one rank."""

import ctypes
import json
import multiprocessing
import os
import re
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import openai
import pytest
from cli_tools import CASES, ROOT, Weights, change_json, run
from executables import BEST_SET, Device, Executable, cpu
from measures import assert_conforms, assert_same_bits, assert_within
from model_tools import write_other_adapter, write_tales
from serve_tools import PATIENCE, Server, cached, exact, tokens

sys.path.append(str(ROOT / "examples/library"))

from similarity import Feed, Floats, Library, Tokens

FOUR_RANKS = "--parallel", "tensor=2,pipeline=2"
CLOSE = 1e-4  # float32 sums in another order


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    """The built-in model with a head of its own, so that rank 0 needs nothing from the start of the weights."""
    folder = tmp_path_factory.mktemp("tales")
    checkpoint = shutil.copytree(ROOT / "examples/tales", folder / "tales")
    change_json(checkpoint / "config.json", tie_word_embeddings=False)
    with Weights(checkpoint / "model.safetensors") as weights:
        embedding = weights.header["model.embed_tokens.weight"]
        begin, end = embedding["data_offsets"]
        weights.header["lm_head.weight"] = embedding | {
            "data_offsets": [len(weights.data), len(weights.data) + end - begin]
        }
        weights.data += weights.data[begin:end]
    return write_tales(folder, checkpoint)


@pytest.fixture(scope="module")
def one(build, spec):
    return Executable(build(spec, "--precise", sets=["portable"]).path)


@pytest.fixture(scope="module")
def four(build, spec):
    return Executable(build(spec, "--precise", "--external-weights", *FOUR_RANKS, sets=["portable"]).path)


CPU = cpu("portable")


def test_run_names_the_ranks_and_divides_the_threads(one, four):
    words = "run", "Once upon a time", "--max-tokens", 12, "--temperature", 0
    want = one.call(CPU, *words).stdout
    for threads, each in (1, "1 thread"), (9, "2 threads"):
        done = four.call(CPU, *words, "--threads", threads)
        assert done.stdout == want
        assert f"running on 4 ranks, each on cpu (portable, {each}), as --device asks" in done.stderr.decode()
    automatic = run(four.path, "run", "Once", "--max-tokens", "1", env=CPU.environment).succeeded()
    assert "because this executable was built with no GPU target" in automatic.err


def test_logits_depend_on_neither_the_batch_nor_the_threads(one, four):
    sequences, flags = [tokens(0, 70), tokens(1, 9)], ("--adapter", "bible", "--adapter", "none")
    together = four.batch_logits(CPU, sequences, *flags)
    for got, want in zip(together, one.batch_logits(CPU, sequences, *flags), strict=True):
        assert_within(got, want, CLOSE)
    assert_same_bits(four.logits(CPU, sequences[0], "--adapter", "bible", "--threads", 8), together[0])


def test_chat_and_perplexity(one, four, tmp_path):
    def chat(model):
        words = "chat", "--max-tokens", "6", "--temperature", "0"
        return run(model.path, *words, text="Who came?\nAnd then?\n", env=CPU.environment).succeeded().out

    def perplexity(model):
        return json.loads(model.call(CPU, "perplexity", tmp_path / "text", "--json").stdout)["perplexity"]

    (tmp_path / "text").write_text("There was once a king who had three daughters.")
    assert chat(four) == chat(one) != ""
    assert perplexity(four) == pytest.approx(perplexity(one), rel=CLOSE)


def test_verify_loads_the_ranks_twice(four):
    said = four.call(CPU, "verify", "--adapter", "bible").stdout.decode()
    assert "reference: 4 ranks" in said and said.endswith("pass\n")


def test_bench_reads_on_all_ranks_and_times_the_collectives(one, four):
    words = "bench", "--json", "--bandwidth", "--profile", "--prompt-tokens", 8, "--new-tokens", 3
    got, want = (json.loads(model.call(CPU, *words).stdout) for model in (four, one))
    assert want["weight_bytes"] <= got["weight_bytes"] < 2 * want["weight_bytes"]
    launches = {kernel["name"]: kernel["launches"] for kernel in got["profile"]["decode"]["kernels"]}
    assert launches["sample"] == 3 and launches["all_reduce"] % 3 == 0 and launches["receive"] >= 2 * 3
    assert not {"all_reduce", "receive"} & {kernel["name"] for kernel in want["profile"]["decode"]["kernels"]}


def test_serve_reuses_prefixes_and_swaps_adapters(one, four, tmp_path):
    other = "--adapter", f"other={write_other_adapter(tmp_path / 'other')}"
    with Server(four, *other, device=CPU) as server, Server(one, *other, device=CPU) as reference:
        names = server.name, "bible", "other"
        requests = [dict(prompt=tokens(0, 70), model=name, logprobs=0, max_tokens=4) for name in names]
        first = [server.complete(**fields) for fields in requests]
        for answer, fields in zip(first, requests, strict=True):
            ((text, logprobs),) = exact(reference.complete(**fields))
            assert exact(answer) == [(text, pytest.approx(logprobs, abs=10 * CLOSE))]
        with ThreadPoolExecutor(3) as pool:
            again = list(pool.map(lambda fields: server.complete(**fields), requests))
        assert list(map(exact, again)) == list(map(exact, first))
        assert cached(first[0]) == 0 and cached(again[0]) == 69


@pytest.fixture
def copy(four, tmp_path):
    shutil.copy(f"{four.path}.weights", tmp_path / "model.weights")
    return Executable(shutil.copy(four.path, tmp_path / "model"))


def damage_what_rank_0_lacks(model):
    with open(f"{model.path}.weights", "r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, 1 << 16)[0] ^ 1]), 1 << 16)


def test_a_rank_that_cannot_load_is_named(copy):
    damage_what_rank_0_lacks(copy)
    failed = run(copy.path, "run", "Once", env=CPU.environment).failed("damaged")
    assert re.search(r"error: rank [123]: ", failed.err)


def test_a_server_ends_when_a_rank_fails(copy):
    server = Server(copy, device=CPU)
    try:
        assert server.text("Once upon a", max_tokens=2)
        damage_what_rank_0_lacks(copy)
        with pytest.raises(openai.InternalServerError):
            server.text("There was a", max_tokens=2)
        assert server.process.wait(PATIENCE) == 1
    finally:
        server.process.kill()
    server.reader.join()
    assert re.search(r"error: rank [123]: .* changed under the running model", "".join(server.log))


def feed_sessions_on_threads(path, device=b"cpu"):
    """Each of three sessions gets tokens, then embeddings, then tokens. Returns their logits and hidden states."""
    ingot = Library(str(path))
    model = ingot.open(device, 1)

    def converse(seed):
        session, random, rows = ingot.session_open(model, 1, 64), np.random.default_rng(seed), []
        sequence = ingot.sequence_start(session, None)
        for count, is_embedded in [(5, False), (3, True), (1, True), *[(1, False)] * 8]:
            ids = random.integers(0, 50, count, "i4")
            given = random.normal(0, 0.1, (count, ingot.embedding_width(model))).astype("f4")
            logits, hidden = (
                np.zeros((count, n), "f4") for n in (ingot.vocabulary(model, None), ingot.hidden_width(model))
            )
            arrays = dict(logits=logits, hidden=hidden) | (dict(embeddings=given) if is_embedded else {})
            pointers = {name: array.ctypes.data_as(Floats) for name, array in arrays.items()}
            ingot.feed(session, Feed(sequence, count, ids.ctypes.data_as(Tokens), outputs=count, **pointers), 1)
            rows.append((logits, hidden))
        ingot.session_close(session)
        return [np.concatenate(kind) for kind in zip(*rows, strict=True)]

    with ThreadPoolExecutor(3) as pool:
        results = [array for arrays in pool.map(converse, range(3)) for array in arrays]
    ingot.close(model)
    return results


@pytest.mark.exhaustive(when=lambda degrees: degrees != "tensor=2,pipeline=2")
@pytest.mark.parametrize("degrees", ["tensor=2,pipeline=2", "tensor=2"])
def test_the_library_takes_embeddings_from_several_threads(build, degrees):
    source = CASES / "llama/model", "--library", "--precise"
    divided, whole = (build(*source, *flags, sets=BEST_SET).path for flags in (("--parallel", degrees), ()))
    for got, want in zip(feed_sessions_on_threads(divided), feed_sessions_on_threads(whole), strict=True):
        assert_within(got, want, CLOSE)


def load_simulator(variables):
    """The loader has read its path by now."""
    folder = variables["LD_LIBRARY_PATH"]
    os.environ.update(variables, INGOT_NCCL=f"{folder}/libnccl.so.2")
    ctypes.CDLL(f"{folder}/libcuda.so.1")


@pytest.mark.exhaustive
@pytest.mark.parametrize("degrees", ["tensor=2", "pipeline=2"])
def test_the_library_does_so_on_gpus(build, simulator, degrees):
    path = build(CASES / "llama/model", "--library", "--parallel", degrees, gpus="sm_90a", sets=BEST_SET).path
    variables = simulator(INGOT_SIM_DEVICES="2")
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), load_simulator, [variables]) as child:
        results = child.submit(feed_sessions_on_threads, path, b"cuda").result()
    for got, want in zip(results, feed_sessions_on_threads(path), strict=True):
        assert_conforms(got, want)


@pytest.mark.exhaustive
def test_serve_forks_and_swaps_adapters_on_gpus(build, simulator, spec, tmp_path):
    model = Executable(build(spec, *FOUR_RANKS, gpus="sm_90a", sets=BEST_SET).path)
    flags = "--adapter", f"other={write_other_adapter(tmp_path / 'other')}", "--batch", 2, "--cache-tokens", 512
    forced = dict(prompt=tokens(0, 40), logit_bias={77: 100}, logprobs=0, max_tokens=2)  # whatever the rounding
    gpus = Device("sm_90a", "cuda", simulator(INGOT_SIM_DEVICES="4"))
    with Server(model, *flags, device=gpus) as server, Server(model, *flags) as reference:
        for name, reused in ("bible", 0), ("bible", 39), ("other", 0):
            got, want = (each.complete(model=name, **forced) for each in (server, reference))
            np.testing.assert_allclose(exact(got)[0][1], exact(want)[0][1], atol=0.1)
            assert cached(got) == reused
