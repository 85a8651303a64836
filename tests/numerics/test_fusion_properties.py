"""For layers drawn from all row operations, fused agrees with unfused and both with numpy, on both back ends.

INGOT_SEEDS=FIRST-LAST runs other seeds than the usual one.
"""

import os
from dataclasses import dataclass

import pytest
from drawn_layers import DrawnLayers
from drawn_reference import DrawnReference
from executables import BEST_SET, INSTRUCTION_SETS, Executable, cpu

FIRST, _, LAST = os.environ.get("INGOT_SEEDS", "").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1) if FIRST else [1]
PROBES = 12
# Rows in a step, and the tokens to run so. A GPU has programs for up to 4 rows, for up to 64, and for more.
STEPS = {1: 3, 3: 8, 8: 16, 9: 18, 70: 70}


@dataclass
class Trial:
    reference: DrawnReference
    fused: Executable
    unfused: Executable
    card: str

    def logits(self, executable, device, rows):
        return executable.logits(device, self.reference.tokens[: STEPS[rows]], "--chunk", rows)

    def assert_close(self, got, want, bounds, what):
        distances = self.reference.distances(got, want[: len(got)])
        wrong = [
            f"{probe.name} is off by {distance:.2g}, where {bound:.2g} is allowed:\n{probe.body}"
            for probe, distance, bound in zip(self.reference.layers.probes, distances, bounds, strict=True)
            if not distance <= bound
        ]
        assert not wrong, "\n\n".join([f"{what}, in {self.reference.spec}", *wrong])


@pytest.fixture(scope="module", params=SEEDS)
def trial(request, build, tmp_path_factory):
    layers, folder = DrawnLayers(request.param, PROBES), tmp_path_factory.mktemp(f"layers-{request.param}-")
    reference = DrawnReference(layers, folder, max(STEPS.values()))
    spec, card = reference.write_checkpoint(folder), layers.random.choice(["sm_80", "sm_90a"])
    fused = build(spec, "--context", 128, gpus=card)
    return Trial(reference, fused, build(spec, "--context", 128, "--no-fuse", gpus=card, sets=BEST_SET), card)


def test_fusion_changes_no_bit_on_the_cpu(trial):
    want = trial.logits(trial.unfused, cpu(), max(STEPS))
    for rows in STEPS:
        trial.assert_close(trial.logits(trial.fused, cpu(), rows), want, [0] * PROBES, f"steps of {rows} rows")


@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
def test_the_cpu_agrees_with_numpy(trial, device):
    bounds = trial.reference.bounds(device)
    for rows in STEPS:
        got = trial.logits(trial.fused, device, rows)
        trial.assert_close(got, trial.reference.logits, bounds, f"steps of {rows} rows")


def test_cuda_agrees_with_numpy(trial, card):
    device = card(trial.card)
    bounds = trial.reference.bounds(device)
    for rows in STEPS:
        got = trial.logits(trial.fused, device.with_variables(INGOT_SIM_SEED=rows), rows)
        trial.assert_close(got, trial.reference.logits, bounds, f"steps of {rows} rows")


def test_fused_agrees_with_unfused_in_cuda(trial, card):
    """Sums may run in another order, so that an operand rounds the other way."""
    device = card(trial.card)
    bounds = trial.reference.bounds(device)
    for rows in 3, 9, 70:
        fused, unfused = (trial.logits(executable, device, rows) for executable in (trial.fused, trial.unfused))
        trial.assert_close(fused, unfused, bounds, f"steps of {rows} rows")
