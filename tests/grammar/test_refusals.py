"""Each refusal names its place and its cause."""

import pytest

SELF = {"$ref": "#"}


def wrapped(depth, wrap, schema=True):
    for _ in range(depth):
        schema = wrap(schema)
    return schema


def pattern(text, **keywords):
    return {"type": "string", "pattern": text} | keywords


def tagged(*values, required=("k",)):
    return {"type": "object", "properties": {"k": {"enum": values}}, "required": required}


CHAIN = {"$ref": "#/$defs/0", "$defs": {str(i): {"$ref": f"#/$defs/{i + 1}"} for i in range(200)} | {"200": True}}
REFUSALS = [
    (1, "#: expected a schema"),
    ({"type": "text"}, "#/type: expected null, boolean"),
    (
        {"properties": {"a/b": {"items": {"contains": {}}}}},
        '#/properties/a~1b/items/contains: "contains" is not supported',
    ),
    (
        {"$ref": "#/$defs/a", "$defs": {"a": {"anyOf": [False, {"multipleOf": 0}]}}},
        "#/$defs/a/anyOf/1/multipleOf: expected a positive",
    ),
    *[
        ({keyword: False}, f'#/{keyword}: "{keyword}" is not supported')
        for keyword in ["unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "extends"]
    ],
    ({"format": "date", "maxLength": 9}, '#/format: the format "date" is not supported at these lengths'),
    ({"format": "date", "enum": ["a"]}, "#/format: a listed value lacks this format"),
    ({"prefixItems": [1]}, "#/prefixItems/0: expected a schema"),
    ({"allOf": []}, "#/allOf: expected an array of at least one schema"),
    ({"patternProperties": {"(": True}}, "#/patternProperties/(: a group lacks"),
    ({"dependencies": {"a": [1]}}, "#/dependencies/a: expected an array of names"),
    ({"dependencies": {"a": {"minProperties": "1"}}}, "#/dependencies/a/minProperties: expected an integer"),
    ({"$ref": "#/" + "é" * 600}, "#/$ref: the schema has nothing at #/éé"),
    ({"items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3}, "#/uniqueItems: fewer than 3 items are known"),
    ({"items": {"type": "object"}, "uniqueItems": True}, "#/uniqueItems: an array or object as an item needs"),
    ({"items": {"anyOf": [tagged(1), tagged(2)]}, "uniqueItems": True}, "#/uniqueItems: arrays or objects as items"),
    ({"minLength": -1}, "#/minLength: expected an integer"),
    ({"exclusiveMinimum": "1"}, "#/exclusiveMinimum: expected a number"),
    ({"required": [1]}, "#/required: expected an array of names"),
    ({"$ref": "other.json"}, "#/$ref: only a JSON pointer into this schema"),
    ({"$ref": "#/$defs/a"}, "#/$ref: the schema has nothing at #/$defs/a"),
    ({"items": {"$id": "other", "items": SELF}}, "#/items/items/$ref: a reference from a subschema"),
    ({"anyOf": [False, SELF]}, "#/anyOf/1/$ref: the schema refers to itself"),
    (pattern("(?<=a)"), "#/pattern: lookbehind"),
    (pattern(r"(a)\1"), r"#/pattern: \1 is not supported"),
    (pattern(r"\p{Greek}"), r"#/pattern: \p{Greek} is not supported"),
    (pattern("(a"), "#/pattern: a group lacks"),
    (pattern("[a"), "#/pattern: it ends inside"),
    (pattern("a**"), "#/pattern: '*' has nothing to repeat"),
    # Nothing satisfies these.
    (False, "#: no value satisfies"),
    ({"type": "integer", "exclusiveMinimum": 1, "exclusiveMaximum": 2}, "#: no value satisfies"),
    ({"type": "string", "enum": [1]}, "#: no value satisfies"),
    (pattern("^(aa)+$", minLength=3, maxLength=3), "#: no value satisfies"),
    (tagged(), "#/properties/k: no value satisfies"),
    ({"type": "object", "required": ["a"], "additionalProperties": False}, "#: no value satisfies"),
    ({"enum": [1], "const": 2}, "#: no value satisfies"),
    ({"oneOf": [{"const": 1}, {"const": 1.0}]}, "#: no value satisfies"),
    ({"type": "object", "propertyNames": {"enum": ["a"]}, "minProperties": 2}, "#: no value satisfies"),
    ({"type": "object", "required": ["a", "b"], "maxProperties": 1}, "#: no value satisfies"),
    ({"type": "integer", "multipleOf": 7, "minimum": 8, "maximum": 13}, "#: no value satisfies"),
    ({"type": "array", "items": SELF, "minItems": 1}, "#: no value that nests at most 64 deep"),
    # Limits.
    ({"const": wrapped(65, lambda value: [value])}, "#: no value that nests at most 64 deep"),
    (wrapped(129, lambda schema: {"items": schema}), "the schema nests more than 128 deep"),
    (CHAIN, "#/$defs/128: references and branches nest more than 128 deep"),
    ({"examples": [0] * 200_000}, "the schema has more than 200000 JSON values"),
    ({"title": "a" * (4 << 20)}, "the schema has more than 4 MiB of text"),
    ({"enum": list(range(1025))}, "#/enum: a value has more than 1024 alternatives"),
    ({"anyOf": [{"const": i} for i in range(1025)]}, "#/anyOf/1024: a value has more than 1024 alternatives"),
    ({"type": "number", "minimum": 1e30}, "#/minimum: the number needs more than 18 digits"),
    (pattern("(" * 33 + ")" * 33), "#/pattern: groups nest more than 32 deep"),
    (pattern("(a{200}){200}"), "#/pattern: it has more than 16384 parts"),
    (pattern("[" + r"\S" * 50_000 + "]"), "#/pattern: it has more than 500000 ranges"),
    (pattern("a.{20}$"), "#/pattern: its automaton needs more than 32768 states"),
    ({"minProperties": 31}, "#/minProperties: more than 30 are not supported"),
    ({"uniqueItems": True, "minItems": 257}, "#/uniqueItems: it is not supported with more than 256"),
    (
        {"dependentRequired": {f"a{i}": [f"b{i}"] for i in range(11)}},
        "#/dependentRequired/a10: a value has more than 1024",
    ),
    (pattern("(((){9999}){9999}){9999}"), "#/pattern: the schema takes more than 50000000 steps"),
    (pattern("a", minLength=10**9), "#/pattern: the schema needs more than 64 MiB"),
]


@pytest.mark.parametrize(("schema", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusal(driver, schema, message):
    assert driver.ask(schema).get("error", "").startswith(message)


def test_large_schemas_are_within_the_limits(driver):
    properties = {f"key{i}": {"type": "string", "description": "A property"} for i in range(5000)}
    properties["last"] = {"enum": [f"value{i}" for i in range(5000)]}
    text = '{"key17":"","key4999":"","last":"value4321"}'
    assert driver.accepted({"properties": properties, "additionalProperties": False}, [text]) == [text]


def test_a_long_tagged_union_is_within_the_limits(driver):
    schema = {"oneOf": [tagged(f"kind{i}") for i in range(1000)]}
    assert driver.accepted(schema, ['{"k":"kind999"}', '{"k":"kind"}']) == ['{"k":"kind999"}']


def test_a_grammar_tells_its_size(driver):
    small, large = (driver.ask({"const": "a" * length})["bytes"] for length in (1000, 101_000))
    assert 4000 < small < 20_000 and large - small == 400_000  # four bytes for each character
