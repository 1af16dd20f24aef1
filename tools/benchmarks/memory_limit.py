"""Limits what all other processes can have, page cache included, by holding the rest of memory.

It needs no privileges, but is a limit only where there is no swap.
"""

import contextlib
import mmap
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tools.benchmarks.engines import Failure

PIECE = 32 << 20


def meminfo(key: str) -> int:
    return 1024 * int(re.findall(rf"^{key}: *(\d+)", Path("/proc/meminfo").read_text(), re.M)[0])


@contextlib.contextmanager
def leaving(free_bytes: int) -> Iterator[None]:
    if meminfo("SwapTotal"):
        raise Failure("this machine has swap, so holding memory limits nothing; turn it off")
    command = [sys.executable, "-m", __name__, str(free_bytes)]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=root) as held:
        assert held.stdout
        held.stdout.readline()
        yield
        if held.poll() is not None:
            raise Failure(f"a run took more than {free_bytes >> 20} MiB, which ended the limit")


def hold(free_bytes: int) -> None:
    """Until stdin closes. If memory runs out, this is the process that Linux ends."""
    Path("/proc/self/oom_score_adj").write_text("1000")
    pieces = []
    while meminfo("MemAvailable") - PIECE // 2 > free_bytes:
        pieces.append(mmap.mmap(-1, PIECE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS))
        pieces[-1].madvise(mmap.MADV_HUGEPAGE)
        pieces[-1][:: mmap.PAGESIZE] = bytes(PIECE // mmap.PAGESIZE)
    print(flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    hold(int(sys.argv[1]))
