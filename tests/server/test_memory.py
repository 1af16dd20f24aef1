"""What single large requests cost the server."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.helpers.clients import CHAT, COMPLETIONS, user
from tests.helpers.server import Server, wait_until

HELLO = {"messages": [user("Hello")], "max_tokens": 1}


@pytest.fixture
def server(lathe, tiny_chat):
    with Server(lathe, tiny_chat, "-t", 1) as server:
        assert server.post(CHAT, HELLO).ok
        yield server


def mebibytes(server, kind):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{kind}:\s+(\d+)", status)[1]) / 1024


def test_what_reading_large_bodies_took_is_given_back(server):
    body = json.dumps(HELLO | {"unknown": [[{}] * 1000] * 1000})  # Each takes about 70 MiB.
    before = mebibytes(server, "RssAnon")
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: server.post(CHAT, data=body).ok, range(4)))
    wait_until(lambda: mebibytes(server, "RssAnon") - before < 25)


def test_a_stream_keeps_no_logprobs(server):
    request = HELLO | {"stream": True, "n": 4, "max_tokens": 900, "ignore_eos": True}
    request |= {"logprobs": True, "top_logprobs": 100}  # They would take about 120 MiB.
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # Resets the peak.
    before = mebibytes(server, "VmHWM")
    assert server.post(CHAT, request).text.endswith("data: [DONE]\n\n")
    assert mebibytes(server, "VmHWM") - before < 40


def test_a_whole_reply_keeps_only_so_many_logprobs(server):
    request = {"prompt": [5], "n": 16, "max_tokens": 900, "ignore_eos": True, "logprobs": 100}
    refusal = server.post(COMPLETIONS, request)
    assert refusal.status_code == 400
    assert "more than the 1048576 log probabilities" in refusal.json()["error"]["message"]
    assert server.post(COMPLETIONS, request | {"max_tokens": 2}).ok
