"""Fixtures for the tests of structured output."""

import pytest
from grammar_tools import Driver, byte_level, sentencepiece


@pytest.fixture(scope="session")
def drivers(build_folder, tmp_path_factory):
    vocabularies = {"bytes": byte_level(), "strip": sentencepiece("strip"), "metaspace": sentencepiece("metaspace")}
    program = build_folder / "tests/grammar_driver"
    drivers = {name: Driver(program, tmp_path_factory.mktemp(name), *parts) for name, parts in vocabularies.items()}
    yield drivers
    for driver in drivers.values():
        driver.close()


@pytest.fixture
def driver(drivers):
    return drivers["bytes"]
