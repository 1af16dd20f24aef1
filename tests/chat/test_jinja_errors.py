"""Templates that are wrong get a message with a position."""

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


@pytest.mark.parametrize(
    "source",
    [
        "{% import 'config.json' as c %}",
        "{% from 'config.json' import c %}",
        "{% extends 'config.json' %}",
        "{{ ''.__class__.__mro__ }}",
        "{{ range.__globals__.os }}",
        "{{ range['__call__'](1) }}",
        "{{ range | attr('__globals__') }}",
        "{{ '{0.__class__}'.format(1) }}",
        "{{ self._TemplateReference__context }}",
        "{{ open('config.json') }}",
    ],
)
def test_nothing_leads_to_a_file_or_to_code(ours, source):
    assert re.search("undefined|not supported|no filter", ours(source)["error"])
