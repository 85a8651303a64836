"""The models that qualification draws synthetic weights for, and the work that it gives them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .layers import OTHER_LAYERS, with_vocabulary

# Random attention averages its context, so after a few layers a sequence's tokens would all choose the same experts.
FAINT_ATTENTION = """\
layers:
  decoder(x, layer): |
    x = x + attention(rms_norm(x, "input_layernorm", eps), layer) * (1 / 64)
    feed_forward(x, rms_norm(x, "post_attention_layernorm", eps), layer)
"""

# A model's own weights under a slightly other activation guess many of its tokens, but not all.
DRAFT_SPEC = """\
checkpoint: .
layers:
  nearly_silu(x): x * sigmoid(1.3 * x)
  activation_named(name): nearly_silu
"""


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
    flags: str = ""  # of the build
    synthetic: bool = True  # or else a checkpoint of zeros
    tolerance: float = 0.03  # against the CPU; this is the least that a conformance case has
    has_draft: bool = False  # DRAFT_SPEC

    def spec(self) -> str:
        return "checkpoint: .\n" + "draft: draft.yaml\n" * self.has_draft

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
        return with_vocabulary(OTHER_LAYERS[self.name.removesuffix("+draft")].config, self.vocabulary)


class Routed(Model):
    """Qwen3's experts. Its `mlp_width` is one expert's."""

    def spec(self) -> str:
        return super().spec() + FAINT_ATTENTION

    def config(self) -> dict[str, Any]:
        experts = {"num_experts": self.width // 16, "num_experts_per_tok": self.width // 256 or 2}
        heads = {"num_attention_heads": self.width // 64, "head_dim": 128}
        own = {"model_type": "qwen3_moe", "moe_intermediate_size": self.mlp_width, "norm_topk_prob": True}
        return super().config() | experts | heads | own


class Batch(NamedTuple):
    """Sequences that share their steps. Each is decoded from token `prefill` on."""

    lengths: tuple[int, ...]
    prefill: int


class Bench(NamedTuple):
    """The flags of `bench`."""

    batch: int
    depth: int = 0
    prompt_tokens: int = 0
    new_tokens: int = 32
    first_depth: int = 0
    piece: int = 0
    sampling: str = ""

    def flags(self) -> list[str]:
        numbers = [f"--{key.replace('_', '-')}={n}" for key, n in self._asdict().items() if n and key != "sampling"]
        return ["--prompt-tokens=0", *numbers, *self.sampling.split()]


class Load(NamedTuple):
    """Clients that each send so many requests in turn."""

    clients: int
    rounds: int
    prompt_tokens: int
    new_tokens: int
    fields: dict[str, Any]


@dataclass(frozen=True)
class Shapes:
    comparisons: dict[str, tuple[Model, Batch]]
    divided: tuple[Model, Batch]  # for ranks
    bits: dict[str, Model]
    bits_batch: Batch
    bits_steps: tuple[tuple[int, int], ...]  # sequences, and the tokens of each
    speculating: dict[str, Model]
    speculated_tokens: int  # of each answer
    sanitized: tuple[Model, ...]
    sanitized_batch: Batch
    benchmarks: dict[str, tuple[Model, Bench]]
    headline: tuple[str, ...]  # the benchmarks that come first
    beside_cublas: dict[str, str]  # for a benchmark with `gemm: cublas`, the same without
    beside_matmul: tuple[str, ...]  # benchmarks
    beside_pytorch: tuple[Model, ...]  # in each of their benchmarks NAME/batch-*
    square: int  # the size of the matrices that give cuBLAS's rate
    loads: dict[str, tuple[Model, Load]]
    uploaded: Model
    tuned: Model
    tuned_knobs: str


def variant(model: Model, name: str, flags: str) -> Model:
    return replace(model, name=f"{model.name}-{name}", flags=f"{model.flags} {flags}")


def with_int4(model: Model) -> Model:
    return variant(model, "int4", "--quant int4-g128")


def with_cublas(model: Model) -> Model:
    return variant(model, "cublas", "--gemm cublas")


def with_draft(model: Model) -> Model:
    return replace(model, name=f"{model.name}+draft", has_draft=True)


def with_ranks(model: Model, degrees: str, mpi: bool = False) -> Model:
    name = degrees.replace("=", "-").replace(",", "-") + "-mpi" * mpi
    return variant(model, name, f"--parallel {degrees}" + " --mpi" * mpi)


def benchmarks(model: Model, *names: str) -> dict[str, tuple[Model, Bench]]:
    return {f"{model.name}/{name}": (model, BENCHES[name]) for name in names}


REFERENCE = "--precise --cpu-isa avx2"  # for a model whose logits on the CPU are one
LAYERS = Model("layers", 4096, 14336, 8192, flags=REFERENCE)
INT4_LAYERS = variant(LAYERS, "int4", "--quant int4-g128 --quant-head int8-g32")
Q4_K_LAYERS = variant(LAYERS, "q4_k", "--quant q4_k --quant-head q6_k")
NVFP4_LAYERS = variant(LAYERS, "nvfp4", "--quant nvfp4 --quant-head ingot4")
# The devices round nearly equal numbers to FP8, and where they fall apart that is by an eighth.
FP8_LAYERS = replace(
    LAYERS, name="layers-fp8", flags="--cpu-isa avx2 --quant fp8-block --activations fp8 --kv-cache fp8", tolerance=0.2
)
NINE_B = Model("bamba", 4096, 14336, 128256, layers=32, attention_layers=(9, 18, 27), context=40960)
EIGHT_B = replace(NINE_B, name="llama", attention_layers=tuple(range(32)))
THIRTY_B = Routed("qwen", 2048, 768, 151936, layers=48, attention_layers=tuple(range(48)), context=40960)
FP8_EIGHT_B = variant(EIGHT_B, "fp8", "--quant fp8-channel --activations fp8")
DENSE_LAYERS = Model("dense-layers", 4096, 14336, 8192, attention_layers=(0, 1))
ROUTED_LAYERS = Routed("routed-layers", 2048, 768, 8192, attention_layers=(0, 1))
DELTA_NET = OtherLayers("delta-net", 0, 0, 8192, flags=REFERENCE)
NARROW = Model("narrow", 1024, 2048, 1000)  # the tools slow a kernel down a hundredfold
MIXED = Batch((40, 12), 10)  # a prefill of 20 rows, then decoding of two and of one
THREE_PROGRAMS = Batch((40,) + (12,) * 9, 10)  # a prefill of 100 rows, then decoding of ten and of one
ALL_TOKENS = 1 << 20  # to prefill, so that --chunk alone divides them

BENCHES = {
    "batch-1": Bench(1, prompt_tokens=2048, new_tokens=64),
    "batch-8": Bench(8, depth=1024),
    "batch-64": Bench(64, depth=512),
    "batch-256": Bench(256, depth=128, new_tokens=16),
    "deep": Bench(1, depth=32768),
    "mixed": Bench(64, depth=256, first_depth=32768, new_tokens=16),
    "mixed-prompt": Bench(64, depth=256, first_depth=32768, piece=256, new_tokens=8),
    "top-k": Bench(64, sampling="--temperature 0.8 --top-k 40 --top-p 0.9"),
    "top-p": Bench(64, sampling="--temperature 0.8 --top-p 0.9"),
    "penalties": Bench(64, sampling="--temperature 0.8 --repetition-penalty 1.1 --logprobs 5 --mask"),
}
BATCHES = "batch-1", "batch-8", "batch-64", "batch-256"
PREFILLED = EIGHT_B, with_int4(EIGHT_B), FP8_EIGHT_B, NINE_B, THIRTY_B
PENALIZED = {"temperature": 0.8, "top_p": 0.9, "presence_penalty": 0.5, "repetition_penalty": 1.1, "logprobs": 5}

FULL = Shapes(
    comparisons={
        "batch-1": (LAYERS, Batch((32,), 1)),
        "batch-8": (LAYERS, Batch((24, 25, 26, 27, 28, 29, 30, 31), 11)),
        "batch-20": (LAYERS, Batch((8,) * 20, 3)),
        "batch-80": (LAYERS, Batch((4,) * 80, 2)),  # too many for the streaming products
        "long": (LAYERS, Batch((1100,), 1090)),
        "int4": (INT4_LAYERS, MIXED),
        "int4-long": (INT4_LAYERS, Batch((600,), 598)),
        "q4_k": (Q4_K_LAYERS, THREE_PROGRAMS),
        "nvfp4": (NVFP4_LAYERS, THREE_PROGRAMS),
        "fp8": (FP8_LAYERS, MIXED),
        "cublas": (with_cublas(LAYERS), Batch((600,) + (4,) * 10, 2)),
        **{name: (OtherLayers(name, 0, 0, 8192, flags=REFERENCE), Batch((300, 290), 286)) for name in OTHER_LAYERS},
    },
    divided=(LAYERS, Batch((90, 84, 9), 80)),  # a prefill that is reduced, then steps that are gathered and captured
    bits={
        "dense": DENSE_LAYERS,
        "dense-int4": with_int4(DENSE_LAYERS),
        "hybrid": LAYERS,
        "hybrid-int4": INT4_LAYERS,
        "hybrid-q4_k": Q4_K_LAYERS,
        "routed": ROUTED_LAYERS,
        "routed-int4": with_int4(ROUTED_LAYERS),
        "delta-net": DELTA_NET,
    },
    bits_batch=Batch((1100, 140, *(4 + i % 11 for i in range(62))), ALL_TOKENS),
    bits_steps=((2, 1), (3, 1), (9, 1), (64, 1), (1, 2), (8, 8), (2, 40)),
    speculating={
        "dense": with_draft(DENSE_LAYERS),
        "hybrid": with_draft(LAYERS),
        "delta-net": with_draft(DELTA_NET),
    },
    speculated_tokens=200,
    sanitized=(NARROW, variant(NARROW, "int4", "--quant int4-g32")),
    sanitized_batch=Batch((140, 138, 9), 137),
    benchmarks={
        **benchmarks(EIGHT_B, *BENCHES),
        **benchmarks(with_int4(EIGHT_B), *BATCHES),
        **benchmarks(FP8_EIGHT_B, *BATCHES),
        **benchmarks(NINE_B, *BATCHES, "deep"),
        **benchmarks(THIRTY_B, *BATCHES),
        **benchmarks(with_int4(NINE_B), "batch-1", "batch-64"),
        **benchmarks(with_int4(THIRTY_B), "batch-1", "batch-64"),
        **benchmarks(variant(EIGHT_B, "q4_k", "--quant q4_k"), "batch-1", "batch-64"),
        **benchmarks(variant(EIGHT_B, "nvfp4", "--quant nvfp4"), "batch-1", "batch-64"),
        **benchmarks(variant(EIGHT_B, "ingot4", "--quant ingot4"), "batch-1", "batch-64"),
        **benchmarks(with_cublas(EIGHT_B), "batch-1"),
        **benchmarks(with_cublas(NINE_B), "batch-1"),
    },
    headline=(
        *(name for model in PREFILLED for name in benchmarks(model, "batch-1", "batch-64")),
        *benchmarks(EIGHT_B, "batch-8", "batch-256", "mixed", "mixed-prompt", "top-k"),
    ),
    beside_cublas={f"{name}-cublas/batch-1": f"{name}/batch-1" for name in ("llama", "bamba")},
    beside_matmul=tuple(f"{model.name}/batch-1" for model in PREFILLED),
    beside_pytorch=(EIGHT_B, NINE_B, THIRTY_B),
    square=8192,
    loads={
        "greedy": (EIGHT_B, Load(64, 2, 512, 128, {"temperature": 0})),
        "penalties": (EIGHT_B, Load(64, 1, 512, 128, PENALIZED)),
    },
    uploaded=replace(EIGHT_B, name="stored", layers=8, attention_layers=tuple(range(8)), synthetic=False),
    tuned=replace(LAYERS, name="tuned", flags="--cpu-isa avx2"),
    tuned_knobs="tile_rows,tile_panels,blocks",
)

SMALL = Model("small", 128, 256, 200, flags=REFERENCE)
MAMBA = Model("mamba", 128, 64, 64, layers=1, attention_layers=(), context=128, flags="--cpu-isa avx2")
REHEARSAL = Shapes(
    comparisons={
        "batch-1": (SMALL, Batch((3,), 1)),
        "batch-8": (SMALL, Batch((3,) * 8, 2)),
        "long": (SMALL, Batch((70,), 68)),
    },
    divided=(
        Model("divided", 128, 128, 64, attention_layers=(0, 1), context=24, flags=REFERENCE),
        Batch((5,), 2),
    ),
    bits={"hybrid": SMALL},
    bits_batch=Batch((3, 2), ALL_TOKENS),
    bits_steps=((2, 1),),
    speculating={"hybrid": with_draft(MAMBA)},
    speculated_tokens=16,
    sanitized=(SMALL,),
    sanitized_batch=Batch((12, 3), 11),
    benchmarks={
        "small/batch-1": (SMALL, Bench(1, prompt_tokens=70, new_tokens=2)),
        "small/batch-8": (SMALL, Bench(8, new_tokens=2)),
        "small/mixed": (
            SMALL,
            Bench(2, depth=2, first_depth=70, piece=9, new_tokens=2, sampling=BENCHES["penalties"].sampling),
        ),
        "small-cublas/batch-1": (with_cublas(SMALL), Bench(1, prompt_tokens=70, new_tokens=2)),
    },
    headline=("small/batch-1",),
    beside_cublas={"small-cublas/batch-1": "small/batch-1"},
    beside_matmul=("small/batch-1",),
    beside_pytorch=(SMALL,),
    square=64,
    loads={"penalties": (SMALL, Load(2, 1, 4, 3, PENALIZED))},
    uploaded=Model("stored", 128, 64, 64, layers=1, attention_layers=(0,), context=24, synthetic=False),
    tuned=Model("tuned", 128, 64, 64, layers=1, attention_layers=(0,), context=24, flags="--cpu-isa avx2"),
    tuned_knobs="context_splits",
)
