"""Which device runs what: the automatic choice, splits, prefill modes and artifacts."""

import numpy as np
import pytest

from tests.gpu.gpus import PROMPT, TOKENS, Gpu, Rounding, decided, notices
from tests.helpers.cli import Lathe
from tests.helpers.vulkan import HARDWARE
from tests.models.oracle import assert_same_bits

SPLIT = Rounding(matrix_attention=True, cpu=True)  # The coarser of what either device may use.


def devices_of(result):
    return result["device"], result["prefill_device"]


def test_no_driver_is_a_decision_and_no_notice(lathe, small):
    assert notices(lathe("explain", small.path, "--strict")) == []
    result = lathe.json("explain", small.path)
    assert devices_of(result) == ("cpu", "cpu")
    assert all("not used" in decided(result, api) for api in ("cuda", "vulkan", "metal"))


def test_auto_never_takes_a_software_device(vulkan, small):
    result = vulkan.json("explain", small.path, "--strict")
    assert devices_of(result) == ("cpu", "cpu")
    assert "software" in decided(result, "vulkan:0")


def test_auto_takes_discrete_before_integrated_and_then_the_larger(cuda, vulkan, metal, small):
    def chosen(vulkan_bytes, *gpus):
        env = {"STAND_IN_VULKAN_FAULT": f"{HARDWARE};memory:{vulkan_bytes}"}
        env = {name: value for gpu in gpus for name, value in gpu.env.items()} | env
        return metal.json("explain", small.path, "--strict", env=env)["device"]

    assert chosen(0) == "metal"
    assert chosen(1 << 28, vulkan) == "vulkan:0"
    assert chosen(1 << 30, vulkan, cuda) == "cuda:0"
    assert chosen(1 << 31, vulkan, cuda) == "vulkan:0"


def test_the_cpu_by_name_opens_no_driver(cuda, small, tmp_path):
    cuda("explain", small.path, "--device", "cpu", env={"STAND_IN_CUDA_LOG": tmp_path / "calls"})
    assert not (tmp_path / "calls").exists()


def test_free_memory_seldom_changes_the_program(cuda, deep):
    def compiles(memory):
        process = cuda("explain", deep.path, "-c", 64, env={"STAND_IN_CUDA_MEMORY": memory})
        return "compiling" in process.stderr, "does not fit" in process.stderr

    compiles(1 << 30)
    assert compiles(700 << 20) == (False, False)
    needed = cuda.json("explain", deep.path, "-c", 64)["memory_by_device"]["cuda:0"]["total_bytes"]
    split = [compiles(needed + extra) for extra in (0, 16, 32)]
    assert split[0] == (True, True)
    assert sorted(split[1:])[0] == (False, True)  # One border may lie between them.


def test_a_model_split_between_a_gpu_and_the_cpu(gpu, deep):
    options = "-c", 128, "--chunk", 32
    whole = gpu.json("explain", deep.path, *gpu.options, *options)["memory_by_device"][gpu.device]
    cap = whole["total_bytes"] - whole["weight_bytes"] // 2
    options += "--device-memory", f"{cap}B"
    shares = gpu.json("explain", deep.path, *gpu.options, *options)["memory_by_device"]
    assert all(share["weight_bytes"] > 0 and share["kv_bytes"] > 0 for share in shares.values())
    assert shares[gpu.device]["total_bytes"] <= cap
    gpu.check(deep, *options, rounding=SPLIT)


@pytest.mark.parametrize("chunk", [4, 1024])
def test_a_split_leaves_room_for_the_chunk(cuda, deep, chunk):
    explain = "explain", deep.path, *cuda.options, "-c", 1024, "--chunk", chunk
    whole = cuda.json(*explain)["memory_by_device"]["cuda:0"]
    cap = whole["total_bytes"] - whole["kv_bytes"] // 8
    share = cuda.json(*explain, "--device-memory", cap)["memory_by_device"]["cuda:0"]
    assert 0 < share["kv_bytes"] < share["total_bytes"] <= cap


@pytest.mark.parametrize("level", [(), ("-O0",)], ids=["tuned", "O0"])
def test_a_q8_cache_moves_attention_to_the_cpu(cuda, small, level):
    options = "--device=cuda", "--kv", "q8", *level
    [notice] = notices(cuda("explain", small.path, *options))
    assert "the rest on the CPU" in notice and "--kv f16" in notice
    small.check(cuda, *options, tokens=small.tokens(TOKENS))


def test_a_gpu_with_room_for_nothing(cuda, small):
    [notice] = notices(cuda("explain", small.path, "--device-memory=1KiB"))
    assert "device: cpu" in notice
    assert "needs" in cuda.error("explain", small.path, "--device-memory=1KiB", "--device=cuda")


@pytest.mark.parametrize(
    ("options", "devices", "rounding"),
    [
        ("--prefill-mode cpu-f32", ("cuda:0", "cpu"), Rounding(f32_prefill=True)),
        ("--prefill-mode device-f32", ("cuda:0", "cuda:0"), Rounding(f32_prefill=True)),
        ("--prefill-mode packed", ("cuda:0", "cuda:0"), Rounding(True, True)),
        ("--prefill-device cpu", ("cuda:0", "cpu"), Rounding()),
        ("--device cpu --prefill-mode packed", ("cpu", "cuda:0"), Rounding(True, True)),
        ("--device cpu --prefill-mode cpu-f32", ("cpu", "cpu"), Rounding(f32_prefill=True)),
    ],
)
def test_prefill_hands_its_cache_over(cuda, small, options, devices, rounding):
    assert devices_of(cuda.json("explain", small.path, *cuda.options, *options.split())) == devices
    cuda.check(small, *options.split(), rounding=rounding)


def test_prefill_on_another_gpu(cuda, vulkan, small):
    both = Gpu(cuda.program, "vulkan", env=cuda.env | vulkan.env)
    options = "--prefill-device", "cuda"
    result = both.json("explain", small.path, *both.options, *options)
    assert devices_of(result) == ("vulkan:0", "cuda:0")
    logits = both.check(small, *options, rounding=Rounding(True, True))
    assert_same_bits(logits[:PROMPT], cuda.rows(small.path, small.tokens(TOKENS))[:PROMPT])


def test_a_prefill_mode_for_a_gpu_falls_back_without_one(lathe, small):
    [notice] = notices(lathe("explain", small.path, "--prefill-mode", "packed"))
    assert "prefill device: cpu" in notice
    assert "--strict" in lathe.error("explain", small.path, "--prefill-mode=packed", "--strict")


@pytest.fixture(scope="module")
def artifact(lathe, small, tmp_path_factory):
    path = tmp_path_factory.mktemp("targets") / "model.lathe"
    targets = ["cuda:sm_75", "host", "cuda:sm_80", "vulkan:dot", "metal", "x86-64"]
    lathe("compile", small.path, "-o", path, *(f"--target={target}" for target in targets))
    assert len(lathe.json("inspect", path)["targets"]) == len(targets)
    return path


def test_an_artifact_picks_its_best_target(cuda, artifact, small):
    def target(sm, *options):
        result = cuda.json("explain", artifact, "--strict", *options, env={"STAND_IN_CUDA_SM": sm})
        assert "cuda:sm_75" in decided(result, "artifact")
        return result["target"]

    assert [target(sm) for sm in (75, 80, 90)] == ["cuda:sm_75", "cuda:sm_80", "cuda:sm_80"]
    assert target(80, "--device", "cpu") == cuda.json("inspect", small.path)["target"]


def test_other_targets_repack_the_weights_to_the_same_bits(gpu, lathe, bin_dir, artifact, small):
    tokens = small.tokens(9)
    runner = Gpu(bin_dir / "lathe-run", gpu.device, env=gpu.env)
    expected = gpu.rows(small.path, tokens, prompt=7)
    assert_same_bits(runner.rows(artifact, tokens, prompt=7), expected)
    assert_same_bits(
        Lathe(runner.program).logits(artifact, tokens), lathe.logits(small.path, tokens)
    )


def test_weights_quantized_for_the_cpu_serve_a_gpu(cuda, floats, tmp_path):
    path, tokens = tmp_path / "model.lathe", floats.tokens(9)
    cuda(
        "compile",
        floats.path,
        "-o",
        path,
        "--quantize=q4_0",
        "--target=host",
        "--target=cuda:sm_80",
    )
    expected = cuda.logits(floats.path, tokens, "--quantize=q4_0", "--device=cuda")
    assert np.array_equal(cuda.logits(path, tokens, "--device=cuda"), expected)


def test_an_artifact_with_no_target_for_the_device(turing, metal, lathe, small, tmp_path):
    path = tmp_path / "model.lathe"
    lathe("compile", small.path, "-o", path, "--target", "cuda:sm_80")
    assert "--target host" in lathe.error("explain", path)
    assert "--target cuda:sm_75" in turing.error("explain", path, *turing.options)
    assert "--target metal" in metal.error("explain", path, *metal.options)

    lathe("compile", small.path, "-o", path, "--target", "cuda:sm_80", "--target", "host")
    result = turing.json("explain", path, "--strict")
    assert result["device"] == "cpu" and "none for cuda:0" in decided(result, "cuda:0")


def test_an_artifact_that_does_not_fit(cuda, artifact):
    [notice] = notices(cuda("explain", artifact, env={"STAND_IN_CUDA_MEMORY": 50_000}))
    assert "device: cpu" in notice and "lathe compile --device-memory" in notice
    assert "needs" in cuda.error("explain", artifact, "--device=cuda", "--device-memory=50KiB")
