"""What pydantic emits is taken, and pydantic reads all that the mask allows."""

import datetime
import enum
import ipaddress
import pathlib
import uuid
from typing import Annotated, Any, Literal

import pytest
from openai import pydantic_function_tool
from pydantic import UUID4, BaseModel, ConfigDict, Field, SecretStr, StringConstraints


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(9, ge=1, le=9)


class Dog(BaseModel):
    model_config = ConfigDict(extra="forbid")
    kind: Literal["dog"] = "dog"
    weight: float = Field(1, gt=0, lt=100)


class Owner(BaseModel):
    name: str = Field(min_length=1, max_length=8, description="In full", examples=["Ann"])
    colour: Colour = Field(Colour.RED, description="Beside a reference")
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(max_length=3)
    friend: "Owner | None" = None


class Containers(BaseModel):
    pair: tuple[int, str]
    counts: dict[str, int]
    by_colour: dict[Colour, bool]
    by_code: dict[Annotated[str, StringConstraints(pattern="^[A-Z]{2}$")], int]
    level: Literal[1, 2, "max"]
    even: int = Field(multiple_of=2)
    extra: Any


class Scalars(BaseModel):
    day: datetime.date
    moment: datetime.datetime
    span: datetime.timedelta
    key: UUID4
    address: ipaddress.IPv4Address
    file: pathlib.Path
    secret: SecretStr


EXAMPLES = [
    Owner(name="Zoë", pets=[Cat(), Dog(weight=7.5)], friend=Owner(name="Al", pets=[])),
    Containers(
        pair=(1, "a"),
        counts={"x": 1},
        by_colour={Colour.RED: True},
        by_code={"NZ": 64},
        level="max",
        even=-4,
        extra={"a": [None]},
    ),
    Scalars(
        day="2024-02-29",
        moment="2024-02-29T12:00:00+01:00",
        span="PT90S",
        key=uuid.UUID(int=7, version=4),
        address="192.0.2.1",
        file="a/b.txt",
        secret="x",
    ),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: type(example).__name__)
@pytest.mark.parametrize("strict", [False, True], ids=["as_it_is", "as_openai_sends_it"])
def test_models(grammar, example, strict):
    model = type(example)
    schema = model.model_json_schema()
    if strict:
        schema = pydantic_function_tool(model)["function"]["parameters"]
    texts = [example.model_dump_json(), example.model_dump_json(indent=2)]
    assert grammar.accepted(schema, texts) == texts
    for text in grammar.walks(schema):
        model.model_validate_json(text)
