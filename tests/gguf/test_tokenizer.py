"""Tokenizers, written to GGUF as llama.cpp's converter writes them, against the `tokenizers` library."""

import functools
import json
import random
import subprocess

import gguf
import numpy as np
import pytest
from cli_tools import ROOT, change_json, run
from gguf import TokenType
from gguf_tools import finish
from test_source import Llama, add_adapter
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Punctuation, Sequence, Split

FRAGMENTS = [
    *"aabstAB'1290.,-_/$(!| \n\r\t²é中の가😀ò。，\u0301\u0323\u00a0",
    *["  ", "the", " the", "'ll", "'S", "e\u0301", "12", "000", "\n\n", "हिन्दी", "Ωμ"],
]
UNMERGED = "zq"  # a token that no merges give, so only `ignore_merges` finds it


def varied_texts(*extra_fragments):
    rng = random.Random(1)
    fragments = FRAGMENTS + list(extra_fragments)
    return ["", " ", UNMERGED, *("".join(rng.choices(fragments, k=count)) for count in [4] * 50 + [5000])]


def train(tokenizer, **options):
    """Merges are learned from whole lines, so that a split in the wrong place changes the ids."""
    rng = random.Random(0)
    lines = ["".join(rng.choices(FRAGMENTS, k=8)) for _ in range(3000)]
    tokenizer.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=2000, show_progress=False, **options))
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [tuple(pair) for pair in model["merges"]]


def numbered(tokens):
    return {token: index for index, token in enumerate(tokens)}


def add_around(tokenizer, before=(), after=()):
    specials = [(token, tokenizer.token_to_id(token)) for token in (*before, *after)]
    tokenizer.post_processor = processors.TemplateProcessing([*before, "$A", *after], special_tokens=specials)


# ---- Files ----


def whole(keys):
    """A key without a dot is under tokenizer.ggml. None leaves one out."""
    return {key if "." in key else f"tokenizer.ggml.{key}": value for key, value in keys.items() if value is not None}


def write(path, keys, architecture="llama"):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in whole(keys).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    return finish(writer)[0]


def converted(tokenizer, padding=3):
    """The tokens and their types."""
    added, size = tokenizer.get_added_tokens_decoder(), tokenizer.get_vocab_size()
    tokens, types = [], []
    for index in range(size):
        token = tokenizer.id_to_token(index)
        if index not in added:
            kind = TokenType.BYTE if token.startswith("<0x") else TokenType.NORMAL
        else:
            kind = TokenType.CONTROL if added[index].special else TokenType.USER_DEFINED
        tokens.append(token.replace("▁", " ") if kind == TokenType.USER_DEFINED else token)
        types.append(int(kind))
    tokens += [f"[PAD{index}]" for index in range(size, size + padding)]
    return {"tokens": tokens, "token_type": types + [int(TokenType.UNUSED)] * padding}


@pytest.fixture
def drive(build_folder, tmp_path):
    def call(keys, requests=(), *arguments, **options):
        command = [build_folder / "tests/tokenizer_driver", write(tmp_path / "m.gguf", keys, **options), *arguments]
        return subprocess.run(command, input=json.dumps(requests), capture_output=True, text=True)

    return call


@pytest.fixture
def read(drive):
    def call(*arguments, **options):
        result = drive(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return call


@pytest.fixture
def compare(read):
    """Encodes varied text, and decodes every id, padding included."""

    def call(reference, keys, *arguments, fragments=(), **options):
        added = [token.content for token in reference.get_added_tokens_decoder().values()]
        texts = varied_texts(*(token for token in added if "▁" not in token), keys["tokens"][-1], *fragments)
        ids = [reference.encode(text).ids for text in texts]
        lists = [*ids, list(range(len(keys["tokens"])))]
        answers = read(keys, texts + lists, *arguments, **options)["answers"]
        assert answers == ids + [reference.decode(each) for each in lists]

    return call


# ---- Byte-level BPE ----


def splits(*steps):
    steps = [Split(Regex(step), "isolated") if isinstance(step, str) else step for step in steps]
    return Sequence([*steps, ByteLevel(add_prefix_space=False, use_regex=False)])


ENDING, SPACES = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD, SYMBOLS = r"[^\r\n\p{L}\p{N}]?", r" ?[^\s\p{L}\p{N}]+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
BLOOM, CJK = r" ?[^(\s|[.,!?…。，、।۔،])]+", "[一-龥ࠀ-一가-퟿]+"


def cl100k(digits=r"\p{N}{1,3}", letters=r"\p{L}+", symbols=SYMBOLS + r"[\r\n]*"):
    return "|".join([ENDING, LEAD + letters, digits, symbols, SPACES])


def o200k(digits, ending):
    words = [f"{LEAD}{UPPER}*{LOWER}+{ending}", f"{LEAD}{UPPER}+{LOWER}*{ending}"]
    return "|".join([*words, digits, SYMBOLS + r"[\r\n/]*", SPACES])


GPT_2, DIGIT = ByteLevel(add_prefix_space=False), Digits(individual_digits=True)
LLAMA_3, QWEN = splits(cl100k()), splits(cl100k(r"\p{N}"))
QWEN_3_5 = splits(cl100k(r"\p{N}", r"[\p{L}\p{M}]+", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"))
GPT_4O, TEKKEN = splits(o200k(r"\p{N}{1,3}", ENDING + "?")), splits(o200k(r"\p{N}", ""))
FALCON = Sequence([Punctuation("contiguous"), GPT_2, Digits(), Split(Regex("[0-9][0-9][0-9]"), "isolated")])
DEEPSEEK_LLM = splits("[\r\n]", r"\s?[\p{Lu}\p{Ll}\p{Lt}]+", r"\s?[!-/:-~！-／：-～‘-‟　-。]+", r"\s+$", CJK, DIGIT)
DEEPSEEK_V3 = splits(
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
)
ORIGINALS = {
    name: (pre_tokenizer, options.split())
    for names, pre_tokenizer, options in [
        ("gpt-2 a.x-4.0 gigachat granite-docling mellum phi-2 trillion", GPT_2, ""),
        ("mpt olmo", GPT_2, "nfc"),
        ("starcoder codeshell mellum2 minerva-7b refact smollm", Sequence([DIGIT, GPT_2]), ""),
        ("command-r", Sequence([DIGIT, GPT_2]), "nfc bos"),
        ("falcon", FALCON, ""),
        ("bloom gpt3-finnish poro-chat", splits(BLOOM), ""),
        ("viking", splits(BLOOM, DIGIT), ""),
        ("dbrx", LLAMA_3, ""),
        ("chatglm-bpe glm4 glm5 smaug-bpe", LLAMA_3, "ignore_merges"),
        ("llama-bpe falcon-h1 falcon3 lfm2 llama-v3 llama3 midm-2.0", LLAMA_3, "ignore_merges bos"),
        ("minicpm5", splits(r"\p{N}{1,3}", cl100k(r"\p{N}+")), "ignore_merges"),
        ("stablelm2 kormo megrez", QWEN, ""),
        ("qwen2 f2llmv2", QWEN, "nfc"),
        ("deepseek-r1-qwen", QWEN, "nfc bos"),
        ("qwen35", QWEN_3_5, "nfc"),
        ("seed-coder", splits(cl100k(r"\p{N}", symbols=r" ?[^\s\p{L}\p{N}\r\n]+")), ""),
        ("superbpe", splits(Digits(), r"(?=(\d{3})+(?!\d))"), ""),
        ("gpt-4o", GPT_4O, "ignore_merges"),
        ("kanana2", GPT_4O, ""),
        ("llama4", GPT_4O, "ignore_merges bos"),
        ("pixtral", TEKKEN, "ignore_merges"),
        ("tekken", TEKKEN, "ignore_merges bos"),
        ("deepseek-coder", splits("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", CJK, DIGIT), "bos"),
        ("deepseek-llm", DEEPSEEK_LLM, "bos"),
        ("joyai-llm", DEEPSEEK_V3, ""),
        ("deepseek-v3", DEEPSEEK_V3, "bos"),
    ]
    for name in names.split()
}


@functools.cache
def byte_level_vocabulary():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = splits()
    tokens, merges = train(tokenizer, initial_alphabet=ByteLevel.alphabet())
    return [*tokens, UNMERGED], merges


def byte_level(name="gpt-2", special=("<s>", "</s>")):
    """The original, and its keys."""
    pre_tokenizer, options = ORIGINALS[name]
    tokens, merges = byte_level_vocabulary()
    tokenizer = Tokenizer(models.BPE(numbered(tokens), merges, ignore_merges="ignore_merges" in options))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer, decoders.ByteLevel()
    tokenizer.normalizer = normalizers.NFC() if "nfc" in options else None
    tokenizer.add_special_tokens(list(special))
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ["<think>", "     "]])
    add_around(tokenizer, special[:1] if "bos" in options else ())
    keys = {"model": "gpt2", "pre": name, "merges": [" ".join(pair) for pair in merges]}
    return tokenizer, keys | converted(tokenizer) | {"bos_token_id": len(tokens), "eos_token_id": len(tokens) + 1}


def test_every_pre_tokenizer_has_a_case():
    known = json.loads((ROOT / "models/common/pre-tokenizers.json").read_text())["pre_tokenizers"]
    assert set(known) == {*ORIGINALS, "gemma4", "granite-embed-multi-311m"}


@pytest.mark.parametrize("name", ORIGINALS)
def test_pre_tokenizer(compare, name):
    compare(*byte_level(name))


@pytest.mark.parametrize("stated", [None, "default", "new", "gpt-2"])
def test_the_user_names_the_pre_tokenizer(compare, stated):
    tokenizer, keys = byte_level("qwen2")
    compare(tokenizer, keys | {"pre": stated}, "qwen2")


@pytest.mark.parametrize(("name", "bos", "eos"), [("llama-bpe", False, True), ("gpt-2", True, False)])
def test_flags_override_what_is_added(compare, name, bos, eos):
    tokenizer, keys = byte_level(name)
    add_around(tokenizer, ["<s>"] * bos, ["</s>"] * eos)
    compare(tokenizer, keys | {"add_bos_token": bos, "add_eos_token": eos})


@pytest.mark.parametrize("kind", [TokenType.USER_DEFINED, TokenType.UNKNOWN])
def test_padding_of_older_converters(compare, kind):
    tokenizer, keys = byte_level()
    keys["token_type"][-1] = int(kind)
    compare(tokenizer, keys)


def test_a_role_makes_only_a_marker_special(compare, read):
    tokenizer, keys = byte_level()
    keys["token_type"][keys["eos_token_id"]] = int(TokenType.NORMAL)
    keys |= {"bos_token_id": tokenizer.token_to_id("a"), "padding_token_id": tokenizer.token_to_id("!")}
    compare(tokenizer, keys)
    assert read(keys)["tokens"] == {"eos_token": "</s>"}


# ---- SentencePiece-style BPE ----

SPECIAL = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
RUNS = ["▁" * length for length in range(2, 6)]


@functools.cache
def pieces_and_scores():
    """As in Llama 2: the scores fall with the ids, but runs of spaces have the lowest."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    learned = [piece for piece in train(tokenizer)[0] if "▁▁" not in piece and "😀" not in piece]
    pieces = RUNS + sorted(learned, key=lambda piece: len(piece) == 1)
    return {piece: -1e9 if piece in RUNS else -float(index) for index, piece in enumerate(pieces)}


def sentencepiece(prefix=True, scores=None, special=(), added=()):
    scores = scores or pieces_and_scores()
    cuts = [(piece[:cut], piece[cut:]) for piece in scores for cut in range(1, len(piece))]
    merges = [pair for pair in cuts if pair[0] in scores and pair[1] in scores]
    merges.sort(key=lambda pair: (scores["".join(pair)], len(pair[0]), len(pair[1])), reverse=True)
    vocabulary = numbered([*SPECIAL, *BYTES, *scores])
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁")] * prefix + [normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * prefix)
    tokenizer.add_special_tokens([*SPECIAL, *special])
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in added])
    add_around(tokenizer, ["<s>"])
    keys = {"model": "llama", "pre": "default", "bos_token_id": 1, "eos_token_id": 2} | converted(tokenizer)
    keys["token_type"][0] = int(TokenType.UNKNOWN)
    keys["scores"] = [scores.get(token, -1000.0) for token in keys["tokens"]]
    return tokenizer, keys, [" ".join(pair) for pair in merges]


def test_llama(compare):
    tokenizer, keys, _ = sentencepiece(special=["<|im_end|>"], added=["<think>"])
    compare(tokenizer, keys)
    compare(tokenizer, keys | {"pre": None, "bos_token_id": None, "eos_token_id": None})


def test_scores_rank_the_merges_as_in_sentencepiece(read):
    pieces = list(pieces_and_scores())
    scores = dict(zip(pieces, map(float, random.Random(3).sample(range(-len(pieces), 0), len(pieces))), strict=True))
    tokenizer, keys, _ = sentencepiece(scores=scores)

    def encode(text):
        parts = list("▁" + text.replace(" ", "▁"))
        while pairs := [i for i in range(len(parts) - 1) if parts[i] + parts[i + 1] in scores]:
            best = max(pairs, key=lambda i: scores[parts[i] + parts[i + 1]])
            parts[best : best + 2] = [parts[best] + parts[best + 1]]
        return [1, *map(tokenizer.token_to_id, parts)]

    texts = [text for text in varied_texts()[3:-1] if "😀" not in text]
    assert read(keys, texts)["answers"] == [encode(text) for text in texts]


def test_without_scores_the_ids_rank_the_merges(compare, drive):
    tokenizer, keys, _ = sentencepiece()
    keys["scores"] = [-1000.0] * len(keys["tokens"])
    compare(tokenizer, keys)
    assert "they merge in the order of their ids" in drive(keys).stderr


def test_without_byte_tokens_a_character_is_unknown(read):
    keys = {"model": "llama", "tokens": ["a", "<unk>", "▁"], "token_type": [1, 2, 1], "scores": [-1.0, 0.0, -2.0]}
    assert read(keys, ["aéèa"])["answers"] == [[2, 0, 1, 0]]


def test_turn_markers_that_the_converter_took_for_text(compare, read):
    """It does so with SentencePiece's user-defined pieces, unless tokenizer_config.json lists them too."""
    markers = ["<start_of_turn>", "<end_of_turn>"]
    tokenizer, keys, _ = sentencepiece(prefix=False, special=markers)
    ids = [tokenizer.token_to_id(marker) for marker in markers]
    for index in ids:
        keys["token_type"][index] = int(TokenType.NORMAL)
    keys |= {"add_space_prefix": False, "tokenizer.chat_template": "".join(markers)}
    compare(tokenizer, keys)
    assert read(keys)["generation"]["eos_token_id"] == [2, ids[1]]


def test_gemma_3_has_user_defined_runs_of_spaces(compare):
    tokenizer, keys, _ = sentencepiece(False, pieces_and_scores() | dict.fromkeys(RUNS, 0.0), added=RUNS)
    assert "  " in keys["tokens"]
    compare(tokenizer, keys | {"add_space_prefix": False}, fragments=["a▁▁▁b", " " * 7])


@pytest.mark.parametrize(("model", "pre"), [("gemma4", None), ("gpt2", "granite-embed-multi-311m")])
def test_gemma_4_has_merges(compare, model, pre):
    tokenizer, keys, merges = sentencepiece(prefix=False, special=["<|turn>"], added=["<|channel>"])
    compare(tokenizer, keys | {"model": model, "pre": pre, "merges": merges, "scores": [-1000.0] * len(keys["tokens"])})


@pytest.mark.parametrize("architecture", ["phi3", "llama"])
def test_phi_3_drops_white_space_after_its_markers(compare, architecture):
    markers = [AddedToken(token, rstrip=architecture == "phi3", special=True) for token in ["</s>", "<|end|>"]]
    tokenizer, keys, _ = sentencepiece(special=[*markers, "<|endoftext|>"])
    compare(tokenizer, keys, architecture=architecture)


# ---- Generation ----


@pytest.mark.parametrize(
    ("name", "ends", "others", "template"),
    [
        ("smollm", "<|im_end|>", "<|im_start|> <|endoftext|>", "<|im_start|><|im_end|>"),
        ("smollm", "<|endoftext|> <|im_end|>", "<|im_start|>", None),
        ("qwen2", "<|im_end|> <|endoftext|>", "<|im_start|> <|fim_pad|>", "<|im_end|>"),
        ("llama-bpe", "<|eot_id|> <|end_of_text|> <|eom_id|>", "<|start_header_id|> <|im_end|>", "<|eot_id|>"),
        ("gpt-4o", "<|endoftext|> <|end|>", "<|user|>", "<|user|><|end|>"),
        ("gpt-4o", "<|return|> <|endoftext|> <|call|>", "<|end|>", "<|end|><|call|><|return|>"),
        ("pixtral", "<|im_end|> </s>", "<s>", "<|im_end|>"),
        ("llama", "<eos> <end_of_turn>", "<start_of_turn>", "<start_of_turn><end_of_turn>"),
        ("gemma4", "<eos> <turn|> <|tool_response>", "</s> <|turn>", "<turn|><|tool_response>"),
    ],
)
def test_end_tokens_are_those_of_the_original(read, name, ends, others, template):
    """The converter keeps the first. `<|eot|>` is an ordinary token here."""
    tokens = [*ends.split(), *others.split(), "<|eot|>", "a"]
    keys = {"model": name} if name in ("llama", "gemma4") else {"model": "gpt2", "pre": name}
    keys |= {
        "tokens": tokens,
        "token_type": [3] * (len(tokens) - 2) + [1, 1],
        "merges": ["#version"],
        "eos_token_id": 0,
    }
    found = read(keys | {"tokenizer.chat_template": template})["generation"]["eos_token_id"]
    assert sorted(found) == list(range(len(ends.split())))


@pytest.mark.parametrize("model", ["none", "no_vocab", None])
def test_stated_ends_and_sampling_need_no_tokenizer(read, model):
    sampling = {"temp": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0.25, "penalty_repeat": 1.125, "mirostat": 0}
    keys = {"model": model, "eos_token_id": 7, "eot_token_id": 9, "eom_token_id": 7, "suppress_tokens": [3, 4]}
    assert read(keys | {f"general.sampling.{key}": value for key, value in sampling.items()}) == {
        "answers": None,
        "tokens": {},
        "generation": {"eos_token_id": [7, 9], "suppress_tokens": [3, 4], "temperature": 0.6, "top_k": 20}
        | {"top_p": 0.95, "min_p": 0.25, "repetition_penalty": 1.125},
    }


# ---- Refusals ----

SMALL = {"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "b", "ab"], "token_type": [1, 1, 1], "merges": ["a b"]}
SCORED = {"model": "llama", "merges": None, "scores": [-1.0, -2.0, 0.0]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "bert"}, "tokenizer.ggml.model: the tokenizer 'bert' is not supported"),
        ({"model": "t5\n\x1b"}, "the tokenizer 't5__' is not supported"),
        ({"model": 2}, "tokenizer.ggml.model: expected a string"),
        ({"model": None}, "tokenizer.ggml.model: is missing"),
        ({"pre": "kimi-k2"}, "tokenizer.ggml.pre: the pre-tokenizer 'kimi-k2' is not supported"),
        ({"pre": None}, "the file names no pre-tokenizer; in a spec, 'pre_tokenizer: NAME'"),
        ({"pre": "default"}, "the file names no pre-tokenizer"),
        ({"pre": "gpt-2\0x"}, "tokenizer.ggml.pre: expected a string"),
        ({"tokens": None}, "tokenizer.ggml.tokens: is missing or empty"),
        ({"tokens": "ab"}, "tokenizer.ggml.tokens: expected an array"),
        ({"tokens": [1, 2, 3]}, "tokenizer.ggml.tokens: element 0 is not a string"),
        ({"tokens": [b"a", b"\xff", b"ab"]}, "element 1 is not a string of UTF-8"),
        ({"tokens": ["a", "b", "a\0"]}, "element 2 is not a string of UTF-8 without U+0000"),
        ({"tokens": ["a", "b", "a"]}, "tokens 0 and 2 are both 'a'"),
        ({"token_type": [1, 1]}, "tokenizer.ggml.token_type: has 2 elements for 3 tokens"),
        ({"token_type": [1, 7, 1]}, "token_type: element 1 is not an integer from 1 to 6"),
        ({"token_type": ["1", "1", "1"]}, "token_type: element 0 is not an integer"),
        ({"token_type": 1}, "token_type: expected an array"),
        ({"merges": None}, "tokenizer.ggml.merges: is missing"),
        ({"merges": "a b"}, "tokenizer.ggml.merges: expected an array"),
        ({"merges": [["a", "b"]]}, "tokenizer.ggml.merges: element 0 is not a string"),
        ({"merges": ["ab"]}, "merges[0]: expected two tokens"),
        ({"merges": ["a b", "a c"]}, "merges[1]: 'c' is not in the vocabulary"),
        ({"merges": ["b a"]}, "merges[0]: 'ba' is not in the vocabulary"),
        ({"eos_token_id": 3}, "tokenizer.ggml.eos_token_id: expected a token's id, from 0 to 2"),
        ({"eot_token_id": -2}, "eot_token_id: expected a token's id"),
        ({"bos_token_id": "a"}, "bos_token_id: expected a token's id"),
        ({"add_bos_token": True}, "add_bos_token: is true, but there is no bos_token_id"),
        ({"add_eos_token": 1}, "add_eos_token: expected true or false"),
        (SCORED | {"scores": [0.0]}, "tokenizer.ggml.scores: has 1 elements for 3 tokens"),
        (SCORED | {"scores": [0.0, float("nan"), 1.0]}, "scores: element 1 is not a number"),
        (SCORED | {"tokens": ["a", "b", "a" * 257]}, "token 2 has 257 bytes, and without merges the limit is 256"),
    ],
)
def test_refusal(drive, change, message):
    result = drive(SMALL | change)
    assert (result.returncode, "m.gguf: " in result.stderr) == (1, True)
    assert message in result.stderr


def test_the_user_names_a_wrong_pre_tokenizer(drive):
    assert "'llama' takes no pre_tokenizer" in drive(SMALL | SCORED, [], "qwen2").stderr
    assert "'qwen-2' is no pre-tokenizer that ingot knows; did you mean 'qwen2'?" in drive(SMALL, [], "qwen-2").stderr


# ---- Builds. Two images are equal only if their tables, templates and settings are. ----

TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"
TOOL_TEMPLATE = TEMPLATE + "{{ tools | tojson }}<tool_call>"


class Pair:
    """The folder `original/model`, and the keys of its conversion."""

    def __init__(self, compiler):
        self.compiler, self.llama = compiler, Llama()
        self.llama.tensors["token_embd.weight"] = self.llama.draw((2048, 64))
        tokenizer, keys = byte_level("qwen2", ("<s>", "</s>", "<|im_end|>"))
        self.keys = keys | {"general.sampling.temp": 0.5, "general.sampling.top_k": 20}
        self.keys |= {"tokenizer.chat_template": TEMPLATE, "tokenizer.chat_template.tool_use": TOOL_TEMPLATE}
        folder = self.llama.write_folder(compiler.folder / "original/model")
        change_json(folder / "config.json", vocab_size=2048)
        tokenizer.save(str(folder / "tokenizer.json"))
        templates = {"default": TEMPLATE, "tool_use": TOOL_TEMPLATE}
        settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": templates}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        ends = [tokenizer.token_to_id("</s>"), tokenizer.token_to_id("<|im_end|>")]
        generation = {"eos_token_id": ends, "temperature": 0.5, "top_k": 20}
        (folder / "generation_config.json").write_text(json.dumps(generation))

    def spec(self, text="", **changes):
        self.llama.write(self.compiler.folder / "converted/model", whole(self.keys | changes))
        return self.compiler.write(f"checkpoint: converted/model\n{text}")

    def original_image(self, text=""):
        return self.compiler.image(self.compiler.write(f"checkpoint: original/model\n{text}"))


@pytest.fixture
def pair(compiler):
    return Pair(compiler)


@pytest.mark.parametrize(
    ("text", "changes"),
    [("", {}), ("pre_tokenizer: qwen2", {"pre": "new"}), ("tokenizer: original/model", {"model": "bert"})],
)
def test_a_file_builds_as_its_checkpoint(compiler, pair, text, changes):
    assert compiler.image(pair.spec(text, **changes)) == pair.original_image()


def test_a_file_and_its_checkpoint_can_draft_for_each_other(compiler, pair):
    compiler.build(pair.spec(), "--draft", "original/model").succeeded()
    compiler.build("original/model", "--draft", "converted/model").succeeded()
    first, second, *others = pair.keys["tokens"]
    draft = pair.spec(tokens=[second, first, *others])
    compiler.build("original/model", "--draft", draft).failed(f"token 0 is '{first}' in the model and '{second}'")


def test_sentencepiece_tokens_of_a_draft_mean_what_they_do_in_a_folder(compiler, pair):
    tokenizer, pair.keys, _ = sentencepiece(special=["<|im_end|>"], added=["<think>"])
    pair.keys |= {name: pair.keys[name][:2048] for name in ["tokens", "token_type", "scores"]}
    tokenizer.save(str(compiler.folder / "original/model/tokenizer.json"))
    compiler.build("original/model", "--draft", pair.spec()).succeeded()


def test_a_spec_builds_without_the_tokenizer(compiler, pair):
    image = compiler.image(pair.spec("tokenizer: none", pre="new"))
    assert image == pair.original_image("tokenizer: none") != pair.original_image()


def test_a_merged_adapter_brings_its_tokenizer(compiler, pair):
    add_adapter(compiler.folder / "adapter", np.random.default_rng(0))
    byte_level("gpt-2", ("<s>", "</s>", "<|im_end|>"))[0].save(str(compiler.folder / "adapter/tokenizer.json"))
    text = "lora: {adapters: {a: adapter}, merge: true}"
    assert compiler.image(pair.spec(text, pre="new")) == pair.original_image(text)


def test_check_tells_of_the_template(compiler, pair):
    result = run(compiler.ingot, "check", pair.spec(), "--target", "cpu", cwd=compiler.folder).succeeded()
    assert "a template, and a syntax for its tool calls" in result.out


def test_other_sampling_gets_a_warning(compiler, pair):
    result = compiler.build(pair.spec(**{"general.sampling.mirostat": 2})).succeeded()
    assert "converted/model: 'general.sampling.mirostat' is no setting that ingot knows" in result.err


@pytest.mark.parametrize(
    ("text", "changes", "message"),
    [
        ("tokenizer: original", {}, "original is no folder with a tokenizer.json"),
        ("tokenizer: none\npre_tokenizer: qwen2", {}, "pre_tokenizer applies only to the tokenizer of a GGUF file"),
        ("", {"tokenizer.chat_template": "{{ 1 | wordwrap }}"}, "converted/model: tokenizer.chat_template: line 1"),
        ("", {"tokenizer.chat_template": b"\xff"}, "converted/model: tokenizer.chat_template: "),
        ("", {"tokenizer.chat_template.tool_use": 1}, "tokenizer.chat_template.tool_use is not a string"),
        ("", {"general.sampling.top_p": 2.0}, "converted/model: top_p must be a number"),
    ],
)
def test_refused_build(compiler, pair, text, changes, message):
    compiler.build(pair.spec(text, **changes)).failed(message)
