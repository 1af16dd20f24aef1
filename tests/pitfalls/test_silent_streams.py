"""A stream with nothing to say still gets comments. tests/server has one that is queued."""

import json
import select

import pytest

from tests.conftest import ROOT
from tests.helpers.checkpoints import tiny_checkpoint
from tests.helpers.server import Server, request_head, wait_until

CONTEXT = 1 << 19  # No test could wait for it to fill.
TEMPLATE = ROOT / "tests/server/templates/tagged_calls.jinja"
PARAMETERS = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("endless")
    return tiny_checkpoint(folder, tokenizer=True, max_position_embeddings=CONTEXT)


@pytest.fixture
def server(lathe, model):
    flags = "-c", CONTEXT, "-t", 1, "--draft", "off", "--chat-template", TEMPLATE
    with Server(lathe, model, *flags, "--sse-ping-interval", 0.01) as server:
        yield server


def assert_only_comments_after(rounds, server, path, request):
    body = json.dumps(request | {"stream": True}).encode()
    with server.connect() as connection:
        connection.sendall(request_head("POST", path, {"Content-Length": len(body)}) + body)
        wait_until(lambda: server.metrics()["lathe_rounds_total"] > rounds)
        assert b" 200 " in connection.recv(64)
        while select.select([connection], [], [], 0)[0]:  # Drops what came before.
            assert connection.recv(1 << 16)
        received = b""
        while received.count(b": ping\n\n") < 3:
            received += (piece := connection.recv(1 << 16))
            assert piece and b"data:" not in received


def test_comments_come_during_prefill(server):
    assert_only_comments_after(1, server, "/v1/completions", {"prompt": [7] * (CONTEXT - 1)})


def test_comments_come_while_a_call_is_held_back(server, lathe, model):
    """The call is required, and the bias makes its argument one letter without end."""
    [letter] = lathe.json("tokenize", model, "q")["tokens"]
    request = {
        "messages": [{"role": "user", "content": "Hi"}],
        "tools": [{"type": "function", "function": {"name": "say", "parameters": PARAMETERS}}],
        "tool_choice": "required",
        "chat_template_kwargs": {"enable_thinking": False},
        "logit_bias": {letter: 100},
    }
    assert_only_comments_after(300, server, "/v1/chat/completions", request)
