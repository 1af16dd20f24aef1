"""bench's profiles and steps of a few rows, and the names of generated code in other tools."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.trace import of, read_trace
from tools.benchmarks import make_model

SHAPE = make_model.SHAPES["tiny"]
KV_WIDTH = SHAPE.kv_heads * SHAPE.head_size
WEIGHTS = sum(rows * width for _, (rows, width), _ in make_model.matrices("q8_0", SHAPE))
ONE_TOKEN = "--tokens", "1,2,3", "-n", "1", "-t", "1"


@pytest.fixture(scope="module")
def artifact(lathe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    make_model.write_model(folder / "tiny.gguf", "q8_0", SHAPE)
    lathe("compile", folder / "tiny.gguf", "-o", folder / "tiny.lathe")
    return folder / "tiny.lathe"


def test_profile_counts_each_kernels_work(lathe, artifact):
    options = "-p", 0, "-n", 3, "-d", 100, "-r", 1, "-t", 1, "--rows", "2,1", "--profile"
    result = lathe.json("bench", artifact, *options)
    assert [step["rows"] for step in result["steps"] if step["seconds"] > 0] == [1, 2]
    assert result["depth_tok_s"] > 0
    (ceilings,) = result["ceilings"]
    assert ceilings["device"] == "cpu" and ceilings["operations_s"]["int8"] > 0
    # Its steps, its rows, the positions that they see, and those that they read.
    expected = {
        "decode": (3, 3, 101 + 102 + 103, 101 + 102 + 103),
        "step of 1": (1, 1, 101, 101),
        "step of 2": (1, 2, 101 + 102, 102),
    }
    assert [profile["phase"] for profile in result["profile"]] == list(expected)
    for profile, (steps, rows, seen, read) in zip(
        result["profile"], expected.values(), strict=True
    ):
        kernels = profile["kernels"]
        matmuls = [kernel for kernel in kernels if "matmul" in kernel["name"]]
        assert sum(kernel["operations"] for kernel in matmuls) == 2 * WEIGHTS * rows
        stored = WEIGHTS * 34 / 32 * steps
        assert stored < sum(kernel["bytes"] for kernel in matmuls) < 1.1 * stored
        (attention,) = (kernel for kernel in kernels if "attention" in kernel["name"])
        assert attention["launches"] == SHAPE.layers * steps
        assert attention["operations"] == SHAPE.layers * 4 * SHAPE.hidden * seen
        assert attention["bytes"] == SHAPE.layers * (4 * KV_WIDTH * read + 8 * SHAPE.hidden * rows)
        assert set(profile["outside"]) == {"cache pages", "inputs", "launching", "results"}
        parts = [*(kernel["seconds"] for kernel in kernels), *profile["outside"].values()]
        assert sum(parts) <= profile["seconds"]
        for kernel in kernels:
            assert kernel["seconds"] == pytest.approx(sum(s["seconds"] for s in kernel["stages"]))
            if kernel["bound"] == "bandwidth":
                # The total's ceiling is raised if the model, from the caches, beats the memory.
                share = kernel["bytes"] / kernel["seconds"] / result["read_bandwidth_bytes_s"]
                assert kernel["share"] >= 0.999 * share > 0


def test_profile_is_a_table_and_only_on_request(lathe, artifact):
    text = lathe("bench", artifact, "-p", 8, "-n", 0, "-r", 1, "-t", 1, "--profile").stdout
    assert re.search(r"% (compute|bandwidth) +\w*matmul_q8_0", text)
    assert "\nprefill, " in text and "outside kernels" in text
    assert lathe.json("bench", artifact, "-p", 0, "-n", 0, "--rows", 1)["profile"] == []
    assert "--rows" in lathe.error("bench", artifact, "--rows", "1,,2", status=2)
    assert "-c 100" in lathe.error("bench", artifact, "-p", 0, "-n", 0, "--rows", 100, "-c", 64)


def test_trace_has_every_step_launch_and_stage(lathe_run, artifact, tmp_path):
    path = tmp_path / "trace.json"
    options = "-p", 8, "-n", 2, "-r", 1, "-t", 1, "--trace", path, "--profile"
    profiles = lathe_run.json("bench", artifact, *options)["profile"]
    events = read_trace(path)
    steps, launches, stages = (of(events, kind) for kind in ("step", "launch", "stage"))
    rows = [(step["name"], step["args"]["rows"]) for step in steps]
    assert rows == [("prefill", 8), ("decode", 1), ("decode", 1)]
    kernels = [kernel for profile in profiles for kernel in profile["kernels"]]
    assert len(launches) == sum(kernel["launches"] for kernel in kernels)
    assert {stage["parent"]["cat"] for stage in stages} == {"launch"}
    assert {launch["track"] for launch in launches} == {"cpu"}
    for launch in launches:
        for tensor in launch["args"]["tensors"]:
            if layer := re.match(r"blk\.(\d+)", tensor):
                assert launch["args"]["layer"] == int(layer[1])
    # Both come from the same readings of the clock, so no nanosecond of a step is left out.
    parts = [kernel["seconds"] for kernel in kernels]
    parts += [seconds for profile in profiles for seconds in profile["outside"].values()]
    assert 1e6 * sum(parts) == pytest.approx(sum(step["dur"] for step in steps))


def test_trace_is_bounded_and_never_replaces_the_model(lathe, artifact, tmp_path):
    path = tmp_path / "trace.json"
    long_run = "-p", 2000, "--chunk", 1, "-n", 0, "-r", 1, "-t", 1, "-c", 2000
    assert "lacks" in lathe("bench", artifact, *long_run, "--trace", path).stderr
    assert 30_000 <= len(read_trace(path)) <= 30_002
    assert "--trace" in lathe.error("bench", artifact, "--trace", tmp_path / "absent/trace.json")
    assert str(artifact) in lathe.error("bench", artifact, "--trace", artifact)


def run_with_map(program, artifact, prepare="pass", **variables):
    """Runs `prepare` on the `path` of the process's perf map, and then the model."""
    script = (
        "import os, sys; path = f'/tmp/perf-{os.getpid()}.map'; "
        f"os.path.lexists(path) and os.unlink(path); {prepare}; os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = [sys.executable, "-c", script, program, "run", artifact, *ONE_TOKEN]
    with subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE) as process:
        errors = process.stderr.read().decode()
    path = Path(f"/tmp/perf-{process.pid}.map")
    content = path.read_text() if path.exists() else None
    path.unlink(missing_ok=True)
    return process.returncode, errors, content


def test_perf_map_is_written_only_when_asked_and_never_through_a_link(
    lathe_run, artifact, tmp_path
):
    assert run_with_map(lathe_run.program, artifact)[::2] == (0, None)
    other = tmp_path / "other"
    other.write_text("kept")
    link = f"os.symlink({str(other)!r}, path)"
    status, errors, content = run_with_map(lathe_run.program, artifact, link, LATHE_PERF_MAP="1")
    assert (status, content) == (1, "kept")
    assert "unset LATHE_PERF_MAP" in errors


def test_gdb_stops_in_a_kernel_where_the_perf_map_has_it(lathe_run, artifact):
    _, _, names = run_with_map(lathe_run.program, artifact, LATHE_PERF_MAP="1")
    kernel = re.search(r" (\w*matmul\w*)\.prepare$", names, re.MULTILINE)[1]
    assert " decode_" in names  # A subroutine.
    commands = ["set breakpoint pending on", "break embed_q8_0", "run", "backtrace 1"]
    commands += ["info inferiors", f"info address {kernel}.prepare"]
    gdb = ["gdb", "-nx", "-batch", *(f"-ex={command}" for command in commands), "--args"]
    output = subprocess.check_output(
        [*gdb, lathe_run.program, "run", artifact, *ONE_TOKEN],
        text=True,
        env=os.environ | {"LATHE_PERF_MAP": "1", "DEBUGINFOD_URLS": ""},
    )
    path = Path(f"/tmp/perf-{re.search(r'process (\d+)', output)[1]}.map")
    ranges = {
        name: range(int(start, 16), int(start, 16) + int(size, 16))
        for start, size, name in map(str.split, path.read_text().splitlines())
    }
    path.unlink()
    assert int(re.search(r"#0 +0x(\w+) in embed_q8_0", output)[1], 16) in ranges["embed_q8_0"]
    assert f"{ranges[kernel + '.prepare'].start:#x}" in output
