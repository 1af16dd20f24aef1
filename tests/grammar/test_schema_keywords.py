"""Each keyword against jsonschema: all that the mask allows is valid, and valid values pass."""

import itertools
import json
import random
from decimal import Decimal

import pytest
from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
DRAFTS = {"draft4": Draft4Validator, "draft7": Draft7Validator}


def record(required=None, **properties):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required}


def array(items, **more):
    return {"type": "array", "items": items, **more}


TREE = {
    "$defs": {"node": record(["n"], n=INTEGER, below=array({"$ref": "#/$defs/node"}))},
    "$ref": "#/$defs/node",
}

# A schema, and values on both sides of it.
CASES = {
    "anything": (True, [None, 1.5e-7, "é\n😀", [[], {}], {"a": {"b": [False]}}]),
    "types": ({"type": ["null", "integer"]}, [None, -3, 1.5, True, "1"]),
    "keywords_of_other_types": ({"minimum": 3, "maxLength": 1}, [2, 3, "a", "ab", [], None]),
    "annotations": (
        {**INTEGER, "title": "n", "default": {"not": 1}, "format": "int32", "x-unit": "m"},
        [1, "a"],
    ),
    "required": (
        record(["b"], a=INTEGER, b=STRING, c=INTEGER),
        [{"b": ""}, {"a": 1, "b": ""}, {"b": "", "c": 1}, {"a": 1}, {}, {"b": 1}],
    ),
    "odd_keys": (record(**{"": INTEGER, 'é"\n': INTEGER}), [{"": 1, 'é"\n': 2}, {"": 1}]),
    "keys_like_keywords": (
        record(**{"not": INTEGER, "$ref": STRING}),
        [{"not": 1, "$ref": ""}, {}],
    ),
    "only_required": ({"type": "object", "required": ["a"]}, [{"a": 1}, {"a": [], "b": 2}, {}]),
    "additional": (
        {**record([], a=INTEGER), "additionalProperties": STRING},
        [{"a": 1, "ab": "x", "": "y"}, {"a": "x"}, {"b": 1}, {}],
    ),
    "forbidden_property": (
        record([], a=False, b={"not": {}}, c=True),
        [{"c": 1}, {"a": 1}, {"b": 1}],
    ),
    "pattern_properties": (
        {
            **record([], ab={"minimum": 5}),
            "patternProperties": {"^a": INTEGER, "b$": {"maximum": 7}},
            "additionalProperties": {"type": "null"},
        },
        [{"ab": 6, "axb": 7, "z": None}, {"ab": 8}, {"ab": 4}, {"axb": 8}, {"a": ""}, {"z": 1}],
    ),
    "property_names": (
        {"type": "object", "propertyNames": {"anyOf": [{"enum": ["north"]}, {"maxLength": 1}]}},
        [{"north": 1, "x": 2}, {"south": 1}],
    ),
    "property_counts": (
        {**record(["d"], a=True, b=True, c=True, d=True), "minProperties": 2, "maxProperties": 3},
        [dict.fromkeys(keys, 0) for keys in ("d", "ad", "bcd", "abcd", "abc")],
    ),
    "nonempty_map": ({"type": "object", "minProperties": 1}, [{}, {"a": 1}]),
    "item_counts": (array(INTEGER, minItems=2, maxItems=4), [[0] * n for n in range(6)]),
    "no_items": (array(False), [[], [1]]),
    "tuple": (
        array({"type": "null"}, prefixItems=[INTEGER, STRING], minItems=1),
        [[], [1], [1, ""], [1, "", None], [1, "", 1], [""]],
    ),
    "draft7": (array([INTEGER, STRING], additionalItems=False), [[1, ""], [1, "", 1], [""]]),
    "draft4": ({**INTEGER, "minimum": 1, "exclusiveMinimum": True, "maximum": 2}, [1, 2, 3]),
    "lengths": (
        {**STRING, "minLength": 2, "maxLength": 3},
        ["a", "😀", "😀😀", '"\\\x01', "日本語", "abcd"],
    ),
    "huge_maximum": ({**STRING, "maxLength": 2**53}, ["abc", 1]),
    "pattern_and_length": (
        {**STRING, "pattern": "^(abc)+$", "minLength": 4, "maxLength": 10},
        ["abc" * n for n in range(5)],
    ),
    "enum": (
        {"enum": ["a", "ab", "é\t", 1, 1.5, None, [1, "x"], {"k": {}}]},
        ["a", "ab", "é\t", "abc", "", 1, 1.5, 15, None, [1, "x"], [1], {"k": {}}, {}],
    ),
    "enum_with_others": (
        {"enum": ["a", "abc", 1, 9, None, [1], [""], {"a": 1}, {}], "minLength": 2, "maximum": 5}
        | {"items": INTEGER, "required": ["a"], "type": ["string", "number", "array", "object"]},
        ["a", "abc", 1, 9, None, [1], [""], {"a": 1}, {}],
    ),
    "const_in_enum": (
        {"const": {"a": 1, "b": 2}, "enum": [{"b": 2.0, "a": 1}]},
        [{"a": 1, "b": 2}, {"a": 1}],
    ),
    "any_of": (
        {"anyOf": [record(a=INTEGER, b=INTEGER), record(a=STRING, b=STRING), {"type": "null"}]},
        [{"a": 1, "b": 1}, {"a": "", "b": ""}, {"a": 1, "b": ""}, None],
    ),
    "any_of_beside_others": (
        {**record([], a=INTEGER, b=INTEGER), "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": 1}, {"a": 1, "b": 1}, {}, {"b": ""}],
    ),
    "all_of": (
        {"allOf": [record(a={"minimum": 1}), record(a={**INTEGER, "maximum": 3}, b=STRING)]},
        [{"a": 2, "b": ""}, {"a": 0, "b": ""}, {"a": 4, "b": ""}, {"a": 2}],
    ),
    "all_of_with_a_closed_part": (
        {"allOf": [{**record(a=True), "additionalProperties": False}, record([], b=True)]},
        [{"a": 1}, {"a": 1, "b": 1}],
    ),
    "one_of_types": ({"oneOf": [INTEGER, STRING]}, [1, "", None]),
    "one_of_ranges": (
        {"type": "number", "oneOf": [{"maximum": 5}, {"exclusiveMinimum": 5, "maximum": 6}]},
        [5, 5.5, 7],
    ),
    "one_of_tags": (
        {"oneOf": [record(n=INTEGER, tag={"const": tag}) for tag in "ab"]},
        [{"n": 1, "tag": tag} for tag in "abc"],
    ),
    "one_of_keys": ({"oneOf": [record(a=True), record(b=True)]}, [{"a": 1}, {"a": 1, "b": 1}]),
    "one_of_lists": ({"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]}, [1, 2, 3]),
    "recursion": (
        TREE,
        [{"n": 1, "below": [{"n": 2, "below": [{"n": 3}]}]}, {"n": 1, "below": [{}]}],
    ),
    "recursion_at_the_root": (
        record([], next={"$ref": "#"}),
        [{"next": {"next": {}}}, {"next": 1}],
    ),
    "branch_that_never_ends": (
        {
            "$defs": {"x": record(x={"$ref": "#/$defs/x"})},
            "anyOf": [{"$ref": "#/$defs/x"}, INTEGER],
        },
        [1, {"x": {}}],
    ),
    "escaped_reference": (
        {"definitions": {"a/b ~": {"anyOf": [STRING, INTEGER]}}, "maximum": 3}
        | {"$ref": "#/definitions/a~1b%20~0/anyOf/1"},
        [3, 4, ""],
    ),
}


def spellings(value):
    return [
        json.dumps(value),
        json.dumps(value, separators=(",", ":"), ensure_ascii=False),
        json.dumps(value, indent=4),
    ]


@pytest.mark.parametrize("name", CASES)
def test_all_that_the_mask_allows_is_valid(grammar, name):
    schema, _ = CASES[name]
    for text in grammar.walks(schema, 100):
        value = json.loads(text)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # No half surrogates.
        DRAFTS.get(name, Draft202012Validator)(schema).validate(value)


@pytest.mark.parametrize("name", CASES)
def test_values_are_judged_as_jsonschema_does(grammar, name):
    schema, values = CASES[name]
    validator = DRAFTS.get(name, Draft202012Validator)(schema)
    valid = [text for value in values if validator.is_valid(value) for text in spellings(value)]
    assert valid
    assert (
        grammar.accepted(schema, [text for value in values for text in spellings(value)]) == valid
    )


def test_unlisted_keys_are_written_only_if_the_schema_asks(grammar):
    texts = ['{"a":1}', '{"a":1,"b":2}', '{"a":1,"a":2}', '{"a":1,"\\u0061":2}']
    assert grammar.accepted(record(a=True), texts) == texts[:1]
    assert grammar.accepted({**record(a=True), "additionalProperties": True}, texts) == texts[:2]


def test_white_space_and_digits_are_bounded(grammar):
    good = ["[ 1 ]", "[\n\n" + " " * 40 + "1]", "9" * 20, "0." + "1" * 20, "1E+99"]
    bad = [
        "[  1]",
        "[\n\n\n1]",
        "[\n" + " " * 41 + "1]",
        " 1",
        "1 ",
        "9" * 21,
        "9" * 16 + ".0",
        "1e100",
        "01",
        "1.",
    ]
    assert grammar.accepted({}, good + bad) == good


def test_numbers_meet_their_bounds_exactly(grammar):
    edges = ["-100", "-10.5", "-1", "-0.05", "0", "0.001", "0.25", "1", "9.99", "10", "205", "1000"]
    steps = ["-1", "-0.01", "-0.0001", "0", "0.0001", "0.01", "1"]
    numbers = {Decimal(edge) + Decimal(step) for edge in edges for step in steps}
    texts = sorted(f"{number:f}" for number in numbers)
    chance = random.Random(1)
    for low, high in itertools.combinations(edges, 2):
        schema = {
            "type": chance.choice(["number", "integer"]),
            chance.choice(["minimum", "exclusiveMinimum"]): json.loads(low),
            chance.choice(["maximum", "exclusiveMaximum"]): json.loads(high),
        }
        validator = Draft202012Validator(schema)
        own = [text for text in texts if schema["type"] == "number" or "." not in text]
        valid = [text for text in own if validator.is_valid(json.loads(text))]
        if not valid:
            assert "no value can meet it" in grammar.error(schema)
            continue
        assert grammar.accepted(schema, own) == valid, schema
        for text in grammar.walks(schema, 10):
            validator.validate(json.loads(text))


def test_an_exclusive_bound_holds_after_rounding(grammar):
    texts = ["0.999999999999999", "0.99999999999999999999"]
    assert grammar.accepted({"exclusiveMaximum": 1}, texts) == texts[:1]


def test_bounds_keep_all_the_digits_of_an_integer(grammar):
    schema = {**INTEGER, "minimum": -(2**63), "maximum": 2**64 - 1}
    texts = [str(n) for n in (-(2**63), 2**64 - 1, -(2**63) - 1, 2**64)]
    assert grammar.accepted(schema, texts) == texts[:2]


@pytest.mark.parametrize("divisor", ["1", "7", "100", "0.01", "0.25", "2.5"])
def test_multiples(grammar, divisor):
    """In decimal, since jsonschema divides floats."""
    schema = {"type": "number", "multipleOf": json.loads(divisor)}
    texts = [
        "0",
        "1",
        "-14",
        "15",
        "3000",
        "0.07",
        "0.075",
        "-0.75",
        "2.5",
        "7.0",
        "7.50",
        "12.501",
    ]
    assert grammar.accepted(schema, texts) == [
        t for t in texts if not Decimal(t) % Decimal(divisor)
    ]
    for text in grammar.walks(schema):
        assert not Decimal(text) % Decimal(divisor)
