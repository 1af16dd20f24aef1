"""A kill, a full disk or another process, at each step of writing a file."""

import contextlib
import os
import shutil
import signal
import subprocess

import pytest

from tests.faults.shim import FULL, KILL, PAUSE, READ_ONLY, Kind
from tests.frontends.mock_hub import REPO, MockHub
from tests.helpers.cli import HANG_SECONDS

FAULTS = pytest.mark.parametrize("fault", [KILL, FULL], ids=["kill", "full"])
REPLY = "--tokens", "1,5", "-n", 4, "--temp", 0, "--ignore-eos", "-t", 1, "-O0"
# Each is followed by the file to write.
WRITERS = {
    "compile": ["compile", "-o"],
    "quantize": ["quantize", "--quantize", "q8_0", "-t", 1, "-o"],
    "logits": ["logits", "--tokens", "1,2,3", "-t", 1, "-o"],
    "trace": ["bench", "-p", 0, "-n", 0, "--rows", 1, "-r", 1, "-t", 1, "--trace"],
    "page": ["inspect", "-O0", "--html"],
}
TIMED = "trace", "page"  # No two are alike.


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def check_ending(result, fault):
    if fault is KILL:
        assert result.returncode == -signal.SIGKILL
    else:
        assert result.returncode == 1
        assert "cannot write" in result.stderr and "No space left" in result.stderr


@contextlib.contextmanager
def paused(lathe, shim, call, *arguments, env=None):
    """Holds a command at a call while the block runs. Yields a list that gets its stdout."""
    shim.strike(Kind.DISK, call, **PAUSE)
    variables = os.environ | shim.env | {name: str(value) for name, value in (env or {}).items()}
    command = [str(argument) for argument in (lathe.program, *arguments)]
    printed = []
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            shim.spare()
            yield printed
            process.send_signal(signal.SIGCONT)
            printed.append(process.communicate(timeout=HANG_SECONDS)[0])
        finally:
            process.kill()
    assert process.returncode == 0


@FAULTS
@pytest.mark.parametrize(
    ("writer", "shared_disk"),
    [
        ("compile", False),
        ("compile", True),
        ("quantize", False),
        ("logits", False),
        ("trace", False),
        pytest.param("page", False, marks=pytest.mark.slow),
    ],
)
def test_an_output_is_the_old_file_or_the_whole_new_one(
    lathe, shim, points, gguf, tmp_path, writer, shared_disk, fault
):
    shim.orders.shared_disk = shared_disk
    output = tmp_path / "out"
    name, *options = WRITERS[writer]
    command = name, gguf, *options, output
    lathe(*command)
    whole = output.read_bytes()
    for call in points(shim.count(Kind.DISK, lambda: lathe(*command, env=shim.env)), 3):
        output.write_bytes(b"old")
        shim.strike(Kind.DISK, call, **fault)
        check_ending(lathe(*command, env=shim.env, status=None), fault)
        assert output.read_bytes() == b"old"
        if fault is KILL and len(files_in(tmp_path)) > 1:
            lathe(*command)  # The next writer in the folder clears up.
            assert writer in TIMED or output.read_bytes() == whole
        assert [name for name, content in files_in(tmp_path).items() if content] == ["out"]


@FAULTS
def test_each_dump_is_whole(lathe, shim, points, gguf, tmp_path, fault):
    def dump(name, **options):
        return lathe("inspect", gguf, "-O0", "--dump-dir", tmp_path / name, **options)

    dump("whole")
    for call in points(shim.count(Kind.DISK, lambda: dump("again", env=shim.env)), 3):
        shim.strike(Kind.DISK, call, **fault)
        result = dump(str(call), env=shim.env, status=-signal.SIGKILL if fault is KILL else 1)
        assert fault is KILL or "No space left" in result.stderr
        assert files_in(tmp_path / str(call)).items() < files_in(tmp_path / "whole").items()


def test_a_living_writer_keeps_its_temporary_file(lathe, shim, gguf, tmp_path):
    shim.orders.shared_disk = True
    command = "compile", gguf, "-o", tmp_path / "out"
    lathe(*command)
    whole = files_in(tmp_path)
    calls = shim.count(Kind.DISK, lambda: lathe(*command, env=shim.env))
    with paused(lathe, shim, calls - 1, *command):
        lathe(*command)
        assert len(files_in(tmp_path)) == 2
    assert files_in(tmp_path) == whole


class TestCompileCache:
    @pytest.fixture
    def cache(self, tmp_path, monkeypatch):
        monkeypatch.setenv("LATHE_CACHE_DIR", str(tmp_path / "cache"))
        return tmp_path / "cache"

    @pytest.fixture
    def clean(self, lathe, shim, gguf, cache):
        """The reply, and the calls that filling the cache takes."""
        runs = []
        calls = shim.count(Kind.DISK, lambda: runs.append(lathe("run", gguf, *REPLY, env=shim.env)))
        return runs[0].stdout, calls

    @FAULTS
    def test_a_failed_write_leaves_no_entry(self, lathe, shim, points, gguf, cache, clean, fault):
        reply, calls = clean
        for call in points(calls, 3):
            shutil.rmtree(cache, ignore_errors=True)
            shim.strike(Kind.DISK, call, **fault)
            result = lathe("run", gguf, *REPLY, env=shim.env, status=None)
            if fault is KILL:
                check_ending(result, fault)
            else:
                assert (result.returncode, result.stdout) == (0, reply)
                assert "without the compile cache" in result.stderr
            assert files_in(cache) == {}

    def test_a_read_only_one_is_used(self, lathe, shim, gguf, clean):
        shim.strike(Kind.DISK, 0, **READ_ONLY)
        result = lathe("run", gguf, *REPLY, env=shim.env)
        assert result.stdout == clean[0]
        assert "compiling" not in result.stderr and "cache" not in result.stderr

    @pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
    def test_an_entry_that_is_no_file_is_passed_over(self, lathe, gguf, cache, clean, make):
        (entry,) = cache.iterdir()
        entry.unlink()
        make(entry)
        result = lathe("run", gguf, *REPLY)
        assert result.stdout == clean[0]
        assert entry.name in result.stderr

    def test_others_clear_and_fill_it_during_a_write(self, lathe, shim, points, gguf, cache, clean):
        reply, calls = clean
        entries = files_in(cache)
        for call in points(calls, 2):
            shutil.rmtree(cache)
            with paused(lathe, shim, call, "run", gguf, *REPLY) as printed:
                lathe("cache", "clear")
                assert lathe("run", gguf, *REPLY).stdout == reply
            assert (printed, files_in(cache)) == ([reply], entries)


class TestDownload:
    COMMAND = "tokenize", REPO, "Hello"

    @pytest.fixture
    def hub(self, gguf, tmp_path):
        with MockHub().running() as hub:
            hub.files = {"tiny.gguf": gguf.read_bytes()}
            hub.home = tmp_path / "home"
            hub.env = hub.environment(hub.home)
            yield hub

    @staticmethod
    def named_files(hub):
        """Those that a reader would take for the model."""
        places = "blobs/" + hub.blob_name("tiny.gguf"), "snapshots/*/*"
        return {
            file.read_bytes() for place in places for file in hub.home.glob("hub/models*/" + place)
        }

    @FAULTS
    def test_the_next_run_completes_it(self, lathe, shim, points, hub, fault):
        calls = shim.count(Kind.DISK, lambda: lathe(*self.COMMAND, env=hub.env | shim.env))
        for call in points(calls, 6):
            shutil.rmtree(hub.home)
            shim.strike(Kind.DISK, call, **fault)
            check_ending(lathe(*self.COMMAND, env=hub.env | shim.env, status=None), fault)
            assert self.named_files(hub) <= {hub.files["tiny.gguf"]}
            lathe(*self.COMMAND, env=hub.env)
            assert self.named_files(hub) == {hub.files["tiny.gguf"]}
            assert list(hub.home.rglob("*.incomplete")) == []

    def test_two_share_a_disk_that_has_no_locks(self, lathe, shim, points, hub):
        shim.orders.plain_disk = True
        env = hub.env | shim.env
        for call in points(shim.count(Kind.DISK, lambda: lathe(*self.COMMAND, env=env)), 5):
            shutil.rmtree(hub.home)
            with paused(lathe, shim, call, *self.COMMAND, env=hub.env) as printed:
                expected = lathe(*self.COMMAND, env=env).stdout
            assert (printed, self.named_files(hub)) == ([expected], {hub.files["tiny.gguf"]})

    def test_parts_that_were_abandoned_there_are_removed(self, lathe, hub):
        lathe(*self.COMMAND, env=hub.env)
        (blob,) = hub.home.glob("hub/models*/blobs/*")
        old, live = (blob.with_name(f"{blob.name}.{number}.incomplete") for number in (1, 2))
        blob.rename(old)
        os.utime(old, (0, 0))
        live.touch()
        lathe(*self.COMMAND, env=hub.env)
        assert set(blob.parent.iterdir()) == {blob, live}

    @pytest.mark.parametrize("record", ["refs/main", "trees/*"])
    def test_a_damaged_record_is_made_again(self, lathe, hub, record):
        expected = lathe(*self.COMMAND, env=hub.env).stdout
        (file,) = hub.home.glob("hub/models*/" + record)
        file.write_bytes(b"\0\xff")
        assert lathe(*self.COMMAND, env=hub.env).stdout == expected
        assert lathe(*self.COMMAND, "--offline", env=hub.env).stdout == expected
        assert len(hub.downloads) == 1

    def test_a_read_only_cache_that_holds_the_model_will_do(self, lathe, shim, hub, folder):
        hub.files = files_in(folder)
        del hub.files["generation_config.json"]
        expected = lathe(*self.COMMAND, env=hub.env).stdout
        (record,) = hub.home.glob("hub/models*/trees")
        shutil.rmtree(record)  # Older clients write none, so the hub is asked.
        shim.strike(Kind.DISK, 0, **READ_ONLY)
        assert lathe(*self.COMMAND, env=hub.env | shim.env).stdout == expected
        assert shim.orders.calls > 0
