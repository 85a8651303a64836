"""Ranks that are MPI's processes: their numbers, their start, and their end when one fails."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from cli_tools import CASES, run, sections
from executables import BEST_SET, cpu
from huggingface_hub import hf_hub_download
from model_tools import write_other_adapter, write_parrot, write_tales
from mpi_tools import OVER_TCP, VARIABLES, Ranks, errors, is_alive, mpirun, process_status
from safetensors.numpy import save_file
from serve_tools import Server, cached, exact, wait_until

TWO_RANKS = "--parallel", "tensor=2", "--mpi"
QUICK_TIMEOUT = {"INGOT_RANK_TIMEOUT": "2"}
LOST = r"rank {} on \S+ has died, hung or been cut off"


@pytest.fixture(scope="module")
def parrot(build_for_mpi, tmp_path_factory):
    return build_for_mpi(write_parrot(tmp_path_factory.mktemp("parrot")), *TWO_RANKS)


def case_flags(case):
    runs = json.loads((CASES / case / "case.json").read_text())["runs"]
    adapters = [f"--lora={run['adapter']}={CASES / case / run['adapter']}" for run in runs if run["adapter"]]
    return runs, (CASES / case / "model", "--precise", *adapters)


def logits_under_mpi(executable, ranks, tokens, folder, *flags, env=None):
    output = folder / "logits.npy"
    mpirun("-n", ranks, executable, "logits", "--tokens", tokens, "--output", output, *flags, env=env).succeeded()
    return np.load(output)


# Numbers


@pytest.mark.exhaustive(when=lambda case: case != "bamba")
@pytest.mark.parametrize("case", sorted(path.parent.name for path in CASES.glob("*/case.json")))
def test_conformance(build_for_mpi, case, tmp_path):
    runs, source = case_flags(case)
    executable = build_for_mpi(*source, *TWO_RANKS)
    for each in runs:
        tokens, want = CASES / case / f"{each['name']}.tokens", np.load(CASES / case / f"{each['name']}.npy")
        flags = "--adapter", each["adapter"] or "none", "--prefill", len(tokens.read_text().split()) - 43
        got = logits_under_mpi(executable, 2, tokens, tmp_path, *flags)[-len(want) :]
        assert (np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)).max() < 1e-3


@pytest.mark.exhaustive(when=lambda degrees: degrees != "tensor=3")
@pytest.mark.parametrize("degrees, ranks", [("tensor=3", 3), ("pipeline=2", 2), ("tensor=2,pipeline=2", 4)])
def test_processes_get_the_bits_of_threads(build, build_for_mpi, degrees, ranks, tmp_path):
    """Among three ranks, the prefill is added up in parts and the decoding steps whole."""
    source, tokens = (CASES / "llama/model", "--parallel", degrees), tmp_path / "tokens"
    ids = 2 * (CASES / "llama/base.tokens").read_text().split()
    tokens.write_text(" ".join(ids))
    flags = "--prefill", len(ids) - 3
    want = build(*source, sets=BEST_SET).logits(cpu(), ids, *flags)
    got = logits_under_mpi(build_for_mpi(*source, "--mpi"), ranks, tokens, tmp_path, *flags, env=OVER_TCP)
    np.testing.assert_array_equal(got, want)


@pytest.mark.exhaustive(when=lambda degrees: degrees == "tensor=2")
@pytest.mark.parametrize("degrees, ranks", [("tensor=2", 2), ("tensor=2,pipeline=2", 4)])
def test_processes_on_simulated_gpus_conform(build_for_mpi, simulator, degrees, ranks, tmp_path):
    """MPI carries NCCL's ids, and each process takes a GPU of its own."""
    cards = simulator(INGOT_SIM_DEVICES=str(ranks))
    executable = build_for_mpi(CASES / "llama/model", "--parallel", degrees, "--mpi", gpus="sm_90a")
    tokens, want = CASES / "llama/base.tokens", np.load(CASES / "llama/base.npy")
    flags = "--device", "cuda", "--prefill", len(tokens.read_text().split()) - 5
    got = logits_under_mpi(executable, ranks, tokens, tmp_path, *flags, env=cards)[-len(want) :]
    assert (np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)).max() < 0.03


@pytest.fixture(scope="module")
def tales(tmp_path_factory):
    return write_tales(tmp_path_factory.mktemp("tales")), "--precise"


@pytest.fixture(scope="module")
def tales_in_stages(build_for_mpi, tales):
    return build_for_mpi(*tales, "--parallel", "pipeline=2", "--mpi", "--external-weights", sets=["portable"])


@pytest.mark.exhaustive
def test_a_pipeline_serves_adapters_that_come_and_go(build, tales, tales_in_stages, tmp_path):
    other = write_other_adapter(tmp_path / "other")
    with (
        Ranks(tales_in_stages, flags=["--manage-adapters"]) as ranks,
        Server(build(*tales, sets=["portable"]), "--adapter", f"other={other}", device=cpu("portable")) as alone,
    ):

        def ask(client, index):
            name = (ranks.name, "bible", "other")[index % 3]
            fields = dict(prompt=[*range(1, 131), index + 1], max_tokens=6, logprobs=0, temperature=0)
            return client.completions.create(model=name, **fields)

        def manage(action, **body):
            ranks.http.post(f"{ranks.url}/v1/{action}_lora_adapter", json=body).raise_for_status()

        want = [exact(ask(alone.client, index)) for index in range(6)]
        for _ in range(2):
            manage("load", lora_name="other", lora_path=str(other))
            with ThreadPoolExecutor(6) as pool:
                answers = list(pool.map(lambda index: ask(ranks.client, index), range(6)))
            assert list(map(exact, answers)) == want
            manage("unload", lora_name="other")
        assert cached(answers[0]) > 0
        os.kill(ranks.pids[0], signal.SIGTERM)
        assert ranks.status() == 0


@pytest.mark.exhaustive
def test_a_pipeline_is_verified_with_an_adapter(tales_in_stages):
    assert mpirun("-n", 2, tales_in_stages, "verify", "--adapter", "bible").succeeded().out.endswith("\npass\n")


# Building


def test_the_build_needs_mpicc_before_it_opens_the_checkpoint(compiler):
    spec = compiler.write("extends: llama\ncheckpoint: nowhere")
    compiler.build(spec, *TWO_RANKS, env={"MPICC": "no-mpicc"}).failed("MPI's C compiler 'no-mpicc'", "set MPICC")
    compiler.build(spec, *TWO_RANKS, env={"MPICC": "false"}).failed("MPI's C compiler 'false' failed")


def test_a_library_is_refused(compiler):
    compiler.build(CASES / "llama/model", *TWO_RANKS, "--library").failed("--library cannot go with MPI")


# Starting and ending


def test_rank_0_alone_reads_and_writes(parrot):
    done = mpirun("-n", 2, parrot, "run", "-", text="[hello]").succeeded()
    assert done.out.count("Hello, world!") == 1 and done.err.count("running on") == 1


@pytest.mark.exhaustive
def test_verify_and_bench(build_for_mpi, tmp_path):
    parrot = build_for_mpi(write_parrot(tmp_path), *TWO_RANKS, sets=["portable", *BEST_SET])
    assert mpirun("-n", 2, parrot, "verify").succeeded().out.endswith("\npass\n")
    assert json.loads(mpirun("-n", 2, parrot, "bench", "--json").succeeded().out)["decode_tokens_per_s"] > 0


@pytest.mark.exhaustive(when=lambda words: words != ["tokenize"])
@pytest.mark.parametrize("words", [["tokenize"], ["info"], ["--help"], ["--version"]], ids=" ".join)
def test_a_command_without_steps_needs_no_mpirun_and_prints_once_under_it(parrot, words):
    alone = run(parrot, *words, text="[hello]").succeeded()
    assert alone.out and mpirun("-n", 2, parrot, *words, text="[hello]").succeeded().out == alone.out


@pytest.mark.parametrize(
    "words, status, cause",
    [(["--nonsense"], 2, "--nonsense"), (["perplexity", "/nowhere"], 1, "/nowhere")],
    ids=["usage", "before loading"],
)
def test_an_early_exit_is_reported_once(parrot, words, status, cause):
    assert len(errors(mpirun("-n", 2, parrot, *words).failed(cause, status=status).err)) == 1


def test_a_wrong_number_of_ranks_is_refused(parrot):
    run(parrot, "[hello]", env=VARIABLES).failed("built for 2 ranks, but 1 was started; use 'mpirun -n 2'")
    assert len(errors(mpirun("-n", 3, parrot, "[hello]").failed("built for 2 ranks, but 3 were started").err)) == 1


def test_ranks_with_different_files_are_refused(build_for_mpi, parrot):
    other = build_for_mpi(*case_flags("bamba")[1], *TWO_RANKS)
    done = mpirun("-n", 1, parrot, "[hello]", ":", "-n", 1, other, "[hello]")
    assert not done.failed("rank 1 on ", "has a different file from rank 0").out


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["dora", "saved"])
def test_rank_0_checks_what_it_reads_of_another_ranks_weights(build_for_mpi, kind, tmp_path):
    """Only its copy of the file is damaged, in a block that no step of its own reads."""
    shapes = {"embed": (32, 64)} | {f"layers.{i}.up": (16384, 64) for i in range(2)}
    shapes |= {f"layers.{i}.down": (64, 16384) for i in range(2)}
    tensors = {f"{name}.weight": np.full(shape, 0.01, np.float32) for name, shape in shapes.items()}
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "spec.yaml").write_text(
        """\
layers:
  block(x): x + linear(silu(linear(x, "up", 16384)), "down", 64)
model: linear(stack([block] * 2, "layers", embedding("embed", 32, 64)), "head", 32, tied_to="embed")
lora: {targets: [up], saved: [up], max_rank: 4}
context: 64
checkpoint: .
"""
    )
    shapes, config = {"weight": (16384, 64)}, dict(target_modules=[], modules_to_save=["layers.0.up"])
    if kind == "dora":
        shapes = {"lora_A.weight": (4, 64), "lora_B.weight": (16384, 4), "lora_magnitude_vector": (16384,)}
        config = dict(target_modules=["layers.0.up"], use_dora=True)
    (adapter := tmp_path / "adapter").mkdir()
    tensors = {f"base_model.model.layers.0.up.{name}": np.ones(shape, np.float32) for name, shape in shapes.items()}
    save_file(tensors, adapter / "adapter_model.safetensors")
    (adapter / "adapter_config.json").write_text(json.dumps(dict(peft_type="LORA", r=4, lora_alpha=4, **config)))

    sound = build_for_mpi(tmp_path / "spec.yaml", "--precise", "--parallel", "pipeline=2", "--mpi")
    file = bytearray(sound.read_bytes())
    file[file.index(sections(bytes(file))[b"matrices"]) + (3 << 20)] ^= 1
    (damaged := tmp_path / "model").write_bytes(file)
    damaged.chmod(0o755)
    (tmp_path / "tokens").write_text("1 2 3")
    words = "logits", "--tokens", tmp_path / "tokens", "--output", tmp_path / "logits.npy"
    mpirun("-n", 1, damaged, *words, ":", "-n", 1, sound).succeeded()
    mpirun("-n", 1, sound, *words, "--adapter", adapter, ":", "-n", 1, sound).succeeded()
    mpirun("-n", 1, damaged, *words, "--adapter", adapter, ":", "-n", 1, sound).failed("is damaged")


@pytest.mark.exhaustive
def test_a_followers_own_error_is_reported_once(parrot, tmp_path):
    damaged = bytearray(parrot.read_bytes())
    damaged[damaged.index(b"was ended by SIGTERM")] ^= 1
    (tmp_path / "model").write_bytes(damaged)
    (tmp_path / "model").chmod(0o755)
    done = mpirun("-n", 1, parrot, "[hello]", ":", "-n", 1, tmp_path / "model")
    assert len(errors(done.failed("rank 1 on ", "is damaged").err)) == 1


@pytest.mark.exhaustive
def test_a_rank_that_is_never_heard_is_named(parrot, tmp_path):
    source, mute = tmp_path / "mute.c", tmp_path / "mute"
    source.write_text("#include <mpi.h>\n#include <unistd.h>\nint main(void) { MPI_Init(0, 0); pause(); }")
    run("mpicc", source, "-o", mute).succeeded()
    done = mpirun("-n", 1, parrot, "[hello]", ":", "-n", 1, mute, env={"INGOT_RANK_TIMEOUT": "1"})
    done.failed("rank 1 cannot be reached from rank 0")


@pytest.mark.exhaustive
def test_a_bad_timeout_is_refused(parrot):
    mpirun("-n", 2, parrot, "[hello]", env={"INGOT_RANK_TIMEOUT": "soon"}).failed("INGOT_RANK_TIMEOUT", "'soon'")


@pytest.mark.exhaustive(when=lambda shared: not shared)
@pytest.mark.parametrize("shared", [True, False])
def test_ranks_divide_only_the_cores_that_they_share(parrot, shared):
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        pytest.skip("needs two cores")
    first, second = (f"{cores[0]},{cores[1]}",) * 2 if shared else cores
    words = parrot, "bench", "--json", "--prompt-tokens", 1, "--new-tokens", 1
    done = mpirun(
        *("-n", 1, "taskset", "-c", first, *words, ":", "-n", 1, "taskset", "-c", second, *words),
        env={"INGOT_CORES": "6"},
    )
    assert f"{3 if shared else 6} threads" in json.loads(done.succeeded().out)["device"]


def test_an_idle_server_sleeps_and_is_no_hang(parrot):
    """It ends in order when rank 0 is told to."""
    with Ranks(parrot, env=QUICK_TIMEOUT) as ranks:

        def busy_seconds():
            return np.array([sum(map(int, process_status(pid)[11:13])) for pid in ranks.pids]) / os.sysconf(
                "SC_CLK_TCK"
            )

        before = busy_seconds()
        time.sleep(3)
        assert (busy_seconds() - before).max() < 0.3
        assert ranks.complete("[hello]").choices[0].text == "Hello, world!"
        os.kill(ranks.pids[0], signal.SIGTERM)
        assert ranks.status() == 0 and not errors(ranks.log), ranks.log


@pytest.mark.exhaustive
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_mpirun_cuts_answers_short(parrot, number):
    with Ranks(parrot) as ranks:
        plain, streamed = ranks.interrupt_answers(lambda: ranks.process.send_signal(number))
        assert plain.status_code == 503 and "the server is stopping" in streamed.message
        ranks.status()
        assert not errors(ranks.log)


@pytest.mark.exhaustive
def test_a_job_that_was_suspended_whole_goes_on(parrot):
    with Ranks(parrot, env=QUICK_TIMEOUT) as ranks:
        for number, seconds in (signal.SIGSTOP, 3), (signal.SIGCONT, 0.5):
            for pid in ranks.pids:
                os.kill(pid, number)
            time.sleep(seconds)
        assert ranks.complete("[hello]").choices[0].text == "Hello, world!"


# Failure


@pytest.mark.exhaustive(when=lambda fault, over: (fault, over) not in {("SIGKILL", "tcp"), ("SIGSTOP", "memory")})
@pytest.mark.parametrize("over", ["memory", "tcp"])
@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP", "SIGTERM"])
def test_clients_hear_of_a_lost_rank(parrot, fault, over):
    """The timeout cannot be what finds a killed rank."""
    timeout = QUICK_TIMEOUT if fault == "SIGSTOP" else {"INGOT_RANK_TIMEOUT": "1000"}
    cause = r"rank 1 on \S+ was ended by SIGTERM" if fault == "SIGTERM" else LOST.format(1)
    with Ranks(parrot, env=timeout | (OVER_TCP if over == "tcp" else {})) as ranks:
        ranks.assert_fails_answers(lambda: os.kill(ranks.pids[1], signal.Signals[fault]), cause)


@pytest.mark.exhaustive
@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP"])
@pytest.mark.parametrize("over", ["memory", "tcp"])
def test_the_lost_one_of_three_ranks_is_named(build_for_mpi, fault, over, tmp_path):
    parrot = build_for_mpi(write_parrot(tmp_path), "--parallel", "tensor=3", "--mpi")
    cause = LOST.format(2) + ("|heard nothing from ranks 1, 2" if (fault, over) == ("SIGKILL", "tcp") else "")
    with Ranks(parrot, count=3, env=QUICK_TIMEOUT | (OVER_TCP if over == "tcp" else {})) as ranks:
        ranks.assert_fails_answers(lambda: os.kill(ranks.pids[2], signal.Signals[fault]), cause)


@pytest.mark.exhaustive(when=lambda rank, fault: (rank, fault) != (0, "SIGKILL"))
@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP"])
@pytest.mark.parametrize("rank", [0, 1])
def test_an_idle_server_ends_with_either_rank(parrot, rank, fault):
    with Ranks(parrot, env=QUICK_TIMEOUT) as ranks:
        os.kill(ranks.pids[rank], signal.Signals[fault])
        assert ranks.status() != 0 and re.match(LOST.format(rank), errors(ranks.log)[0]), ranks.log


@pytest.mark.exhaustive
@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP"])
def test_gpu_ranks_serve_until_one_is_lost(build_for_mpi, simulator, fault, tmp_path):
    cards = simulator(INGOT_SIM_DEVICES="2")
    parrot = build_for_mpi(write_parrot(tmp_path), *TWO_RANKS, "--context", "8192", gpus="sm_90a")
    with Ranks(parrot, device="cuda", env=cards | QUICK_TIMEOUT) as ranks:
        assert ranks.complete("[hello]").choices[0].text == "Hello, world!"
        endless = dict(prompt="[ever]", max_tokens=8000)
        ranks.assert_fails_answers(lambda: os.kill(ranks.pids[1], signal.Signals[fault]), LOST.format(1), endless)


@pytest.mark.exhaustive
def test_clients_hear_of_a_step_that_never_ends(build_for_mpi, simulator, tmp_path):
    cards = simulator(INGOT_SIM_DEVICES="2", INGOT_SIM_NCCL_HANG="1:12", INGOT_STEP_TIMEOUT="2")
    parrot = build_for_mpi(write_parrot(tmp_path), *TWO_RANKS, "--context", "8192", gpus="sm_90a")
    with Ranks(parrot, device="cuda", env=cards) as ranks:
        with pytest.raises(openai.InternalServerError, match="a step has not ended"):
            ranks.complete("[ever]", max_tokens=100)
        assert ranks.status() != 0


# Two machines

NEAR, FAR = "10.0.0.1", "10.0.0.2"
UNSHARE = "unshare", "--map-root-user", "--net", "--uts"


@pytest.mark.exhaustive
@pytest.mark.parametrize("fault", ["kill 0", "kill 1", "cut"])
def test_ranks_in_network_namespaces_of_their_own(build_for_mpi, fault, tmp_path):
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])):
        pytest.skip("needs unshare, nsenter and ip")
    if (trial := run(*UNSHARE, "ip", "link", "add", "name", "near", "type", "veth")).status:
        pytest.skip(f"cannot make network namespaces: {trial.err.strip()}")
    files = "config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"
    try:
        paths = [hf_hub_download("HuggingFaceTB/SmolLM2-360M-Instruct", name) for name in files]
    except Exception as error:  # the library has many for a hub that is out of reach
        pytest.skip(f"cannot download SmolLM2-360M-Instruct: {error}")
    executable = build_for_mpi(os.path.dirname(paths[0]), *TWO_RANKS)
    inside = sys.executable, __file__, executable, fault, tmp_path / "remote-shell"
    print(run(*UNSHARE, *inside, env={"PYTHONPATH": os.pathsep.join(sys.path)}).succeeded().out)


def serve_across_namespaces(executable, fault, shell):
    """Runs in rank 0's namespaces, with mpirun and the client. Only a veth pair leads to rank 1's."""
    holding = ["unshare", "--net", "--uts", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        far = f"nsenter --target {holder.pid} --net --uts"
        run(*f"ip link add name wire type veth peer name wire netns {holder.pid}".split()).succeeded()
        for enter, name, address in ("", "near", NEAR), (far, "far", FAR):
            setup = f"hostname {name}; ip address add {address}/24 dev wire; ip link set wire up; ip link set lo up"
            run(*enter.split(), "sh", "-ec", setup).succeeded()
        with open(shell, "w") as script:  # in place of ssh
            script.write(f'#!/bin/sh\nshift\nexec {far} sh -c "$*"\n')
        os.chmod(shell, 0o755)
        wired = {f"OMPI_MCA_{layer}_tcp_if_include": "wire" for layer in ("btl", "oob")}

        with Ranks(executable, "-H", f"{NEAR},{FAR}", "--mca", "plm_rsh_agent", shell, env=OVER_TCP | wired) as ranks:
            assert len({os.readlink(f"/proc/{pid}/ns/net") for pid in ranks.pids}) == 2
            question = [{"role": "user", "content": "What is the capital of France?"}]
            reply = ranks.client.chat.completions.create(model=ranks.name, messages=question, temperature=0)
            assert "Paris" in reply.choices[0].message.content, reply

            counting = dict(prompt="1, 2, 3, 4, 5, 6, 7,", max_tokens=4000)
            if fault == "kill 1":
                ranks.assert_fails_answers(lambda: os.kill(ranks.pids[1], signal.SIGKILL), LOST.format(1), counting)
            elif fault == "cut":

                def cut():
                    """mpirun waits for its daemon beyond the cut, so that is mended once the ranks have ended."""
                    run(*f"{far} ip link set wire down".split()).succeeded()
                    wait_until(lambda: not any(map(is_alive, ranks.pids)))
                    run(*f"{far} ip link set wire up".split()).succeeded()

                ranks.assert_fails_answers(cut, LOST.format(1), counting)
            else:
                with pytest.raises(openai.APIConnectionError), ranks.complete(**counting, stream=True) as stream:
                    next(stream)
                    os.kill(ranks.pids[0], signal.SIGKILL)
                    list(stream)
                assert ranks.status() != 0 and re.search(LOST.format(0), ranks.log), ranks.log
            print(ranks.log)


if __name__ == "__main__":
    serve_across_namespaces(*sys.argv[1:])
