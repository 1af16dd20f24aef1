"""llama.cpp's flags mean what lathe's own options do."""

import json
import shlex
from pathlib import Path

import pytest

from tests.frontends.mock_hub import REPO, MockHub
from tests.helpers.gguf_files import write_gguf

USUAL = ["-ngl", 99, "--jinja", "-fa", "on", "-t", 1]


@pytest.mark.parametrize(
    "arguments",
    [
        "run Hi -n 1 --ctx-size 64",
        "chat --ctx-size 64",
        "compile -o out --ctx-size 64",
        "inspect --ctx-size 64",
        "explain --ctx-size 64",
        "logits --tokens 1 -o out --ctx-size 64",
        "eval --tokens 1,2,3 --ctx-size 64",
        "tokenize Hi --ctx-size 64",
        "bench -p 0 -n 1 -r 1 --ctx-size 64",
    ],
)
def test_every_model_command_takes_the_usual_ones(lathe, chat_model, tmp_path, arguments):
    result = lathe(*arguments.split(), "-m", chat_model, *USUAL, "--json", cwd=tmp_path)
    assert json.loads(result.stdout)
    assert "no effect" not in result.stderr


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--ctx-size 99", "-c 99"),
        ("--ctx-size=99 -c 0 -t -1 -fa -ngl 0 --gpu-layers all --no-warmup", ""),
        ("-ngl 0 --device cuda", "--device cpu"),
        ("--n-gpu-layers=0", "--device cpu"),
        ("-dev none", "--device cpu"),
        ("-cauto -mg 0 --fit on --typical 1.0 --repeat-last-n -1 --reasoning-format auto", ""),
        ("-ctk q8_0 -ctv q8_0", "--kv q8"),
        ("-ub 8", "--chunk 8"),
        ("-fa off", "--disable-pass fuse-attention"),
    ],
)
def test_the_same_plan(lathe, bare_model, theirs, ours):
    def explained(flags):
        """The budget is measured, so it differs from run to run."""
        return lathe.json("explain", bare_model, *flags.split()) | {"budget": None}

    assert explained(theirs) == explained(ours)
    assert (explained(ours) == explained("")) == (ours == "")


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("-fa Hi -sys Brief --n-predict 9 -st", "Hi --system Brief -n 9"),
        ("-p Hi -no-cnv --no-display-prompt -n 1 -n -1 -c 32", "Hi --raw -c 32"),
        ("-p -ngl -n 9", "-p-ngl -n 9"),
        ("-pHi -n99 -r e --color auto", "Hi -n 99 --stop e"),
        ("-5x -n 9", "--prompt=-5x -n 9"),
        ("-n 9 -- -m", "--prompt=-m -n 9"),
    ],
)
def test_the_same_reply(lathe, chat_model, theirs, ours):
    shared = ["-m", chat_model, "--temperature", 1, "-s", 5, "--json"]
    first = json.loads(lathe("run", *shared, *theirs.split()).stdout)
    second = lathe.json("run", chat_model, "--temp", 1, "--seed", 5, *ours.split())
    for key in "tokens", "prompt_tokens", "seed":
        assert first[key] == second[key]


@pytest.mark.parametrize("penalty", ["--presence-penalty", "--frequency-penalty"])
def test_a_large_penalty_forbids_repeats(lathe, chat_model, penalty):
    command = ["run", chat_model, "Hi", "-n", 100, "--temp", 0, "--ignore-eos"]
    assert len(set(lathe.json(*command)["tokens"])) < 100
    assert len(set(lathe.json(*command, penalty, 100)["tokens"])) == 100


@pytest.mark.parametrize(
    ("flags", "notice"),
    [
        (["-ngl", 1], "-ngl 1 counts as all the layers"),
        (["--mlock"], "--mlock has no effect"),
        (["-b", 64], "--batch-size has no effect"),
        (["-ncmoe", 4], "--cpu-experts"),
    ],
)
def test_what_is_not_followed_is_said(lathe, bare_model, flags, notice):
    assert notice in lathe("explain", bare_model, *flags).stderr
    assert notice in lathe.error("explain", bare_model, *flags, "--strict")


def test_their_variables_are_not_passed_over_in_silence(lathe, bare_model):
    result = lathe("explain", bare_model, "--strict", env={"LLAMA_ARG_CTX_SIZE": 64})
    assert "LLAMA_ARG_CTX_SIZE is not read" in result.stderr


def test_their_ways_to_turn_thinking_off(lathe, chat_model):
    template = Path(__file__).parents[1] / "chat/templates/thinking.jinja"

    def prompt(flags):
        request = '{"messages": [{"role": "user", "content": "Hi"}]}'
        command = ["tokenize", chat_model, "--chat", "--chat-template-file", template]
        return lathe(*command, *shlex.split(flags), stdin=request).stdout

    off = prompt("--thinking off")
    assert prompt("--reasoning-budget -1") == prompt("") != off
    assert prompt("--reasoning-budget 0") == off
    assert prompt("""--chat-template-kwargs '{"enable_thinking": false}'""") == off


def test_a_usual_llama_cli_line(lathe, chat_model):
    ours = "--temp 0.6 --top-k 20 --top-p 0.95 --min-p 0 --seed 7 -c 512 -n 9"
    theirs = f"--jinja --color -ngl 99 -fa -sm row --no-context-shift --prio 2 -cnv -i {ours}"
    first = lathe.json("chat", "-m", chat_model, *theirs.split(), stdin="Hi")["replies"][0]
    assert first["tokens"] == lathe.json("run", chat_model, "Hi", *ours.split())["tokens"]


def test_a_file_from_the_hub(lathe, chat_model, tmp_path):
    gguf = write_gguf(chat_model, tmp_path / "tiny.gguf")
    with MockHub().running() as hub:
        hub.files = {"m-F32.gguf": gguf.read_bytes(), "m-Q4_K_M.gguf": b"not this one"}
        env = {"HF_HUB_CACHE": tmp_path, "HF_ENDPOINT": hub.url, "no_proxy": "127.0.0.1"}
        env |= {"HF_HUB_OFFLINE": 0, "HF_HOME": tmp_path, "HF_TOKEN": ""}
        assert "offline" in lathe.error("tokenize", "-hf", REPO, "Hi", "--offline", env=env).lower()
        for flags in [f"{REPO}:f32"], [f"{REPO}:Q4_K_M", "-hff", "m-F32.gguf"]:
            found = lathe.json("tokenize", "-hf", *flags, "Hello", env=env)
            assert found == lathe.json("tokenize", gguf, "Hello")


def test_quantize_takes_them_too(lathe, chat_model, tmp_path):
    gguf, quantized = write_gguf(chat_model, tmp_path / "tiny.gguf"), tmp_path / "q8.gguf"
    lathe("quantize", "-m", gguf, *USUAL, "--quantize", "q8_0", "-o", quantized)
    assert quantized.stat().st_size < gguf.stat().st_size
