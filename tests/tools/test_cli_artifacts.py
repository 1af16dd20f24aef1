"""`lathe compile`, and the runner that has no compiler."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

SAMPLED = ["-n", 12, "--temp", 1, "--seed", 1]


def test_an_artifact_stands_alone(lathe, lathe_run, editable_model, tmp_path):
    expected = lathe("run", editable_model, "Hi", *SAMPLED, "--quantize", "q4_0").stdout
    artifact = tmp_path / "no extension"
    result = lathe.json("compile", editable_model, "-o", artifact, "--quantize", "q4_0")
    assert result == {"output": str(artifact), "bytes": artifact.stat().st_size}
    shutil.rmtree(editable_model)
    assert lathe("run", artifact, "Hi", *SAMPLED).stdout == expected
    assert lathe_run(artifact, "Hi", *SAMPLED).stdout == expected
    assert lathe_run(*SAMPLED, artifact, stdin="Hi").stdout == expected
    assert lathe_run.json(artifact, "Hi", "-n", 1)["timings"]["compile_s"] == 0
    assert np.array_equal(lathe_run.logits(artifact, [3, 4]), lathe.logits(artifact, [3, 4]))
    assert lathe.json("explain", artifact)["precision"] == "q4_0"


def test_the_runner_links_no_compiler(lathe, lathe_run):
    def linked(program):
        """Its shared libraries, and the symbols that are in the program itself."""
        commands = (["ldd", program], ["nm", "--demangle", program])
        return "".join(subprocess.check_output(command, text=True) for command in commands)

    compiler, runner = linked(lathe.program), linked(lathe_run.program)
    for mark in ("libLLVM", "libMLIR", "libcurl", "llvm::", "mlir::", "curl_easy"):
        assert mark in compiler
        assert mark not in runner


def test_the_runner_says_how_to_get_an_artifact(lathe_run, chat_model):
    for model in (chat_model, chat_model / "model.safetensors"):
        assert "lathe compile" in lathe_run.error(model, "Hi")


@pytest.mark.parametrize(
    "option",
    [
        "-O0",
        "--kv f16",
        "--quantize q8_0",
        "--calibrate auto",
        "--cpu x86-64",
        "--emulate",
        "--head fused",
        "--attention tiled",
        "--prefill-mode cpu-f32",
    ],
)
def test_code_options_cannot_change_an_artifact(lathe, lathe_run, chat_artifact, option):
    for program in (lathe, lathe_run):
        message = program.error("run", chat_artifact, "Hi", *option.split())
        assert "already compiled" in message and option.split()[0] in message


def test_nor_can_their_variables_or_a_second_compile(lathe, lathe_run, chat_artifact, tmp_path):
    assert "LATHE_KV" in lathe_run.error(chat_artifact, "Hi", env={"LATHE_KV": "f32"})
    assert "already compiled" in lathe.error("compile", chat_artifact, "-o", tmp_path / "again")
    assert "model's files" in lathe.error(
        "logits", chat_artifact, "--tokens", 1, "-o", chat_artifact
    )


def test_any_target_compiles_and_runs_where_the_cpu_allows(lathe, bare_model, tmp_path):
    artifact = tmp_path / "wide.lathe"
    lathe(
        "compile",
        bare_model,
        "-o",
        artifact,
        "--target",
        "X86_64_V4_VNNI",
        env={"LATHE_CPU": "x86-64"},
    )
    assert lathe.json("inspect", artifact)["target"] == "x86-64-v4-vnni"
    needed = {"avx512_vnni", "avx512_bf16", "avx512vbmi", "gfni"}
    able = needed <= set(Path("/proc/cpuinfo").read_text().split())
    for model in ([artifact], [bare_model, "--cpu", "x86-64-v4-vnni"]):
        result = lathe("run", *model, "--tokens", 1, "-n", 1, status=0 if able else 1)
        assert able or "--emulate" in result.stderr
    lathe("run", bare_model, "--cpu", "x86-64-v4-vnni", "--emulate", "--tokens", 1, "-n", 1)


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:12],
        lambda content: content[: len(content) // 2],
        lambda content: content[:-1],
        lambda content: flip(content, 0),
        lambda content: flip(content, 8),
        lambda content: flip(content, content.index(b"x86-64")),
        lambda content: flip(content, content.index(b"add_generation_prompt")),
    ],
    ids=["empty", "header", "half", "last byte", "magic", "version", "program", "template"],
)
def test_a_damaged_artifact_is_refused(lathe, lathe_run, chat_artifact, tmp_path, damage):
    path = tmp_path / "damaged.lathe"
    path.write_bytes(damage(chat_artifact.read_bytes()))
    for program in (lathe, lathe_run):
        result = program("run", path, "Hi", status=1)
        assert result.stdout == ""
        assert len(result.stderr.splitlines()) == 1
        assert "damaged.lathe" in result.stderr


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_damaged_model_leaves_no_artifact(lathe, editable_model, tmp_path, name):
    file = editable_model / name
    file.write_bytes(file.read_bytes()[:-9])
    assert name in lathe.error("compile", editable_model, "-o", tmp_path / "out.lathe")
    assert list(tmp_path.iterdir()) == [editable_model]


@pytest.mark.parametrize("output", [".", "absent/out.lathe"])
def test_a_bad_output_path_fails_before_compiling(lathe, bare_model, tmp_path, output):
    message = lathe.error("compile", bare_model, "-o", output, cwd=tmp_path)
    assert message.startswith(f"lathe: error: cannot write {output}")
