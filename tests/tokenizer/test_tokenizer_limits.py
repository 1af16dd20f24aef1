"""Tokenizers that would never finish, or would fill the memory, are refused under caps on both."""

import json
import os

import pytest

from tests.tokenizer.driver import Driver
from tests.tokenizer.shapes import split_by

TEXT = "a" * 50_000
STEPS = "the limit of 512 steps for each byte"


@pytest.fixture
def driver(bin_dir):
    return Driver(bin_dir / "tokenizer-driver", seconds=5)


def pre_tokenizers(*stages):
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": stages}}


def pattern(source):
    return pre_tokenizers(split_by(source))


def normalizers(*stages):
    return {"normalizer": {"type": "Sequence", "normalizers": stages}}


def replace(old, new):
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def added(*spellings):
    return {"added_tokens": [{"id": 1 + i, "content": text} for i, text in enumerate(spellings)]}


# NFC makes three characters of the first.
TRIPLING = [*(replace(old, "\ufb2c") for old in "\u05e9\u05bc\u05c1"), {"type": "NFC"}]
BOUNDARY = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "s"}}] * 30_000,
    "special_tokens": {"s": {"ids": [0] * 100_000}},
}
LIMITS = {
    "backtracking": (pattern("(?:a|a){18}[bc]|."), STEPS),
    "scans": (pattern("(?=.*+[bc])|."), STEPS),
    "searches": (pattern("a*+[bc]"), STEPS),
    "long repeat": (pattern("a{60000}|."), "a repeat of at least 100"),
    "spaced repeat": (pattern("a{ 60000}|."), "a repeat of at least 100"),
    "comment": (pattern("(?#[)a{60000}"), "comments and the flag x"),
    "free spacing": (pattern("(?ix)#[\na{60000}"), "comments and the flag x"),
    "long pattern": (pattern("a|" * 3000), "the limit of 4096 bytes in a pattern"),
    "engine options": (pattern("(*NO_JIT)a"), "this use of (* is not supported"),
    "prefix": (normalizers({"type": "Prepend", "prepend": "b" * 10**7}), STEPS),
    "growth": (normalizers(replace("a", "\u05e9"), *TRIPLING * 7), STEPS),
    "rules": (normalizers(*[{"type": "NFC"}] * 33), "the limit of 32 rules"),
    "near misses": (added("a" * 16_000 + "b"), STEPS),
    "long token": (added("b" * 16_385), "the limit of 16384 bytes in a token"),
    "added tokens": (added(*["b" * 16_000] * 525), "the limit of 8388608 bytes of added tokens"),
    "boundary": ({"post_processor": BOUNDARY}, "the limit of 1024 tokens at an end"),
    "id": ({"added_tokens": [{"id": 2**22, "content": "b"}]}, "the limit is 4194304 tokens"),
}


def write(folder, parts):
    content = {"model": {"vocab": {"a": 0}, "merges": []}} | parts
    (folder / "tokenizer.json").write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize("name", LIMITS)
def test_limits(driver, tmp_path, name):
    parts, message = LIMITS[name]
    error = driver.error(write(tmp_path, parts), TEXT)
    assert message in error and len(error) < 1000


@pytest.mark.parametrize(
    ("source", "text"), [(r"\s+$", " " * 2000 + "a"), (r"(?=(\d{3})+(?!\d))", "1" * 2000 + "a")]
)
def test_real_patterns_that_are_quadratic_split_long_runs(driver, tmp_path, source, text):
    model = {"model": {"vocab": {"a": 0, text[0]: 1}, "merges": []}}
    assert driver.encode(write(tmp_path, pattern(source) | model), [text]) == [[1] * 2000 + [0]]


def test_many_added_tokens_in_the_config(driver, tmp_path):
    tokens = {str(i): {"content": f"<{i}>"} for i in range(1, 200_000)}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": tokens}))
    assert driver.encode(write(tmp_path, {}), ["a<199999>"]) == [[0, 199_999]]


def field(number, content):
    """Of a protocol buffer, with its size in two bytes."""
    return bytes([number << 3 | 2, len(content) & 127 | 128, len(content) >> 7]) + content


@pytest.mark.parametrize(
    ("piece", "count", "message"),
    [
        (field(1, field(1, b"a" * 16_000)), 17, "the limit of 4294967296 steps to find its merges"),
        (b"\n\0", 2**24, "the limit of 4194304 tokens"),
    ],
    ids=["long", "many"],
)
def test_limits_of_a_sentencepiece_model(driver, tmp_path, piece, count, message):
    plain_bpe = field(2, b"\x18\x02") + field(3, b"\x20\x00")
    (tmp_path / "tokenizer.model").write_bytes(piece * count + plain_bpe)
    assert message in driver.error(tmp_path)


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer.model"])
def test_a_file_that_never_ends(driver, tmp_path, name):
    os.mkfifo(tmp_path / name)
    assert "name a regular file" in driver.error(tmp_path)
