"""What the files beside tokenizer.json state: against transformers 5, or spelled out where version 4 differs."""

import json
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from test_sentencepiece import make
from tokenizer_tools import Compiled, as_document, build
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

CONFIG, MAP, IDS = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
PLAIN, LLAMA, GPT2 = ({"tokenizer_class": f"{name}TokenizerFast"} for name in ("PreTrained", "Llama", "GPT2"))
TEXTS = ["a", " a", "a</s>b", "<s>the </s> the", "<turn>a <turn> b<x>", "a <pad> <|endoftext|>the[IMG]b"]


def byte_level(template=None):
    """Has 256 bytes, and then <|endoftext|>."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    if template:
        tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=[("<|endoftext|>", 256)])
    return tokenizer


def with_plain_token():
    tokenizer = byte_level()
    tokenizer.add_tokens([AddedToken("<turn>", normalized=False)])
    return tokenizer


def prepending():
    tokenizer = make()
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return tokenizer


def marking(scheme):
    tokenizer = make()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    return tokenizer


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


@pytest.fixture
def compile_folder(ingot, tmp_path):
    def compile_folder(tokenizer, files):
        write(tmp_path, files)
        return Compiled(ingot, tmp_path, as_document(tokenizer))

    return compile_folder


def numbered(*tokens, first=257):
    return {"added_tokens_decoder": {str(first + i): token for i, token in enumerate(tokens)}}


TURN = {"content": "<turn>", "special": True}
AS_IN_TRANSFORMERS = {
    "new tokens": (byte_level, {CONFIG: PLAIN | numbered(TURN, {"content": "<x>", "special": False})}),
    "new flags": (with_plain_token, {CONFIG: PLAIN | numbered(TURN | {"lstrip": True, "rstrip": True})}),
    "a taken id": (byte_level, {CONFIG: PLAIN | numbered(TURN, first=256)}),
    "named tokens": (
        byte_level,
        {
            CONFIG: PLAIN
            | {"pad_token": {"__type": "AddedToken", "content": "<pad>", "lstrip": True}, "eos_token": "<turn>"}
            | {"unk_token": "", "sep_token": "b", "additional_special_tokens": ["<x>"], "image_token": "[IMG]"}
        },
    ),
    "extra tokens": (with_plain_token, {CONFIG: PLAIN | {"extra_special_tokens": {"image_token": "[IMG]"}}}),
    "older files": (
        byte_level,
        {
            CONFIG: PLAIN | {"pad_token": "b"},
            MAP: {"pad_token": "<pad>"},
            IDS: {"<x>": 256, "<turn>": 257, "<pad>": 258},
        },
    ),
    "stale older files": (byte_level, {CONFIG: PLAIN | numbered(), MAP: {"pad_token": "<pad>"}, IDS: {"<x>": 257}}),
    "a prefix space": (byte_level, {CONFIG: GPT2 | {"add_prefix_space": True}}),
    "not legacy": (prepending, {CONFIG: LLAMA | {"legacy": False}}),
    "legacy": (lambda: marking("first"), {CONFIG: LLAMA | {"legacy": True}}),
    "no mark": (prepending, {CONFIG: LLAMA | {"add_prefix_space": False}}),
    "a mark": (lambda: marking("never"), {CONFIG: LLAMA | {"add_prefix_space": True, "legacy": False}}),
    "leftovers": (
        lambda: marking("first"),
        {
            CONFIG: PLAIN
            | {"legacy": True, "add_prefix_space": False, "add_bos_token": False, "do_lower_case": True}
            | {"clean_up_tokenization_spaces": True, "fix_mistral_regex": True, "split_special_tokens": False}
        },
    ),
}


@pytest.mark.parametrize("name", AS_IN_TRANSFORMERS)
def test_ids_and_text_equal_those_of_transformers(compile_folder, tmp_path, name):
    make_tokenizer, files = AS_IN_TRANSFORMERS[name]
    compiled = compile_folder(make_tokenizer(), files)
    reference = AutoTokenizer.from_pretrained(tmp_path)
    assert [compiled.ids(text) for text in TEXTS] == reference(TEXTS).input_ids
    compiled.reference = reference.backend_tokenizer
    if "mark" in name or "legacy" in name:
        compiled.check_stream("", seeds=range(8), length=2)


def test_a_token_has_the_id_that_is_stated(compile_folder):
    compiled = compile_folder(
        byte_level(), {CONFIG: {"added_tokens_decoder": {"300": {"content": "<x>"}, "257": TURN}}}
    )
    assert compiled.ids("<turn>a<x>") == [257, 64, 300]


ENDS = {"bos_token": {"__type": "AddedToken", "content": "<|endoftext|>"}, "eos_token": "<|endoftext|>"}


@pytest.mark.parametrize(
    ("template", "keys", "ids"),
    [
        (None, LLAMA | {"add_bos_token": True, "add_eos_token": False, "legacy": True}, [256, 64]),  # as DeepSeek's
        (None, PLAIN | {"add_bos_token": True, "add_eos_token": True}, [256, 64, 256]),
        (None, PLAIN | {"add_bos_token": True, "bos_token": None}, [64]),
        ("<|endoftext|> $A", LLAMA | {"add_bos_token": True}, [256, 64]),
        ("<|endoftext|> $A", LLAMA | {"add_bos_token": False, "add_eos_token": True}, [64, 256]),
        ("<|endoftext|> $A <|endoftext|>", LLAMA | {"add_eos_token": False}, [256, 64]),
    ],
)
def test_tokens_around_a_text(compile_folder, template, keys, ids):
    assert compile_folder(byte_level(template), {CONFIG: ENDS | keys}).ids("a") == ids


@pytest.mark.parametrize("model_type", ["mistral", "llama"])
def test_fix_mistral_regex(ingot, tmp_path, model_type):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    names = [*alphabet, "12", "aB", *(f"unused{i}" for i in range(100_000))]
    tokenizer = Tokenizer(models.BPE({name: i for i, name in enumerate(names)}, [("1", "2"), ("a", "B")]))
    steps = [pre_tokenizers.Split(Regex(r"\w+"), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    write(tmp_path, {CONFIG: PLAIN | {"fix_mistral_regex": True}})
    compiled = Compiled(ingot, tmp_path, as_document(tokenizer), model_type=model_type, transformers_version="4.50.0")
    ids = compiled.ids("aB 12")
    assert ids == AutoTokenizer.from_pretrained(tmp_path).encode("aB 12")
    assert len(ids) == (5 if model_type == "mistral" else 3)


def phi_3():
    tokenizer = prepending()
    tokenizer.add_special_tokens([AddedToken("<turn>", rstrip=True, normalized=False)])
    return tokenizer


def gemma():
    """Its pre-tokenizer splits nothing, since the normalizer has replaced every space."""
    tokenizer = make()
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(["<turn>"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ["\n", "\n\n", "▁▁", "▁▁▁", "<x>"]])
    return tokenizer


GEMMA = {"tokenizer_class": "GemmaTokenizer", "bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}
GEMMA |= {"sot_token": "<turn>", "model_specific_special_tokens": {"sot_token": "<turn>"}, "mask_token": "<mask>"}


@pytest.mark.parametrize(
    ("model_type", "make_tokenizer", "keys"),
    [("phi3", phi_3, LLAMA | {"legacy": False}), ("gemma3_text", gemma, GEMMA | {"pad_token": "<pad>"})],
)
def test_the_tokenizer_of_a_type_of_model(ingot, tmp_path, model_type, make_tokenizer, keys):
    write(tmp_path, {CONFIG: keys})
    compiled = Compiled(ingot, tmp_path, as_document(make_tokenizer()), model_type=model_type)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    compiled.reference = AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer
    compiled.check_varied_text("<turn>", "</s>", "<x>", "▁")
    compiled.check_stream("the", seeds=range(2))


def test_a_published_tokenizer_keeps_the_step_that_transformers_drops(ingot, tmp_path):
    try:
        paths = [
            Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", n)) for n in ("tokenizer.json", CONFIG, MAP)
        ]
    except Exception as error:
        pytest.skip(f"cannot download SmolLM2's tokenizer: {error}")
    files = {path.name: json.loads(path.read_text()) for path in paths}
    write(tmp_path, files)
    Compiled(ingot, tmp_path, files["tokenizer.json"]).check("<|im_start|>In  2024, x²<|im_end|>")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (CONFIG, [], "expected an object"),
        (CONFIG, {"split_special_tokens": True}, "'split_special_tokens', which reads special tokens as text, is not"),
        (CONFIG, {"clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": True}, "'clean_up_"),
        (CONFIG, {"legacy": "no"}, "'legacy' must be true or false"),
        (CONFIG, {"legacy": False}, "'legacy' contradicts tokenizer.json"),
        (CONFIG, PLAIN | {"add_eos_token": True}, "'add_eos_token' is true, but there is no 'eos_token'"),
        (CONFIG, {"pad_token": 0}, "pad_token: a token must be a string"),
        (CONFIG, {"extra_special_tokens": "<x>"}, "'extra_special_tokens' must be a list or an object"),
        (CONFIG, {"added_tokens_decoder": {"x": TURN}}, "added_tokens_decoder: 'x': the id must be an integer"),
        (CONFIG, numbered(TURN | {"lstrip": 1}), "added_tokens_decoder: '257': 'lstrip' must be true or false"),
        (IDS, {"<x>": 2**40}, "'<x>': the id must be an integer"),
    ],
)
def test_refuses_by_name(ingot, tmp_path, name, content, message):
    tokenizer = make()
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), prepending().normalizer])
    write(tmp_path, {name: content})
    result = build(ingot, tmp_path, tokenizer.to_str())
    assert result.returncode == 1 and f"{name}: {message}" in result.stderr, result.stderr


def test_padding_with_an_ordinary_token_leaves_it_ordinary(compile_folder):
    tokenizer = Tokenizer(models.BPE({"a": 0, "!": 1, "a!": 2}, [("a", "!")]))
    tokenizer.decoder = decoders.Fuse()
    assert compile_folder(tokenizer, {CONFIG: PLAIN | {"pad_token": "!"}}).ids("a!") == [2]
