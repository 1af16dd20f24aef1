"""What a row must not see has no effect on it, even if that is NaN."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.families.subjects import save_family
from tests.families.table import FAMILIES
from tests.helpers.checkpoints import edited_tensors, tiny_checkpoint

POISON = 7
CPU_OPTIONS = {
    "O0": {"optimize": False},
    "host": {},
    "q8": {"kv": "q8"},
    "baseline": {"cpu": "x86-64"},
}


def poisoned(folder):
    with edited_tensors(folder) as tensors:
        tensors["model.embed_tokens.weight"][POISON] = np.nan
    return folder


@pytest.fixture(scope="module")
def models(one_layer, tmp_path_factory):
    root = tmp_path_factory.mktemp("poisoned")
    window = {"family": "mistral", "sliding_window": 5, "num_hidden_layers": 1}
    return {
        "full": poisoned(shutil.copytree(one_layer, root / "full")),
        "window": poisoned(tiny_checkpoint(root / "window", **window)),
        "latent": poisoned(save_family(FAMILIES["glm52"], root / "latent")),
    }


@pytest.fixture
def check(python, models):
    script = Path(__file__).with_name("stale_slots.py")

    def run(kind, options, env=None):
        python(script, models[kind], POISON, json.dumps(options), env=env)

    return run


@pytest.mark.parametrize("options", CPU_OPTIONS.values(), ids=CPU_OPTIONS)
def test_nan_past_the_end_of_a_sequence(check, options):
    check("full", options)


def test_nan_past_the_end_of_a_latent_cache(check):
    check("latent", {})


@pytest.mark.parametrize(
    ("gpu", "kind", "attention"),
    [
        ("cuda", "full", "matrix"),
        pytest.param("cuda", "full", "tiled", marks=pytest.mark.slow),
        pytest.param("cuda", "latent", "auto", marks=pytest.mark.slow),
        pytest.param("vulkan", "full", "auto", marks=pytest.mark.slow),
        pytest.param("metal", "full", "auto", marks=pytest.mark.slow),
    ],
    indirect=["gpu"],
)
def test_nan_past_the_end_on_a_gpu(check, gpu, kind, attention):
    check(kind, {"device": gpu.device, "attention": attention}, gpu.env)


@pytest.mark.parametrize("options", ["-O0", "--device=cpu", "--device=cuda"])
def test_nan_that_has_left_the_window(cuda, models, options):
    """It shares its page with the last row of the prompt, and with the generated ones.

    It has left the window of each row in that chunk. A GPU multiplies a tile of rows with the same
    values, so there a NaN that one row rightly sees fails the step for all.
    """

    def reply(early):
        tokens = ",".join(map(str, [3, early, *range(10, 30)]))
        flags = "--tokens", tokens, "-n", 6, "--temp", 0, "--ignore-eos", "--chunk", 11
        return cuda.json("run", models["window"], *flags, options, "--strict")["tokens"]

    assert reply(POISON) == reply(4)
