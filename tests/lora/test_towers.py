"""Adapters that PEFT made for a multimodal model, or for its text model alone, on the executable of the text model."""

import warnings

import checkpoints
import pytest
import torch
from adapters import load_adapter, write_adapter
from cli_tools import CASES, Weights, change_json
from executables import BEST_SET, cpu
from lora_tools import everywhere, on
from measures import assert_within
from transformers import AutoModelForImageTextToText

TOKENS = list(range(3, 26))
SETTINGS = everywhere(modules_to_save=["norm1", "layer_norm1", "input_layernorm"])
BEFORE_4_52 = {"model.language_model.": "language_model.model.", "model.vision_tower.": "vision_tower."}
OTHER_NAMES = {  # as older versions of transformers, and the text model alone, call the modules
    "qwen3.5": [{"model.language_model.": "model.", "model.visual.": "visual."}],
    "ministral3": [BEFORE_4_52, {"model.language_model.": "model."}],
    "gemma3": [BEFORE_4_52],
}


def load(case):
    return AutoModelForImageTextToText.from_pretrained(CASES / case / "model", dtype=torch.float32)


def adapt(case, folder, settings):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        write_adapter(load(case), folder, settings)
        return load_adapter(load(case), folder, settings)


@pytest.mark.parametrize("case", OTHER_NAMES)
def test_the_towers_part_is_passed_over(build, tmp_path, case):
    adapter, spec = tmp_path / "adapter", tmp_path / "spec.yaml"
    with torch.no_grad():
        want = adapt(case, adapter, SETTINGS)(input_ids=torch.tensor([TOKENS])).logits[0].numpy()
    spec.write_text(f"checkpoint: {CASES / case / 'model'}\nlora: {{adapters: {{own: adapter}}}}")
    executable = build(spec, "--precise", gpus=None, sets=BEST_SET)
    assert_within(executable.logits(cpu(), TOKENS, "--adapter", "own"), want, 1e-4)

    change_json(adapter / "adapter_config.json", target_modules="all-linear")
    original = Weights(adapter / "adapter_model.safetensors").header
    for prefixes in OTHER_NAMES[case]:
        with Weights(adapter / "adapter_model.safetensors") as weights:
            weights.header = dict(original)
            for old, new in prefixes.items():
                names = [name for name in original if name.startswith(f"base_model.model.{old}")]
                assert names
                for name in names:
                    weights.rename(name, name.replace(f"base_model.model.{old}", f"base_model.model.{new}"))
        assert_within(executable.logits(cpu(), TOKENS, "--adapter", adapter), want, 1e-4)


def test_what_the_build_says_of_them(compiler, tmp_path):
    model = CASES / "qwen3.5/model"
    adapt("qwen3.5", tmp_path / "both", on("qkv", "q_proj"))
    assert "tensors for the towers have no effect" in compiler.build(model, "--lora", "a=both").succeeded().err
    compiler.build(compiler.write(f"checkpoint: {model}\nlora: {{adapters: {{a: both}}, merge: true}}")).succeeded()
    adapt("qwen3.5", tmp_path / "tower", on("qkv"))
    compiler.build(model, "--lora", "a=tower").failed("adapter a", "no tensors for the text model")


def test_so_is_a_module_that_the_model_ignores(compiler, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        write_adapter(checkpoints.load(CASES / "llama/model"), tmp_path / "adapter", everywhere())
    spec = (
        f"checkpoint: {CASES / 'llama/model'}\nconfig: {{num_hidden_layers: 1}}\nlora: {{adapters: {{a: adapter}}}}\n"
    )
    compiler.build(compiler.write(spec + "ignore: model.layers.1.*")).failed("adapter a", "no 'model.layers.1.")
    compiler.build(
        compiler.write(spec + 'schedule: ignoring(["model.layers.1"], decoder * config.num_hidden_layers)')
    ).succeeded()
