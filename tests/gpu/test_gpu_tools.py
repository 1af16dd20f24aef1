"""devices, inspect, bench and the bundle."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.cuda.ptxas import TOOLKIT
from tests.helpers.cli import Lathe
from tests.helpers.trace import of, read_trace

ROOT = Path(__file__).parents[2]


def test_devices_lists_what_is_present_and_what_is_not(cuda, vulkan, bin_dir):
    env = cuda.env | vulkan.env | {"STAND_IN_CUDA_DEVICES": 2, "STAND_IN_CUDA_SM": "90,70"}
    runner = Lathe(bin_dir / "lathe-run")
    result = runner.json("devices", env=env)
    devices = {device["device"]: device for device in result["devices"]}
    assert list(devices) == ["cpu", "cuda:0", "cuda:1", "vulkan:0"]
    assert devices["cuda:0"]["target"] == "cuda:sm_90" and devices["cuda:0"]["unusable"] is None
    assert "sm_75" in devices["cuda:1"]["unusable"]
    assert [device["software"] for device in devices.values()] == [False, False, False, True]
    assert [absent["api"] for absent in result["absent"]] == ["metal"]
    table = cuda("devices", env=env).stdout
    assert all(device["name"] in table for device in devices.values())
    assert "--check" in runner.error("devices", "--check", status=2)


def test_devices_check_finds_a_wrong_kernel(cuda):
    def check(fault, status, **env):
        env["STAND_IN_CUDA_FAULT"] = fault
        process = cuda("devices", "--check", "--json", env=env, status=status)
        cpu, gpu = json.loads(process.stdout)["devices"]
        assert cpu["check"]["passed"]
        return gpu["check"], gpu["int6_report"]

    gpu, report = check("", 0, STAND_IN_CUDA_PTXAS=TOOLKIT / "bin/ptxas", CUDA_HOME=TOOLKIT)
    assert gpu["passed"]
    assert {f["what"].split()[0] for f in gpu["findings"]} == {"evidence", "kernel", "logits"}
    assert report["emulated"] and report["note"] == ""
    assert report["claim_gate"]["imma_sp_sass_observed"] is True

    gpu, report = check("wrong:mma.sp", 1, TMPDIR="/proc")  # Its models need no file.
    assert not gpu["passed"]
    assert any("plain twin" in finding["choice"] for finding in gpu["findings"])
    assert "gives wrong integers; IMMA.SP was not seen" in report["note"]
    assert report["claim_gate"]["imma_sp_sass_observed"] is False


@pytest.mark.parametrize(
    ("options", "mark"),
    [
        ("--target cuda:sm_90 --stage ptx", ".target sm_90"),
        ("--stage ptx", "dp4a"),
        ("--stage spirv", "OpSDot"),
        ("--stage msl", "simdgroup_multiply_accumulate"),
        ("--stage simt", "simt.kernel"),
        ("--target vulkan --stage plan", "plan."),
    ],
)
def test_inspect_needs_no_gpu(lathe, small, options, mark):
    assert mark in lathe("inspect", small.path, *options.split()).stdout


def test_inspect_refuses_the_stage_of_another_api(lathe, small):
    assert "ptx" in lathe.error("inspect", small.path, "--target", "metal", "--stage", "ptx")


def test_bench_gives_shares_only_of_measured_ceilings(cuda, deep, tmp_path):
    bench = "bench", deep.path, "-p", 4, "-n", 2, "-r", 1, "-c", 64
    result = cuda.json(*bench, "--profile")
    kernels = [kernel for profile in result["profile"] for kernel in profile["kernels"]]
    assert {kernel["bound"] for kernel in kernels if kernel["operations"]} == {"bandwidth"}
    assert result["device"] == "cuda:0" and result["prefill_tok_s"] > 0
    assert result["compute_share"] is result["dot_peak_ops_s"] is None
    reached = result["decode_tok_s"] * result["bytes_per_token"]
    assert result["bandwidth_share"] == pytest.approx(reached / result["read_bandwidth_bytes_s"])

    whole = cuda.json("explain", deep.path, "-c", 64)["memory_by_device"]["cuda:0"]
    memory = whole["total_bytes"] - whole["weight_bytes"] // 2
    split = cuda.json(*bench, "--device-memory", memory, "--trace", tmp_path / "trace.json")
    assert split["decode_tok_s"] > 0 and split["bandwidth_share"] is None
    events = read_trace(tmp_path / "trace.json")
    assert {launch["track"] for launch in of(events, "launch")} == {"cpu", "cuda:0"}
    assert min(transfer["args"]["bytes"] for transfer in of(events, "transfer")) > 0


def test_the_bundle_checks_and_benchmarks_a_gpu(cuda, vulkan, bin_dir, tmp_path):
    archive = tmp_path / "bundle.tar.gz"
    make = [sys.executable, "-m", "tools.bundle.make_bundle", bin_dir, archive]
    subprocess.run([*make, "--target=cuda:sm_80"], cwd=ROOT, check=True)
    with tarfile.open(archive) as files:
        assert sum(file.size for file in files) < 60e6
        files.extractall(tmp_path, filter="data")
    folder = tmp_path / "lathe-bundle"
    # The benchmark's own model would take an interpreter hours.
    bench = {"BENCH": "models/q4_k_m.lathe -p 2 -n 2 -r 1"}
    script = Lathe(folder / "check.sh")

    report = script(env=cuda.env | vulkan.env | bench).stdout
    assert report.endswith("PASSED: cuda:0\n") and report.count("error") == 2 and "GB/s" in report
    assert "no GPU" in script(status=1).stdout

    (folder / "checks").write_text((folder / "checks").read_text().splitlines()[0] + "\n")
    expected = folder / "models/q4_k_m.npy"
    expected.write_bytes(expected.read_bytes()[:-1324] + bytes(1324))  # The last row.
    assert "FAILED: cuda: q4_k_m" in script("cuda", env=cuda.env | bench, status=1).stdout
