"""The table in README.md stays true to the tests."""

import re
from pathlib import Path

HERE = Path(__file__).parent


def test_each_situation_names_tests_that_exist():
    existing = set()
    for path in HERE.parent.rglob("test_*.py"):
        existing.update(re.findall(r"^def (test_\w+)", path.read_text(), re.MULTILINE))
    for path in HERE.parent.rglob("*.cc"):
        pairs = re.findall(r"^TEST(?:_F|_P)?\((\w+),\s*(\w+)", path.read_text(), re.MULTILINE)
        existing.update(map(".".join, pairs))

    rows = re.findall(r"^\| (.*) \| (.*) \|$", (HERE / "README.md").read_text(), re.MULTILINE)
    named = {row: re.findall(r"`(.*?)`", tests) for row, tests in rows}
    assert {row for row, tests in named.items() if not tests} == {"Situation", "---"}
    assert [test for tests in named.values() for test in tests if test not in existing] == []
