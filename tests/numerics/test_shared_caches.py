"""Layers that attend to an earlier layer's keys and values, in heads of more than 256, against numpy."""

import json

import numpy as np
import pytest
from byte_tokenizer import write_tokenizer
from executables import BEST_SET, INSTRUCTION_SETS, LESSER_SETS, cpu
from layer_reference import SPECS, Reference
from measures import assert_conforms, assert_within

PROMPT = "".join(np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz0123456789"), 140))
CACHED_COLUMNS = 2 * 2 * 600  # keys and values, with and without the window


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharing")
    reference = Reference(SPECS / "sharing.yaml", write_tokenizer(folder, 256).encode(PROMPT).ids)
    return reference, reference.write_checkpoint(folder)


@pytest.mark.exhaustive(when=lambda device: device in LESSER_SETS)
@pytest.mark.parametrize("device", [*INSTRUCTION_SETS, "sm_86"], indirect=True)
def test_logits(build, model, device):
    """sm_86 has the least shared memory."""
    reference, spec = model
    logits = build(spec, "--precise", gpus="sm_80").logits(device, reference.tokens, "--prefill", 136, "--chunk", 77)
    if device.kind == "cpu":
        assert_within(logits, reference.logits, 2e-5)
    else:
        assert_conforms(logits, reference.logits)


@pytest.mark.parametrize("device", [*BEST_SET, "sm_80"], indirect=True)
def test_an_fp8_cache_is_shared_too(build, model, device):
    reference, spec = model
    executable = build(spec, "--kv-cache", "fp8", gpus="sm_80", sets=BEST_SET)
    assert_conforms(executable.logits(device, reference.tokens[:70], "--prefill", 68), reference.logits[:70], 0.1)
    info = json.loads(executable.call(cpu(), "info", "--json").stdout)
    assert CACHED_COLUMNS / 2 <= info["cpu_bytes_per_token"] < 1.1 * CACHED_COLUMNS
