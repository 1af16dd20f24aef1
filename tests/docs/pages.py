"""Reads the manual: its pages, their fenced blocks, and the prose between those."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)(```+|~~~+)(.*)\n((?s:.*?))^\1\2$", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def blocks(page):
    text = page.read_text()
    return [
        Block(
            page.name, text.count("\n", 0, fence.start()) + 1, fence[3], textwrap.dedent(fence[4])
        )
        for fence in FENCE.finditer(text)
    ]


def prose(page):
    return FENCE.sub("", page.read_text())


def commands(script):
    """A shell script's commands, each on one line and without its comment."""
    lines = re.sub(r"\\\n\s*", "", script).splitlines()
    return [command for line in lines if (command := re.sub(r"(^|\s+)# .*", "", line))]


def assert_excerpt(excerpt, whole):
    """The excerpt's lines occur in its order, with anything in place of an ellipsis."""
    lines = (" ".join(line.split()) for line in whole.splitlines())
    for wanted in filter(str.strip, excerpt.splitlines()):
        pattern = ".*".join(map(re.escape, re.split(r"…|\.\.\.", " ".join(wanted.split()))))
        assert any(re.fullmatch(pattern, line) for line in lines), f"{wanted}\nis not in:\n{whole}"


BLOCKS = [block for page in PAGES for block in blocks(page)]
