"""The product's own source files, for what no program can be asked about."""

from tests.conftest import ROOT

FOLDERS = "api codegen frontends ir passes python quantize runtime support tools/cli tools/server"


def product_sources():
    """Yields each file's path and text."""
    for folder in FOLDERS.split():
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in (".cc", ".h", ".py"):
                yield path, path.read_text()
