"""The transport, the routes and who may use them."""

import http.client
import json
import select
import socket
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.helpers.server import (
    Server,
    listening_addresses,
    read_response,
    request_head,
    wait_until,
)

KEY = {"Authorization": "Bearer first"}
PAGE = "http://localhost:3000"
SHORT = {"prompt": "Hello", "max_tokens": 3, "temperature": 0, "ignore_eos": True}
BODY = json.dumps(SHORT).encode()


@pytest.fixture(scope="module")
def server(lathe, tiny_chat):
    with Server(lathe, tiny_chat) as server:
        yield server


@pytest.fixture(scope="module")
def guarded(lathe, tiny_chat, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_bytes(b"\xef\xbb\xbfthird\r\n\r\n# Staff\nfourth\n")
    flags = ["--api-key", "first,second", "--api-key-file", keys, "--cors-origins", PAGE]
    flags += ["--max-request-size", "4KiB", "--alias", "owner/a model"]
    with Server(lathe, tiny_chat, *flags) as server:
        yield server


def exchange(server, data):
    with server.connect() as connection:
        connection.sendall(data)
        return read_response(connection)


def test_it_listens_only_on_loopback(server):
    assert listening_addresses(server.process.pid) == [("127.0.0.1", server.port)]
    assert server.info["url"] == f"http://127.0.0.1:{server.port}"


@pytest.mark.parametrize("path", ["/health", "/v1/health", "/health?probe=1", "/he%61lth"])
def test_health(server, path):
    status, _, body = exchange(server, request_head("GET", path))
    assert (status, json.loads(body)) == (200, {"status": "ok"})


def test_models_have_each_apis_types(guarded):
    options = {"api_key": "second", "max_retries": 0, "_strict_response_validation": True}
    with httpx2.Client(trust_env=False) as direct:
        first = openai.OpenAI(base_url=guarded.url + "/v1", http_client=direct, **options)
        second = anthropic.Anthropic(base_url=guarded.url, http_client=direct, **options)
        for client in first, second:
            [model] = client.models.list()
            assert model.id == "owner/a model"
            assert client.models.retrieve(model.id).to_dict() == model.to_dict()
    assert model.max_input_tokens == 1024


def test_the_model_is_named_after_its_file(server):
    assert server.get("/models").json()["data"][0]["id"] == "tiny-chat"
    assert server.post("/v1/completions", SHORT).json()["model"] == "tiny-chat"


def test_props_give_the_placement(server):
    props = server.get("/props").json()
    assert props["default_generation_settings"]["n_ctx"] == 1024
    assert (props["total_slots"], props["device"], props["prefill_device"]) == (8, "cpu", "cpu")
    assert {"what", "choice", "why"} == props["decisions"][0].keys()


def test_metrics_and_the_log_count_what_was_served(lathe, tiny_chat):
    request = SHORT | {"prompt": list(range(3, 203))}
    with Server(lathe, tiny_chat) as server:
        usages = [server.post("/v1/completions", request).json()["usage"] for _ in range(2)]
        cached = usages[1]["prompt_tokens_details"]["cached_tokens"]
        metrics = server.metrics()
        families = list(text_string_to_metric_families(server.get("/metrics").text))
        log = server.log()
    assert cached > 0
    assert {family.type for family in families} == {"counter", "gauge", "histogram"}
    assert sum(len(family.samples) for family in families) == len(metrics)
    expected = {
        "lathe_requests_completed_total": 2,
        "lathe_requests_running": 0,
        "lathe_prompt_tokens_total": 400,
        "lathe_cached_tokens_total": cached,
        "lathe_generated_tokens_total": 6,
        "llamacpp:prompt_tokens_total": 400 - cached,
        "lathe_time_to_first_token_seconds_count": 2,
        'lathe_time_per_token_seconds_bucket{le="300"}': 2,
    }
    assert {name: metrics[name] for name in expected} == expected
    assert metrics["lathe_prefix_cache_bytes"] > 0
    assert metrics["process_resident_memory_bytes"] > 1 << 20
    [line] = [line for line in log.splitlines() if f"200 prompt tokens, {cached} cached" in line]
    assert "length: queued " in line
    assert line.endswith(" s on cpu")


def test_unknown_paths_and_methods(server):
    missing = server.get("/v1/embeddings")
    assert missing.status_code == 404
    assert "/v1/embeddings is not an endpoint" in missing.json()["error"]["message"]
    theirs = server.get("/v1/files", headers={"anthropic-version": "2023-06-01"}).json()
    assert (theirs["type"], theirs["error"]["type"]) == ("error", "not_found_error")
    wrong = server.get("/v1/chat/completions")
    assert (wrong.status_code, wrong.headers["Allow"]) == (405, "POST")
    assert server.post("/health", {}).status_code == 405
    status, _, body = exchange(server, request_head("GET", "/%ff%00%0d%0a%"))
    assert (status, json.loads(body)["error"]["type"]) == (404, "invalid_request_error")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (KEY, 200),
        ({"Authorization": "bearer  second"}, 200),
        ({"x-api-key": "third"}, 200),
        ({"x-api-key": "fourth", "Authorization": "Bearer none"}, 200),
        ({}, 401),
        ({"x-api-key": ""}, 401),
        ({"x-api-key": "# Staff"}, 401),
        ({"Authorization": "Bearer"}, 401),
        ({"Authorization": "Bearer firs"}, 401),
        ({"Authorization": "Bearer firstfirst"}, 401),
        ({"Authorization": "Bearer FIRST"}, 401),
        ({"Authorization": "Basic first"}, 401),
    ],
)
def test_keys(guarded, headers, status):
    assert guarded.post("/v1/completions", SHORT, headers=headers).status_code == status
    for path in "/metrics", "/props", "/v1/models":
        assert guarded.get(path, headers=headers).status_code == status
    assert guarded.get("/health", headers=headers).status_code == 200
    assert "first" not in guarded.log()


def test_a_missing_key_has_each_apis_shape(guarded):
    first = guarded.post("/v1/chat/completions", {})
    assert first.headers["WWW-Authenticate"] == "Bearer"
    assert openai.types.ErrorObject.model_validate(first.json()["error"]).code == "invalid_api_key"
    second = guarded.post("/v1/messages", {}).json()
    assert anthropic.types.ErrorResponse.model_validate(second).error.type == "authentication_error"


@pytest.mark.parametrize("variable", ["LATHE_API_KEY", "LLAMA_API_KEY"])
def test_a_key_from_the_environment(lathe, tiny_chat, variable):
    with Server(lathe, tiny_chat, env={variable: "first"}) as server:
        assert server.get("/v1/models").status_code == 401
        assert server.get("/v1/models", headers=KEY).status_code == 200


def cors_headers(response):
    names = (name for name in response.headers if name.startswith("Access-Control-"))
    return {name.removeprefix("Access-Control-"): response.headers[name] for name in names}


def test_no_cors_headers_unless_asked(server):
    for method in "GET", "OPTIONS":
        assert cors_headers(server.request(method, "/v1/models", headers={"Origin": PAGE})) == {}


def test_cors_is_for_the_listed_origins(guarded):
    asking = {"Origin": PAGE, "Access-Control-Request-Headers": "authorization, x-stainless-os"}
    preflight = guarded.request("OPTIONS", "/v1/completions", headers=asking)
    assert preflight.status_code == 204
    assert cors_headers(preflight) == {
        "Allow-Origin": PAGE,
        "Allow-Methods": "GET, POST",
        "Allow-Headers": "authorization, x-stainless-os",
        "Max-Age": "600",
    }
    for body, key in (SHORT, KEY), (SHORT | {"stream": True}, KEY), (SHORT, {}), ("x" * 5000, KEY):
        answer = guarded.post("/v1/completions", body, headers=key | {"Origin": PAGE})
        assert (cors_headers(answer), answer.headers["Vary"]) == ({"Allow-Origin": PAGE}, "Origin")
    for method in "GET", "OPTIONS":
        other = guarded.request(method, "/v1/models", headers=KEY | {"Origin": PAGE + "0"})
        assert cors_headers(other) == {}


def test_the_size_limit_is_exact(guarded):
    def post(data, path="/v1/completions"):
        return guarded.post(path, data=data, headers=KEY)

    for chunked in False, True:
        for size, status in (4096, 200), (4097, 413):
            body = BODY.ljust(size)
            assert post(iter([body[:9], body[9:]]) if chunked else body).status_code == status
    # The client is still sending this one when it is refused.
    assert "--max-request-size" in post(bytes(20 << 20)).json()["error"]["message"]
    assert post(bytes(5000), "/v1/messages").json()["error"]["type"] == "request_too_large"


CHUNKED = request_head("POST", "/v1/completions", {"Transfer-Encoding": "chunked"})
MALFORMED = {
    "TLS": (b"\x16\x03\x01\x02\x00\x01\r\n\r\n", 400),
    "version": (b"GET /health HTTP/3.0\r\n\r\n", 400),
    "header": (b"GET /health HTTP/1.1\r\nno colon\r\n\r\n", 400),
    "negative length": (request_head("POST", "/v1/completions", {"Content-Length": -1}), 400),
    "huge length": (request_head("POST", "/v1/completions", {"Content-Length": 1 << 63}), 413),
    "two lengths": (CHUNKED[:-2] + b"Content-Length: 5\r\n\r\n0\r\n\r\n", 400),
    "chunk size": (CHUNKED + b"xyz\r\n\r\n", 400),
    "endless chunk header": (CHUNKED + b"1;" + b"x" * 100_000, 431),
    "transfer": (request_head("POST", "/v1/completions", {"Transfer-Encoding": "gzip"}), 400),
    "compressed": (request_head("POST", "/v1/completions", {"Content-Encoding": "gzip"}), 415),
    "long header": (request_head("GET", "/health", {"Cookie": "x" * 100_000}), 431),
    "many headers": (request_head("GET", "/health", {f"h{i}": i for i in range(9000)}), 431),
    "long path": (request_head("GET", "/" + "x" * 100_000), 431),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_malformed_http_gets_an_error(server, case):
    data, expected = MALFORMED[case]
    status, headers, body = exchange(server, data)
    assert (status, headers["Connection"]) == (expected, "close")
    assert json.loads(body)["error"]["message"]
    assert server.get("/health").ok


def test_a_connection_serves_many_requests(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.connect()
    first = connection.sock
    for method, path, body, status in [
        ("POST", "/v1/completions", json.dumps(SHORT | {"stream": True}), 200),
        ("HEAD", "/health", None, 200),
        ("POST", "/v1/completions", "{", 400),
        ("GET", "/nothing", None, 404),
        ("POST", "/v1/completions", BODY, 200),
    ]:
        connection.request(method, path, body)
        response = connection.getresponse()
        assert (response.status, bool(response.read())) == (status, method != "HEAD")
    assert connection.sock is first
    connection.close()


def test_pipelined_requests_in_pieces(server):
    post = request_head("POST", "/v1/completions", {"Content-Length": len(BODY)}) + BODY
    data = post + CHUNKED + b"%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY)
    data += request_head("GET", "/health", {"Connection": "close"})
    for size in 1, 7, len(data):
        with server.connect() as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for at in range(0, len(data), size):
                connection.sendall(data[at : at + size])
            assert connection.makefile("rb").read().count(b"HTTP/1.1 200 OK\r\n") == 3


def test_a_refused_body_is_not_taken_for_a_request(guarded):
    inner = request_head("GET", "/health")
    with guarded.connect() as connection:
        connection.sendall(request_head("POST", "/v1/messages", {"Content-Length": len(inner)}))
        connection.sendall(inner)
        answers = connection.makefile("rb").read()
    assert answers.startswith(b"HTTP/1.1 401")
    assert answers.count(b"HTTP/1.1") == 1


def test_a_client_may_ask_before_it_sends_the_body(guarded):
    asking = {"Content-Length": len(BODY), "Expect": "100-continue"}
    with guarded.connect() as connection:
        connection.sendall(request_head("POST", "/v1/completions", asking | KEY))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert read_response(connection)[0] == 200
        connection.sendall(request_head("POST", "/v1/completions", asking))
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_a_stream_to_an_http_1_0_proxy_has_no_chunks(server):
    body = json.dumps(SHORT | {"stream": True}).encode()
    head = b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % len(body)
    status, headers, events = exchange(server, head + body)
    assert (status, headers["Content-Type"]) == (200, "text/event-stream")
    assert "Transfer-Encoding" not in headers
    assert events.startswith(b"data: {")
    assert events.endswith(b"\n\ndata: [DONE]\n\n")


def test_slow_clients_are_dropped(lathe, tiny_chat):
    with Server(lathe, tiny_chat, "--timeout", 1) as server:
        with server.connect() as idle:
            assert idle.recv(1) == b""
        head = request_head("POST", "/v1/messages", {"Content-Length": 1 << 20})
        for start in head[:-4], head:
            with server.connect() as trickling:
                trickling.sendall(start)
                while not select.select([trickling], [], [], 0.02)[0]:
                    trickling.sendall(b"x")
                status, _, body = read_response(trickling)
            assert (status, json.loads(body)["type"]) == (408, "error")


def test_connections_are_bounded_and_give_their_threads_back(lathe, tiny_chat):
    with Server(lathe, tiny_chat, "--max-connections", 2) as server:
        threads = Path(f"/proc/{server.process.pid}/task")
        before = len(list(threads.iterdir()))
        with server.connect() as first, server.connect() as second:
            for connection in first, second:
                connection.sendall(request_head("GET", "/health"))
                assert read_response(connection)[0] == 200
            for _ in range(40):
                refused = server.get("/health")
                assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
            assert "--max-connections" in refused.json()["error"]["message"]
        wait_until(lambda: len(list(threads.iterdir())) <= before)
        assert server.get("/health").ok
