"""Answers that are not JSON: a regular expression, or a list of choices."""

import re

import pytest

TEXTS = ["", "a", "ab", "abc", "b", "xab", '"a"', "a\n", "\\n", "é😀", "12-00", "12-", "a rather long token"]


@pytest.mark.parametrize("regex", ["a|ab", "(ab?)?", r'"\w"|a\n|\\n', r"\d+-\d{2}", "[^a]{1,3}", "^a.{0,30}$"])
def test_the_whole_answer_matches_a_regex(driver, regex):
    assert driver.accepted(None, TEXTS, regex=regex) == [text for text in TEXTS if re.fullmatch(regex, text)]
    for text in driver.ask(None, regex=regex, walks=20)["walks"]:
        assert re.fullmatch(regex, text)


def test_the_answer_is_one_of_the_choices(drivers):
    choices = ["a", "abc", '"a"', "a\n", "é😀"]
    assert drivers["bytes"].accepted(None, [*TEXTS, b"a\xc3"], choices=choices) == choices
    for driver in drivers.values():
        assert set(driver.ask(None, choices=choices, walks=300)["walks"]) == set(choices)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"regex": "a)|(b"}, "a ')' closes no group"),
        ({"regex": ""}, "it matches no text of one character or more"),
        ({"choices": "a"}, "expected an array of strings"),
        ({"choices": ["a", 1]}, "expected an array of strings"),
        ({"choices": []}, "expected a choice of one character or more"),
    ],
)
def test_refusal(driver, asked, message):
    assert driver.ask(None, **asked) == {"error": message}
