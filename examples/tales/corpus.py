"""Turns Project Gutenberg's plain-text books into tales: clean ASCII prose with one paragraph a line."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

HEADER_END = re.compile(r"^(\*\*\* ?START OF TH.*|\*END\*? ?THE SMALL PRINT.*)$", re.MULTILINE)
FOOTER_START = re.compile(r"^(\*\*\* ?END OF TH|End of (the )?Project Gutenberg)", re.MULTILINE | re.IGNORECASE)
BACK_MATTER = re.compile(r"^ *NOTES( AND REFERENCES)?\.? *$", re.MULTILINE | re.IGNORECASE)
ASIDE = re.compile(r" ?(\[[^\[\]]*\]|\{[^{}]*\}|\(\d+\))")  # illustrations, sources and footnote marks
TO_ASCII = str.maketrans({"‘": "'", "’": "'", "`": "'", "“": '"', "”": '"', "—": "--", "æ": "ae", "_": None})
OPENING_QUOTE = re.compile(r"(?:^|(?<=[ (])|(?<=--))'(?=\w)(?![Tt](?:is|was)\b|em\b)")
CLOSING_QUOTE = re.compile(r"(?<=[.,;:!?-])'(?!\w)")
CAPITAL_START = re.compile(r"^\"?[A-Z]{2,}\b( [A-Z]{2,}\b)*")
CITATION = re.compile(r"\d|^\(?(From|Adapted|Translated) .{,100}$|^[\w. ]{,20}$|Gutenberg")
NOT_A_TALE = re.compile(r"preface|contents|introduction|illustrations|reader|series|^list of|:--$", re.IGNORECASE)
# Tales with these words are left out: in books of this age they mostly come with a racial caricature.
CARICATURE = re.compile(r"\b(Jews?|negro(es)?|negress)\b", re.IGNORECASE)

SHORTEST_TALE_CHARS = 1000
HELD_OUT_ONE_IN = 40


def read_book(path: Path) -> str:
    """The text between Project Gutenberg's header and its licence, without the editor's closing notes."""
    data = path.read_bytes()
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("latin-1")
    text = FOOTER_START.split(text.replace("\r\n", "\n"))[0]
    text = HEADER_END.split(text)[-1]
    if notes := BACK_MATTER.search(text, len(text) // 2):
        text = text[: notes.start()]
    text = unicodedata.normalize("NFKD", ASIDE.sub("", text).translate(TO_ASCII))
    return text.encode("ascii", "ignore").decode()


def is_heading(line: str) -> bool:
    """Whether a paragraph is a title: short, no speech, and either in capitals or without a sentence's end."""
    return len(line) < 80 and line[0].isalnum() and (line.isupper() or line[-1].isalnum())


def tidy(paragraph: str) -> str:
    """Evens out the printers' habits: speech gets double quotes, and "ONCE upon a time" becomes "Once upon a time"."""
    if '"' not in paragraph:
        paragraph = CLOSING_QUOTE.sub('"', OPENING_QUOTE.sub('"', paragraph))
    return CAPITAL_START.sub(lambda start: start[0].title(), paragraph)


def sections(book: str) -> Iterator[tuple[str, str]]:
    """Each heading with the text below it."""
    heading = "Contents"  # whatever precedes the first heading is front matter too
    paragraphs: list[str] = []
    for block in re.split(r"\n\s*\n", book):
        line = " ".join(block.split())
        if not re.search("[A-Za-z]", line):
            continue
        if is_heading(line):
            yield heading, "\n".join(paragraphs)
            heading, paragraphs = line, []
        elif not CITATION.search(line):
            paragraphs.append(tidy(line))
    yield heading, "\n".join(paragraphs)


def is_tale(heading: str, text: str) -> bool:
    """Whether a section is a story. Lists of titles and scholars' notes give themselves away by their capitals."""
    if len(text) < SHORTEST_TALE_CHARS or NOT_A_TALE.search(heading) or CARICATURE.search(text):
        return False
    return sum(map(str.isupper, text)) < len(text) / 20


def read_tales(paths: Iterable[Path]) -> list[str]:
    """The tales and chapters of some books, in an order that does not depend on that of the paths."""
    return sorted({text for path in paths for heading, text in sections(read_book(path)) if is_tale(heading, text)})


def split(tales: list[str]) -> tuple[list[str], list[str]]:
    """The tales to train on and those held out. A tale's own text decides, so adding books moves none across."""
    held_out = [tale for tale in tales if zlib.crc32(tale.encode()) % HELD_OUT_ONE_IN == 0]
    return [tale for tale in tales if tale not in held_out], held_out
