"""Every fenced block of the manual is run, or has an entry in accounts.py."""

import inspect
import json
import re
import textwrap
from pathlib import Path

import pytest

from tests.docs import accounts
from tests.docs.accounts import FOR_BLOCKS, FOR_COMMANDS, Printed, Quoted
from tests.docs.pages import BLOCKS, ROOT, Block, assert_excerpt, commands
from tests.docs.reader import DEFAULT_URL
from tests.helpers.checkpoints import tiny_checkpoint
from tests.helpers.cli import Lathe
from tests.models.oracle import Subject

RUN = "sh", "python", "cpp", "json", "mlir"
NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?( ?[KMG]iB)?")

CPP_PROGRAM = """
#include <cstdlib>
#include <iostream>

#include "lathe/graph.h"
#include "lathe/telemetry.h"

int main(int, char** argv) {
  const std::function<absl::Status()> examples[] = {%s};
  const absl::Status status = examples[std::atoi(argv[1])]();
  std::cerr << status;
  return !status.ok();
}
"""
# What an example takes for granted, by a word in it, and the expression that shows its success.
CPP_SETTINGS = {
    "Bind(": (
        """
        const std::vector<float> floats(1000 * 256, 0.5F);
        const std::vector<std::byte> blocks(512 * 144);""",
        "rows.status()",
    ),
    "Routing": (
        """
        using namespace lathe::jit;
        const std::vector<float> values(32 * 32, 0.01F);
        const Graph graph;
        const Module w = graph["layer"];
        w["mlp.gate"].Bind(values, {32, 32});
        for (int expert = 0; expert < 32; ++expert) {
          for (const char* name : {"gate_proj", "up_proj", "down_proj"}) {
            w["mlp.experts"][expert][name]["weight"].Bind(values, {32, 32});
          }
        }
        Tensor x = Embed(graph["table"].Bind(values, {32, 32}));""",
        "Load(x).status()",
    ),
    "model": (
        """
        const char* const path = "MODEL";
        absl::StatusOr<lathe::Model> model = lathe::Load(path, {.run = {.device = "cpu"}});
        lathe::Sequence sequence = model->NewSequence();
        const std::vector<int32_t> prompt = {5, 6, 7}, long_prompt(300, 8), one_token = {9};
        const auto on_token = [](int32_t, std::string_view) { return true; };""",
        "model.status()",
    ),
}


def unlisted(language):
    return [b for b in BLOCKS if b.language == language and not accounts.block_keys(b)]


def case(block, *account):
    slow = accounts.SLOW.search(f"{block.text}{account}")
    return pytest.param(block, *account, id=str(block), marks=[pytest.mark.slow] if slow else [])


def listed(kind):
    pairs = [(b, FOR_BLOCKS[key]) for b in BLOCKS for key in accounts.block_keys(b)]
    return [case(block, account) for block, account in pairs if isinstance(account, kind)]


def unlisted_commands(block):
    return [command for command in commands(block.text) if not accounts.command_keys(command)]


def unaccounted(block):
    """The parts of a block that are neither run nor listed."""
    if accounts.block_keys(block):
        return []
    if block.language == "sh":
        return [c for c in unlisted_commands(block) if not accounts.RUNNABLE.match(c)]
    return [] if block.language in RUN else [block.text]


def test_every_block_is_run_or_accounted_for():
    left = {str(block): unaccounted(block) for block in BLOCKS if unaccounted(block)}
    assert left == {}, "make these runnable, or list them in tests/docs/accounts.py"


@pytest.mark.parametrize(("language", "text"), [("sh", "make"), ("", "lathe run"), ("rust", "f()")])
def test_a_new_kind_of_block_is_noticed(language, text):
    assert unaccounted(Block("README.md", 1, language, text)) == [text]


def test_every_account_is_needed():
    assert set(FOR_BLOCKS) == {key for block in BLOCKS for key in accounts.block_keys(block)}
    typed = [command for block in unlisted("sh") for command in commands(block.text)]
    assert set(FOR_COMMANDS) == {key for command in typed for key in accounts.command_keys(command)}


@pytest.mark.parametrize("block", [case(b) for b in unlisted("sh") if unlisted_commands(b)])
def test_commands_succeed(block, reader, request):
    assert unaccounted(block) == []
    script = unlisted_commands(block)
    reader.prepare(block.page, "\n".join(script), request.getfixturevalue)
    for command in script:
        reader.type(command)


@pytest.mark.parametrize(("block", "account"), listed(Printed))
def test_output_is_what_lathe_prints(block, account, reader, request):
    reader.prepare(block.page, account.script, request.getfixturevalue)
    *_, output = map(reader.type, commands(textwrap.dedent(account.script)))
    assert_excerpt(NUMBER.sub("0", block.text), NUMBER.sub("0", output))


@pytest.mark.parametrize(("block", "account"), listed(Quoted))
def test_quoted_source_is_current(block, account):
    """The manual may add comments."""
    texts = block.text, (ROOT / account.path).read_text()
    assert_excerpt(*(re.sub("// .*", "", text) for text in texts))


@pytest.mark.parametrize("block", unlisted("json"), ids=str)
def test_json_parses(block):
    assert json.loads(block.text)


@pytest.mark.parametrize("block", unlisted("mlir"), ids=str)
def test_ir_verifies(block, bin_dir):
    assert "graph." in Lathe(bin_dir / "lathe-opt")(stdin=block.text).stdout


@pytest.mark.parametrize("block", unlisted("python"), ids=str)
def test_python_runs(block, reader, request, monkeypatch):
    """A client gets a server to talk to, and a test that the block defines is run."""
    if DEFAULT_URL in block.text:
        reader.prepare(block.page, "model.gguf", request.getfixturevalue)
        reader.type("lathe serve model.gguf --seed 1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
    names = {"Subject": Subject, "tiny_checkpoint": tiny_checkpoint}
    exec(reader.with_server(block.text), names)
    for test in [value for name, value in names.items() if name.startswith("test_")]:
        test(*map(request.getfixturevalue, inspect.signature(test).parameters))


def cpp_function(block):
    given, status = next(setting for word, setting in CPP_SETTINGS.items() if word in block.text)
    place = f'#line {block.line + 1} "{block.page}"'
    return f"[]() -> absl::Status {{{given}\n{{\n{place}\n{block.text}return {status};\n}}}},\n"


@pytest.fixture(scope="module")
def cpp_examples(bin_dir, tmp_path_factory):
    """One program, as compiling is slow. Its argument is the number of the example to run."""
    program, libraries = tmp_path_factory.mktemp("cpp") / "examples", bin_dir.parent / "lib"
    source = CPP_PROGRAM % "".join(map(cpp_function, unlisted("cpp")))
    abseil = Lathe(Path("pkg-config"))("--cflags", "--libs", "absl_statusor").stdout.split()
    paths = f"-I{ROOT}/api/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}"
    flags = "-std=c++20", "-Werror", "-fuse-ld=lld", "-llathe-compiler", "-llathe-runtime"
    Lathe(Path("clang++-22"))("-xc++", "-", *paths, *flags, *abseil, "-o", program, stdin=source)
    return program


@pytest.mark.parametrize("block", [case(block) for block in unlisted("cpp")])
def test_cpp_runs(block, cpp_examples, reader, request):
    reader.prepare(block.page, cpp_function(block), request.getfixturevalue)
    assert reader.type(f"{cpp_examples} {unlisted('cpp').index(block)}").endswith("OK")
