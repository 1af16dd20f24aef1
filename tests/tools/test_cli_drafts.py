"""--draft on the command line: what is chosen, reported, stored and refused."""

import json
import re
import shutil

import pytest
import torch

from tests.helpers.checkpoints import edited_tensors, tiny_checkpoint

REPLY = "Hello", "-n", 40, "--ignore-eos", "--temp", 0.8, "--seed", 5


def choices(report):
    return {decision["what"]: decision["choice"] for decision in report["decisions"]}


@pytest.fixture(scope="module")
def plain(lathe, chat_model):
    report = lathe.json("run", chat_model, *REPLY, "--draft", "off")
    assert "draft" not in report and "drafter" not in choices(report)
    return report["tokens"]


def test_auto_takes_lookup_if_the_checkpoint_has_no_head(lathe, chat_model, plain):
    report = lathe.json("run", chat_model, *REPLY, "--strict")
    assert report["tokens"] == plain
    assert report["draft"]["drafter"] == choices(report)["drafter"] == "ngram"
    assert re.search(r"drafter +ngram: .*no multi-token", lathe("explain", chat_model).stdout)
    assert "no multi-token-prediction head" in lathe.error("run", chat_model, "Hi", "--draft=MTP")


def test_a_model_is_its_own_perfect_drafter(lathe, chat_model, plain):
    env = {"LATHE_DRAFT": f"model:{chat_model}", "LATHE_DRAFT_TOKENS": 2}
    report = lathe.json("run", chat_model, *REPLY, env=env)
    assert report["tokens"] == plain
    # Prefill gives the first token, and each round three more.
    position = {"proposed": 13, "accepted": 13, "acceptance": 1}
    assert report["draft"] == {
        "drafter": "model",
        "proposed": 26,
        "accepted": 26,
        "acceptance": 1,
        "rounds": 13,
        "positions": [position] * 2,
        "switched_off": None,
    }
    assert "26 of 26 from model" in lathe("run", chat_model, *REPLY, env=env).stderr
    memory = lathe.json("explain", chat_model, env=env)["memory"]
    assert memory["draft_bytes"] > memory["weight_bytes"]


def test_commands_that_do_not_generate_open_no_drafter(lathe, chat_model):
    env = {"LATHE_DRAFT": "model:/nonexistent"}
    assert "/nonexistent" in lathe.error("run", chat_model, "Hi", env=env)
    lathe.logits(chat_model, [1, 2], env=env)
    lathe("eval", chat_model, "--tokens", "1,2,3", env=env)
    lathe("inspect", chat_model, env=env)


def test_another_vocabulary_is_refused(lathe, chat_model, editable_model, tmp_path):
    def refusal(drafter):
        return lathe.error("run", chat_model, "Hi", "--draft", f"model:{drafter}")

    wider = tiny_checkpoint(tmp_path / "wider", vocab_size=352)
    assert "another vocabulary: it has 352 tokens and the model has 320" in refusal(wider)
    tokenizer = json.loads((editable_model / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (editable_model / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert re.search(f"another vocabulary: .* differ at id {ids['b']};", refusal(editable_model))


def test_a_draft_model_may_be_padded_and_have_a_short_context(lathe, chat_model, plain, tmp_path):
    drafter = tiny_checkpoint(tmp_path, vocab_size=352, tokenizer=320, max_position_embeddings=40)
    options = "--draft", f"model:{drafter}", "--draft-tokens", 3, "-c", 128, "--strict"
    report = lathe.json("run", chat_model, *REPLY, *options)
    assert report["tokens"] == plain and report["draft"]["proposed"] > 0


def test_a_drafter_that_gives_nan_is_switched_off(lathe, chat_model, editable_model, plain):
    with edited_tensors(editable_model) as tensors:
        tensors["model.norm.weight"][0] = torch.nan
    command = "run", chat_model, *REPLY, "--draft", f"model:{editable_model}", "--draft-tokens", 3
    result = lathe(*command, "--json")
    report = json.loads(result.stdout)
    assert report["tokens"] == plain and report["draft"]["accepted"] == 0
    assert "NaN" in report["draft"]["switched_off"]
    assert len(re.findall("switched off.*NaN", result.stderr)) == 1
    assert re.search("NaN.*--strict", lathe.error(*command, "--strict"))


def test_an_artifact_holds_its_draft_model(lathe, lathe_run, chat_model, plain, tmp_path):
    drafter, artifact = shutil.copytree(chat_model, tmp_path / "small"), tmp_path / "both.lathe"
    command = "compile", chat_model, "--draft", f"model:{drafter}", "-o"
    assert "model's files" in lathe.error(*command, drafter / "model.safetensors")
    assert lathe.json(*command, artifact)["drafter"] == "model"
    shutil.rmtree(drafter)
    assert lathe.json("inspect", artifact)["drafter"] == "model"
    for name in "auto", "model":
        report = lathe_run.json(artifact, *REPLY, "--draft", name, "--draft-tokens", 2)
        assert report["tokens"] == plain and report["draft"]["accepted"] == 26
    assert "holds the drafter model" in lathe_run.error(artifact, "Hi", "--draft", "mtp")


def test_an_artifact_takes_another_draft_model(lathe, lathe_run, chat_model, chat_artifact, plain):
    for program, model, drafter in [
        (lathe_run, chat_artifact, chat_artifact),
        (lathe, chat_artifact, chat_model),
        (lathe, chat_model, chat_artifact),
    ]:
        options = "--draft", f"model:{drafter}", "--draft-tokens", 2
        report = program.json("run", model, *REPLY, *options)
        assert report["tokens"] == plain and report["draft"]["accepted"] == 26
    assert lathe_run.json(chat_artifact, *REPLY)["draft"]["drafter"] == "ngram"
    assert "holds no drafter" in lathe_run.error(chat_artifact, "Hi", "--draft", "model")
    assert "lathe compile" in lathe.error("run", chat_artifact, "Hi", "--draft", "dflash:block")
    assert "model:PATH" in lathe.error("run", chat_model, "Hi", "--draft", "model")


def test_bench_drafts_only_if_asked(lathe, bare_model):
    command = "bench", bare_model, "-p", 0, "-n", 32, "-d", 5, "-r", 1
    assert "draft" not in lathe.json(*command)
    report = lathe.json(*command, "--draft", "perfect", "--draft-tokens", 7)
    draft = report["draft"]
    assert (draft["proposed"], draft["accepted"], draft["rounds"]) == (28, 28, 4)
    assert draft["drafter"] == choices(report)["drafter"] == "perfect"
    assert draft["speedup"] == pytest.approx(report["decode_tok_s"] / draft["plain_tok_s"])
