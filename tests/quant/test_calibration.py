"""--quant auto-BITS. The reference is transformers' logits of the unquantized conformance cases."""

import lzma
import os
import re
from dataclasses import dataclass

import numpy as np
import pytest
from cli_tools import CASES, ROOT, Weights, add_tokenizer, copy_checkpoint, run, sections
from conformance_cases import Case
from executables import BEST_SET, Executable, cpu
from measures import mean_divergence, row_errors


@dataclass
class Built(Executable):
    path: object
    log: str

    @property
    def matrices(self):
        return sections(self.path.read_bytes())[b"matrices"]

    @property
    def is_reused(self):
        assert ("reused the calibration" in self.log) != ("fitting the layers" in self.log), self.log
        return "reused the calibration" in self.log

    @property
    def reported_divergence(self):
        return float(re.search(r"KL divergence from the unquantized model: (\S+), on 1024 tokens", self.log)[1])


class Builder:
    """Shares the tests' kernels, but has calibrations of its own."""

    def __init__(self, ingot, folder, variables):
        self.ingot, self.folder, self.count = ingot, folder, 0
        kernels = f"{os.environ['XDG_CACHE_HOME']}/ingot/kernels"
        os.makedirs(kernels, mode=0o700, exist_ok=True)
        (folder / "ingot").mkdir()
        (folder / "ingot/kernels").symlink_to(kernels)
        self.variables = variables | {"XDG_CACHE_HOME": str(folder), "INGOT_CORES": "1"}

    def __call__(self, source, *flags, target="cpu", **variables):
        self.count += 1
        path = self.folder / f"model{self.count}"
        command = self.ingot, "build", source, "-o", path, "--target", target, *flags
        return Built(path, run(*command, env=self.variables | variables).succeeded().err)

    @property
    def calibrations(self):
        return list((self.folder / "ingot/calibrations").iterdir())


@pytest.fixture
def builder(ingot, tmp_path, quick):
    return Builder(ingot, tmp_path, quick(BEST_SET, "-O1"))


def divergence(built, case):
    return mean_divergence(built.logits(cpu(), case.tokens)[-len(case.logits) :], case.logits)


def dense_spec(builder):
    spec = builder.folder / "spec.yaml"
    spec.write_text(f"checkpoint: {Case('llama').checkpoint}\nquant: {{format: auto-5, keep: [down_proj]}}")
    return spec


def stored_bits(built, checkpoint):
    """Of llama's layers but down_proj. The rest is in bf16, padded to 32 rows and 64 columns."""
    shapes = {
        name: entry["shape"] for name, entry in Weights(checkpoint).header.items() if len(entry.get("shape", [])) == 2
    }
    floats = {name: shape for name, shape in shapes.items() if "layers" not in name or "down_proj" in name}
    float_bits = sum(16 * (rows + -rows % 32) * (columns + -columns % 64) for rows, columns in floats.values())
    return (8 * len(built.matrices) - float_bits) / sum(np.prod(shapes[name]) for name in shapes.keys() - floats)


@pytest.mark.basic
def test_a_dense_model(builder):
    case, spec = Case("llama"), dense_spec(builder)
    built = builder(spec)
    assert not built.is_reused
    assert re.search(r"calibrating: \d+%, about \d+ s left: fitting", built.log)
    assert 4.8 < stored_bits(built, case.checkpoint) <= 5
    (entry,) = builder.calibrations
    whole = entry.read_bytes()
    held_out = np.frombuffer(whole[:-16][-4096:], np.int32).reshape(4, 256)  # before the checksum
    got, want = (np.concatenate(model.batch_logits(cpu(), held_out)) for model in (built, builder(case.checkpoint)))
    assert built.reported_divergence == pytest.approx(mean_divergence(got, want), rel=0.03)

    again = builder(spec)
    assert again.is_reused
    assert "calibrating" not in again.log
    assert again.path.read_bytes() == built.path.read_bytes()

    entry.write_bytes(whole[:100] + bytes([whole[100] ^ 1]) + whole[101:])
    threaded = builder(spec, INGOT_CORES="3")
    assert not threaded.is_reused
    assert threaded.path.read_bytes() == built.path.read_bytes()
    assert entry.read_bytes() == whole


FAMILIES = ["granite-hybrid-moe", "llama", "bamba", "gpt2", "phi3", "qwen3-moe", "gpt-oss", "zamba2-repeated"]
FAMILIES += ["deepseek-v3", "deepseek-v4", "gemma4-per-layer", "qwen3-next", "qwen4-exp"]


@pytest.mark.wide
@pytest.mark.exhaustive(when=lambda name: name != FAMILIES[0])
@pytest.mark.parametrize("name", FAMILIES)
def test_it_beats_plain_rounding_of_the_same_size(builder, name):
    case = Case(name)
    plain = builder(case.checkpoint, "--quant", "int4-g32")
    built = builder(case.checkpoint, "--quant", "auto-4.5")
    assert len(built.matrices) <= 1.01 * len(plain.matrices)
    assert divergence(built, case) < 0.8 * divergence(plain, case)


@pytest.mark.wide
@pytest.mark.exhaustive(when=lambda ranks: ranks > 1)
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_gpu_and_ranks_get_the_same_codes(builder, card, ranks):
    case, gpu = Case("llama"), card(INGOT_SIM_DEVICES=str(ranks))
    want = builder(dense_spec(builder)).logits(cpu(), case.tokens)
    built = builder(dense_spec(builder), "--parallel", f"tensor={ranks}", target="sm_90a")
    assert built.is_reused
    for device in cpu(), gpu:
        assert np.median(row_errors(built.logits(device, case.tokens), want)) < 0.03


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "adapter"), [("lora-scaling", "dora"), ("lora-experts", "stacked")])
def test_an_adapter_is_merged_once(builder, name, adapter):
    case, spec = Case(name, adapter), builder.folder / "spec.yaml"
    spec.write_text(f"checkpoint: {case.checkpoint}\nlora: {{adapters: {{a: {case.folder / adapter}}}, merge: true}}")
    merged, base = (builder(source, "--quant", "auto-8") for source in (spec, case.checkpoint))
    assert not base.is_reused
    assert divergence(merged, case) < 0.1 * divergence(base, case)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["gpt2-floats", "gpt-oss-floats"])
def test_a_gguf_file_of_floats(builder, name):
    stem, file = ROOT / "tests/gguf/families" / name, builder.folder / "model.gguf"
    with lzma.open(f"{stem}.gguf.xz") as packed:
        file.write_bytes(packed.read())
    stored = np.load(f"{stem}.npz")
    logits = builder(file, "--quant", "auto-8").logits(cpu(), stored["tokens"])[-len(stored["logits"]) :]
    assert np.median(row_errors(logits, stored["logits"])) < 0.1


@pytest.mark.exhaustive
def test_a_library_with_adapters(builder):
    case = Case("lora-scaling")
    assert (
        builder(
            case.checkpoint, "--quant", "auto-8", "--library", "--lora", f"a={case.folder / 'dora'}"
        ).reported_divergence
        < 0.01
    )


@pytest.mark.exhaustive
def test_an_expert_that_is_never_chosen(builder):
    case = Case("deepseek-v3")
    folder = copy_checkpoint("deepseek-v3", builder.folder / "model")
    with Weights(folder) as weights:
        for name, entry in weights.header.items():
            if name.endswith("e_score_correction_bias"):
                start, minus_64 = (
                    entry["data_offsets"][0],
                    {"F32": b"\0\0\x80\xc2", "BF16": b"\x80\xc2"}[entry["dtype"]],
                )
                weights.data[start : start + len(minus_64)] = minus_64
    want = builder(folder, "--precise").logits(cpu(), case.tokens)
    assert np.median(row_errors(builder(folder, "--quant", "auto-8").logits(cpu(), case.tokens), want)) < 0.1


@pytest.mark.exhaustive
@pytest.mark.exhaustive
def test_a_model_and_its_draft_are_each_calibrated_as_if_alone(builder):
    model, draft = Case("llama").checkpoint, Case("qwen2").checkpoint
    both = builder(model, "--quant", "auto-5", "--draft", draft, "--draft-quant", "auto-6")
    for entry in builder.calibrations:
        entry.unlink()
    alone = builder(model, "--quant", "auto-5"), builder(draft, "--quant", "auto-6", "--quant-head", "int8-g32")
    assert [both.matrices, sections(both.path.read_bytes())[b"draft.matrices"]] == [each.matrices for each in alone]


def test_a_text_and_rules(builder):
    add_tokenizer(copy_checkpoint("llama", builder.folder / "model"))
    text, spec = builder.folder / "a text.txt", builder.folder / "spec.yaml"
    spec.write_text(
        "checkpoint: model\nquant: {format: auto-5, calibrate: a text.txt, keep: [o_proj], rules: {down_proj: q8_0}}"
    )
    lines = "".join(f"{n} times {n} is {n * n}.\n" for n in range(1500))
    text.write_text(lines)
    built = builder(spec)
    assert "writing a text" not in built.log
    assert re.search(r"bf16, .*ingot.*int8-g32", built.call(cpu(), "info").stdout.decode())

    text.write_bytes(b"\xef\xbb\xbf" + lines.replace("\n", "\r\n").encode())
    assert builder(spec, "--quant-head", "int8-g32", "--kv-cache", "fp8").is_reused
    (entry,) = builder.calibrations
    os.truncate(entry, 7)
    assert builder(spec).matrices == built.matrices

    text.write_text("A few words.")
    short = builder(spec, INGOT_CACHE_MB="0")
    assert "has 12 of the 19968 tokens" in short.log
    assert "warning" not in short.log
    assert short.matrices != built.matrices
    assert builder.calibrations == [entry]


@pytest.mark.exhaustive
def test_a_rule_that_pads_the_widest_input(builder):
    """Each column becomes 16."""
    case, spec = Case("llama"), builder.folder / "spec.yaml"
    spec.write_text(f"checkpoint: {case.checkpoint}\nquant: {{format: auto-8, rules: {{down_proj: int8-g1}}}}")
    assert builder(spec, "--activations", "float").reported_divergence < 0.01


@pytest.mark.exhaustive
def test_the_report_follows_the_activations(builder):
    flags = Case("llama").checkpoint, "--quant", "auto-8", "--quant-head", "fp8-channel"
    plain, rounded = builder(*flags), builder(*flags, "--activations", "fp8")
    assert rounded.is_reused
    assert rounded.reported_divergence > plain.reported_divergence


@pytest.mark.exhaustive
def test_codes_that_cannot_be_kept(builder):
    (builder.folder / "ingot/calibrations").touch()
    assert "the next build will calibrate again" in builder(dense_spec(builder)).log


@pytest.mark.parametrize(
    "name", ["auto", "auto-", "auto-2.9", "auto-8.01", "auto-4,5", "auto-4.5.1", "auto-nan", "auto-4e0"]
)
def test_wrong_bits(compiler, name):
    compiler.build(CASES / "llama/model", "--quant", name).failed("from 3 to 8", f"'{name}'", status=2)


def test_it_is_only_for_the_layers_of_floats(compiler):
    model = CASES / "llama/model"
    compiler.build(model, "--quant-head", "auto-4").failed("'auto-4' is for the layers", status=2)
    compiler.assert_points(f"checkpoint: {model}\nquant: {{rules: {{down_proj: §auto-4}}}}", "is for the layers")
    compiler.build(model, "--quant", "int4-g32", "--calibrate", "text").failed("add --quant auto-4.5")
    compiler.assert_points(f"checkpoint: {model}\nquant: {{calibrate: §text}}", "add 'format: auto-4.5'")
    compiler.build(CASES / "awq-int4/model", "--quant", "auto-4").failed("quantized already", "auto-4")


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (None, "cannot read text"),
        (b"", "no text"),
        (b"\xef\xbb\xbf \r\n", "no text"),
        ("Text".encode("utf-16"), "not UTF-8 text, from byte 0"),
        ("Text".encode("utf-16-le"), "not UTF-8 text, from byte 1"),
        ("Café".encode("latin-1"), "not UTF-8 text, from byte 3"),
        (b"Text", "no tokenizer"),
    ],
)
def test_wrong_texts(compiler, content, phrase):
    if content is not None:
        (compiler.folder / "text").write_bytes(content)
    compiler.build(CASES / "llama/model", "--quant", "auto-5", "--calibrate", "text").failed(phrase)


def test_the_output_does_not_replace_the_text(compiler):
    model = add_tokenizer(compiler.checkpoint())
    compiler.build(model, "--quant", "auto-5", "--calibrate", compiler.output).failed("which is an input")


def test_what_needs_no_calibration_has_none(compiler, ingot):
    """The stand-in compiler makes nothing that could be loaded."""
    model, flags = CASES / "llama/model", ("--quant", "AUTO-5.5")
    for command in "check", "inspect", "init":
        result = run(
            ingot, command, model, "--target", "cpu", *flags, env=compiler.env, cwd=compiler.folder
        ).succeeded()
        assert "padded by 7%, so they may take 5.75 bits" in result.err
        assert 5.5 < float(re.search(r"standing in is a mix of (\S+) bits", result.err)[1]) <= 5.75
    assert "standing in" in compiler.build(model, *flags, "--synthetic-weights").succeeded().err
    spec = compiler.write(f"checkpoint: {model}\nquant: {{format: auto-4, calibrate: missing}}")
    assert compiler.image(spec, "--quant", "int4-g32") == compiler.image(model, "--quant", "int4-g32")
