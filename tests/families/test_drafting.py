"""Drafts change no reply, however the model and its drafter are stored, placed and loaded."""

import shutil
from dataclasses import replace

import pytest
from safetensors.numpy import load_file

from tests.dflash.reference import write_dflash
from tests.families.subjects import save_family
from tests.families.table import FAMILIES
from tests.families.test_rotation import Bonsai
from tests.helpers.checkpoints import edited_tensors, random_tokens, tiny_checkpoint
from tests.helpers.cli import Lathe
from tests.helpers.mtp import add_head

PROMPT = "--tokens", ",".join(map(str, random_tokens(9) * 2))
# Few candidates, so that a drafter with the same noise is sometimes right.
SAMPLED = "--temp", 1, "--top-k", 40, "--seed", 3, "--repeat-penalty", 1.1


def reply(lathe, model, *options, count=48):
    return lathe.json("run", model, *PROMPT, "-n", count, "--ignore-eos", *SAMPLED, *options)


def drafted(lathe, model, plain, drafter, *options):
    """The report of a run whose drafts were verified, and changed nothing."""
    options = "--draft", drafter, "--draft-tokens", 3, "--strict", *options
    report = reply(lathe, model, *options, count=len(plain))
    assert report["tokens"] == plain
    assert report["draft"]["proposed"] > 0
    return report


def plainly(lathe, model, *options, count=48):
    return reply(lathe, model, "--draft", "off", *options, count=count)["tokens"]


def decision(report, what):
    return next(entry for entry in report["decisions"] if entry["what"] == what)


@pytest.fixture(scope="module")
def headed(cases, tmp_path_factory):
    """A recurrent mixture with an MTP head."""
    folder = shutil.copytree(cases["qwen35_moe"].path, tmp_path_factory.mktemp("mtp") / "model")
    add_head(folder)
    return folder


@pytest.fixture(scope="module")
def plain(lathe, headed):
    return plainly(lathe, headed)


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("dense"))


@pytest.fixture(scope="module")
def dflash(dense, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dflash")
    write_dflash(folder, dense)
    return folder


@pytest.mark.parametrize("streaming", [(), ("--expert-slots", 3, "--pilot", "hint")])
def test_a_mixture_resident_and_streamed(lathe, headed, plain, streaming):
    report = drafted(lathe, headed, plain, "auto", *streaming)
    assert report["draft"]["drafter"] == "mtp"
    assert ("experts" in report) == bool(streaming)
    assert "more with the model" in decision(report, "drafter's weights")["why"]
    itself = drafted(lathe, headed, plain, f"model:{headed}", *streaming)["draft"]
    assert itself["accepted"] == itself["proposed"]


def test_an_artifact_holds_the_head_and_stores_shared_weights_once(
    lathe, bin_dir, headed, plain, tmp_path
):
    both, alone = tmp_path / "both.lathe", tmp_path / "alone.lathe"
    assert lathe.json("compile", headed, "-o", both)["drafter"] == "mtp"
    assert "drafter" not in lathe.json("compile", headed, "-o", alone, "--draft", "off")
    row = load_file(headed / "model.safetensors")["model.embed_tokens.weight"][7].tobytes()
    assert both.read_bytes().count(row) == alone.read_bytes().count(row) == 1
    runner = Lathe(bin_dir / "lathe-run")
    expected = drafted(lathe, headed, plain, "mtp")["draft"]
    for streaming in (), ("--expert-slots", 3):
        assert drafted(runner, both, plain, "auto", *streaming)["draft"] == expected
    assert plainly(runner, both) == plain
    assert "holds no drafter" in runner.error(alone, *PROMPT, "--draft", "mtp")


def test_auto_does_without_a_faulty_head(lathe, headed, plain, tmp_path):
    faulty = shutil.copytree(headed, tmp_path / "model")
    with edited_tensors(faulty) as tensors:
        del tensors["mtp.fc.weight"]
    report = reply(lathe, faulty)
    assert report["tokens"] == plain and report["draft"]["drafter"] == "ngram"
    assert "the mtp drafter is left out" in decision(report, "drafter")["why"]
    assert "--draft mtp" in lathe.error("run", faulty, *PROMPT, "--draft", "mtp")


def test_a_dump_gives_no_hidden_states(lathe, headed, tmp_path):
    (dump := tmp_path / "model.mlir").write_text(lathe("inspect", headed, "--stage=import").stdout)
    assert "--ir" in lathe.error("explain", headed, "--ir", dump, "--draft", "mtp")
    assert decision(lathe.json("explain", headed, "--ir", dump), "drafter")["choice"] == "ngram"


def test_auto_keeps_the_experts_resident_before_it_takes_the_head(lathe, tmp_path):
    sizes = {"hidden_size": 256, "moe_intermediate_size": 512, "num_experts": 16}
    family = FAMILIES["qwen35_moe"]
    model = save_family(replace(family, config=family.config | sizes), tmp_path / "model")
    add_head(model)
    lathe("compile", model, "-o", artifact := tmp_path / "model.lathe")
    whole = lathe.json("explain", artifact)
    assert decision(whole, "drafter")["choice"] == "mtp"
    memory = "--memory", whole["budget"]["resident_bytes"] - whole["memory"]["draft_bytes"] // 2
    automatic = lathe.json("explain", artifact, *memory)
    assert not automatic["experts"]["streamed"] and automatic["memory"]["draft_bytes"] == 0
    assert "no room" in decision(automatic, "drafter")["why"]
    assert lathe.json("explain", artifact, *memory, "--draft", "mtp")["experts"]["streamed"]


def test_a_budget_in_bytes_counts_the_drafter(lathe, tmp_path):
    model, artifact = tiny_checkpoint(tmp_path / "model", tokenizer=True), tmp_path / "model.lathe"
    write_dflash(tmp_path / "dflash", model)
    command = "compile", model, "-o", artifact, "--draft", f"dflash:{tmp_path / 'dflash'}"
    budget = lathe.json(*command)["bytes"] - 300_000
    options = "--quantize", f"{budget}B", "--calibration-tokens", 128, "--calibrate", "auto"
    assert lathe.json(*command, *options)["bytes"] <= budget
    report = drafted(lathe, artifact, plainly(lathe, artifact), "auto")
    assert "more with the model" in decision(report, "drafter's weights")["why"]


def test_hadamard_weights(lathe, tmp_path):
    bonsai = Bonsai(tmp_path / "floats", tied=True)
    model = bonsai.gguf(tmp_path / "model.gguf", "PQ2_0").path
    plain = plainly(lathe, model)
    itself = drafted(lathe, model, plain, f"model:{model}")["draft"]
    assert itself["accepted"] == itself["proposed"]
    write_dflash(tmp_path / "dflash", bonsai.folder, version=1)
    drafted(lathe, model, plain, f"dflash:{tmp_path / 'dflash'}")


def test_dflash_quantized_and_in_an_artifact(lathe, bin_dir, dense, dflash, tmp_path):
    rounding = "--quantize", "q8_0"
    plain = plainly(lathe, dense, *rounding)
    expected = drafted(lathe, dense, plain, f"dflash:{dflash}", *rounding)
    assert "more with the model" in decision(expected, "drafter's weights")["why"]
    artifact = tmp_path / "model.lathe"
    lathe("compile", dense, "-o", artifact, "--draft", f"dflash:{dflash}", *rounding)
    runner = Lathe(bin_dir / "lathe-run")
    assert drafted(runner, artifact, plain, "dflash")["draft"] == expected["draft"]
    far = decision(reply(runner, artifact, "--draft-tokens", 15), "draft tokens")
    assert int(far["choice"]) < 15 and "reaches no further" in far["why"]


def test_a_gpu_runs_the_drafter_if_it_has_room(lathe, cuda, dense, dflash, tmp_path):
    drafter, context = f"dflash:{dflash}", ("-c", 64, "--device", "cuda:0")
    plain = plainly(cuda, dense, *context, count=8)

    def on_the_gpu(*options):
        memory = cuda.json("explain", dense, "--draft", drafter, *context, *options)
        return memory["memory_by_device"]["cuda:0"]

    roomy = on_the_gpu()
    assert roomy["draft_bytes"] > 0
    tight = "--device-memory", roomy["total_bytes"] - roomy["draft_bytes"] // 2
    assert on_the_gpu(*tight)["draft_bytes"] == 0
    report = drafted(cuda, dense, plain, drafter, *context, *tight)
    assert decision(report, "drafter's device")["choice"] == "cpu"

    artifact = tmp_path / "model.lathe"
    targets = "--target", "host", "--target", "cuda:sm_80"
    lathe("compile", dense, "-o", artifact, "--draft", drafter, *targets)
    assert drafted(cuda, artifact, plain, "auto", *context)["device"] == "cuda:0"


def test_the_drafter_moves_on_with_the_model_when_a_gpu_is_lost(cuda, dense, dflash):
    options = "--draft", f"dflash:{dflash}", "--draft-tokens", 3, "-c", 64
    lost = {"STAND_IN_CUDA_FAULT": "fail:cuGraphLaunch:3:719"}
    report = cuda.json("run", dense, *PROMPT, "-n", 12, "--ignore-eos", *options, env=lost)
    assert report["device"] == "cpu" and len(report["tokens"]) == 12
    assert report["draft"]["switched_off"] is None and report["draft"]["proposed"] > 3 * 6
