"""A script that was written against a release's command line keeps working."""

import re
from itertools import chain
from pathlib import Path

import pytest

from tests.compatibility.json_shapes import shape
from tests.compatibility.sources import product_sources
from tests.helpers.cli import Lathe

COMMAND_LINES = re.findall(
    r"^\w.*(?:\n .*)*", Path(__file__).with_name("command_lines.txt").read_text(), re.MULTILINE
)
STREAMED = "version3.lathe --expert-slots 2 --pilot two-step"
SOURCE = "model.gguf --cpu x86-64"
# Between them, these print every key. The cache is listed once it has an entry.
QUICK_COMMANDS = [
    f"run {STREAMED} Hi -n 6 --ignore-eos --draft-tokens 2 --seed 1",
    "chat version2.lathe -p Hi -n 2",
    f"compile {SOURCE} -o out.lathe --draft model:model.gguf",
    "inspect model.gguf --dump-dir dumps --cpu x86-64",
    "inspect model.gguf --stage import",
    "inspect version2.lathe",
    "inspect version3.lathe --html page.html",
    f"explain {STREAMED}",
    "explain version2.lathe",
    f"bench {STREAMED} -p 4 -n 4 -d 2 -r 1 --rows 2 --profile --draft mtp --draft-tokens 2"
    " --memory 160MiB",
    f"logits {STREAMED} --tokens 1,2,3 -o out.npy",
    "eval version2.lathe --tokens 1,2,3 --against version2.lathe",
    'tokenize model.gguf --chat {"messages":[{"role":"user","content":"Hi"}]}',
    "devices",
    "cache list",
    "cache clear",
]
FAULTY_COMMAND = f"inspect {SOURCE} --verify --tokens 1,2,3 --ir kernel.mlir"
SLOW_COMMANDS = [
    "quantize model.gguf -o out.gguf --quantize 6bpw --calibrate command_lines.txt",
    f"inspect {SOURCE} --verify --tokens 1,2,3",
    FAULTY_COMMAND,
    "devices --check",
]


def options_of(program, command):
    """Pairs of a way to give an option and the command."""
    text = program(command, "--help").stdout
    positionals, _, options = text.partition("Options:")
    for index, name in enumerate(re.findall(r"^  ([A-Z]+)\b", positionals, re.MULTILINE)):
        yield f"{name} as argument {index}", command
    for entry in re.findall(r"^  \S.*(?:\n {3}.*)*", positionals + options, re.MULTILINE):
        names, value = re.match(r"  (\S+)( [A-Z]+\b(?![a-z]| [a-z]))?", entry).groups()
        others = re.findall(r"-[\w-]+", "".join(re.findall(r"\(also (.*?)\)", entry)))
        for name in [*names.split(","), *others]:
            if name.startswith("-"):
                yield f"{name} VALUE" if value or names.isupper() else name, command
        for variable in re.findall(r"\[(LATHE_\w+)\]", entry):
            yield variable, command


@pytest.mark.parametrize("name", ["lathe", "lathe-run"])
def test_flags_and_their_variables(bin_dir, hold_to_record, name):
    program = Lathe(bin_dir / name)
    listed = program("--help").stdout.partition("Subcommands:")[2]
    commands = re.findall(r"^  (\w+)", listed, re.MULTILINE)
    hold_to_record(name, (pair for command in commands for pair in options_of(program, command)))


def test_every_variable_is_still_named_in_the_source(hold_to_record):
    """No --help lists those that have no flag. Each has a test of its effect elsewhere."""
    pattern = r'"((?:LATHE|HF|HUGGING\w*?|TRANSFORMERS|XDG|LLAMA|CUDA|NO)_[A-Z0-9_]*[A-Z0-9])"'
    names = (name for _, text in product_sources() for name in re.findall(pattern, text))
    hold_to_record("variables", ((name.partition("_")[0], name) for name in names))


@pytest.mark.parametrize("line", COMMAND_LINES, ids=range(len(COMMAND_LINES)))
def test_a_stored_command_line_gets_as_far_as_its_model(lathe, tmp_path, line):
    assert "no such file" in lathe.error(*line.split(), cwd=tmp_path, status=1)


def test_formats_to_quantize_to(lathe, hold_to_record):
    message = lathe.error("explain", "./absent", "--quantize", "unknown", status=2)
    formats = re.findall(r"\b(?:i?q|int)\d[\w-]*", message)
    hold_to_record("formats", (("--quantize", name) for name in formats))


@pytest.mark.parametrize(
    ("record", "lines"),
    [("json", QUICK_COMMANDS), pytest.param("json_slow", SLOW_COMMANDS, marks=pytest.mark.slow)],
)
def test_json_keys(lathe, samples, with_cuda, hold_to_record, tmp_path, record, lines):
    for path in [*samples.iterdir(), Path(__file__).with_name("command_lines.txt")]:
        (tmp_path / path.name).symlink_to(path)
    env = {"LATHE_CACHE_DIR": tmp_path / "new cache", "LATHE_THREADS": 1}

    def keys(line):
        words, status = line.split(), int(line == FAULTY_COMMAND)
        gpu = with_cuda if words[0] == "devices" else {}
        result = lathe.json(*words, cwd=tmp_path, env=env | gpu, status=status)
        return [(words[0], key) for key in shape(result)]

    hold_to_record(record, chain.from_iterable(map(keys, lines)))
