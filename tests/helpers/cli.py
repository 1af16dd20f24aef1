"""Runs lathe's programs as a user would."""

import json
import os
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

HANG_SECONDS = 900


@dataclass(frozen=True)
class Lathe:
    program: Path

    def __call__(self, *args, status=0, stdin="", env=None, cwd=None):
        """Returns the finished process, having checked its exit status unless `status` is None.

        `env` adds variables. Output is text, or bytes if `stdin` is.
        """
        command = [str(arg) for arg in (self.program, *args)]
        result = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            encoding=None if isinstance(stdin, bytes) else "utf-8",
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            cwd=cwd,
            timeout=HANG_SECONDS,
        )
        assert status in (None, result.returncode), (
            f"{shlex.join(command)} exited with {result.returncode}:\n{result.stderr}"
        )
        return result

    def json(self, *args, **kwargs):
        """What the command prints with --json."""
        return json.loads(self(*args, "--json", **kwargs).stdout)

    def error(self, *args, status=1, **kwargs):
        """The message of a command that must fail."""
        return self(*args, status=status, **kwargs).stderr

    def logits(self, model, tokens, *options, **kwargs):
        """One row of f32 logits for each token."""
        with tempfile.TemporaryDirectory() as folder:
            ids, output = Path(folder, "tokens"), Path(folder, "logits.npy")
            ids.write_text(",".join(map(str, tokens)))
            self("logits", model, "--tokens", f"@{ids}", "-o", output, *options, **kwargs)
            logits = np.load(output)
        assert logits.dtype == np.float32
        assert len(logits) == len(tokens)
        return logits
