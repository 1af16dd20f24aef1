"""Each rung of the ladder, from `lathe compile` to logits. tests/precision has the whole table."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.gpu.gpus import decided, notices
from tests.helpers.checkpoints import tiny_checkpoint
from tests.helpers.prose import manual
from tests.helpers.reference import mean_kl
from tests.models.oracle import assert_same_bits

TOKENS = [5, 300, 17, 42, 8]
ANY_KL = "--max-kl", "inf"  # A random model has no weight to spare.
PASSING = {
    "claim_gate": {"fused_two_pass_kernel_measured": True, "imma_sp_sass_observed": True},
    "metrics": {"avg_hardware_imma_tops": 100},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("precision")
    (folder / "text").write_text(manual()[:3000])
    (folder / "report").write_text(json.dumps(PASSING), encoding="utf-16")
    sizes = {"intermediate_size": 64, "num_hidden_layers": 1}
    return tiny_checkpoint(folder / "model", tokenizer=True, dtype=torch.bfloat16, **sizes)


@pytest.fixture(scope="module")
def calibration(model):
    return "--calibrate", model.with_name("text")


@pytest.fixture(scope="module")
def report(model):
    return "--int6-report", model.with_name("report")


@pytest.fixture(scope="module")
def artifact(lathe, model, calibration):
    path = model.with_name("all.lathe")
    precisions = "--precision", "INT6_BRIDGE_IMMA_FAST,bf16_quality,int4_sparse_fast"
    said = lathe("compile", model, "-o", path, *precisions, *calibration).stderr
    assert "adding --target cuda:sm_80" in said
    return path


@pytest.fixture
def runner(cuda, bin_dir):
    return replace(cuda, program=bin_dir / "lathe-run")


def steps(program, model, *options, **kwargs):
    """The notices of a run."""
    return notices(program("eval", model, "--tokens", "1,2", *options, **kwargs))


def test_each_rung_runs_its_own_weights(lathe, runner, model, artifact, calibration, report):
    rungs = {"int6-bridge": [*ANY_KL, *report], "int4-sparse": ANY_KL, "bf16": ["--max-kl", 0]}
    on_cpu = {
        name: lathe.logits(model, TOKENS, *["--quantize", name, *calibration] * (name != "bf16"))
        for name in rungs
    }
    for name, options in rungs.items():
        logits = runner.logits(artifact, TOKENS, *options)
        assert min(rungs, key=lambda other: mean_kl(on_cpu[other], logits)) == name
        asked = runner.logits(artifact, TOKENS, "--precision", name, *report, "--strict")
        assert_same_bits(asked, logits)
    assert_same_bits(lathe.logits(artifact, TOKENS), on_cpu["bf16"])


def test_each_step_down_is_said_and_strict_forbids_it(lathe, runner, artifact, report):
    slow = [*ANY_KL, *report, "--min-tops", 101]
    for program, options, chosen, reasons in [
        (runner, ANY_KL, "int4-sparse", ["no int6 report for Stand-in sm_80"]),
        (runner, slow, "int4-sparse", ["below --min-tops 101"]),
        (runner, ["--max-kl", 0, *report], "bf16", ["above --max-kl 0"] * 2),
        (runner, ["--precision", "int4-sparse", "--device", "cpu"], "bf16", ["needs a CUDA"]),
        (lathe, ["--precision", "int6-bridge", *report], "bf16", ["needs a CUDA"] * 2),
    ]:
        for line, reason in zip(steps(program, artifact, *options), reasons, strict=True):
            assert f"precision: {chosen} in place of" in line and reason in line
        (error,) = steps(program, artifact, *options, "--strict", status=1)
        assert reasons[0] in error and "--strict" in error


def test_explain_shows_each_variant(cuda, artifact, report):
    variables = {"LATHE_MAX_KL": "inf", "LATHE_INT6_REPORT": report[1]}
    result = cuda.json("explain", artifact, env=variables)
    assert result["precision"] == "int6-bridge"
    kl = {variant["precision"]: variant["kl"] for variant in result["variants"]}
    assert kl["bf16"] == 0 < min(kl["int6-bridge"], kl["int4-sparse"])
    for name, value in kl.items():
        assert f"KL {value:.4g}:" in decided(result, f"variant {name}")
    assert cuda.json("inspect", artifact)["variants"] == list(kl)
    for name, value, chosen in ("MIN_TOPS", 101, "int4-sparse"), ("PRECISION", "BF16", "bf16"):
        env = variables | {f"LATHE_{name}": value}
        assert cuda.json("explain", artifact, env=env)["precision"] == chosen


def test_the_page_tells_variants_apart(lathe, artifact, tmp_path):
    lathe("inspect", artifact, "--html", tmp_path / "page.html")
    assert "cuda:sm_80 int4-sparse" in (tmp_path / "page.html").read_text()


def test_no_output_replaces_the_report(lathe, artifact, report):
    assert "is the int6 report" in lathe.error(
        "logits", artifact, "--tokens", 1, *report, "-o", report[1]
    )


def test_a_lost_gpu_takes_the_ladder_again(lathe, runner, artifact):
    fault = {"STAND_IN_CUDA_FAULT": "fail:cuGraphLaunch:1+:700"}
    logits = runner.logits(artifact, TOKENS, *ANY_KL, env=fault)
    assert_same_bits(logits, lathe.logits(artifact, TOKENS))


def test_eval_compares_a_variant_with_bf16(runner, artifact):
    command = "eval", artifact, "--against", artifact, "--tokens", ",".join(map(str, TOKENS))
    assert runner.json(*command, "--precision", "bf16")["kl_mean"] == 0
    assert runner.json(*command, *ANY_KL)["kl_mean"] > 0


def test_a_plain_model_runs_as_stored(lathe, cuda, model, report):
    assert cuda.json("explain", model, *ANY_KL, *report, "--strict")["precision"] == "bf16"
    asked = "--precision", "int6-bridge", *report
    assert np.array_equal(lathe.logits(model, TOKENS, *asked), lathe.logits(model, TOKENS))
    assert "runs as stored" in cuda("explain", model, *asked).stderr
    assert "--strict" in cuda.error("explain", model, *asked, "--strict")


def test_without_bf16_there_is_nothing_to_fall_to(lathe, cuda, model, calibration, tmp_path):
    path = tmp_path / "pruned.lathe"
    command = "compile", model, "-o", path, "--precision", "int4-sparse", *calibration
    assert "add bf16" in lathe.error(*command, "--target", "vulkan")
    assert not path.exists()
    lathe(*command)
    assert cuda.json("explain", path, *ANY_KL, "--strict")["precision"] == "int4-sparse"
    assert "bf16 in --precision" in lathe.error("explain", path)


@pytest.mark.slow
def test_emulation_never_opens_the_gate(cuda, artifact, tmp_path):
    env = {"LATHE_CACHE_DIR": tmp_path / "cache"}
    printed = tmp_path / "printed.json"
    printed.write_text(cuda("devices", "--check", "--min-tops", 0, "--json", env=env).stdout)
    cached = Path(json.loads(printed.read_text())["devices"][1]["int6_report_path"])
    for named in [], ["--int6-report", cached], ["--int6-report", printed]:
        result = cuda.json("explain", artifact, *ANY_KL, "--min-tops", 0, *named, env=env)
        assert result["precision"] == "int4-sparse" and "emulation" in decided(result, "precision")
