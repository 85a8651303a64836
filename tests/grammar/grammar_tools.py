"""Small vocabularies with awkward tokens, and a client for driver.c."""

import json
import re
import subprocess
from fractions import Fraction
from unittest import mock

from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

# Tokens that cross the parts of the syntax, and that hold parts of escapes.
PIECES = [
    *['{"', '":', '":"', '": "', '",', '","', '"}', '"]', "},", "],", "[]", "{}", '""', "}}", ", ", '" a', ' "'],
    *["\n  ", "    ", "\n\n\n", "true", "false", "null", "ull", "12", "00", "999", "0.", ".5", "e-", "1,", "0}", "-1"],
    *[
        "\\n",
        '\\"',
        "\\\\",
        "\\u",
        "\\u00",
        "\\ud83d",
        "\\u001",
        "\\/",
        "1f",
        "e9",
        "name",
        "ab",
        "abc",
        " the",
        "kind",
    ],
    *["é", "日本", "😀", "aé", "a\n", "\x7f\x7f", "a rather long token"],
]
BROKEN = [b"\xe6\x97", b"\xa5\xe6", b'\xa9"', b"a\xc3", b"\xf0\x9f", b"\x98\x80", b"\xed\xa0", b"\xc0\x80", b"\xf4\x90"]


def byte_level():
    """A tokenizer.json, and the bytes of each id. The last id is special."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    alphabet = {byte: chr(byte) for byte in printable} | {byte: chr(256 + i) for i, byte in enumerate(others)}
    texts = [bytes([byte]) for byte in range(256)] + [piece.encode() for piece in PIECES] + BROKEN
    vocabulary = {"".join(alphabet[byte] for byte in text): i for i, text in enumerate(texts)}
    return {
        "added_tokens": [{"id": len(texts), "content": "<s>", "special": True}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "decoder": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }, texts


def sentencepiece(decoder):
    """Has fallback bytes, some of which are also ordinary tokens. `decoder` is how the first space is removed."""
    pieces = [*'"[]{},:a1 ', *PIECES]
    names = [f"<0x{byte:02X}>" for byte in range(256)] + [piece.replace(" ", "▁") for piece in pieces]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
    replace = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    fallback = [{"type": "ByteFallback"}, {"type": "Fuse"}]
    steps = [metaspace, *fallback] if decoder == "metaspace" else [replace, *fallback, strip]
    return {
        "added_tokens": [{"id": len(names), "content": "<s>", "special": True}],
        "pre_tokenizer": metaspace,
        "decoder": {"type": "Sequence", "decoders": steps},
        "model": {"type": "BPE", "byte_fallback": True, "vocab": {n: i for i, n in enumerate(names)}, "merges": []},
    }, [bytes([byte]) for byte in range(256)] + [piece.encode() for piece in pieces]


SPACES = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"


def ecmascript_search(pattern, text, search=re.search):
    """In Python, \\d and \\w are not only ASCII, $ may come before a last line feed, and . and \\s differ a little."""
    outside = {"$": r"\Z", ".": r"[^\n\r\u2028\u2029]", r"\s": f"[{SPACES}]", r"\S": f"[^{SPACES}]", "(?<": "(?P<"}

    def translate(match):
        return outside.get(match[0]) or re.sub(r"\\.", lambda m: SPACES if m[0] == r"\s" else m[0], match[0])

    return search(re.sub(r"\\.|\[(?:\\.|[^\]\\])*\]|[$.]|\(\?<(?=\w)", translate, pattern), text, re.ASCII)


def is_valid(schema, text):
    """By the jsonschema package, with two things as JSON Schema has them: the dialect of patterns, and multiples of
    decimals. By itself the package divides doubles, so that 0.07 is no multiple of 0.01."""

    def multiple_of(validator, step, value, schema):
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield ValidationError("not a multiple")

    kind = validators.validator_for(schema, Draft202012Validator)
    with mock.patch("re.search", ecmascript_search), mock.patch.dict(kind.VALIDATORS, multipleOf=multiple_of):
        return kind(schema, registry=Registry()).is_valid(json.loads(text))


class Driver:
    def __init__(self, program, folder, document, texts):
        (folder / "tokenizer.json").write_text(json.dumps(document))
        self.command, self.process = [program, folder], None
        self.ids = {text: i for i, text in enumerate(texts)}

    def ask(self, schema, **request):
        if not self.process:
            self.process = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        print(json.dumps({"schema": schema} | request), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            self.close()
        return json.loads(line)

    def close(self):
        process, self.process = self.process, None
        if process:
            process.communicate()
            assert process.returncode == 0

    def split(self, text):
        """Into the longest tokens."""
        data, ids = text if isinstance(text, bytes) else text.encode(), []
        while data:
            size = next(size for size in range(20, 0, -1) if data[:size] in self.ids)
            ids.append(self.ids[data[:size]])
            data = data[size:]
        return ids

    def accepted(self, schema, texts, **request):
        """Those of the texts that can be written, as whole answers."""
        tokens = [self.split(text) for text in texts]
        reply = self.ask(schema, tokens=tokens, **request)
        assert "error" not in reply, reply["error"]
        outcomes = zip(texts, tokens, reply["tokens"], strict=True)
        return [text for text, ids, (taken, may_end, _) in outcomes if taken == len(ids) and may_end]
