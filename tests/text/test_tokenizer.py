"""Byte-level BPE against the `tokenizers` library, and what the build refuses."""

import copy
import json
from itertools import pairwise
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizer_tools import Compiled, as_document, build, training_lines
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Punctuation, Sequence, Split

LLAMA_3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_PATTERN = LLAMA_3_PATTERN.replace(r"\p{N}{1,3}", r"\p{N}")
QWEN_3_5_PATTERN = QWEN_PATTERN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
BLOOM_PATTERN = r" ?[^(\s|[.,!?…。，、।۔،])]+"
UPPER, LOWER, ENDING = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
GPT_OSS_PATTERN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+{ENDING}|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*{ENDING}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK_PATTERNS = [
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]


def train(pre_tokenizer, alphabet=None):
    """Merges are learned from whole lines, so that a split in the wrong place changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = no_regex()
    initial = ByteLevel.alphabet() if alphabet is None else alphabet
    tokenizer.train_from_iterator(
        training_lines(), trainers.BpeTrainer(vocab_size=2000, initial_alphabet=initial, show_progress=False)
    )
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def no_regex(*steps):
    return Sequence([*steps, ByteLevel(add_prefix_space=False, use_regex=False)])


# ---- Published tokenizers ----


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_published_tokenizer(compile_tokenizer, name):
    try:
        path = hf_hub_download(name, "tokenizer.json")
    except Exception as error:
        pytest.skip(f"cannot download the tokenizer of {name}: {error}")
    compiled = compile_tokenizer(json.loads(Path(path).read_text()))
    compiled.check_varied_text("<|endoftext|>", "<|im_start|>")
    compiled.check(Path(__file__).read_text())


@pytest.mark.parametrize(
    ("patterns", "normalizer"),
    [
        ([BLOOM_PATTERN], None),
        ([QWEN_PATTERN], normalizers.NFC()),
        ([QWEN_3_5_PATTERN], normalizers.NFC()),
        ([GPT_OSS_PATTERN], None),
        (DEEPSEEK_PATTERNS, normalizers.Sequence([])),
    ],
    ids=["bloom", "qwen", "qwen3.5", "gpt-oss", "deepseek"],
)
def test_published_shape(compile_tokenizer, patterns, normalizer):
    tokenizer = train(no_regex(*(Split(Regex(pattern), "isolated") for pattern in patterns)))
    tokenizer.normalizer = normalizer
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.add_special_tokens(["<|endoftext|>"])
    document = as_document(tokenizer)
    document["model"] |= {"continuing_subword_prefix": "", "end_of_word_suffix": ""}
    compiled = compile_tokenizer(document)
    compiled.check_varied_text(*"()|[]!?…。，、।۔،", "<|endoftext|>")
    compiled.check_stream("the")


def test_splits_after_byte_level_see_its_alphabet(compile_tokenizer):
    """As Falcon has them. There the second byte of "ò" is the digit "²"."""
    steps = [
        Punctuation("contiguous"),
        ByteLevel(add_prefix_space=False),
        Digits(),
        Split(Regex(r"\d\d|Ġ"), "isolated"),
    ]
    compile_tokenizer(as_document(train(Sequence(steps)))).check_varied_text(*"ò$+^|!?…«")


def test_which_characters_are_punctuation(compile_tokenizer):
    compiled = compile_tokenizer(as_document(train(no_regex(Punctuation("removed")))))
    compiled.check("".join(map(chr, [*range(0xD800), *range(0xE000, 0x20000)])))


# ---- Options ----


@pytest.fixture(scope="module")
def llama_3_style(ingot, tmp_path_factory):
    tokenizer = train(no_regex(Split(Regex(LLAMA_3_PATTERN), "isolated")))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    ends = [(token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>")]
    template = processors.TemplateProcessing(single="<s> $A </s> </s>", special_tokens=ends)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    document = as_document(tokenizer)
    document["model"]["ignore_merges"] = True
    del document["model"]["merges"][::3]  # leaves words that only ignore_merges finds
    return Compiled(ingot, tmp_path_factory.mktemp("llama"), document)


def test_split_pattern_with_ignore_merges_and_a_template(llama_3_style):
    llama_3_style.check_varied_text("<s>", "</s>")


def test_added_tokens_with_a_normalizer_and_a_prefix_space(compile_tokenizer):
    tokenizer = train(Sequence([Digits(individual_digits=False), ByteLevel(add_prefix_space=True)]))
    tokenizer.normalizer = normalizers.NFKC()
    tokens = [
        AddedToken("<a>", special=True),
        AddedToken("<a><b>", special=True),
        AddedToken("<left>", lstrip=True, normalized=False),
        AddedToken("<right>", rstrip=True, normalized=False),
        AddedToken("<both>", lstrip=True, rstrip=True),
        AddedToken("\n\n", normalized=False),
        AddedToken("the", single_word=True, normalized=False),  # also in the vocabulary
        AddedToken("ﬁt", normalized=True),
        AddedToken("ﬂy", normalized=False),
    ]
    tokenizer.add_tokens(tokens)
    document = as_document(tokenizer)
    document["added_tokens"][-1]["id"] += 5  # the reference renumbers it
    contents = [token.content for token in tokens]
    compile_tokenizer(document).check_varied_text(*contents, "<b>", "fit", "fly", "＜both＞", "＜a＞", "\u3000")


def test_split_behaviors(compile_tokenizer):
    steps = [
        Split(".", "removed"),
        Split("-", "merged_with_previous"),
        Split(Regex("[_,]"), "merged_with_next"),
        Split(Regex(r"\d"), "contiguous"),
        Split(Regex(r"[^é]+"), "merged_with_next", invert=True),
        Split(Regex(r"[^\t]+"), "removed", invert=True),
        Split(Regex(r"(?=b)|😀"), "merged_with_previous"),  # empty matches
    ]
    tokenizer = train(no_regex(*steps))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKD(), normalizers.NFC()])
    compile_tokenizer(as_document(tokenizer)).check_varied_text()


def test_patterns_keep_their_meaning_in_pcre2(compile_tokenizer):
    patterns = [
        r"^a|b$|s.",
        r"\s{2}|[^\S\n]t|\v",
        r"\W\w{,1}'|[\w]-",
        r"[(\u00e9|[.,]]{2,}|\p{^L}\x39|{",
        r"\p{S}|(?<=\p{Lm})'|\p{N}\P{N}",
    ]
    tokenizer = train(no_regex(*(Split(Regex(pattern), "isolated") for pattern in patterns)))
    compile_tokenizer(as_document(tokenizer)).check_varied_text("🩷", "\U0001e030", "\v", "{")


@pytest.mark.parametrize(("fuse", "form"), [(False, "NFD"), (True, "NFKD")])
def test_unknown_bytes_and_merges_written_as_lines(compile_tokenizer, fuse, form):
    document = as_document(train(ByteLevel(add_prefix_space=False), alphabet=[]))
    model = document["model"]
    model["vocab"]["<unk>"] = len(model["vocab"])
    model |= {"unk_token": "<unk>", "fuse_unk": fuse, "merges": [" ".join(pair) for pair in model["merges"]]}
    document["normalizer"] = {"type": form}
    compile_tokenizer(document).check_varied_text("\x05", "\x06")


def test_truncation_and_padding_of_an_earlier_call_do_not_apply(compile_tokenizer):
    tokenizer = train(ByteLevel())
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=4)
    compiled = compile_tokenizer(as_document(tokenizer))
    compiled.reference.no_truncation()  # as transformers does before a plain call
    compiled.reference.no_padding()
    for text in ("a", "The capital of France is Paris, and that of Italy is Rome."):
        compiled.check(text)


# ---- Long text ----


def test_a_merge_at_the_end_of_a_long_word_can_change_its_start(compile_tokenizer):
    """Each pair outranks the one before it, so the word's length decides how even its first letters pair up."""
    letters = [chr(code) for code in range(ord("!"), ord("~"))]
    pieces = [first + second for first in letters[:40] for second in letters[40:]][:700]
    merges = [list(piece) for piece in pieces] + [list(pair) for pair in pairwise(pieces)][::-1]
    vocabulary = {token: i for i, token in enumerate(letters + ["".join(merge) for merge in merges])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [tuple(merge) for merge in merges]))
    tokenizer.pre_tokenizer, tokenizer.decoder = no_regex(Split(Regex("(?:~|~ )+\n"), "removed")), decoders.ByteLevel()
    compiled = compile_tokenizer(as_document(tokenizer))
    for count in (255, 256, 257, 512, 513, 699, 700):
        compiled.check("".join(pieces[:count]))
    compiled.check("!" + "~ " * 50000 + "\n!")  # more repetitions of a group than PCRE2's compiled code has stack for


@pytest.mark.parametrize(
    "fragments", [["a"], ["a", "b", "the"], ["a", " "], [" "], [" ", "\n"], ["\u0301", "\u0323"], ["<s>", "<"]]
)
def test_long_text_takes_linear_time(llama_3_style, fragments):
    llama_3_style.check_linear_time(fragments)


# ---- Refusals ----


def test_invalid_utf8_is_an_error(llama_3_style):
    result = llama_3_style.run(b"caf\xe9 au lait")
    assert result.returncode == 1 and b"not valid UTF-8 at byte 3" in result.stderr and not result.stdout


BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False}
SMALLEST = {
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
    "pre_tokenizer": BYTE_LEVEL,
    "decoder": BYTE_LEVEL,
}

METASPACE = {"type": "Metaspace", "replacement": "▁"}
FUSE = {"type": "Fuse"}
STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}


def steps(*parts):
    return {"type": "Sequence", "pretokenizers": parts}


def decoding(*parts):
    return {"type": "Sequence", "decoders": parts}


def template(*items, ids=(0,)):
    return {"type": "TemplateProcessing", "single": items, "special_tokens": {"<s>": {"ids": ids}}}


def refusal(ingot, folder, key, value):
    document = copy.deepcopy(SMALLEST)
    part, _, option = key.rpartition(".")
    (document[part] if part else document)[option] = value
    result = build(ingot, folder, json.dumps(document))
    assert result.returncode == 1 and "tokenizer.json" in result.stderr, result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("version", "2.0", "version: only"),
        ("new_part", {}, "'new_part' is not supported"),
        ("model.type", "Unigram", "model: type 'Unigram' is not supported"),
        ("model.byte_fallback", True, "'byte_fallback' is not supported with a ByteLevel"),
        ("model.dropout", 0.1, "'dropout' is not supported"),
        ("model.end_of_word_suffix", "</w>", "'end_of_word_suffix' is not supported"),
        ("model.continuing_subword_prefix", "##", "'continuing_subword_prefix' is not supported"),
        ("model.new_option", True, "'new_option' is not supported"),
        ("model.unk_token", "<unk>", "'<unk>' is not in the vocabulary"),
        ("model.vocab", {"a": 0, "b": 0}, "'b' has the id of another token"),
        ("model.vocab", {"a": 2**31}, "the id of 'a' must be an integer from 0"),
        ("model.merges", ["a b", "b a"], "merges[1]: 'ba' is not in the vocabulary"),
        ("model.merges", ["a b c"], "merges[0]: expected two tokens"),
        ("added_tokens", [{"content": "x"}, {"content": "x"}], "'x' is listed twice"),
        ("added_tokens", [{"content": "x", "lstrip": 1}], "'lstrip' must be true or false"),
        ("normalizer", {"type": "Lowercase"}, "normalizer: type 'Lowercase' is not supported"),
        ("pre_tokenizer", {"type": "Whitespace"}, "pre_tokenizer: type 'Whitespace' is not supported"),
        ("normalizer", {"type": "Replace", "pattern": {"Regex": " +"}, "content": " "}, "Replace with a 'Regex'"),
        ("normalizer", {"type": "Replace", "pattern": {"String": ""}, "content": " "}, "that is not empty"),
        ("normalizer", {"type": "Prepend"}, "'prepend' must be a string"),
        ("pre_tokenizer", METASPACE | {"replacement": "__"}, "'replacement' must be one character"),
        ("pre_tokenizer", METASPACE | {"prepend_scheme": "last"}, "must be always, first or never"),
        ("pre_tokenizer", METASPACE | {"prepend_scheme": "first", "add_prefix_space": False}, "is false, but"),
        ("pre_tokenizer", steps(METASPACE, METASPACE | {"prepend_scheme": "first"}), "first is not supported after"),
        ("pre_tokenizer", None, "without a ByteLevel step"),
        ("pre_tokenizer", steps(BYTE_LEVEL, METASPACE), "a step after ByteLevel must be"),
        ("pre_tokenizer", steps(*[{"type": "Digits"}] * 33, BYTE_LEVEL), "more than 32 steps"),
        ("post_processor", {"type": "BertProcessing"}, "type 'BertProcessing' is not supported"),
        ("post_processor", template({"Sequence": {"id": "B"}}), "must hold Sequence A"),
        ("post_processor", template({"SpecialToken": {"id": "<s>"}}, ids=[3]), "integers from 0 to 2"),
        ("decoder", {"type": "WordPiece"}, "decoder: type 'WordPiece' is not supported"),
        ("decoder", decoding(BYTE_LEVEL, FUSE), "Fuse after ByteLevel is not supported"),
        ("decoder", decoding(FUSE, {"type": "ByteFallback"}), "ByteFallback after Fuse is not supported"),
        ("decoder", STRIP, "Strip is not supported without a Fuse"),
        ("decoder", decoding(FUSE, STRIP | {"stop": 1}), "a 'stop' other than 0"),
        ("decoder", METASPACE, "exactly one ByteLevel decoder"),
        ("decoder", None, "exactly one ByteLevel decoder"),
    ],
)
def test_refuses_by_name(ingot, tmp_path, key, value, message):
    assert message in refusal(ingot, tmp_path, key, value)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"\d{1,3}+", "'{1,3}+' is not supported"),
        (r"\h", r"'\h' is not supported"),
        (r"(a)\1", r"'\1' is not supported"),
        (r"\p{Han}", r"'\p{Han}' is not supported"),
        (r"[a-z&&[^b]]", "'&&' inside brackets"),
        (r"[\P{L}a]", r"'\P{L}' inside brackets"),
        (r"(?i:ss)", "'ss' inside (?i:)"),
        (r"(?m:.)", "'(?m' is not supported"),
        ("(" * 100, "this deep"),
        ("[a", "lacks a ']'"),
        ("a)", "a ')' too many"),
        ("[z-a]", "invalid regular expression"),
    ],
)
def test_refuses_a_pattern_that_might_match_differently(ingot, tmp_path, pattern, message):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    assert message in refusal(ingot, tmp_path, "pre_tokenizer", steps(split, BYTE_LEVEL))


def test_a_cut_off_file_is_refused_with_its_position(ingot, tmp_path):
    result = build(ingot, tmp_path, json.dumps(SMALLEST)[:40])
    assert result.returncode == 1 and "tokenizer.json:1:40: invalid JSON" in result.stderr
