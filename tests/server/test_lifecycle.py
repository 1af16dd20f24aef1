"""The server from its flags to its exit, and requests that wait, stall or are given up."""

import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.frontends.mock_hub import REPO, MockHub
from tests.helpers.checkpoints import tiny_checkpoint
from tests.helpers.cli import HANG_SECONDS, Lathe
from tests.helpers.server import (
    Server,
    listening_addresses,
    read_response,
    request_head,
    wait_until,
)

SHORT = {"prompt": "Hello", "max_tokens": 8, "temperature": 0, "ignore_eos": True}
CONTEXT = 1 << 19  # No test could wait for a reply to fill it.
ENDLESS = SHORT | {"max_tokens": CONTEXT - 100}
STREAM = {"stream": True}


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    return tiny_checkpoint(folder, tokenizer=True, max_position_embeddings=CONTEXT)


@pytest.fixture(scope="module")
def one_at_a_time(lathe, long_model):
    return lambda *flags: Server(
        lathe, long_model, "-c", CONTEXT, "-t", 1, "--draft", "off", "--parallel", 1, *flags
    )


def start(server, request, state):
    """Sends a request, and returns its socket once it is `running` or `queued`."""
    gauge = f"lathe_requests_{state}"
    before = server.metrics()[gauge]
    body = json.dumps(request).encode()
    connection = server.connect()
    headers = {"Content-Length": len(body), "Connection": "close"}
    connection.sendall(request_head("POST", "/v1/completions", headers) + body)
    wait_until(lambda: server.metrics()[gauge] > before)
    return connection


def streamed_text(body):
    *events, last = [line[6:] for line in body.splitlines() if line.startswith(b"data: ")]
    assert last == b"[DONE]"
    return "".join(choice["text"] for e in events for choice in json.loads(e)["choices"])


def text_of(response):
    return response.json()["choices"][0]["text"]


def test_a_queued_stream_gets_comments_and_a_full_queue_refuses(one_at_a_time):
    with one_at_a_time("--queue", 1, "--sse-ping-interval", 0.01) as server:
        with start(server, ENDLESS, "running"):
            queued = server.post("/v1/completions", SHORT | STREAM, stream=True)
            pieces = queued.iter_content(None)
            assert [next(pieces) for _ in range(3)] == [b": ping\n\n"] * 3
            for request in SHORT, SHORT | STREAM:
                refused = server.post("/v1/completions", request)
                assert refused.status_code == 429
                assert "--queue" in refused.json()["error"]["message"]
            assert server.get("/health").ok
        assert streamed_text(b"".join(pieces)) == text_of(server.post("/v1/completions", SHORT))
        assert server.metrics()["lathe_requests_refused_total"] == 2


def test_comments_can_be_turned_off(one_at_a_time):
    with one_at_a_time("--sse-ping-interval", 0) as server:
        with start(server, ENDLESS, "running"):
            queued = start(server, SHORT | STREAM, "queued")
            wait_until(lambda: server.metrics()["lathe_rounds_total"] > 3000)
        with queued:
            body = read_response(queued)[2]
    assert streamed_text(body)
    assert not [line for line in body.splitlines() if line.startswith(b":")]


def test_a_client_that_leaves_cancels_its_request(one_at_a_time):
    with one_at_a_time() as server:
        cancelled = 0
        for request in ENDLESS, ENDLESS | STREAM:
            running, queued = start(server, request, "running"), start(server, request, "queued")
            for connection in queued, running:
                connection.close()
                cancelled += 1
                wait_until(lambda n=cancelled: server.log().count("cancelled: ") == n)
            wait_until(lambda: server.metrics()["lathe_requests_running"] == 0)
        assert server.post("/v1/completions", SHORT).ok
        assert server.metrics()["lathe_requests_cancelled_total"] == 4


def test_a_client_that_stops_reading_is_dropped(one_at_a_time):
    with (
        one_at_a_time("--timeout", 0.5) as server,
        start(server, ENDLESS | STREAM | {"logprobs": 20}, "running") as stalled,
    ):
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        assert server.post("/v1/completions", SHORT).ok
        assert server.metrics()["lathe_requests_cancelled_total"] == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_requests_in_progress_finish(one_at_a_time, number):
    with one_at_a_time() as server, server.connect() as idle, server.connect() as uploading:
        expected = text_of(server.post("/v1/completions", SHORT))
        body = json.dumps(SHORT).encode()
        headers = {"Content-Length": len(body), "Expect": "100-continue"}
        uploading.sendall(request_head("POST", "/v1/completions", headers))
        assert uploading.recv(100).startswith(b"HTTP/1.1 100")
        with start(server, ENDLESS, "running"):
            queued = start(server, SHORT | STREAM, "queued")
            server.process.send_signal(number)
            assert idle.recv(1) == b""
            wait_until(lambda: not listening_addresses(server.process.pid))
        with queued:
            assert streamed_text(read_response(queued)[2]) == expected
        uploading.sendall(body)
        status, headers, reply = read_response(uploading)
        uploading.close()
        assert (status, headers["Connection"]) == (200, "close")
        assert json.loads(reply)["choices"][0]["text"] == expected
        assert server.process.wait(HANG_SECONDS) == 0


@pytest.mark.parametrize("flags", [[], ["--drain-timeout", 0.1]], ids=["second signal", "timeout"])
def test_draining_can_be_cut_short(one_at_a_time, flags):
    with (
        one_at_a_time("--timeout", 10 * HANG_SECONDS, *flags) as server,
        server.connect() as unfinished,
        start(server, ENDLESS, "running") as whole,
        start(server, ENDLESS | STREAM, "queued") as stream,
    ):
        unfinished.sendall(b"POST /v1")
        server.process.terminate()
        if not flags:
            wait_until(lambda: "a second signal" in server.log())
            server.process.terminate()
        status, _, body = read_response(whole)
        assert (status, json.loads(body)["error"]["type"]) == (503, "server_error")
        assert b'data: {"error":' in read_response(stream)[2]
        assert server.process.wait(HANG_SECONDS) == 0


def test_it_answers_while_the_model_loads(lathe, tiny_chat, tmp_path):
    hub = MockHub()
    hub.files = {file.name: file.read_bytes() for file in tiny_chat.iterdir()}
    hub.faults = {"model.safetensors": ["stall"]}
    patient = {"HF_HUB_DOWNLOAD_TIMEOUT": HANG_SECONDS}
    with (
        hub.running(),
        Server(lathe, REPO, env=hub.environment(tmp_path) | patient, ready=False) as server,
    ):
        for early in server.get("/health"), server.post("/v1/completions", SHORT):
            assert (early.status_code, early.headers["Retry-After"]) == (503, "1")
            assert early.json()["error"]["message"].startswith("Loading model")
        hub.closing.set()  # It drops the stalled download, and answers the next.
        server.wait_for_model()
        assert server.get("/health").ok


def test_an_idle_server_sleeps(lathe, tiny_chat):
    with Server(lathe, tiny_chat) as server, server.connect():
        server.post("/v1/completions", SHORT)
        threads = Path(f"/proc/{server.process.pid}/task")

        def asleep():
            try:
                before = [path.read_text() for path in threads.glob("*/status")]
                time.sleep(0.3)
                return before == [path.read_text() for path in threads.glob("*/status")] and all(
                    "State:\tS" in status for status in before
                )
            except (FileNotFoundError, ProcessLookupError):  # A thread has ended.
                return False

        wait_until(asleep)


def test_llama_servers_command_line(lathe, tiny_chat):
    flags = ["-np", 2, "--ctx-size", 256, "-ngl", 0, "-a", "mine", "--host", "localhost", "-cb"]
    flags += ["--jinja", "--metrics", "--no-webui", "--cache-ram", 0, "--temp", 0, "-n", 5]
    flags += ["--log-disable", "--cors-origins", "*"]
    with Server(lathe, f"--model={tiny_chat}", *flags) as server:
        props = server.get("/props", headers={"Origin": "http://localhost"})
        assert props.headers["Access-Control-Allow-Origin"] == "*"
        assert (props.json()["total_slots"], props.json()["model_alias"]) == (2, "mine")
        assert server.info["context"] == 256
        request = {"messages": [{"role": "user", "content": "Hello"}], "ignore_eos": True}
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(server.post, ["/v1/chat/completions"] * 4, [request] * 4))
        expected = lathe.json("run", tiny_chat, "Hello", "--temp", 0, "-n", 5, "--ignore-eos")
        assert {r.json()["choices"][0]["message"]["content"] for r in replies} == {expected["text"]}
        assert server.metrics()["lathe_prefix_cache_entries"] == 0
        assert "queued" not in server.log()


def test_lathe_run_serves_an_artifact(lathe, bin_dir, tiny_chat, tmp_path):
    lathe("compile", tiny_chat, "-o", tmp_path / "tiny.lathe")
    with Server(Lathe(bin_dir / "lathe-run"), tmp_path / "tiny.lathe") as server:
        reply = server.post("/v1/completions", SHORT).json()
        assert (reply["model"], reply["usage"]["completion_tokens"]) == ("tiny.lathe", 8)
        taken = lathe.error("serve", tiny_chat, "--port", server.port)
    assert "Address already in use; choose another --port" in taken


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--api-key", ""], 2, "--api-key: the value is empty"),
        (["--api-key", " , "], 2, "--api-key: the value is empty"),
        (["--api-key-file", os.devnull], 1, "has no key"),
        (["--cors-origins", "http://localhost:3000/"], 2, "is neither * nor an origin"),
        (["--parallel", 0], 2, "--parallel"),
        (["--cache-ram", "much"], 2, "is not a size"),
        ([], 1, "missing.gguf"),
    ],
)
def test_refusals_at_the_start(lathe, tmp_path, flags, status, message):
    model = tmp_path / "missing.gguf"
    assert message in lathe.error("serve", model, "--port", 0, *flags, status=status)


def test_llama_servers_key_file_is_not_passed_over(lathe, tiny_chat):
    env = {"LLAMA_ARG_API_KEY_FILE": "keys", "LLAMA_API_KEY": ""}
    assert "pass --api-key-file" in lathe.error("serve", tiny_chat, "--port", 0, env=env)
