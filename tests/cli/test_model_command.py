"""The command line of a compiled model."""

import ctypes.util
import json
import os
import re
import shutil
import signal
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy
import pytest
from cli_tools import CASES, EARLIER, Weights, copy_checkpoint, run

BENCH = ["bench", "--prompt-tokens", "3", "--new-tokens", "2"]
FILES = ["--tokens", "in", "--output", "out"]


def logits(executable, folder, tokens, *flags, **options):
    """Checks that a failure leaves the earlier output, and that nothing else appears."""
    (folder / "in").write_bytes(os.fsencode(tokens))
    (folder / "out").write_bytes(EARLIER)
    before = sorted(folder.iterdir())
    result = run(executable, "logits", *FILES, *flags, cwd=folder, **options)
    assert ((folder / "out").read_bytes() == EARLIER) == (result.status != 0)
    assert sorted(folder.iterdir()) == before
    return result


def generate(llama, *flags, prompt="Hi", **options):
    return run(llama, "--ids", "--max-tokens", "8", *flags, "--", prompt, **options).succeeded().out


@pytest.mark.parametrize(
    "words, phrase",
    [
        ([], "there is no prompt"),
        (["run"], "there is no prompt"),
        (["two", "words"], "put it in quotes"),
        (["Hi", "--max-token", "3"], "unknown flag '--max-token'"),
        (["Hi", "--max-tokens"], "--max-tokens needs a value"),
        (["Hi", "--max-tokens", "-1"], "a whole number from 0"),
        (["Hi", "--temperature", "0,7"], "not '0,7'"),
        (["Hi", "--temperature", "nan"], "not 'nan'"),
        (["Hi", "--top-p", "1.5"], "from 0 to 1,"),
        (["Hi", "--top-k", "2.5"], "a whole number"),
        (["Hi", "--seed", "-1"], "--seed takes"),
        (["Hi", "--threads", "0"], "from 1 to 1024"),
        (["Hi", "--device", "gpu"], "--device takes auto, cpu, cuda or cuda:N, not 'gpu'"),
        (["Hi", "--device", "cuda:"], "not 'cuda:'"),
        (["Hi", "--device", "cuda:-1"], "not 'cuda:-1'"),
        (["Hi", "--device", "cuda:4294967296"], "not 'cuda:4294967296'"),
        (["Hi", "--json"], "run takes no --json; it is a flag of perplexity, bench, info"),
        (["info", "more"], "info does not take 'more'"),
        (["perplexity"], "perplexity takes one text file"),
        (["perplexity", "in", "in"], "perplexity takes one text file"),
        (["perplexity", "in", "--window", "1"], "--window takes a whole number from 2"),
        (["bench", "--batch", "513"], "from 1 to 512"),
        (["logits", "--tokens", "in"], "as many of one as of the other"),
        (["logits", *FILES, "--chunk", "0"], "--chunk takes"),
        (["logits", *FILES, *FILES], "--output out is given twice"),
        (["logits", "--tokens", "in", "--output", "./in"], "would replace"),
    ],
)
def test_wrong_command_line(llama, tmp_path, words, phrase):
    (tmp_path / "in").write_text("1 2")
    assert run(llama, *words, cwd=tmp_path).failed(phrase, status=2).out == ""


@pytest.mark.parametrize(
    "command, flags",
    [
        ([], "logits tokenize bench info --max-tokens --temperature --top-k --top-p --seed --ids --speculate"),
        (["logits"], "--tokens --output --prefill --chunk --batch"),
        (["bench"], "--prompt-tokens --new-tokens --depth --batch --bandwidth --json --prompt --speculate"),
        (["perplexity"], "--window --json"),
        (["info"], "--json"),
        (["tokenize"], ""),
    ],
)
def test_help(llama, command, flags):
    assert {*flags.split(), "--device", "--threads"} <= set(run(llama, *command, "--help").succeeded().out.split())


def defaults_in_help(*command):
    """Those that are one word, by flag."""
    text = run(*command, "--help").succeeded().out
    return dict(re.findall(r"^  (--[a-z-]+) .*\(default: (\S+)\)$", text, re.MULTILINE))


def test_help_has_only_the_commands_own_flags_and_this_models_defaults(ingot, quick, llama, tmp_path):
    checkpoint = copy_checkpoint("llama", tmp_path / "tiny")
    settings = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.95, "repetition_penalty": 1.1}
    (checkpoint / "generation_config.json").write_text(json.dumps(settings))
    warm = tmp_path / "warm"
    run(ingot, "build", checkpoint, "-o", warm, "--target", "cpu", "--batch", "3", env=quick()).succeeded()
    stated = {"--temperature": "0.6", "--top-k": "20", "--top-p": "0.95", "--repetition-penalty": "1.1"}
    for command, expected in [
        ([warm, "chat", "--top-k", "5"], stated),
        ([warm, "serve"], stated | {"--batch": "3", "--port": "8080"}),
        ([warm, "run"], {"--temperature": "0", "--top-k": "0", "--max-tokens": "256"}),
        ([llama, "chat"], {"--temperature": "0", "--speculate": "auto"}),
        ([llama, "serve"], {"--temperature": "1", "--speculate": "auto"}),
        ([llama, "bench"], {"--batch": "1"}),
        ([llama, "perplexity"], {"--window": "48"}),
    ]:
        assert expected.items() <= defaults_in_help(*command).items(), command
    assert "--port" not in run(llama, "chat", "--help").out


def test_version(ingot, llama):
    assert run(llama, "--version").succeeded().out == f"tiny, compiled by {run(ingot, '--version').out}"


def test_a_word_that_is_nearly_a_command_is_a_prompt_with_a_hint(llama):
    for word, meant in ("help", "--help"), ("server", "serve"):
        result = run(llama, word, "--ids", "--max-tokens", "8").succeeded()
        assert result.out == generate(llama, prompt=word) and result.err.endswith(f"mean '{llama} {meant}'?\n")
    run(llama, "server", "--port", "1").failed("it is a flag of serve", f"{llama} serve'?", status=2)
    for words in ["run", "help"], ["--", "help"]:
        assert "mean" not in run(llama, "--ids", "--max-tokens", "1", *words).succeeded().err


def test_info(llama):
    facts = json.loads(run(llama, "info", "--json").succeeded().out)
    parameters = len(Weights(CASES / "llama/model").data) // 2
    expected = {"name": "tiny", "family": "llama", "layers": 2, "vocabulary": 131, "context": 48, "tokenizer": True}
    expected |= {"parameters": parameters, "targets": ["cpu"], "file_bytes": llama.stat().st_size}
    assert {key: facts[key] for key in expected} == expected
    lines = dict(line.split(None, 1) for line in run(llama, "info").succeeded().out.splitlines())
    assert (lines.keys(), lines["context"], lines["precise"]) == (facts.keys(), "48", "no")


def test_the_batch_of_the_build_is_each_commands_default(ingot, quick, llama, tmp_path):
    def reported(executable, *words):
        return json.loads(run(executable, *words, "--json").succeeded().out)["batch"]

    def finished(executable, *flags):
        """How many of two outputs are written before a third sequence is admitted, and fails."""
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        (folder / "in").write_text("1 2")
        files = [word for name in ["a.npy", "b.npy", "absent/c.npy"] for word in ["--tokens", "in", "--output", name]]
        run(executable, "logits", *files, *flags, cwd=folder).failed("absent/c.npy")
        return len(list(folder.glob("*.npy")))

    pairs = tmp_path / "pairs"
    run(ingot, "build", CASES / "llama/model", "-o", pairs, "--target", "cpu", "--batch", "2", env=quick()).succeeded()
    assert [reported(llama, "info"), reported(llama, *BENCH), finished(llama)] == [1, 1, 0]
    assert [reported(pairs, "info"), reported(pairs, *BENCH), finished(pairs)] == [2, 2, 2]
    assert [reported(pairs, *BENCH, "--batch", "3"), finished(pairs, "--batch", "3")] == [3, 0]


def test_bench(llama):
    flags = ["--batch", "2", "--depth", "45", "--bandwidth", "--threads", "3", "--json"]
    facts = json.loads(run(llama, *BENCH, *flags, env={"INGOT_CORES": "3"}).succeeded().out)
    assert [facts[key] for key in ["batch", "depth", "prompt_tokens", "new_tokens"]] == [2, 45, 3, 2]
    assert min(facts[key] for key in ["prefill_tokens_per_s", "decode_tokens_per_s", "read_bytes_per_s"]) > 0
    assert "3 threads" in facts["device"]
    assert json.loads(run(llama, *BENCH, "--new-tokens", "0", "--json").succeeded().out)["decode_tokens_per_s"] == 0
    assert run(llama, *BENCH).succeeded().out.count("tokens/s") == 2
    run(llama, *BENCH, "--depth", "46").failed("needs 49 tokens, but the context is 48")
    run(llama, *BENCH, "--depth", "2147483647").failed("needs 2147483650 tokens")


def test_bench_mixes_depths_and_a_prompt_into_its_steps(llama):
    def launches(*flags):
        facts = json.loads(run(llama, *BENCH, "--batch", "3", "--profile", "--json", *flags).succeeded().out)
        return facts["profile"]["decode"]["kernels"][0]["launches"]

    assert launches("--first-depth", "45") == launches("--depth", "9", "--piece", "24") == 2
    run(llama, *BENCH, "--batch", "3", "--first-depth", "46").failed("needs 49 tokens")
    run(llama, *BENCH, "--piece", "25").failed("needs 50 tokens")
    run(llama, *BENCH, "--piece", "16", "--step-tokens", "16").failed("the 16 tokens of a step")


def test_there_are_no_more_threads_than_cores(llama):
    one_core = "taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))
    assert "1 thread: there are no more cores" in run(*one_core, llama, *BENCH, "--threads", "64").succeeded().err
    assert "1 thread)" in run(*one_core, llama, *BENCH).succeeded().err


def test_run_takes_the_likeliest_tokens(llama, tmp_path):
    ids = generate(llama).split()
    logits(llama, tmp_path, " ".join(["72", "105", *ids])).succeeded()
    assert len(ids) == 8
    assert numpy.load(tmp_path / "out").argmax(1)[1:-1].tolist() == [int(id) for id in ids]
    text = run(llama, "run", "Hi", "--max-tokens=8").succeeded().out
    assert text == bytes(map(int, ids)).decode(errors="replace") + "\n"


def test_sampling_flags(llama):
    hot = ["--temperature", "5"]
    assert generate(llama, *hot, "--seed", "1") == generate(llama, *hot, "--seed", "1") != generate(llama)
    assert generate(llama, *hot, "--seed", "1") != generate(llama, *hot, "--seed", "18446744073709551615")
    assert generate(llama, *hot, "--top-k", "1") == generate(llama, *hot, "--top-p", "0") == generate(llama)
    assert generate(llama, "--max-tokens", "0") == "\n"


@pytest.mark.parametrize("prompt", ["info", "--help", "- item", "a\r\n%s\\"])
def test_prompt_stays_text(llama, prompt):
    assert generate(llama, prompt=prompt) == generate(llama, prompt="-", text=prompt) != generate(llama)


def test_prompt_and_context(llama):
    run(llama, "a" * 49).failed("the prompt has 49 tokens, but the context is 48")
    result = run(llama, "a" * 47, "--ids", "--max-tokens", "2147483647").succeeded()
    assert len(result.out.split()) == 2
    assert "the context of 48 tokens is full" in result.err


@pytest.mark.parametrize(
    "prompt, phrase",
    [("", "the prompt is empty"), ("caf\udce9", "UTF-8"), ("é", "token id 195 is out of range")],
)
def test_prompt_that_is_refused(llama, prompt, phrase):
    run(llama, prompt).failed(phrase)


def test_tokenize(llama):
    assert run(llama, "tokenize", text="Hi\0é\n").succeeded().out == "72 105 0 195 169 10\n"
    assert run(llama, "tokenize").succeeded().out == "\n"


@pytest.mark.parametrize("words", [["Hi"], ["info"], BENCH, ["--help"], ["tokenize"]])
def test_standard_output_on_a_full_disk(llama, words):
    with open("/dev/full", "w") as full:
        run(llama, *words, stdout=full, text="a" * 9999).failed("cannot write the output: No space left")


@pytest.mark.parametrize(
    "tokens, phrase",
    [
        ("1 131", "token id 131 is out of range: the vocabulary has 131"),
        ("-1", "token id -1 is out of range"),
        ("4294967297", "token id 4294967297 is out of range"),
        ("9" * 30, "out of range"),
        ("1, 2", "'1,' is not a token id"),
        ("[1]", "'[1]' is not a token id"),
        ("1.0", "'1.0' is not a token id"),
        ("0x10", "'0x10' is not a token id"),
        (" \n", "there are no token ids"),
        ("1\x002\x00", "zero byte"),
        ("1 " * 49, "there are 49 tokens, but the context is 48"),
    ],
)
def test_tokens_that_are_refused(llama, tmp_path, tokens, phrase):
    logits(llama, tmp_path, tokens).failed("in: ", phrase)


def test_tokens_as_people_save_them(llama, tmp_path):
    logits(llama, tmp_path, "0 130 10").succeeded()
    clean = (tmp_path / "out").read_bytes()
    assert numpy.load(tmp_path / "out").shape == (3, 131)
    logits(llama, tmp_path, "\ufeff 0\r\n130\t\t010\r\n\r\n", "--prefill", "2", "--chunk", "1").succeeded()
    assert (tmp_path / "out").read_bytes() == clean
    piped = run(llama, "logits", "--tokens", "-", "--output", "/dev/stdout", text="0 130 10").succeeded()
    assert os.fsencode(piped.out) == clean


def test_files_that_cannot_be_used(llama, tmp_path):
    logits(llama, tmp_path, "1 " * 48, file_limit=10000).failed("cannot write out: File too large")
    logits(llama, tmp_path, "1", file_limit=200).failed("cannot write out: File too large")
    logits(llama, tmp_path, "1", "--tokens", "absent", "--output", "b").failed("cannot open absent")
    logits(llama, tmp_path, "1", "--tokens", ".", "--output", "b").failed("Is a directory")
    logits(llama, tmp_path, "1", "--tokens", "in", "--output", "absent/b").failed("cannot write absent/b")
    logits(llama, tmp_path, "1", "--tokens", "in", "--output", llama).failed("would replace", status=2)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_interrupted_logits_leave_nothing(llama, tmp_path, number):
    """The second and third outputs are pipes. Once the second opens, the first is begun; the third never opens."""
    (tmp_path / "in").write_text("1 2")
    (tmp_path / "out").write_bytes(EARLIER)
    words = []
    for name in ["second", "third"]:
        os.mkfifo(tmp_path / name)
        words += ["--tokens", "in", "--output", name]
    process = subprocess.Popen([llama, "logits", *FILES, *words], cwd=tmp_path)
    with open(tmp_path / "second"):
        process.send_signal(number)
        assert process.wait() == -number
    assert sorted(os.listdir(tmp_path)) == ["in", "out", "second", "third"]
    assert (tmp_path / "out").read_bytes() == EARLIER


def sections(image):
    table, _, count = struct.unpack_from("<QQI", image, len(image) - 32)
    entries = [struct.unpack_from("<24sQQ", image, table + 48 * i) for i in range(count)]
    return {name.rstrip(b"\0").decode(): offset for name, offset, _ in entries} | {"table": table}


def changed_copy(llama, folder, change):
    copy = shutil.copy(llama, folder / "copy")
    image = bytearray(llama.read_bytes())
    change(image, sections(image))
    copy.write_bytes(image)
    return copy


def test_copy_runs_under_any_name(llama, tmp_path):
    (tmp_path / "link").symlink_to(shutil.copy(llama, tmp_path / "it's a copy"))
    assert generate("link", env={"PATH": str(tmp_path)}) == generate(llama)


def test_weights_beyond_the_free_memory(llama):
    run(llama, "Hi", env={"INGOT_MEMORY_BYTES": "1e3"}).failed("the weights need", "but 1000 are free")


def test_stripped_executable(llama, tmp_path):
    subprocess.run(["strip", llama, "-o", tmp_path / "stripped"], check=True)
    run(tmp_path / "stripped", "Hi").failed("weights", "stripped or cut off")


@pytest.mark.parametrize("section", ["tokenizer", "matrices", "table"])
def test_executable_cut_off(llama, tmp_path, section):
    def cut(image, offsets):
        del image[offsets[section] + 100 :]

    run(changed_copy(llama, tmp_path, cut), "Hi").failed("stripped or cut off")


@pytest.mark.parametrize("section", ["tokenizer", "constants", "matrices", "table"])
def test_damaged_executable(llama, tmp_path, section):
    def flip(image, offsets):
        image[offsets[section] + 100] ^= 1

    assert run(changed_copy(llama, tmp_path, flip), "Hi").failed("damaged", section).out == ""


def reseal(image):
    """Makes the checksums fit. The matrices are one block."""
    xxhash = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits
    xxhash.argtypes, xxhash.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64

    def write_checksum(place, start, size):
        struct.pack_into("<Q", image, place, xxhash(bytes(image[start : start + size]), size))

    offsets, trailer = sections(image), len(image) - 32
    for entry in range(offsets["table"], trailer, 48):
        start, size = struct.unpack_from("<QQ", image, entry + 24)
        write_checksum(entry + 40, start, size)
        if start == offsets["matrices"]:
            write_checksum(offsets["matrix-blocks"], start, size)
    write_checksum(trailer + 8, offsets["table"], trailer - offsets["table"])


def test_logits_that_are_not_finite(llama, tmp_path):
    def poison(image, offsets):
        image[offsets["matrices"] : offsets["matrices"] + 4] = b"\xff" * 4
        reseal(image)

    copy = changed_copy(llama, tmp_path, poison)
    run(copy, "Hi").failed("the logits are not finite")
    logits(copy, tmp_path, "1 2").failed("the logits are not finite")


def test_executable_without_a_gpu_target(llama):
    run(llama, "Hi", "--device", "cuda").failed("built with no GPU target")
    assert "because this executable was built with no GPU target" in run(llama, *BENCH).succeeded().err
    assert "1 thread), as --device asks" in run(llama, *BENCH, "--device=cpu", "--threads=1").succeeded().err
    run(llama, "Hi", env={"INGOT_ISA": "neon"}).failed("unknown instruction set 'neon'")


@pytest.mark.parametrize("flags, reason", [([], "the first GPU"), (["--device", "cuda:0"], "as --device asks")])
def test_gpu_is_chosen(gpu_llama, simulator, flags, reason):
    result = run(gpu_llama, "Hi", "--max-tokens", "1", *flags, env=simulator("sm_90")).succeeded()
    assert "running on cuda:0 (" in result.err
    assert f"sm_80.ptx), {reason}" in result.err


@pytest.mark.parametrize(
    "card, variables, reason",
    [
        ("sm_80", {"INGOT_SIM_DRIVER_VERSION": "11040"}, "the NVIDIA driver supports CUDA 11.4, but this executable"),
        ("sm_80", {"INGOT_SIM_DRIVER_VERSION": "12000"}, "the NVIDIA driver supports CUDA 12.0, but these kernels"),
        ("sm_80", {"INGOT_SIM_MEMORY_BYTES": "100000"}, "MB for the weights, but has 0.1 MB free"),
        ("sm_75", {}, "this GPU is sm_75, but the kernels need sm_80 or later"),
        ("broken", {}, "the NVIDIA driver finds no GPU"),
    ],
)
def test_gpu_that_cannot_serve(gpu_llama, simulator, card, variables, reason):
    env = simulator(card, **variables)
    assert run(gpu_llama, "Hi", "--device", "cuda", env=env).failed(reason).out == ""
    said = run(gpu_llama, *BENCH, env=env).succeeded().err
    assert "running on cpu" in said
    assert reason in said


def test_gpu_without_room_for_the_session(gpu_llama, simulator):
    env = simulator(INGOT_SIM_MEMORY_BYTES="2000000")
    run(gpu_llama, *BENCH, "--batch", "512", "--device", "cuda", env=env).failed("the GPU needs", "MB free")


def test_no_such_gpu(gpu_llama, simulator):
    run(gpu_llama, "Hi", "--device", "cuda:1", env=simulator()).failed("there is no GPU 1: the NVIDIA driver finds 1")


def test_no_driver(gpu_llama, tmp_path):
    (tmp_path / "libcuda.so.1").write_text("hides any real one")
    env = {"LD_LIBRARY_PATH": str(tmp_path)}
    run(gpu_llama, "Hi", "--device", "cuda", env=env).failed("libcuda.so.1")
    assert "because the NVIDIA driver's libcuda.so.1" in run(gpu_llama, *BENCH, env=env).succeeded().err


def test_damaged_kernels(gpu_llama, simulator, tmp_path):
    def flip(image, offsets):
        image[offsets["sm_80.ptx"] + 100] ^= 1

    copy = changed_copy(gpu_llama, tmp_path, flip)
    run(copy, "Hi", "--device", "cuda", env=simulator("sm_80")).failed("damaged", "sm_80.ptx")
