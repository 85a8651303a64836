"""`ingot tune`. Stand-in executables report planted times and logits, so that nothing here depends on a clock."""

import os
import subprocess
import sys

import pytest
import yaml
from conformance_cases import Case
from executables import BEST_SET

pytestmark = pytest.mark.wide

SPEC = """
checkpoint: config.json
tuning: tuned.yaml
context: 16
model: linear(linear(embedding("embed", 32, 64), "wide", 128), "head", 32)
"""
WIDE, HEAD = "128 x 64 bf16", "32 x 128 bf16"

# Plays the C compiler. Its "executable" is a script that knows the prefetch distance of each product, and takes its
# times from $PLAN: for each distance, the two kernels' seconds, the decoding rate and the logits' value.
COMPILER = f"""#!{sys.executable} -S
import pathlib, re, sys
output = pathlib.Path(sys.argv[sys.argv.index("-o") + 1])
source = (output.parent / "cpu_kernels.c").read_text()
names = re.findall(r"static void (k\\w+_(?:wide|head))\\(", source)
kernels = dict(zip(names, re.findall(r"pace = [^,]+, ([^,]+)", source)))
output.write_text(f'#!/bin/sh\\nexec "{sys.executable}" -S "$PLAYER" "{{kernels}}" "$@"\\n')
"""
PLAYER = """
import json, os, struct, sys
kernels, plan = eval(sys.argv[1]), json.loads(os.environ["PLAN"])
rows = [plan.get(distance, [1, 1, 100, 1]) for distance in kernels.values()]
if sys.argv[2] == "logits":
    if rows[0][3] == "crash":
        sys.exit("model: error: planted")
    open(sys.argv[sys.argv.index("--output") + 1], "wb").write(bytes(128) + struct.pack("f", rows[0][3]) * 16 * 32)
else:
    times = [dict(name=name, seconds=rows[i][i]) for i, name in enumerate(kernels)]
    rates = dict(prefill_tokens_per_s=1, decode_tokens_per_s=min(row[2] for row in rows))
    print(json.dumps(dict(device="cpu (planted\\nname)", **rates, profile=dict(decode=dict(kernels=times)))))
"""


@pytest.fixture
def ingot_here(ingot, tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    (tmp_path / "config.json").write_text("{}")

    def run(*words, **variables):
        command = [ingot, *map(str, words)]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)

    return run


@pytest.fixture
def tune(ingot_here, tmp_path):
    (tmp_path / "cc").write_text(COMPILER)
    (tmp_path / "cc").chmod(0o755)
    (tmp_path / "player").write_text(PLAYER)

    def run(plan):
        words = [
            "tune",
            "spec.yaml",
            "--synthetic-weights",
            "--device",
            "cpu",
            "--knobs",
            "prefetch_bytes",
            "-o",
            "tuned.yaml",
        ]
        done = ingot_here(*words, CC="./cc", PLAYER="player", PLAN=str(plan).replace("'", '"'))
        assert done.returncode == 0, done.stderr
        return yaml.safe_load((tmp_path / "tuned.yaml").read_text()), done.stderr

    return run


def test_each_shape_gets_its_own_winner(tune, ingot_here):
    tuned, _ = tune({"1024": [0.5, 2, 120, 1], "2048": [0.6, 0.7, 120, 1], "4096": [0.9, 0.69, 120, 1]})
    assert tuned == {"version": 1, "cpu-decode": {WIDE: {"prefetch_bytes": 1024}, HEAD: {"prefetch_bytes": 2048}}}
    source = ingot_here("inspect", "spec.yaml", "--synthetic-weights", "--target", "cpu", "--show", "source")
    assert source.stdout.index(".streams, 1024,") < source.stdout.index(".streams, 2048,") and not source.stderr


def test_a_draft_is_tuned_into_the_same_file(tune, ingot_here, tmp_path):
    (tmp_path / "small.yaml").write_text(SPEC.replace("128", "256"))
    (tmp_path / "spec.yaml").write_text(SPEC + "draft: small.yaml")
    tuned, _ = tune({"1024": [0.5, 2, 120, 1]})
    assert tuned["cpu-decode"] == {shape: {"prefetch_bytes": 1024} for shape in [WIDE, "256 x 64 bf16"]}
    words = "inspect", "spec.yaml", "--synthetic-weights", "--target", "cpu", "--show", "source", "--model", "draft"
    source = ingot_here(*words)
    assert ".streams, 1024," in source.stdout and not source.stderr


def test_every_distance_is_tried_against_the_one_chosen_at_run_time(tune):
    assert tune({"8192": [0.5, 2, 120, 1]})[0]["cpu-decode"] == {WIDE: {"prefetch_bytes": 8192}}


def test_a_fast_candidate_that_is_wrong_or_crashes_loses(tune):
    tuned, said = tune({"1024": [0.1, 0.1, 900, 1.000001], "2048": [0.1, 0.1, 900, "crash"], "4096": [0.8, 1, 110, 1]})
    assert tuned["cpu-decode"] == {WIDE: {"prefetch_bytes": 4096}}
    assert "1024 is rejected: its logits differ" in said and "2048 is rejected: model: error: planted" in said


def test_winners_that_slow_the_whole_down_are_dropped(tune):
    assert tune({"1024": [0.5, 0.5, 90, 1]})[0] == {"version": 1}


def test_other_devices_shapes_and_knobs_keep_their_settings_behind_a_link(tune, tmp_path):
    cpu = {WIDE: {"streams": 2}, "8 x 8 f16": {"prefetch_bytes": 1024}}
    kept = {"version": 1, "cuda-decode": {WIDE: {"blocks": 3}}, "cpu-decode": cpu}
    (tmp_path / "linked").write_text(yaml.dump(kept | {"cpu-decode": cpu | {HEAD: {"prefetch_bytes": 2048}}}))
    (tmp_path / "tuned.yaml").symlink_to("linked")
    assert tune({})[0] == kept and (tmp_path / "tuned.yaml").is_symlink()


@pytest.mark.parametrize(("name", "text"), [("notes", "# to keep\n"), ("other.json", "{}"), ("none", "a: 1")])
def test_another_kind_of_file_is_not_replaced(ingot_here, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    done = ingot_here("tune", "spec.yaml", "--synthetic-weights", "-o", name)
    assert done.returncode == 1 and "tuning file" in done.stderr and (tmp_path / name).read_text() == text


def test_real_executables_on_the_cpu(ingot_here, quick, tmp_path):
    checkpoint = Case("llama-linear-f16").checkpoint
    done = ingot_here("tune", checkpoint, "-o", "out", "--knobs", "streams", "--threads", 1, **quick(BEST_SET))
    assert done.returncode == 0 and "streams 2: prefill" in done.stderr, done.stderr
    assert "1 thread" in (tmp_path / "out").read_text().splitlines()[0]


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("cpu-decod: {}", "1:1", "did you mean 'cpu-decode'"),
        (f"cpu-decode:\n  {WIDE}: {{stream: 2}}", "2:19", "unknown knob 'stream'; did you mean 'streams'"),
        (f"cpu-decode:\n  {WIDE}: {{streams: 7}}", "2:28", "streams is one of 1, 2, not '7'"),
        ("cpu-decode:\n  '- a: b': {streams: 1}", "2:3", "'- a: b' is no shape"),
        ("version: 2", "1:10", "tuning files of version 1"),
        ("- a list", "1:1", "a tuning file"),
    ],
)
def test_a_mistake_in_the_file(ingot_here, tmp_path, text, place, cause):
    (tmp_path / "tuned.yaml").write_text(text)
    for command in "check --target cpu", "tune -o tuned.yaml":
        done = ingot_here(*command.split(), "spec.yaml", "--synthetic-weights")
        assert done.returncode == 1 and done.stderr.startswith(f"tuned.yaml:{place}: error: ") and cause in done.stderr
    assert (tmp_path / "tuned.yaml").read_text() == text


def test_a_file_for_another_model_is_a_warning_and_a_missing_one_an_error(ingot_here, tmp_path):
    check = "check", "spec.yaml", "--synthetic-weights", "--target", "cpu"
    assert ingot_here(*check).stderr.startswith("spec.yaml:3:9: error: ")
    assert ingot_here(*check, "--tuning", "none").returncode == 0
    text = "\ufeffcuda-decode:\r\n  8 x 8 f16: {blocks: 1}\r\ncpu-decode:\r\n  8 x 8 f16: {streams: 1}\r\n"
    (tmp_path / "tuned.yaml").write_bytes(text.encode())
    done = ingot_here(*check)
    assert done.returncode == 0 and done.stderr.count("warning") == 1 and "tuned.yaml:4:3: warning" in done.stderr


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("", 2, "tune needs -o FILE"),
        ("-o out --knobs stages,tiles", 2, "unknown knob 'tiles'"),
        ("-o out --target cpu", 2, "takes no --target"),
        ("-o out --device gpu", 2, "--device takes auto"),
        ("-o out --gemm blas", 2, "gemm must be ingot or cublas"),
        ("-o out --device cuda:99", 1, "no GPU 99"),
        ("-o out --device cpu --knobs streams,stages", 1, "no kernel of this model takes 'stages' on the CPU"),
        ("-o spec.yaml", 1, "which is the source"),
        ("-o no/folder", 1, "no/folder"),
    ],
)
def test_a_wrong_command(ingot_here, tmp_path, flags, status, cause):
    done = ingot_here("tune", "spec.yaml", "--synthetic-weights", *flags.split())
    assert done.returncode == status and cause in done.stderr
    assert sorted(os.listdir(tmp_path)) == ["config.json", "spec.yaml"] and (tmp_path / "spec.yaml").read_text() == SPEC
