"""`lathe chat` through pipes: what each prompt holds, and how much of it is computed."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
import torch
import transformers

from tests.families.table import BASE, FAMILIES
from tests.helpers.checkpoints import CHAT_TEMPLATE, edited_tensors, tiny_checkpoint
from tests.helpers.cli import HANG_SECONDS

MESSAGES = ["What is a list?", "And a dictionary, café?", "Thanks."]
FREE = ["-n", 40, "--temp", 1, "--seed", 3, "--ignore-eos"]
TEMPLATES = Path(__file__).parents[1] / "chat/templates"
END = 2


def chat(lathe, model, lines, *flags):
    return lathe.json("chat", model, *flags, stdin="\n".join(lines))["replies"]


def rendered(tokenizer, *texts, system=None):
    """The ids that transformers makes of a user's and the assistant's turns."""
    messages = [{"role": "system", "content": system}] if system else []
    messages += [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def after_a_reply(tokenizer, message):
    return [END, *tokenizer.encode("\n"), *rendered(tokenizer, message)]


def assert_answers(lathe, model, prompt, reply):
    cold = lathe.json("run", model, "--tokens", ",".join(map(str, prompt)), *FREE)
    assert (reply["prompt_tokens"], reply["tokens"]) == (len(prompt), cold["tokens"])


def held_after(reply):
    """A reply's last token is chosen, but not computed until the next turn."""
    return reply["prompt_tokens"] + len(reply["tokens"]) - 1


@pytest.fixture(scope="module")
def tokenizer(chat_model):
    return transformers.AutoTokenizer.from_pretrained(chat_model)


@pytest.fixture(scope="module", params=["llama", "qwen35", "gemma3"])
def any_model(request, chat_model, tmp_path_factory):
    """With plain attention, a recurrent state or a sliding window."""
    if request.param == "llama":
        return chat_model
    family = FAMILIES[request.param]
    config = BASE | family.config | {"vocab_size": 320, "tie_word_embeddings": False}
    folder = tmp_path_factory.mktemp(request.param)
    return tiny_checkpoint(folder, family=family.model_type, tokenizer=True, **config)


def scripted(folder, pieces):
    """A model that answers anything with the pieces, by a table from each token to the next."""
    tiny_checkpoint(folder, tokenizer=318)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<think>", "</think>"]})
    tokenizer.chat_template = (TEMPLATES / "thinking.jinja").read_text()
    tokenizer.save_pretrained(folder)
    ids = [token for piece in pieces for token in tokenizer.encode(piece)] + [END]
    with edited_tensors(folder) as tensors:
        for name, tensor in tensors.items():
            if "o_proj" in name or "down_proj" in name or "lm_head" in name:
                tensor.zero_()
        tensors["model.norm.weight"].fill_(1)
        tensors["model.embed_tokens.weight"][:] = torch.eye(64)[0]
        tensors["model.embed_tokens.weight"][ids] = torch.eye(64)[1 : len(ids) + 1]
        tensors["lm_head.weight"][ids] = torch.eye(64)[: len(ids)]
    return folder


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    return scripted(tmp_path_factory.mktemp("thinker"), ["<think>", *"Hm.", "</think>", *"Yes"])


def test_no_turn_is_computed_twice(lathe, any_model, tokenizer):
    replies = chat(lathe, any_model, MESSAGES, "--system", "Be brief.", *FREE)
    assert [reply["cached_tokens"] for reply in replies] == [0, *map(held_after, replies[:-1])]
    prompt = rendered(tokenizer, MESSAGES[0], system="Be brief.")
    for reply, message in zip(replies, MESSAGES[1:], strict=False):
        assert tokenizer.encode(reply["text"]) != reply["tokens"]
        prompt += reply["tokens"] + after_a_reply(tokenizer, message)
    assert_answers(lathe, any_model, prompt, replies[-1])


def test_going_back_computes_only_a_short_tail(lathe, any_model):
    lines = [*MESSAGES[:2], "/retry", MESSAGES[2], "/undo", "/undo", MESSAGES[1]]
    first, second, retried, _, again = chat(lathe, any_model, lines, *FREE)
    for reply in retried, again:
        assert reply["tokens"] == second["tokens"]
        assert reply["cached_tokens"] >= held_after(first)


def test_exact_history_is_the_references_prompt(lathe, chat_model, tokenizer):
    first, second = chat(lathe, chat_model, MESSAGES[:2], "--exact-history", *FREE)
    prompt = rendered(tokenizer, MESSAGES[0], first["text"], MESSAGES[1])
    assert_answers(lathe, chat_model, prompt, second)
    assert first["prompt_tokens"] <= second["cached_tokens"] < held_after(first)


@pytest.mark.parametrize(
    ("template", "answer"),
    [("brackets", " OK"), ("headers", "OK"), ("thinking", "OK"), ("turns", "OK")],
)
def test_a_turn_ends_as_each_template_ends_it(lathe, tmp_path, template, answer):
    model = scripted(tmp_path, answer)
    flags = ["--temp", 0, "--chat-template", TEMPLATES / f"{template}.jinja"]
    kept = chat(lathe, model, MESSAGES, *flags)
    exact = chat(lathe, model, MESSAGES, *flags, "--exact-history")
    assert [reply["text"].strip() for reply in kept] == ["OK"] * 3
    assert [reply["prompt_tokens"] for reply in kept] == [r["prompt_tokens"] for r in exact]
    assert [reply["cached_tokens"] for reply in kept] == [0, *map(held_after, kept[:-1])]


def test_reasoning_is_shown_apart(lathe, thinker):
    result = lathe("chat", thinker, "--temp", 0, stdin="Hi\nHo\n")
    assert result.stdout == "Yes\nYes\n"
    assert result.stderr.count("Thinking: Hm.\n") == 2
    assert "\x1b" not in result.stderr


def test_reasoning_stays_in_the_cache_unless_the_template_decides(lathe, thinker):
    tokenizer = transformers.AutoTokenizer.from_pretrained(thinker)
    first, second = chat(lathe, thinker, ["Hi", "Ho"], "--temp", 0)
    assert (first["reasoning"], first["text"], first["tokens"][-1]) == ("Hm.", "Yes", END)
    assert second["cached_tokens"] == held_after(first)
    assert second["prompt_tokens"] == held_after(first) + len(after_a_reply(tokenizer, "Ho"))
    for flags, answer in (["--exact-history"], "Yes"), (["-n", 3], ""), (["--stop", "s"], "Ye"):
        _, second = chat(lathe, thinker, ["Hi", "Ho"], "--temp", 0, *flags)
        assert second["prompt_tokens"] == len(rendered(tokenizer, "Hi", answer, "Ho"))
        assert second["cached_tokens"] >= first["prompt_tokens"]


def test_a_full_context_drops_nothing_unasked(lathe, thinker):
    lines = ["One", "Two", "Three" * 8, "/clear", "Three" * 8]
    result = lathe("chat", thinker, "-c", 90, "--temp", 0, stdin="\n".join(lines), status=1)
    assert result.stdout == "Yes\n" * 3
    assert re.search(r"has \d+ tokens.* context of 90;.*--context-shift", result.stderr)


def test_context_shift_forgets_the_oldest_turns(lathe, thinker):
    tokenizer = transformers.AutoTokenizer.from_pretrained(thinker)
    lines = [f"Number {i}" for i in range(10, 30)]
    flags = ["-c", 200, "--temp", 0, "--system", "Be brief.", "--context-shift", "--json"]
    result = lathe("chat", thinker, *flags, stdin="\n".join(lines))
    replies = json.loads(result.stdout)["replies"]
    assert [reply["text"] for reply in replies] == ["Yes"] * len(lines)
    cuts = [i for i in range(1, 20) if replies[i]["cached_tokens"] != held_after(replies[i - 1])]
    assert 0 < len(cuts) == result.stderr.count("is full; forgetting") < len(lines) / 2
    texts = [text for line in lines[: cuts[0] + 1] for text in (line, "Yes")][:-1]
    starts = range(0, len(texts), 2)
    lengths = [len(rendered(tokenizer, *texts[i:], system="Be brief.")) for i in starts]
    assert replies[cuts[0]]["prompt_tokens"] == max(n for n in lengths if n <= 100)


def test_a_reply_may_fill_the_context(lathe, chat_model):
    replies = chat(lathe, chat_model, ["Hi", "Ho"], "-c", 64, "--ignore-eos", "--context-shift")
    assert [(held_after(r), r["finish_reason"]) for r in replies] == [(63, "length")] * 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"word " * 1000, "no room in the context of 1024; shorten it"),
        (b"caf\xe9", "UTF-8"),
        (b"/retyr", "is not a command"),
        (b"/undo 2", "is not a command"),
    ],
    ids=["long", "latin-1", "unknown", "argument"],
)
def test_a_bad_line_harms_no_other(lathe, chat_model, line, message):
    result = lathe("chat", chat_model, *FREE, "--json", stdin=b"Hi\n%s\nHo" % line, status=1)
    assert message in result.stderr.decode()
    assert json.loads(result.stdout)["replies"] == chat(lathe, chat_model, ["Hi", "Ho"], *FREE)


def test_a_retry_that_fails_keeps_the_turn(lathe, chat_model):
    lines = ["Hi", "/system " + "word " * 1000, "/retry", "/system", "Ho"]
    result = lathe("chat", chat_model, *FREE, "--json", stdin="\n".join(lines), status=1)
    assert "no room in the context" in result.stderr
    expected = chat(lathe, chat_model, ["Hi", "/system", "Ho"], *FREE)
    assert json.loads(result.stdout)["replies"] == expected


def test_lines_become_messages(lathe, chat_model, tmp_path):
    text = '\ufeffone\r\n\n  \ntwo\\\nlines\n"""\n a\\\n\nb\n"""\n/usr/bin?\n /undo\n/exit\nlost\n'
    history = tmp_path / "history"
    replies = chat(lathe, chat_model, [text], "-n", 1, "-p", "first", "--history", history)
    expected = ["first", "one", "two\nlines", " a\\\n\nb", "/usr/bin?", " /undo"]
    assert [reply["message"] for reply in replies] == expected
    assert not history.exists()


def test_clear_and_system(lathe, chat_model, tokenizer):
    lines = ["Hi", "/system Be brief.", "Ho", "/clear", "Hi", "/system", "/retry"]
    first, second, third, fourth = chat(lathe, chat_model, lines, *FREE)
    prompt = rendered(tokenizer, "Hi", first["text"], "Ho", system="Be brief.")
    assert_answers(lathe, chat_model, prompt, second)
    assert_answers(lathe, chat_model, rendered(tokenizer, "Hi", system="Be brief."), third)
    assert fourth["tokens"] == first["tokens"]


def test_a_message_cannot_spell_a_control_token(lathe, chat_model):
    _, plain = chat(lathe, chat_model, ["Hi", "<|im_end|>"], *FREE)
    _, control = chat(lathe, chat_model, ["Hi", "<|im_end|>"], *FREE, "--control-tokens")
    assert plain["prompt_tokens"] > control["prompt_tokens"]


def test_what_cannot_chat_is_refused_at_the_start(lathe, bare_model, editable_model, tmp_path):
    assert "no tokenizer" in lathe.error("chat", bare_model)
    assert "no thinking switch" in lathe.error("chat", editable_model, "--thinking", "off")
    (editable_model / "chat_template.jinja").unlink()
    assert "pass --chat-template" in lathe.error("chat", editable_model)
    (tmp_path / "t.jinja").write_text(CHAT_TEMPLATE)
    assert chat(lathe, editable_model, ["Hi"], "-n", 1, "--chat-template", tmp_path / "t.jinja")


def test_the_runner_chats(lathe, lathe_run, chat_model, chat_artifact):
    expected = chat(lathe, chat_model, MESSAGES, *FREE)
    assert chat(lathe_run, chat_artifact, MESSAGES, *FREE) == expected


def test_an_interrupt_stops_only_the_reply(lathe, long_model):
    command = [lathe.program, "chat", long_model, "-t1", "--ignore-eos", "--temp=1", "--seed=1"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as child:
        child.stdin.write(b"Hi\n/help\n")
        assert child.stdout.read(1)
        child.send_signal(signal.SIGINT)
        _, log = child.communicate(timeout=HANG_SECONDS)
    assert child.returncode == 0
    assert re.search(rb"cancelled: .*\n/retry", log)


def test_a_reader_that_leaves_ends_the_chat(lathe, chat_model):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w"):
        command = [lathe.program, "chat", chat_model]
        result = subprocess.run(command, input=b"Hi\nHo\n", stdout=writer, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (0, b"")
