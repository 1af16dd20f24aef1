"""The benchmark's scripts work. Nothing here judges a speed."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import gguf
import numpy as np
import pytest

from tests.helpers import llama_cpp
from tools.benchmarks import engines, make_model, shapes, targets
from tools.benchmarks.targets import LATHE, LLAMA

TINY = shapes.SHAPES["tiny"]
FAKE_PEER = Path(__file__).with_name("fake_peer.py")


@pytest.mark.parametrize("recipe", make_model.MIXED_RECIPES)
def test_types_are_those_of_llama_quantize(tmp_path, recipe):
    shape = shapes.Shape(256, 256, 256, layers=16, heads=4, kv_heads=1)
    make_model.write_model(tmp_path / "f32.gguf", "f32", shape)
    command = [llama_cpp.PREFIX / "bin/llama-quantize", "--dry-run", tmp_path / "f32.gguf", recipe]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    chosen = {
        name: kind.lower() for name, kind in re.findall(r"(\S+)\.weight .*-> .*\((\w+)\)", log)
    }
    assert {name: kind for name, _, kind in make_model.matrices(recipe, shape)} == chosen


def test_every_type_decodes_to_sane_weights():
    for name, kind in make_model.TYPES.items():
        blocks = make_model.random_blocks(name)[: 65536 // kind.weights]
        if name in ("q1_0", "q2_0"):  # The gguf package has no decoder for these.
            codes = {"q1_0": [-1, 1], "q2_0": [-1, 0, 1, 2]}[name]
            weights = blocks[:, :2].copy().view(np.float16).astype(np.float32) * codes
        else:
            weights = gguf.quants.dequantize(
                blocks.reshape(1, -1), gguf.GGMLQuantizationType[name.upper()]
            )
            assert gguf.GGMLQuantizationType[name.upper()] == kind.id
        assert weights.std() == pytest.approx(0.02, rel=0.15), name


def test_a_real_llama_bench_reads_the_models_and_is_understood(tmp_path):
    peer = engines.Peer(llama_cpp.PREFIX / "bin/llama-bench", threads=1)
    make_model.write_model(model := tmp_path / "tiny.gguf", "iq1_m", TINY)
    for figures in peer.bench(model, 20, 2, thorough=False), peer.deep(model, 20, 2):
        assert figures.keys() == {"prefill", "decode"} and min(figures.values()) > 0
    assert peer.launch(model)["warm"] > 0


@pytest.mark.parametrize("name", shapes.FAMILY_SHAPES)
def test_each_family_s_shape_is_a_model_of_1_to_4_gb(lathe, tmp_path, name):
    model = tmp_path / "hollow.gguf"
    make_model.write_model(model, "q4_k_m", shapes.SHAPES[name], hollow=True)
    assert 1e9 < model.stat().st_size < 4e9
    assert "graph.matmul" in lathe("inspect", model, "--stage", "import").stdout


def verdicts(name, cpu, ours, llama=None, *ik):
    peers = {LLAMA: llama} | {f"ik_llama.cpp -rtr {rtr}": each for rtr, each in enumerate(ik)}
    rounds = {LATHE: [ours]} | {peer: [each] if each else [] for peer, each in peers.items()}
    return [line.holds for line in targets.lines({name: rounds}, {name: name}, cpu)]


@pytest.mark.parametrize(
    ("name", "cpu", "rates", "holds"),
    [
        ("q4_0", targets.VNNI, (500, 200, 300, 340), True),
        ("q4_0", targets.VNNI, (500, 200, 350, 300), False),
        ("q4_0", targets.VNNI, (500, 210, 300, 340), False),
        ("q4_0", targets.AVX2, (500, 210, 350, 340), True),
        ("iq1_s", targets.VNNI, (99, 100), False),
        ("iq1_s", targets.VNNI, (99,), None),
    ],
)
def test_prefill_is_held_against_both_peers(name, cpu, rates, holds):
    assert verdicts(name, cpu, *({"prefill": rate} for rate in rates)) == [holds]


@pytest.mark.parametrize(
    ("name", "ours", "peer", "holds"),
    [
        ("q4_0", 91, 80, True),
        ("q4_0", 89, 80, False),
        ("q4_0", 89, 92, True),  # The peer is over 90% itself.
        ("q4_0", 100, 110, False),
        ("q2_k", 76, 60, True),
        ("q2_k", 74, 60, False),
        ("iq3_s", 74, 60, False),
        ("glm5.2", 86, 60, True),
        ("glm5.2", 84, 60, False),
    ],
)
def test_decode_is_held_against_the_bandwidth(name, ours, peer, holds):
    figures = {"decode": ours, "decode_limit": 100}
    assert verdicts(name, targets.VNNI, figures, {"decode": peer}) == [holds]


def test_rows_launch_and_memory_have_upper_bounds():
    rows = {"rows_1": 10, "rows_4": 11, "rows_8": 15, "peak_bytes": 3, "bound_bytes": 2}
    assert verdicts("rows", targets.VNNI, rows) == [True, False, False]
    launch = {"cold": 2.9, "warm": 0.6, "artifact": 0.16, "runner": 0.14}
    assert verdicts("launch", targets.VNNI, launch, {"warm": 0.7}) == [True, True, False, True]


def test_comparison_prints_its_table_resumes_and_draws(lathe, tmp_path, monkeypatch):
    log, chart = tmp_path / "log", tmp_path / "chart.svg"
    monkeypatch.setenv("PEER_LOG", str(log))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))

    def compare(options):
        """The table's cells by their case, and the calls to the peers."""
        log.write_text("")
        command = [sys.executable, "-m", "tools.benchmarks.compare", "--lathe", lathe.program]
        for peer in "--llama-cpp", "--ik-llama-cpp":
            command += [peer, FAKE_PEER]
        command += ["--results", tmp_path / "results.json", "--chart", chart, "--shape", "tiny"]
        command += f"-p 8 -n 2 -d 70 -t 1 {options}".split()
        output = subprocess.check_output(command, text=True, cwd=Path(__file__).parents[2])
        rows = (line[2:-2].split(" | ") for line in output.splitlines() if line.startswith("|"))
        return {case: cells for case, *cells in rows}, log.read_text().splitlines()

    table, calls = compare("-r 1 --only q4_0,rows,launch-q4_0,depth,q1_0")
    assert table["Q4_0, prefill"][1:3] == ["10", "40"]
    assert table["Q4_0, 70 tokens, prefill"][2] == "3"
    assert table["Q1_0, decode"][1:3] == ["1", ""]
    assert sum("a step of" in case for case in table) == 2
    assert sum("first token" in case for case in table) == 4
    assert sum("peak memory" in case for case in table) == 1
    assert ["-rtr 1" in call for call in calls if "-gp" in call] == [True]
    assert {path.name for path in tmp_path.iterdir()} == {"log", "chart.svg", "results.json"}

    assert compare("-r 1 --only q4_0,q1_0") == (table, [])
    _, calls = compare("-r 2 --only q4_0")
    assert len(calls) == 2 and "-rtr 1" in calls[1]
    assert {"Q4_0", "40.0", "4.0"} <= set(ElementTree.parse(chart).getroot().itertext())
