"""Talks to grammar-driver."""

import json
import subprocess

FIRST_WORD = 257  # The bytes and the end token come before.


class Driver(subprocess.Popen):
    def __init__(self, bin_dir, words, seconds=600):
        caps = ["prlimit", f"--cpu={seconds}", f"--as={1 << 30}"]
        super().__init__(
            [*caps, bin_dir / "grammar-driver"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._send([list(word) for word in words])

    def _send(self, value):
        self.stdin.write(json.dumps(value).encode() + b"\n")
        self.stdin.flush()

    def ask(self, schema, texts=(), walks=0, replay=()):
        self._send({"schema": schema, "texts": texts, "walks": walks, "replay": replay})
        line = self.stdout.readline()
        assert line, f"the driver died with status {self.wait()}"
        return json.loads(line)

    def _get(self, key, schema, **job):
        answer = self.ask(schema, **job)
        assert "error" not in answer, answer["error"]
        return answer[key]

    def walks(self, schema, count=40):
        """Whole texts, of tokens picked at random among those that the mask allows."""
        return self._get("walks", schema, walks=count)

    def accepted(self, schema, texts):
        """Those of the texts that a reply may be."""
        verdicts = self._get("accepted", schema, texts=texts)
        return [text for text, verdict in zip(texts, verdicts, strict=True) if verdict]

    def seconds(self, schema, words):
        """The CPU time to mask and accept each of the words, given by their places in the list."""
        return self._get("seconds", schema, replay=[FIRST_WORD + word for word in words])

    def error(self, schema):
        return self.ask(schema).get("error", "it was taken")
