"""`bench --profile`."""

import json
import re
from collections import Counter

import pytest
from cli_tools import run
from inspect_tools import device_of, named


def bench(built, *flags, **options):
    return run(built.path, "bench", *flags, **options).succeeded().out


def check_against_the_report(profile, device, steps):
    for name, count in steps.items():
        want = Counter()
        for group in named(device["steps"], name)["kernels"]:
            want[group["name"]] += count * group["launches"]
        phase = profile[name]
        assert {kernel["name"]: kernel["launches"] for kernel in phase["kernels"]} == want
        assert 0 < sum(kernel["share"] for kernel in phase["kernels"]) <= 1.0001
        for kernel in phase["kernels"]:
            assert kernel["share"] == pytest.approx(kernel["seconds"] / phase["seconds"], rel=1e-4)


def test_the_cpu_launches_what_inspect_lists(bamba):
    flags = "--device", "cpu", "--threads", "2", "--prompt-tokens", "20", "--new-tokens", "5", "--depth", "7", "--json"
    profile = json.loads(bench(bamba, *flags, "--batch", "3", "--profile"))["profile"]
    assert profile["simulated"] is False
    check_against_the_report(profile, device_of(bamba.report, "cpu"), {"prefill": 3, "decode": 5})
    assert "profile" not in json.loads(bench(bamba, *flags))


def test_time_goes_to_the_kernel_that_takes_it(hostile):
    text = bench(
        hostile, "--device", "cpu", "--threads", "1", "--prompt-tokens", "0", "--new-tokens", "400", "--profile"
    )
    assert "\ndecode, measured on cpu" in text and "\nprefill, " not in text
    shares = {
        name: float(share) for name, share in re.findall(r"^  (k\d\d_\w+|sample|outside) .* ([\d.]+)%$", text, re.M)
    }
    assert max(shares, key=shares.get).endswith("_head")
    assert sum(shares.values()) == pytest.approx(100, abs=0.5)


def test_a_gpu_launches_what_inspect_lists(bamba, simulator):
    flags = "--device", "cuda", "--prompt-tokens", "9", "--new-tokens", "2", "--profile", "--json"
    profile = json.loads(bench(bamba, *flags, env=simulator("sm_80")))["profile"]
    assert profile["simulated"] is True
    check_against_the_report(profile, device_of(bamba.report, "cuda"), {"prefill": 1, "decode": 2})
    assert sum(kernel["share"] for kernel in profile["prefill"]["kernels"]) > 0.3  # so the events' unit is right


def test_the_simulators_time_is_not_shown_as_a_gpus(bamba, simulator):
    text = bench(
        bamba, "--device", "cuda", "--prompt-tokens", "0", "--new-tokens", "1", "--profile", env=simulator("sm_80")
    )
    assert "decode, the simulator's own time and no GPU's" in text and "measured" not in text
