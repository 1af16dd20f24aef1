"""An allocation, a mapping or a thread that fails gives a clear error, or changes nothing."""

import contextlib
import re
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
import requests

from tests.faults.shim import NO_MEMORY, NO_THREADS, Kind
from tests.helpers.cli import HANG_SECONDS
from tests.helpers.server import Server

MEBIBYTE = 1 << 20
REPLY = "Hi", "-n", 4, "--temp", 0, "--ignore-eos", "-t", 2, "-O0"
REQUEST = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4, "temperature": 0}
FAULTS = {
    Kind.NEW: NO_MEMORY,
    Kind.MALLOC: NO_MEMORY,
    Kind.MAPPING: NO_MEMORY,
    Kind.THREAD: NO_THREADS,
}


def check(result, expected):
    if result.returncode == 0:
        assert result.stdout == expected
    else:
        assert result.returncode == 1, result.stderr
        assert re.search("error: .*(memory|thread)", result.stderr)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LATHE_CACHE_DIR", str(tmp_path / "cache"))
    return lambda: shutil.rmtree(tmp_path / "cache", ignore_errors=True)


@pytest.mark.parametrize("kind", [Kind.NEW, Kind.MAPPING, Kind.THREAD], ids=lambda kind: kind.name)
@pytest.mark.parametrize("command", ["run", "quantize"])
def test_a_command(lathe, shim, points, gguf, empty_cache, tmp_path, command, kind):
    output = tmp_path / "out"
    options = REPLY if command == "run" else ("--quantize", "q4_0", "-t", 2, "-o", output)

    def run(**how):
        empty_cache()
        output.write_bytes(b"old")
        return lathe(command, gguf, *options, **how)

    expected, written = run().stdout, output.read_bytes()
    for call in points(shim.count(kind, lambda: run(env=shim.env)), 4):
        shim.strike(kind, call, **FAULTS[kind])
        result = run(env=shim.env, status=None)
        check(result, expected)
        assert result.returncode == 1 or output.read_bytes() == written
        assert output.read_bytes() in (b"old", written)


def test_a_limit_on_address_space(lathe, points, gguf, empty_cache):
    def run(mebibytes, *arguments):
        empty_cache()
        return subprocess.run(
            [lathe.program, *map(str, arguments)],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (mebibytes * MEBIBYTE,) * 2),
            capture_output=True,
            text=True,
            timeout=HANG_SECONDS,
        )

    # Under less, the libraries do not load.
    least = next(size for size in range(64, 2048, 16) if run(size, "--version").returncode == 0)
    expected = lathe("run", gguf, *REPLY).stdout
    results = [run(least + int(more), "run", gguf, *REPLY) for more in points(512, 8)]
    for result in results:
        check(result, expected)
    assert (results[0].returncode, results[-1].returncode) == (1, 0)


@pytest.fixture(scope="module")
def host(build_c):
    return build_c(Path(__file__).with_name("host.c"))


class TestHost:
    """It tries again after an error, and must get the reply that it would have got."""

    @staticmethod
    def check(host, shim, artifact, kind, choose):
        expected = host(artifact).stdout
        for call in choose(shim.count(kind, lambda: host(artifact, env=shim.env))):
            shim.strike(kind, call, **FAULTS[kind] | {"lasting": False})
            result = host(artifact, env=shim.env)
            assert result.stdout == expected
            assert re.match("$|.*(memory|thread)", result.stderr)

    @pytest.mark.parametrize("kind", [Kind.MAPPING, Kind.THREAD], ids=lambda kind: kind.name)
    def test_each_mapping_and_thread(self, host, shim, artifact, kind):
        self.check(host, shim, artifact, kind, range)

    def test_large_allocations(self, host, shim, points, artifact):
        shim.orders.least_bytes = 4096
        self.check(host, shim, artifact, Kind.MALLOC, lambda calls: points(calls, 20))

    def test_any_allocation_while_it_generates(self, host, shim, points, artifact):
        last = 120
        self.check(
            host,
            shim,
            artifact,
            Kind.MALLOC,
            lambda calls: [calls - 1 - n for n in points(last, 20)],
        )


class TestServer:
    @staticmethod
    def ask(server):
        response = server.post("/v1/chat/completions", REQUEST)
        body = response.json()
        return response.status_code, body["choices"] if response.ok else body["error"]["message"]

    def test_it_cannot_start_a_thread(self, lathe, shim, points, artifact):
        with Server(lathe, artifact, "-t", 2, env=shim.env) as server:
            expected = self.ask(server)
            shim.strike(Kind.THREAD, 0, **NO_THREADS)
            status, message = self.ask(server)
            assert status == 503 and "thread" in message
            shim.spare()
            assert self.ask(server) == expected
        shim.strike(Kind.THREAD, 0, **NO_THREADS)
        assert "thread" in lathe.error("serve", artifact, "--port", 0, env=shim.env)

    def test_a_large_request_fails_alone(self, lathe, shim, artifact):
        with Server(lathe, artifact, "-t", 2, env=shim.env) as server:
            expected = self.ask(server)
            shim.orders.least_bytes = 20_000
            shim.strike(Kind.NEW, 0, **NO_MEMORY)
            long = REQUEST | {"messages": [{"role": "user", "content": "Hi " * 10_000}]}
            response = server.post("/v1/chat/completions", long)
            assert response.status_code == 503 and "out of memory" in response.text
            assert self.ask(server) == expected

    def test_it_answers_refuses_or_ends_with_the_cause(self, lathe, shim, points, artifact):
        def start():
            shim.spare()
            return Server(lathe, artifact, "-t", 2, "--cache-ram", 0, env=shim.env)

        with start() as server:
            expected = self.ask(server)
            calls = shim.count(Kind.NEW, lambda: self.ask(server))
        for call in points(calls, 8):
            with start() as server:
                self.ask(server)
                shim.strike(Kind.NEW, call, **NO_MEMORY)
                with contextlib.suppress(requests.RequestException):
                    status, said = self.ask(server)
                    assert (status, said) == expected or (status == 503 and "memory" in said)
                shim.spare()
                with contextlib.suppress(requests.RequestException):
                    assert self.ask(server) == expected
                server.process.terminate()
                status = server.process.wait(HANG_SECONDS)
                assert status == 0 or (status == 1 and "error: out of memory" in server.log())
                server.exit_status = status
