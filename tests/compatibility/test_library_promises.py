"""A program that was written against a release's C, C++ or Python interface keeps working."""

import json
import re
from pathlib import Path

import pytest

from tests.compatibility.cpp_declarations import Declarations
from tests.conftest import LIBRARY_DIR, ROOT
from tests.helpers.cli import Lathe

HERE = Path(__file__).parent
INCLUDE = ROOT / "api/include"
RUNTIME, COMPILER = "liblathe-runtime.so.0", "liblathe-compiler.so.0"
COMPILERS_HEADERS = "compiler.h", "graph.h"


@pytest.fixture(scope="module")
def declarations():
    return Declarations.read(INCLUDE)


@pytest.fixture(scope="module")
def exports():
    def read(library):
        flags = "--dynamic", "--defined-only", "--just-symbols", "--without-symbol-versions"
        return set(Lathe(Path("nm"))(*flags, LIBRARY_DIR / library).stdout.split())

    return {library: read(library) for library in (RUNTIME, COMPILER)}


def test_the_binary_interface_has_not_changed(build_c):
    for source in HERE.glob("abi_version*.c"):
        build_c(source, compiler=True)()


def test_every_function_of_the_header_is_pinned():
    header = (INCLUDE / "lathe/lathe.h").read_text()
    pins = "".join(path.read_text() for path in HERE.glob("abi_version*.c"))
    pinned = re.findall(r"^(?:FALLIBLE\(|FUNCTION\([^,]+, )(\w+)", pins, re.MULTILINE)
    assert sorted(re.findall(r" lathe_(\w+)\(", header)) == sorted(pinned)


def test_each_c_function_stays_in_its_library(exports, hold_to_record):
    pairs = ((library, name) for library, names in exports.items() for name in names)
    hold_to_record("c_symbols", (pair for pair in pairs if pair[1].startswith("lathe_")))


def test_cpp_declarations(declarations, hold_to_record):
    hold_to_record("cpp", declarations.facts)


def test_each_cpp_function_is_in_the_library_of_its_header(declarations, exports):
    assert declarations.symbols
    for header, symbol in declarations.symbols:
        assert symbol in exports[COMPILER if header in COMPILERS_HEADERS else RUNTIME], header


def test_python_declarations(python, hold_to_record):
    """The keywords are also the C API's options, as tests/python shows."""
    pairs = json.loads(python(HERE / "python_declarations.py").stdout)
    hold_to_record("python", map(tuple, pairs))
