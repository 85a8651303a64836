"""A small case of tests/bench/decode_counts.py: one routed layer, counted in the simulator."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "bench"))
from decode_counts import LONG, REQUESTS, SHORT, SMALL, Layer, count_context, count_returned, count_weights

pytestmark = pytest.mark.wide


@pytest.fixture(scope="module")
def layer(build_folder, simulator, quick, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in quick().items():
            patch.setenv(name, value)
        return Layer(build_folder, tmp_path_factory.mktemp("layer"), SMALL)


@pytest.mark.parametrize("batch", [1, 8, 64])
def test_a_step_reads_its_weights_once(layer, batch):
    within, figures = count_weights(layer, batch)
    assert within, figures


def test_a_long_sequence_is_spread_over_the_card(layer):
    within, figures = count_context(layer, [LONG] + [SHORT] * 63)
    assert within, figures


@pytest.mark.parametrize("name", REQUESTS)
def test_no_logits_return_to_the_host(layer, name):
    within, figures = count_returned(layer, name)
    assert within, figures
