"""Times the mask with 150,000 tokens: GPT-2's, and then the word pieces of multilingual BERT.

usage: python tests/grammar/mask_time.py build/tests/grammar_driver
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers.pre_tokenizers import ByteLevel

PROSE = "The committee met on Tuesday, and after a long debate agreed to rebuild the old bridge over the river. " * 3
PERSON = {"name": {"type": "string"}, "age": {"type": "integer", "minimum": 0}, "role": {"enum": ["admin", "guest"]}}
PEOPLE = [{"name": f"Ada Lovelace {i}", "age": 30 + i, "role": "guest"} for i in range(8)]
LINKS = [f"https://example.org/minutes/{day}/the-old-bridge" for day in ("monday", "tuesday", "friday")]
PRICES = [round(1.37**power, 2) for power in range(24)]
CASES = {
    "any object": ({"type": "object"}, {"people": PEOPLE}),
    "declared properties": ({"items": {"properties": PERSON, "required": list(PERSON)}}, PEOPLE),
    "free string": ({"type": "string"}, PROSE),
    "maxLength": ({"maxLength": len(PROSE)}, PROSE),
    "date-time": ({"items": {"format": "date-time"}}, ["2024-02-29T12:30:00Z"] * 4),
    "uri": ({"items": {"format": "uri"}}, LINKS),
    "unique strings": ({"items": {"type": "string"}, "uniqueItems": True}, list(dict.fromkeys(PROSE.split()))),
    "unique uris": ({"items": {"format": "uri"}, "uniqueItems": True}, LINKS),
    "numbers": ({"items": {"type": "number"}}, PRICES),
    "multipleOf": ({"items": {"type": "number", "multipleOf": 0.01}}, PRICES),
    "patternProperties": (
        {"patternProperties": {"^[a-z]+$": {"type": "integer"}}},
        dict.fromkeys(PROSE.split()[5:], 1),
    ),
    "^[A-Za-z ,.]+$": ({"pattern": "^[A-Za-z ,.]+$"}, PROSE),
    "^[^<>]+$": ({"pattern": "^[^<>]+$"}, PROSE),
}


def tokenizer_text() -> str:
    document = json.loads(Path(hf_hub_download("openai-community/gpt2", "tokenizer.json")).read_text())
    vocabulary, spell = document["model"]["vocab"], ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    for piece in Path(hf_hub_download("google-bert/bert-base-multilingual-cased", "vocab.txt")).read_text().split():
        if len(vocabulary) < 150_000:
            vocabulary.setdefault(spell(piece[2:] if piece.startswith("##") else " " + piece)[0][0], len(vocabulary))
    assert len(vocabulary) == 150_000
    return json.dumps(document)


def main() -> None:
    requests = [
        json.dumps({"schema": schema, "timed": json.dumps(value, indent=2)}) for schema, value in CASES.values()
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.json").write_text(tokenizer_text())
        replies = subprocess.check_output([sys.argv[1], folder], input="\n".join(requests), text=True)
    for name, reply in zip(CASES, replies.splitlines(), strict=True):
        times = json.loads(reply)["timed"]
        print(f"{name:20} median {statistics.median(times) / 1000:.2f} ms, most {max(times) / 1000:.2f} ms")


if __name__ == "__main__":
    main()
