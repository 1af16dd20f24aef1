"""Look-ahead's figures, against those that transformers' hidden states and modules give."""

import dataclasses
import functools
import re

import numpy as np
import pytest
import torch

from tests.families.subjects import save_family
from tests.families.table import EVERY, FULL, GEMMA4_PLE, SLIDING
from tests.helpers import hub, reference
from tests.helpers.checkpoints import random_tokens
from tests.models.smollm2_data import text_windows

TOKENS, WIDE, NARROW = random_tokens(40), 9, 8  # The default limit is 8 rows.
THREE = {"num_hidden_layers": 3}
# A row of the table, and what gives it layers enough.
MODELS = {
    "granite_moe": ("granite_moe", THREE),
    "gpt_oss": ("gpt_oss", THREE),
    "qwen35_moe": ("qwen35_moe", {}),
    "gemma4_moe": ("gemma4_moe", {"layer_types": [SLIDING, SLIDING, FULL]}),
    "deepseek_v3": ("deepseek_v3", THREE),
    "dense_between": ("qwen3_moe", {"num_hidden_layers": 4, "mlp_only_layers": [2]}),
    "gemma4_moe_ple": ("gemma4_moe", GEMMA4_PLE | {"use_double_wide_mlp": False}),
    "mixtral": ("mixtral", THREE),
    "deepseek_v32": ("deepseek_v32", THREE),
    "glm52": ("glm52", THREE | {"indexer_types": ["full", "shared", "full"]}),
}
SHARED = {"qwen35_moe", "gemma4_moe", "gemma4_moe_ple", "deepseek_v3", "deepseek_v32", "glm52"}
SLOW = {"mixtral", "deepseek_v32", "glm52"}  # Their routers are those of others.


def attribute(module, *names):
    return next((getattr(module, name) for name in names if hasattr(module, name)), None)


def feed_forward_norm(layer):
    return attribute(layer, "pre_feedforward_layernorm", "post_attention_layernorm")


def choice(layer, residual):
    """The experts that the layer takes for these rows, best first. None if it is dense."""
    if hasattr(layer, "router"):
        return layer.router(residual)[2]
    router = attribute(attribute(layer, "mlp", "block_sparse_moe"), "gate", "router")
    if router is None:
        return None
    logits, _, ids = router(feed_forward_norm(layer)(residual))
    scores = logits.sigmoid() + getattr(router, "e_score_correction_bias", 0)
    return ids.gather(1, scores.gather(1, ids).argsort(dim=1, descending=True, stable=True))


def shared_output(layer, residual):
    """What the layer would add without its routed experts. None if it has no shared one."""
    x = feed_forward_norm(layer)(residual)
    block = attribute(layer, "mlp", "block_sparse_moe")
    if hasattr(layer, "router"):
        return layer.post_feedforward_layernorm(layer.post_feedforward_layernorm_1(block(x)))
    if hasattr(block, "shared_expert"):
        return block.shared_expert_gate(x).sigmoid() * block.shared_expert(x)
    return block.shared_experts(x) if hasattr(block, "shared_experts") else None


@torch.no_grad()
def expected_hits(model, tokens):
    """For each form and layer, whether the router took each rank of each token's guess."""
    layers, residuals = model.model.layers, []
    hooks = [
        feed_forward_norm(layer).register_forward_pre_hook(lambda _, x: residuals.append(x[0][0]))
        for layer in layers
    ]
    reference.logits(model, tokens)
    for hook in hooks:
        hook.remove()
    one_step, two_step = {}, {}
    for i in range(1, len(layers)):
        if (chosen := choice(layers[i], residuals[i])) is None:
            continue
        earlier = residuals[i - 1]
        inputs = [(one_step, earlier)]
        if (shared := shared_output(layers[i - 1], earlier)) is not None:
            inputs.append((two_step, earlier + shared))
        for form, rows in inputs:
            form[i] = (choice(layers[i], rows)[:, :, None] == chosen[:, None, :]).any(-1).numpy()
    return one_step, two_step


def assert_figures(told, hits):
    assert told["rows"] == len(hits)
    assert told["matched"] == hits.sum()
    assert told["precision"] == told["recall"] == pytest.approx(hits.mean())
    assert told["exact_row_rate"] == pytest.approx(hits.all(1).mean())
    assert told["rank_hit_rates"] == pytest.approx(hits.mean(0))


def assert_form(told, expected, first_row=0):
    assert [layer["layer"] for layer in told["layers"]] == list(expected)
    for layer in told["layers"]:
        assert_figures(layer, expected[layer["layer"]][first_row:])
    assert_figures(told, np.concatenate([hits[first_row:] for hits in expected.values()]))
    assert told["abandoned"] == 0
    assert told["predictor_latency_s"] > 0 and told["lead_time_s"] > 0


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Gives a model's folder, and its expected hits on TOKENS."""

    @functools.cache
    def make(name):
        row, settings = MODELS[name]
        family = dataclasses.replace(EVERY[row], config=EVERY[row].config | settings)
        folder = save_family(family, tmp_path_factory.mktemp(name) / "model")
        return folder, expected_hits(reference.load_model(folder), TOKENS)

    return make


@pytest.fixture
def measure(tmp_path):
    def run(lathe, folder, mode, *options, prompt=NARROW, tokens=TOKENS):
        # With an f32 cache, no rounding is large enough to change a choice.
        flags = "--kv", "f32", "--pilot", mode, "--prompt-tokens", prompt, *options
        ids = ",".join(map(str, tokens))
        return lathe.json("logits", folder, "--tokens", ids, "-o", tmp_path / "out.npy", *flags)

    return run


def assert_both_forms(told, expected, first_row=0):
    one_step, two_step = expected
    assert_form(told, one_step, first_row)
    if two_step:
        assert_form(told["two_step"], two_step, first_row)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in MODELS]
)
def test_every_family(lathe, models, measure, name):
    folder, expected = models(name)
    assert bool(expected[1]) == (name in SHARED)
    told = measure(lathe, folder, "two-step" if name in SHARED else "measure")["pilot"]
    assert_both_forms(told, expected)
    assert told["skipped_wide_calls"] == 0


@pytest.mark.parametrize("name", ["gemma4_moe", "qwen35_moe"])
def test_plain_kernels(lathe, models, measure, name):
    folder, expected = models(name)
    assert_both_forms(measure(lathe, folder, "two-step", "-O0")["pilot"], expected)


@pytest.mark.parametrize(
    "gpu",
    ["cuda", *(pytest.param(api, marks=pytest.mark.slow) for api in ("vulkan", "metal"))],
    indirect=True,
)
def test_gpus(gpu, models, measure):
    folder, expected = models("gemma4_moe")
    options = *gpu.options, "--prefill-mode", "device-f32"
    told = measure(gpu, folder, "two-step", *options, prompt=3, tokens=TOKENS[:8])["pilot"]
    assert_both_forms(told, [{i: hits[:8] for i, hits in form.items()} for form in expected])


def test_wide_steps_are_skipped(lathe, models, measure):
    folder, expected = models("deepseek_v3")
    told = measure(lathe, folder, "two-step", prompt=WIDE)["pilot"]
    assert_both_forms(told, expected, first_row=WIDE)
    assert (told["skipped_wide_calls"], told["skipped_wide_rows"]) == (2, 2 * WIDE)
    told = measure(lathe, folder, "two-step", "--pilot-max-rows", 40, prompt=40)["pilot"]
    assert_both_forms(told, expected)
    assert told["calls"] == 2


def test_a_prompt_is_scored_on_the_rows_that_each_router_sees(lathe, models):
    """The last layer's experts run only for the row that wants logits."""
    folder, (hits, _) = models("granite_moe")
    ids = ",".join(map(str, TOKENS[:NARROW]))
    told = lathe.json("run", folder, "--tokens", ids, "-n", 1, "--kv", "f32", "--pilot", "measure")
    assert_form(told["pilot"], {1: hits[1][:NARROW], 2: hits[2][NARROW - 1 : NARROW]})


def test_hints_change_no_figure(lathe, models, measure):
    folder, (hits, _) = models("deepseek_v3")
    told = measure(lathe, folder, "hint", "--expert-slots", 6, "--pilot-k", 2)["pilot"]
    assert_form(told, hits)
    assert told["hinting"] and told["k"] == 2
    # How many reads begin in time depends on the machine.
    assert told["hints_used"] <= sum(layer[:, :2].sum() for layer in hits.values())
    assert told["hints_used"] + told["hints_wasted"] <= 2 * told["rows"]


@pytest.mark.parametrize("name", ["gemma4_moe", "qwen35_moe"])
def test_the_models_own_launches_stay_as_they_are(lathe, models, name):
    def launches(*options):
        plan = lathe("inspect", models(name)[0], "--stage", "plan", *options).stdout
        # A number tells apart kernels of one name.
        return re.findall(r"plan\.launch @(\w+?)(?:_\d+)?[ (].* loc\((.*)\)", plan)

    guessing = launches()
    own = [(kernel, label) for kernel, label in guessing if "look_ahead" not in label]
    assert own == launches("--disable-pass", "look-ahead")
    # Two launches for each of two forms, two layers and three phases.
    assert len(guessing) - len(own) == 2 * 2 * 2 * 3


def test_a_model_without_a_shared_expert_refuses_two_steps(lathe, models):
    flags = "--tokens", "1,2", "--kv", "f32", "--pilot", "two-step"
    assert "no shared expert" in lathe.error("run", models("granite_moe")[0], *flags)


@pytest.mark.slow
def test_granite(lathe, measure):
    """`pytest -rP` prints the figures."""
    folder = hub.download("ibm-granite/granite-3.1-1b-a400m-instruct")
    [tokens] = text_windows(folder, 1)
    by_layer, _ = expected_hits(reference.load_model(folder), tokens)
    hits = np.concatenate(list(by_layer.values()))
    rows = len(tokens)
    told = measure(lathe, folder, "measure", "--pilot-max-rows", rows, prompt=rows, tokens=tokens)
    told = told["pilot"]
    print(f"recall {told['recall']:.4f}, and {hits.mean():.4f} in transformers")
    print(f"exact rows {told['exact_row_rate']:.4f}, and {hits.all(1).mean():.4f}")
    print("by rank", np.round(told["rank_hit_rates"], 3), "and", hits.mean(0).round(3))
    print("by layer", [round(layer["recall"], 3) for layer in told["layers"]])
    # A CPU with BF16 instructions rounds activations, which changes a few close choices.
    assert told["rows"] == len(hits)
    assert told["recall"] == pytest.approx(hits.mean(), abs=0.003)
    assert told["recall"] > 0.8
