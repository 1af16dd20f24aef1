"""Bad requests get their API's error, which names the field at fault."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.helpers.checkpoints import TINY_CONFIG, tiny_checkpoint
from tests.helpers.clients import (
    CHAT,
    COMPLETIONS,
    COUNT_TOKENS,
    MESSAGES,
    RESPONSES,
    anthropic_client,
    assistant,
    chat,
    error_of,
    every_way,
    result,
    user,
)
from tests.helpers.server import Server

CONTEXT = TINY_CONFIG["max_position_embeddings"]
HELLO = {"messages": [user("Hello")], "max_tokens": 1}
GOOD = {
    CHAT: HELLO,
    COMPLETIONS: {"prompt": "Hello", "max_tokens": 1},
    RESPONSES: {"input": "Hello", "max_output_tokens": 1},
    MESSAGES: HELLO,
    COUNT_TOKENS: HELLO,
}
every_path = pytest.mark.parametrize("path", GOOD)


@pytest.fixture(scope="module")
def server(lathe, tiny_chat):
    template = Path(__file__).with_name("templates") / "tagged_calls.jinja"
    with Server(lathe, tiny_chat, "--chat-template", template) as server:
        yield server


def refusal(response, path):
    assert response.status_code == 400, response.text
    error = error_of(path, response.json())
    assert error.type == "invalid_request_error"
    return error


def check_named(server, path, change, field):
    for stream in False, True:
        error = refusal(server.post(path, GOOD[path] | {"stream": stream} | change), path)
        assert error.message.startswith(field + " ")
        assert path.startswith(MESSAGES) or error.param == field


@every_path
def test_settings_that_are_wrong_or_not_supported(server, path):
    for field, value in [
        ("temperature", "hot"),
        ("temperature", -0.5),
        ("top_p", 1.5),
        ("top_k", 2.5),
        ("repeat_penalty", 0),
        ("repeat_penalty", 1e-44),
        ("seed", 1e30),
        ("max_completion_tokens", -2),
        ("max_completion_tokens", 2**63),
        ("stream", "yes"),
        ("stop", ["a"] * 257),
        ("stop", "a" * 1025),
        ("logit_bias", {"the": 1}),
        ("chat_template_kwargs", "x"),
        ("reasoning_format", "legacy"),
        ("grammar", 'root ::= "a"'),
        ("mirostat", 2),
        ("typical_p", 0.5),
        ("top_n_sigma", 1),
        ("min_tokens", 3),
    ]:
        check_named(server, path, {field: value}, field)


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


@pytest.mark.parametrize(
    ("path", "change", "field"),
    [
        (CHAT, {"messages": None}, "messages"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": [user("a"), {"role": "robot", "content": "b"}]}, "messages[1].role"),
        (CHAT, {"messages": [{"role": "user"}]}, "messages[0].content"),
        (CHAT, {"messages": [user([IMAGE])]}, "messages[0].content[0].type"),
        (CHAT, {"n": 129}, "n"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"functions": [{"name": "f"}]}, "functions"),
        (CHAT, {"modalities": ["audio"]}, "modalities[0]"),
        (CHAT, {"web_search_options": {}}, "web_search_options"),
        (CHAT, {"tools": [{"type": "custom"}]}, "tools[0].type"),
        (CHAT, {"tool_choice": "always"}, "tool_choice"),
        (CHAT, {"response_format": {"type": "yaml"}}, "response_format.type"),
        (CHAT, {"repeat_penalty": 1.1, "repeat_last_n": 64}, "repeat_last_n"),
        (CHAT, {"json_schema": {"type": "string"}, "ignore_eos": True}, "ignore_eos"),
        (COMPLETIONS, {"prompt": [1, -1]}, "prompt"),
        (COMPLETIONS, {"prompt": ["a"] * 129}, "prompt"),
        (COMPLETIONS, {"echo": True}, "echo"),
        (COMPLETIONS, {"suffix": "end"}, "suffix"),
        (COMPLETIONS, {"best_of": 3}, "best_of"),
        (RESPONSES, {"input": []}, "input"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "a"}]}, "input[0].type"),
        (RESPONSES, {"input": [user([{"type": "input_image"}])]}, "input[0].content[0].type"),
        (RESPONSES, {"tools": [{"type": "file_search"}]}, "tools[0].type"),
        (MESSAGES, {"messages": []}, "messages"),
        (MESSAGES, {"messages": [user([{"type": "image"}])]}, "messages[0].content[0].type"),
        (MESSAGES, {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "tools[0].type"),
        (MESSAGES, {"mcp_servers": [{"name": "a"}]}, "mcp_servers"),
        (
            MESSAGES,
            {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}},
            "context_management.edits[0]",
        ),
    ],
)
def test_each_apis_own_fields(server, path, change, field):
    check_named(server, path, change, field)


@pytest.mark.parametrize(
    ("path", "change", "words"),
    [
        (COMPLETIONS, {"prompt": ""}, "the prompt is empty"),
        (COMPLETIONS, {"prompt": [5, 320]}, "token id 320"),
        (COMPLETIONS, {"prompt": ["a", [5] * (CONTEXT + 1)]}, f"1025 tokens > {CONTEXT}"),
        (CHAT, {"logit_bias": {"320": 1}}, "logit_bias has token id 320"),
        (COMPLETIONS, {"prompt": "a" * 1_000_000}, "too long: at least"),
        (MESSAGES, {"messages": [user("a" * 1_000_000)]}, "too long: at least"),
        (CHAT, {"tool_choice": "required"}, "there are no tools"),
        (CHAT, {"json_schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        (CHAT, {"json_schema": {}, "messages": [user("a"), assistant("b")]}, "cannot continue"),
    ],
)
def test_requests_that_cannot_be_met(server, path, change, words):
    assert words in refusal(server.post(path, GOOD[path] | change), path).message


@every_path
def test_bodies_that_are_no_request(server, path):
    wide = json.dumps({str(key): 0 for key in range(20_000)}).encode()
    for body, words in [
        (b"", "invalid JSON"),
        (b'{"messages": [', "request:1:"),
        (b'{"prompt": "\xff"}', "invalid JSON"),
        (b'{"prompt": "\\ud800"}', "invalid JSON"),
        (b'{"temperature": NaN}', "temperature is nan"),
        (b"[]", "must be a JSON object"),
        (b"[" * 100_000, "nested more than"),
        (wide, "too many keys"),
    ]:
        assert words in refusal(server.post(path, data=body), path).message


def test_large_bodies_at_once_each_get_their_answer(server):
    padding = "a " * 200_000
    bodies = [HELLO | {"user": padding}, {"messages": [user(padding)]}] * 3
    with ThreadPoolExecutor(len(bodies)) as pool:
        responses = pool.map(lambda body: server.post(CHAT, body), bodies)
    assert [response.status_code for response in responses] == [200, 400] * 3


def places(value, trail=()):
    """The keys that lead to each part of a JSON value."""
    keys = value if isinstance(value, dict) else range(len(value) if isinstance(value, list) else 0)
    for key in keys:
        yield *trail, key
        yield from places(value[key], (*trail, key))


SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
FUNCTION = {"name": "f", "description": "d", "parameters": SCHEMA, "strict": True}
RICH = {
    CHAT: {
        "messages": [user("a"), assistant("b", "c", [("1", "f", {"a": 1})]), result("1", "d")],
        "tools": [{"type": "function", "function": FUNCTION}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "stream_options": {"include_usage": True},
        "logit_bias": [[5, 1]],
        "chat_template_kwargs": {"reasoning_effort": "low"},
    },
    COMPLETIONS: {"prompt": [[5, 6], "a"], "logprobs": 1, "n": 2, "stop": ["a"]},
    RESPONSES: {
        "input": [
            user([{"type": "input_text", "text": "a"}]),
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "b"}]},
            {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": "c"},
        ],
        "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function"} | FUNCTION]}],
        "text": {"format": {"type": "json_schema", "schema": {"type": "integer"}}},
    },
    MESSAGES: {
        "system": [{"type": "text", "text": "a"}],
        "messages": [
            user("b"),
            assistant([{"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}}]),
            user([{"type": "tool_result", "tool_use_id": "1", "content": "c"}]),
        ],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "f"},
        "thinking": {"type": "enabled", "budget_tokens": 0},
    },
}


@pytest.mark.parametrize("path", RICH)
def test_a_wrong_type_anywhere_is_served_or_refused(server, path):
    assert server.post(path, GOOD[path] | RICH[path]).status_code == 200
    for *trail, key in places(RICH[path]):
        for wrong in None, -1, "", [], {}:
            body = holder = copy.deepcopy(RICH[path])
            for step in trail:
                holder = holder[step]
            holder[key] = wrong
            response = server.post(path, GOOD[path] | body)
            if response.status_code != 200:
                refusal(response, path)


@every_way
def test_a_reply_that_fills_the_context_ends_for_its_length(ask, server):
    answer = ask(server, "~" * (CONTEXT - 40), 32000, ignore_eos=True)
    assert answer.ending == "length"
    assert answer.prompt_tokens + answer.reply_tokens >= CONTEXT


def test_anthropic_is_told_that_the_context_is_full(server):
    request = {"model": "any", "max_tokens": 2000, "messages": [user("~" * (CONTEXT - 40))]}
    with anthropic_client(server) as client:
        reply = client.messages.create(**request, extra_body={"ignore_eos": True})
    assert reply.stop_reason == "model_context_window_exceeded"


def test_a_text_of_any_size_is_counted(server):
    response = server.post(COUNT_TOKENS, {"messages": [user("~" * 100_000)]})
    assert response.json()["input_tokens"] > 100_000


def test_the_largest_limit_is_none(server):
    assert chat(server, "Hello", 2**63 - 1, logit_bias={"2": 100}).ending == "stop"


def test_no_tokens_can_be_asked_for(server):
    answer = chat(server, "Hello", 0)
    assert (answer.text, answer.ending, answer.reply_tokens) == ("", "length", 0)


def test_a_model_without_a_tokenizer_takes_only_ids(lathe, tmp_path):
    with Server(lathe, tiny_checkpoint(tmp_path / "bare")) as server:
        for path, body in GOOD.items():
            assert "tokenizer" in refusal(server.post(path, body), path).message
        body = {"prompt": [5, 6], "max_tokens": 2, "logprobs": 1, "ignore_eos": True}
        assert server.post(COMPLETIONS, body).json()["usage"]["completion_tokens"] == 2
