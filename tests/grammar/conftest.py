import pytest

from tests.grammar.driver import Driver

# Tokens that cross the borders of values, and of characters.
STRUCTURE = '{" ": ", "," "} "] "}, }, }] [{ [] {} null true -1 0. 99 e+'
LETTERS = r"a ab name \" \\ \n \u \u00e9 \ud83d \ude00 é 日本 😀"
OTHERS = [b'": "', b",\n  ", b"\n\n", b"    ", b"\xe6\x97", b'\xa5"', b"\xf0\x9f", b"\x98\x80"]


@pytest.fixture(scope="session")
def grammar(bin_dir):
    with Driver(bin_dir, f"{STRUCTURE} {LETTERS}".encode().split() + OTHERS) as driver:
        yield driver
