"""Sends the server many requests of mixed kinds, and prints its memory after each tenth of them."""

import argparse
import random
import sys
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tools.benchmarks.compare import BUILD, positive
from tools.benchmarks.corpus import stored
from tools.benchmarks.engines import Failure
from tools.benchmarks.servers import Server, serving

CLIENTS = 12  # More than run at once, so some wait.
CHAT = "/v1/chat/completions"
WORDS = stored("alice.txt")().split()


def request(number: int) -> tuple[str, dict[str, object], int]:
    """A route, a body, and the status that it deserves. No two have one prompt or one schema."""
    dice = random.Random(number)
    length = dice.randrange(300) if dice.random() < 0.02 else dice.randrange(12)
    text = f"{number} " + " ".join(dice.choices(WORDS, k=length))
    tokens = dice.randint(1, 8)
    common: dict[str, object] = {"model": "any", "stream": dice.random() < 0.5}
    chat = common | {"messages": [{"role": "user", "content": text}], "max_tokens": tokens}
    fields = {f"field{number}": {"type": "string", "maxLength": dice.randint(1, 99)}}
    schema = {
        "name": "s",
        "schema": {"type": "object", "properties": fields, "required": [*fields]},
    }
    kinds: list[tuple[str, dict[str, object], int]] = [
        (CHAT, chat, 200),
        (CHAT, chat | {"logprobs": True, "top_logprobs": 3, "presence_penalty": 1}, 200),
        (CHAT, chat | {"response_format": {"type": "json_schema", "json_schema": schema}}, 200),
        ("/v1/completions", common | {"prompt": text, "max_tokens": tokens, "stop": "\n"}, 200),
        ("/v1/responses", common | {"input": text, "max_output_tokens": tokens}, 200),
        ("/v1/messages", chat, 200),
        ("/v1/messages/count_tokens", {"model": "any", "messages": chat["messages"]}, 200),
        (CHAT, chat | {"temperature": text}, 400),
    ]
    return dice.choice(kinds)


def send(server: Server, number: int) -> None:
    route, body, expected = request(number)
    try:
        with server.open(route, body) as response:
            # Every tenth client leaves early.
            status, answer = response.status, response.read(1 if number % 10 == 0 else None)
    except urllib.error.HTTPError as error:
        status, answer = error.code, error.read()
    if status != expected:
        raise Failure(f"{route} answered {status} to {body}: {answer}")


def resident_mib(server: Server) -> float:
    lines = Path(f"/proc/{server.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--lathe", type=Path, default=BUILD / "release/bin/lathe")
    parser.add_argument("--requests", type=positive, default=10_000)
    args = parser.parse_args()
    print("| Requests | Seconds | Resident, MiB |\n| --- | --- | --- |")
    command = [args.lathe, "serve", args.model, "--device", "cpu", "--log-disable"]
    try:
        with serving(command) as server, ThreadPoolExecutor(CLIENTS) as pool:
            start = time.perf_counter()
            for tenth in range(10):
                first, last = (args.requests * part // 10 for part in (tenth, tenth + 1))
                list(pool.map(partial(send, server), range(first, last)))
                seconds = time.perf_counter() - start
                print(f"| {last} | {seconds:.0f} | {resident_mib(server):.1f} |", flush=True)
    except Failure as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()
