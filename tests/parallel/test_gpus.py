"""Ranks on simulated GPUs, with the simulator's stand-in for NCCL."""

import json
import re
import shutil
import time

import numpy as np
import pytest
from cli_tools import run
from conformance_cases import Case
from executables import BEST_SET, Executable, cpu
from layer_reference import SPECS, Reference
from measures import assert_conforms, assert_same_bits
from model_tools import write_parrot
from mpi_tools import errors, mpirun
from serve_tools import Server

CASE = Case("llama")
BOTH = "tensor=2,pipeline=2"  # so each rank has two communicators
OTHERS = [pytest.param(degrees, marks=pytest.mark.exhaustive) for degrees in ("tensor=4", "pipeline=2")]


@pytest.fixture
def divided(build):
    return lambda degrees=BOTH, *flags: build(
        CASE.checkpoint, "--parallel", degrees, *flags, gpus="sm_90a", sets=BEST_SET
    )


@pytest.fixture
def cards(card, tmp_path):
    return card(INGOT_SIM_DEVICES="4").with_variables(INGOT_SIM_COUNTERS=tmp_path / "counters.json")


def read_counters(tmp_path):
    return json.loads((tmp_path / "counters.json").read_text())


def write_llama(folder, mlp_width):
    sizes = dict(vocab_size=64, hidden_size=512, intermediate_size=mlp_width, max_position_embeddings=64)
    config = dict(model_type="llama", num_hidden_layers=2, num_attention_heads=4)
    (folder / "config.json").write_text(json.dumps(config | sizes))
    return folder


def run_logits(model, device, tmp_path, *flags):
    """For a run that may fail."""
    (tmp_path / "tokens").write_text("1 2 3 4 5 6")
    files = "--tokens", tmp_path / "tokens", "--output", tmp_path / "logits.npy"
    return run(model.path, "logits", *files, "--prefill", "0", *flags, env=device.environment)


@pytest.mark.parametrize("degrees", [BOTH, *OTHERS])
def test_prefill_and_decoding_conform(divided, cards, degrees):
    logits = divided(degrees).logits(cards, CASE.tokens, "--prefill", 70)
    assert_conforms(logits[-len(CASE.logits) :], CASE.logits, CASE.tolerance)


def test_large_steps_reduce_and_small_ones_gather_within_graphs(divided, cards, tmp_path):
    """One step of 70 rows and ten of one, of which the first is not yet a graph. A stage has one layer."""
    divided().logits(cards, CASE.tokens, "--prefill", 70)
    first_stage = read_counters(tmp_path)["devices"][3]["collectives"]
    calls = {name: (counts["calls"], counts["calls_in_graphs"]) for name, counts in first_stage.items()}
    assert calls == {"ncclAllReduce": (2, 0), "ncclAllGather": (20, 18), "ncclSend": (11, 9)}


def test_a_sequence_gets_the_same_bits_alone_and_in_a_batch(divided, cards):
    """The batch's steps have 13, 7 and 1 rows, so the first two do not fill their buckets."""
    sequences = [CASE.tokens[:13], CASE.tokens[20:27], CASE.tokens[40:41]]
    alone = divided().batch_logits(cards, sequences, "--batch", 1, "--prefill", 0)
    together = divided().batch_logits(cards, sequences, "--chunk", 6)
    assert_same_bits(np.concatenate(together), np.concatenate(alone))


@pytest.mark.exhaustive
def test_four_ranks_add_in_one_order_in_any_batch(build, cards, tmp_path):
    """Another order changes about one 16-bit operand in 100,000, so it takes this many to show."""
    source = write_llama(tmp_path, mlp_width=256)
    model = build(source, "--synthetic-weights", "--parallel", "tensor=4", gpus="sm_90a", sets=BEST_SET)
    sequences = np.random.default_rng(0).integers(64, size=(8, 48)).tolist()
    large, small = (model.batch_logits(cards, sequences, "--chunk", tokens) for tokens in (8, 3))
    assert_same_bits(np.concatenate(large), np.concatenate(small))


@pytest.mark.parametrize("degrees", [BOTH, *OTHERS])
def test_ranks_can_share_one_card_without_nccl(divided, card, degrees):
    shared = card().with_variables(INGOT_SHARE_GPU=1, INGOT_NCCL="/no/libnccl.so.2")
    logits = divided(degrees).logits(shared, CASE.tokens, "--prefill", 77)
    assert_conforms(logits[-len(CASE.logits) :], CASE.logits, CASE.tolerance)


def test_the_ranks_start_at_the_chosen_card(divided, cards, tmp_path):
    run_logits(divided(), cards.with_variables(INGOT_SIM_DEVICES=5), tmp_path, "--device", "cuda:1").succeeded()
    assert [device["launches"] > 0 for device in read_counters(tmp_path)["devices"]] == [False] + [True] * 4


def test_a_profile_has_the_collectives(divided, cards):
    done = divided().call(cards, "bench", "--json", "--profile", "--prompt-tokens", 3, "--new-tokens", 3)
    kernels = {entry["name"] for entry in json.loads(done.stdout)["profile"]["decode"]["kernels"]}
    assert {"all_reduce", "receive"} <= kernels


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"INGOT_SIM_DEVICES": 3}, "the 4 ranks on this machine need GPUs 0 to 3, but the NVIDIA driver finds 3"),
        ({"INGOT_NCCL": "/no/libnccl.so.2"}, "ranks on GPUs need NCCL: INGOT_NCCL: /no/libnccl.so.2"),
        ({"INGOT_NCCL": "libm.so.6"}, "the library that was loaded as NCCL has no nccl"),
        ({"INGOT_SIM_NCCL_VERSION": 22501}, "NCCL is version 2.25, but ranks on GPUs need 2.26 or later"),
        ({"INGOT_SIM_NCCL_VERSION": 2708}, "NCCL is version 2.7,"),
        ({"INGOT_SIM_NCCL_FAIL": "2:0"}, "rank 2: ncclCommInitRankConfig failed"),
        ({"INGOT_SIM_MEMORY_BYTES": 50_000}, "MB for the weights"),
        ({"INGOT_STEP_TIMEOUT": "soon"}, "INGOT_STEP_TIMEOUT takes seconds, at least 1, not 'soon'"),
        ({"INGOT_SHARE_GPU": "yes"}, "INGOT_SHARE_GPU takes 0, 1 or nccl, not 'yes'"),
        ({"INGOT_SHARE_GPU": "nccl"}, "ncclCommInitRankConfig failed"),
    ],
)
def test_what_ranks_lack_is_named_at_the_start(divided, cards, tmp_path, variables, words):
    result = run_logits(divided(), cards.with_variables(**variables), tmp_path).failed(words)
    assert len(result.err.splitlines()) == 1


# A step has two all-gathers on each rank, and one or two transfers. So 2 is launched alone, and 12 within a graph.
@pytest.mark.parametrize(("rank", "operation"), [(0, 2), (0, 12), (3, 2), (3, 12)])
def test_an_error_of_nccl_in_a_step_ends_all_ranks(divided, cards, tmp_path, rank, operation):
    failing = cards.with_variables(INGOT_SIM_NCCL_FAIL=f"{rank}:{operation}")
    result = run_logits(divided(), failing, tmp_path).failed(f"rank {rank}: ", "INGOT_SIM_NCCL_FAIL")
    assert result.err.count("error: ") == 1 and "ingot-sim" not in result.err
    assert not (tmp_path / "logits.npy").exists()


@pytest.mark.exhaustive(when=lambda rank, operation: (rank, operation) != (3, 12))
@pytest.mark.parametrize(("rank", "operation"), [(0, 2), (0, 12), (3, 2), (3, 12)])
def test_a_step_that_never_ends_ends_all_ranks(divided, cards, tmp_path, rank, operation):
    stuck = cards.with_variables(INGOT_SIM_NCCL_HANG=f"{rank}:{operation}", INGOT_STEP_TIMEOUT=1, INGOT_SIM_TIMEOUT=30)
    result = run_logits(divided(), stuck, tmp_path).failed("a step has not ended after 1 s", "INGOT_STEP_TIMEOUT")
    assert result.err.count("error: ") == 1 and "ingot-sim" not in result.err
    assert not (tmp_path / "logits.npy").exists()


@pytest.mark.exhaustive
def test_an_idle_server_is_in_no_step(build, cards, tmp_path):
    model = build(write_parrot(tmp_path), "--parallel", "tensor=2", "--context", 64, gpus="sm_90a", sets=BEST_SET)
    with Server(model, device=cards.with_variables(INGOT_STEP_TIMEOUT=3)) as server:
        assert server.text("[hello]") == "Hello, world!"
        time.sleep(4)
        assert server.text("[hello]") == "Hello, world!"


@pytest.mark.exhaustive
def test_cublas_runs_between_collectives(divided, cards):
    logits = divided("tensor=2", "--gemm", "cublas").logits(cards, CASE.tokens, "--prefill", 70)
    assert_conforms(logits[-len(CASE.logits) :], CASE.logits, CASE.tolerance)


@pytest.mark.exhaustive
def test_a_rank_uploads_only_its_own_blocks(build, cards, tmp_path):
    tokens = [5, 200, 17]
    reference = Reference(SPECS / "wide.yaml", tokens)
    model = build(reference.write_checkpoint(tmp_path), "--parallel", "tensor=2", gpus="sm_90a", sets=BEST_SET)
    assert_conforms(model.logits(cards, tokens, "--threads", 4), reference.logits)
    stored = json.loads(model.call(cards, "info", "--json").stdout)["weight_bytes"]
    model.call(cards.with_variables(INGOT_SIM_ONLY="none"), "bench", "--prompt-tokens", 0, "--new-tokens", 0)
    assert stored < read_counters(tmp_path)["bytes_from_host"] < 1.3 * stored


@pytest.mark.exhaustive
def test_weights_that_do_not_fit_get_a_division_that_does(build, cards, tmp_path):
    """They are drawn, so they need no staging."""
    source = write_llama(tmp_path, mlp_width=4096)
    small = cards.with_variables(INGOT_SIM_MEMORY_BYTES=12_000_000)  # the matrices take 29 MB

    def load(*flags):
        model = build(source, "--synthetic-weights", *flags, gpus="sm_90a", sets=BEST_SET)
        return run_logits(model, small, tmp_path, "--device", "cuda")

    for flags in [], ["--parallel", "tensor=2"]:
        assert re.findall(r"--parallel (\S+)", load(*flags).failed("MB for the weights").err) == ["tensor=4"]
    assert "running on 4 ranks" in load("--parallel", "tensor=4").err


@pytest.mark.exhaustive
@pytest.mark.skipif(not shutil.which("mpirun") or not shutil.which("mpicc"), reason="needs Open MPI")
@pytest.mark.parametrize(
    ("variables", "refusal"),
    [
        ("INGOT_SIM_DEVICES=2", None),
        ("INGOT_SIM_DEVICES=1 CUDA_VISIBLE_DEVICES={rank} NCCL_HOSTID=card-{rank}", None),
        ("-u CUDA_VISIBLE_DEVICES INGOT_SIM_DEVICES=1", "the 2 ranks on this machine need GPUs 0 to 1"),
        ("INGOT_SIM_DEVICES=2 INGOT_SHARE_GPU=1", "INGOT_SHARE_GPU=1 needs ranks that are threads"),
        ("INGOT_SIM_DEVICES=2 INGOT_SIM_NCCL_FAIL=1:20", "INGOT_SIM_NCCL_FAIL made this rank fail"),
    ],
)
def test_ranks_that_are_processes(divided, cards, tmp_path, variables, refusal):
    """The simulator ignores CUDA_VISIBLE_DEVICES, so there it takes two hosts for GPU 0 to be two cards."""
    files = "--tokens", CASE.folder / "base.tokens", "--output", tmp_path / "logits.npy"
    command = divided("tensor=2", "--mpi").path, "logits", *files, "--prefill", 70
    first, second = (["-n", 1, "env", *variables.format(rank=rank).split(), *command] for rank in range(2))
    result = mpirun(*first, ":", *second, env=cards.environment)
    if refusal:
        assert result.status != 0 and [refusal in error for error in errors(result.err)] == [True], result.err
    else:
        result.succeeded()
        assert_conforms(np.load(tmp_path / "logits.npy")[-len(CASE.logits) :], CASE.logits, CASE.tolerance)


@pytest.mark.exhaustive
@pytest.mark.parametrize("is_tied", [True, False])
def test_synthetic_weights_are_drawn_on_every_rank(build, cards, tmp_path, is_tied):
    """`verify` compares the GPUs' with the CPU's."""
    config = json.loads((CASE.checkpoint / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | dict(tie_word_embeddings=is_tied)))
    model = Executable(build(tmp_path, "--synthetic-weights", "--parallel", BOTH, gpus="sm_90a", sets=BEST_SET).path)
    assert model.call(cards, "verify").stdout.endswith(b"\npass\n")
    words = "bench", "--json", "--bandwidth", "--prompt-tokens", 5, "--new-tokens", 2, "--batch", 3
    for device in cards, cpu():
        assert json.loads(model.call(device, *words).stdout)["decode_tokens_per_s"] > 0


def test_one_rank_links_nothing_of_several(build, divided, cards):
    texts = b"ncclAllGather", b"INGOT_SHARE_GPU", b"a command names a session", b"cannot start a thread for rank"
    one, four = build(CASE.checkpoint, gpus="sm_90a", sets=BEST_SET).path.read_bytes(), divided().path.read_bytes()
    assert [(text in one, text in four) for text in texts] == [(False, True)] * len(texts)
    assert b"INGOT_RANK_TIMEOUT" not in one + four
