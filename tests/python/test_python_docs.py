"""The manuals' examples run, and a type checker understands a user's script."""

import re

import lathe
import pytest

from tests.conftest import ROOT
from tests.helpers.hub import SMOLLM2

PYTHON_MANUAL, C_MANUAL = (
    (ROOT / "docs/python.md").read_text(),
    (ROOT / "docs/c-api.md").read_text(),
)

TYPED_SCRIPT = """
from typing import assert_type

import numpy as np
import numpy.typing as npt

import lathe

options: lathe.GenerateOptions = {"temperature": 0, "stop": ["."]}
with lathe.load("model", context=64) as model:
    assert_type(model.generate([1], **options).tokens, list[int])
    assert_type(next(model.stream("a")), str)
    assert_type(model.logits(np.arange(3)), npt.NDArray[np.float32])
    model.generate("a", temperature="hot")  # arg-type
    model.chat([{"role": "user", "content": "a"}], max_token=1)  # call-arg
    model.generate("a").text + 1  # operator
lathe.compile("model")  # call-arg
"""

HINTS_SCRIPT = """
import lathe

for named in map(vars(lathe).get, lathe.__all__):
    for part in filter(callable, [named, *vars(named).values()]):
        typing.get_type_hints(part)
print(typing.get_args(typing.get_type_hints(lathe.load)["options"]))
"""


def blocks(manual, language):
    return re.findall(rf"^```{language}\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def mypy(python, tmp_path_factory):
    """The lines of a script that mypy objects to, each with its error's code."""
    folder = tmp_path_factory.mktemp("mypy")

    def check(script):
        (folder / "script.py").write_text(script)
        report = python("-m", "mypy", "--strict", "script.py", cwd=folder, status=None).stdout
        assert "1 source file" in report
        errors = re.findall(r":(\d+): error: .*\[(.+)\]$", report, re.MULTILINE)
        return [(int(number), code) for number, code in errors]

    return check


def test_the_python_examples_run_and_are_well_typed(python, mypy, smollm2, tmp_path):
    script = "\n".join(blocks(PYTHON_MANUAL, "python"))
    assert SMOLLM2 in script
    assert "Paris" in python("-c", script, cwd=tmp_path, env={"HF_HUB_OFFLINE": 1}).stdout
    assert mypy(script) == []


def test_mypy_finds_a_users_mistakes(mypy):
    lines = enumerate(TYPED_SCRIPT.split("\n"), 1)
    assert mypy(TYPED_SCRIPT) == [(i, line.split("# ")[1]) for i, line in lines if "# " in line]


@pytest.mark.parametrize("version", ["sys.version_info", "3, 10"])
def test_annotations_can_be_evaluated(python, version):
    script = f"import sys, typing, numpy.typing; sys.version_info = {version}\n{HINTS_SCRIPT}"
    assert python("-c", script).stdout == "(<class 'lathe._options.LoadOptions'>,)\n"


def test_the_c_example_runs(build_c, artifact, model, tmp_path):
    (source,) = blocks(C_MANUAL, "c")
    (tmp_path / "complete.c").write_text(source)
    expected = model.generate("Once upon a time", temperature=0, max_tokens=32).text
    complete = build_c(tmp_path / "complete.c")
    assert complete(artifact, "Once upon a time", stdin=b"").stdout.decode() == expected + "\n"
    assert "absent.lathe" in complete.error(tmp_path / "absent.lathe", "Once")


def test_the_manuals_name_everything():
    assert [name for name in lathe.__all__ if name not in PYTHON_MANUAL] == []
    kinds = lathe.LoadOptions, lathe.CompileOptions, lathe.IrOptions, lathe.ChatOptions
    options = {name for kind in kinds for name in kind.__annotations__}
    assert [name for name in options if f"`{name}`" not in C_MANUAL] == []
