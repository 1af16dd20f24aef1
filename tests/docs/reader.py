"""A reader of the manual, who types its commands into a folder that has the files that it names."""

import contextlib
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from tests.docs.pages import ROOT
from tests.helpers.cli import Lathe
from tests.helpers.server import Server

DEFAULT_URL = "http://127.0.0.1:8080"
ON_A_GPU = re.compile(r'--device (cuda|auto)|\.device = "cuda')

# The fixture that each name in the manual stands for.
NAMES = {
    "MODEL": "dense",
    "FOLDER": "prequantized",
    "DRAFTER": "dflash",
    "config.json": "config",
    "model.gguf": "dense_gguf",
    "big.gguf": "dense_gguf",
    "small.gguf": "dense_gguf",
    "moe.gguf": "mixture_gguf",
    "F16.gguf": "wide_gguf",
    "model.lathe": "artifact",
    "edited.mlir": "dump",
    "prompt.ids": "ids",
    "report.json": "report",
    "edit-request.txt": "prompt",
    **dict.fromkeys(["mixed.txt", "other.txt", "text.txt"], "text"),
}
NAMES_ON_PAGE = {
    "drafters.md": {"MODEL": "headed"},
    "look-ahead.md": {"MODEL": "mixture_gguf"},
    "streaming.md": {"model.gguf": "mixture_gguf"},
}


class Reader(contextlib.ExitStack):
    """Leaving it stops the servers that were started."""

    def __init__(self, folder, bin_dir, env):
        super().__init__()
        self.folder, self.bin_dir, self.server = folder, bin_dir, None
        (folder / "build").mkdir()
        links = {"build/release": bin_dir.parent, "build/env": Path(sys.prefix)}
        for name, place in (links | {n: ROOT / n for n in ("examples", "python", "tools")}).items():
            (folder / name).symlink_to(place)
        (folder / ".curlrc").write_text("fail-with-body\n")
        self.env = env | {
            "PATH": f"{bin_dir}:{sys.prefix}/bin:{os.environ['PATH']}",
            "CURL_HOME": folder,
            "EDITOR": "touch",
            "LATHE_THREADS": 1,
            "LATHE_CONTEXT": 256,  # A random model talks until the context is full.
        }

    def prepare(self, page, example, fixture):
        """Provides what the example names: files, and two stand-in GPUs."""
        for name, source in (NAMES | NAMES_ON_PAGE.get(page, {})).items():
            if re.search(rf"(?<![\w/.-]){re.escape(name)}\b", example):
                path = fixture(source)
                (shutil.copytree if path.is_dir() else shutil.copy)(path, self.folder / name)
        if ON_A_GPU.search(example):
            self.env["LATHE_CUDA_LIBRARY"] = self.bin_dir.parent / "stand-ins/libcuda.so.1"
            self.env["STAND_IN_CUDA_DEVICES"] = 2
            self.env["LATHE_CONTEXT"] = 20  # Its kernels are interpreted.

    def type(self, command):
        """Returns what the command prints. A server takes a free port, and keeps running."""
        if re.match(r"lathe(-run)? serve ", command):
            # The helper wants the model in one word, and gives the port itself.
            command = re.sub(r" --port \d+", "", command.replace(" -m ", " --model="))
            program, _, *words = shlex.split(command)
            with contextlib.chdir(self.folder):
                server = Server(Lathe(self.bin_dir / program), *words, env=self.env)
                self.server = self.enter_context(server)
            return self.server.log()
        shell = "bash", "-o", "pipefail", "-c", self.with_server(command)
        done = Lathe(Path("env"))(*shell, stdin="Hello\n", env=self.env, cwd=self.folder)
        return done.stdout + done.stderr

    def with_server(self, example):
        """The example, addressed to this reader's server and to nothing else."""
        others = re.findall(r"https?://\S+", example.replace(DEFAULT_URL, ""))
        assert not others, f"an example may address only {DEFAULT_URL}"
        if DEFAULT_URL not in example:
            return example
        assert self.server, "an example must start its server first"
        return example.replace(DEFAULT_URL, self.server.url)
