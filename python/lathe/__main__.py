"""The `lathe` command, which is a program that the package carries."""

import os
import signal
import sys
from pathlib import Path

from ._library import FOLDER


def main() -> None:
    program = Path(FOLDER.parent, "bin", "lathe")
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, ["lathe", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"lathe: cannot start {program}: {error.strerror}; install lathe-llm again")


if __name__ == "__main__":
    main()
