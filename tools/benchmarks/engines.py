"""Runs lathe and its peers once, and gives what each reports. Rates are tokens per second."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

type Figures = dict[str, float]

SHORT_PROMPT = 16


class Failure(Exception):
    pass


def run(command: Sequence[object], **variables: str) -> tuple[Any, list[tuple[float, str]]]:
    """The JSON on stdout, and each line of stderr with the time at which it came."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(
            words, stdout=output, stderr=subprocess.PIPE, env=os.environ | variables
        ) as process:
            log = [
                (time.monotonic(), line.decode(errors="replace")) for line in process.stderr or []
            ]
        output.seek(0)
        if process.returncode != 0:
            raise Failure(f"{shlex.join(words)} failed:\n{''.join(line for _, line in log[-5:])}")
        # A peer may print notices before its list.
        text = output.read().decode(errors="replace")
        start = re.search(r"^[\[{]", text, re.MULTILINE)
        if not start:
            raise Failure(f"{shlex.join(words)} printed no JSON")
        return json.JSONDecoder().raw_decode(text, start.start())[0], log


def seconds_to_output(command: Sequence[object], **variables: str) -> float:
    words = [str(word) for word in command]
    start = time.monotonic()
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=os.environ | variables
    ) as process:
        assert process.stdout
        process.stdout.read(1)
        seconds = time.monotonic() - start
        process.stdout.read()
    if process.returncode != 0:
        raise Failure(f"{shlex.join(words)} failed")
    return seconds


@dataclass(frozen=True)
class Lathe:
    program: Path
    threads: int
    cache: Path

    @property
    def runner(self) -> Path:
        return self.program.with_name("lathe-run")

    def bench(self, model: Path, *options: object) -> Figures:
        common = ["--device", "cpu", "-t", self.threads, "-r", 1, "--json"]
        report, _ = run(
            [self.program, "bench", model, *common, *options], LATHE_CACHE_DIR=str(self.cache)
        )
        figures = {
            "prefill": report["prefill_tok_s"] or report["depth_tok_s"],
            "decode": report["decode_tok_s"],
            "peak_bytes": report["peak_rss_bytes"],
            "bound_bytes": 1.1 * model.stat().st_size + report["kv_bytes"] + 200e6,
        }
        if report["decode_tok_s"]:
            figures["decode_limit"] = report["read_bandwidth_bytes_s"] / report["bytes_per_token"]
        figures |= {f"rows_{step['rows']}": step["seconds"] for step in report["steps"]}
        return {key: value for key, value in figures.items() if value is not None}

    def compile(self, model: Path) -> Figures:
        """Seconds to open the model and generate all its code, with an empty compile cache."""
        with tempfile.TemporaryDirectory(dir=self.cache.parent) as folder:
            command = [self.program, "explain", model, "--device", "cpu", "-c", 4096, "--json"]
            return {"compile": seconds_to_output(command, LATHE_CACHE_DIR=folder)}

    def launch(self, model: Path) -> Figures:
        """Seconds to the first token, for each of the table's starts."""
        tokens = ",".join(map(str, range(SHORT_PROMPT)))
        options = ["--tokens", tokens, "-n", 1, "--temp", 0, "--device", "cpu", "-t", self.threads]
        with tempfile.TemporaryDirectory(dir=self.cache.parent) as folder:

            def start(program: Path, path: Path) -> float:
                return seconds_to_output([program, "run", path, *options], LATHE_CACHE_DIR=folder)

            figures = {"cold": start(self.program, model), "warm": start(self.program, model)}
            artifact = Path(folder) / "model.lathe"
            run([self.program, "compile", model, "-o", artifact, "--json"], LATHE_CACHE_DIR=folder)
            for key, program in ("artifact", self.program), ("runner", self.runner):
                start(program, artifact)  # Leaves the files as any later start finds them.
                figures[key] = start(program, artifact)
            return figures


@dataclass(frozen=True)
class Peer:
    """A build of llama-bench. ik_llama.cpp's has a choice of `-rtr`, and other options."""

    program: Path
    threads: int
    rtr: int | None = None

    def command(self, model: Path, *options: object) -> list[object]:
        rtr = [] if self.rtr is None else ["-rtr", self.rtr]
        return [self.program, "-m", model, "-t", self.threads, "-r", 1, *rtr, *options]

    def bench(self, model: Path, prompt: int, generated: int, thorough: bool) -> Figures:
        """llama.cpp warms up with the whole prompt. Unless `thorough`, a short one stands in."""
        options = ["-p", prompt]
        if self.rtr is None and not thorough:
            options = ["--no-warmup", "-p", f"{min(SHORT_PROMPT, prompt)},{prompt}"]
        tests, _ = run(self.command(model, *options, "-n", generated, "-o", "json"))
        return {"decode" if test["n_gen"] else "prefill": test["avg_ts"] for test in tests}

    def deep(self, model: Path, depth: int, generated: int) -> Figures:
        """The log tells how fast the cache was filled, which saves a second pass."""
        if self.rtr is None:
            options = ["-d", depth, "-n", generated, "--progress"]
        else:
            options = ["-n", 0, "-gp", f"{depth},{generated}", "-v"]
        tests, log = run(self.command(model, "-p", 0, *options, "-o", "json"))
        began = None
        for moment, line in log:
            if "depth run" in line:
                began = moment
            elif began and "generation run" in line:
                return {"prefill": depth / (moment - began), "decode": tests[0]["avg_ts"]}
            elif found := re.search(r"prompt eval time = *([\d.]+) ms", line):
                return {"prefill": 1e3 * depth / float(found[1]), "decode": tests[0]["avg_ts"]}
        raise Failure(f"the log of {self.program} does not tell how long the prompt took")

    def launch(self, model: Path) -> Figures:
        options = ["-p", SHORT_PROMPT, "-n", 0, "--no-warmup", "-o", "jsonl"]
        # The second of two starts, as lathe's warm one is.
        times = [seconds_to_output(self.command(model, *options)) for _ in range(2)]
        return {"warm": times[1]}
