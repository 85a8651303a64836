"""The shares of templates/cuda/stripes.cuh, in steps whose attention would take the simulator too long."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from gpu import compile_file

PARTIALS = 2032  # that latent attention's workspace has for values of 512

# Blocks, and each unit's items, first tile, tiles and stripes. One long context is 32,768 tokens beside 63 of 192.
STEPS = {
    "one long context with 128 heads": (264, [(8, 0, 1025, 32), *[(8, 0, 7, 4)] * 63]),
    "one long context with 64 heads": (264, [(4, 0, 1025, 64), *[(4, 0, 7, 4)] * 63]),
    "one long context in an indexer": (396, [(1, 0, 513, 513), *[(1, 0, 1, 1)] * 63]),
    "32 contexts of 4,096 with 16 heads": (264, [(1, 0, 128, 16)] * 32),
    "8 contexts of 8,192 with 128 heads": (264, [(8, 0, 256, 16)] * 8),
    "more tiles than 32 bits count": (7, [(8, 0, 65536 + row, 32) for row in range(8192)]),
}


@pytest.mark.parametrize("step", STEPS)
def test_shares_are_even_and_keep_their_partials_apart(gpu, step):
    blocks, units = STEPS[step][0], np.array(STEPS[step][1], np.int32)
    gpu.load(compile_file("stripes.cu", f"-I{Path(__file__).parents[3]}", f"-DROOM={PARTIALS}"))
    out = gpu.upload(np.zeros((blocks, 6), np.int64))
    gpu.launch("tell_shares", blocks, 128, gpu.upload(units), len(units), out)
    shares = gpu.download(out)
    begin, count, unit, item, first_partial, ranks = shares[shares[:, 1] > 0].T

    starts = np.cumsum([0, *units[:, 0] * units[:, 2]], dtype=np.int64)
    np.testing.assert_array_equal([0, *(begin + count)], [*begin, starts[-1]])
    np.testing.assert_array_equal(item, (begin - starts[unit]) // units[unit, 2])
    assert count.max() <= 1.5 * starts[-1] / blocks

    taken = sorted({own for own in zip(first_partial, ranks, unit, item, strict=True) if own[0] >= 0})
    assert all(own[0] + own[1] <= following[0] for own, following in pairwise([*taken, (PARTIALS,)]))
