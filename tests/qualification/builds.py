"""The executables that steps share, each built once in a part."""

import json
import math
import os
import struct
from functools import partial
from pathlib import Path

from .ranks import LACKS
from .report import Failure
from .runner import Skip, Step, Task, Use
from .shapes import DRAFT_SPEC, Model


def tokenizer(vocabulary: int) -> dict[str, object]:
    """Every token has text, so that a server streams each."""
    vocab = {"a": 0} | {f"<{i}>": i for i in range(1, vocabulary)}
    return {
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "decoder": {"type": "ByteLevel"},
    }


def write_zeros(path: Path, model: Model) -> None:
    """A Llama's checkpoint, as a sparse file."""
    width, keys = model.width, 128 * model.config()["num_key_value_heads"]
    layer = {"input_layernorm": [width], "post_attention_layernorm": [width]}
    layer |= {f"self_attn.{name}_proj": [keys if name in "kv" else width, width] for name in "qkvo"}
    layer |= {f"mlp.{name}_proj": [model.mlp_width, width] for name in ("gate", "up")}
    layer["mlp.down_proj"] = [width, model.mlp_width]
    shapes = {f"model.layers.{i}.{name}": shape for i in range(model.layers) for name, shape in layer.items()}
    shapes |= dict.fromkeys(["model.embed_tokens", "lm_head"], [model.vocabulary, width]) | {"model.norm": [width]}
    tensors, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        tensors[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(tensors).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header)
    os.truncate(path, path.stat().st_size + end)


def call_on_gpu(task: Task, *command: object) -> str:
    try:
        return task.call(*command)
    except Failure as failure:
        if "no libcublas" in task.errors:
            raise Skip("no cuBLAS") from failure
        if "the GPU needs" in task.errors:
            raise Skip("the card has no room") from failure
        if lack := next((lack for words, lack in LACKS.items() if words in task.errors), None):
            raise Skip(lack) from failure
        raise


class Builds:
    def __init__(self, ingot: Path, scratch: Path, target: str) -> None:
        self.ingot, self.scratch, self.target = ingot, scratch, target

    def build(self, name: str, source: Path, flags: list[object], task: Task) -> str:
        task.call(self.ingot, "build", source, "-o", self.scratch / name, "--target", self.target, *flags)
        task.facts.update(json.loads(task.call(self.scratch / name, "info", "--json")))
        task.call(self.ingot, "inspect", self.scratch / name, "--json", into=self.report_of(name))
        return "{layers} layers, {parameters:,} parameters".format_map(task.facts)

    def report_of(self, name: str) -> Path:
        return self.scratch / f"{name}.report.json"

    def source_and_flags(self, model: Model) -> tuple[Path, list[object]]:
        source = self.scratch / f"{model.name}.source"
        source.mkdir(exist_ok=True)
        (source / "config.json").write_text(json.dumps(model.config()))
        (source / "tokenizer.json").write_text(json.dumps(tokenizer(model.vocabulary)))
        (source / "spec.yaml").write_text(model.spec())
        if model.has_draft:
            (source / "draft.yaml").write_text(DRAFT_SPEC)
        if not model.synthetic:
            write_zeros(source / "model.safetensors", model)
        return source / "spec.yaml", [
            *["--synthetic-weights"] * model.synthetic,
            "--context",
            model.context,
            *model.flags.split(),
        ]

    def model_step(self, model: Model) -> Step:
        def build(task: Task) -> str:
            return self.build(model.name, *self.source_and_flags(model), task)

        return Step(f"build/{model.name}", 180, build, uses=Use.CORES)

    def case_step(self, case: Path) -> Step:
        """As the case's check builds it, which then finds all in the kernel cache."""
        adapters = [run["adapter"] for run in json.loads((case / "case.json").read_text())["runs"] if run["adapter"]]
        flags: list[object] = [word for name in adapters for word in ("--lora", f"{name}={case / name}")]
        build = partial(self.build, f"case-{case.name}", case / "model", flags)
        return Step(f"build/case-{case.name}", 180, build, uses=Use.CORES)
