"""What cannot be enforced is refused, by keyword and place."""

import itertools

import pytest

from tests.grammar.driver import Driver

UNENFORCED = {
    "not": {"type": "null"},
    "if": {"type": "null"},
    "contains": {},
    "uniqueItems": True,
    "dependencies": {"a": ["b"]},
    "dependentRequired": {"a": ["b"]},
    "dependentSchemas": {"a": {}},
    "unevaluatedItems": False,
    "unevaluatedProperties": False,
    "$dynamicRef": "#a",
    "$recursiveRef": "#",
    "format": "é" * 30,
    "multipleOf": 1001,
    "minProperties": 2,
    "minLength": 10_001,
    "oneOf": [{"type": "integer"}, {"type": "number"}],
}
MALFORMED = {
    "type": "text",
    "enum": "a",
    "required": True,
    "properties": {"a": 1},
    "items": "string",
    "anyOf": [],
    "allOf": {},
    "minimum": "1",
    "maximum": float("inf"),
    "multipleOf": 0,
    "maxItems": -1,
    "maxLength": 1.5,
    "pattern": 1,
}


def inside(schema):
    return {"properties": {"a/b": {"anyOf": [{"type": "null"}, schema]}}}


def refusal(keyword):
    return f'the schema: "{keyword}" at #/properties/a~1b/anyOf/1 '


@pytest.mark.parametrize("keyword", UNENFORCED)
def test_a_keyword_that_cannot_be_enforced(grammar, keyword):
    error = grammar.error(inside({keyword: UNENFORCED[keyword]}))
    assert error.startswith(refusal(keyword) + "cannot be enforced")


@pytest.mark.parametrize("keyword", MALFORMED)
def test_a_malformed_keyword(grammar, keyword):
    error = grammar.error(inside({keyword: MALFORMED[keyword]}))
    assert error.startswith(refusal(keyword) + "must be")


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (r"(a)\1", r"\1"),
        (r"\bword", r"\b"),
        ("(?<=a)b", "lookbehind"),
        ("(?i)a", "flags"),
        (r"\p{Greek}", "general category"),
        ("[[:alpha:]]", "POSIX"),
        ("(a", "not closed"),
        ("a)", "closes nothing"),
        ("[a", "open ["),
        ("a\\", "at its end"),
        ("[z-a]", "range"),
        ("a**", "repeat of nothing"),
        ("a{3,2}", "{m,n}"),
        ("a{,2}", "{m,n}"),
        ("a{99999999999}", "{m,n}"),
        (r"\u12", r"\u"),
        pytest.param("(" * 10_000, "deep", id="deep"),
        pytest.param("(?=a)" * 10_000, "lookaheads", id="lookaheads"),
        pytest.param("a" * 1_000_000, "too many parts", id="long"),
        ("a.{40}$", "too many states"),
        ("((a{1000}){1000}){1000}", "too many states"),
    ],
)
def test_a_pattern(grammar, pattern, cause):
    error = grammar.error(inside({"pattern": pattern}))
    assert error.startswith(refusal("pattern")) and cause in error


@pytest.mark.parametrize(
    "target", ["#/$defs/none", "other.json#/a", "#anchor", "#/properties/9", ""]
)
def test_a_reference_to_nothing(grammar, target):
    assert grammar.error(inside({"$ref": target})).startswith(refusal("$ref") + "leads to nothing")


def test_a_reference_under_another_base(grammar):
    assert grammar.error(inside({"$id": "other.json", "$ref": "#"})).startswith(refusal("$id"))


def chain(length, link):
    links = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(length)}
    return {"$defs": {**links, str(length): {"type": "null"}}, "$ref": "#/$defs/0"}


@pytest.mark.parametrize("schema", [{"$ref": "#"}, {"anyOf": [{"$ref": "#"}]}, chain(2000, dict)])
def test_references_that_take_no_text(grammar, schema):
    assert "leads back to itself, or through more than 32" in grammar.error(schema)


def test_a_long_chain_through_arrays_is_taken(grammar):
    schema = chain(2000, lambda item: {"type": "array", "items": item, "minItems": 1})
    texts = ["[" * depth + "null" + "]" * depth for depth in (2000, 1999)]
    assert grammar.accepted(schema, texts) == texts[:1]


@pytest.mark.parametrize(
    "schema",
    [
        False,
        {"enum": []},
        {"const": [float("nan")]},
        {"type": "string", "const": 1},
        {"type": "integer", "minimum": 1.2, "maximum": 1.8},
        {"type": "string", "pattern": "^a{5}$", "maxLength": 4},
        {"type": "array", "minItems": 2, "maxItems": 1},
        {"type": "object", "required": ["a"], "additionalProperties": False},
        {"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}},
    ],
)
def test_a_schema_that_nothing_meets(grammar, schema):
    assert grammar.error(schema).startswith("the schema: no value can meet it")


@pytest.mark.parametrize("schema", [None, 1, "object", []])
def test_what_is_no_schema(grammar, schema):
    assert "must be an object, true or false" in grammar.error(schema)


TOO_LARGE = {
    "products": {"allOf": [{"anyOf": [{"minLength": 1}, {"maxLength": 9}]}] * 40},
    "shared_branches": chain(15, lambda link: {"allOf": [link] * 10}),
    "subschemas": {"prefixItems": [{}] * 200_000},
    "minimums": {"prefixItems": [{"type": "string", "minLength": 10_000}] * 200},
    "key_patterns": {"patternProperties": {letter: {} for letter in "abcdefghijklmnopqrstuvwxyz"}},
    "lists": {"allOf": [{"enum": list(range(20_000))}] * 2},
    "member_counts": {
        "type": "object",
        "minProperties": 10_000,
        "additionalProperties": False,
        "anyOf": [{"maxProperties": 10_000}] * 30_000,
    },
    "long_constants": {
        "enum": ["a" * 10**6 + "b"],
        "allOf": [{"const": "a" * 10**6 + "c"}, *[{"anyOf": [{}] * 1000}] * 2],
    },
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_schema_that_is_too_large(bin_dir, name):
    with Driver(bin_dir, [], seconds=10) as grammar:
        assert "too large" in grammar.error(TOO_LARGE[name])


def test_a_mask_that_takes_too_many_steps(bin_dir):
    """Each word rules out other branches, so each needs a large state of its own."""
    letters = "abcdefghijklmnopqrst"
    words = ["".join(word).encode() for word in itertools.product(letters, repeat=4)]
    branches = [
        {"pattern": f"^[a-t]{{{place}}}(?!{letter})[a-t]+$", "maxLength": 100 + variant}
        for place, letter, variant in itertools.product(range(4), letters, range(20))
    ]
    with Driver(bin_dir, words, seconds=10) as grammar:
        answer = grammar.ask({"type": "string", "anyOf": branches}, walks=1)
    assert "the reply can go on in too many ways" in answer["error"]


def test_a_long_reply_keeps_its_place_when_memory_is_freed(grammar):
    note = {"type": "string", "maxLength": 20_000}
    schema = {"items": {"anyOf": [{"prefixItems": [note, {"const": n}]} for n in (1, 2)]}}
    texts = [f'[["{"é" * size}",{n}]]' for size, n in [(20_000, 2), (20_001, 2), (20_000, 3)]]
    assert grammar.accepted(schema, texts) == texts[:1]


def test_large_schemas_that_are_taken(grammar):
    names = [f"property_{i}" for i in range(5000)]
    wide = {"properties": {name: {"type": "integer", "minimum": 0} for name in names}}
    assert grammar.accepted(wide, ['{"property_7":1,"property_4999":2}'])
    assert grammar.accepted({"enum": [f"value {i}" for i in range(50_000)]}, ['"value 49999"'])
    tagged = [{"properties": {"tag": {"const": i}}, "required": ["tag"]} for i in range(200)]
    assert grammar.accepted({"type": "object", "oneOf": tagged}, ['{"tag":199}'])
