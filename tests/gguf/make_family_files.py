"""Writes families/, the files of llama.cpp's converter and their references:

    PYTHONPATH=tests/conformance/make python tests/gguf/make_family_files.py LLAMA_CPP_CHECKOUT [NAME...]

The matrices are exact in Q8_0, so that transformers' logits are those of the converted file too. Their rows are few,
and pieces of one series of codes, so that the files compress well.
"""

from __future__ import annotations

import functools
import itertools
import json
import logging
import lzma
import re
import sys
import tempfile
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import checkpoints
import numpy as np
import torch
import transformers
from adapters import load_adapter, write_adapter
from family_cases import ADAPTERS, CONVERSIONS, Conversion
from make_cases import write_checkpoint

FOLDER = Path(__file__).with_name("families")
BLOCK = 32
KINDS = 8 * BLOCK  # of rows
WIDEST = 512
KEPT_ROWS = 10
TRANSPOSED = dict(gpt2=r"\.c_\w+\.weight", gpt_oss="_proj$")  # the matrices that are saved as [input, output]


def tokens(count: int) -> list[int]:
    return [3 + 37 * i % 127 for i in range(count)]


@functools.cache
def rows_of_codes() -> tuple[torch.Tensor, torch.Tensor]:
    """Row i has a code of ±127 in each column c for which 32 divides i + c. Also a scale for each of its blocks."""
    generator = torch.Generator().manual_seed(0)
    series = (40 * torch.randn(KINDS + WIDEST, generator=generator)).round().clamp(-126, 126)
    series[::BLOCK] = 127 - 254 * torch.randint(2, series[::BLOCK].shape, generator=generator)
    scales = 0.5 ** torch.randint(2, (KINDS, WIDEST // BLOCK), generator=generator)
    return series.unfold(0, WIDEST, 1), scales.repeat_interleave(BLOCK, 1)


def exact_in_q8(tensor: torch.Tensor, both_ways: bool = False) -> torch.Tensor:
    """Values about as large as the tensor's."""
    if not tensor.is_floating_point() or tensor.ndim < 2 or tensor.shape[-1] < BLOCK:
        return tensor
    rows, columns = tensor.flatten(0, -2).shape
    codes, scales = rows_of_codes()
    kinds = BLOCK * torch.randint(KINDS // BLOCK, (rows,)) + torch.arange(rows) % BLOCK
    values = (codes[kinds] * scales[torch.arange(rows) // BLOCK if both_ways else kinds])[:, :columns]
    scale = (tensor.float().std() / values.std()).log2().round().exp2()
    return (values * scale).reshape(tensor.shape).to(tensor.dtype)


def redraw(model_type: str, tensors: checkpoints.Tensors) -> checkpoints.Tensors:
    def drawn(name: str, tensor: torch.Tensor) -> torch.Tensor:
        if model_type in TRANSPOSED and re.search(TRANSPOSED[model_type], name):
            return exact_in_q8(tensor.mT).mT.contiguous()
        return exact_in_q8(tensor, both_ways="kv_b_proj" in name)  # the converter transposes a part of it

    return {name: drawn(name, tensor) for name, tensor in tensors.items()}


def converter_of(folder: Path, conversion: Conversion) -> Any:
    """llama.cpp's class for the checkpoint, but with no vocabulary and with our choice of types."""
    import gguf
    from conversion import ModelBase, ModelType, get_model_architecture, get_model_class

    usual: Any = get_model_class(get_model_architecture(ModelBase.load_hparams(folder, False), ModelType.TEXT))
    usual = getattr(usual, "Ministral3Model", usual)  # to which its wrapper leaves all the work
    types = itertools.cycle(conversion.types)

    class Converter(usual):
        model_arch = usual.model_arch

        def set_vocab(self) -> None:
            self.gguf_writer.add_tokenizer_model("none")

        def tensor_force_quant(self, name: str, new_name: str, bid: int | None, n_dims: int) -> Any:
            if n_dims > 1:
                self.ftype = getattr(gguf.LlamaFileType, f"MOSTLY_{next(types)}", gguf.LlamaFileType.ALL_F32)
            return super().tensor_force_quant(name, new_name, bid, n_dims)

        def modify_tensors(self, data: torch.Tensor, name: str, bid: int | None) -> Iterable[tuple[str, torch.Tensor]]:
            if conversion.whole and conversion.whole in name:
                return [(self.map_tensor_name(name), data)]
            return super().modify_tensors(data, name, bid)

        def set_gguf_parameters(self) -> None:
            super().set_gguf_parameters()
            if conversion.whole == "kv_b_proj":  # such files have the heads' sizes under the usual keys, and no groups
                keys, prefix = self.gguf_writer.kv_data[0], f"{self.gguf_writer.arch}.attention"
                for part in "key", "value":
                    keys[f"{prefix}.{part}_length"] = keys.pop(f"{prefix}.{part}_length_mla")
                keys[f"{prefix}.head_count_kv"] = keys[f"{prefix}.head_count"]
                del keys["deepseek2.expert_group_count"], keys["deepseek2.expert_group_used_count"]

    return Converter


def convert(folder: Path, conversion: Conversion) -> bytes:
    import gguf

    output = folder / "model.gguf"
    vocabulary = dict(vocab=dict.fromkeys(range(conversion.case.settings["vocab_size"])))
    (folder / "tokenizer.json").write_text(json.dumps(dict(model=vocabulary, added_tokens=[])))  # Gemma counts them
    load = OSError if conversion.plain_config else transformers.AutoConfig.from_pretrained
    with mock.patch("conversion.base.AutoConfig", mock.Mock(from_pretrained=mock.Mock(side_effect=load))):
        converter = converter_of(folder, conversion)
        converter(
            folder, gguf.LlamaFileType.MOSTLY_Q8_0, output, eager=True, fuse_gate_up_exps=conversion.fused
        ).write()
    return output.read_bytes()


@torch.no_grad()
def last_logits(model: Any, count: int) -> Any:
    return model(input_ids=torch.tensor([tokens(count)]), use_cache=False).logits[0, -KEPT_ROWS:].numpy()


def write_files(name: str, conversion: Conversion) -> None:
    first = functools.partial(redraw, conversion.case.settings["model_type"])
    case = replace(conversion.case, edits=(first, *conversion.case.edits))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        source = write_checkpoint(folder, Path(scratch, "twin"), case, zlib.crc32(name.encode()))
        model = checkpoints.load(source)
        references = dict(logits=last_logits(model, case.length))
        if name in ADAPTERS:
            adapter, settings = (
                FOLDER / f"{name}-adapter",
                dict(ADAPTERS[name], r=2, lora_alpha=3, dtype=torch.bfloat16),
            )
            write_adapter(checkpoints.load(source), adapter, settings)
            references["adapted"] = last_logits(load_adapter(model, adapter, settings), case.length)
        for edit in case.late_edits:
            checkpoints.edit_tensors(folder, edit)
        converted = convert(folder, conversion)
    (FOLDER / f"{name}.gguf.xz").write_bytes(lzma.compress(converted, preset=lzma.PRESET_EXTREME | 6))
    np.savez_compressed(FOLDER / name, tokens=tokens(case.length), **references)


if __name__ == "__main__":
    sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
    logging.disable(logging.WARNING)
    transformers.utils.logging.disable_progress_bar()
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[2:] or CONVERSIONS:
        write_files(name, CONVERSIONS[name])
