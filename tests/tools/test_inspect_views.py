"""Labels, value names and the views of `lathe inspect --stage`, and the excerpts of docs/ir.md."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from tests.docs.pages import assert_excerpt
from tests.helpers.cli import Lathe
from tests.helpers.dumps import labels, unlabelled
from tools.benchmarks import make_model, shapes

PAGE = (Path(__file__).parents[2] / "docs/ir.md").read_text()
EXCERPTS = re.findall(r"^```\w*\n\$ lathe (.*)\n((?s:.*?))^```", PAGE, re.MULTILINE)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """The model of docs/ir.md."""
    path = tmp_path_factory.mktemp("views") / "1b-q4_0.gguf"
    make_model.write_model(path, "q4_0", shapes.SHAPES["1b"], hollow=True)
    return path


@pytest.fixture(scope="module")
def show(lathe, llama):
    return lambda stage, *view: lathe("inspect", llama, "--stage", stage, *view).stdout


def launches(text):
    return [line.strip() for line in text.splitlines() if "plan.launch" in line]


def test_the_page_reaches_from_import_to_assembly():
    stages = [re.search(r"--stage (\w+)", command)[1] for command, _ in EXCERPTS]
    assert {"import", "graph", "kernel", "plan", "llvm", "asm", "ptx"} <= set(stages)


@pytest.mark.parametrize(("command", "excerpt"), EXCERPTS, ids=[c for c, _ in EXCERPTS])
def test_the_page_is_current(lathe, llama, command, excerpt):
    assert_excerpt(excerpt, lathe(*shlex.split(command), cwd=llama.parent).stdout)


@pytest.mark.parametrize("options", [[], ["-O0"], ["--quantize", "q8_0", "--target", "metal"]])
def test_every_op_keeps_a_label(lathe, bare_model, options):
    text = lathe("inspect", bare_model, "--stage", "plan", "--head", "fused", *options).stdout
    assert "@greedy" in text
    assert not unlabelled(text)


def test_passes_on_a_dump_give_the_same_labels_and_names(show, bin_dir):
    passes = ["canonicalize", "fuse-attention", "merge-matmuls", "fuse-epilogues"]
    passes += ["fuse-prologues", "fuse-rows", "split-phases", "fuse-head"]
    fused = Lathe(bin_dir / "lathe-opt")(*(f"--{name}" for name in passes), stdin=show("import"))

    def matmuls(text):
        return re.findall(r"(%.*) = kernel.matmul", text), set(labels(text))

    assert matmuls(fused.stdout) == matmuls(show("graph"))


def test_the_layers_and_the_rest_make_up_the_whole(show):
    whole = launches(show("plan", "--phase", "decode"))
    assert whole == launches(show("plan").split("plan.phase @decode")[1].split("plan.phase")[0])
    early, late = (show("plan", "--phase", "decode", "--layer", part) for part in ("0-2,3", "4-15"))
    assert len(launches(early)) == 4 * 5
    assert launches(early) + launches(late) == [line for line in whole if 'loc("blk.' in line]


def test_a_view_holds_what_its_launches_need_and_no_more(show):
    text = show("plan", "--phase", "decode", "--layer", "3", "--kernel", "ffn_down")
    [launch] = launches(text)
    assert re.findall(r"kernel.define (@\w+)", text) == re.findall(r"@\w+", launch)
    assert re.findall(r"plan.load @(\S+)", text) == ["blk.3.ffn_down.weight"]
    steps = text.split("plan.phase")[1]
    assert set(re.findall(r"(%\S+) = ", steps)) == set(re.findall(r"%[\w.]+", launch))


def test_any_tensor_of_a_launch_selects_it(show):
    [launch] = launches(show("plan", "--phase", "decode", "--kernel", "blk.3.ffn_up"))
    assert "blk.3.ffn_gate+ffn_up" in launch


def test_a_kernel_s_own_name_selects_only_it(show):
    names = set(re.findall(r"kernel.define @(\w+)", show("kernel", "--kernel", "matmul")))
    shortest = min(names, key=len)
    assert sum(shortest in name for name in names) > 1
    assert re.findall(r"kernel.define @(\w+)", show("kernel", "--kernel", shortest)) == [shortest]


@pytest.mark.parametrize("stage", ["import", "graph", "kernel", "plan"])
def test_folding_shows_a_layer_once_and_says_so(show, stage):
    whole, folded = show(stage), show(stage, "--fold")
    assert "left out" not in whole and "blk.7." in whole
    assert "-15, like layer" in folded and "blk.7." not in folded
    assert "64 numbers left out" in folded
    kept = [line for line in folded.splitlines() if "//" not in line and "angles" not in line]
    assert set(kept) <= set(whole.splitlines())


def test_folding_keeps_layers_of_other_formats_apart(lathe, tmp_path):
    path = tmp_path / "mixed.gguf"
    make_model.write_model(path, "q4_k_m", replace(shapes.SHAPES["1b"], layers=8), hollow=True)
    firsts = {}
    for layer in range(8):
        firsts.setdefault(str(make_model.layer_types("q4_k_m", layer, 8)), str(layer))
    text = lathe("inspect", path, "--stage", "import", "--fold").stdout
    assert len(firsts) > 1
    assert set(re.findall(r'"blk\.(\d+)\.', text)) == set(firsts.values())


@pytest.mark.parametrize("stage", ["llvm", "asm", "simt", "ptx", "spirv", "msl"])
def test_listings_name_their_layers_and_tensors(lathe, bare_model, stage):
    whole = lathe("inspect", bare_model, "--stage", stage).stdout
    assert re.search(r"^(#|;|//) blk\.0-1\.attn_q\+attn_k\+attn_v", whole, re.MULTILINE)
    part = lathe("inspect", bare_model, "--stage", stage, "--layer", 1, "--kernel", "ffn_up").stdout
    assert "blk.0-1.ffn_gate+ffn_up" in part and "blk.0-1.attention" not in part
    assert set(part.splitlines()) <= {"", *whole.splitlines()}


@pytest.mark.parametrize("stage", ["import", "plan", "asm"])
def test_a_view_of_nothing_is_an_error(lathe, bare_model, stage):
    assert "--layer" in lathe.error("inspect", bare_model, "--stage", stage, "--layer", 2)


@pytest.mark.parametrize(
    "view", ["--layer 3-1", "--layer 0-99999999999", "--layer x", "--layer 1,", "--phase both"]
)
def test_wrong_views_are_wrong_usage(lathe, view):
    assert view.split()[0] in lathe.error("inspect", "m", "--stage=plan", *view.split(), status=2)
    assert "--stage" in lathe.error("inspect", "m", "--fold", status=2)
