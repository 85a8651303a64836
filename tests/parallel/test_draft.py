"""A draft model beside rank 0, where the ranks are processes. tests/speculation has them as threads."""

import re

import pytest
from cli_tools import add_tokenizer, copy_checkpoint
from mpi_tools import mpirun

pytestmark = pytest.mark.exhaustive


@pytest.mark.parametrize("parallel", ["tensor=2", "pipeline=2"])
def test_rank_0_drafts(build_for_mpi, tmp_path, parallel):
    source = add_tokenizer(copy_checkpoint("qwen2", tmp_path / "model"))
    (source / "chat_template.jinja").write_text("{{ messages[0].content }}")
    model = build_for_mpi(source, "--draft", source, "--parallel", parallel, "--mpi")
    words = "-n", 2, model, "run", "ab", "--ids", "--max-tokens", 30, "--temperature", 0.7, "--seed", 1, "--speculate"
    plain, drafted = (mpirun(*words, choice).succeeded().out for choice in ["off", 4])
    assert drafted == plain and len(plain.split()) > 10
    (tmp_path / "prompt").write_text("ab")
    flags = "--prompt", tmp_path / "prompt", "--new-tokens", 12, "--temperature", 1, "--speculate", 4, "--json"
    report = mpirun("-n", 2, model, "bench", *flags).succeeded().out
    assert int(re.search(r'"accepted_tokens": ?(\d+)', report)[1]) >= 6
