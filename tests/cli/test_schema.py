"""The JSON Schema of specs accepts what the compiler does."""

import json
import re

import pytest
import yaml
from cli_tools import ROOT, run
from jsonschema import Draft7Validator

SCHEMA_FILE = ROOT / "docs/spec.schema.json"
SCHEMA = json.loads(SCHEMA_FILE.read_text())
MANUAL = (ROOT / "docs/specs.md").read_text()
YAML_FILES = sorted(path for folder in ["models", "examples", "tests"] for path in (ROOT / folder).rglob("*.yaml"))
SPECS = [path for path in YAML_FILES if path.name != "tuning.yaml"]


def complaints(spec):
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(spec)]


def compiler_accepts(compiler, text):
    """A GPU target counts as accepted once the compiler has gone to look for NVRTC."""
    compiler.checkpoint(max_position_embeddings=1 << 24)
    spec = compiler.write(f"checkpoint: model\n{text}\n")
    result = compiler.build(spec, target=None, env={"INGOT_NVRTC": "/nonexistent"})
    return result.status == 0 or "cannot build for sm_" in result.err


def test_it_is_a_schema_that_describes_every_key():
    Draft7Validator.check_schema(SCHEMA)
    assert [key for key, rule in SCHEMA["properties"].items() if not rule.get("description")] == []


def test_its_keys_are_the_compilers_and_the_manuals():
    table = (ROOT / "compiler/spec/spec.c").read_text().split("} keys[] = {")[1].split("};")[0]
    rows = re.findall(r"^\| (.*?) \|", MANUAL.split("## Keys")[1].split("\n## ")[0], re.MULTILINE)
    assert set(SCHEMA["properties"]) == set(re.findall(r'\{"(\w+)",', table)) == set(re.findall(r"`(\w+)`", str(rows)))


def test_its_families_are_the_shipped_ones():
    families = sorted(path.stem for path in ROOT.glob("models/*.yaml"))
    assert SCHEMA["properties"]["extends"]["anyOf"][0]["enum"] == families


@pytest.mark.parametrize("path", SPECS, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_spec_of_the_project(path):
    spec = yaml.safe_load(path.read_text())
    assert complaints({"layers": spec} if path.parent == ROOT / "models/layers" else spec) == []


def test_the_specs_of_the_manual():
    specs = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
    assert [complaints(yaml.safe_load(text)) for text in specs] == [[]] * len(specs) != []


@pytest.mark.parametrize(
    "text",
    [
        *[f"context: {size}" for size in ["4096", "32k", "32K", "32_768", "'32_768'", '"4096"', "16777216"]],
        *[f"batch: {size}" for size in ["1", "512", "'8'", "'512'"]],
        *[f"targets: {names}" for names in ["cpu", "SM_90A", "[CPU, sm_120]", "sm_80, sm_90a", "sm_103a", "[]", ""]],
        *[f"cpu_isa: {names}" for names in ["avx2", "[portable, AVX512BF16]", "avx512, amx", "all", "[]", ""]],
        *[f"narrow_f32: {name}" for name in ["bf16", "BF16", "F16"]],
        "ignore: '*.bias'\nspellings: {a: b, c: [d, ''], e: 1}",
        "harmless: my_*\nneutral:\n  logit_scale: value == 1\n  my_seed: true",
        "harmless: [a, b.c]\nneutral:",
        "ignore: [a, b]\narchitectures: Other\nmodel_type: [other]",
        "config:\ndefaults:\nlet:\nlayers:\nignore:\nspellings:",
        "config: {rms_norm_eps: '1e-5', rope_parameters: {rope_theta: 10k}}",
        "let: {eps: 0.5, qk_norm_eps: null, mlp_bias: false, heads: 1 + 1}\ncontext_limit: 4096",
        "layers:\n  window_of(layer): null\n  relu (x, floor=0): |\n    max(x, floor)",
        *[
            f"quant: {name}"
            for name in ["int4-g128", "INT8_G32", "int4-channel", "fp8-block", "mxfp4", "none", "", "{}"]
        ],
        "quant: {format: int4-g32, head: fp8-channel, keep: [layers.0.*], rules: {'*.up_proj': none}}",
        "quant: {keep: up_proj, rules: }\nactivations: Float\nkv_cache: auto",
        *[f"quant: {name}" for name in ["int3-g32", "nvfp4", "Q4_K", "q8-0", "iq4_xs", "ingot5"]],
        "tokenizer: none\ngguf:",
        "gguf: {architecture: [a, b], when: true, config: {a.b: 1}, tensors: {N.a: blk.N.b, c: null}, ignore: '[]'}",
        "quant: fp8-tensor\nactivations: fp8\nkv_cache: FP8",
        *[f"parallel: {degrees}" for degrees in ["{tensor: 2}", "{tensor: '2', pipeline: 2, experts: 1}", "{}", ""]],
        "draft: model\ndraft_quant: INT4_G32",
        "draft: none",
        "mpi: false",
        "mpi: 'False'",
        "extends: Llama",
        "extends: llama\nschedule: decoder * 2\nshared: '[]'",
        "<<: {context: 1k, batch: 2}",
        "defaults: &usual {rms_norm_eps: 1e-5}\nconfig: {<<: *usual}",
        "let: {<<: [{eps: 1}, {heads: 2}]}",
    ],
)
def test_a_form_that_people_write(compiler, text):
    assert complaints(yaml.safe_load(text)) == []
    assert compiler_accepts(compiler, text)


def test_merge_keys_that_an_editor_leaves_unresolved():
    merged = {"<<": {"a": "b"}}
    assert complaints(merged | {key: merged for key in ["config", "let", "layers", "spellings"]}) == []


@pytest.mark.parametrize(
    "text",
    [
        "contxt: 8",
        *[f"cpu_isa: {names}" for names in ["avx", "[avx2, neon]", "','", "{avx2: true}"]],
        *[f"context: {size}" for size in ["0", "'0'", "-1", "1.5", "32kb", "'1__024'", "16777217", "[8]", ""]],
        *[f"batch: {size}" for size in ["0", "513", "'513'", "1k", "many"]],
        *[f"targets: {names}" for names in ["sm90", "sm_75", "sm_80a", "[cpu, gpu]", "cpusm_80", "{cpu: 1}", "90"]],
        "narrow_f32: fp8",
        *[f"quant: {name}" for name in ["int4", "int9-g32", "int4-g0", "fp8-g128", "4", "[int4-g32]", "{bits: 4}"]],
        *[f"quant: {{{keys}}}" for keys in ["head: fp8", "keep: {a: b}", "rules: [a]", "rules: {up_proj: int4}"]],
        *[f"{key}: {value}" for key in ["activations", "kv_cache"] for value in ["int8", "true", "[fp8]", ""]],
        *[f"parallel: {degrees}" for degrees in ["2", "[tensor]", "{data: 2}", "{tensor: 0}", "{tensor: '129'}"]],
        *["quant: auto-2.5", "quant: auto-8.5", "quant: {head: auto-4}", "quant: ingot7", "quant: q3_0"],
        *[
            f"gguf: {keys}"
            for keys in ["llama", "{tensor: {}}", "{config: [a]}", "{tensors: {a: [b]}}", "{ignore: [a]}"]
        ],
        "draft: [model]",
        "draft: model\ndraft_quant: {format: int8-g32}",
        "draft: model\ndraft_quant: int8",
        "mpi: 1",
        "extends: lama",
        "extends: [llama]",
        "config: [1]",
        "defaults: none",
        "ignore: {a: b}",
        "ignore: [[a]]",
        "harmless: {a: b}",
        "neutral: [a]",
        "neutral: {a: [1]}",
        "spellings: {a: {b: c}}",
        "let:\n  f(x): x",
        "let: {eps: [1, 2]}",
        "layers: {f: x}",
        "schedule: [[decoder], decoder]",
        "schedule: 2",
        "model:",
        "shared: [[a, b]]",
        "<<: {contxt: 8}",
    ],
)
def test_a_mistake(compiler, text):
    assert complaints(yaml.safe_load(text)) != []
    assert not compiler_accepts(compiler, text)


def test_init_names_the_file_that_its_own_advice_writes(ingot, compiler):
    spec = run(ingot, "init", compiler.checkpoint(), "--target", "cpu", "--batch", "2").succeeded().out
    assert complaints(yaml.safe_load(spec)) == []
    name = re.match(r"# yaml-language-server: \$schema=(\S+)\n", spec)[1]
    assert f"ingot schema > {name}" in spec
    assert run(ingot, "schema").succeeded().out == SCHEMA_FILE.read_text()
    run(ingot, "schema", "model").failed("schema takes no SOURCE", status=2)
