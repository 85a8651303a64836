"""The models that qualification draws synthetic weights for, and the work that it gives them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .layers import OTHER_LAYERS, with_vocabulary


@dataclass(frozen=True)
class Model:
    """A Bamba, or a Llama if all its layers are attention."""

    name: str
    width: int
    mlp_width: int
    vocabulary: int
    layers: int = 2
    attention_layers: tuple[int, ...] = (1,)
    context: int = 2048
    flags: str = ""  # of the build; --precise makes the CPU a reference
    tolerance: float = 0.03  # against the CPU; this is the least that a conformance case has

    def config(self) -> dict[str, Any]:
        """Heads and states have Bamba-9B's sizes at any width, so that the same kernels are chosen."""
        llama = {
            "model_type": "llama",
            "vocab_size": self.vocabulary,
            "hidden_size": self.width,
            "intermediate_size": self.mlp_width,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.width // 128,
            "num_key_value_heads": max(1, self.width // 512),
            "max_position_embeddings": 131072,
        }
        mamba = {"mamba_n_heads": self.width // 32, "mamba_d_head": 64, "mamba_d_state": 128}
        bamba = llama | mamba | {"model_type": "bamba", "attn_layer_indices": self.attention_layers}
        return llama if len(self.attention_layers) == self.layers else bamba


class OtherLayers(Model):
    """Those of its name in layers.py, which has their sizes."""

    def config(self) -> dict[str, Any]:
        return with_vocabulary(OTHER_LAYERS[self.name].config, self.vocabulary)


class Batch(NamedTuple):
    """Sequences that share their steps. Each is decoded from token `prefill` on."""

    lengths: tuple[int, ...]
    prefill: int


class Bench(NamedTuple):
    batch: int
    depth: int
    prompt_tokens: int
    new_tokens: int


@dataclass(frozen=True)
class Shapes:
    comparisons: dict[str, tuple[Model, Batch]]
    benchmarks: dict[str, tuple[Model, Bench]]
    headline: tuple[str, ...]  # the benchmarks that come before all but one case
    sanitized: tuple[Model, ...]
    sanitized_batch: Batch
    beside_cublas: dict[str, str]  # for a benchmark with `gemm: cublas`, the same without
    beside_pytorch: tuple[str, ...]  # benchmarks
    tuned: Model
    tuned_knobs: str


LAYERS = Model("layers", 4096, 14336, 8192, flags="--precise")
INT4_LAYERS = replace(LAYERS, name="layers-int4", flags="--precise --quant int4-g128 --quant-head int8-g32")
# The devices round nearly equal numbers to FP8, and where they fall apart that is by an eighth.
FP8_LAYERS = replace(
    LAYERS, name="layers-fp8", flags="--quant fp8-block --activations fp8 --kv-cache fp8", tolerance=0.2
)
NINE_B = Model("bamba-9b", 4096, 14336, 128256, layers=32, attention_layers=(9, 18, 27), context=40960)
INT4_NINE_B = replace(NINE_B, name="bamba-9b-int4", flags="--quant int4-g128")
EIGHT_B = replace(NINE_B, name="llama-8b", attention_layers=tuple(range(32)))
INT4_EIGHT_B = replace(EIGHT_B, name="llama-8b-int4", flags="--quant int4-g128")
NARROW = Model("narrow", 1024, 2048, 1000)  # the tools slow a kernel down a hundredfold
MIXED = Batch((40, 12), 10)  # a prefill of 20 rows, then decoding of two and of one


def with_cublas(model: Model) -> Model:
    return replace(model, name=f"{model.name}-cublas", flags=f"{model.flags} --gemm cublas")


FULL = Shapes(
    comparisons={
        "batch-1": (LAYERS, Batch((32,), 1)),
        "batch-8": (LAYERS, Batch((24, 25, 26, 27, 28, 29, 30, 31), 11)),
        "batch-20": (LAYERS, Batch((8,) * 20, 3)),  # too many for the streaming product
        "long": (LAYERS, Batch((1100,), 1090)),
        "int4": (INT4_LAYERS, MIXED),
        "int4-long": (INT4_LAYERS, Batch((600,), 598)),
        "fp8": (FP8_LAYERS, MIXED),
        "cublas": (with_cublas(LAYERS), Batch((600,) + (4,) * 10, 2)),
        **{name: (OtherLayers(name, 0, 0, 8192, flags="--precise"), Batch((300, 290), 286)) for name in OTHER_LAYERS},
    },
    benchmarks={
        "batch-1": (NINE_B, Bench(1, 0, 2048, 128)),
        "batch-8": (NINE_B, Bench(8, 0, 512, 128)),
        "deep": (NINE_B, Bench(1, 32768, 512, 128)),
        "int4": (INT4_NINE_B, Bench(1, 0, 2048, 128)),
        "int4-batch-16": (INT4_NINE_B, Bench(16, 0, 64, 128)),
        "llama": (EIGHT_B, Bench(1, 0, 2048, 128)),
        "llama-deep": (EIGHT_B, Bench(1, 8192, 512, 128)),
        "llama-int4": (INT4_EIGHT_B, Bench(1, 0, 2048, 128)),
        "cublas": (with_cublas(NINE_B), Bench(1, 0, 2048, 16)),
        "llama-cublas": (with_cublas(EIGHT_B), Bench(1, 0, 2048, 16)),
    },
    headline=("batch-1", "llama"),
    sanitized=(NARROW, replace(NARROW, name="narrow-int4", flags="--quant int4-g32")),
    sanitized_batch=Batch((140, 138, 9), 137),
    beside_cublas={"cublas": "batch-1", "llama-cublas": "llama"},
    beside_pytorch=("batch-1", "llama"),
    tuned=replace(LAYERS, name="tuned", flags=""),
    tuned_knobs="tile_rows,tile_panels,blocks",
)

SMALL = Model("small", 128, 256, 200, flags="--precise")
REHEARSAL = Shapes(
    comparisons={
        "batch-1": (SMALL, Batch((3,), 1)),
        "batch-8": (SMALL, Batch((3,) * 8, 2)),
        "long": (SMALL, Batch((70,), 68)),
    },
    benchmarks={
        "batch-1": (SMALL, Bench(1, 0, 16, 2)),
        "batch-8": (SMALL, Bench(8, 0, 2, 2)),
        "deep": (SMALL, Bench(1, 70, 2, 2)),
        "cublas": (with_cublas(SMALL), Bench(1, 0, 16, 2)),
    },
    headline=("batch-1",),
    sanitized=(SMALL,),
    sanitized_batch=Batch((12, 3), 11),
    beside_cublas={"cublas": "batch-1"},
    beside_pytorch=("batch-1",),
    tuned=Model("tuned", 128, 64, 64, layers=1, attention_layers=(0,), context=24),
    tuned_knobs="tile_rows",
)
