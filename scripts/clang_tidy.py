"""Runs clang-tidy in parallel on a build's sources, but for those that have passed as they are.

A pass is remembered in the XDG cache under a key that names no folder, so clones share it.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lathe-clang-tidy"
CLANG_TIDY = "clang-tidy-22"
QUOTED_INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


@dataclass(frozen=True)
class Source:
    path: Path
    command: str
    build: Path

    def inputs(self) -> list[Path]:
        """The file, and the headers of the project or its build that it includes at any depth."""
        named = (Path(word.removeprefix("-I")) for word in shlex.split(self.command))
        folders = [folder for folder in named if {ROOT, self.build} & {folder, *folder.parents}]
        files = [self.path]
        for file in files:
            for name in QUOTED_INCLUDE.findall(file.read_text()):
                candidates = ((folder / name).resolve() for folder in (file.parent, *folders))
                header = next(filter(Path.is_file, candidates), None)
                if header and header not in files:
                    files.append(header)
        return files

    def key(self, linter: bytes) -> str:
        command = self.command.replace(str(self.build), "BUILD").replace(str(ROOT), "ROOT")
        digest = hashlib.sha256(linter + command.encode())
        for file in self.inputs():
            digest.update(hashlib.sha256(file.read_bytes()).digest())
        return digest.hexdigest()

    def check(self, key: str) -> bool:
        result = subprocess.run(
            [CLANG_TIDY, "--quiet", "-p", self.build, self.path], capture_output=True, text=True
        )
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
            return False
        (PASSED / key).touch()
        return True


def read_sources(build: Path) -> list[Source]:
    entries = json.loads((build / "compile_commands.json").read_text())
    sources = (Source(Path(entry["file"]).resolve(), entry["command"], build) for entry in entries)
    return [source for source in sources if not source.path.is_relative_to(build)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a CMake build folder that is up to date")
    sources = read_sources(parser.parse_args().build.resolve())
    linter = subprocess.check_output([CLANG_TIDY, "--version"])
    linter += (ROOT / ".clang-tidy").read_bytes()
    keys = {source: source.key(linter) for source in sources}
    stale = [source for source in sources if not (PASSED / keys[source]).exists()]
    print(f"checking {len(stale)} of {len(sources)} files", flush=True)
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda source: source.check(keys[source]), stale))
    if not all(verdicts):
        sys.exit(f"clang-tidy found faults in {verdicts.count(False)} of {len(sources)} files")


if __name__ == "__main__":
    main()
