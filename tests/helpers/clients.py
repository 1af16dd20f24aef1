"""The official openai and anthropic clients, and one way to ask through each of their APIs.

Every body and event that these clients receive is checked against their packages' own types.
"""

import functools
import json
from dataclasses import dataclass, field

import anthropic
import httpx2
import openai
import pydantic
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.helpers.cli import HANG_SECONDS

CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
MESSAGES, COUNT_TOKENS = "/v1/messages", "/v1/messages/count_tokens"
# Of a whole reply, and of an event.
TYPES = {
    CHAT: (openai.types.chat.ChatCompletion, openai.types.chat.ChatCompletionChunk),
    COMPLETIONS: (openai.types.Completion, openai.types.Completion),
    RESPONSES: (openai.types.responses.Response, openai.types.responses.ResponseStreamEvent),
    MESSAGES: (anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
    COUNT_TOKENS: (anthropic.types.MessageTokensCount, None),
}
ADDITIONS = {"timings", "reasoning_content"}  # llama-server's.
BAD_REQUEST = (openai.BadRequestError, anthropic.BadRequestError)

adapter = functools.cache(pydantic.TypeAdapter)


def unknown_keys(value):
    if isinstance(value, list):
        return set().union(*map(unknown_keys, value))
    if isinstance(value, pydantic.BaseModel):
        return set(value.model_extra) | unknown_keys(list(vars(value).values()))
    return set()


def validate(kind, value):
    """With no coercion, and no key that the type lacks."""
    parsed = adapter(kind).validate_json(json.dumps(value), strict=True)
    assert unknown_keys(parsed) <= ADDITIONS, value
    return parsed


def error_of(path, body):
    """The error in a body that must have the shape of the API at that path."""
    if path.startswith(MESSAGES):
        return validate(anthropic.types.ErrorResponse, body).error
    assert body.keys() == {"error"}
    return validate(openai.types.ErrorObject, body["error"])


def events_of(text):
    """The name and the data of each event in a stream, but for OpenAI's [DONE]."""
    assert text.endswith("\n\n")
    for block in text.removesuffix("\n\n").split("\n\n"):
        fields = dict(line.split(": ", 1) for line in block.split("\n"))
        if fields.get("data", "[DONE]") != "[DONE]":
            yield fields.get("event"), json.loads(fields["data"])


def check_response(response):
    response.read()
    path = response.request.url.path
    whole, event = TYPES[path]
    if response.status_code != 200:
        error_of(path, response.json())
    elif response.headers["content-type"].startswith("application/json"):
        validate(whole, response.json())
    else:
        for name, data in events_of(response.text):
            assert name == data.get("type")
            if "error" in data:
                error_of(path, data)
                continue
            if path == COMPLETIONS:  # The type forbids the null that chunks have until the last.
                for choice in data["choices"]:
                    choice["finish_reason"] = choice["finish_reason"] or "stop"
            validate(event, data)


def connect(client, url):
    direct = httpx2.Client(trust_env=False, event_hooks={"response": [check_response]})
    return client(
        base_url=url, api_key="unused", max_retries=0, timeout=HANG_SECONDS, http_client=direct
    )


def openai_client(server):
    return connect(openai.OpenAI, server.url + "/v1")


def anthropic_client(server):
    return connect(anthropic.Anthropic, server.url)


@dataclass
class Answer:
    """A reply in no API's terms. Two are equal if they say the same and end alike."""

    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)  # Each one's name and arguments.
    ending: str = "stop"  # Or "length", or "calls".
    call_ids: list = field(default_factory=list, compare=False)
    prompt_tokens: int = field(default=0, compare=False)
    cached_tokens: int = field(default=0, compare=False)
    reply_tokens: int = field(default=0, compare=False)
    reasoning_tokens: int = field(default=0, compare=False)

    def as_message(self):
        calls = [(id, *call) for id, call in zip(self.call_ids, self.calls, strict=True)]
        return assistant(self.text, self.reasoning, calls)


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text, reasoning="", calls=()):
    """`calls` has each one's id, name and arguments."""
    tool_calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(values)}}
        for id, name, values in calls
    ]
    optional = {"reasoning_content": reasoning, "tool_calls": tool_calls}
    return {"role": "assistant", "content": text} | {k: v for k, v in optional.items() if v}


def result(id, text):
    return {"role": "tool", "content": text, "tool_call_id": id}


def ask_chat(server, stream, messages, max_tokens, tools, choice, parallel, schema, extra):
    request = {"model": "any", "messages": messages, "max_completion_tokens": max_tokens}
    if tools:
        request["tools"] = [{"type": "function", "function": tool} for tool in tools]
        named = {"type": "function", "function": {"name": choice}}
        request["tool_choice"] = choice if choice in ("auto", "none", "required") else named
        request["parallel_tool_calls"] = parallel
    if schema:
        format = {"name": "answer", "schema": schema, "strict": True}
        request["response_format"] = {"type": "json_schema", "json_schema": format}
    with openai_client(server) as client:
        create = functools.partial(client.chat.completions.create, **request, extra_body=extra)
        if stream:
            state = ChatCompletionStreamState()
            for chunk in create(stream=True, stream_options={"include_usage": True}):
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = create()
    [only], usage = reply.choices, reply.usage
    calls = only.message.tool_calls or []
    assert only.message.role == "assistant"
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
    return Answer(
        only.message.content or "",
        getattr(only.message, "reasoning_content", ""),
        [(call.function.name, json.loads(call.function.arguments)) for call in calls],
        only.finish_reason.removeprefix("tool_"),
        [call.id for call in calls],
        usage.prompt_tokens,
        usage.prompt_tokens_details.cached_tokens,
        usage.completion_tokens,
        usage.completion_tokens_details.reasoning_tokens,
    )


def as_items(message):
    if message["role"] == "tool":
        output = {"call_id": message["tool_call_id"], "output": message["content"]}
        yield {"type": "function_call_output"} | output
        return
    if reasoning := message.get("reasoning_content"):
        content = [{"type": "reasoning_text", "text": reasoning}]
        yield {"type": "reasoning", "id": "rs_1", "summary": [], "content": content}
    if message["content"]:
        yield {"role": message["role"], "content": message["content"]}
    for call in message.get("tool_calls", []):
        yield {"type": "function_call", "call_id": call["id"]} | call["function"]


def final_response(events):
    """Checks that the events add up to the reply in the last of them."""
    events = list(events)
    reply = events[-1].response
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", f"response.{reply.status}")
    for index, item in enumerate(reply.output):
        added, *middle, done = (e for e in events if getattr(e, "output_index", None) == index)
        assert (added.type, added.item.id) == ("response.output_item.added", item.id)
        assert (done.type, done.item.id) == ("response.output_item.done", item.id)
        assert {event.item_id for event in middle} == {item.id}
        text = "".join(event.delta for event in middle if event.type.endswith(".delta"))
        for whole in item, done.item:
            key = {"function_call": "arguments", "custom_tool_call": "input"}.get(item.type)
            assert text == (getattr(whole, key) if key else whole.content[0].text)
    return reply


def ask_responses(server, stream, messages, max_tokens, tools, choice, parallel, schema, extra):
    items = [item for message in messages for item in as_items(message)]
    request = {"model": "any", "input": items, "max_output_tokens": max_tokens, "extra_body": extra}
    if tools:
        request["tools"] = [{"type": "function"} | tool for tool in tools]
        named = {"type": "function", "name": choice}
        request["tool_choice"] = choice if choice in ("auto", "none", "required") else named
        request["parallel_tool_calls"] = parallel
    if schema:
        request["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": schema}}
    with openai_client(server) as client:
        if stream:
            with client.responses.stream(**request) as events:
                reply = final_response(events)
        else:
            reply = client.responses.create(**request)
    calls = [item for item in reply.output if item.type == "function_call"]
    usage = reply.usage
    assert usage.total_tokens == usage.input_tokens + usage.output_tokens
    assert (reply.status == "incomplete") == (reply.incomplete_details is not None)
    return Answer(
        reply.output_text,
        "".join(item.content[0].text for item in reply.output if item.type == "reasoning"),
        [(call.name, json.loads(call.arguments)) for call in calls],
        {"completed": "calls" if calls else "stop", "incomplete": "length"}[reply.status],
        [call.call_id for call in calls],
        usage.input_tokens,
        usage.input_tokens_details.cached_tokens,
        usage.output_tokens,
        usage.output_tokens_details.reasoning_tokens,
    )


def as_blocks(message):
    if message["role"] == "tool":
        block = {"tool_use_id": message["tool_call_id"], "content": message["content"]}
        return user([{"type": "tool_result"} | block])
    blocks = []
    if reasoning := message.get("reasoning_content"):
        blocks.append({"type": "thinking", "thinking": reasoning, "signature": ""})
    if message["content"]:
        blocks.append({"type": "text", "text": message["content"]})
    for call in message.get("tool_calls", []):
        name, values = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": values})
    return {"role": message["role"].replace("developer", "system"), "content": blocks}


def ask_messages(server, stream, messages, max_tokens, tools, choice, parallel, schema, extra):
    request = {"model": "any", "max_tokens": max_tokens, "extra_body": extra}
    if messages[0]["role"] == "system":
        request["system"], messages = messages[0]["content"], messages[1:]
    request["messages"] = [as_blocks(message) for message in messages]
    if tools:
        request["tools"] = [
            {key.replace("parameters", "input_schema"): value for key, value in tool.items()}
            for tool in tools
        ]
        kind = {"auto": "auto", "none": "none", "required": "any"}.get(choice)
        request["tool_choice"] = {"type": kind} if kind else {"type": "tool", "name": choice}
        request["tool_choice"]["disable_parallel_tool_use"] = not parallel
    if schema:
        request["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    with anthropic_client(server) as client:
        if stream:
            with client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**request)
    calls = [block for block in reply.content if block.type == "tool_use"]
    usage = reply.usage
    endings = {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "calls"}
    endings |= {"max_tokens": "length", "model_context_window_exceeded": "length"}
    return Answer(
        "".join(block.text for block in reply.content if block.type == "text"),
        "".join(block.thinking for block in reply.content if block.type == "thinking"),
        [(call.name, call.input) for call in calls],
        endings[reply.stop_reason],
        [call.id for call in calls],
        usage.input_tokens + usage.cache_read_input_tokens,
        usage.cache_read_input_tokens,
        usage.output_tokens,
        usage.output_tokens_details.thinking_tokens,
    )


ASKERS = {CHAT: ask_chat, RESPONSES: ask_responses, MESSAGES: ask_messages}


@dataclass(frozen=True)
class Way:
    """One API, streamed or not."""

    path: str
    stream: bool

    def __str__(self):
        return self.path.split("/")[2] + ("-stream" if self.stream else "")

    def __call__(
        self,
        server,
        messages,
        max_tokens=200,
        *,
        tools=(),
        choice="auto",
        parallel=True,
        schema=None,
        **extra,
    ):
        """Asks greedily, unless `extra` says otherwise.

        `messages` are in Chat Completions' form, or one question. `tools` are bare functions, and
        `choice` is a mode or a tool's name.
        """
        messages = [user(messages)] if isinstance(messages, str) else messages
        settings = max_tokens, tools, choice, parallel, schema, {"temperature": 0} | extra
        return ASKERS[self.path](server, self.stream, messages, *settings)


WAYS = [Way(path, stream) for path in ASKERS for stream in (False, True)]
every_way = pytest.mark.parametrize("ask", WAYS, ids=str)
every_api = pytest.mark.parametrize("ask", WAYS[::2], ids=str)
chat = WAYS[0]
