"""A device that lathe chose gives way and says why. One that the user named is an error."""

import json

import pytest

from tests.gpu.gpus import Rounding, decided, notices
from tests.helpers import vulkan as lavapipe
from tests.models.oracle import assert_same_bits

# With no drafts, each token is one step, so a fault can be placed by counting.
GREEDY = "--tokens", "3,4,5", "-n", 8, "--temp", 0, "--ignore-eos", "--draft", "off"
VARIABLES = {api: f"STAND_IN_{api.upper()}_FAULT" for api in ("cuda", "vulkan", "metal")}


def fault(gpu, text):
    """The environment in which a GPU has a fault, and `auto` would take it."""
    api = gpu.device.split(":")[0]
    return {VARIABLES[api]: f"{lavapipe.HARDWARE};{text}" if api == "vulkan" else text}


@pytest.mark.parametrize("device", ["cuda", "vulkan:1", "metal"])
@pytest.mark.parametrize("flag", ["--device", "--prefill-device"])
def test_no_driver(lathe, small, flag, device):
    assert f"{flag} {device}: " in lathe.error("run", small.path, *GREEDY, flag, device)


def test_no_such_device(cuda, small):
    assert "lathe devices" in cuda.error("explain", small.path, "--device", "cuda:1")
    two = {"STAND_IN_CUDA_DEVICES": 2}
    assert cuda.json("explain", small.path, "--device", "CUDA:1", env=two)["device"] == "cuda:1"


@pytest.mark.parametrize(
    ("gpu", "injected", "cause"),
    [
        ("cuda", {"STAND_IN_CUDA_VERSION": 11000}, "too old"),
        ("cuda", {"STAND_IN_CUDA_SM": 70}, "sm_75"),
        ("cuda", "fail:cuModuleLoadDataEx:1+:218", "refuses the code"),
        ("cuda", "fail:cuMemAlloc:1+:2", "memory"),
        ("cuda", "fail:cuMemcpyHtoDAsync:2:719", "lost"),
        ("cuda", "fail:cuGraphLaunch:1:719", "lost"),
        ("vulkan", lavapipe.OLD_DRIVER, "Vulkan 1."),
        ("vulkan", lavapipe.OUT_OF_MEMORY, "memory"),
        ("vulkan", lavapipe.DEVICE_LOST, "lost"),
        ("metal", {"STAND_IN_METAL_SYSTEM": 12}, "macOS 13"),
        ("metal", "memory:1", "memory"),
        ("metal", "lost:1", "lost"),
    ],
    indirect=["gpu"],
)
def test_a_failing_gpu(gpu, lathe, small, injected, cause):
    env = injected if isinstance(injected, dict) else fault(gpu, injected)
    run = "run", small.path, *GREEDY, "--json"
    process = gpu(*run, env=env)
    [notice] = notices(process)
    assert notice.startswith("lathe: device: cpu") and cause in notice
    result = json.loads(process.stdout)
    assert result["device"] == "cpu" and cause in decided(result, "device")
    assert result["tokens"] == json.loads(lathe(*run).stdout)["tokens"]

    for refusal in ("--strict",), ("--device", gpu.device):
        [error] = notices(gpu(*run, *refusal, env=env, status=1))
        assert cause in error and ("--strict" in error) == ("--strict" in refusal)


def test_the_next_gpu_comes_before_the_cpu(cuda, metal, small):
    process = metal(
        "run", small.path, *GREEDY, "--json", env=cuda.env | fault(cuda, "fail:cuMemAlloc:1+:2")
    )
    [notice] = notices(process)
    assert "device: metal" in notice and "cuda:0" in notice


def test_a_fault_of_a_lesser_gpu_is_no_fallback(cuda, metal, small):
    cuda("explain", small.path, "--strict", env=metal.env | {"STAND_IN_METAL_SYSTEM": 12})


def test_a_gpu_lost_in_the_middle_of_a_reply(cuda, lathe, small):
    run = "run", small.path, *GREEDY
    before = cuda.json(*run)["tokens"][:4]  # This also caches the verdicts, so the count is exact.
    env = fault(cuda, "fail:cuGraphLaunch:5:719")
    result = cuda.json(*run, env=env)
    assert result["device"] == "cpu" and "lost" in decided(result, "device")
    after = lathe.json("run", small.path, "--tokens", [3, 4, 5, *before], "-n", 4, *GREEDY[4:])
    assert result["tokens"] == before + after["tokens"]
    assert "lost" in cuda.error(*run, "--device", "cuda", env=env)
    assert "--strict" in cuda.error(*run, "--strict", env=env)

    tokens = small.tokens(9)
    logits = cuda.logits(small.path, tokens, "--prompt-tokens", 3, env=env)
    assert_same_bits(logits[:6], cuda.rows(small.path, tokens, prompt=3)[:6])
    assert_same_bits(logits[6:], lathe.logits(small.path, tokens)[6:])
    bench = cuda.json("bench", small.path, "-p", 2, "-n", 0, "-r", 8, env=env)
    assert bench["device"] == "cpu"


def test_a_gpu_that_fills_up_after_loading_is_freed_first(cuda, lathe, small, tmp_path):
    run, log = ("run", small.path, *GREEDY), tmp_path / "calls"
    cuda(*run)
    cuda("explain", small.path, "--load", env={"STAND_IN_CUDA_LOG": log})
    loading = log.read_text().count("cuMemAlloc ")
    log.write_text("")
    # Each device fails at its first allocation after loading, as the counts restart for it.
    env = {"STAND_IN_CUDA_DEVICES": 2, "STAND_IN_CUDA_LOG": log}
    result = cuda.json(*run, env=env | fault(cuda, f"fail:cuMemAlloc:{loading + 1}:2"))
    assert decided(result, "device").count("out of memory: ") == 2
    assert result["tokens"] == lathe.json(*run)["tokens"]
    before_the_second = log.read_text().rpartition("cuInit")[0]
    assert before_the_second.count("cuMemFree\n") == loading


def test_bad_input_is_no_fault_of_the_gpu(cuda, small):
    [error] = notices(cuda("run", small.path, "--tokens", "1,9999", status=1))
    assert "vocabulary" in error and "cuda" not in error


@pytest.mark.parametrize(
    ("gpu", "injected", "cause"),
    [
        ("cuda", "wrong:dp4a", "differs"),
        ("cuda", "nan:mma.sync", "NaN"),
        ("vulkan", lavapipe.WRONG_DOT, "differs"),
        ("metal", "wrong:simdgroup_multiply_accumulate", "differs"),
    ],
    indirect=["gpu"],
)
def test_a_wrong_kernel_gives_way_to_its_twin(gpu, small, tmp_path, injected, cause):
    env = fault(gpu, injected) | {"LATHE_CACHE_DIR": tmp_path / "cache"}
    tokens = small.tokens(10)
    logits = gpu.logits(small.path, tokens, "--prompt-tokens", 5, env=env)
    Rounding(gpu.matrix, gpu.matrix).check(small, tokens, logits, 5)

    process = gpu("explain", small.path, "--load", "--json", env=env)
    result = json.loads(process.stdout)
    assert result["device"] == gpu.device and cause in decided(result, "kernel ")
    assert notices(process) and all("its plain twin" in line for line in notices(process))
    assert "twin" in gpu.error("run", small.path, *GREEDY, "--strict", env=env)
