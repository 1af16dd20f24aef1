"""What `lathe inspect --stage` prints is valid input for the tool of that level."""

import pytest

from tests.helpers.cli import Lathe

TARGETS = ["x86-64", "x86-64-v3", "x86-64-v4-vnni"]

every_pipeline = pytest.mark.parametrize(
    "options",
    [[], ["-O0"], ["--quantize", "q4_0"], ["-O0", "--quantize", "q8_0"]],
    ids=lambda options: " ".join(options) or "default",
)


@every_pipeline
@pytest.mark.parametrize("stage", ["import", "graph", "kernel", "plan"])
def test_ir_parses_and_prints_the_same(lathe, bin_dir, bare_model, stage, options):
    text = lathe("inspect", bare_model, "--stage", stage, *options).stdout
    assert "module" in text
    printed = Lathe(bin_dir / "lathe-opt")(stdin=text).stdout
    assert printed.rstrip("\n") == text.rstrip("\n")


@every_pipeline
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("stage", "assembler"),
    [("llvm", ["llvm-as-22"]), ("asm", ["llvm-mc-22", "--triple=x86_64", "--filetype=obj"])],
    ids=["llvm", "asm"],
)
def test_code_assembles(lathe, bare_model, tmp_path, stage, assembler, target, options):
    text = lathe("inspect", bare_model, "--stage", stage, "--target", target, *options).stdout
    assert "matmul" in text
    program, *flags = assembler
    assert Lathe(program)(*flags, "-o", tmp_path / "code", stdin=text).stderr == ""
