"""Writes GGUF files with the gguf package, and draws valid blocks of every type that ingot reads."""

import gguf
import numpy as np

# Where a block has floats of 16 bits.
HALVES = {
    "Q4_0": [0], "Q4_1": [0, 2], "Q5_0": [0], "Q5_1": [0, 2], "Q8_0": [0],
    "Q2_K": [80, 82], "Q3_K": [108], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208],
    "IQ4_NL": [0], "IQ4_XS": [0], "MXFP4": [], "NVFP4": [],
}  # fmt: skip
QUANTIZED = list(HALVES)


def random_blocks(rng, name, count):
    """[count][bytes], with any bits that give finite values: scales of both signs, from subnormal to the largest."""
    blocks = rng.integers(0, 256, (count, gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]][1]), np.uint8)
    for place in HALVES[name]:
        high = blocks[:, place + 1]
        high[high & 0x7C == 0x7C] &= 0x83
    if name == "MXFP4":
        blocks[:, 0] %= 252
    if name == "NVFP4":
        blocks[:, :4] %= 0x7F
    return blocks


def dequantize(name, blocks):
    return gguf.dequantize(blocks, gguf.GGMLQuantizationType[name])


def add_blocks(writer, tensor, name, blocks):
    """`blocks` has a row of bytes for each row of the tensor."""
    writer.add_tensor(tensor, blocks, raw_dtype=gguf.GGMLQuantizationType[name])


def finish(writer):
    """Returns the paths of the parts."""
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(writer.path)
