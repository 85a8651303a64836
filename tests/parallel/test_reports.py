"""--parallel and its keys, and what `check`, `info` and `inspect` say of the ranks."""

import json
import re
from collections import Counter

import pytest
import yaml
from browser_tools import browser  # noqa: F401
from cli_tools import CASES, run
from executables import BEST_SET
from inspect_tools import BAMBA_9B, named, write_config

LLAMA, BAMBA = CASES / "llama/model", CASES / "bamba/model"
FOUR_RANKS = "--parallel", "tensor=2,pipeline=2"
PARTS = "matrix_bytes", "constant_bytes", "scratch_bytes", "slot_bytes", "cache_bytes"
NEMOTRON_56B = dict(
    model_type="nemotron_h",
    vocab_size=131072,
    hidden_size=8192,
    intermediate_size=32768,
    num_hidden_layers=118,
    hybrid_override_pattern="M-M-M-M*-" + "M-M-M-M-M*-" * 9 + "M-" * 5,
    num_attention_heads=64,
    num_key_value_heads=8,
    attention_head_dim=128,
    mamba_num_heads=256,
    mamba_head_dim=64,
    ssm_state_size=256,
    n_groups=8,
    max_position_embeddings=8192,
)
DEEPSEEK_V4_FLASH = dict(
    model_type="deepseek_v4",
    vocab_size=129280,
    hidden_size=4096,
    moe_intermediate_size=2048,
    n_routed_experts=256,
    num_experts_per_tok=6,
    num_hidden_layers=43,
    num_hash_layers=3,
    compress_ratios=[0, 0] + [4, 128] * 20 + [4, 0],
    num_attention_heads=64,
    head_dim=512,
    qk_rope_head_dim=64,
    q_lora_rank=1024,
    o_groups=8,
    o_lora_rank=1024,
    index_n_heads=64,
    index_head_dim=128,
    index_topk=512,
    sliding_window=128,
    max_position_embeddings=1048576,
    expert_dtype="fp4",
    quantization_config=dict(quant_method="fp8", activation_scheme="dynamic", weight_block_size=[128, 128]),
)


@pytest.fixture
def ask(compiler):
    return lambda *words: run(compiler.ingot, *words, cwd=compiler.folder)


@pytest.fixture
def report_of(ask):
    return lambda *words: json.loads(ask("inspect", *words, "--target", "cpu", "--json").succeeded().out)


def schedule_of(device, rank):
    first = device["ranks"][rank]["described_by"]
    return device["ranks"][first] if first else device


def all_reduces_by_layer(program):
    return Counter(launch["layer"] for launch in program["launches"] if launch["kernel"].startswith("all_reduce"))


def memory_of(device, key):
    return [rank["memory"][key] for rank in device["ranks"]]


# Flags and keys


@pytest.mark.parametrize(
    ("keys", "flags", "want"),
    [
        ("parallel: {tensor: 2}", [], (2, 1, 1, False)),
        ("parallel: {tensor: 2, experts: 2}\nmpi: true", [], (2, 1, 2, True)),
        ("parallel: {tensor: 4}\nmpi: false", ["--parallel", "pipeline=2", "--mpi"], (1, 2, 1, True)),
        ("", ["--parallel", "experts=2", "--parallel", "pipeline=2, tensor=3"], (3, 2, 2, False)),
        ("parallel: {tensor: 2}\nmpi: true", ["--parallel", "tensor=1"], None),
    ],
)
def test_the_flags_override_the_keys(compiler, report_of, keys, flags, want):
    compiler.checkpoint("mixtral")
    parallel = report_of(compiler.write(f"checkpoint: model\n{keys}"), *flags).get("parallel")
    assert (parallel and tuple(parallel[key] for key in ("tensor", "pipeline", "experts", "mpi"))) == want


def test_init_keeps_the_flags(ask):
    spec = yaml.safe_load(ask("init", LLAMA, "--target", "cpu", *FOUR_RANKS, "--mpi").succeeded().out)
    assert (spec["parallel"], spec["mpi"]) == ({"tensor": 2, "pipeline": 2, "experts": 1}, True)


@pytest.mark.parametrize(
    ("degrees", "phrase"),
    [
        *[(text, "takes a list such as tensor=4,pipeline=2") for text in ["4", "tensor", ",", "tensor=2,4"]],
        *[(f"tensor={text}", f"from 1 to 128, not '{text}'") for text in ["0", "-2", "two", "", "129", "1.5"]],
        ("data=2", "unknown kind of parallelism 'data'"),
        ("tensor=2,tensor=2", "tensor is given twice"),
        ("tensor=64,pipeline=4", "makes 256 ranks, and the most is 128"),
    ],
)
def test_a_wrong_flag(ask, degrees, phrase):
    ask("check", LLAMA, "--parallel", degrees).failed(phrase, status=2)


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ("parallel: §4", "as in {tensor: 4}"),
        ("parallel: {tensor: 2, §data: 2}", "unknown kind of parallelism 'data'"),
        ("parallel: {tensor: 2, §tensor: 2}", "tensor"),
        ("parallel: {pipeline: §0}", "pipeline must be from 1 to 128, not '0'"),
        ("parallel: {tensor: 64, experts: §4}", "makes 256 ranks"),
        ("mpi: §maybe", "true or false"),
        ("mpi: §true", "MPI needs several ranks"),
    ],
)
def test_a_wrong_key(compiler, keys, phrase):
    compiler.checkpoint()
    compiler.assert_points(f"checkpoint: model\n{keys}", phrase)


def test_mpi_needs_ranks(ask):
    ask("check", LLAMA, "--target", "cpu", "--mpi").failed("MPI needs several ranks")


# Counts


@pytest.mark.parametrize("case", ["llama", "bamba", "bamba-groups", "mixtral"])
def test_a_layer_with_its_mlp_has_two_all_reduces(report_of, case):
    report = report_of(CASES / case / "model", "--parallel", "tensor=2")
    for program in report["devices"][0]["programs"]:
        assert all_reduces_by_layer(program) == dict.fromkeys(range(len(report["layers"])), 2)


# Nemotron-H counts a mixer and its MLP as two layers.
@pytest.mark.parametrize(
    ("config", "ranks", "all_reduces", "gigabytes"),
    [(NEMOTRON_56B, 4, 1, 112.66), (DEEPSEEK_V4_FLASH, 8, 2, 156.32)],
    ids=["nemotron-h-56b", "deepseek-v4-flash"],
)
def test_published_models_divide_evenly(compiler, report_of, config, ranks, all_reduces, gigabytes):
    source = compiler.write(json.dumps(config), "config.json")
    (device,) = report_of(source, "--synthetic-weights", "--parallel", f"tensor={ranks}")["devices"]
    totals = [sum(rank["memory"][part] for part in PARTS) for rank in device["ranks"]]
    assert len(totals) == ranks and max(totals) <= 1.1 * min(totals)
    assert 1 <= sum(memory_of(device, "matrix_bytes")) / (gigabytes * 1e9) < 1.15
    layers = range(config["num_hidden_layers"])
    assert all_reduces_by_layer(device["programs"][0]) == dict.fromkeys(layers, all_reduces)


@pytest.mark.parametrize(
    ("case", "degrees", "share"),
    [
        ("llama", "tensor=2", 1 / 2),
        ("llama", "tensor=4", 1 / 2),  # it has two key heads
        ("llama", "pipeline=2", 1 / 2),
        ("deepseek-v2", "tensor=2", 1),
    ],
)
def test_a_cache_is_divided_by_key_heads_and_layers(compiler, report_of, case, degrees, share):
    sizes = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32} if case == "llama" else {}
    source = write_config(compiler.folder, case, **sizes), "--synthetic-weights"
    (whole,), (divided,) = (report_of(*source, *flags)["devices"] for flags in ([], ["--parallel", degrees]))
    assert set(memory_of(divided, "cache_bytes")) == {whole["memory"]["cache_bytes"] * share}


# The report


def test_one_rank_has_no_trace_of_ranks(ask, report_of):
    report = report_of(LLAMA)
    assert "parallel" not in report and "ranks" not in report["devices"][0]
    assert "rank" not in ask("check", LLAMA, "--target", "cpu").out + ask("inspect", LLAMA, "--target", "cpu").out


def test_collectives_have_their_bytes_and_peers(report_of):
    report = report_of(LLAMA, *FOUR_RANKS, "--context", "100")
    (device,), ranks = report["devices"], report["parallel"]["ranks"]
    assert [(rank["first_layer"], rank["layers"]) for rank in ranks] == [(1, 1), (1, 1), (0, 1), (0, 1)]
    row = 4 * json.loads((LLAMA / "config.json").read_text())["hidden_size"]
    steps = {"decode": row, "decode-batch": 64 * row, "prefill": 100 * row}
    assert ranks[2]["collectives"] == [
        {"kind": "all_reduce", "launches": 2, "bytes": {name: 2 * size for name, size in steps.items()}},
        {"kind": "send", "launches": 1, "bytes": steps},
    ]
    for rank, peers in (0, [2, 1]), (2, [0]):
        schedule = schedule_of(device, rank)
        assert [launch["peer"] for launch in schedule["programs"][0]["launches"] if "peer" in launch] == peers
        for step in schedule["steps"]:
            moved = Counter()
            for group in step["kernels"]:
                moved[named(device["kernels"], group["name"])["kind"]] += group["bytes"]
            assert ("sample" in moved) == (rank == 0)
            assert all(moved[each["kind"]] == each["bytes"][step["name"]] for each in ranks[rank]["collectives"])


def test_the_report_does_not_grow_with_a_group(compiler, report_of):
    source = write_config(compiler.folder, "bamba", **BAMBA_9B), "--synthetic-weights"
    two, eight = (len(json.dumps(report_of(*source, "--parallel", f"tensor={ranks}"))) for ranks in (2, 8))
    assert eight < 1.15 * two


def test_the_text_shows_any_stage(ask):
    def text(*flags):
        return ask("inspect", BAMBA, "--target", "cpu", *FOUR_RANKS, *flags)

    last, first = text().succeeded().out, text("--rank", "3").succeeded().out
    assert (
        "those of rank 0," in last
        and "cpu sample: " in last
        and not re.search(r"^cpu k\d+_embedding:", last, re.MULTILINE)
    )
    assert (
        "those of rank 2," in first
        and "sample" not in first
        and not re.search(r"^cpu k\d+_attend:", first, re.MULTILINE)
    )
    assert re.search(r"^  2-3 +0 +all_reduce +2 ", last, re.MULTILINE)
    embedding = re.search(r"k\d+_embedding", first)[0]
    assert "decode, 1 row" in text("--kernel", embedding).succeeded().out
    text("--kernel", embedding, "--rank", "1").failed(f"rank 1 has no kernel '{embedding}'")
    text("--rank", "4").failed("there is no rank 4: the model has 4")
    text("--rank", "2", "--json").failed("take no --rank", status=2)


def test_the_page_shows_any_stage(ask, browser, tmp_path):  # noqa: F811
    ask("inspect", BAMBA, "--target", "cpu", *FOUR_RANKS, "--html", tmp_path / "page.html").succeeded()
    browser.open(tmp_path / "page.html")
    assert browser.texts("#ranks td:nth-child(2)") == ["1–2", "1–2", "0", "0"]
    assert browser.text("#layer-title") == "Layer 1: attention"
    assert browser.texts("#after text.strong").count("all_reduce_64") == 2
    browser.click("#rank-3")
    assert browser.text("#layer-title") == "Layer 0: mamba" and "rank 2's" in browser.text("#ranks-note")
    assert browser.texts("#kernels .mono")[-1] == "send_64"
    browser.click(f"#row-{len(browser.texts('#kernels .mono')) - 1}")
    assert "part of the runtime" in browser.text("#kernel")
    browser.click("#layer-2")
    assert browser.texts("#ranks .chosen td")[0] == "0" and browser.texts("#kernels .mono")[-1] == "sample"
    assert browser.problems() == []


# check


def test_check_shows_each_rank_and_the_whole_file(ask, compiler):
    source = write_config(compiler.folder, "bamba", **BAMBA_9B), "--synthetic-weights", "--target", "cpu"
    out = ask("check", *source, "--parallel", "tensor=4", "--mpi").succeeded().out
    assert "4 ranks, as MPI processes: tensor 4, pipeline 1, experts 1" in out
    assert re.search(r"^  1-3 +0-31 +all_reduce +64 +1.05 MB ", out, re.MULTILINE)
    assert re.search(r"^cpu  memory  6\.\d+ GB on the largest rank", out, re.MULTILINE)
    stored = [ask("check", BAMBA, "--target", "cpu", *flags).out for flags in ([], ["--parallel", "pipeline=3"])]
    assert len({re.search(r"^file .*", text, re.MULTILINE)[0] for text in stored}) == 1


def test_check_names_a_division_that_fits_the_card(ask, compiler, simulator):
    sizes = BAMBA_9B | {"num_hidden_layers": 4, "attn_layer_indices": [1], "intermediate_size": 1 << 19}
    source = write_config(compiler.folder, "bamba", **sizes), "--synthetic-weights"

    def check(*flags):
        return ask("check", *source, "--target", "sm_89,sm_90a", *flags).succeeded().out

    (line,) = re.findall(r"^too large .*", check(), re.MULTILINE)
    degrees, size = re.search(
        r"24 GB of the GeForce RTX 4090 .*--parallel (\S+) would need (.*) on each", line
    ).groups()
    divided = check("--parallel", degrees)
    assert degrees == "tensor=4" and "too large" not in divided and f"cuda memory  {size} on the largest" in divided
    assert "--parallel tensor=4 would" in check("--parallel", "tensor=2")
    assert "more ranks would not be enough" in check("--batch", "512", "--context", "256k")


# Executables


@pytest.mark.exhaustive(when=lambda gpus: gpus is not None)
@pytest.mark.parametrize("gpus", [None, "sm_90a"])
def test_info_agrees_with_the_report(ingot, build, gpus):
    path = build(BAMBA, *FOUR_RANKS, gpus=gpus, sets=BEST_SET).path
    info, report = (
        json.loads(run(*words, "--json").succeeded().out) for words in ([path, "info"], [ingot, "inspect", path])
    )
    ranks = report["parallel"]["ranks"]
    assert [info[key] for key in ("ranks", "parallel_tensor", "parallel_pipeline", "parallel_experts")] == [4, 2, 2, 1]
    assert (info["rank_first_layer"], info["rank_layers"], info["mpi"]) == ([1, 1, 0, 0], [2, 2, 1, 1], False)
    for kind in "all_reduce", "send", "receive":
        own = [[each for each in rank["collectives"] if each["kind"] == kind] for rank in ranks]
        assert info[f"rank_{kind}s"] == [sum(each["launches"] for each in rank) for rank in own]
        assert info[f"rank_{kind}_bytes"] == [sum(each["bytes"]["decode"] for each in rank) for rank in own]
    for device in report["devices"]:
        prefix = f"rank_{device['name']}_"
        assert info[prefix + "matrix_bytes"] == memory_of(device, "matrix_bytes")
        assert info[prefix + "bytes_per_token"] == memory_of(device, "cache_bytes_per_token")
        assert info[prefix + "bytes_per_sequence"] == memory_of(device, "slot_bytes")
        assert info[prefix + "scratch_bytes"] == memory_of(device, "scratch_bytes")
    assert re.search(r"^rank_layers +2, 2, 1, 1$", run(path, "info").out, re.MULTILINE)


@pytest.mark.exhaustive
def test_tune_times_the_shapes_of_a_rank(compiler, quick):
    compiler.checkpoint()
    spec = compiler.write("checkpoint: model\ncontext: 32\nparallel: {tensor: 2}\nmpi: true")
    words = "tune", spec, "-o", "tuned.yaml", "--device", "cpu", "--knobs", "streams"
    done = run(compiler.ingot, *words, env=quick(BEST_SET), cwd=compiler.folder).succeeded()
    assert "streams 2: prefill" in done.err and "2 ranks" in (compiler.folder / "tuned.yaml").read_text()
