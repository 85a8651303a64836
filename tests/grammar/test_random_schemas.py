"""Random schemas with every keyword, over so few names and values that their keywords meet."""

import itertools
import json
import random
import re
from collections import Counter

from grammar_tools import is_valid

NAMES = ["a", "ab", "b"]
SCALARS = [None, True, False, 0, 1, 2, 3, -1, 0.5, 1.5, "", "a", "ab", "b", "ba"]
VALUES = SCALARS + [[], {}, [1], [1, 1], [1, "a"], ["a", "b"], {"a": 1}, {"b": "a"}, {"a": 1, "b": 2}, {"ab": {}}]
PATTERNS = ["^a", "b$", "^[ab]?$", "^(?!ab)", "^(a|ab|b)$"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
EXPECTED_REFUSAL = "no value|refers to itself|nest more than|are known to differ|as an item needs|as items must"


def random_schema(rng, depth):
    def inner():
        return random_schema(rng, depth - 1) if rng.random() < 0.93 else {"$ref": "#/$defs/shared"}

    def some(**makers):
        return {name: makers[name]() for name in rng.sample(list(makers), rng.randint(1, min(3, len(makers))))}

    def small():
        return rng.randrange(4)

    def names():
        return rng.sample(NAMES, rng.randint(1, 2))

    def branches():
        return [inner() for _ in range(rng.randint(2, 3))]

    def typed(name):
        return {"type": name} if rng.random() < 0.7 else {}

    match rng.randrange(10 if depth > 0 else 5):
        case 0:
            return rng.choice([True, False, {"type": rng.sample(TYPES, 2)}, {"type": rng.choice(TYPES)}])
        case 1:
            limits = some(exclusiveMinimum=small, maximum=small, minimum=small, multipleOf=lambda: rng.choice([0.5, 2]))
            return typed(rng.choice(["number", "integer"])) | limits
        case 2:
            return typed("string") | some(minLength=small, maxLength=small, pattern=lambda: rng.choice(PATTERNS))
        case 3:
            return rng.choice([{"enum": rng.sample([*VALUES, 1.0], 4)}, {"const": rng.choice(VALUES)}])
        case 4:
            return {"required": names()}
        case 5:
            unique = {"uniqueItems": rng.random() < 0.5, "items": inner()}
            return typed("array") | unique | some(prefixItems=lambda: [inner()], minItems=small, maxItems=small)
        case 6 | 7:
            return typed("object") | some(
                properties=lambda: {name: inner() for name in names()},
                patternProperties=lambda: {pattern: inner() for pattern in rng.sample(PATTERNS, 2)},
                additionalProperties=inner,
                required=names,
                propertyNames=lambda: rng.choice([{"enum": NAMES}, {"maxLength": 1}, {"pattern": PATTERNS[0]}]),
                minProperties=small,
                maxProperties=small,
                dependentRequired=lambda: {rng.choice(NAMES): names()},
                dependentSchemas=lambda: {rng.choice(NAMES): inner()},
            )
    logic = [{name: branches()} for name in [rng.choice(["anyOf", "oneOf", "oneOf", "allOf"])]] * 4
    logic += [{"not": inner()}, {"if": inner()} | some(**{"then": inner, "else": inner})]
    beside = random_schema(rng, depth - 1)
    return (beside if isinstance(beside, dict) and rng.random() < 0.5 else {}) | rng.choice(logic)


def spellings(value):
    orders = map(dict, itertools.permutations(value.items())) if isinstance(value, dict) else [value]
    return [json.dumps(order) for order in orders]


def check(driver, rng, counts):
    schema = {"allOf": [random_schema(rng, 3)], "$defs": {"shared": random_schema(rng, 1)}}
    reply = driver.ask(schema, walks=4)
    if "error" in reply:
        assert re.search(EXPECTED_REFUSAL, reply["error"]), schema
        counts["refused"] += 1
        return
    if "$ref" in json.dumps(schema["$defs"]):  # jsonschema may not end on it
        return
    for text in filter(None, reply["walks"]):
        assert is_valid(schema, text), (schema, text)
    written = set(driver.accepted(schema, [text for value in VALUES for text in spellings(value)]))
    for value in VALUES:
        is_written, is_good = bool(written & set(spellings(value))), is_valid(schema, json.dumps(value))
        assert is_good or not is_written, (schema, value)
        counts["valid"] += is_good
        counts["written"] += is_written


def test_answers_are_valid_and_most_valid_values_are_answers(driver):
    rng, counts = random.Random(0), Counter()
    for _ in range(300):
        check(driver, rng, counts)
    assert counts["refused"] < 75 and counts["written"] > 0.95 * counts["valid"] > 2000, counts
