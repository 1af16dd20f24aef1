"""The GIL is released, threads share a model, and Ctrl-C ends any long call.

Nothing here waits for a fixed time. Work that must be stopped would otherwise go on for hours.
"""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import lathe
import pytest

from tests.frontends.mock_hub import REPO, MockHub
from tests.helpers.checkpoints import random_tokens
from tests.helpers.cli import HANG_SECONDS
from tests.helpers.server import wait_until
from tests.models.oracle import assert_same_bits

INTERRUPTED = Path(__file__).with_name("interrupted.py")


def in_the_library(call):
    """Starts an endless call on a thread, and returns its future once it is surely computing."""
    future = Future()

    def run():
        try:
            future.set_result(call())
        except lathe.Error as error:
            future.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    clock = time.pthread_getcpuclockid(thread.ident)
    wait_until(lambda: future.done() or time.clock_gettime(clock) > 0.5)
    return future


@pytest.mark.parametrize("work", ["decode", "logits"])
def test_python_runs_during_a_call_and_may_use_and_close_the_model(artifact, model, work):
    with lathe.load(artifact, threads=1, context=1 << 21) as busy:
        calls = {
            "decode": lambda: busy.generate([1], temperature=1, ignore_eos=True),
            "logits": lambda: busy.logits([1] * (1 << 21), last=1),
        }
        endless = in_the_library(calls[work])
        assert_same_bits(busy.logits("Hello"), model.logits("Hello"))
        assert not endless.done()
    assert "the model is closed" in str(endless.exception(HANG_SECONDS))


def test_threads_get_what_they_would_alone(model):
    def work(seed):
        prompt = random_tokens(150 + seed % 4)
        options = {"temperature": 1, "seed": seed, "max_tokens": 40}
        next(model.stream(prompt, **options), None)
        return (
            model.generate(prompt, **options).tokens,
            "".join(model.stream(model.detokenize(prompt), **options)),
            model.logits(prompt, last=2, cache=shared).tobytes(),
        )

    shared = lathe.Cache(model)
    alone = [work(seed) for seed in range(16)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == alone


def test_threads_compile_side_by_side(folder, monkeypatch, tmp_path):
    def logits(_):
        with lathe.load(folder, optimize=False, context=64) as model:
            return model.logits("Hello").tobytes()

    monkeypatch.setenv("LATHE_CACHE_DIR", str(tmp_path))
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(logits, range(3))) == {logits(None)}


@pytest.mark.parametrize("work", ["prefill", "decode", "logits", "stream_prefill", "stream_decode"])
def test_ctrl_c_ends_computing_and_the_model_goes_on(python, artifact, model, work):
    expected = model.generate([1] * 300, temperature=0, max_tokens=8).tokens
    assert python(INTERRUPTED, work, artifact).stdout == f"interrupted\n{expected}\n"


@pytest.mark.parametrize("work", ["load", "compile"])
def test_ctrl_c_ends_compiling_and_leaves_no_file(python, folder, tmp_path, work):
    env = {"LATHE_CACHE_DIR": tmp_path}
    assert python(INTERRUPTED, work, folder, env=env, cwd=tmp_path).stdout == "interrupted\n"
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_ctrl_c_ends_a_stalled_download_and_the_next_succeeds(python, folder, tmp_path):
    with MockHub().running() as hub, ThreadPoolExecutor() as pool:
        hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        hub.faults["model.safetensors"] = ["stall"]
        env = {"HF_HOME": tmp_path, "HF_HUB_CACHE": tmp_path, "HF_ENDPOINT": hub.url}
        env |= {"HF_HUB_OFFLINE": 0, "HF_TOKEN": "", "HF_HUB_DOWNLOAD_TIMEOUT": 2 * HANG_SECONDS}
        child = pool.submit(python, INTERRUPTED, "download", REPO, env=env, cwd=tmp_path)
        wait_until(lambda: child.done() or ("model.safetensors", 0) in hub.downloads)
        (tmp_path / "stalled").touch()
        assert child.result().stdout == "interrupted\n"

        again = python("-c", f"import lathe; lathe.load({REPO!r}, context=64)", env=env)
        assert "lathe: downloading model.safetensors: 100%" in again.stderr


def test_an_uncaught_ctrl_c_ends_the_process(python, artifact):
    result = python(INTERRUPTED, "uncaught", artifact, status=-2)
    assert result.stderr.endswith("KeyboardInterrupt\n")


def test_the_process_exits_under_a_daemon_thread_that_computes(python, artifact):
    assert python(INTERRUPTED, "daemon", artifact).stderr == ""
