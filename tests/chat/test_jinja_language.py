"""The template language, against the Jinja2 that transformers sets up."""

import itertools

import pytest

VARIABLES = {
    "s": "  Héllo, wörld 日本語 🙂\n",
    "quotes": "a \"b\" 'c' \\ <d> & \t\x01\x7f\u00a0\u2028",
    "numbers": [3, 1, 2, 1],
    "d": {"z": 1, "B": [True, None, 2.5], "é": {"k": "v"}, "a": {}, "e": []},
    "schema": {"type": "array", "items": {"type": "string"}},
    "people": [
        {"name": "bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "Al", "age": 25, "pet": {"kind": "dog"}, "admin": True},
        {"name": "Cy", "age": 30, "pet": {"kind": "cat"}},
    ],
    "huge": [2**63 - 1, 2**64 - 1, -(10**30)],
    "floats": [0.1, 1.0, -0.0, 1e15, 1e16, 1e-4, 1e-5, 1.5e300, 123456.789],
}

EXPRESSIONS = r"""
none, True, false, 1_000, 1.50, 2e3, 1E-2, "a" 'b', (), (1,), [1, 2,], {'a': {'b': 1}}
'\n\t\\\'\"\x41\u00e9\U0001F642\101\q'
nothing
[nothing], nothing | length, nothing | list, nothing == nothing, nothing ~ 1, 1 in nothing
[s, quotes, "it's"], d, huge, floats
1 + 2 * 3 - 4, 7 / 2, 6 / 3, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, -numbers[0], +2, true + 1, 0.1 + 0.2
7 // 2, -7 // 2, 7 // -2, 7 % 3, -7 % 3, 7 % -3, 7.5 // 2, -7.5 % 2
'ab' * 2, 2 * [1], 'a' * -1, [1] + [2], (1,) + (2,), 1 ~ none ~ [1], 'a' + ' b ' | trim + 'c'
1 < 2 < 3, 1 < 3 < 2, 1 == 1.0, 1 == true, '1' == 1, 'B' < 'a', [1, 2] < [1, 3], 2 >= 2, 1 != 1
[1] == (1,), {'a': 1, 'b': 2} == {'b': 2, 'a': 1}, none == nothing, huge[1] == huge[1]
'ö' in s, '' in '', 2 in numbers, 'z' in d, 'y' not in d, not 5 in numbers
0 or 'x', 1 and [], '' and 1, none or none, not [], not 'a', not 0.0, 1 or 1 / 0
1 if d else 2, 1 if not d else 2 if not s else 3, (1 if false) is defined
numbers[0], numbers[-1], numbers.1, numbers[9] is defined, s[3], s[-2], [[1, 2]].0.1, {1: 'a'}[1]
numbers[1:], numbers[:-1], numbers[::-1], numbers[::2], numbers[3:0:-2], numbers[-9:9], [][::-1]
s[2:7], s[::-1], s[-5::2], s[5:2], s[none:3], s[9:1:-3]
d.z, d['é'].k, d.y is defined, none.x is defined, s.x is defined, s['x'] is defined
schema['items'], schema.items is mapping, schema.items is callable, d['items'] is defined
d.keys() | list, d.values() | list, d.items() | list, d.get('z'), d.get('y'), d.get('y', 5)
d.keys(), d.values(), d.items(), d.keys() is sequence, 'z' in d.keys(), d.items() | length
numbers.count(1), numbers.index(2), numbers.copy(), dict(d, z=2), dict([('a', 1)], b=2)
s.strip(), s.lstrip(), s.rstrip(), s.strip(' \n🙂H'), '\u3000\x1c a\u00a0'.strip(), 'ab'.strip('')
s.split(), s.split(none, 1), s.split('l'), s.split('l', 1), ''.split(','), ' '.split()
s.rsplit(none, 1), s.rsplit('l', maxsplit=1), 'aaa'.rsplit('aa'), 'aaa'.split('aa')
'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.partition('='), 'a'.rpartition('=')
'a\nb\r\n\nc\u2028d\n'.splitlines(), 'a\r\nb'.splitlines(true), '-'.join(['a', 'b'])
s.startswith('  H'), s.endswith(('x', '\n')), s.endswith('x'), s.count('l')
s.find('l'), s.rfind('l'), s.find('l', 6), s.find('l', -12, -1), s.find('x'), s.rfind('l', 0, 6)
'abc'.removeprefix('a'), 'abc'.removesuffix('bc'), 'abc'.removeprefix('c')
s.replace('l', 'LL'), s.replace('l', '', 2), 'aé'.replace('', '-'), s | replace('ö', 0)
s.upper(), s.lower(), "it's a-b c".title(), 'éA b'.capitalize(), 'ßﬁ' | upper, 'ΣΑΣ İ' | lower
"it's a-b (c)d" | title, 'aB' | capitalize, none | upper, 5 | trim, 'xax' | trim('x')
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' '.isspace(), 'a1'.islower()
'{}-{}{{}}'.format(1, 'b'), '{1}{0}{x}'.format('a', [1], x=none)
'%s is %d%%, %r %.2f %f' % ('a', 5.9, 'b', 2.675, 1), '%s' % numbers, '%s-%s' | format(1, 2)
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true), 'a\n\nb' | indent('>', blank=true)
quotes | e, quotes | safe | e, '<' | safe + quotes, quotes + '<' | safe, '<' | safe ~ quotes
d | tojson, quotes | tojson, s | tojson, huge | tojson, floats | tojson, (1, 2) | tojson
d | tojson(indent=2), d | tojson(indent=0), d | tojson(indent='\t', sort_keys=true)
[s, quotes] | tojson(ensure_ascii=true), d | tojson(separators=(',', ':')), s | tojson(4)
{1: 2, none: 3, 2.5: 4, false: 5} | tojson, [1e308 * numbers[0], 1e308 * -numbers[0]] | tojson
'12' | int, ' -3.7 ' | int, 'x' | int, 'x' | int(7), 3.9 | int, true | int, none | int
'1.5' | float, 2 | float, 'x' | float, -2 | abs, -2.5 | abs, 5 | string, [1] | string
2.5 | round, 2.675 | round(2), 3 | round, 2.11 | round(1, 'ceil'), 2.19 | round(1, 'floor')
nothing | default('a'), none | default('a'), '' | d('a', true), nothing | default
s | length, d | count, s | list, d | list, s | first, d | last, [] | first is defined
numbers | sort, numbers | sort(true), ['b', 'A', 'C'] | sort, ['b', 'C'] | sort(false, true)
people | sort(attribute='age', reverse=true) | map(attribute='name') | join(', ')
d | dictsort | map('first') | list, {'a': 2, 'b': 1} | dictsort(by='value'), d | items | list
numbers | min, numbers | max, people | max(attribute='age'), numbers | sum, nothing | items | list
numbers | unique | list, ['a', 'A'] | unique | list, numbers | reverse | list, 'abc' | reverse
numbers | join, people | join('/', attribute='pet.kind'), people | sum(attribute='age')
numbers | select('odd') | list, numbers | reject('>', 1) | list, [0, 1, ''] | select | list
people | selectattr('age', 'equalto', 30) | list, people | rejectattr('admin') | list | length
people | selectattr('pet.kind', 'in', ['dog']) | first, none | selectattr('a') | list
people | map(attribute='admin', default='no') | list, ['a '] | map('replace', 'a', 'b') | list
'true even if empty' if [] | select else 'false', [] | select is sequence
range(3) | list, range(1, 7, 2) | list, range(3, 0, -1) | list, range(0) | list
4 is even, 4 is odd, 9 is divisibleby 3, 9 is not divisibleby(2), 1 is in numbers, 1 is eq 1
'a' is lower, 'a' is upper, false is sameas false, 0 is sameas false, 2 is gt 1 and 1 is le 1
strftime_now('%Y') | int > 2000, strftime_now('%d %b %%') | length, strftime_now('')
tools, documents, add_generation_prompt, bos_token, messages
"""

STATEMENTS = [
    "{% if 0 %}a{% elif nothing %}b{% elif 1 %}c{% else %}d{% endif %}",
    "{% for x in numbers %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b') }}{% endfor %}",
    "{% for x in numbers if x > 1 %}{{ x, loop.last }}{% else %}none{% endfor %}",
    "{% for x in nothing %}a{% else %}empty{% endfor %}",
    "{% for k, v in d.items() %}{{ k, v }}{% endfor %}{% for c in 'aé' %}{{ c }}.{% endfor %}",
    "{% for a, (b, c) in [(1, (2, 3))] %}{{ a + b + c }}{% endfor %}",
    "{% for x in range(9) %}{% if x is odd %}{% continue %}{% endif %}{{ x }}"
    "{% for y in 'ab' %}{{ y }}{{ loop.index }}{% break %}{% endfor %}{{ loop.index }}"
    "{% if x > 3 %}{% break %}{% endif %}{% endfor %}",
    "{% set n = 0 %}{% for x in numbers %}{% set n = n + x %}{{ n }}{% endfor %}{{ n }}{{ x }}",
    "{% set ns = namespace({'m': 1}, n=0) %}{% for x in numbers %}{% set ns.n = ns.n + x %}"
    "{% endfor %}{{ ns.n, ns['m'], ns.other is defined }}",
    "{% if true %}{% set a, b = 1, 2 %}{% set s = s | trim %}{% endif %}{{ a, b, s }}",
    "{% set block %} a {% set inner = 1 %}{{ s }}{% endset %}{{ block, inner }}",
    "{% set block | trim | upper %} a {% endset %}{{ block }}",
    "{% filter replace('a', 'b') | upper %}a{{ 1 }}{% endfilter %}",
    "{% generation %}a{{ 1 }}{% endgeneration %}",
    "{% macro m(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) + m(1, c=3) + m(b=0) }}",
    "{% macro m(n) %}{{ n }}{% if n %}{{ m(n - 1) }}{% endif %}{{ n }}{% endmacro %}{{ m(100) }}",
    "{% macro m() %}{{ x }}{{ late }}{% set s = 1 %}{% endmacro %}{% set late = 2 %}"
    "{% for x in [1] %}{{ m() }}{% endfor %}{{ s }}",
    "{% macro m(a) %}{{ varargs, kwargs }}{% endmacro %}{{ m(1, 2, k=3) }}",
    "{% macro m(a) %}<{{ caller(a) }}>{% endmacro %}{% call(x) m(1) %}{{ x + 1 }}{% endcall %}",
    "a\n  {% raw %}\n{{ x }}{% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{{ '}}' }}{{ {'a': {'b': 1}} }}{# {{ #} { } }} %} {",
    "{% if false %}{{ 1 | no_such_filter }}{% endif %}",
    "a\r\nb\rc\n\n",
    "",
]

TYPE_TESTS = "defined undefined none boolean true false integer float number string mapping"
TYPE_TESTS += " iterable sequence callable"
SAMPLES = "[nothing, none, true, false, 0, 1.0, huge[2], 'a', [], (1,), {}, range]"

SOURCES = [
    *("{{ " + line + " }}" for line in EXPRESSIONS.strip().split("\n")),
    *STATEMENTS,
    *(f"{{% for x in {SAMPLES} %}}{{{{ x is {t} }}}}{{% endfor %}}" for t in TYPE_TESTS.split()),
]


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("source", SOURCES)
def test_renders_as_jinja_does(ours, theirs, source):
    answer = ours(source, **VARIABLES)
    assert answer.get("text", answer) == theirs(source, **VARIABLES)


@pytest.mark.parametrize("tag", ["{%L set x = 1 R%}", "{#L note R#}", "{{L 1 R}}"])
def test_whitespace_control(ours, theirs, tag):
    spaces = ["", " \t", "\n", "\n  ", " \n\n", "a ", "\n\u00a0"]
    rights = ["", "-"] if tag.startswith("{{") else ["", "-", "+"]
    for left, right, before, after in itertools.product(["", "-", "+"], rights, spaces, spaces):
        source = (before + tag.replace("L", left).replace("R", right) + after) * 2
        assert ours(source)["text"] == theirs(source), repr(source)
