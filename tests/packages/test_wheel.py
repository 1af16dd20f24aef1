"""The wheel, built as users build it. Its objects come from ccache, which the main build filled."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.frontends.mock_hub import REPO, MockHub
from tests.helpers.cli import Lathe
from tests.helpers.vulkan import LAVAPIPES

ROOT = Path(__file__).resolve().parents[2]
PROMPT = "A lathe turns"
GREEDY = "--raw", "--temp", 0, "-n", 8, "--ignore-eos"
SYSTEM_LIBRARY = r"ld-linux.*|linux-vdso.*|lib(c|dl|gcc_s|m|pthread|resolv|rt|stdc\+\+)\.so.*"
git = Lathe(Path("git"))
python = Lathe(Path(sys.executable))


def commit_working_tree(folder):
    """A repository of the files as they are now, since a git URL gives only what is committed."""
    git("init", folder)
    names = git("ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git("add", ".", cwd=folder)
    settings = "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"
    git(*settings, "commit", "-m", "The working tree", cwd=folder)
    return folder


def install(requirement, folder):
    python("-m", "venv", folder)
    Lathe(folder / "bin/pip")("install", requirement, cwd=folder)
    return folder


def package_of(environment):
    (package,) = environment.glob("lib/python3.*/site-packages/lathe")
    return package


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def from_file(folder):
    source = commit_working_tree(folder / "source")
    python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, source)
    shutil.rmtree(source)
    (wheel,) = folder.glob("lathe_llm-*-py3-none-linux_*.whl")
    return install(wheel, folder / "from file")


@pytest.fixture(scope="module")
def from_git(folder):
    repository = commit_working_tree(folder / "repository")
    environment = install(f"git+{repository.as_uri()}", folder / "from git")
    shutil.rmtree(repository)
    return environment


@pytest.fixture(scope="module")
def last_logits(lathe, model):
    """The ordinary build's logits after the prompt, with the given options."""
    tokens = json.loads(lathe("tokenize", model, "-f", "/dev/stdin", stdin=PROMPT).stdout)
    return lambda *options, **kwargs: lathe.logits(model, tokens, *options, **kwargs)[-1]


@pytest.fixture
def in_one_process(from_file, model, tmp_path):
    script = Path(__file__).with_name("neighbours.py")
    site_packages = package_of(from_file).parent

    def run(steps, env=()):
        # Without caches, each LLVM has work to do.
        env = dict(env, LATHE_CACHE_DIR=tmp_path / "cache", MESA_SHADER_CACHE_DISABLE="true")
        return json.loads(python(script, site_packages, model, PROMPT, *steps, env=env).stdout)

    return run


@pytest.mark.parametrize("origin", ["from_file", "from_git"])
def test_it_runs_a_model(origin, request, lathe, model, tmp_path):
    environment = request.getfixturevalue(origin)
    expected = lathe.json("run", model, PROMPT, *GREEDY)["tokens"]
    command = Lathe(environment / "bin/lathe")
    assert command.json("run", model, PROMPT, *GREEDY, cwd=tmp_path)["tokens"] == expected
    assert command("--version").stdout == lathe("--version").stdout
    assert "absent.gguf" in command.error("run", "absent.gguf", PROMPT, cwd=tmp_path)

    script = (
        "import lathe, sys; model = lathe.load(sys.argv[1]);"
        "print(model.generate(sys.argv[2], temperature=0, max_tokens=8, ignore_eos=True).tokens)"
    )
    printed = Lathe(environment / "bin/python")("-I", "-c", script, model, PROMPT, cwd=tmp_path)
    assert json.loads(printed.stdout) == expected
    assert (package_of(environment) / "py.typed").exists()


def test_its_curl_downloads_from_a_hub(from_file, lathe, model, tmp_path):
    with MockHub().running() as hub:
        hub.files = {path.name: path.read_bytes() for path in model.iterdir()}
        env = hub.environment(tmp_path)
        reply = Lathe(from_file / "bin/lathe").json("run", REPO, PROMPT, *GREEDY, env=env)
    assert reply["tokens"] == lathe.json("run", model, PROMPT, *GREEDY)["tokens"]


def test_it_exports_only_the_c_api(from_file):
    library = package_of(from_file) / "lib/liblathe.so"
    exported = Lathe(Path("nm"))("--dynamic", "--defined-only", "-j", library).stdout.split()
    header = (ROOT / "api/include/lathe/lathe.h").read_text()
    assert set(exported) == {"lathe_main", *re.findall(r"\b(lathe_\w+)\(", header)}


def test_it_needs_only_the_c_and_cpp_libraries(from_file):
    package = package_of(from_file)
    listing = Lathe(Path("ldd"))(package / "bin/lathe").stdout
    outside = [line.split()[0] for line in listing.splitlines() if f"=> {package}/" not in line]
    assert "libc.so.6" in outside
    assert [name for name in outside if not re.fullmatch(SYSTEM_LIBRARY, Path(name).name)] == []
    assert not re.search("LLVM|MLIR", listing)


@pytest.mark.parametrize("steps", [("torch", "cpu"), ("cpu", "torch")], ids="-".join)
def test_it_shares_a_process_with_torch(steps, in_one_process, last_logits):
    results = in_one_process(steps)
    assert results["torch"] == 256**3
    np.testing.assert_array_equal(results["cpu"], last_logits())
    assert "libLLVM" not in results["maps"]


@pytest.mark.parametrize("build", ["debian", pytest.param("conda", marks=pytest.mark.slow)])
@pytest.mark.parametrize("first", [("mesa", "cpu"), ("cpu", "mesa")], ids="-".join)
def test_it_shares_a_process_with_mesas_llvm(first, build, in_one_process, last_logits):
    env = LAVAPIPES[build] | {"LATHE_VULKAN_LIBRARY": "libvulkan.so.1"}
    results = in_one_process((*first, "vulkan"), env)
    assert "libLLVM" in results["maps"]
    np.testing.assert_array_equal(results["cpu"], last_logits())
    np.testing.assert_array_equal(
        results["vulkan"], last_logits("--device", "vulkan", "-O0", env=env)
    )
