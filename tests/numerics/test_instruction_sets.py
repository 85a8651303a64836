"""One product, with every height of block, on every instruction set that this machine has."""

import numpy as np
import pytest
import torch
from executables import ALL_SETS, cpu
from measures import assert_same_bits, assert_within
from safetensors.torch import save_file

VOCABULARY, WIDTH, TINY_ROWS = 96, 320, 32
TOKENS = list(range(VOCABULARY))
CHUNKS = 1, 2, 7, 9, 16, 17, 31, 45


@pytest.mark.parametrize(("quant", "tolerance"), [(None, 1e-5), ("int8-g32", 0.02), ("int4-g64", 0.02)])
def test_a_row_gets_the_right_sums_and_the_same_bits_in_any_company(build, tmp_path, quant, tolerance):
    generator = torch.Generator().manual_seed(0)
    embed, head = (torch.randn(VOCABULARY, WIDTH, generator=generator).bfloat16() for _ in range(2))
    if quant:  # only the input is then rounded
        embed, head = ((3 * matrix).round().clamp(-7, 7) for matrix in (embed, head))
        embed[:, ::32] = head[:, 1::32] = -8
    head[:TINY_ROWS] *= 2.0**-126  # most are subnormal, which some instructions take for zero
    save_file({"embed.weight": embed, "head.weight": head}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text("{}")
    model = f'linear(embedding("embed", {VOCABULARY}, {WIDTH}), "head", {VOCABULARY})'
    (tmp_path / "spec.yaml").write_text(f"checkpoint: .\ncontext: 128\nmodel: {model}\n")
    executable = build(tmp_path / "spec.yaml", *(["--quant-head", quant] if quant else []), sets=ALL_SETS)
    want = (embed.double() @ head.double().T).numpy().astype(np.float32)
    for device in map(cpu, ALL_SETS):
        whole = executable.logits(device, TOKENS)
        assert_within(whole, want, tolerance)
        for chunk in CHUNKS:
            assert_same_bits(executable.logits(device, TOKENS, "--chunk", chunk), whole)
