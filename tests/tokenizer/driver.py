"""Talks to tokenizer-driver, under caps on its time and memory."""

import json
import subprocess


class Driver:
    def __init__(self, program, seconds=60):
        self.program = program
        self.seconds = seconds

    def _run(self, path, requests):
        caps = ["prlimit", f"--cpu={self.seconds}", f"--as={1 << 30}", f"--stack={256 << 10}"]
        return subprocess.run(
            [*caps, self.program, path],
            input=json.dumps(requests),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )

    def _answers(self, path, requests):
        result = self._run(path, requests)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def encode(self, path, texts, special=True, plain=None):
        plain = plain or [[]] * len(texts)
        pairs = zip(texts, plain, strict=True)
        return self._answers(
            path, [{"encode": t, "special": special, "plain": p} for t, p in pairs]
        )

    def decode(self, path, id_lists, after_prompt=False):
        """For each list, what each id printed, and then what the flush did."""
        return self._answers(path, [{"decode": i, "after_prompt": after_prompt} for i in id_lists])

    def error(self, path, text=""):
        result = self._run(path, [{"encode": text, "special": True, "plain": []}])
        assert result.returncode == 1
        return result.stderr
