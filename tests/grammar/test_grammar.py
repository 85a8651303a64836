"""What can be written under a schema, judged by the jsonschema package."""

import itertools
import json
import random
import re
from typing import Annotated, Literal

import pytest
from grammar_tools import is_valid
from pydantic import BaseModel, Field, TypeAdapter


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    tricks: list[str] = Field(max_length=2)


class Owner(BaseModel):
    name: str = Field(min_length=1, max_length=5, description="Ignored")
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    place: tuple[float, bool] | None = None
    scores: dict[str, int] = {}
    friend: "Owner | None" = None


def closed(required=None, **properties):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def dumps(value, **style):
    return json.dumps(value, ensure_ascii=False, **style)


def nested(depth, value):
    return [nested(depth - 1, value)] if depth else value


INTEGER, STRING, SELF = {"type": "integer"}, {"type": "string"}, {"$ref": "#"}
CAT = {"kind": "cat", "lives": 9}
SUM = {"anyOf": [INTEGER, closed(a=SELF, op={"const": "+"}), closed(a=SELF, op={"const": "-"}, b=INTEGER)]}
DEEP_SUM = json.loads('{"a":' * 20 + "1" + ',"op":"+"},"op":"-","b":2}' * 10)  # a million ways to read its start

# A schema, and values on both sides of it, with their properties in order.
CASES = {
    "anything": (True, [None, True, -1.5e-7, 1e300, 'é\n"\\😀\0', [[], {}], {"": {"a": [1]}}]),
    "object": ({"type": "object"}, [{}, {"a": 1, "日本": [None]}, [], "a"]),
    "types": ({"type": ["boolean", "null", "integer"]}, [True, False, None, 0, -(2**63), 1.5, "1", []]),
    "no type": ({"minimum": 2, "maxLength": 1, "required": ["a"]}, [1, 2, "a", "ab", {}, {"a": 0}, None]),
    "lengths": (STRING | {"minLength": 2, "maxLength": 3}, ["", "😀", "😀😀", "é\n日", "abc", "abcd", " the"]),
    "enum": (
        {"enum": ["a", "ab", "é😀", "", 'q"\0', 1, 12, -2.5, None, [1, "a"], {"b": [], "a": True}]},
        [
            "a",
            "ab",
            "abc",
            "é",
            "é😀",
            "",
            'q"\0',
            1,
            12,
            2,
            -2.5,
            None,
            False,
            [1],
            [1, "a"],
            {"b": [], "a": True},
            {},
        ],
    ),
    "filtered enum": (
        {"type": ["string", "integer"], "enum": ["a", "bb", "cc", 1, 5, 5.5, None], "minLength": 2, "pattern": "b|a"}
        | {"minimum": 2},
        ["a", "bb", "cc", 1, 5, 5.5, None],
    ),
    "const": ({"const": {"type": "x", "enum": [0]}}, [{"type": "x", "enum": [0]}, {"type": "x"}, 0]),
    "optional": (
        closed(["ab"], a=INTEGER, ab=STRING, abc=INTEGER, never=False, é=True),
        [{"ab": ""}, {"a": 1, "ab": "", "é": 1}, {"a": 1}, {}, {"ab": 1}, {"ab": "", "never": 1}, {"ab": "", "x": 1}],
    ),
    "additional": (
        closed(["a", "z"], a=STRING, ab=STRING) | {"additionalProperties": INTEGER},
        [
            {"a": "", "z": 1},
            {"a": "", "z": 1, "abc": 1, "": 2},
            {"a": "", "z": ""},
            {"a": "", "z": 1, "ab": 1},
            {"a": ""},
        ],
    ),
    "items": (
        {"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 3},
        [[1] * n for n in range(5)] + [[1, ""]],
    ),
    "tuple": (
        {"type": "array", "prefixItems": [STRING, INTEGER], "items": False, "minItems": 1},
        [[], [""], ["", 1], ["", 1, 1], [1]],
    ),
    "empty array": ({"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 0}}, [[], [0], [1]]),
    "dead branches": (
        {"anyOf": [closed(a=False), closed(a=INTEGER, b=closed(c={"enum": []})), closed(ab=INTEGER)]},
        [{"a": 1}, {"ab": 1}],
    ),
    "ambiguous": (SUM, [1, DEEP_SUM, {"a": 1, "op": "-"}, {"a": 1, "op": "+", "b": 1}]),
    "correlated": (
        {"anyOf": [closed(a=STRING | {"maxLength": 1}, b=INTEGER), closed(a=STRING | {"pattern": "^ab"}, b=STRING)]},
        [{"a": a, "b": b} for a in ("a", "abc", "ba") for b in (1, "")],
    ),
    "oneOf": (
        {
            "oneOf": [
                INTEGER | {"maximum": 0},
                {"type": "number", "exclusiveMinimum": 0},
                closed(a=True),
                closed(b=True),
            ]
        },
        [0, 1, -0.5, 0.5, {"a": 1}, {"b": 1}, {"a": 1, "b": 1}],
    ),
    "overlapping oneOf": (
        closed([], r=INTEGER, w=INTEGER, h=INTEGER) | {"oneOf": [{"required": ["r"]}, {"required": ["w", "h"]}]},
        [{}, {"r": 1}, {"r": 1, "w": 1}, {"w": 1}, {"w": 1, "h": 1}, {"r": 1, "w": 1, "h": 1}],
    ),
    "oneOf of scalars": (
        {
            "oneOf": [
                INTEGER,
                {"type": "number", "minimum": 2},
                STRING | {"pattern": "a", "maxLength": 3},
                {"enum": ["ab", "b"]},
            ]
        },
        [1, 2, 1.5, 2.5, "a", "ab", "abc", "b", "c"],
    ),
    "oneOf with a tag that repeats": (
        {"oneOf": [closed(k={"const": k}, v=v) for k, v in (("a", INTEGER), ("b", True), ("a", {"enum": [1, ""]}))]},
        [{"k": k, "v": v} for k in "abc" for v in (1, 2, "")],
    ),
    "allOf": (
        {
            "allOf": [{"properties": {"a": INTEGER, "next": SELF}}, {"properties": {"a": {"minimum": 1}, "b": STRING}}],
            "type": "object",
            "required": ["a"],
        },
        [{"a": 1, "next": {"a": 2}, "b": ""}, {"a": 0}, {"a": 1.5}, {"a": 1, "next": {"a": 0}}, {"b": ""}],
    ),
    "not": (
        {"not": {"anyOf": [{"enum": ["a", 1, [1]]}, {"type": "object", "required": ["a"]}]}},
        ["", "a", "ab", 0, 1, 1.0, 1.5, [], [1], [2], [1, 1], {}, {"a": 1}, {"b": 1}],
    ),
    "if": (
        closed(["a"], a=STRING, b=True)
        | {"if": {"properties": {"a": {"const": "n"}}}}
        | {"then": {"properties": {"b": INTEGER}, "required": ["b"]}, "else": {"properties": {"b": STRING}}},
        [{"a": a} | b for a in ("n", "no") for b in ({}, {"b": 1}, {"b": ""})],
    ),
    "draft 4": (
        {
            "$schema": "http://json-schema.org/draft-04/schema#",
            "properties": {
                "a": {"items": [INTEGER], "additionalItems": STRING},
                "b": {"$ref": "#/definitions/b", "maximum": 0},
                "c": {},
            },
            "dependencies": {"a": ["b"], "c": {"maxProperties": 1}},
            "definitions": {"b": {"minimum": 1, "exclusiveMinimum": True}},
        },
        [{"a": [1, ""], "b": 2}, {"a": [1, 1], "b": 2}, {"a": []}, {"b": 1}, {"c": 1}, {"b": 2, "c": 1}],
    ),
    "patternProperties": (
        closed([], ab={"maximum": 5})
        | {"patternProperties": {"^a": INTEGER, "b$": {"minimum": 2}}, "propertyNames": {"maxLength": 3}},
        [{"ab": 3, "a": 1, "b": ""}, {"ab": 1}, {"ab": 6}, {"ab": ""}, {"abb": 6}, {"abb": 1}, {"a": ""}, {"c": 1}],
    ),
    "few names": (
        {
            "type": "object",
            "propertyNames": {"enum": ["a", "ab", "b"]},
            "properties": {"b": INTEGER},
            "minProperties": 3,
        },
        [{"ab": 1, "a": 1, "b": 1}, {"b": 1, "a": 1, "ab": 1}, {"a": 1, "b": 1}, {"a": 1, "b": 1, "c": 1}],
    ),
    "counted properties": (
        closed(["c"], a=True, b=True, c=True, d=True) | {"minProperties": 2, "maxProperties": 3},
        [dict.fromkeys(keys, 1) for keys in ("c", "ac", "cd", "abc", "abcd", "ab")],
    ),
    "multipleOf": (
        {"type": "number", "allOf": [{"multipleOf": 0.02}, {"multipleOf": 0.03}], "maximum": 100},
        [0, 0.06, 0.07, 0.04, -0.18, 3, 4, 99.96, 100.02, 0.061],
    ),
    "unique listed items": (
        {"type": "array", "items": {"enum": ["a", "ab", 1, 1.0, None]}, "uniqueItems": True, "minItems": 4},
        [["ab", "a", None, 1], ["a", "ab", 1, 1.0], ["a", "ab", None, "a"], ["a"]],
    ),
    "unique items": (
        {"type": "array", "uniqueItems": True, "maxItems": 6}
        | {"items": {"type": ["number", "string"], "minimum": 0, "maximum": 1, "pattern": "^[aé]{0,2}$"}},
        [[0, 0.5, 0.55, 1, "", "é"], [1, 1.0], [0.5, 0, 0.5], ["aé", "a", "aa"], ["aé", "a", "aé"], ["", ""]],
    ),
    "unique objects": (
        {"type": "array", "uniqueItems": True, "minItems": 2}
        | {"items": closed(["b", "n"], a=True, b={"enum": [1, 1.0, "x"]}, n=INTEGER | {"minimum": 0, "maximum": 15})},
        [
            [{"b": 1, "n": 1}, {"b": 1, "n": 10}, {"b": "x", "n": 1}, {"a": None, "b": 1, "n": 1}],
            [{"b": 1, "n": 1}, {"b": 1.0, "n": 1}],
            [{"a": "é", "b": 1, "n": 1}, {"a": "e", "b": 1, "n": 1}],
            [{"a": [0], "b": 1, "n": 1}, {"a": [0], "b": 1, "n": 1}],
            [{"b": 1, "n": n} for n in range(16)],
        ],
    ),
    "unique tuples": (
        TypeAdapter(set[tuple[float, str]]).json_schema(),
        [[[0, "a"], [0, "ab"], [1, "a"]], [[0, "a"], [1, "a"], [-0.0, "a"]], [[1e300, ""], [1e300, ""]]],
    ),
    "references": (
        {"type": "array", "items": {"type": "integer", "allOf": [{"$ref": "#/definitions/a~1b%20c/anyOf/1"}]}}
        | {"definitions": {"a/b c": {"anyOf": [True, {"enum": [1, "a"]}]}}, "x-note": 1, "uniqueItems": False},
        [[1, 1], ["a"], [2]],
    ),
    "pydantic": (
        Owner.model_json_schema(),
        [
            {"name": "Zoë", "pet": CAT, "place": [0.5, True], "scores": {"a": 1}, "friend": {"name": "B", "pet": CAT}},
            {"name": "A", "pet": {"kind": "dog", "tricks": ["sit"]}, "friend": None},
            {"name": "A", "pet": CAT | {"kind": "dog"}},
            {"name": "A", "pet": CAT | {"lives": 10}},
            {"name": "A", "pet": CAT, "place": [0.5]},
        ],
    ),
}


def walks(driver, schema, count):
    reply = driver.ask(schema, walks=count)
    assert "error" not in reply, reply["error"]
    assert None not in reply["walks"]
    return reply["walks"]


def check_walks(driver, schema, count):
    for text in walks(driver, schema, count):
        assert is_valid(schema, text), (schema, text)
        dumps(json.loads(text), allow_nan=False).encode()  # no lone surrogate or infinity
        for string in re.findall(r'"(?:[^"\\]|\\.)*"', text):
            assert string == dumps(json.loads(string))


def check_values(driver, schema, values, styles=({},)):
    texts = list(dict.fromkeys(dumps(value, **style) for value in values for style in styles))
    assert driver.accepted(schema, texts) == [text for text in texts if is_valid(schema, text)], schema


@pytest.mark.parametrize("name", CASES)
def test_walks_end_in_valid_values(drivers, name):
    for vocabulary, count in (("bytes", 60), ("strip", 15), ("metaspace", 15)):
        check_walks(drivers[vocabulary], CASES[name][0], count)


@pytest.mark.parametrize("name", CASES)
def test_exactly_the_valid_values_can_be_written(driver, name):
    schema, values = CASES[name]
    styles = [{}, {"separators": (",", ":")}, {"indent": 4}]
    if name == "ambiguous":  # jsonschema takes exponential time on the deep one
        assert len(driver.accepted(schema, [json.dumps(value) for value in values])) == 2
    else:
        check_values(driver, schema, values, styles)


def test_bounds_on_numbers(driver):
    rng = random.Random(0)
    points = [0, 1, -1, 7, 10, 99, 100, -250, 0.1, 0.3, -0.75, 2.5, 0.00012345678901234567, 2**53 + 1, -(2**63), 1e15]
    values = points + [point + step for point in points[:-3] for step in (1, -1, 0.01)] + [2**53, 0.30000000000000004]
    for _ in range(40):
        low, high = sorted(rng.sample(points, 2))
        schema = {"type": rng.choice(["integer", "number"])}
        schema |= {rng.choice(["minimum", "exclusiveMinimum", "x-none"]): low}
        schema |= {rng.choice(["maximum", "exclusiveMaximum", "x-none"]): high}
        if "no value satisfies" in driver.ask(schema).get("error", ""):
            assert not any(is_valid(schema, dumps(value)) for value in values)
            continue
        check_walks(driver, schema, 6)
        whole = schema["type"] == "integer"
        check_values(driver, schema, [low, high] * (not whole) + [v for v in rng.sample(values, 14) if v != 1e15])


def test_spellings_of_numbers(driver):
    good = ["0", "-0.0", "1.50", "1E+2", "1e-07", "1e308", "9" * 19, "0." + "1" * 20]
    bad = [
        "",
        "-",
        "-0",
        "01",
        "1.",
        ".5",
        "+1",
        "1e",
        "1e+",
        "1e309",
        "1e0001",
        "9" * 20,
        "0." + "1" * 21,
        "1 ",
        "NaN",
    ]
    assert driver.accepted({"type": "number"}, good + bad) == good
    unit = {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}
    texts = ["0.5e-3", "0.5e1", "0.5e-999", "5e-1", "0." + "9" * 16, "0." + "9" * 17, "-0"]
    assert driver.accepted(unit, texts) == ["0.5e-3", "0." + "9" * 16]


def test_a_listed_number_has_one_spelling(driver):
    rng = random.Random(0)
    values = [0, -7, 2**63 - 1, -0.0, 1.0, 100.0, -2.5, 0.0001, 1e-05, 5e-07, 1.5e-10, 1e15, 1e16, 1.25e17, 0.1 + 0.2]
    for value in values + [rng.uniform(-10, 10) * 10 ** rng.randrange(-2, 17) for _ in range(40)]:
        assert {text.lstrip() for text in walks(driver, {"const": value}, 5)} == {dumps(value)}
    assert driver.accepted(INTEGER | {"enum": [2.0, -0.0]}, ["2", "0", "2.0", "-0"]) == ["2", "0"]
    assert driver.accepted({"const": [0.5]}, ["[0.5]", "[0.50]", "[0.5e0]"]) == ["[0.5]"]


def test_escapes_are_no_way_around_a_name_or_an_enum(driver):
    texts = ['{"sky": "grün"}', r'{"s\u006b\u0079": "blue"}', r'{"sky": "\u0062lue"}', r'{"sky": "gr\u00fcn"}']
    assert driver.accepted(closed(sky={"enum": ["blue", "grün"]}), texts) == texts[:1]


def spellings(character):
    units = character.encode("utf-16-be").hex(" ", 2).split()
    escapes = ["".join("\\u" + case(unit) for unit in units) for case in (str.lower, str.upper)]
    return {f'"{text}"' for text in [character, "\\" + character, *escapes]} | {json.dumps(character)}


@pytest.mark.parametrize("kind", ["free", "pattern", "enum", "const", "name", "other name"])
def test_a_character_has_one_spelling(driver, kind):
    for character in [*map(chr, range(1, 33)), *'"\\/a\x7f\x80ü\u2028😀'] + ["\0"] * ("name" not in kind):
        schema = {
            "free": STRING | {"minLength": 1, "maxLength": 1},
            "pattern": STRING | {"pattern": f"^[{re.escape(character)}]$"},
            "enum": {"enum": [character, "other"]},
            "const": {"const": character},
            "name": closed(**{character: INTEGER}),
            "other name": {"type": "object"},
        }[kind]
        around = "{%s:1}" if "name" in kind else "%s"
        texts = [around % text for text in spellings(character)]
        assert driver.accepted(schema, texts) == [around % dumps(character)]
        check_walks(driver, schema, 2)


def test_malformed_strings(driver):
    good = [b'"\xf4\x8f\xbf\xbf\xed\x9f\xbf\xe0\xa0\x80\x7f"']
    bad = [rb"\ud83d", rb"\u000", rb"\x41", rb"\u00g0", b"\n", b"\x80", b"\xc3"]
    bad += [b"\xc0\x80", b"\xe0\x9f\xbf", b"\xed\xa0\x80", b"\xf0\x8f\xbf\xbf", b"\xf4\x90\x80\x80", b"\xff"]
    assert driver.accepted(STRING, good + [b'"' + text + b'"' for text in bad]) == good


def test_declared_keys_come_once_and_in_order(driver):
    schema = {"properties": {"a": True, "b": True}}
    good = ['{"a":1,"b":1}', '{"x":1,"b":1,"ab":1}']
    assert driver.accepted(schema, [*good, '{"b":1,"a":1}', '{"a":1,"a":1}', '{"a":1,"x":1,"a":1}']) == good


def test_only_different_keys_count_towards_the_least_number(driver):
    texts = ['{"a":1,"ab":1}', '{"a":1,"b":1,"a":1}', '{"a":1,"a":1}']
    assert driver.accepted({"minProperties": 2}, texts) == texts[:2]


def test_unique_numbers_differ_as_doubles(driver):
    texts = ["[0.1,0.1000000001]", "[0.1,0.10000000000000000001]", "[0,-0.0]", "[100,1e2]"]
    assert driver.accepted({"uniqueItems": True}, texts) == texts[:1]


def test_no_comma_comes_when_only_an_impossible_item_is_left(driver):
    schema = {"uniqueItems": True, "items": {"anyOf": [{"const": 1}, closed(a=STRING, b={"enum": []})]}}
    assert driver.ask(schema, tokens=[list(b"[1,")])["tokens"][0][0] == 2


def test_unique_items_end_where_no_more_can_be_remembered(driver):
    many, long = [f"{i:094}" for i in range(80)], "a" * 2001
    values = [many[:79], ["a", long], many, [long, "a"]]
    texts = [json.dumps(value) for value in values]
    assert driver.accepted({"uniqueItems": True}, texts, unmasked=True) == texts[:2]


def test_whitespace_is_bounded(driver):
    good = ["\n\n[]", "[" + " " * 12 + "]", "[\r\n\t1\r\n]", '{ "a" : 1 , "b" : [ ] }']
    assert driver.accepted(True, [*good, " " * 5 + "1", "[" + " " * 13 + "]", "[\n\n\n]", "[] "]) == good


def test_when_an_answer_may_and_must_end(driver):
    tokens = [driver.split(text) for text in ("", "1", "12", "[", "[]")]
    reply = driver.ask({"enum": [1, 12, []]}, tokens=tokens)
    assert [ends for _, *ends in reply["tokens"]] == [[0, 0], [1, 0], [1, 1], [0, 0], [1, 1]]


def test_special_and_unknown_tokens_are_ruled_out(driver):
    tokens = [[*driver.split('"'), len(driver.ids) + extra] for extra in (0, 1)]
    assert [taken for taken, *_ in driver.ask(STRING, tokens=tokens)["tokens"]] == [1, 1]


def test_a_first_token_may_lose_only_leading_spaces(drivers):
    assert drivers["metaspace"].accepted(STRING, ['" a"', ' "a"']) == [' "a"']
    assert drivers["strip"].accepted(STRING, ['" a"', ' "a"']) == ['" a"', ' "a"']


def test_nesting_stops_where_the_value_can_still_be_finished(driver):
    assert driver.accepted(True, [json.dumps(nested(n, 0)) for n in (64, 65)]) == [json.dumps(nested(64, 0))]
    schema = {"anyOf": [{"type": "array", "items": SELF, "minItems": 1}, closed(a=closed(b=INTEGER))]}
    assert driver.ask(schema, tokens=[driver.split("[" * 70)])["tokens"][0][0] == 62


def test_an_answer_that_outgrows_the_recognizers_memory(driver):
    schema = closed(a={"type": "array", "items": STRING | {"minLength": 400, "maxLength": 400}}, b=INTEGER)
    texts = [json.dumps({"a": ["x" * 400, "y" * length], "b": 1}) for length in (400, 401)]
    assert driver.accepted(schema, texts) == texts[:1]


def test_parses_past_the_limit_are_dropped(driver):
    halves = [closed(a={"enum": list(range(start, start + 600))}) for start in (0, 600)]
    assert driver.accepted({"anyOf": halves}, ['{"a":1023}', '{"a":1024}']) == ['{"a":1023}']


@pytest.mark.parametrize(
    "pattern",
    [
        "ab",
        "^a|b$",
        "^(ab|a)*$",
        "^a{2,3}b?$",
        "^(?:a?){2}[^a]+?$",
        r"^[\d-]\.?(?P<x>é|)$",
        "^(aa)+$",
        "^.{2,}$",
        "(^|-)a",
        "^(?!.*aa)(?=.*b)",
        "a(?!b|$)",
        "^((?!ab).)+$",
        "(?=a(?!-))..",
        "^(?!^[-b]*$)a?(?=[ab]{1,2}$|-)",
    ],
)
def test_patterns(driver, pattern):
    values = ["".join(letters) for n in range(4) for letters in itertools.product("ab-é", repeat=n)][::2] + ["aaaa"]
    for lengths in ({}, {"minLength": 3, "maxLength": 4}):
        schema = STRING | {"pattern": pattern} | lengths
        check_values(driver, schema, values)
        for text in walks(driver, {"maxLength": 9} | schema, 10):
            value = json.loads(text)
            assert re.search(pattern.replace("$", r"\Z"), value) and (not lengths or 3 <= len(value) <= 4)


def test_pydantic_reads_what_is_written_for_its_union(driver):
    adapter = TypeAdapter(Annotated[Cat | Dog, Field(discriminator="kind")])
    assert {adapter.validate_json(text).kind for text in walks(driver, adapter.json_schema(), 20)} == {"cat", "dog"}
