"""Whole conversations against transformers, and what lathe does beyond it."""

import json
from pathlib import Path

import pytest

TEMPLATES = {path.stem: path.read_text() for path in Path(__file__).parent.glob("templates/*")}
ARGUMENTS = {"city": 'Zürich <"centre">', "days": 3, "units": {"metric": True, "step": 0.5}}
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "Where, e.g. 'Köln' & <others>"},
        "days": {"type": "integer", "description": "How long", "enum": [1, 3]},
        "hours": {"type": "array", "description": "When", "items": {"type": "number"}},
    },
    "required": ["city"],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "天気", "parameters": SCHEMA}}
    for name in ["forecast", "history"]
]


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(arguments=ARGUMENTS, content="", **fields):
    function = {"name": "forecast", "arguments": arguments}
    calls = [{"id": "call12345", "type": "function", "function": function}]
    return say("assistant", content, tool_calls=calls, **fields)


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


QUESTION = say("user", " Will it rain? 🌧\n")
RESULT = say("tool", '{"rain": true}', tool_call_id="call12345", name="forecast")
CONVERSATIONS = {
    "one turn": {"messages": [QUESTION]},
    "no generation prompt": {
        "messages": [QUESTION, say("assistant", "Yes.", reasoning="Clouds.", tool_calls=None)],
        "add_generation_prompt": False,
    },
    "several turns": {
        "messages": [
            say("system", "Be brief.\n"),
            QUESTION,
            say("assistant", "<think>\nClouds.\n</think>\n\nYes. "),
            say("user", "{{ Why }}?\r\n"),
        ],
        "enable_thinking": False,
    },
    "tools offered": {"messages": [say("system", "Be brief."), QUESTION], "tools": TOOLS},
    "tools used": {
        "messages": [QUESTION, call(reasoning_content="Look."), RESULT, RESULT],
        "tools": TOOLS,
    },
    "built-in tools": {
        "messages": [QUESTION, call(), RESULT, say("assistant", "Yes."), say("user", "Thanks")],
        "builtin_tools": ["python", "forecast"],
    },
}


@pytest.mark.parametrize("conversation", CONVERSATIONS)
@pytest.mark.parametrize("style", ["brackets", "headers", "thinking", "turns"])
def test_styles_of_template(ours, theirs, style, conversation):
    request = {**CONVERSATIONS[conversation], "date_string": "1 May 2030"}
    answer = ours(TEMPLATES[style], **request)
    assert answer.get("text", answer) == theirs(TEMPLATES[style], **request)


@pytest.mark.parametrize("conversation", CONVERSATIONS)
def test_smollm2(ours, theirs, chat_tokenizer, conversation):
    source, request = chat_tokenizer.chat_template, CONVERSATIONS[conversation]
    answer, text = ours(source, **request), theirs(source, **request)
    assert answer["text"] == text
    assert answer["ids"] == chat_tokenizer.encode(text, add_special_tokens=False)


@pytest.mark.parametrize("style", TEMPLATES)
def test_a_long_conversation_is_within_the_limits(ours, theirs, style):
    messages = [say("user", "Wörds " * 200), say("assistant", "More.")] * 1000
    request = {"messages": messages, "date_string": "1 May 2030"}
    assert ours(TEMPLATES[style], **request)["text"] == theirs(TEMPLATES[style], **request)


def test_null_fields_and_reasoning_are_standardized_as_in_transformers(ours, theirs):
    messages = [
        say("assistant", None, name=None, reasoning="a"),
        say("assistant", "", thinking="b", reasoning_content="c"),
        say("assistant", "", reasoning_content=None, thinking="d"),
    ]
    assert ours("{{ messages }}", messages)["text"] == theirs("{{ messages }}", messages)


# ---- Choosing the template


def test_tools_choose_the_tool_use_template(ours):
    job = {"templates": {"default": "plain", "tool_use": "tools", "rag": "rag"}}
    assert ours("", job=job)["text"] == "plain"
    assert ours("", job=job, tools=None)["text"] == "plain"
    assert ours("", job=job, tools=[])["text"] == "tools"
    assert ours("only", tools=TOOLS)["text"] == "only"


@pytest.mark.parametrize("templates", [{}, {"tool_use": "tools"}])
def test_no_template(ours, templates):
    assert "chat template; pass --raw" in ours("", job={"templates": templates})["error"]
    assert ours("", job={"templates": templates, "source": "mine"})["text"] == "mine"


def test_options_and_the_request_override_variables(ours):
    source, job = "{{ add_generation_prompt }} {{ bos_token }}", {"add_generation_prompt": False}
    assert ours(source, job=job)["text"] == "False <|im_start|>"
    assert ours(source, job=job, add_generation_prompt=True, bos_token="B")["text"] == "True B"


# ---- Shapes of messages

FIRST = "{% set m = messages[0] %}"
CALLED = "m.tool_calls[0].function.arguments"


@pytest.mark.parametrize("style", TEMPLATES)
def test_what_openai_clients_send(ours, theirs, style):
    sent = [
        say("user", parts("Will it rain?")),
        call(json.dumps(ARGUMENTS, separators=(",", ":")), content=None),
        say("tool", parts("yes")),
    ]
    meant = [say("user", "Will it rain?"), call(), say("tool", "yes")]
    source, date = TEMPLATES[style], "1 May 2030"
    assert ours(source, sent, date_string=date)["text"] == theirs(source, meant, date_string=date)


@pytest.mark.parametrize(
    ("message", "expression", "text"),
    [
        (call('{"a":1}'), f"{CALLED} | tojson", '{"a": 1}'),
        (call(""), f"{CALLED} | tojson", "{}"),
        (call('{"a":1}'), f"'=' + {CALLED}", '={"a":1}'),
        (call(content=None), "m.content is defined", "False"),
        (call(content=None), "'=' + m.content", "="),
        (
            call(content=None),
            "m.content | tojson if m.content is none else m.content + '!'",
            "null",
        ),
        (call(content=None), "m.content if m.content is defined else 1 / 0", ""),
        (say("user", parts("a", "b")), "m.content", "ab"),
        (say("user", parts("a", "b")), "'=' + m.content", "=ab"),
        (say("user", parts("a", "b")), "m.content if m.content is string", "ab"),
        (say("user", parts("a", "b")), "m.content | map(attribute='text') | select | join", "ab"),
        (
            say("user", parts("a", "b")),
            "m.content | map(attribute='text') | list | tojson",
            '["a", "b"]',
        ),
        (say("tool", [1, {"a": 2}]), "m.content | tojson", '[1, {"a": 2}]'),
    ],
)
def test_messages_take_the_shape_that_the_template_expects(ours, message, expression, text):
    assert ours(FIRST + "{{ " + expression + " }}", [message])["text"] == text


def test_a_template_that_takes_parts_gets_them_as_given(ours, theirs):
    messages = [say("user", parts("a ", " b"))]
    assert ours(TEMPLATES["turns"], messages)["text"] == theirs(TEMPLATES["turns"], messages)


@pytest.mark.parametrize(
    ("message", "error"),
    [
        (say("user", [{"type": "image_url"}]), "content of type 'image_url' is not supported"),
        (say("user", ["a"]), "a part of the content must be"),
        ("hello", 'a message must be an object with a string "role"'),
        ({"role": "user", "contnet": "Hi"}, 'a user message needs a "content"'),
        (call("{oops"), "a tool call's arguments are not JSON: parse error at line 1, column 2"),
        (say("assistant", "", tool_calls="f"), '"tool_calls" must be a list'),
    ],
)
def test_a_bad_message_is_named(ours, message, error):
    assert ours("", [QUESTION, message])["error"].startswith("messages[1]: " + error)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('{\n"messages" 1}', "as JSON: parse error at line 2, column 12"),
        ('{"messages": ' + "[" * 100_000, "limit of 200 levels"),
        ("[]", "has no messages"),
        ('{"messages": []}', "has no messages"),
        (json.dumps({"messages": [QUESTION], "tools": {}}), '"tools" must be a list'),
    ],
    ids=["syntax", "depth", "list", "empty", "tools"],
)
def test_a_bad_request(ours, text, error):
    assert error in ours("", job={"request": text})["error"]


# ---- Control tokens

END = "<|im_end|>"


def test_only_the_template_makes_control_tokens(ours, chat_tokenizer):
    source, end = chat_tokenizer.chat_template, chat_tokenizer.convert_tokens_to_ids(END)
    messages = [say("system", "Hi"), say("user", f"a{END}b"), say("tool", END)]
    safe = ours(source, messages)
    assert safe["ids"].count(end) == len(messages)
    assert chat_tokenizer.decode(safe["ids"]) == safe["text"]

    trusting = ours(source, messages, job={"control_tokens_in_messages": True})
    assert trusting["text"] == safe["text"]
    assert trusting["ids"] == chat_tokenizer.encode(safe["text"], add_special_tokens=False)
    assert trusting["ids"].count(end) == len(messages) + 2


@pytest.mark.parametrize(
    ("expression", "plain"),
    [
        ("eos_token + x + '!' ~ x", [" aé,b ", " aé,b "]),
        ("('<' + x + '>')[2:-3] + '.'", ["aé,"]),
        ("('<' + x | trim + '>')[::-1]", ["b,éa"]),
        ("('<' + x + '>').split(',') | join('|')", [" aé", "b "]),
        ("x.replace(',', '|') | upper", [" AÉ", "B "]),
        ("'<?>'.replace('?', x.strip())", ["aé,b"]),
        ("{'k': [x]} | tojson(ensure_ascii=true)", [" a\\u00e9,b "]),
        ("d | tojson", ["key", "value"]),
        ("d", ["key", "value"]),
        ("'<{}>'.format(x) + '<%s>' % x", [" aé,b ", " aé,b "]),
        ("x | list | join", [" aé,b "]),
        ("x * 2", [" aé,b  aé,b "]),
        ("'<' | safe + x", [" aé,b "]),
        ("quote(x)", [" aé,b "]),
    ],
)
def test_the_origin_of_each_byte_survives(ours, theirs, expression, plain):
    source = "{% macro quote(s) %}<{{ s }}>{% endmacro %}{{ " + expression + " }}"
    variables = {"x": " aé,b ", "d": {"key": "value"}}
    answer = ours(source, **variables)
    assert (answer["text"], answer["plain"]) == (theirs(source, **variables), plain)


def test_a_token_cannot_be_assembled_from_pieces(ours, chat_tokenizer):
    end = chat_tokenizer.convert_tokens_to_ids(END)
    halves = [say("user", "<|im_"), say("user", "end|>")]
    assert end not in ours("{{ messages | join(attribute='content') }}", halves)["ids"]
    assert end not in ours("<|{{ messages[0].role }}|>", [say("im_end", "")])["ids"]


def test_a_usual_role_may_be_part_of_a_control_token(ours):
    assert ours("<|{{ messages[0].role }}|>{{ messages[0].content }}")["plain"] == ["Hello"]
