"""The `runtime` component alone, and a C project that builds against it."""

import re
import shutil
from pathlib import Path

import pytest

from tests.helpers.cli import Lathe

ROOT = Path(__file__).resolve().parents[2]
cmake = Lathe(Path("cmake"))
ldd = Lathe(Path("ldd"))


@pytest.fixture(scope="module")
def prefix(bin_dir, tmp_path_factory):
    """Moved after installing, so that nothing in it can rely on where it is."""
    folder = tmp_path_factory.mktemp("runtime")
    cmake("--install", bin_dir.parent, "--component", "runtime", "--prefix", folder / "first")
    yield (folder / "first").rename(folder / "moved")
    shutil.rmtree(folder)


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(ROOT / "examples/c", tmp_path / "project")


def configure(project, prefix, **kwargs):
    """As on a machine with GCC for C, and neither a C++ compiler nor abseil's headers."""
    options = f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_DISABLE_FIND_PACKAGE_absl=ON"
    environment = {"CC": "gcc", "CXX": "/nonexistent", "CMAKE_GENERATOR": "Ninja"}
    return cmake(project, "-B", project / "build", *options, env=environment, **kwargs)


def test_it_has_nothing_of_the_compiler(prefix):
    assert [path.name for path in prefix.glob("bin/*")] == ["lathe-run"]
    assert not list(prefix.rglob("*compiler*"))


def test_the_c_example_answers_as_lathe_run_does(lathe, prefix, project, model, tmp_path):
    configure(project, prefix)
    commands = cmake("--build", project / "build", "--verbose").stdout
    chat = Lathe(project / "build/chat")
    libraries = ldd(chat.program).stdout
    assert f"=> {prefix}/" in libraries
    assert not re.search("LLVM|MLIR|curl|not found", libraries)
    assert str(ROOT) not in commands + libraries

    artifact = tmp_path / "model.lathe"
    lathe("compile", model, "-o", artifact)
    expected = Lathe(prefix / "bin/lathe-run").json(artifact, "Hello", "--temp", 0, "-n", 12)
    assert expected["text"]
    reply = chat(artifact, "temperature=0", "max_tokens=12", stdin=b"Hello\n").stdout
    assert reply.decode() == expected["text"] + "\n"


def test_only_cpp_programs_are_tied_to_the_release(prefix):
    (library,) = prefix.rglob("liblathe-runtime.so.0")
    assert "soname: [liblathe-runtime.so.0]" in Lathe(Path("readelf"))("-d", library).stdout
    symbols = Lathe(Path("nm"))("--dynamic", "--defined-only", "--demangle", "-j", library).stdout
    assert "lathe_model_open" in symbols.splitlines()
    assert re.search(r"^lathe::Model::Open\(.*@@LATHE_CXX_[0-9.]+$", symbols, re.MULTILINE)


def test_asking_it_for_the_compiler_is_refused(prefix, project):
    lists = project / "CMakeLists.txt"
    lists.write_text(lists.read_text().replace("COMPONENTS runtime", "COMPONENTS compiler"))
    assert (
        "this installation of lathe has no compiler" in configure(project, prefix, status=1).stderr
    )
