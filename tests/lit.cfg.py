"""Runs the RUN lines of the .mlir tests. CTest passes the three folders as parameters."""
# ruff: noqa: F821 (lit defines `config` and `lit_config`)

import os

import lit.formats

config.name = "lathe"
config.suffixes = [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_exec_root = lit_config.params["output"]
config.environment["PATH"] = os.pathsep.join(
    [lit_config.params["bin"], lit_config.params["llvm"], config.environment["PATH"]]
)
