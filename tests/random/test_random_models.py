"""A few of the seeds that run.py takes by the hundred, and the proof that its checks can fail."""

import re

import pytest

from tests.random.run import try_seed

# Cheap ones, which between them have each mechanism. The text must be in what the seed prints, so
# that a change to the draws cannot leave one out unnoticed.
SEEDS = [
    (84, "x86-64", "recurrence"),
    (133, "x86-64-v3", "indexer"),
    (41, "x86-64-v3", "--pilot hint"),
    (71, "x86-64-v3-vnni", "--kv q8"),
    (93, "x86-64-v4-int8", "q8_0"),
    (96, "x86-64-v4-vnni", "recurrence"),
    (56, "aarch64", "mxfp4"),
    (148, "aarch64-dotprod", "window"),
    (16, "cuda:sm_90", "decode on 0"),
    (43, "cuda:sm_75", "latent"),
]


def passing(bin_dir, seed, target, *plants):
    outcome = try_seed(bin_dir, seed, target, plants)
    assert outcome.passed, str(outcome)
    return outcome.output


@pytest.mark.parametrize(("seed", "target", "feature"), SEEDS)
def test_a_random_model_agrees_with_plain_code(bin_dir, seed, target, feature):
    assert feature in passing(bin_dir, seed, target)


def test_a_wrong_lane_or_tile_passes_the_coarsest_bound(bin_dir):
    output = passing(bin_dir, 73, "x86-64-v3", "products")
    assert "--quantize q4_0" in output
    for fault in "lane", "tile":
        assert output.count(f"planted {fault}: ") == 22  # The matrices of three layers, and a head.


@pytest.mark.parametrize(
    ("target", "alarm"),
    [
        ("x86-64-v3", "guard page"),
        ("cuda:sm_80", "out of bounds"),
        ("vulkan:dot", "guard page"),
        ("metal", "out of bounds"),
    ],
)
def test_an_overrun_of_each_kind_of_buffer_is_caught(bin_dir, target, alarm):
    output = passing(bin_dir, 24, target, "overruns")
    reports = dict(re.findall(r"^planted (\w+): (.*)", output, re.MULTILINE))
    assert len(reports) == 7
    assert f" on {re.match('cuda|vulkan|metal|', target)[0] or 'cpu'}, " in reports["page"]
    # The CUDA interpreter names the access on a line of its own.
    assert alarm in output.partition("planted weight")[2]


def test_a_failure_says_how_to_run_it_again(bin_dir):
    outcome = try_seed(bin_dir, 24, "cuda:sm_120")  # Newer than the stand-in.
    assert not outcome.passed
    assert "model: llama" in str(outcome)
    assert "FAILED: " in str(outcome)
    assert "-m tests.random.run 24 --target cuda:sm_120" in str(outcome)
