"""Templates that are wrong, or that would never finish, get a message with a position."""

import re

import pytest
from jinja2 import TemplateError

ERRORS = [
    ("a\né {{ raise_exception('No ' ~ 1) }}", "line 2, column 6: No 1"),
    ("{{ 1 +", "line 1, column 1: the tag is never closed with '}}'"),
    ("{{ 1 + }}", "line 1, column 8: expected an expression but found '}}'"),
    ("{{ [1 2] }}", "line 1, column 7: expected ',' or ']' but found '2'"),
    ("{{ 'a }}", "line 1, column 4: the string is never closed"),
    ("{{ '\\xZ' }}", "line 1, column 5: the escape names no character"),
    ("\n{# a", "line 2, column 1: the comment is never closed"),
    ("{% raw %} a", "line 1, column 1: 'raw' is never closed"),
    ("{% if 1 %}\na", "line 2, column 2: expected 'endif' but found the end of the template"),
    ("{% if 1 %}{% endfor %}", "column 14: the tag 'endfor' is out of place or not supported"),
    ("{% include 'a' %}", "line 1, column 4: the tag 'include' is out of place or not supported"),
    ("{% break %}", "line 1, column 4: 'break' is outside a loop"),
    ("{% set 1 = 2 %}", "column 8: only a name or a namespace's attribute can be assigned"),
    ("{% set messages.a = 2 %}", "line 1, column 16: expected a namespace but found a list"),
    ("{% set a, b = [1] %}", "line 1, column 8: expected 2 values to unpack but found 1"),
    ("{{ nothing.a }}", "line 1, column 11: 'nothing' is undefined"),
    ("{{ 'a' + messages[0].name }}", "line 1, column 8: 'name' is undefined"),
    ("{{ 'a' + 1 }}", "line 1, column 8: expected a string but found an integer"),
    ("{{ messages.append(1) }}", "line 1, column 12: 'append' is undefined"),
    ("{{ 1 // 0 }}", "line 1, column 6: division by zero"),
    ("{{ 'a'[::0] ~ 1 / 0 }}", "line 1, column 7: a slice's step is zero"),
    ("{{ 1 | nope }}", "line 1, column 8: there is no filter named 'nope'"),
    ("{{ 1 is nope }}", "line 1, column 9: there is no test named 'nope'"),
    ("{{ 1 | tojson(nope=1) }}", "line 1, column 8: unexpected argument 'nope'"),
    ("{{ nothing | tojson }}", "line 1, column 14: 'nothing' is undefined"),
    ("{% for x in none %}{% endfor %}", "expected a string, a list or a mapping but found none"),
    ("{% macro m() %}\n{{ 1 < 'a' }}{% endmacro %}{{ m() }}", "line 2, column 6: expected a"),
]


@pytest.mark.parametrize(("source", "message"), ERRORS)
def test_fails_where_jinja_does(ours, theirs, source, message):
    assert message in ours(source)["error"]
    with pytest.raises((TemplateError, SyntaxError, TypeError, ValueError, ZeroDivisionError)):
        theirs(source)


def repeat(first, next_value, times=100_000):
    return (
        f"{{% set ns = namespace(x={first}) %}}{{% for i in range({times}) %}}"
        f"{{% set ns.x = {next_value} %}}{{% endfor %}}"
    )


DEEP, STEPS, SIZE = "limit of 200 levels", "limit of 16777216 steps", "limit of 64 MiB"
LONG = "{% set long = 'a' * 1000 * 10000 %}"
LIMITS = {
    "parentheses": ("{{ " + "(" * 100_000 + " }}", DEEP),
    "signs": ("{{ " + "-" * 100_000 + "1 }}", DEEP),
    "nots": ("{{ " + "not " * 100_000 + "1 }}", DEEP),
    "sums": ("{{ 1" + " + 1" * 100_000 + " }}", DEEP),
    "filters": ("{{ 1" + " | abs" * 100_000 + " }}", DEEP),
    "blocks": ("{% if 1 %}" * 50_000, DEEP),
    "maps": ("{{ 'a' | map(" + "'map', " * 5000 + ") }}", DEEP),
    "nested lists": (repeat("[]", "[ns.x]"), DEEP),
    "nested methods": (repeat("[]", "[ns.x].count"), DEEP),
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "limit of 1000 levels"),
    "recursive default": ("{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "limit of 1000 levels"),
    "loops": ("{% for a in range(9999) %}" * 3 + "{% endfor %}" * 3, STEPS),
    "shared lists": (repeat("[]", "[ns.x, ns.x]", 100) + "{{ ns.x == ns.x }}", STEPS),
    "searches": (LONG + repeat("0", "'b' in long"), STEPS),
    "hoarding": (LONG + repeat("[]", "ns.x + [long ~ i]"), STEPS),
    "long list": ("{{ [1] * 10 ** 18 }}", STEPS),
    "doubling": (repeat("'a'", "ns.x + ns.x"), SIZE),
    "output": (LONG + "{% for i in range(9) %}{{ long }}{% endfor %}", SIZE),
    "range": ("{{ range(10 ** 18) }}", "limit of 100000 items"),
    "power": ("{{ 9 ** (9 ** 9) }}", "an integer exceeds 64 bits"),
    "quotient": ("{{ (-9223372036854775807 - 1) // -1 }}", "an integer exceeds 64 bits"),
    "escaped macro": (
        "{% set ns = namespace() %}{% for i in [1] %}{% macro m() %}{{ i }}{% endmacro %}"
        "{% set ns.m = m %}{% endfor %}{{ ns.m() }}",
        "after the end of the block that defined it",
    ),
    "cycle": (repeat("0", "ns", 1) + "{{ ns }}", "cannot print a namespace"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits(ours, name):
    source, message = LIMITS[name]
    assert re.fullmatch(rf"chat template: line 1, column \d+: .*{message}", ours(source)["error"])


def test_a_huge_source_is_refused(ours):
    assert "the source exceeds the limit of 1 MiB" in ours("a" * 2**21)["error"]


def test_a_long_chain_of_namespaces_is_freed_without_recursion(ours):
    assert ours(repeat("none", "namespace(previous=ns.x)") + "done")["text"] == "done"
