"""Dumps of a model with streamed experts: what they hold, and what an edit may do to them."""

import re

import numpy as np
import pytest

from tests.families.subjects import each

FETCH = r"( *)(%\S+) = graph\.fetch (\d+) of (%\S+) : (\S+)"


@pytest.fixture
def dump(lathe, case):
    return lambda stage, *options: lathe("inspect", case.path, "--stage", stage, *options).stdout


@each(["gemma4_moe", "qwen35_moe", "glm52"])
def test_the_shared_expert_runs_between_the_fetch_and_the_waves(dump):
    steps = dump("plan", "--phase", "decode", "--layer", 1).split("plan.phase")[1]
    before, _, rest = steps.partition("plan.fetch")
    meanwhile, *waves = rest.split("{wave}")
    shared = re.compile(r"plan\.launch .*%ffn_down(_shexp)?\.weight")
    assert len(waves) == 2
    assert shared.search(meanwhile)
    assert not shared.search(before + "".join(waves))


@each(["gemma4_moe"])
def test_a_dump_streams_to_the_bits_of_plain_stacks(lathe, case, dump, tmp_path):
    path = tmp_path / "model.mlir"
    path.write_text(dump("kernel"))
    plain = case.run(lathe, "--disable-pass", "stream-experts")
    np.testing.assert_array_equal(case.run(lathe, "--ir", path, "--expert-slots", 3), plain)


def mix_slots(text):
    """Norms the whole row of slots before the last matmul."""
    pattern = r"kernel\.yield (%ffn_gate_exps\.mul_\d+) : (\S+)"
    norm = r"%mixed = graph.rms_norm \1 {epsilon = 1.0e-6 : f32} : \2"
    return re.sub(pattern, norm + r"\nkernel.yield %mixed : \2", text, count=1)


def skip_the_fetch(text):
    _, fetched, _, ids, _ = re.search(FETCH, text).groups()
    return text.replace(f"by {fetched}", f"by {ids}", 1)


def repeat_a_number(text):
    return text.replace("graph.fetch 1 of", "graph.fetch 0 of", 1)


def guess_too_late(text):
    return re.sub(r"(graph\.guess \S+ for) 1", r"\1 0", text, count=1)


def stream_less_in_one_phase(text):
    """Prefill's first down matmul takes a plain stack."""
    lines = text.splitlines()
    at = [i for i, line in enumerate(lines) if "%ffn_down_exps.weight.loaded_0" in line]
    for i in at[:2]:
        lines[i] = lines[i].replace(", streamed", "")
    return "\n".join(lines)


@each(["gemma4_moe"])
def test_edits_that_waves_cannot_run_are_refused_at_their_place(lathe, case, dump, tmp_path):
    text, path = dump("graph"), tmp_path / "model.mlir"
    for edit, words in {
        mix_slots: "one needs what another has made",
        skip_the_fetch: "needs the ids that graph.fetch gives",
        repeat_a_number: "has the number of an earlier one",
        guess_too_late: "a later fetch of this number",
        stream_less_in_one_phase: "the same stacks",
    }.items():
        path.write_text(edit(text))
        error = lathe.error("inspect", case.path, "--ir", path, "--stage", "plan")
        assert re.search(rf"model\.mlir:\d+:\d+: .*{words}", error), error
