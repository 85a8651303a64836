"""The reader of SASS, on listings that have each fault and on their repairs."""

import pytest
from sass_tools import parse

LOAD = "LDG.E.128 R4, desc[UR4][R2.64]"


def kernel_of(*lines):
    body = [line if line.endswith(":") else f"  /*{16 * i:04x}*/  {line} ;" for i, line in enumerate(lines)]
    return parse("\n".join([".text.k:", *body]))["k"]


def partials(registers):
    return [f"LDG.E.STRONG.GPU R{r}, desc[UR4][R2.64]" for r in registers], [f"FADD R0, R0, R{r}" for r in registers]


@pytest.mark.parametrize(
    ("lines", "count"),
    [
        ([LOAD, "ACQBULK", "EXIT"], 1),
        (["ACQBULK", LOAD, "EXIT"], 0),
        (["LDG.E R4, desc[UR4][R2.64]", "ACQBULK", "EXIT"], 0),
        (["BRA `(.L_x_1)", ".L_x_0:", LOAD, "EXIT", ".L_x_1:", "ACQBULK", "BRA `(.L_x_0)"], 0),
        (["@P0 BRA `(.L_x_1)", ".L_x_0:", "ACQBULK", "EXIT", ".L_x_1:", "UBLKCP.S.G [UR8]", "BRA `(.L_x_0)"], 1),
        (["BRA !P0, `(.L_x_0)", LOAD, "EXIT", ".L_x_0:", "ACQBULK", "EXIT"], 0),
    ],
)
def test_what_comes_before_a_wait_follows_the_branches(lines, count):
    assert len(kernel_of(*lines).fetches_before_wait()) == count


def test_a_load_is_in_flight_until_its_result_is_used():
    loads, sums = partials(range(8, 28))
    together, chain = [*loads, *sums], [line for pair in zip(loads, sums, strict=True) for line in pair]
    looped = [".L_x_0:", *loads[:4], *sums[:4], "@P0 BRA `(.L_x_0)"]
    kernel = kernel_of(".L_x_1:", *together, "BAR.SYNC 0x0", *chain, "BAR.SYNC 0x0", *looped, "@P1 BRA `(.L_x_1)")
    assert [merge[1:5] for merge in kernel.merges()] == [(20, 20, 1, False), (20, 1, 20, False), (4, 4, 1, True)]


def test_a_loop_over_results_stores_and_one_over_partial_sums_does_not():
    ((load,), (add,)), store = partials([8]), "STG.E desc[UR4][R4.64], R0"
    rolled = kernel_of(".L_x_1:", ".L_x_0:", load, add, "@P0 BRA `(.L_x_0)", store, "@P1 BRA `(.L_x_1)")
    assert not rolled.merges()[0].stores
    assert kernel_of(".L_x_0:", load, add, store, "@P0 BRA `(.L_x_0)").merges()[0].stores


def test_only_a_swap_that_repeats_is_a_retry():
    swap = "ATOMS.CAST.SPIN.64 R4, [R3], R4, R6"
    assert kernel_of(".L_x_0:", swap, "@!P0 BRA `(.L_x_0)", "EXIT").retry_loops()
    assert not kernel_of(swap, ".L_x_0:", "ATOMS.ADD R4, [R3], R4", "@!P0 BRA `(.L_x_0)", "EXIT").retry_loops()
