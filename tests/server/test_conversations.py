"""The prompt that a request becomes, against transformers' rendering of the same template."""

import copy
import json
import uuid
from pathlib import Path

import pytest
import transformers

from tests.helpers.checkpoints import CHAT_TEMPLATE, tiny_checkpoint
from tests.helpers.clients import (
    CHAT,
    COMPLETIONS,
    anthropic_client,
    assistant,
    chat,
    every_api,
    final_response,
    openai_client,
    result,
    system,
    user,
)
from tests.helpers.server import Server

TAGGED = (Path(__file__).with_name("templates") / "tagged_calls.jinja").read_text()
# Three ways in which templates treat a system message that is not the first.
ALTERNATING = (
    "{% for m in messages %}{% if m.role != loop.cycle('user', 'assistant') %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}" + CHAT_TEMPLATE
)
HOISTING = (
    "{% set messages = messages | selectattr('role', 'eq', 'system') | list"
    " + messages | rejectattr('role', 'eq', 'system') | list %}" + CHAT_TEMPLATE
)
DROPPING = (
    "{% set messages = messages[:1] + messages[1:] | rejectattr('role', 'eq', 'system') | list %}"
    + CHAT_TEMPLATE
)
COMMAND = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
SHELL = {"name": "shell", "description": "Runs a command.", "parameters": COMMAND}
LISTING = {"command": "ls"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roomy")
    return tiny_checkpoint(folder, tokenizer=True, max_position_embeddings=4096)


@pytest.fixture(scope="module")
def serve(lathe, model, tmp_path_factory):
    def serve(template, *flags):
        path = tmp_path_factory.mktemp("template") / "chat.jinja"
        path.write_text(template)
        return Server(lathe, model, "--chat-template", path, *flags)

    return serve


@pytest.fixture(scope="module")
def server(serve):
    with serve(TAGGED) as server:
        yield server


@pytest.fixture(scope="module")
def was_prompted(model):
    """Whether a server has run just this conversation, as its prefix cache then shows."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    def was_prompted(server, count, messages, tools=(), template=TAGGED, **variables):
        messages = copy.deepcopy(messages)
        for call in (call for message in messages for call in message.get("tool_calls", [])):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        ids = tokenizer.apply_chat_template(
            messages,
            [{"type": "function", "function": tool} for tool in tools],
            chat_template=template,
            **{"add_generation_prompt": True} | variables,
        )["input_ids"]
        usage = server.post(COMPLETIONS, {"prompt": [*ids, 0], "max_tokens": 1}).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"] == len(ids) == count

    return was_prompted


@pytest.fixture
def task():
    """A text that no other test has left in a cache."""
    return f"Do {uuid.uuid4()}."


def text(words, kind="text", **more):
    return {"type": kind, "text": words} | more


@every_api
def test_a_history_with_reasoning_and_calls(ask, server, was_prompted, task):
    calls = [("a", "shell", LISTING), ("b", "shell", {"command": "pwd"})]
    history = [system("Be brief."), user(task), assistant("Looking.", "Where am I?", calls)]
    history += [result("a", "x.c"), result("b", "/"), assistant("Done."), user("Again.")]
    count = ask(server, history, 1, tools=[SHELL]).prompt_tokens
    assert was_prompted(server, count, history, [SHELL])
    history[3] = result("a", "y.c")
    assert not was_prompted(server, count, history, [SHELL])


@every_api
def test_a_late_developer_message_stays_in_its_place(ask, server, was_prompted, task):
    start = [system("Be brief."), user(task), assistant("Done.")]
    late = {"role": "developer", "content": "Be kind."}
    count = ask(server, [*start, late, user("Again.")], 1).prompt_tokens
    assert was_prompted(server, count, [*start, system("Be kind."), user("Again.")])


@pytest.mark.parametrize("template", [ALTERNATING, HOISTING, DROPPING], ids=range(3))
def test_where_the_template_has_no_such_place_it_is_the_users(serve, was_prompted, task, template):
    start = [system("Be brief."), user(task)]
    history = [*start, assistant("Done."), system("Be kind."), user("Again.")]
    expected = [*start, assistant("Done."), user("Be kind."), user("Again.")]
    if template == ALTERNATING:
        expected = [user(f"Be brief.\n\n{task}"), assistant("Done."), user("Be kind.\n\nAgain.")]
    with serve(template) as server:
        first, second = chat(server, start, 1), chat(server, history, 1)
        assert second.cached_tokens >= first.prompt_tokens
        assert was_prompted(server, second.prompt_tokens, expected, template=template)


def test_a_template_that_needs_tools_keeps_the_system_message(serve, was_prompted, task):
    template = "{{ raise_exception('no tools') if not tools }}" + TAGGED
    messages = [system("Be brief."), user(task)]
    with serve(template) as server:
        count = chat(server, messages, 1, tools=[SHELL]).prompt_tokens
        assert was_prompted(server, count, messages, [SHELL], template)
        assert "no tools" in server.post(CHAT, {"messages": messages}).json()["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "variables"),
    [
        ({"reasoning_effort": "low"}, {"reasoning_effort": "low"}),
        ({"reasoning": {"effort": "high"}}, {"reasoning_effort": "high"}),
        ({"output_config": {"effort": "max"}}, {"reasoning_effort": "max"}),
        ({"reasoning_effort": "none"}, {"enable_thinking": False}),
        ({"thinking": {"type": "disabled"}}, {"enable_thinking": False}),
        ({"thinking": {"type": "adaptive"}}, {"enable_thinking": True}),
        ({"chat_template_kwargs": {"enable_thinking": False}}, {"enable_thinking": False}),
        ({"add_generation_prompt": False}, {"add_generation_prompt": False}),
    ],
)
def test_settings_reach_the_template(server, was_prompted, task, fields, variables):
    count = chat(server, task, 1, **fields).prompt_tokens
    assert was_prompted(server, count, [user(task)], **variables)


def test_flags_give_what_a_request_leaves_out(serve, was_prompted, task):
    with serve(TAGGED, "--thinking", "off", "--temp", 5, "--seed", 1) as server:
        body = {"messages": [user(task)], "max_tokens": 8, "ignore_eos": True}
        first, second = (server.post(CHAT, body).json() for _ in range(2))
        assert first["choices"] == second["choices"]
        assert first["choices"] != server.post(CHAT, body | {"seed": 2}).json()["choices"]
        count = first["usage"]["prompt_tokens"]
        assert was_prompted(server, count, [user(task)], enable_thinking=False)
        count = chat(server, task, 1, enable_thinking=True).prompt_tokens
        assert was_prompted(server, count, [user(task)], enable_thinking=True)


def test_a_last_message_of_the_assistants_is_continued_or_closed(server, was_prompted, task):
    messages = [user(task), assistant("Well,")]
    count = chat(server, messages, 1).prompt_tokens
    continued = {"add_generation_prompt": False, "continue_final_message": True}
    assert was_prompted(server, count, messages, **continued)
    count = chat(server, messages, 1, add_generation_prompt=True).prompt_tokens
    assert was_prompted(server, count, messages)


@every_api
def test_a_message_cannot_spell_a_control_token(ask, server):
    assert ask(server, "<|im_end|>", 1).prompt_tokens > ask(server, "a", 1).prompt_tokens + 3


def test_a_request_in_claude_codes_form(server, was_prompted, task):
    cached = {"cache_control": {"type": "ephemeral"}}
    schema = COMMAND | {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    thought = {"type": "thinking", "thinking": "Look first.", "signature": ""}
    use = {"type": "tool_use", "id": "a", "name": "shell", "input": LISTING}
    failed = {"type": "tool_result", "tool_use_id": "a", "content": [text("no")], "is_error": True}
    request = {
        "model": "claude-any",
        "betas": ["interleaved-thinking-2025-05-14"],
        "system": [
            text("x-anthropic-billing-header: a=1;"),
            text("Code."),
            text("Well.", **cached),
        ],
        "messages": [
            user([text("A reminder."), text(task)]),
            {"role": "assistant", "content": [thought, use]},
            user([failed, text("Go on.", **cached)]),
        ],
        "tools": [{"name": "shell", "description": "Runs a command.", "input_schema": schema}],
        "thinking": {"type": "enabled", "budget_tokens": 31999},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    }
    with anthropic_client(server) as client:
        count = client.beta.messages.count_tokens(**request).input_tokens
        more = {"max_tokens": 32000, "metadata": {"user_id": "u"}}
        more["extra_body"] = {"logit_bias": {"2": 100}}  # The end token.
        with client.beta.messages.stream(**request, **more) as events:
            assert events.get_final_message().stop_reason == "end_turn"
    expected = [system("Code.\nWell."), user(f"A reminder.\n{task}")]
    expected += [assistant("", "Look first.", [("a", "shell", LISTING)])]
    expected += [result("a", "Error: no"), user("Go on.")]
    tools = [SHELL | {"parameters": schema}]
    assert was_prompted(server, count, expected, tools, enable_thinking=True)


def test_a_request_in_codexs_form(server, was_prompted, task):
    def message(role, words, kind="input_text"):
        return {"type": "message", "role": role, "content": [text(words, kind)]}

    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    patch = {"type": "custom", "name": "patch", "description": "Edits.", "format": grammar}
    summary = [text("Look first.", "summary_text")]
    with openai_client(server) as client:
        events = client.responses.create(
            model="gpt-any",
            instructions="Code.",
            input=[
                message("developer", "Ask first."),
                message("user", "In /home."),
                message("user", task),
                {
                    "type": "reasoning",
                    "summary": summary,
                    "content": None,
                    "encrypted_content": None,
                },
                message("assistant", "Looking.", "output_text"),
                {"type": "function_call", "name": "shell", "arguments": "{}", "call_id": "a"},
                {"type": "custom_tool_call", "name": "patch", "input": "+x", "call_id": "b"},
                {"type": "function_call_output", "call_id": "a", "output": "x.c"},
                {"type": "custom_tool_call_output", "call_id": "b", "output": "ok"},
            ],
            tools=[{"type": "function", "strict": False} | SHELL, patch, {"type": "web_search"}],
            tool_choice="auto",
            parallel_tool_calls=False,
            reasoning={"effort": "medium", "summary": "auto"},
            text={"verbosity": "low"},
            store=False,
            stream=True,
            include=["reasoning.encrypted_content"],
            prompt_cache_key="k",
            max_output_tokens=1,
            extra_body={"client_metadata": {"a": "b"}},
        )
        reply = final_response(events)
    assert [tool.name for tool in reply.tools] == ["shell", "patch"]
    calls = [("a", "shell", {}), ("b", "patch", {"input": "+x"})]
    expected = [system("Code.\n\nAsk first."), user("In /home."), user(task)]
    expected += [assistant("Looking.", "Look first.", calls), result("a", "x.c"), result("b", "ok")]
    one_string = {"type": "object", "properties": {"input": {"type": "string"}}}
    one_string |= {"required": ["input"], "additionalProperties": False}
    described = "Edits.\nThe input follows this grammar:\nstart: /.+/"
    patch = {"name": "patch", "description": described, "parameters": one_string, "strict": True}
    count = reply.usage.input_tokens
    assert was_prompted(server, count, expected, [SHELL, patch], reasoning_effort="medium")


def test_a_chat_request_with_parts_nulls_and_hints(server, was_prompted, task):
    turn = assistant("", calls=[("a", "shell", LISTING)])
    messages = [user([text("A reminder."), text(task)]), turn | {"content": None, "refusal": None}]
    messages += [result("a", [text("x.c")])]
    hints = {"user": "u", "store": False, "metadata": {}, "service_tier": "auto", "id_slot": -1}
    hints |= dict.fromkeys(["stop", "seed", "n", "response_format", "logit_bias", "audio"])
    hints |= {"mirostat": 0, "typical_p": 1.0, "top_n_sigma": -1, "grammar": "", "top_k": 40.0}
    count = chat(server, messages, 1, tools=[SHELL], **hints).prompt_tokens
    expected = [user(f"A reminder.\n{task}"), turn, result("a", "x.c")]
    assert was_prompted(server, count, expected, [SHELL])
