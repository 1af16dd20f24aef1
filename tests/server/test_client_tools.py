"""Real models call tools through the official clients: SmolLM2 when it must, Granite by choice."""

from pathlib import Path

import jsonschema
import pytest

from tests.helpers.clients import BAD_REQUEST, every_api, every_way, openai_client, result, user
from tests.helpers.hub import download
from tests.helpers.server import Server


def tool(name, description, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    schema["additionalProperties"] = False
    return {"name": name, "description": description, "parameters": schema}


WEATHER = tool(
    "get_weather",
    "Gives the weather in a city now.",
    city={"type": "string", "maxLength": 16},
    unit={"enum": ["celsius", "fahrenheit"]},
)
ALARM = tool("set_alarm", "Sets an alarm.", hour={"type": "integer", "minimum": 0, "maximum": 23})
TOOLS = [WEATHER, ALARM]
SCHEMAS = {tool["name"]: tool["parameters"] for tool in TOOLS}
QUESTION = "What is the weather in Paris now, in celsius?"


@pytest.fixture(scope="module")
def server(lathe, smollm2):
    template = Path(__file__).with_name("templates") / "json_calls.jinja"
    with Server(lathe, smollm2, "--chat-template", template) as server:
        yield server


@pytest.fixture(scope="module")
def granite(lathe):
    with Server(lathe, download("ibm-granite/granite-3.1-1b-a400m-instruct")) as server:
        yield server


def only_call(answer):
    assert (answer.text, answer.ending) == ("", "calls")
    [(name, arguments)] = answer.calls
    jsonschema.validate(arguments, SCHEMAS[name])
    return name


@every_way
def test_a_required_call_meets_its_schema(ask, server):
    assert only_call(ask(server, QUESTION, tools=TOOLS, choice="required", parallel=False))


@every_api
def test_a_named_tool_is_called_whatever_the_question(ask, server):
    answer = ask(server, QUESTION, tools=TOOLS, choice="set_alarm", parallel=False)
    assert only_call(answer) == "set_alarm"


def test_allowed_tools_narrow_the_calls_and_keep_the_prompt(server):
    tools = [{"type": "function", "function": tool} for tool in TOOLS]
    request = {"model": "any", "messages": [user(QUESTION)], "tools": tools, "temperature": 0}
    allowed = {
        "mode": "required",
        "tools": [{"type": "function", "function": {"name": "set_alarm"}}],
    }
    with openai_client(server) as client:
        free = client.chat.completions.create(**request, max_tokens=1)
        narrow = client.chat.completions.create(
            **request,
            tool_choice={"type": "allowed_tools", "allowed_tools": allowed},
            parallel_tool_calls=False,
        )
    assert [call.function.name for call in narrow.choices[0].message.tool_calls] == ["set_alarm"]
    assert narrow.choices[0].message.content is None
    assert narrow.usage.prompt_tokens_details.cached_tokens == free.usage.prompt_tokens - 1


@every_api
def test_the_next_turn_takes_the_result_and_reuses_the_cache(ask, server):
    first = ask(server, QUESTION, tools=TOOLS, choice="get_weather", parallel=False)
    history = [user(QUESTION), first.as_message(), result(first.call_ids[0], "17 degrees, rain")]
    second = ask(server, history, 4, tools=TOOLS, choice="none")
    assert second.text and not second.calls
    assert second.cached_tokens >= first.prompt_tokens


@every_api
def test_a_required_call_that_is_cut_off_is_text(ask, server):
    answer = ask(server, QUESTION, 10, tools=TOOLS, choice="required")
    assert (answer.calls, answer.ending) == ([], "length")
    assert answer.text.startswith("<tool_call>")


@every_api
def test_choices_that_cannot_hold_are_refused(ask, server):
    with pytest.raises(BAD_REQUEST, match="name is not the name of one of the tools"):
        ask(server, QUESTION, tools=TOOLS, choice="get_time")
    with pytest.raises(BAD_REQUEST, match="two tools are named get_weather"):
        ask(server, QUESTION, tools=[WEATHER, WEATHER])
    odd = tool("odd", "", ids={"type": "array", "items": {"type": "number"}, "uniqueItems": True})
    with pytest.raises(BAD_REQUEST, match="uniqueItems"):
        ask(server, QUESTION, tools=[odd], choice="required")
    assert ask(server, QUESTION, 1, tools=[odd]).reply_tokens == 1


@pytest.mark.slow
@every_way
def test_granite_calls_a_tool_unforced_and_uses_its_result(ask, granite):
    first = ask(granite, QUESTION, tools=TOOLS)
    assert (first.text, first.ending) == ("", "calls")
    assert first.calls == [("get_weather", {"city": "Paris", "unit": "celsius"})]
    history = [user(QUESTION), first.as_message(), result(first.call_ids[0], "17 degrees, rain")]
    second = ask(granite, history, tools=TOOLS)
    assert (second.calls, second.ending) == ([], "stop")
    assert "17" in second.text
