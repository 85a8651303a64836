"""`chat` generates what transformers does under the same generation_config.json."""

import json
import shutil

import pytest
import torch
from cli_tools import ROOT, run
from executables import BEST_SET
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

TALES = ROOT / "examples/tales"
PROMPT = "Once upon a time there"
TOKENIZER = AutoTokenizer.from_pretrained(TALES)


def ids(text):
    return TOKENIZER(text, add_special_tokens=False).input_ids


# Each key of a set changes the text.
SETTINGS = [
    dict(max_new_tokens=40, repetition_penalty=1.5, begin_suppress_tokens=ids(" was"), suppress_tokens=ids(",")),
    dict(max_length=50, no_repeat_ngram_size=2, bad_words_ids=[ids(" was a")], sequence_bias=[[ids(" the king"), 9.0]]),
    dict(min_new_tokens=8, eos_token_id=[0, *ids(" a the")]),
    dict(min_length=12, eos_token_id=[0, *ids(" a the")]),
    dict(no_repeat_ngram_size=1, max_new_tokens=40),
]


@pytest.fixture(scope="module")
def reference():
    model = AutoModelForCausalLM.from_pretrained(TALES, dtype=torch.float32)

    def generate(settings):
        prompt = torch.tensor([ids(PROMPT)])
        config = GenerationConfig(**{"eos_token_id": 0, "pad_token_id": 0, "max_length": 30} | settings)
        answer = model.generate(prompt, config, attention_mask=torch.ones_like(prompt))[0, prompt.shape[1] :]
        answer = [token for token in answer.tolist() if token not in settings.get("eos_token_id", [])]
        return TOKENIZER.decode(answer, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    return generate


def write_checkpoint(folder, settings, name="generation_config.json"):
    """The settings go into config.json of a checkpoint from before there was a file for them."""
    shutil.copytree(TALES, folder, ignore=shutil.ignore_patterns("generation_config.json"))
    others = json.loads((folder / name).read_text()) if name == "config.json" else {}
    (folder / name).write_text(json.dumps(others | settings))
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    return folder


def chat(build, source, *flags):
    return run(build(source, "--precise", sets=BEST_SET).path, "chat", *flags, text=PROMPT).succeeded().out[:-1]


@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: next(iter(settings)))
def test_the_text_is_that_of_transformers(build, reference, tmp_path, settings):
    expected = reference(settings)
    name = "config.json" if "min_length" in settings else "generation_config.json"
    assert chat(build, write_checkpoint(tmp_path / "tales", settings, name)) == expected
    for key in settings:
        assert reference({other: value for other, value in settings.items() if other != key}) != expected, key


def test_sampling_and_stops_are_defaults_that_a_spec_and_flags_override(build, reference, tmp_path):
    settings = dict(do_sample=True, temperature=2.0, min_p=0.3, stop_strings=["."], max_new_tokens=200, num_beams=4)
    write_checkpoint(tmp_path / "tales", settings)
    spec = tmp_path / "spec.yaml"
    spec.write_text("checkpoint: tales\nconfig: {num_beams: null, temperature: 1.5}")
    flags = ["--seed", "3", "--temperature", "1.5", "--min-p", "0.3"]
    drawn = run(build(spec, "--precise", sets=BEST_SET).path, PROMPT, *flags).succeeded().out
    assert chat(build, spec, "--seed", "3") == drawn[: drawn.index(".")]
    assert chat(build, spec, "--seed", "3", "--min-p", "0") != drawn[: drawn.index(".")]
    plain = chat(build, spec, "--temperature", "0", "--max-tokens", "5", "--repetition-penalty", "1.3")
    assert plain == reference(dict(max_new_tokens=5, repetition_penalty=1.3))


@pytest.mark.parametrize(
    "key, value, phrase",
    [
        ("num_beams", 4, "is not supported"),
        ("typical_p", 0.9, "is not supported"),
        ("eta_cutoff", 0.001, "is not supported"),
        ("forced_eos_token_id", 0, "is not supported"),
        ("guidance_scale", 1.5, "is not supported"),
        ("watermarking_config", {"bias": 2}, "is not supported"),
        ("min_p", 2, "must be a number from 0 to 1"),
        ("bad_words_ids", [["the"]], "must hold token ids"),
        ("sequence_bias", [[1]], "must be a list of"),
        ("stop_strings", [""], "must be at most 16 strings"),
    ],
)
def test_what_is_not_applied_is_refused_by_name(ingot, tmp_path, key, value, phrase):
    folder = write_checkpoint(tmp_path / "tales", {key: value, "do_sample": True})
    run(ingot, "check", folder, "--target", "cpu").failed(f"generation_config.json: {key} {phrase}")


def test_every_key_of_transformers_is_known_and_any_other_is_reported(ingot, tmp_path):
    saved = dict.fromkeys(GenerationConfig().to_dict(), []) | GenerationConfig._get_default_generation_params()
    saved |= dict.fromkeys(["max_new_tokens", "min_new_tokens", "min_p"], 1) | dict(
        mirostat=2, typical_p=0.9, unset=None
    )
    folder = write_checkpoint(tmp_path / "tales", saved)
    (warning,) = run(ingot, "check", folder, "--target", "cpu").succeeded().err.splitlines()
    assert "'mirostat'" in warning
