"""What the manual points to exists: pages, headings, source files, tests, presets and options."""

import fnmatch
import json
import os
import re
from urllib.parse import urlsplit

import pytest

from tests.docs.accounts import FOR_BLOCKS, FOR_COMMANDS, TestedBy
from tests.docs.pages import PAGES, ROOT, blocks, commands, prose

SOURCE_SUFFIXES = ".c", ".cc", ".cmake", ".h", ".md", ".py", ".sh", ".td", ".yml"
NOT_OURS = {"cuda.h", "lathe-bundle/check.sh"}  # NVIDIA's, and one in an archive.

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def tree():
    """The path of every source file and folder, with a slash before it."""
    paths = []
    for folder, folders, files in os.walk(ROOT):
        folders[:] = [name for name in folders if name not in (".git", "build", "__pycache__")]
        paths += [f"{folder}/{name}".removeprefix(str(ROOT)) for name in folders + files]
    return paths


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", prose(page)))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def code(page):
    """The spans of code in a page's prose, and its shell commands."""
    scripts = [block.text for block in blocks(page) if block.language == "sh"]
    return re.findall(r"`([^`]+)`", prose(page)) + commands("\n".join(scripts))


def defines_test(reference):
    path, name = reference.split("::")
    return f"def {name}(" in (ROOT / path).read_text()


@each_page
def test_every_fence_is_closed(page):
    assert not re.search("```|~~~", prose(page))


@each_page
def test_links_lead_somewhere(page):
    def is_broken(link):
        url = urlsplit(link)
        target = page.parent / url.path if url.path else page
        return not target.exists() or (url.fragment and url.fragment not in anchors(target))

    assert [link for link in links(page) if not urlsplit(link).scheme and is_broken(link)] == []


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert {f"docs/{page.name}" for page in others} - set(links(readme)) == set()


@each_page
def test_named_sources_exist(page, tree):
    """A path may leave out its first folders, and have `*`, NAME or a last N as a wildcard."""
    tops = {path.split("/")[1] for path in tree}

    def is_source(word):
        in_our_folder = "/" in word and word.split("/")[0] in tops
        return in_our_folder or (word.endswith(SOURCE_SUFFIXES) and word not in NOT_OURS)

    def exists(path):
        pattern = re.sub(r"\bNAME|N(?=\.)", "*", path.strip("/"))
        return fnmatch.filter(tree, f"*/{pattern}")

    words = {word for span in code(page) for word in re.findall(r"[\w.*/-]+", span)}
    assert sorted(word for word in words if is_source(word) and not exists(word)) == []


@each_page
def test_named_tests_presets_and_modules_exist(page):
    """This is all that is checked of the commands that are not run."""
    presets = json.loads((ROOT / "CMakePresets.json").read_text())["configurePresets"]
    for span in code(page):
        for reference in re.findall(r"tests/\S+\.py::\w+", span):
            assert defines_test(reference), span
        for name in re.findall(r"--preset ([\w-]+)", span):
            assert name in [preset["name"] for preset in presets], span
        if module := re.search(r"python -m ((?:tools|tests)\.[\w.]+)(.*)", span):
            source = (ROOT / f"{module[1].replace('.', '/')}.py").read_text()
            for option in re.findall(r" (--[\w-]+)", module[2]):
                assert f'"{option}"' in source, span


def test_the_tests_that_stand_for_examples_exist():
    accounts = [*FOR_BLOCKS.values(), *FOR_COMMANDS.values()]
    tests = [account.test for account in accounts if isinstance(account, TestedBy)]
    assert [test for test in tests if not defines_test(test)] == []
