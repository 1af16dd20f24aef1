"""What makes lathe compile again, what does not, and what the user sees meanwhile."""

import shutil
import subprocess

import pytest

from tests.helpers.cli import Lathe

CODE_OPTIONS = ["--cpu x86-64 --emulate", "-O0", "--kv f32", "--device cuda"]
MORE_CODE_OPTIONS = [
    "--cpu x86-64-v3-vnni --emulate",
    "--quantize q8_0",
    "--prefill-mode cpu-f32",
    "--head logits",
    "--disable-pass fuse-rows",
    "--device cuda --attention tiled",
    "--device cuda --prefill-device cpu",
]


@pytest.fixture(scope="module")
def compiles(one_layer, tmp_path_factory):
    """Whether a command finds no program in the cache that these tests share."""
    cache = {"LATHE_CACHE_DIR": tmp_path_factory.mktemp("keys")}

    def ask(program, *options, **env):
        return "compiling" in program("explain", one_layer, *options, env=cache | env).stderr

    return ask


def test_the_first_run_says_that_it_compiles_and_new_lengths_do_not(lathe, one_layer, tmp_path):
    def notices(length):
        prompt = "--tokens", ",".join(["7"] * length)
        result = lathe(
            "run", one_layer, *prompt, "-n", 2, "--json", env={"LATHE_CACHE_DIR": tmp_path}
        )
        return result.stderr

    assert notices(5) == "lathe: compiling\n"
    assert [notices(length) for length in (1, 17, 600)] == [""] * 3
    assert [path.suffix for path in tmp_path.iterdir()] == [".program"]


@pytest.mark.parametrize(
    "options", CODE_OPTIONS + [pytest.param(o, marks=pytest.mark.slow) for o in MORE_CODE_OPTIONS]
)
def test_each_option_that_changes_code_has_its_own_entry(compiles, cuda, options):
    device = {"LATHE_DEVICE": "cpu"}
    compiles(cuda, **device)
    assert [compiles(cuda, *options.split(), **device) for _ in range(2)] == [True, False]


def test_another_gpu_or_an_older_driver_has_its_own_entry(compiles, cuda):
    compiles(cuda, "-O0")
    assert compiles(cuda, "-O0", STAND_IN_CUDA_SM=120)
    assert compiles(cuda, "-O0", STAND_IN_CUDA_SM=120, STAND_IN_CUDA_VERSION=12000)


def test_another_build_of_the_compiler_has_its_own_entry(compiles, lathe, tmp_path):
    compiles(lathe, "-O0")
    copy = shutil.copy(lathe.program, tmp_path / "lathe")
    assert not compiles(Lathe(copy), "-O0")
    notes = subprocess.check_output(["readelf", "--notes", copy], text=True)
    build = bytes.fromhex(notes.partition("Build ID:")[2].split()[0])
    copy.write_bytes(copy.read_bytes().replace(build, build[::-1]))
    assert compiles(Lathe(copy), "-O0")
