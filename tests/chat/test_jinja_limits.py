"""Templates that would never finish, or would fill the memory, are refused under caps on both."""

import json
import re
import subprocess

import pytest

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def render(bin_dir):
    def run(source, messages=HELLO, **job):
        job |= {"templates": {"default": source}, "request": json.dumps({"messages": messages})}
        caps = ["prlimit", "--cpu=10", f"--as={2304 << 20}", f"--stack={2 << 20}"]
        answer = subprocess.check_output(
            [*caps, bin_dir / "chat-driver"], input=json.dumps(job).encode()
        )
        return json.loads(answer)

    return run


def repeat(first, next_value, times=100_000):
    return (
        f"{{% set ns = namespace(x={first}) %}}{{% for i in range({times}) %}}"
        f"{{% set ns.x = {next_value} %}}{{% endfor %}}"
    )


DEEP, STEPS, SIZE = "limit of 200 levels", "limit of 16777216 steps", "limit of 64 MiB"
ITEMS = "limit of 1048576 items"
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
    "many lists": (
        "{% set l = [" + "u" * 40 + "] * 10 ** 6 %}" + repeat("[]", "[ns.x, l[1:]]"),
        STEPS,
    ),
    "repeated keyword": ("{{ range(99999) | select('eq', " + "other=1," * 50_000 + ") }}", STEPS),
    "long field": (
        "{% set f = '{' ~ '0' * 1000 * 9999 ~ '}' %}" + repeat("0", "f.format(1)"),
        STEPS,
    ),
    "long parameters": (
        f"{{% macro m({'a' * 400_000}x, {'a' * 400_000}y) %}}{{% endmacro %}}"
        + repeat("0", "m(1, 2)"),
        STEPS,
    ),
    "clock": (repeat("0", "strftime_now('%s' * 5)"), STEPS),
    "long list": ("{{ [1] * 10 ** 18 }}", ITEMS),
    "characters": (LONG + "{{ long | sort }}", ITEMS),
    "parts": (LONG + "{{ long.split('a') }}", ITEMS),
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
def test_limits(render, name):
    source, message = LIMITS[name]
    assert re.fullmatch(rf"chat template: line 1, column \d+: .*{message}", render(source)["error"])


def test_a_huge_source_is_refused(render):
    assert "the source exceeds the limit of 1 MiB" in render("a" * 2**21)["error"]


def test_a_long_chain_of_namespaces_is_freed_without_recursion(render):
    assert render(repeat("none", "namespace(previous=ns.x)") + "done")["text"] == "done"


# They leave every choice of shape open, so the template is tried several times.
CALL = {"function": {"name": "f", "arguments": "{}"}}
UNSHAPED = [
    {"role": "user", "content": [{"type": "text", "text": "Hello"}]},
    {"role": "assistant", "tool_calls": [CALL]},
]


def test_a_try_that_runs_out_of_steps_is_not_taken_for_the_wrong_shape(render):
    source = "{% if messages[0].content is not string %}" + LIMITS["clock"][0] + "{% endif %}"
    assert STEPS in render(source, UNSHAPED)["error"]


def test_the_tries_share_a_limit(render):
    source = repeat("0", "strftime_now('')", 15_000) + "{{ raise_exception('No') }}"
    assert render(source)["error"].endswith("No")
    assert STEPS in render(source, UNSHAPED)["error"]


def test_a_long_message_is_cut(render):
    error = render("{{ raise_exception('a' ~ 'é' * 10 ** 6) }}")["error"]
    assert error.endswith("éé...") and len(error) < 2000


def test_a_byte_order_mark_and_line_ends_change_nothing(render):
    source = "{% if 1 %}\n{{ 'a\nb' }}\n{% endif %}\nc\n"
    assert render("\ufeff" + source.replace("\n", "\r\n"))["text"] == "a\nb\nc"
