"""Patterns against Python's re, and formats against parsers of them."""

import base64
import datetime
import email.headerregistry
import ipaddress
import itertools
import json
import random
import re
import unicodedata
import urllib.parse
import uuid

import pydantic
import pytest


def strings(grammar, count=40, **keywords):
    return [json.loads(text) for text in grammar.walks({"type": "string", **keywords}, count)]


def accepted(grammar, values, **keywords):
    texts = grammar.accepted(keywords, [json.dumps(value) for value in values])
    return [json.loads(text) for text in texts]


def search(pattern, text):
    """As in JavaScript, where $ is the very end."""
    return re.search(re.sub(r"\$(?![^[]*\])", r"\\Z", pattern), text, re.ASCII)


def random_pattern(chance, depth):
    if depth == 0:
        return chance.choice(["a", "b", "[ab]", "[^a]", ".", "a", "b", "^", "$", ""])
    x, y = random_pattern(chance, depth - 1), random_pattern(chance, depth - 1)
    repeat = chance.choice(["*", "+", "?", "{2}", "{1,2}", "{2,}", "*?"])
    forms = [x + y, x + y, f"({x}|{y})", f"(?:{x}){repeat}{y}", f"(?={x}){y}", f"{x}(?!{y})"]
    return chance.choice(forms)


def test_random_patterns_match_what_python_matches(grammar):
    chance = random.Random(1)
    values = ["".join(letters) for n in range(4) for letters in itertools.product("abc", repeat=n)]
    compared = 0
    for _ in range(150):
        pattern = chance.choice(["{}", "^{}$"]).format(random_pattern(chance, 3))
        if "its lookaheads or its $" in grammar.error({"pattern": pattern}):
            continue
        compared += 1
        expected = [value for value in values if search(pattern, value)]
        assert accepted(grammar, values, pattern=pattern) == expected, pattern
    assert compared > 125


@pytest.mark.parametrize(
    ("pattern", "example"),
    [
        (r"^\d{3}-\w+\.[^\d\n]$", "123-a_b.é"),
        (r"^[\]\-a-c\\]+[+-]$", "]-b\\+"),
        (r'^"\t\x41\u00e9[😀-😏]{2}$', '"\tAé😀😏'),
        (r"^(?P<x>a{)}$", "a{}"),
        (r"^(?=.*[A-Z])(?=.*\d)[ -~]{8,12}$", "hunter2Hunt"),
        (r"^(?!\.)(?!.*\.\.)[a-z.]*[a-z]@([a-z][a-z-]*\.)+[a-z]{2,}$", "a.b@c-d.org"),
        (r"^((?!ab)[ab])*$", "bbaa"),
        ("needle", "hay needle hay"),
    ],
)
def test_patterns(grammar, pattern, example):
    assert accepted(grammar, [example], pattern=pattern) == [example]
    for value in strings(grammar, pattern=pattern, maxLength=30):
        assert search(pattern, value)


def test_what_javascript_has_and_python_lacks(grammar):
    for value in strings(grammar, 10, pattern=r"^\p{Lu}\P{L}$"):
        first, second = map(unicodedata.category, value)
        assert first in ("Lu", "Cn") and second[0] != "L"  # The Unicode versions may differ.
    pattern = r"^(?<face>\u{1F600}\ud83d\ude01)\s[^]$"
    assert accepted(grammar, ["😀😁\xa0\n", "😀😁a\n"], pattern=pattern) == ["😀😁\xa0\n"]


def host(name):
    assert len(name) <= 253 and name.encode("idna")
    assert not any(label.strip("-") != label for label in name.split("."))


def address(text):
    host(email.headerregistry.Address(addr_spec=text).domain)


def uri(text):
    parts = urllib.parse.urlsplit(text)
    assert parts.scheme and parts.hostname and parts.port != 0
    assert urllib.parse.quote(text, safe="%/:?#@!$&'()*+,;=") == text


def uuid4(text):
    assert uuid.UUID(text).version == 4


FORMATS = {
    "date": (
        datetime.date.fromisoformat,
        ["2000-02-29", "2024-02-29"],
        ["1900-02-29", "2023-04-31"],
    ),
    "time": (datetime.time.fromisoformat, ["23:59:59Z", "01:02:03.5-07:00"], ["24:00:00Z"]),
    "date-time": (
        pydantic.TypeAdapter(pydantic.AwareDatetime).validate_python,
        ["2026-12-31T10:00:00Z"],
        ["2026-12-31T10:00:00", "2026-13-01T10:00:00Z"],
    ),
    "duration": (
        pydantic.TypeAdapter(datetime.timedelta).validate_python,
        ["P1Y2M3DT4H5M6S", "PT90S", "P2W"],
        ["P", "P1DT", "1D"],
    ),
    "email": (address, ["first.last+tag@mail.example.org"], ["a..b@c.org", "a@b", "a"]),
    "hostname": (host, ["localhost", "www.my-site.example"], ["-a.org", "a..org"]),
    "ipv4": (ipaddress.IPv4Address, ["192.0.2.255"], ["256.0.0.1", "01.2.3.4"]),
    "ipv6": (ipaddress.IPv6Address, ["::", "2001:db8::1", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2"]),
    "uri": (uri, ["https://example.org:8080/a%20b?c=d#e"], ["example.org", "http://a.org/ b"]),
    "base64": (lambda text: base64.b64decode(text, validate=True), ["YQ==", "YWI="], ["YQ="]),
    "uuid": (uuid.UUID, [str(uuid.NAMESPACE_DNS)], ["6ba7b810"]),
    "uuid4": (uuid4, [str(uuid.UUID(int=0, version=4))], [str(uuid.NAMESPACE_DNS)]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats(grammar, name):
    parse, good, bad = FORMATS[name]
    assert accepted(grammar, good + bad, format=name) == good
    for value in strings(grammar, format=name):
        parse(value)


def test_a_format_of_zods_own_is_held_to_its_pattern(grammar):
    assert accepted(grammar, ["+1", "1"], format="e164", pattern=r"^\+\d+$") == ["+1"]
