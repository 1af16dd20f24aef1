"""The texts on which quality is calibrated and judged. texts/README.md credits them."""

import json
import sysconfig
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

from tokenizers import Tokenizer

from tools.benchmarks.engines import Failure

WINDOW = 512
FOLDER = Path(__file__).with_name("texts")
KINDS = ["prose", "code", "chat", "unseen"]

type Source = Callable[[], str]


def stored(name: str) -> Source:
    return lambda: (FOLDER / name).read_text(encoding="utf-8")


def installed(place: str, name: str) -> Source:
    """A file of the Python environment, from past its licence and imports."""

    def read() -> str:
        lines = Path(sysconfig.get_path(place), name).read_text(encoding="utf-8").splitlines(True)
        return "".join(lines[len(lines) // 8 :])

    return read


def manual() -> str:
    paragraphs = "\n\n".join(topics[name] for name in sorted(topics)).split("\n\n")
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs[:1000])


def chat(name: str, user: str, assistant: str) -> Source:
    return lambda: "".join(
        (assistant if index % 2 else user).format(turn)
        for line in stored(name)().splitlines()
        for index, turn in enumerate(json.loads(line))
    )


CALIBRATION = [
    [stored("alice.txt"), stored("workshop.txt"), manual],
    [
        installed("stdlib", "tarfile.py"),
        installed("purelib", "numpy/_core/include/numpy/ndarraytypes.h"),
        installed("stdlib", "asyncio/base_events.py"),
    ],
    [
        chat(
            "vicuna_bench.jsonl",
            "<|im_start|>user\n{}<|im_end|>\n",
            "<|im_start|>assistant\n{}<|im_end|>\n",
        )
    ],
]
EVALUATION = {
    "prose": [stored("tom_sawyer.txt"), stored("opticks.txt")],
    "code": [
        installed("purelib", "jinja2/parser.py"),
        installed("purelib", "cutlass_library/source/include/cutlass/fast_math.h"),
    ],
    # llama-perplexity would split control tokens into their letters.
    "chat": [chat("mt_bench.jsonl", "User: {}\n\n", "Assistant: {}\n\n")],
    "unseen": [stored("human_rights_de.txt"), stored("human_rights_fr.txt")],
}


def mix(tokenizer: Tokenizer, kinds: list[list[Source]], tokens: int) -> str:
    """Windows of each kind in turn, and within a kind of each source, so any start is a mix.

    It has a few tokens more than asked for, as some merge where two windows meet.
    """
    texts = [[read() for read in sources] for sources in kinds]
    encoded = [[tokenizer.encode(text, add_special_tokens=False) for text in row] for row in texts]
    parts = []
    windows = tokens // WINDOW
    for window in range(windows):
        turn, kind = divmod(window, len(kinds))
        piece, source = divmod(turn, len(kinds[kind]))
        offsets = encoded[kind][source].offsets
        end = (piece + 1) * WINDOW + (2 * windows if window == windows - 1 else 0)
        if end >= len(offsets):
            raise Failure(f"the texts are too short for {tokens} tokens; ask for fewer")
        parts.append(texts[kind][source][offsets[piece * WINDOW][0] : offsets[end][0]])
    return "".join(parts)
