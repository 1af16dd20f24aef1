"""Streamed experts give the bits of plain stacks, whatever the options, and say what they did."""

import itertools

import pytest

from tests.families.subjects import each
from tests.gpu.test_gpu_accuracy import on
from tests.helpers.checkpoints import random_tokens
from tests.helpers.cli import Lathe
from tests.models.oracle import assert_same_bits

# With their top-k.
MIXTURES = {
    "qwen3_moe": 3,
    "mixtral": 2,
    "granite_moe": 2,
    "gpt_oss": 2,
    "qwen35_moe": 3,
    "gemma4_moe": 3,
    "deepseek_v3": 3,
    "glm52": 3,
    "qwen3_moe_quantized": 3,
    "gpt_oss_quantized": 2,
    "qwen35_moe_quantized": 3,
    "gemma4_moe_quantized": 3,
    "deepseek_v3_quantized": 3,
}
# Both containers, and a shared expert, a ring and a state.
QUICK = ["gemma4_moe_quantized", "qwen35_moe"]
REST = [pytest.param(name, marks=pytest.mark.slow) for name in MIXTURES if name not in QUICK]
GEMMA = QUICK[:1]

TOKENS = random_tokens(620)  # The prompt has two chunks.
SPLIT = "--prompt-tokens", 600
PLAIN_STACKS = "--disable-pass", "stream-experts"


def check_bits(lathe, model, variants, *options, tokens=TOKENS):
    expected = lathe.logits(model, tokens, *options, *PLAIN_STACKS)
    for variant in variants:
        assert_same_bits(lathe.logits(model, tokens, *options, *variant), expected)
    return expected


@each(QUICK, REST)
def test_resident_fewest_slots_and_artifact(lathe, bin_dir, case, name, tmp_path):
    fewest = "--expert-slots", MIXTURES[name]
    variants = [(), fewest, (*fewest, "--pilot", "hint", "--chunk", 128, "--expert-policy", "lru")]
    expected = check_bits(lathe, case.path, variants, *SPLIT)
    lathe("compile", case.path, "-o", artifact := tmp_path / "model.lathe")
    runner = Lathe(bin_dir / "lathe-run")
    for variant in variants[:2]:
        assert_same_bits(runner.logits(artifact, TOKENS, *SPLIT, *variant), expected)


VALUES = {
    "--expert-slots": [3, 4, 5, 8, 32],
    "--expert-policy": ["lfu", "lru"],
    "--read-advice": ["off", "on", "adaptive"],
    "--pilot": ["auto", "off", "measure", "two-step", "hint"],
    "--chunk": ["auto", 128, 7, "off"],
}


def flags(values):
    return [word for pair in zip(VALUES, values, strict=True) for word in pair]


@each(GEMMA)
def test_each_value_of_each_option(lathe, case):
    rows = itertools.islice(zip(*map(itertools.cycle, VALUES.values()), strict=False), 5)
    variants = [*map(flags, rows), ("--pilot", "two-step"), ("--pilot", "hint")]
    check_bits(lathe, case.path, variants, "--prompt-tokens", 140, tokens=TOKENS[:170])


@pytest.mark.slow
@each(GEMMA)
def test_every_combination(lathe, case):
    variants = map(flags, itertools.product(*VALUES.values()))
    check_bits(lathe, case.path, variants, "--prompt-tokens", 140, tokens=TOKENS[:170])


@each(GEMMA, REST)
def test_plain_kernels(lathe, case, name):
    variants = [("--expert-slots", MIXTURES[name], "--pilot", "hint")]
    check_bits(lathe, case.path, variants, "-O0", "--prompt-tokens", 30, tokens=TOKENS[:36])


@on("cuda", *(pytest.param(api, marks=pytest.mark.slow) for api in ("vulkan", "metal")))
@each(GEMMA, [pytest.param(name, marks=pytest.mark.slow) for name in (QUICK[1], "gpt_oss")])
def test_gpus(gpu, case, name):
    variants = [(), ("--expert-slots", MIXTURES[name], "--pilot", "hint")]
    check_bits(gpu, case.path, variants, *gpu.options, "--prompt-tokens", 19, tokens=TOKENS[:23])


@pytest.mark.slow
@pytest.mark.parametrize("placement", [["--cpu-experts"], ["--prefill-device", "cpu"]])
@each(GEMMA)
def test_split_between_devices(cuda, case, placement):
    options = *cuda.options, *placement, "--prompt-tokens", 19
    variants = [("--expert-slots", 3, "--pilot", "hint")]
    check_bits(cuda, case.path, variants, *options, tokens=TOKENS[:23])


@pytest.mark.slow
@each(GEMMA)
def test_an_artifact_streams_into_a_gpu_that_is_too_small(cuda, case, tmp_path):
    cuda("compile", case.path, "-o", artifact := tmp_path / "model.lathe", *cuda.options)
    options = *cuda.options, "-c", 64
    whole = cuda.json("explain", artifact, *options)
    cap = whole["memory_by_device"][cuda.device]["total_bytes"] - whole["experts"]["bytes"] // 2
    plan = cuda.json("explain", artifact, *options, "--device-memory", cap)
    assert plan["experts"]["streamed"]
    assert plan["memory_by_device"][cuda.device]["total_bytes"] <= cap
    assert_same_bits(
        cuda.logits(artifact, TOKENS[:23], *options, "--device-memory", cap),
        cuda.logits(artifact, TOKENS[:23], *options),
    )


def run(lathe, model, *options, prompt=20, **kwargs):
    ids = ",".join(map(str, TOKENS[:prompt]))
    plain = "--temp", 0, "--ignore-eos", "--draft", "off"  # Drafts would add rows to the counts.
    return lathe.json("run", model, "--tokens", ids, *plain, *options, **kwargs)


@each(GEMMA)
def test_a_long_prompt_reads_each_expert_once(lathe, case):
    def misses(*options):
        result = run(lathe, case.path, "-n", 1, "--expert-slots", 3, *options, prompt=620)
        return result["experts"]["misses"]

    # The last layer runs on the last row alone.
    assert 3 < misses() <= 8 + 3 < misses("--chunk", 128)


@each(GEMMA)
def test_telemetry(lathe, case):
    resident = run(lathe, case.path, "-n", 11)
    assert not {"experts", "pilot"} & set(resident)
    variables = {"LATHE_EXPERT_SLOTS": 4, "LATHE_PILOT": "TWO_STEP", "LATHE_EXPERT_POLICY": "LRU"}
    streamed = run(lathe, case.path, "-n", 11, env=variables)
    assert streamed["tokens"] == resident["tokens"]
    experts, pilot = streamed["experts"], streamed["pilot"]
    assert experts["hit_rate"] == experts["hits"] / (experts["hits"] + experts["misses"])
    assert 0 < experts["hit_rate"] < 1 and experts["bytes_read"] > 0 and experts["stall_s"] >= 0
    for form in pilot, pilot["two_step"]:
        assert (form["rows"], form["skipped_wide_rows"]) == (10, 20)
        assert form["recall"] == pytest.approx(sum(form["rank_hit_rates"]) / 3)
        assert [(layer["layer"], layer["recall"]) for layer in form["layers"]] == [
            (1, form["recall"])
        ]

    options = "-p", 0, "-n", 10, "-d", 30, "-r", 2, "--memory", "400MiB", "--expert-slots", 3
    timed = lathe.json("bench", case.path, *options)["experts"]
    assert timed["hits"] + timed["misses"] == 2 * 10 * 2 * 3  # Repeats, tokens, layers, top-k.


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("gpt_oss_quantized", ["--expert-slots", 1], ["--expert-slots", "top-k", "pass 2"]),
        ("gpt_oss_quantized", ["--pilot-k", 3], ["--pilot-k", "top-k"]),
        ("gpt_oss_quantized", ["--pilot", "two-step"], ["two-step", "shared expert"]),
        ("gpt_oss_quantized", ["--expert-slots", 4, *PLAIN_STACKS], ["stream-experts"]),
        ("gpt_oss_quantized", ["--memory", "1GiB", "--quantize", "5bpw"], ["--memory", "compile"]),
    ],
)
def test_conflicts_are_refused_by_name(lathe, case, options, words):
    message = lathe.error("run", case.path, "--tokens", "1,2", *options)
    assert all(word in message for word in words), message


@pytest.mark.parametrize("option", [*VALUES, "--memory", "--pilot-k", "--pilot-max-rows"])
def test_a_wrong_value_is_wrong_usage(lathe, option):
    assert option in lathe.error("explain", "model", option, "0", status=2)
    variable = "LATHE" + option[1:].upper().replace("-", "_")
    assert variable in lathe.error("explain", "model", env={variable: "much"}, status=2)
