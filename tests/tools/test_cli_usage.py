"""Options, variables and exit statuses."""

import os
import re
import subprocess
from pathlib import Path

import pytest

COMMANDS = [
    "run",
    "chat",
    "serve",
    "compile",
    "inspect",
    "explain",
    "bench",
    "logits",
    "eval",
    "tokenize",
    "devices",
    "cache",
]


def test_version(lathe, lathe_run):
    assert re.fullmatch(r"lathe \d+\.\d+\.\d+\n", lathe("--version").stdout)
    assert lathe_run("--version").stdout.split()[1] == lathe("--version").stdout.split()[1]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_documented(lathe, command):
    assert command in lathe("--help").stdout
    names = set(re.findall(r"--[a-z-]+|LATHE_\w+", lathe(command, "--help").stdout))
    pages = ["cli.md", "server.md"] if command == "serve" else ["cli.md"]
    documentation = "".join((Path(__file__).parents[2] / "docs" / p).read_text() for p in pages)
    assert "--json" in names
    assert {name for name in names if name not in documentation} == set()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("", "command"),
        ("walk m", "walk"),
        ("run", "MODEL"),
        ("run m hi --bogus", "--bogus"),
        ("run m hi there", "there"),
        ("run m hi --draft medusa", "auto, off, ngram, mtp, dflash:PATH, model:PATH"),
        ("run m hi --draft model:", "path"),
        ("run m hi --draft mtp:file", "--draft"),
        ("run m hi --draft mtp --draft ngram", "two drafters at once"),
        ("run m hi --draft model:small,dflash:block", "two drafters at once"),
        ("bench m --draft perfect --draft ngram", "two drafters at once"),
        ("run m hi --draft perfect", "--draft"),
        ("run m hi --draft-tokens 1000", "--draft-tokens"),
        ("bench m --draft-tokens 3", "--draft off"),
        ("bench m --draft ngram -n 0", "-n 0"),
        ("logits m --tokens 1 -o x --draft ngram", "--draft"),
        ("run m hi -p ho", "--prompt"),
        ("run m -p hi -p ho", "--prompt"),
        ("run m -p hi -f file", "--file"),
        ("run m hi --tokens 1", "--tokens"),
        ("run m hi --raw --system s", "--system"),
        ("run m hi -n", "--max-tokens"),
        ("run m hi -n -3", "--max-tokens"),
        ("run m hi -n 1.5", "--max-tokens"),
        ("run m hi --temp nan", "--temp"),
        ("run m hi --temp inf", "--temp"),
        ("run m hi --temp 0,7", "--temp"),
        ("run m hi --top-p 1.1", "--top-p"),
        ("run m hi --min-p -0.1", "--min-p"),
        ("run m hi --top-k 99999999999", "--top-k"),
        ("run m hi --seed -2", "--seed"),
        ("run m hi --repeat-penalty 0", "--repeat-penalty"),
        ("run m hi -t 0", "--threads"),
        ("run m hi -c 0x10", "--context"),
        ("run m hi --chunk some", "--chunk"),
        ("run m hi --kv q3", "f16, f32"),
        ("run m hi --quantize q1", "q8_0, q4_0"),
        ("run m hi --calibration-tokens 0", "--calibration-tokens"),
        ("run m hi --precision int5", "auto, bf16, int4-sparse, int6-bridge"),
        ("run m hi --precision bf16,int4-sparse", "--precision"),
        ("run m hi --max-kl -1", "--max-kl"),
        ("run m hi --min-tops nan", "--min-tops"),
        ("compile m -o x --precision bf16,", "--precision"),
        ("compile m -o x --precision bf16,auto", "auto stores no variants"),
        ("compile m -o x --precision bf16 --quantize q4_0", "leave one of them out"),
        ("compile m -o x --precision bf16 --calibrate auto", "no pruned variant"),
        ("devices --min-tops 1", "--check"),
        ("eval m hi --skip 0", "--skip"),
        ("eval m -f file --tokens 1", "--tokens"),
        ("run m hi --device tpu", "auto, cpu, cuda[:N]"),
        ("run m hi --device cuda:", "--device"),
        ("run m hi --device cuda:-1", "--device"),
        ("run m hi --device cpu:0", "--device"),
        ("run m hi --prefill-device vulkan:x", "--prefill-device"),
        ("run m hi --prefill-mode fast", "cpu-f32, packed, device-f32"),
        ("run m hi --prefill-mode f32 --prefill-device cuda", "leave one of them out"),
        ("bench m --prefill-mode gguf --prefill-device cpu", "leave one of them out"),
        ("explain m --prefill-mode METAL_F32 --prefill-device cpu", "device-f32 runs"),
        ("run m hi --attention flash", "tiled, matrix"),
        ("run m hi --head none", "fused, logits"),
        ("run m hi --device-memory 0", "900MiB"),
        ("run m hi --device-memory 2TiB", "900MiB"),
        ("run m hi --device-memory nanGiB", "900MiB"),
        ("run m hi --cpu z80", "x86-64-v3"),
        ("run m hi -O2", "-O2"),
        ("run m --system= hi", "--system"),
        ("run m --tokens 1,,2", "--tokens"),
        ("run m --tokens 1,-2", "-2"),
        ("run m --tokens 4294967297", "4294967297"),
        ("run m --tokens @", "--tokens"),
        ("run -m m -hf owner/repo", "MODEL can be given only once"),
        ("run -m", "MODEL"),
        ("run m hi -ngl", "--gpu-layers"),
        ("run m hi -ngl some", "--gpu-layers"),
        ("run m hi -ctk q8_0", "-ctv"),
        ("run m hi -ctk q4_0 -ctv q4_0", "f16, f32, q8_0"),
        ("run m hi -ts 1,1", "--device"),
        ("run m hi -mg 1", "--device"),
        ("run m hi -dev CUDA0", "cuda"),
        ("run m hi -nkvo", "-nkvo is not an option"),
        ("serve m -ag", "-ag is not an option"),
        ("run m hi -cnv", "lathe chat"),
        ("chat m -st", "lathe run"),
        ("run m hi -e", "shell"),
        ("run m hi --mirostat 2", "--top-p"),
        ("serve m --reasoning-format none", "kept apart"),
        ("serve m --reasoning-budget 100", "only 0"),
        ("serve m --chat-template-kwargs []", "not a JSON object"),
        ('serve m --chat-template-kwargs {"tone":1}', '"tone"'),
        ("serve m --no-cache-prompt", "--cache-ram 0"),
        ("serve m --context-shift", "--context-shift"),
        ("run m hi --repeat-last-n 64", "whole text"),
        ("run m hi --no-jinja", "--no-jinja is not an option"),
        ("run m hi --jinja=false", "cannot be turned off"),
        ("chat m --lora adapter.gguf", "--lora"),
        ("compile m", "--output"),
        ("compile m -o x --target host --target cuda:sm_60", "cuda:sm_75"),
        ("inspect m --target host --target x86-64", "once"),
        ("compile m -o x --target host --cpu x86-64", "--cpu"),
        ("inspect m --stage sass", "asm, simt, ptx"),
        ("logits m -o x", "--tokens"),
        ("bench m -r 0", "--repeats"),
        ("tokenize m hi --show-prompt", "--chat"),
        ("cache", "ACTION"),
        ("cache burn", "list, clear"),
    ],
)
def test_wrong_usage(lathe, arguments, named):
    result = lathe(*arguments.split(), status=2)
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1
    assert named in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "run ./absent hi",
        "chat ./absent",
        "compile ./absent -o out",
        "inspect ./absent",
        "explain ./absent --json",
        "bench ./absent",
        "logits ./absent --tokens 1 -o out",
        "logits m --tokens @absent -o out",
        "eval ./absent hi",
        "eval m -f absent",
        "tokenize ./absent hi",
        "tokenize m -f absent",
    ],
)
def test_missing_files(lathe, tmp_path, arguments):
    result = lathe(*arguments.split(), status=1, cwd=tmp_path)
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1
    assert "absent" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_terminal_is_not_waited_on_for_a_prompt(lathe):
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard), os.fdopen(terminal):
        result = subprocess.run([lathe.program, "run", "m"], stdin=terminal, capture_output=True)
    assert result.returncode == 2
    assert b"no prompt" in result.stderr


@pytest.mark.parametrize(
    ("flag", "variable", "value"),
    [
        ("-t 5", "LATHE_THREADS", "5"),
        ("-c 99", "LATHE_CONTEXT", "99"),
        ("--draft off", "LATHE_DRAFT", "OFF"),
        ("--draft-tokens 3", "LATHE_DRAFT_TOKENS", "3"),
        ("--chunk 1", "LATHE_CHUNK", "OFF"),
        ("--kv f32", "LATHE_KV", "F32"),
        ("--quantize q8_0", "LATHE_QUANTIZE", "Q8-0"),
        ("--cpu x86-64", "LATHE_CPU", "X86_64"),
        ("-O0", "LATHE_O0", "1"),
        ("--device cpu", "LATHE_DEVICE", "CPU"),
        ("--prefill-device cpu", "LATHE_PREFILL_DEVICE", "Cpu"),
        ("--prefill-mode cpu-f32", "LATHE_PREFILL_MODE", "CPU_F32"),
        ("--prefill-mode cpu-f32", "LATHE_PREFILL_MODE", "cpu"),
        ("--prefill-mode cpu-f32", "LATHE_PREFILL_MODE", "f32"),
        ("--prefill-mode packed", "LATHE_PREFILL_MODE", "gguf"),
        ("--prefill-mode packed", "LATHE_PREFILL_MODE", "packed_gguf"),
        ("--prefill-mode device-f32", "LATHE_PREFILL_MODE", "metal"),
        ("--prefill-mode device-f32", "LATHE_PREFILL_MODE", "metal-f32"),
    ],
)
def test_a_variable_means_what_its_flag_does(lathe, bare_model, flag, variable, value):
    def explained(*flags, **env):
        """The budget is measured, so it differs from run to run."""
        return lathe.json("explain", bare_model, *flags, env=env) | {"budget": None}

    flagged = explained(*flag.split())
    assert flagged != explained(**{variable: ""})
    assert flagged == explained(**{variable: value})
    assert flagged == explained(*flag.split(), **{variable: "bad"})


@pytest.mark.parametrize(
    "name",
    [
        "DEVICE",
        "PREFILL_DEVICE",
        "PREFILL_MODE",
        "ATTENTION",
        "HEAD",
        "DEVICE_MEMORY",
        "STRICT",
        "CPU",
        "EMULATE",
        "O0",
        "KV",
        "QUANTIZE",
        "CALIBRATION_TOKENS",
        "PRECISION",
        "MAX_KL",
        "MIN_TOPS",
        "THREADS",
        "CONTEXT",
        "CHUNK",
        "REPEAT_PENALTY",
    ],
)
def test_a_bad_variable_is_named(lathe, name):
    assert f"LATHE_{name}" in lathe.error("run", "m", "hi", env={f"LATHE_{name}": "bad"}, status=2)
