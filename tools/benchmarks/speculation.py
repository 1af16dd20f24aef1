"""Measures greedy decoding with and without drafts, beside llama.cpp's, as a Markdown table.

The arms take turns on each prompt. Loops and copies flatter lookup, so only answers that end by
themselves count, and the table says how much of them is copied.
"""

import argparse
import contextlib
import json
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tools.benchmarks.compare import BUILD, positive, program
from tools.benchmarks.engines import Failure, run
from tools.benchmarks.prompts import PROMPTS
from tools.benchmarks.servers import Server, serving

MOST_TOKENS = 400
COPIED_RUN = 4


class Answer(NamedTuple):
    text: str
    ended: bool
    tokens: int
    rate: float
    proposed: int
    accepted: int


def copied_words(prompt: str, answer: str) -> tuple[int, int]:
    """The answer's words and signs that lie in a run which the prompt has too, and all of them."""
    source, words = (re.findall(r"\w+|\S", text) for text in (prompt, answer))
    runs = {tuple(source[i : i + COPIED_RUN]) for i in range(len(source) - COPIED_RUN + 1)}
    starts = [i for i in range(len(words)) if tuple(words[i : i + COPIED_RUN]) in runs]
    return len({i + offset for i in starts for offset in range(COPIED_RUN)}), len(words)


def ask_lathe(args: argparse.Namespace, draft: str, prompt: str) -> Answer:
    options = ["--device", "cpu", "-t", args.threads, "--temp", 0, "-n", MOST_TOKENS, "--json"]
    report, _ = run([args.lathe, "run", args.model, "-p", prompt, "--draft", draft, *options])
    drafts = report.get("draft", {})
    return Answer(
        report["text"],
        report["finish_reason"] == "stop",
        len(report["tokens"]) - 1,
        report["timings"]["decode_tok_s"],
        drafts.get("proposed", 0),
        drafts.get("accepted", 0),
    )


def ask_peer(server: Server, prompt: str) -> Answer:
    request = {"messages": [{"role": "user", "content": prompt}], "temperature": 0}
    report = server.ask("/v1/chat/completions", request | {"max_tokens": MOST_TOKENS})
    choice, timings = report["choices"][0], report["timings"]
    return Answer(
        choice["message"]["content"],
        choice["finish_reason"] == "stop",
        timings["predicted_n"],
        timings["predicted_per_second"],
        timings.get("draft_n", 0),
        timings.get("draft_n_accepted", 0),
    )


def start_arms(
    args: argparse.Namespace, stack: contextlib.ExitStack
) -> dict[tuple[str, str], Callable[[str], Answer]]:
    drafts = {"plain": "off", "auto": "auto", "draft model": f"model:{args.draft_model}"}
    arms: dict[tuple[str, str], Callable[[str], Answer]] = {
        ("lathe", name): partial(ask_lathe, args, draft) for name, draft in drafts.items()
    }
    # Its lookup's defaults wait for 12 matching tokens and then draft 48, which suits a GPU.
    lookup = ["--spec-ngram-simple-size-n", 3, "--spec-ngram-simple-size-m", 7]
    peers: dict[str, list[object]] = {
        "plain": [],
        "lookup": ["--spec-type", "ngram-simple", *lookup],
        "draft model": ["--spec-type", "draft-simple", "-md", args.draft_model],
    }
    for name, options in peers.items() if args.llama_server else []:
        common = ["-m", args.model, "-t", args.threads, "-c", 2048, "-np", 1]
        server = stack.enter_context(serving([args.llama_server, *common, *options]))
        arms["llama.cpp", name] = partial(ask_peer, server)
    return arms


def rate(answers: list[Answer]) -> float:
    return sum(a.tokens for a in answers) / sum(a.tokens / a.rate for a in answers)


def measure(
    kind: str, prompts: list[str], arms: dict[tuple[str, str], Callable[[str], Answer]]
) -> None:
    counted: list[tuple[str, dict[tuple[str, str], Answer]]] = []
    for prompt in prompts:
        answers = {arm: ask(prompt) for arm, ask in arms.items()}
        print(json.dumps([[*arm, *a[1:]] for arm, a in answers.items()]), file=sys.stderr)
        if len({a.text for (engine, _), a in answers.items() if engine == "lathe"}) > 1:
            raise Failure(f"drafting changed lathe's answer to:\n{prompt}")
        if all(answer.ended for answer in answers.values()):
            counted.append((prompt, answers))
    for arm in arms if counted else []:
        own = [answers[arm] for _, answers in counted]
        plain = rate([answers[arm[0], "plain"] for _, answers in counted])
        words = [copied_words(prompt, answers[arm].text) for prompt, answers in counted]
        copied = sum(some for some, _ in words) / sum(total for _, total in words)
        drafts = f"{sum(a.accepted for a in own)} of {sum(a.proposed for a in own)}"
        print(
            f"| {kind} | {', '.join(arm)} | {rate(own):.1f} | {rate(own) / plain:.2f} | {drafts} "
            f"| {copied:.0%} | {len(counted)} of {len(prompts)} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("draft_model", type=Path)
    parser.add_argument("--lathe", type=Path, default=BUILD / "release/bin/lathe")
    parser.add_argument("--llama-server", type=program)
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=1)
    parser.add_argument("--only", nargs="+", choices=PROMPTS, default=list(PROMPTS))
    args = parser.parse_args()
    print("| Prompts | Decoding | Tokens/s | Times plain | Drafts accepted | Copied | Answers |")
    print("| --- " * 7 + "|")
    try:
        with contextlib.ExitStack() as stack:
            arms = start_arms(args, stack)
            for kind in args.only:
                measure(kind, PROMPTS[kind] * args.rounds, arms)
    except Failure as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()
