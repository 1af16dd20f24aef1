"""Starts an HTTP server on a free port of the loopback interface, and talks to it."""

import contextlib
import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tools.benchmarks.engines import Failure

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Server:
    url: str
    pid: int

    def open(self, route: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        return DIRECT.open(urllib.request.Request(self.url + route, data, headers))

    def ask(self, route: str, body: object = None) -> Any:
        with self.open(route, body) as response:
            return json.load(response)


@contextlib.contextmanager
def serving(command: Sequence[object]) -> Iterator[Server]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    words = [*map(str, command), "--port", str(port)]
    with tempfile.TemporaryFile() as log, subprocess.Popen(words, stdout=log, stderr=log) as child:
        server = Server(f"http://127.0.0.1:{port}", child.pid)
        try:
            while child.poll() is None:
                with contextlib.suppress(OSError):
                    server.ask("/health")
                    break
                time.sleep(0.1)
            else:
                log.seek(0)
                raise Failure(f"{words[0]} failed:\n{log.read()[-1000:].decode(errors='replace')}")
            yield server
        finally:
            child.terminate()
