"""What a release wrote opens whole. The expected results are those that the release gave.

The samples are tiny random models, with CPU code for any x86-64. Never write one again.

| Sample | Made by |
| --- | --- |
| version1.lathe | compile --quantize q4_0 |
| version2.lathe | compile --precision bf16,int4-sparse,int6-bridge, for the CPU and each GPU API |
| version3.lathe | compile --quantize q4_0, of a recurrent mixture with an MTP head |
| model.gguf | quantize --quantize q4_0 |
| STAGE.mlir | inspect model.gguf --stage; then attention's scale, and schedules, were edited |
| int6_report1.json | devices --check on the stand-in; then edited so that it passes |
| cache1 | explain, devices --check, and a load of version2.lathe on a GPU that multiplied wrongly |
| hub1 | a download of model.gguf from the mock hub |
| history | chat |
"""

import os
import re
import shutil
import zlib
from pathlib import Path

import pexpect
import pytest

from tests.compatibility.sources import product_sources
from tests.helpers.cli import HANG_SECONDS, Lathe
from tests.helpers.vulkan import Lavapipe

# For each constant in the source that numbers a format of ours, the sample of each version.
ARTIFACTS = {version: f"version{version}.lathe.xz" for version in (1, 2, 3)}
SAMPLES = {
    ("artifact_format", "kVariantsVersion"): ARTIFACTS,
    ("artifact_format", "kLatestVersion"): ARTIFACTS,
    ("program_io", "kFormatVersion"): {1: "cache1.tar.xz"},
    ("spec", "kVersion"): {1: ARTIFACTS[1]},  # The tokenizer inside an artifact.
    ("int6_report", "kReportVersion"): {1: "int6_report1.json"},
    ("cache", "kTreeVersion"): {1: "hub1.tar.xz"},
}
# GGUF's and SPIR-V's.
FOREIGN = {
    ("quantize_gguf", "kQuantizationVersion"),
    ("writer", "kVersion"),
}

TOKENS = "--tokens", "1,50,100,150,200,250,3,77"
LOGITS_CRC = {1: 2121896895, 2: 1470063946, 3: 3902834576}
REPLIES = {  # The prompt's length, and the tokens that the stored sampling defaults give.
    1: (30, [201] * 8),
    2: (25, [173, 131, 57, 193, 164, 192, 94, 114]),
    3: (25, [110, 156, 194, 233, 19, 94, 267, 8]),
}
PERPLEXITIES = {"bf16": 356.29, "int4-sparse": 522.32, "int6-bridge": 579.78}


def about(perplexity):
    """Another compiler or GPU may round a few activations otherwise. A misread moves it by tens."""
    return pytest.approx(perplexity, rel=2e-3)


@pytest.fixture(scope="module")
def runner(bin_dir):
    return Lathe(bin_dir / "lathe-run")


def test_every_version_of_every_format_has_a_sample():
    constant = r"constexpr \w+ (k\w*Version) = (\w+);"
    versions = {
        (path.stem, name): int(value, 0)
        for path, text in product_sources()
        for name, value in re.findall(constant, text)
        if (path.stem, name) not in FOREIGN
    }
    assert versions.keys() == SAMPLES.keys()
    for name, latest in versions.items():
        assert SAMPLES[name].keys() >= set(range(1, latest + 1)), f"{name} needs a new sample"
        assert all((Path(__file__).parent / "samples" / f).exists() for f in SAMPLES[name].values())


@pytest.mark.parametrize("version", ARTIFACTS)
def test_an_artifact_keeps_its_bits_and_its_replies(runner, samples, version):
    path = samples / f"version{version}.lathe"
    assert path.read_bytes()[8:16] == version.to_bytes(8, "little")
    assert zlib.crc32(runner.logits(path, [1, 2, 3]).tobytes()) == LOGITS_CRC[version]
    reply = runner.json(path, "Hé, the 42", "-n", 8, "--seed", 1)
    assert (reply["prompt_tokens"], reply["tokens"]) == REPLIES[version]


def test_version_1_has_no_variants_and_samples_as_it_did(lathe, samples):
    path = samples / "version1.lathe"
    reply = lathe.json("run", path, "Hi", "-n", 4, "--temp", 1, "--seed", 1, "--strict")
    assert reply["tokens"] == [76, 80, 116, 181]
    assert lathe.json("explain", path)["variants"] == []


def test_version_2_keeps_what_calibration_measured(lathe, samples):
    variants = lathe.json("explain", samples / "version2.lathe")["variants"]
    expected = {"bf16": 0, "int4-sparse": 0.3762423918378886, "int6-bridge": 0.3698000919112136}
    assert {variant["precision"]: variant["kl"] for variant in variants} == expected


@pytest.mark.parametrize("precision", PERPLEXITIES)
def test_each_variant_runs_on_cuda_and_the_report_passes(runner, samples, with_cuda, precision):
    flags = "--precision", precision, "--int6-report", samples / "int6_report1.json", "--strict"
    result = runner.json("eval", samples / "version2.lathe", *TOKENS, *flags, env=with_cuda)
    assert (result["device"], result["precision"]) == ("cuda:0", precision)
    assert result["perplexity"] == about(PERPLEXITIES[precision])


@pytest.mark.slow
def test_stored_code_runs_on_vulkan_and_metal(runner, samples, bin_dir, tmp_path):
    metal = {"LATHE_METAL_LIBRARY": bin_dir.parent / "stand-ins/libmetal-shim.so"}
    command = "eval", samples / "version2.lathe", *TOKENS, "--precision", "bf16", "--strict"
    with Lavapipe(bin_dir, tmp_path) as vulkan:
        for device, env in ("vulkan", vulkan.env()), ("metal", metal):
            result = runner.json(*command, "--device", device, env=env)
            assert result["perplexity"] == about(PERPLEXITIES["bf16"])


def test_version_3_streams_its_experts_and_drafts(runner, samples):
    path, streaming = samples / "version3.lathe", ("--expert-slots", 2, "--pilot", "hint")
    assert zlib.crc32(runner.logits(path, [1, 2, 3], *streaming).tobytes()) == LOGITS_CRC[3]
    sampling = "-n", 200, "--seed", 1, "--temp", 1, "--top-k", 0, "--top-p", 1, "--ignore-eos"
    draft = runner.json(path, "Hi", *sampling, "--draft-tokens", 2, *streaming)["draft"]
    assert (draft["drafter"], draft["accepted"]) == ("mtp", 50)


@pytest.mark.parametrize(
    ("dump", "perplexity"), [(None, 338.75), *((s, 288.31) for s in ("import", "graph", "kernel"))]
)
def test_a_quantized_gguf_and_its_edited_dumps(lathe, samples, dump, perplexity):
    edit = ["--ir", samples / f"{dump}.mlir"] if dump else []
    result = lathe.json("eval", samples / "model.gguf", *TOKENS, "--cpu", "x86-64", *edit)
    assert result["perplexity"] == about(perplexity)


def test_a_cache_keeps_its_verdicts_and_reports(lathe, samples, with_cuda, tmp_path):
    cache = shutil.copytree(samples / "cache", tmp_path / "cache")
    env = with_cuda | {"LATHE_CACHE_DIR": cache}
    [program] = lathe.json("cache", "list", env=env)["entries"]
    assert (program["target"], program["precision"]) == ("x86-64", "q4_0")

    explain = "explain", samples / "version2.lathe", "--precision"
    assert "made under emulation" in lathe(*explain, "int6-bridge", env=env).stderr
    assert lathe(*explain, "bf16", "--load", env=env).stderr.count("its plain twin") == 5
    assert lathe.json("cache", "clear", env=env)["removed"] == 14
    assert list(cache.iterdir()) == []


def test_a_download_is_found_offline(lathe, samples):
    env = {"HF_HOME": samples, "HF_HUB_CACHE": samples / "hub", "HF_HUB_OFFLINE": 1}
    assert lathe.json("tokenize", "owner/repo:Q4_0", "Hi", env=env) == {"tokens": [42, 75]}


@pytest.mark.filterwarnings("ignore:.*use of forkpty:DeprecationWarning")
def test_a_history_is_recalled(runner, samples, tmp_path):
    history = shutil.copy(samples / "history", tmp_path)
    arguments = ["chat", str(samples / "version1.lathe"), "--history", history]
    options = {"env": os.environ | {"TERM": "xterm"}, "encoding": "utf-8", "timeout": HANG_SECONDS}
    with pexpect.spawn(str(runner.program), [*arguments, "-n", "1", "--json"], **options) as chat:
        for keys in "\x1b[A\r", "\x04":  # Up and Enter, and then Ctrl-D.
            chat.expect(r"\x1b\[\?2004h> ")
            chat.send(keys)
        chat.expect(pexpect.EOF)
    assert r'"message":"Un café, \"noir\" \\ 日本"' in chat.before
