"""Reasoning and calls, as each API gives them. A scripted model says exactly what a case needs."""

import json
import shutil
from pathlib import Path

import anthropic
import openai
import pytest

from tests.helpers.clients import (
    RESPONSES,
    Answer,
    anthropic_client,
    chat,
    every_api,
    every_way,
    final_response,
    openai_client,
    user,
)
from tests.helpers.scripted import NEXT, scripted_checkpoint
from tests.helpers.server import Server


def call(name, **arguments):
    tags = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in arguments.items())
    return f"<tool_call>\n<function={name}>\n{tags}</function>\n</tool_call>"


TYPES = {"zip": "string", "note": "string", "days": "integer"}
PROPERTIES = {name: {"type": kind} for name, kind in TYPES.items()}
TOOLS = [{"name": "ship", "parameters": {"type": "object", "properties": PROPERTIES}}]
NOTE = '  keep "dry" \n\n\tand cool '
FIRST_CALL = ("ship", {"zip": "00501", "note": NOTE, "days": 3})

THOUGHT = "<think>\nIs 2 < 3?\n</think>\n\nYes: 二 < 三 🙂"
OPENED = "Let me see, slowly.\n</think>\n\n42"
CALLS = f"<think>Both.</think>On it.\n{call('ship', **FIRST_CALL[1])}\n{call('ship', days=1)}"
MALFORMED = "<tool_call>\n<function=ship>\nzip: 1\n</function>\n</tool_call>"
PATCH = call("files.patch", input="-old\n+new")
AGAIN = "ab"


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    template = (Path(__file__).with_name("templates") / "tagged_calls.jinja").read_text()
    texts = [AGAIN, THOUGHT, OPENED, CALLS, MALFORMED, PATCH]
    return folder, scripted_checkpoint(folder, texts, template)


@pytest.fixture(scope="module")
def server(lathe, scripted):
    with Server(lathe, scripted[0]) as server:
        yield server


@pytest.fixture(scope="module")
def cues(scripted):
    return scripted[1]


@pytest.fixture
def hear(server, cues):
    """The answer that a way of asking makes of a text."""
    return lambda ask, text, *args, **more: ask(server, "Go.", *args, logit_bias=cues[text], **more)


@every_way
def test_reasoning_is_kept_apart(ask, hear):
    answer = hear(ask, THOUGHT)
    assert answer == Answer("Yes: 二 < 三 🙂", "Is 2 < 3?")
    assert 0 < answer.reasoning_tokens < answer.reply_tokens


@every_way
def test_the_template_may_have_opened_the_reasoning(ask, hear):
    assert hear(ask, OPENED, enable_thinking=True) == Answer("42", "Let me see, slowly.")


@every_way
def test_a_reply_may_end_inside_its_reasoning(ask, hear):
    answer = hear(ask, OPENED, 3, enable_thinking=True)
    assert (answer.text, answer.ending, answer.reasoning_tokens) == ("", "length", 3)
    assert answer.reasoning and OPENED.startswith(answer.reasoning)


def test_reasoning_format_none_leaves_the_markup(hear):
    assert hear(chat, THOUGHT, reasoning_format="none") == Answer(THOUGHT)


def test_reasoning_that_is_left_in_the_text_is_still_free_and_has_its_budget(hear):
    left = {"reasoning_format": "none", "enable_thinking": True}
    thought, _, value = hear(chat, OPENED, schema={"enum": [7]}, **left).text.partition("</think>")
    assert (thought, json.loads(value)) == ("Let me see, slowly.\n", 7)
    cut = hear(chat, OPENED, 3, **left).text
    assert hear(chat, OPENED, thinking_budget_tokens=3, **left).text.startswith(cut + "</think>")


def test_markers_that_are_control_tokens_are_left_in_the_text_too(lathe, scripted, tmp_path):
    folder = shutil.copytree(scripted[0], tmp_path / "model")
    spec = json.loads((folder / "tokenizer.json").read_text())
    [control] = [token for token in spec["added_tokens"] if token["content"] == "<|im_start|>"]
    for name in "tokenizer.json", "tokenizer_config.json":
        (folder / name).write_text((folder / name).read_text().replace("<|im_start|>", "<think>"))
    with Server(lathe, folder) as server:
        answer = chat(server, "Go.", 1, logit_bias={control["id"]: 100}, reasoning_format="none")
    assert answer.text == "<think>"


@every_api
def test_a_budget_closes_the_reasoning(ask, hear):
    cut = hear(ask, OPENED, 3, enable_thinking=True)
    answer = hear(ask, OPENED, thinking={"type": "enabled", "budget_tokens": 3})
    assert answer.reasoning == cut.reasoning
    assert answer.text.startswith("Let me see")  # With no token to follow, the script starts over.


@every_way
def test_a_schema_holds_the_answer_and_not_the_reasoning(ask, hear):
    answer = hear(ask, OPENED, enable_thinking=True, schema={"enum": [7]})
    assert (answer.reasoning, json.loads(answer.text)) == ("Let me see, slowly.", 7)


@every_way
def test_calls_come_in_order_with_the_schemas_types(ask, hear):
    answer = hear(ask, CALLS, tools=TOOLS)
    assert answer == Answer("On it.", "Both.", [FIRST_CALL, ("ship", {"days": 1})], "calls")
    assert len(set(answer.call_ids)) == 2


@every_api
def test_parallel_calls_can_be_turned_off(ask, hear):
    answer = hear(ask, CALLS, tools=TOOLS, parallel=False)
    assert (answer.calls, answer.ending) == ([FIRST_CALL], "calls")


@every_way
def test_a_malformed_call_is_text(ask, hear):
    assert hear(ask, MALFORMED, tools=TOOLS) == Answer(MALFORMED)


@every_way
def test_a_call_that_is_cut_off_is_text_and_the_one_before_stands(ask, hear):
    whole = hear(ask, CALLS, tools=TOOLS)
    answer = hear(ask, CALLS, whole.reply_tokens - 4, tools=TOOLS)
    assert (answer.calls, answer.ending) == ([FIRST_CALL], "length")
    assert answer.text.startswith("On it.")
    assert "<tool_call>\n<function=ship>\n<parameter=days>" in answer.text


def test_anthropics_blocks_come_one_after_another(server, cues):
    tools = [{"name": "ship", "input_schema": TOOLS[0]["parameters"]}]
    with anthropic_client(server) as client:
        first, *middle, delta, last = client.messages.create(
            model="any",
            max_tokens=200,
            messages=[user("Go.")],
            tools=tools,
            stream=True,
            extra_body={"logit_bias": cues[CALLS], "temperature": 0},
        )
    assert [first.type, delta.type, last.type] == ["message_start", "message_delta", "message_stop"]
    edges = [
        (e.type.removeprefix("content_block_"), e.index) for e in middle if "delta" not in e.type
    ]
    assert edges == [(edge, index) for index in range(4) for edge in ("start", "stop")]
    assert [event.index for event in middle] == sorted(event.index for event in middle)
    kinds = [event.content_block.type for event in middle if event.type == "content_block_start"]
    assert kinds == ["thinking", "text", "tool_use", "tool_use"]


def test_a_custom_tool_in_a_namespace_gets_bare_text(server, cues):
    patch = {"type": "custom", "name": "patch"}
    tools = [{"type": "namespace", "name": "files", "description": "", "tools": [patch]}]
    extra = {"logit_bias": cues[PATCH], "temperature": 0}
    with openai_client(server) as client:
        events = client.responses.create(
            model="any", input="Go.", tools=tools, stream=True, extra_body=extra
        )
        [item] = final_response(events).output
    assert (item.type, item.namespace, item.name) == ("custom_tool_call", "files", "patch")
    assert item.input == "-old\n+new"


def test_logprobs_give_the_bytes_of_split_characters(server, cues):
    with openai_client(server) as client:
        [choice] = client.chat.completions.create(
            model="any", messages=[user("Go.")], logprobs=True, logit_bias=cues[THOUGHT]
        ).choices
    assert b"".join(bytes(entry.bytes) for entry in choice.logprobs.content) == THOUGHT.encode()
    assert any(entry.token.startswith("bytes:\\x") for entry in choice.logprobs.content)


@pytest.mark.parametrize(("penalty", "times"), [("frequency_penalty", 3), ("presence_penalty", 6)])
def test_penalties_count_each_time_or_once(server, cues, penalty, times):
    # The one token leads the end token by 2.5, until the penalty has taken that from it.
    [token] = cues[AGAIN]
    bias = {token: NEXT + 2.5}
    assert chat(server, "Go.", 6, logit_bias=bias, **{penalty: 1}).text == AGAIN * times
    assert chat(server, "Go.", 6, logit_bias=bias, **{penalty: 3}) == Answer(AGAIN)


@every_way
def test_a_failure_after_the_start_has_the_apis_shape(ask, server):
    ids = server.get("/v1/models").json()["data"][0]["meta"]["n_vocab"]
    nothing = [[token, False] for token in range(ids)]
    if ask.stream and ask.path == RESPONSES:  # Its failure is an event like any other.
        with openai_client(server) as client:
            *_, last = client.responses.create(
                model="any", input="Go.", stream=True, extra_body={"logit_bias": nothing}
            )
        assert (last.type, last.response.status) == ("response.failed", "failed")
        assert "every token" in last.response.error.message
    else:
        with pytest.raises((openai.APIError, anthropic.APIError), match="every token"):
            ask(server, "Go.", logit_bias=nothing)
    assert ask(server, "Go.", 1).reply_tokens == 1
