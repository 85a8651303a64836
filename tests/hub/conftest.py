import json

import pytest
from hub_tools import CONFIG, MODEL, WEIGHTS, Client
from mock_hub import MockHub


@pytest.fixture
def hub():
    """Its model cannot be compiled, which spares the tests of downloading the time that compiling takes."""
    config = json.dumps(json.loads((MODEL / CONFIG).read_text()) | {"hidden_act": "unheard_of"}).encode()
    with MockHub({CONFIG: config, WEIGHTS: (MODEL / WEIGHTS).read_bytes()}) as server:
        yield server


@pytest.fixture
def client(ingot, tmp_path, hub):
    return Client(ingot, tmp_path, hub)
