"""Starts `lathe serve` on a free loopback port, and talks to it."""

import contextlib
import http.client
import json
import os
import select
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import requests

from tests.helpers.cli import HANG_SECONDS


def wait_until(condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + HANG_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def request_head(method, path, headers=None):
    fields = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
    return f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n".encode()


def read_response(connection):
    """The status, headers and body that come next on a plain socket."""
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.headers, response.read()


def listening_addresses(pid):
    """The hosts and ports on which a process listens, as the kernel has them."""
    sockets = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            sockets.add(str(descriptor.readlink()))
    addresses = []
    for name, family in ("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6):
        table = Path(f"/proc/{pid}/net/{name}")
        for row in map(str.split, table.read_text().splitlines() if table.exists() else []):
            if row[3] == "0A" and f"socket:[{row[9]}]" in sockets:
                host, port = row[1].split(":")
                words = (struct.pack("I", int(host[i : i + 8], 16)) for i in range(0, len(host), 8))
                addresses.append((socket.inet_ntop(family, b"".join(words)), int(port, 16)))
    return addresses


class Server:
    """`with Server(lathe, model, "--parallel", 2) as server: server.get("/health")`

    Leaving the block stops the server, which must then exit with `exit_status`. With
    `ready=False`, entering it does not wait for the model.
    """

    def __init__(self, lathe, model, *flags, env=None, ready=True):
        self._command = [lathe.program, "serve", model, "--port", 0, "--json", *flags]
        inherited = {name: value for name, value in os.environ.items() if name != "LLAMA_API_KEY"}
        self._env = inherited | {name: str(value) for name, value in (env or {}).items()}
        self._ready = ready
        self.exit_status = 0

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [str(argument) for argument in self._command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=self._env,
            )
        try:
            wait_until(lambda: "; loading" in self.log() or self.process.poll() is not None)
            assert "listening on " in self.log(), self.log()
            self.url = self.log().partition("listening on ")[2].partition(";")[0]
            self.port = urlsplit(self.url).port
            if self._ready:
                self.wait_for_model()
        except BaseException:
            self._end()
            raise
        return self

    def __exit__(self, failure, *_):
        try:
            if failure is None:
                self.process.terminate()
                assert self.process.wait(HANG_SECONDS) == self.exit_status, self.log()
        finally:
            self._end()

    def _end(self):
        self.process.kill()
        self.process.communicate()
        print(self.log()[-4000:])  # pytest shows it if the test fails.
        self._folder.cleanup()

    def wait_for_model(self):
        """Sets `info` to what --json prints."""
        assert select.select([self.process.stdout], [], [], HANG_SECONDS)[0], self.log()
        line = self.process.stdout.readline()
        assert line, self.log()
        self.info = json.loads(line)

    def log(self):
        return self._log.read_text(errors="replace")

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False  # No proxy.
            return session.request(method, self.url + path, timeout=HANG_SECONDS, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, json=None, **options):
        return self.request("POST", path, json=json, **options)

    def connect(self):
        """A plain socket, for what a client library would not send."""
        return socket.create_connection((urlsplit(self.url).hostname, self.port), HANG_SECONDS)

    def metrics(self, **options):
        """Each sample of /metrics, by its name and labels."""
        lines = self.get("/metrics", **options).text.splitlines()
        samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}
