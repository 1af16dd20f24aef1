"""The targets that the other tests leave out, on one small model. Arm's code runs under qemu."""

import re
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.helpers import reference
from tests.helpers.checkpoints import tiny_checkpoint
from tests.helpers.cli import Lathe
from tests.models.oracle import Subject, assert_as_close, assert_same_bits
from tools.benchmarks import make_model
from tools.benchmarks.shapes import SHAPES

# What each x86 target needs, as Linux names it, from worst to best.
V3 = {"avx2", "fma", "f16c"}
V4_INT8 = V3 | {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_vnni"}
X86_FLAGS = {
    "x86-64": set(),
    "x86-64-v3": V3,
    "x86-64-v3-vnni": V3 | {"avx_vnni"},
    "x86-64-v4-int8": V4_INT8,
    "x86-64-v4-vnni": V4_INT8 | {"avx512_bf16", "avx512vbmi", "gfni"},
}
HOST_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
RUNNABLE = [target for target, flags in X86_FLAGS.items() if flags <= HOST_FLAGS]

# Codes with a zero point, with a minimum, of all 8 bits, and from a table; and floats.
FORMATS = {"attn_output": "bf16", "ffn_down": "iq4_nl", "output": "q8_0", "token_embd": "f16"}
FORMATS |= {"ffn_gate": "q4_1", "ffn_up": "q4_1"}


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    folder = tmp_path_factory.mktemp("targets") / "model"
    tiny_checkpoint(folder, num_hidden_layers=1, tokenizer=True)
    return Subject.gguf(folder, lambda name: FORMATS.get(name.split(".")[-2], "q4_0"))


@pytest.fixture(scope="module")
def tokens(subject):
    return subject.tokens(70)


@pytest.fixture(scope="module")
def assert_right(lathe, subject, tokens):
    """Asserts that logits are as close to those of -O0 as the permitted roundings allow."""
    plain = lathe.logits(subject.path, tokens, "-O0")
    simulated = reference.logits(subject.rounding_model(()), tokens)
    return lambda logits: assert_as_close(logits, plain, simulated)


@pytest.fixture(scope="module")
def compiled(lathe, subject):
    def compile_for(*targets):
        path = subject.path.with_name("+".join(targets) + ".lathe")
        if not path.exists():
            lathe("compile", subject.path, "-o", path, *(f"--target={name}" for name in targets))
        return path

    return compile_for


def under_qemu(folder, cpu):
    runner = ROOT / "build/aarch64-quick/bin/lathe-run"
    assert runner.exists(), "run scripts/cross aarch64-quick"
    script = folder / cpu
    script.write_text(
        f"#!/bin/sh\nLD_LIBRARY_PATH='{ROOT}/build/aarch64-libraries/usr/lib/aarch64-linux-gnu' "
        f"exec qemu-aarch64 -cpu {cpu} -L /usr/aarch64-linux-gnu '{runner}' \"$@\"\n"
    )
    script.chmod(0o755)
    return Lathe(script)


@pytest.fixture
def arm(tmp_path):
    return under_qemu(tmp_path, "neoverse-n1")


@pytest.fixture
def arm_without_dotprod(tmp_path):
    return under_qemu(tmp_path, "cortex-a53")


def test_host_is_the_best_target_that_runs_here(lathe, subject):
    decisions = lathe.json("explain", subject.path)["decisions"]
    assert [d["choice"] for d in decisions if d["what"] == "target"] == RUNNABLE[-1:]


@pytest.mark.parametrize(
    ("target", "wanted", "unwanted"),
    [
        ("x86-64-v3-vnni", r"\{vex\}\s+vpdpbusd.*ymm", r"zmm|vpmaddubsw"),
        ("x86-64-v4-int8", r"vpdpbusd.*zmm", r"bf16ps|vpermb|vpmultishiftqb|gf2p8|vpmaddubsw"),
        ("aarch64-dotprod", r"sdot\s.*\.4b\[3\]", r"smull"),
    ],
)
def test_matmuls_use_the_dot_instruction(lathe, subject, target, wanted, unwanted):
    assembly = lathe("inspect", subject.path, "--stage", "asm", "--target", target).stdout
    loops = re.findall(r"^((?:stream|tile)\d*_q\w+):(.*?)\.Lfunc_end", assembly, re.M | re.S)
    assert len(loops) >= 8
    for name, code in loops:
        assert re.search(wanted, code), name
    assert not re.search(unwanted, assembly)


@pytest.mark.parametrize("target", ["x86-64-v3-vnni", "x86-64-v4-int8"])
def test_x86_is_right_and_equals_its_emulation(lathe, subject, tokens, assert_right, target):
    emulated = "--cpu", target, "--emulate"
    expected = lathe.logits(subject.path, tokens, *emulated)
    assert_right(expected)
    best = emulated[:2] if target in RUNNABLE else emulated
    assert_same_bits(lathe.logits(subject.path, tokens, *best, "--prompt-tokens", 60), expected)


def test_arm_is_right_on_any_schedule(lathe, arm, subject, tokens, compiled, assert_right):
    artifact = compiled("aarch64-dotprod")
    expected = arm.logits(artifact, tokens, "-t", 1)
    assert_right(expected)
    other = "-t", 3, "--chunk", 7, "--prompt-tokens", 60
    assert_same_bits(arm.logits(artifact, tokens, *other), expected)
    emulated = lathe.logits(subject.path, tokens, "--cpu", "aarch64-dotprod", "--emulate")
    assert_same_bits(emulated, expected)


@pytest.mark.parametrize("recipe", ["q4_k_m", "iq3_s"])
def test_arm_equals_its_emulation_on_nested_scales_and_codebooks(lathe, arm, tmp_path, recipe):
    model, artifact = tmp_path / "model.gguf", tmp_path / "model.lathe"
    make_model.write_model(model, recipe, SHAPES["tiny"])
    lathe("compile", model, "-o", artifact, "--target=aarch64-dotprod")
    arguments = range(20), "--prompt-tokens", 18
    emulated = lathe.logits(model, *arguments, "--cpu", "aarch64-dotprod", "--emulate")
    assert_same_bits(arm.logits(artifact, *arguments), emulated)


def test_arm_generates_the_text_of_its_emulation(lathe, arm, subject, compiled):
    question = "What is a lathe?", "--raw", "-n", 4, "--temp", 0, "--ignore-eos"
    expected = lathe("run", subject.path, *question, "--cpu", "aarch64-dotprod", "--emulate")
    assert arm("run", compiled("aarch64-dotprod"), *question).stdout == expected.stdout


def test_each_machine_picks_its_target_and_repacks(
    lathe, arm, arm_without_dotprod, subject, tokens, compiled, assert_right
):
    artifact = compiled("x86-64-v3-vnni", "aarch64", "aarch64-dotprod")
    for machine, target in (arm, "aarch64-dotprod"), (arm_without_dotprod, "aarch64"):
        expected = lathe.logits(subject.path, tokens[:9], "--cpu", target, "--emulate")
        assert_same_bits(machine.logits(artifact, tokens[:9]), expected)
    assert_right(lathe.logits(compiled("aarch64-dotprod", "host"), tokens))


def test_code_for_another_cpu_is_refused(lathe, arm, arm_without_dotprod, subject, compiled):
    run = "--tokens", 1, "-n", 1
    for model in [compiled("aarch64-dotprod")], [subject.path, "--cpu", "aarch64-dotprod"]:
        assert "needs an aarch64 CPU, and this machine is x86-64" in lathe.error(
            "run", *model, *run
        )
    assert "needs an x86-64 CPU" in arm.error("run", compiled("x86-64-v3-vnni"), *run)
    assert "needs dotprod" in arm_without_dotprod.error("run", compiled("aarch64-dotprod"), *run)
