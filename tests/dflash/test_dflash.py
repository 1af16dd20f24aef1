"""Both versions of the DFlash drafter against PyTorch, on random weights."""

import functools
import json
import re
import shutil

import numpy as np
import pytest
import torch

from tests.dflash.reference import DFlash, write_dflash
from tests.helpers.checkpoints import edited_tensors, random_tokens, tiny_checkpoint
from tests.helpers.cli import Lathe

# A block that crosses a page, one with no context, and a short one past a turn of the ring.
BLOCKS = [(61, 8), (1, 8), (140, 3)]
PROMPT = random_tokens(45)
F32_ERROR = 1e-4  # Logits are near unit size.
F16_ERROR = 2e-2  # Each of some 30 roundings in turn errs by up to 2^-11 of a value of up to 4.
VARIANTS = {
    "first": {"version": 1},
    "second": {},
    # Blocks longer than a tile of attention, groups narrower than a vector, and every scale.
    "odd": {
        "own": {
            "block_size": 20,
            "target_layer_ids": None,
            "conv_kernel_size": 3,
            "conv_group_size": 2,
            "input_embedding_scale": 3.0,
            "output_multiplier": 0.7,
            "final_logit_softcapping": 2.0,
        }
    },
}


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    folder = tmp_path_factory.mktemp("target")
    return tiny_checkpoint(folder, num_hidden_layers=3, tokenizer=True, eos_token_id=None)


@pytest.fixture(scope="module")
def drafters(target, tmp_path_factory):
    @functools.cache
    def make(name):
        return DFlash(write_dflash(tmp_path_factory.mktemp(name), target, **VARIANTS[name]), target)

    return make


@pytest.fixture
def run(bin_dir):
    def run(drafter, blocks=(), calls=(), env=None, **options):
        blocks = [{"text": random_tokens(length), "rows": rows} for length, rows in blocks]
        request = json.dumps({"options": options, "blocks": blocks, "calls": calls})
        driver = Lathe(bin_dir / "dflash_driver")
        reply = driver(drafter.target_folder, drafter.folder, stdin=request, env=env)
        return json.loads(reply.stdout)

    return run


def check_blocks(run, drafter, blocks=BLOCKS, error=F32_ERROR, **options):
    results = run(drafter, blocks, **options)["blocks"]
    for (length, rows), result in zip(blocks, results, strict=True):
        expected = drafter.block(random_tokens(length), rows)
        np.testing.assert_allclose(result, expected, atol=error, rtol=0)
    return results


@pytest.mark.parametrize("name", ["first", "second"])
def test_logits_match_whatever_the_chunks_and_neighbours(run, drafters, name):
    together = check_blocks(run, drafters(name))
    assert run(drafters(name), BLOCKS[::-1], chunk=2)["blocks"] == together[::-1]


def test_unusual_settings(run, drafters):
    check_blocks(run, drafters("odd"), [(50, 20), (109, 20), (121, 20)])


@pytest.mark.parametrize(
    "options",
    [
        {"optimize": False},
        *(
            pytest.param({"disabled": [name]}, marks=pytest.mark.slow)
            for name in ("canonicalize", "merge-matmuls", "fuse-epilogues", "fuse-prologues")
        ),
        pytest.param({"disabled": ["fuse-attention", "fuse-rows"]}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_logits_match_without_fusion(run, drafters, options):
    check_blocks(run, drafters("second"), **options)


@pytest.mark.parametrize(
    ("api", "name", "options"),
    [
        ("cuda", "second", {"kv": "f16", "error": F16_ERROR}),
        ("metal", "second", {"prefill_mode": "device-f32"}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("cuda", "first", {"prefill_mode": "device-f32"}),
                ("cuda", "odd", {"optimize": False}),
                ("vulkan", "second", {}),
                ("vulkan_matrix", "second", {"kv": "f16", "error": F16_ERROR}),
                ("metal", "first", {"kv": "f16", "error": F16_ERROR}),
            ]
        ),
    ],
)
def test_logits_match_on_gpus(request, run, drafters, api, name, options):
    gpu = request.getfixturevalue(api)
    check_blocks(run, drafters(name), BLOCKS[:2], device=gpu.device, env=gpu.env, **options)


def test_a_residual_beyond_f16_stays_finite(run, target, tmp_path):
    with edited_tensors(write_dflash(tmp_path, target)) as tensors:
        tensors["layers.0.mlp.down_proj.weight"] *= 2e5
    check_blocks(run, DFlash(tmp_path, target), BLOCKS[:1], error=F16_ERROR, kv="f16")


class Script:
    """Calls to the drafter, and the guesses that each of its proposals must give."""

    def __init__(self, drafter):
        self.drafter, self.calls, self.expected = drafter, [], []

    def call(self, name, **arguments):
        self.calls.append({"name": name, **arguments})

    def follow(self, sequence, text, first):
        self.call("follow", sequence=sequence, text=text[:-1], first=first)

    def propose(self, texts, wanted=7, heard=slice(None)):
        batch = [{"sequence": key, "text": text, "wanted": wanted} for key, text in texts.items()]
        self.call("propose", batch=batch)
        count = min(wanted, 7)
        self.expected.append([self.drafter.guesses(text, count, heard) for text in texts.values()])


@pytest.mark.parametrize("name", ["first", "second"])
def test_guesses_follow_the_committed_text(run, drafters, name):
    text, other = random_tokens(130), random_tokens(40)
    script = Script(drafters(name))
    # A prompt long enough for a step of its own, and then rounds that cross a page.
    for first, length in (0, 118), (117, 119), (118, 124), (123, 130):
        script.follow(0, text[:length], first)
        script.propose({0: text[:length]}, wanted=length - 116)
    # A fork that is cut back and goes another way, beside the original and a newcomer.
    script.call("fork", sequence=0, copy=1)
    script.call("truncate", sequence=1, length=126)
    branch = text[:126] + other[:9]
    script.follow(1, branch, 126)
    script.follow(2, other, 0)
    script.call("truncate", sequence=2, length=30)
    script.propose({0: text, 1: branch, 2: other[:31]})
    # More rows than may wait, a few at a time.
    for first in range(0, 90, 30):
        script.follow(4, text[: first + 31], first)
    script.propose({4: text[:91]})
    # States that the drafter never heard of.
    script.follow(3, other, 25)
    script.propose({3: other}, heard=slice(25, None))
    assert run(script.drafter, calls=script.calls)["guesses"] == script.expected


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_codebooks_of_half_floats(run, target, tmp_path, dtype):
    with edited_tensors(write_dflash(tmp_path, target)) as tensors:
        tensors |= {name: tensors[name].to(dtype) for name in tensors if "codebook" in name}
    script, text = Script(DFlash(tmp_path, target)), random_tokens(20)
    script.follow(0, text, 0)
    script.propose({0: text})
    assert script.expected[0][0] != script.drafter.block(text, 8)[1:, :320].argmax(-1).tolist()
    assert run(script.drafter, calls=script.calls)["guesses"] == script.expected


def reply(lathe, model, *options, count=40, temperature=0, prompt=PROMPT):
    tokens = ",".join(map(str, prompt))
    settings = "-n", count, "--ignore-eos", "--temp", temperature, "--seed", 3, "--kv", "f32"
    if model.suffix == ".lathe":
        settings = settings[:-2]
    return lathe.json("run", model, "--tokens", tokens, *settings, *options)


@pytest.mark.parametrize("version", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_a_reply_accepts_what_the_reference_would(lathe, target, tmp_path, version):
    # With two likely tokens, a random drafter is right about half the time.
    model = shutil.copytree(target, tmp_path / "model")
    with edited_tensors(model) as tensors:
        head = tensors["lm_head.weight"]
        direction = 16 * head[0]
        head /= 16
        head[10], head[11] = direction, -direction
    drafter = DFlash(write_dflash(tmp_path / "drafter", model, version), model)
    report = reply(lathe, model, "--draft", f"dflash:{drafter.folder}", "--draft-tokens", 4)
    assert report["tokens"] == reply(lathe, model, "--draft", "off")["tokens"]

    text, known, proposed, accepted = PROMPT + report["tokens"], len(PROMPT) + 1, 0, 0
    while (wanted := min(4, len(text) - known - 1)) > 0:
        right = np.cumprod(np.equal(drafter.guesses(text[:known], wanted), text[known:][:wanted]))
        proposed, accepted, known = (
            proposed + wanted,
            accepted + right.sum(),
            known + right.sum() + 1,
        )
    assert 0 < accepted < proposed
    assert (report["draft"]["proposed"], report["draft"]["accepted"]) == (proposed, accepted)


def test_an_artifact_drafts_as_its_sources_do(lathe, drafters, target, tmp_path):
    draft = "--draft", f"dflash:{drafters('second').folder}"
    lathe("compile", target, "-o", tmp_path / "both.lathe", "--kv", "f32", *draft)
    # Hot, so that the noise which both share decides most tokens.
    hot = functools.partial(reply, lathe, temperature=8, count=200)
    stored = hot(tmp_path / "both.lathe", "--draft-tokens", 7)
    assert stored["tokens"] == hot(target, "--draft", "off")["tokens"]
    assert stored["draft"] == hot(target, *draft, "--draft-tokens", 7)["draft"]
    assert stored["draft"]["drafter"] == "dflash" and stored["draft"]["switched_off"] is None


def test_guesses_share_the_targets_noise(lathe, drafters, target):
    draft = "--draft", f"dflash:{drafters('first').folder}", "--draft-tokens", 1
    report = reply(lathe, target, *draft, "--top-k", 0, "--top-p", 1, temperature=50)
    assert report["draft"]["acceptance"] > 0.5  # Other noise would hit once in 320.


def test_a_reply_runs_to_the_end_of_the_context(lathe, drafters, target):
    draft = "--draft", f"dflash:{drafters('second').folder}", "--draft-tokens", 7
    report = reply(lathe, target, *draft, "-c", 64, "--chunk", 3, "--strict")
    assert report["tokens"] == reply(lathe, target, "--draft", "off", "-c", 64)["tokens"]
    assert len(report["tokens"]) < 40 < report["draft"]["proposed"]


@pytest.mark.parametrize("name", ["fc.weight", "candidate_selector.successor_codebook"])
def test_a_drafter_that_gives_nan_is_switched_off(lathe, target, tmp_path, name):
    with edited_tensors(write_dflash(tmp_path, target)) as tensors:
        tensors[name].fill_(torch.nan)
    report = reply(lathe, target, "--draft", f"dflash:{tmp_path}", "--draft-tokens", 3)
    assert report["tokens"] == reply(lathe, target, "--draft", "off")["tokens"]
    assert re.search("'dflash' is switched off: .*(NaN|nan)", report["draft"]["switched_off"])


@pytest.mark.slow
@pytest.mark.parametrize("api", ["cuda", "vulkan", "metal"])
def test_replies_on_gpus_stay_the_same(request, drafters, target, api):
    gpu = request.getfixturevalue(api)
    short = functools.partial(reply, gpu, target, *gpu.options, count=12, temperature=1)
    report = short("--draft", f"dflash:{drafters('second').folder}", "--draft-tokens", 3)
    assert report["tokens"] == short("--draft", "off")["tokens"]
    assert report["draft"]["proposed"] > 0


@pytest.mark.slow
def test_a_quantized_artifact_of_a_tied_recurrent_model(lathe, tmp_path):
    kinds = ["linear_attention"] * 3 + ["full_attention"] * 3
    sizes = {"num_hidden_layers": 6, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
    model = tiny_checkpoint(
        tmp_path / "model",
        family="qwen3_5_text",
        tokenizer=True,
        tie_word_embeddings=True,
        layer_types=kinds,
        **sizes,
    )
    own = {"target_layer_ids": None, "selector_rank": 32}
    drafter = write_dflash(tmp_path / "drafter", model, dtype=torch.bfloat16, own=own)
    artifact, targets = tmp_path / "both.lathe", ("--target", "host", "--target", "cuda:sm_80")
    lathe(
        "compile",
        model,
        "-o",
        artifact,
        "--quantize",
        "q8_0",
        *targets,
        "--draft",
        f"dflash:{drafter}",
    )
    report = reply(lathe, artifact, "--draft-tokens", 5, "--strict")
    assert report["tokens"] == reply(lathe, artifact, "--draft", "off")["tokens"]
    assert report["draft"]["drafter"] == "dflash" and report["draft"]["proposed"] > 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vocab_size": 300}, "a vocabulary of 300, and this model has one of 320"),
        ({"hidden_size": 32}, "a width of 32, and this model has one of 64"),
        ({"num_target_layers": 36}, "a depth of 36, and this model has one of 3"),
        ({"own": {"target_layer_ids": [0, 3]}}, "some of the model's layers, 0 to 2"),
        ({"own": {"mask_token_id": 320}}, "mask_token_id"),
        ({"own": {"conv_group_size": 24}}, "must divide the width, 64"),
        ({"sliding_window": 4}, "must hold a block of 8"),
        ({"dflash_config": None}, "is no DFlash drafter"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_drafter_for_another_model_is_refused(lathe, target, tmp_path, changes, message):
    drafter = write_dflash(tmp_path, target, **changes)
    assert message in lathe.error("run", target, "-p", "hi", "--draft", f"dflash:{drafter}")


def test_a_drafter_is_no_model(lathe, drafters):
    assert "--draft dflash:PATH" in lathe.error("explain", drafters("second").folder)
