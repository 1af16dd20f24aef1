"""The official openai and anthropic clients against SmolLM2."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import numpy as np
import openai
import pydantic
import pytest
import torch
import transformers

from tests.helpers import reference
from tests.helpers.clients import (
    BAD_REQUEST,
    WAYS,
    Answer,
    anthropic_client,
    assistant,
    chat,
    every_api,
    every_way,
    final_response,
    openai_client,
    result,
    system,
    user,
)
from tests.helpers.server import Server

# The openai package marks its Completions API in this way.
pytestmark = pytest.mark.filterwarnings("ignore:^deprecated$:DeprecationWarning")

CONTEXT = 8192
FRANCE = [system("Answer briefly."), user("What is the capital of France?")]
COUNTING = "one, two, three, four,"
GREEDY = {"model": "any", "temperature": 0}
CITY = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 12},
        "millions": {"type": "integer", "minimum": 1, "maximum": 40},
        "coastal": {"type": "boolean"},
    },
    "required": ["city", "millions", "coastal"],
    "additionalProperties": False,
}
# Twice what the accuracy tests allow a logit at -O0: once for it, and once for the normalizer.
LOGPROB_ERROR = 4e-3


class Capital(pydantic.BaseModel):
    city: Literal["Lyon", "Paris"]
    coastal: bool


@pytest.fixture(scope="module")
def server(lathe, smollm2):
    with Server(lathe, smollm2, "-c", CONTEXT) as server:
        yield server


@pytest.fixture
def client(server):
    with openai_client(server) as client:
        yield client


@pytest.fixture
def claude(server):
    with anthropic_client(server) as client:
        yield client


@pytest.fixture(scope="module")
def tokenizer(smollm2):
    return transformers.AutoTokenizer.from_pretrained(smollm2)


@pytest.fixture(scope="module")
def model(smollm2):
    return reference.load_model(smollm2)


def prompt_of(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


@pytest.fixture(scope="module")
def france(tokenizer, model):
    """The prompt's ids, and those of transformers' greedy reply, with its end token."""
    prompt = prompt_of(tokenizer, FRANCE)
    ids = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=40)[0].tolist()
    assert ids[-1] == tokenizer.eos_token_id
    return prompt, ids[len(prompt) :]


@every_way
def test_a_reply_is_that_of_transformers(ask, server, tokenizer, france):
    prompt, reply = france
    answer = ask(server, FRANCE)
    assert answer == Answer(tokenizer.decode(reply[:-1]))
    assert "Paris" in answer.text
    assert (answer.prompt_tokens, answer.reply_tokens) == (len(prompt), len(reply))


@every_way
def test_max_tokens_cuts_it(ask, server, tokenizer, france):
    answer = ask(server, FRANCE, 3)
    assert answer == Answer(tokenizer.decode(france[1][:3]), ending="length")
    assert answer.reply_tokens == 3


@every_way
def test_a_stop_string_may_span_tokens(ask, server):
    assert ask(server, FRANCE, stop=["never", "al of F"]) == Answer("The capit")


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_is_told_which_stop_string(claude, stream):
    request = {"model": "any", "max_tokens": 20, "messages": FRANCE[1:]}
    request |= {"stop_sequences": ["never", "Paris"], "extra_body": {"temperature": 0}}
    if stream:
        with claude.messages.stream(**request) as events:
            reply = events.get_final_message()
    else:
        reply = claude.messages.create(**request)
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", "Paris")


def test_counting_tokens(claude, france):
    request = {"model": "any", "system": FRANCE[0]["content"], "messages": FRANCE[1:]}
    assert claude.messages.count_tokens(**request).input_tokens == len(france[0])
    long = claude.messages.count_tokens(model="any", messages=[user("word " * CONTEXT)])
    assert long.input_tokens > CONTEXT


@every_way
def test_a_schema_holds(ask, server):
    answer = ask(server, "Describe Paris in JSON.", schema=CITY)
    assert answer.ending == "stop"
    jsonschema.validate(json.loads(answer.text), CITY)


def test_the_clients_parse_replies_into_their_classes(client, claude):
    first = client.chat.completions.parse(**GREEDY, messages=FRANCE, response_format=Capital)
    second = client.responses.parse(**GREEDY, input=FRANCE, text_format=Capital)
    third = claude.messages.parse(
        model="any",
        max_tokens=100,
        system=FRANCE[0]["content"],
        messages=FRANCE[1:],
        output_format=Capital,
        extra_body={"temperature": 0},
    )
    assert first.choices[0].message.parsed == second.output_parsed == third.parsed_output
    assert third.parsed_output.city == "Paris"


def test_json_mode_and_llama_servers_forms_of_a_schema(server):
    anything = chat(server, FRANCE, 2, response_format={"type": "json_object"})
    assert anything.text.lstrip().startswith("{")
    schema = {"enum": ["north", "south"]}
    for form in (
        {"json_schema": schema},
        {"response_format": {"type": "json_object", "schema": schema}},
    ):
        assert json.loads(chat(server, FRANCE, **form).text) in schema["enum"]


def test_logprobs_are_those_of_transformers(lathe, smollm2, tokenizer, model, france):
    prompt, reply = france
    logits = torch.tensor(reference.logits(model, prompt + reply[:2]))[len(prompt) - 1 :]
    expected = logits.log_softmax(-1).topk(3)
    with Server(lathe, smollm2, "-O0") as server, openai_client(server) as client:
        [choice] = client.chat.completions.create(
            **GREEDY, messages=FRANCE, max_tokens=3, logprobs=True, top_logprobs=3
        ).choices
    for entry, values, ids in zip(choice.logprobs.content, *expected, strict=True):
        top = entry.top_logprobs
        assert [other.token for other in top] == [tokenizer.decode([id]) for id in ids]
        np.testing.assert_allclose([other.logprob for other in top], values, atol=LOGPROB_ERROR)
        assert (entry.token, entry.logprob) == (top[0].token, top[0].logprob)
        assert bytes(entry.bytes) == entry.token.encode()


def test_every_api_gives_the_same_logprobs(client, france):
    def plain(entries):
        return [(e.token, e.logprob, {t.token: t.logprob for t in e.top_logprobs}) for e in entries]

    request = GREEDY | {"messages": FRANCE, "logprobs": True, "top_logprobs": 2}
    [choice] = client.chat.completions.create(**request).choices
    expected = plain(choice.logprobs.content)
    assert "".join(token for token, _, _ in expected) == choice.message.content
    chunks = client.chat.completions.create(**request, stream=True)
    assert plain(e for chunk in chunks for e in scores_of(chunk)) == expected

    request = GREEDY | {"input": FRANCE, "top_logprobs": 2}
    events = list(client.responses.create(**request, stream=True))
    deltas = [event for event in events if event.type == "response.output_text.delta"]
    assert plain(entry for delta in deltas for entry in delta.logprobs) == expected
    assert plain(final_response(events).output[0].content[0].logprobs) == expected

    [choice] = client.completions.create(**GREEDY, prompt=france[0], logprobs=2).choices
    lists = choice.logprobs
    assert (
        list(zip(lists.tokens, lists.token_logprobs, lists.top_logprobs, strict=True)) == expected
    )
    for token, offset in zip(lists.tokens, lists.text_offset, strict=True):
        assert choice.text.startswith(token, offset)


def scores_of(chunk):
    logprobs = chunk.choices[0].logprobs
    return logprobs.content if logprobs else []


def test_completions_take_text_and_ids_and_stream(client, tokenizer):
    request = GREEDY | {"max_tokens": 4}
    ids = tokenizer.encode(COUNTING)
    whole = client.completions.create(**request, prompt=COUNTING)
    assert (whole.choices[0].text, whole.choices[0].finish_reason) == (" five, six,", "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len(ids), 4)

    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.completions.create(**request, **options, prompt=ids)
    assert "".join(chunk.choices[0].text for chunk in chunks) == " five, six,"
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * 4 + ["length"]
    assert (last.choices, last.usage.total_tokens) == ([], len(ids) + 4)


def test_each_prompt_gets_n_choices_with_seeds_in_a_row(client):
    request = {"model": "any", "temperature": 1.5, "max_tokens": 3}
    prompts = ["Once upon", "My favourite"]
    reply = client.completions.create(**request, prompt=prompts, n=5, seed=7)
    singles = [
        client.completions.create(**request, prompt=prompt, seed=7 + index)
        for prompt in prompts
        for index in range(5)
    ]
    assert [choice.index for choice in reply.choices] == list(range(10))
    assert [choice.text for choice in reply.choices] == [one.choices[0].text for one in singles]
    assert len({choice.text for choice in reply.choices}) > 5
    assert reply.usage.prompt_tokens == sum(one.usage.prompt_tokens for one in singles[::5])
    assert reply.usage.completion_tokens == sum(one.usage.completion_tokens for one in singles)


def test_streamed_choices_are_the_whole_ones(client):
    request = {"model": "any", "messages": FRANCE, "temperature": 2, "seed": 1, "n": 2}
    whole = client.chat.completions.create(**request, max_tokens=4)
    texts = ["", ""]
    for chunk in client.chat.completions.create(**request, max_tokens=4, stream=True):
        [choice] = chunk.choices  # No chunk of usage comes unasked.
        texts[choice.index] += choice.delta.content or ""
    assert texts == [choice.message.content for choice in whole.choices]
    assert texts[0] != texts[1]


def test_logit_bias_forces_and_forbids(server, tokenizer, france):
    [forced], first = tokenizer.encode(" cat"), france[1][0]
    assert chat(server, FRANCE, 3, logit_bias={forced: 100}).text == " cat cat cat"
    for bias in {first: -100}, [[first, False]]:
        assert chat(server, FRANCE, 1, logit_bias=bias).text != tokenizer.decode([first])


def test_sampling_fields_mean_what_they_do_to_lathe_run(lathe, smollm2, client):
    flags = ["--temp", 1.5, "--top-k", 20, "--top-p", 0.9, "--min-p", 0.02, "--seed", 5]
    flags += ["--repeat-penalty", 1.3, "-n", 12, "-c", CONTEXT]
    expected = lathe.json("run", smollm2, "--raw", "-p", COUNTING, *flags)["text"]
    request = {"model": "any", "prompt": COUNTING, "temperature": 1.5, "top_p": 0.9, "seed": 5}
    extra = {"top_k": 20, "min_p": 0.02, "repeat_penalty": 1.3, "n_predict": 12}
    assert client.completions.create(**request, extra_body=extra).choices[0].text == expected


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}])
def test_each_truncation_can_leave_only_the_likeliest(server, narrow):
    hot = {"temperature": 5, "seed": 1, "top_k": 0, "top_p": 1, "min_p": 0}
    assert chat(server, FRANCE, 3, **hot | narrow) == chat(server, FRANCE, 3)


def test_a_seed_repeats_a_reply_and_none_does_not(server):
    hot = {"temperature": 5, "top_k": 0, "top_p": 1, "min_p": 0, "ignore_eos": True}
    seeded = [ask(server, FRANCE, 4, **hot, seed=3) for ask in WAYS]
    assert seeded == seeded[:1] * len(WAYS)
    assert chat(server, FRANCE, 4, **hot) != chat(server, FRANCE, 4, **hot, seed=-1)


def test_ignore_eos_runs_on(server, france):
    count = len(france[1]) + 2
    answer = chat(server, FRANCE, count, ignore_eos=True)
    assert (answer.reply_tokens, answer.ending) == (count, "length")


@pytest.mark.parametrize("ask", [WAYS[0], WAYS[-1]], ids=str)
def test_a_last_message_of_the_assistants_is_continued(ask, server):
    answer = ask(server, [*FRANCE, assistant("The capital of France is")], 1)
    assert answer.text == " Paris"


def scored_reply(server, messages, **extra):
    with openai_client(server) as client:
        reply = client.chat.completions.create(
            model="any",
            messages=messages,
            max_tokens=12,
            temperature=1,
            seed=11,
            logprobs=True,
            extra_body={"ignore_eos": True} | extra,
        )
    return reply.choices, reply.usage, reply.timings


def test_tokens_are_the_same_alone_and_among_seven_others(server):
    story = [user("Tell me a story.")]
    alone, *_ = scored_reply(server, story, cache_prompt=False)
    others = {"prompt": [f"Chapter {'I' * n}. " * n for n in range(1, 8)], "stream": True}
    others |= {"ignore_eos": True}  # They run until the connection closes.
    with server.post("/v1/completions", others, stream=True):
        assert (
            sum(map(server.metrics().get, ["lathe_requests_running", "lathe_requests_queued"])) == 7
        )
        among, *_ = scored_reply(server, story, cache_prompt=False)
        assert server.metrics()["lathe_requests_running"] == 7
    assert among == alone


def test_tokens_are_the_same_with_a_cold_and_a_warm_cache(server):
    first = [system("You are a lighthouse keeper."), user("What do you see?")]
    cold, usage, _ = scored_reply(server, first, cache_prompt=False)
    assert usage.prompt_tokens_details.cached_tokens == 0
    scored_reply(server, first)
    warm, usage, _ = scored_reply(server, first)
    assert usage.prompt_tokens_details.cached_tokens == usage.prompt_tokens - 1
    assert warm == cold

    second = [*first, assistant(warm[0].message.content), user("And at night?")]
    warm, longer, _ = scored_reply(server, second)
    assert longer.prompt_tokens_details.cached_tokens >= usage.prompt_tokens
    assert warm == scored_reply(server, second, cache_prompt=False)[0]


@every_way
def test_the_cache_serves_every_api(ask, server):
    chat(server, FRANCE, 1)
    answer = ask(server, FRANCE, 1)
    assert answer.cached_tokens == answer.prompt_tokens - 1


def test_timings_say_why_a_turn_was_slow(server):
    _, usage, timings = scored_reply(server, [FRANCE[0], user("Why was that slow?")])
    assert timings["cache_n"] == usage.prompt_tokens_details.cached_tokens
    assert timings["cache_n"] + timings["prompt_n"] == usage.prompt_tokens
    assert timings["predicted_n"] == usage.completion_tokens
    assert min(timings[f"{phase}_ms"] for phase in ("queue", "prompt", "predicted")) > 0
    speed = 1000 * timings["prompt_n"] / timings["prompt_ms"]
    assert timings["prompt_per_second"] == pytest.approx(speed)
    assert (timings["device"], timings["prefill_device"]) == ("cpu", "cpu")


@every_way
def test_a_prompt_that_is_too_long_gets_both_counts(ask, server, tokenizer):
    messages = [user("word " * CONTEXT)]
    count = len(prompt_of(tokenizer, messages))
    with pytest.raises(BAD_REQUEST, match=f"too long: {count} tokens > {CONTEXT} max") as raised:
        ask(server, messages)
    if isinstance(raised.value, openai.APIError):
        assert raised.value.code == "context_length_exceeded"


@every_api
def test_what_the_template_cannot_hold_is_refused(ask, server):
    with pytest.raises(BAD_REQUEST, match="no known format for tool calls"):
        ask(server, FRANCE, tools=[{"name": "look", "parameters": CITY}])
    past = [*FRANCE, assistant("", calls=[("1", "look", {})]), result("1", "Paris")]
    with pytest.raises(BAD_REQUEST, match="would drop the conversation's tool calls"):
        ask(server, past)


def test_bad_requests_harm_no_other(server):
    def refuse(ask):
        for bad in {"temperature": -1}, {"logit_bias": {"99999999": 1}}, {"schema": {"type": "x"}}:
            with pytest.raises(BAD_REQUEST):
                ask(server, FRANCE, **bad)
        with pytest.raises(BAD_REQUEST):
            ask(server, "word " * CONTEXT)

    expected, *_ = scored_reply(server, FRANCE)
    with ThreadPoolExecutor(len(WAYS)) as pool:
        refusals = [pool.submit(refuse, ask) for ask in WAYS]
        while True:
            assert scored_reply(server, FRANCE)[0] == expected
            if all(refusal.done() for refusal in refusals):
                break
    for refusal in refusals:
        refusal.result()
