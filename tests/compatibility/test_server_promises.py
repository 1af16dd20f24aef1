"""A client or a dashboard that was written against a release's server keeps working.

tests/server holds requests, streams and errors to the types of the official clients.
"""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.compatibility.json_shapes import shape
from tests.helpers.server import Server

FIXED = {"model": "any", "temperature": 0}
CHAT = FIXED | {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
RESPONSE = FIXED | {"input": "Hi", "max_output_tokens": 16}
POSTS = {
    "/v1/chat/completions": CHAT | {"logprobs": True, "top_logprobs": 1},
    "/chat/completions": CHAT,
    "/v1/completions": FIXED | {"prompt": "Hi", "max_tokens": 2},
    "/v1/responses": RESPONSE,
    "/responses": RESPONSE,
    "/v1/messages": CHAT,
    "/v1/messages/count_tokens": {"model": "any", "messages": CHAT["messages"]},
}
GETS = [
    prefix + path
    for prefix in ("", "/v1")
    for path in ("/health", "/props", "/models", "/models/any")
]


@pytest.fixture(scope="module")
def server(lathe, samples):
    with Server(lathe, samples / "version2.lathe", "-t", 1) as server:
        yield server


def test_routes_and_their_keys(server, hold_to_record):
    anthropic = {"anthropic-version": "2023-06-01"}
    responses = {f"POST {path}": server.post(path, body) for path, body in POSTS.items()}
    responses |= {f"GET {path}": server.get(path) for path in GETS}
    responses["GET /v1/models, by Anthropic"] = server.get("/v1/models", headers=anthropic)
    assert {route: r.text for route, r in responses.items() if r.status_code != 200} == {}
    bodies = {route: r.json() for route, r in responses.items()} | {"serve --json": server.info}
    hold_to_record("routes", ((route, key) for route in bodies for key in shape(bodies[route])))


@pytest.mark.parametrize("path", ["/metrics", "/v1/metrics"])
def test_metrics(server, hold_to_record, path):
    pairs = (
        (family.type, sample.name + "".join(f" {label}" for label in sample.labels))
        for family in text_string_to_metric_families(server.get(path).text)
        for sample in family.samples
    )
    hold_to_record("metrics", pairs)
