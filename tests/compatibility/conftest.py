"""The stored samples, and the records of what programs may rely on."""

import json
import lzma
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """A folder with every sample, unpacked."""
    folder = tmp_path_factory.mktemp("compatibility") / "samples"
    shutil.copytree(HERE / "samples", folder)
    for path in folder.glob("*.xz"):
        if path.name.endswith(".tar.xz"):
            shutil.unpack_archive(path, folder, filter="data")
        else:
            path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
    return folder


@pytest.fixture(scope="session")
def with_cuda(bin_dir):
    """The variables that give a program a GPU."""
    return {"LATHE_CUDA_LIBRARY": bin_dir.parent / "stand-ins/libcuda.so.1"}


@pytest.fixture
def hold_to_record(request):
    """Compares pairs of a subject and a fact about it with those in recorded/NAME.json.

    With --record it adds the new ones there. Nothing is ever taken out.
    """

    def hold(name, pairs):
        path, found = HERE / f"recorded/{name}.json", set(pairs)
        record = json.loads(path.read_text())
        promised = {(subject, fact) for subject in record for fact in record[subject]}
        assert not promised - found, f"programs rely on these:\n{_lines(promised - found)}"
        if request.config.getoption("--record"):
            _write(path, found)
        else:
            assert not found - promised, (
                f"these are new:\n{_lines(found - promised)}\n"
                "If they are here to stay, run `pytest tests/compatibility -m '' --record`."
            )

    return hold


def _lines(pairs):
    return "\n".join(f"  {subject}: {fact}" for subject, fact in sorted(pairs))


def _write(path, pairs):
    record = {}
    for subject, fact in sorted(pairs):
        record.setdefault(subject, []).append(fact)
    lines = (f"{json.dumps(subject)}: {json.dumps(facts)}" for subject, facts in record.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
