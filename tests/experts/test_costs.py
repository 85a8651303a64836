"""What `inspect` says of launches, bytes and caches in models with experts."""

import json
import re

import pytest
from cli_tools import CASES, ROOT, run


@pytest.fixture
def cpu_of(compiler):
    def report(case, *flags, **changes):
        config = compiler.checkpoint(case, **changes) / "config.json"
        done = run(compiler.ingot, "inspect", config, "--synthetic-weights", "--target", "cpu", "--json", *flags)
        return json.loads(done.succeeded().out)["devices"][0]

    return report


@pytest.mark.parametrize(("case", "key"), [("mixtral", "num_local_experts"), ("deepseek-v4", "n_routed_experts")])
def test_launches_do_not_grow_with_the_experts(cpu_of, case, key):
    few, many = (cpu_of(case, **{key: experts})["programs"][0]["launches"] for experts in (4, 64))
    assert [launch["kernel"] for launch in few] == [launch["kernel"] for launch in many]


@pytest.mark.parametrize("experts", [4, 64])
def test_a_gpu_takes_two_products_for_any_number_of_experts(compiler, quick, simulator, experts):
    model = f'x = embedding("embed", {experts}, {experts})\n  gated_experts(x, "mlp", route(x, 4), {experts}, 32, silu)'
    compiler.write("{}", "config.json")
    spec, nvrtc = compiler.write(f"checkpoint: config.json\nmodel: |\n  {model}"), quick()
    del nvrtc["CC"]
    compiler.build(spec, "--synthetic-weights", "--emit", "kept", target="sm_90a", env=nvrtc).succeeded()
    tiled = ["sort", "product", "product", "rows"]  # the last adds up a token's experts
    for program, experts_launches in ("decode", ["product", "product"]), ("batch", tiled), ("prefill", tiled):
        plan = (compiler.folder / f"kept/cuda-{program}.plan").read_text()
        assert re.findall(r"^launch \d+: (\w+)", plan, re.M) == ["rows", "rows", *experts_launches]


def test_a_decoded_token_reads_only_its_experts(cpu_of):
    sizes = dict(moe_intermediate_size=512, hidden_size=256)
    one_expert = 3 * 2 * 512 * 256

    def total(experts, top):
        device = cpu_of("deepseek-v4", n_routed_experts=experts, num_experts_per_tok=top, **sizes)
        (step,) = (step for step in device["steps"] if step["name"] == "decode")
        return sum(kernel["bytes"] for kernel in step["kernels"]) / one_expert / 3  # a layer

    assert total(64, 2) - total(4, 2) == pytest.approx(0, abs=0.05)  # the router grows
    assert total(64, 5) - total(64, 2) == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize(("flags", "entry_bytes"), [([], 2 * (512 + 64)), (["--kv-cache", "fp8"], 512 + 64 + 4)])
def test_the_latent_cache_holds_only_the_latent_and_its_rope_part(cpu_of, flags, entry_bytes):
    assert cpu_of("deepseek-v3-wide", *flags)["memory"]["cache_bytes_per_token"] == entry_bytes


def test_the_text_report_has_the_new_kernels(ingot):
    text = run(ingot, "inspect", CASES / "deepseek-v4/model", "--target", "cpu").succeeded().out
    assert {"pool", "index", "latent", "gate_up_proj"} <= set(re.findall(r"\bk\d+_(\w+)", text))
    assert {"route", "balance"} <= set(" ".join(re.findall(r"fuses +(.*)", text)).split())
    assert not re.search(r"\b(nan|inf)\b|\(null\)", text)


def test_no_family_is_named_in_the_code():
    names = re.compile(r"mixtral|qwen|granite|gpt.?oss|deepseek", re.I)
    strings_or_comments = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|(//[^\n]*|/\*.*?\*/)""", re.S)
    paths = [path for folder in ("compiler", "runtime", "templates") for path in (ROOT / folder).rglob("*.*")]
    assert len(paths) > 100
    for path in paths:
        code = strings_or_comments.sub(lambda found: "" if found[1] else found[0], path.read_text())
        assert not names.findall(f"{path.relative_to(ROOT)} {code}"), path
