"""Seeded edits to a dump, each of which lathe must run or refuse with a line and a column.

For a longer search: python -m tests.helpers.mutations LATHE MODEL COUNT [OPTION...]
"""

import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.helpers.cli import Lathe

NUMBERS = [0, 1, 2, 3, 7, 16, 33, 64, 4096, 2**24, 2**31, 2**63 - 1, -1]
NUMBER = r"(?<![\w.%#])\d+(?![\w.])|(?<=[x<])\d+(?=[x,])"
NAMES = [r"%[\w.#]+", r"@\w+", r'"[\w.]+"', r"\b(?:graph|kernel)\.\w+", r"\b\w+(?= = )"]
# Sound IR may still fail, as when it divides by zero.
SOUND = re.compile(r"not finite|cannot apply|pass -c|out of memory|cannot (allocate|reserve)")


def mutate(text, seed):
    draw = random.Random(seed)
    lines = text.splitlines(keepends=True)
    at = draw.randrange(len(lines))
    other = min(at + draw.randint(1, 4), len(lines) - 1)
    match draw.choice(["delete", "swap", "duplicate", "number", "number", "size", *NAMES]):
        case "delete":
            del lines[at]
        case "swap":
            lines[at], lines[other] = lines[other], lines[at]
        case "duplicate":
            lines.insert(at, re.sub(r"%[\w.]+", "%copy", lines[at], count=1))
        case "number":
            return replace(text, draw, NUMBER, lambda _: draw.choice(NUMBERS))
        case "size":  # Everywhere, so that the types still agree.
            kind = draw.choice(re.findall(r"tensor<\?x\d+x|cache<\w+, \d+x\d+x|panel = \d+", text))
            return text.replace(kind, replace(kind, draw, r"\d+", lambda _: draw.choice(NUMBERS)))
        case pattern:  # By one that is near, and so likely to be in scope.
            return replace(text, draw, pattern, lambda near: draw.choice(near)[0])
    return "".join(lines)


def replace(text, draw, pattern, by):
    found = list(re.finditer(pattern, text))
    index = draw.randrange(len(found))
    start, end = found[index].span()
    return text[:start] + str(by(found[max(index - 8, 0) : index + 2])) + text[end:]


def outcome(lathe, model, text, path, *options):
    """Gives "ran" or "refused", or else what went wrong."""
    path.write_text(text)
    flags = "--tokens", "1,2,3,4,5", "-n", 2, "--temp", 0, "--ir", path, "--json", *options
    result = lathe("run", model, *flags, status=None)
    if result.returncode == 0:
        return "ran"
    placed = re.search(rf"error: {re.escape(str(path))}:\d+:\d+: ", result.stderr)
    if result.returncode == 1 and (placed or SOUND.search(result.stderr)):
        return "refused"
    return f"exit {result.returncode}: {result.stderr}"


def search(lathe, model, stage, seeds, folder, *options):
    """The outcome of each seed, whose text stays in the folder."""
    text = lathe("inspect", model, "--stage", stage, *options).stdout
    paths = {seed: Path(folder, f"{stage}-{seed}.mlir") for seed in seeds}
    return {
        path: outcome(lathe, model, edited, path, *options)
        for seed, path in paths.items()
        if (edited := mutate(text, seed)) != text
    }


if __name__ == "__main__":
    program, model, count, *options = sys.argv[1:]
    folder = tempfile.mkdtemp()
    for stage in "import", "graph", "kernel":
        outcomes = search(Lathe(Path(program)), model, stage, range(int(count)), folder, *options)
        faults = {path: what for path, what in outcomes.items() if what not in ("ran", "refused")}
        print(stage, Counter(what.split(":")[0] for what in outcomes.values()), faults or "")
