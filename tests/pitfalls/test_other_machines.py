"""Machines unlike the one that built lathe: older CPUs, other locales, and the least of GPUs."""

import json
import re
from pathlib import Path

import pytest

from tests.helpers.cli import Lathe
from tests.models.oracle import assert_same_bits

TOKENS = [3, 4, 5]
# Sources for localedef, since a machine need have no locale but C, and no sources for any.
CHARACTERS = "CHARMAP\n" + "".join(f"<U{i:04X}> \\x{i:02x}\n" for i in range(128)) + "END CHARMAP\n"
NUMBERS = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'


def under_qemu(program, cpu, folder):
    script = folder / program.name
    script.write_text(f"#!/bin/sh\nexec qemu-x86_64 -cpu {cpu} '{program}' \"$@\"\n")
    script.chmod(0o755)
    return Lathe(script)


@pytest.fixture(scope="module")
def for_three_cpus(lathe, one_layer):
    path = one_layer.with_name("three.lathe")
    targets = (f"--target={name}" for name in ("x86-64-v4-vnni", "x86-64-v3", "x86-64"))
    lathe("compile", one_layer, "-o", path, "--quantize", "q4_0", *targets)
    return path


@pytest.mark.parametrize(
    ("cpu", "target"),
    [("qemu64", "x86-64"), ("Haswell", "x86-64-v3"), ("Haswell,-xsave", "x86-64")],
    ids=["SSE3", "AVX2", "AVX2 that the system does not save"],
)
def test_an_older_cpu_runs_what_it_can(
    lathe, bin_dir, one_layer, for_three_cpus, tmp_path, cpu, target
):
    runner = under_qemu(bin_dir / "lathe-run", cpu, tmp_path)
    expected = lathe.logits(one_layer, TOKENS, "--quantize", "q4_0", "--cpu", target, "--emulate")
    assert_same_bits(runner.logits(for_three_cpus, TOKENS), expected)


def test_the_compiler_on_an_older_cpu_chooses_its_target(lathe, one_layer, tmp_path):
    old = under_qemu(lathe.program, "qemu64", tmp_path)
    dump = "inspect", one_layer, "--stage", "kernel"
    assert old(*dump).stdout == lathe(*dump, "--cpu", "x86-64").stdout


def test_a_decimal_comma_in_the_process_changes_nothing(python, one_layer, tmp_path):
    (tmp_path / "characters").write_text(CHARACTERS)
    flags = "--force", "-f", tmp_path / "characters", tmp_path / "comma"
    Lathe(Path("localedef"))(*flags, stdin=NUMBERS, status=1)  # It warns of the other categories.

    def results(name):
        env = {"LOCPATH": tmp_path, "LC_ALL": "", "LANG": "C.UTF-8", "LC_NUMERIC": name}
        env["LATHE_CACHE_DIR"] = tmp_path / f"caché de {name}"
        script = Path(__file__).with_name("in_a_locale.py")
        return json.loads(python(script, one_layer, tmp_path / "é à.lathe", env=env).stdout)

    assert results("comma") == results("C") | {"example": "1.234,5"}


@pytest.mark.parametrize(
    "family", ["qwen35_moe_quantized", pytest.param("glm52_quantized", marks=pytest.mark.slow)]
)
def test_the_least_vulkan_target_needs_no_feature_and_no_subgroup(lathe, cases, family):
    """Code that never speaks of subgroups is right for any width, and for partly filled ones."""
    code = lathe("inspect", cases[family].path, "--target", "vulkan", "--stage", "spirv").stdout
    capabilities = set(re.findall(r"OpCapability (\w+)", code))
    # The driver takes the last out for a device that lacks it.
    assert capabilities == {"Shader", "PhysicalStorageBufferAddresses", "SignedZeroInfNanPreserve"}
    assert "Subgroup" not in code
