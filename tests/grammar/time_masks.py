"""Prints the time that a mask takes: `python -m tests.grammar.time_masks`."""

import json
import random
import statistics

from tokenizers import Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

from tests.conftest import BIN_DIR
from tests.grammar.driver import FIRST_WORD, Driver
from tests.helpers.hub import download

VOCABULARY = 128_256
TEXT = "The harbour was quiet that morning, and the ferry left some twenty minutes late. " * 3
ROW = {"id": 4217, "day": "2026-03-14", "note": TEXT, "tags": ["sea", "travel"]}


def rows(note):
    properties = {
        "id": {"type": "integer", "minimum": 0},
        "day": {"type": "string", "format": "date"},
        "note": {"type": "string", **note},
        "tags": {"type": "array", "items": {"enum": ["sea", "land", "travel"]}},
    }
    return {"type": "array", "items": {"properties": properties, "required": list(properties)}}


SCHEMAS = {
    "any JSON": {},
    "records": rows({}),
    "records, maxLength": rows({"maxLength": 300}),
    "records, pattern and maxLength": rows({"pattern": "^[A-Za-z ,.]*$", "maxLength": 300}),
}


def main():
    tokenizer = Tokenizer.from_file(str(download() / "tokenizer.json"))
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    spellings = map(tokenizer.id_to_token, range(tokenizer.get_vocab_size()))
    words = [bytes(byte_of[letter] for letter in spelling) for spelling in spellings]
    # SmolLM2's tokens, and then pairs of them, up to the size of Llama 3's vocabulary.
    chance, own = random.Random(1), list(words)
    while FIRST_WORD + len(words) < VOCABULARY:
        words.append(b"".join(chance.sample(own, 2)))

    reply = tokenizer.encode(json.dumps([ROW] * 10)).ids
    with Driver(BIN_DIR, words) as driver:
        for name, schema in SCHEMAS.items():
            times = [1000 * seconds for seconds in driver.seconds(schema, reply)]
            first, later = times[: len(times) // 10], times[len(times) // 10 :]
            print(
                f"{name}: {statistics.mean(first):.2f} ms a token in the first record,",
                f"{statistics.mean(later):.2f} ms in the next nine",
            )


if __name__ == "__main__":
    main()
