"""Many adapters in one batch, and the slots that hold them."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from cli_tools import run
from executables import INSTRUCTION_SETS, LESSER_SETS, cpu
from lora_tools import PREFILL
from measures import assert_conforms, assert_same_bits
from safetensors.torch import save_file

MIXED = ["dora", "none", "added-updated", "saved-mlp"]
# Steps of 12 rows, with three adapters in the first eight; of 8; and of 76, which straddle the tiles.
SCHEDULES = [["--chunk", 3], ["--chunk", 2], PREFILL]


@pytest.mark.exhaustive(when=lambda device: device in LESSER_SETS)
@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
@pytest.mark.parametrize("names", [MIXED, ["rank-256", "lora-bias", "saved-norms", "shrunk", "none", "rank-256"]])
def test_on_the_cpu_a_sequence_gets_the_bits_that_it_gets_alone(tied, roomy, device, names):
    alone = [tied.run(roomy("tied"), device, [name])[0] for name in names]
    for schedule in SCHEDULES:
        for got, want in zip(tied.run(roomy("tied"), device, names, *schedule, "--threads", 3), alone, strict=True):
            assert_same_bits(got, want)


@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
def test_adapters_take_turns_in_fewer_slots(tied, plain, device):
    names = [*MIXED, "bias-all", "q", "dora", "tokens", "none", "k"]
    alone = [tied.run(plain, device, [name])[0] for name in names]
    for schedule in SCHEDULES:
        for got, want in zip(tied.run(plain, device, names, *schedule), alone, strict=True):
            assert_same_bits(got, want)


def test_in_the_simulator_a_sequence_gets_the_bits_that_it_gets_alone(tied, roomy, card):
    alone = tied.run(roomy("tied"), card(), MIXED, "--batch", 1, "--prefill", 0)
    for seed, schedule in enumerate(SCHEDULES[:2]):
        together = tied.run(roomy("tied"), card().with_variables(INGOT_SIM_SEED=seed), MIXED, *schedule)
        for got, want in zip(together, alone, strict=True):
            assert_same_bits(got, want)


def test_changing_adapters_captures_no_graph(tied, roomy, card, tmp_path):
    def count(names):
        device = card().with_variables(INGOT_SIM_COUNTERS=tmp_path / "counters.json")
        sequences = [tied.tokens(name)[:2] for name in names]
        logits = roomy("tied").batch_logits(device, sequences, *tied.flags(*names), "--prefill", 1, "--batch", 1)
        for name, got in zip(names, logits, strict=True):
            assert_conforms(got, tied.logits(name)[:2])
        counters = json.loads((tmp_path / "counters.json").read_text())
        return counters["graphs"], counters["graph_launches"]

    names = [*MIXED, "q", "tokens"]  # more than the slots
    graphs, launches = count(["none"])
    assert graphs > 0
    assert count(names) == (graphs, len(names) * (graphs + launches) - graphs)


def test_bench_gives_each_sequence_an_adapter(tied, plain):
    command = [plain.path, "bench", "--prompt-tokens", "3", "--new-tokens", "2", "--batch", "4", "--json"]
    assert json.loads(run(*command, *tied.flags("shrunk", "none", "added")).succeeded().out)["decode_tokens_per_s"] > 0
    run(*command, *tied.flags("q", "k", "v")).failed("no slot is free", "'lora: {slots: 3}'")


class Slots:
    """Talks to slots_driver.c."""

    def __init__(self, process, base):
        self.process, self.base = process, base

    def ask(self, line):
        print(line, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def do(self, *lines):
        for line in lines:
            assert self.ask(line) == "ok", line

    def open(self, number, name, source):
        self.do(f"open {number} {name} {self.base.adapter(source)}")

    def feed(self, number, tokens):
        replies = [self.ask(f"step {number} {token}").split() for token in tokens]
        assert all(reply[-1] == "ok" for reply in replies), replies
        return np.array([reply[:-1] for reply in replies], np.float32)

    def logits(self, number, name):
        self.do(f"start {number}")
        logits = self.feed(number, self.base.tokens(name))
        self.do(f"end {number}")
        return logits


@pytest.fixture
def slots(plain, tied):
    with subprocess.Popen([plain.path, "slots"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Slots(process, tied)
    assert process.returncode == 0


@pytest.fixture
def alone(plain, tied):
    return lambda name: tied.run(plain, cpu(), [name])[0]


def test_unloading_frees_a_slot_and_loading_again_works(slots, alone):
    for number, name in enumerate(["saved-mlp", "dora", "k"], 1):
        slots.open(number, name, name)
    slots.do("load 1", "load 2", "load 2")
    assert "no slot is free for adapter k" in slots.ask("load 3")
    slots.do("unload 1", "unload 1", "load 3", "start 1")
    assert slots.ask("step 1 5") == "adapter saved-mlp is not loaded"
    slots.do("end 1")
    assert_same_bits(slots.logits(3, "k"), alone("k"))
    assert_same_bits(slots.logits(2, "dora"), alone("dora"))
    slots.do("unload 2", "load 1")
    assert_same_bits(slots.logits(1, "saved-mlp"), alone("saved-mlp"))
    assert_same_bits(slots.logits(0, "none"), alone("none"))


def test_an_adapter_is_replaced_by_name_but_not_while_it_is_in_use(slots, alone, tied):
    slots.open(1, "style", "added-dora")
    slots.open(2, "other", "q")
    slots.open(3, "style", "k")
    slots.do("load 1", "load 2", "start 1")
    first = slots.feed(1, tied.tokens("added-dora")[:5])
    assert slots.ask("unload 1") == slots.ask("load 3") == "adapter style is in use"
    assert_same_bits(np.concatenate([first, slots.feed(1, tied.tokens("added-dora")[5:])]), alone("added-dora"))
    slots.do("end 1", "load 3", "start 1")
    assert "is not loaded" in slots.ask("step 1 5")
    assert_same_bits(slots.logits(3, "k"), alone("k"))
    assert_same_bits(slots.logits(2, "q"), alone("q"))


def test_a_failed_load_leaves_the_others_as_they_were(slots, alone, tied, tmp_path):
    shutil.copy(tied.adapter("v") / "adapter_config.json", tmp_path)
    tensors = tied.tensors("v")
    tensors["base_model.model.model.layers.1.self_attn.v_proj.lora_A.weight"][0, 0] = 3.4e38  # beyond bfloat16
    save_file(tensors, tmp_path / "adapter_model.safetensors")
    slots.open(1, "style", "dora")
    slots.open(2, "other", "qv")
    slots.do("load 1", "load 2", "start 2", f"open 3 style {tmp_path}")
    first = slots.feed(2, tied.tokens("qv")[:5])
    assert "too large" in slots.ask("load 3")
    assert "neither a folder nor" in slots.ask(f"open 4 style {tmp_path}/missing")
    assert_same_bits(np.concatenate([first, slots.feed(2, tied.tokens("qv")[5:])]), alone("qv"))
    assert_same_bits(slots.logits(1, "dora"), alone("dora"))
