"""What configuring finds and misses, and what ccache does with the precompiled header."""

import os
import re
import shutil
import sys
from pathlib import Path

from tests.helpers.cli import Lathe

ROOT = Path(__file__).resolve().parents[2]
cmake = Lathe(Path("cmake"))

# The project's own rules, with a header of one line in place of MLIR's.
SMALL_PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(small LANGUAGES CXX)
        include(cmake/toolchain.cmake)
        include(cmake/targets.cmake)
        add_library(lathe_mlir INTERFACE)
        include(cmake/mlir.cmake)
        add_executable(answer answer.cc)
        target_include_directories(answer PRIVATE ${PROJECT_SOURCE_DIR})
        lathe_use_mlir(answer)
    """,
    "cmake/mlir_headers.h": '#pragma once\n#include "inner.h"\n',
    "inner.h": "#pragma once\ninline int Answer() { return 1; }\n",
    "answer.cc": "int main() { return Answer(); }\n",
}


def test_missing_packages_are_named_together(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("CLI11", "MLIR")]
    message = cmake.error("-S", ROOT, "-B", tmp_path, "--preset", "release", *hidden)
    assert "needs CLI11, MLIR" in message
    assert "apt-get install libcli11-dev libmlir-22-dev" in message
    assert "environment.yml" in message


def test_a_missing_compiler_has_a_remedy(tmp_path):
    message = cmake.error("-S", ROOT, "-B", tmp_path, "-DCMAKE_CXX_COMPILER=absent-clang++")
    assert "needs absent-clang++" in message
    assert "apt-get install clang-22" in message


def test_an_active_environment_gives_no_library(tmp_path):
    assert Path(sys.prefix, "lib/cmake/absl").exists()
    active = {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}", "CONDA_PREFIX": sys.prefix}
    cmake("-S", ROOT, "-B", tmp_path, "--preset", "release", "-DLATHE_TESTS=OFF", env=active)
    assert not re.findall(
        f"{re.escape(sys.prefix)}/(?:lib|include).*", (tmp_path / "build.ninja").read_text()
    )


def test_ccache_hits_across_folders_but_never_after_an_edit(tmp_path):
    def build(source, name):
        """The program's answer, and whether its object came from the cache."""
        folder, log = source / "build" / name, tmp_path / "log"
        environment = {"CCACHE_DIR": tmp_path / "ccache", "CCACHE_STATSLOG": log}
        log.write_text("")
        cmake(source, "-B", folder, "-GNinja", "-DCMAKE_CXX_COMPILER=clang++-22")
        cmake("--build", folder, env=environment)
        return Lathe(folder / "bin/answer")(status=None).returncode, "cache_hit" in log.read_text()

    first = tmp_path / "first"
    shutil.copytree(ROOT / "cmake", first / "cmake")
    for name, text in SMALL_PROJECT.items():
        (first / name).write_text(text)
    second = shutil.copytree(first, tmp_path / "elsewhere/second")

    assert build(first, "release") == (1, False)
    assert build(second, "wheel") == (1, True)
    (second / "inner.h").write_text(SMALL_PROJECT["inner.h"].replace("1", "2"))
    assert build(second, "wheel") == (2, False)
