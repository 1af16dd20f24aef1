"""Measures the server beside llama-server: several clients at once, and the next turn of a chat.

Both serve one Q4_0 model of random weights, and take turns in each round. Neither drafts.
"""

import argparse
import contextlib
import json
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.benchmarks.compare import BUILD, positive, program
from tools.benchmarks.engines import Failure
from tools.benchmarks.make_model import write_model
from tools.benchmarks.servers import Server, serving
from tools.benchmarks.shapes import SHAPES
from tools.benchmarks.vocabulary import words

ROUTE = "/v1/chat/completions"
CLIENTS = 8
QUESTION_WORDS = 16
WORDS = words(100)
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "ignore_eos": True}
# Bytes that are no text would not come back as the same tokens.
NO_BYTES = {"logit_bias": {str(token): -100 for token in range(3 + 256)}}

type Message = dict[str, str]
type Figures = dict[str, float]


def says(role: str, count: int, dice: random.Random) -> Message:
    return {"role": role, "content": "".join(f" {w}" for w in dice.choices(WORDS, k=count))}


def throughput(server: Server, clients: int, tokens: int, dice: random.Random) -> float:
    """Generated tokens a second, from the first request to the last answer."""
    settings = SAMPLING | NO_BYTES | {"max_tokens": tokens}
    bodies = [settings | {"messages": [says("user", QUESTION_WORDS, dice)]} for _ in range(clients)]
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        replies = list(pool.map(lambda body: server.ask(ROUTE, body), bodies))
    seconds = time.perf_counter() - start
    if {reply["usage"]["completion_tokens"] for reply in replies} != {tokens}:
        raise Failure(f"a reply did not have {tokens} tokens: {replies}")
    return clients * tokens / seconds


def turn(server: Server, messages: list[Message]) -> tuple[float, Message]:
    """The seconds until the reply's first text, and the reply."""
    body = SAMPLING | NO_BYTES | {"messages": messages, "max_tokens": 16, "stream": True}
    start = time.perf_counter()
    pieces: list[tuple[float, str]] = []
    with server.open(ROUTE, body) as stream:
        for line in stream:
            if line.startswith(b"data: {"):
                for choice in json.loads(line.removeprefix(b"data: "))["choices"]:
                    if text := choice["delta"].get("content"):
                        pieces.append((time.perf_counter() - start, text))
    return pieces[0][0], {"role": "assistant", "content": "".join(text for _, text in pieces)}


def measure(server: Server, args: argparse.Namespace, dice: random.Random) -> Figures:
    figures = {}
    if "clients" in args.only:
        figures["1 client, tokens/s"] = throughput(server, 1, args.tokens, dice)
        figures[f"{CLIENTS} clients, tokens/s"] = throughput(server, CLIENTS, args.tokens, dice)
    if "turns" in args.only:
        chat = [says(role, args.chat // 5, dice) for role in ["user", "assistant"] * 2 + ["user"]]
        figures["First token of a cold chat, s"], reply = turn(server, chat)
        chat += [reply, says("user", QUESTION_WORDS, dice)]
        figures["First token of its next turn, s"], _ = turn(server, chat)
    return figures


def compare(args: argparse.Namespace, model: Path, stack: contextlib.ExitStack) -> None:
    common = ["-m", model, "-t", args.threads, "-np", CLIENTS]
    context = args.chat + 2 * args.tokens + 256
    commands = {"lathe": [args.lathe, "serve", *common, "-c", context, "--draft", "off"]}
    commands["lathe"] += ["--device", "cpu"]
    if args.llama_server:
        # It shares out its context, so each slot has a cache of its own, which is its faster way.
        commands["llama-server"] = [args.llama_server, *common, "-c", CLIENTS * context]
    servers = {name: stack.enter_context(serving(command)) for name, command in commands.items()}
    for server in servers.values():
        throughput(server, CLIENTS, 4, random.Random(-1))
    rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seed in range(args.rounds):
        for name, server in servers.items():
            figures = measure(server, args, random.Random(seed + 2))
            print(name, figures, file=sys.stderr)
            for case, figure in figures.items():
                rows[case][name].append(figure)
    print("| Case |", " | ".join(servers), "|\n" + "| --- " * (len(servers) + 1) + "|")
    for case, row in rows.items():
        print(f"| {case} |", " | ".join(f"{statistics.median(x):.3g}" for x in row.values()), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lathe", type=Path, default=BUILD / "release/bin/lathe")
    parser.add_argument("--llama-server", type=program)
    parser.add_argument("--shape", choices=SHAPES, default="1b")
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--tokens", type=positive, default=128, help="in each client's reply")
    parser.add_argument("--chat", type=positive, default=4000, help="tokens in the cold chat")
    cases = ["clients", "turns"]
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    args = parser.parse_args()
    try:
        with contextlib.ExitStack() as stack:
            model = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.gguf")
            write_model(model, "q4_0", SHAPES[args.shape], chats=True)
            compare(args, model, stack)
    except Failure as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()
