"""Keywords in combinations that nobody chose."""

import json
import random

from jsonschema import Draft202012Validator

TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
VALUES = [None, True, 0, 1, 2.5, "", "a", "ab", [], [1], ["a", 1], {}, {"a": 1}, {"b": "a"}]


def random_schema(chance, depth):
    def below():
        return random_schema(chance, depth - 1)

    def keys():
        return chance.sample("abc", chance.randint(1, 2))

    keywords = {
        "type": lambda: chance.sample(TYPES, chance.randint(1, 2)),
        "enum": lambda: chance.sample(VALUES, 6),
        "pattern": lambda: chance.choice(["^a", "^.?b$", "^[ab]*$"]),
        "required": keys,
    }
    for name in "minimum", "exclusiveMaximum", "multipleOf":
        keywords[name] = lambda: chance.randint(1, 3)
    for name in "Length", "Items", "Properties":
        keywords[f"min{name}"] = keywords[f"max{name}"] = lambda: chance.randint(0, 2)
    if depth > 0:
        for name in "allOf", "anyOf", "oneOf", "prefixItems":
            keywords[name] = lambda: [below(), below()]
        for name in "items", "additionalProperties", "propertyNames":
            keywords[name] = lambda: chance.choice([below(), below(), False, {"$ref": "#"}])
        for name in "properties", "patternProperties":
            keywords[name] = lambda: {key: below() for key in keys()}
    schema = {name: keywords[name]() for name in chance.sample(list(keywords), 2 + depth)}
    if chance.random() < 0.6:
        schema["type"] = chance.choice([*TYPES, "array", "object", "object"])
    return schema


def test_a_random_schema_is_enforced_or_refused(grammar):
    chance = random.Random(1)
    taken = 0
    for _ in range(400):
        schema = random_schema(chance, 2)
        answer = grammar.ask(schema, walks=10)
        if "error" in answer:
            assert answer["error"].startswith("the schema: "), schema
            continue
        taken += 1
        for text in answer["walks"]:
            assert Draft202012Validator(schema).is_valid(json.loads(text)), (schema, text)
    assert taken > 200
