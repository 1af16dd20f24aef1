"""`lathe run`: prompts, sampling and the ends of a reply."""

import json
import subprocess

import pytest
import torch
import transformers

from tests.helpers import reference
from tests.helpers.checkpoints import edited_tensors, tiny_checkpoint
from tests.helpers.gguf_files import write_gguf

FREE = ["-n", 12, "--ignore-eos"]
END = 2


def set_defaults(folder, **settings):
    (folder / "generation_config.json").write_text(json.dumps(settings))


def recite(folder, text):
    """Makes the model answer the raw prompt "#" with `text`, byte by byte, and then END.

    No byte may occur twice. Returns the reply's ids.
    """
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = [token for character in "#" + text for token in tokenizer.encode(character)] + [END]
    assert len(set(ids)) == len(ids)
    with edited_tensors(folder) as tensors:
        for name, tensor in tensors.items():
            if "o_proj" in name or "down_proj" in name or "lm_head" in name:
                tensor.zero_()
        tensors["model.norm.weight"].fill_(1)
        tensors["model.embed_tokens.weight"][ids] = torch.eye(64)[: len(ids)]
        tensors["lm_head.weight"][ids[1:]] = torch.eye(64)[: len(ids) - 1]
    return ids[1:]


def test_json_and_stream_agree(lathe, chat_model):
    reply = lathe.json("run", chat_model, "Hello", *FREE)
    tokenizer = transformers.AutoTokenizer.from_pretrained(chat_model)
    assert len(reply["tokens"]) == 12
    assert reply["finish_reason"] == "length"
    assert reply["text"] == tokenizer.decode(reply["tokens"], skip_special_tokens=True)
    assert set(reply["timings"]) == {"compile_s", "load_s", "prefill_tok_s", "decode_tok_s"}
    assert all(value > 0 for value in reply["timings"].values())
    streamed = lathe("run", chat_model, "Hello", *FREE, stdin=b"")
    assert streamed.stdout.decode() == reply["text"] + "\n"
    assert b"12 generated" in streamed.stderr


def test_a_reply_of_one_token_has_no_decode_rate(lathe, chat_model):
    timings = lathe.json("run", chat_model, "Hello", "-n", 1)["timings"]
    assert timings["decode_tok_s"] is None and timings["prefill_tok_s"] > 0
    assert lathe("run", chat_model, "Hello", "-n", 1).stderr.endswith(" 1 generated\n")


@pytest.mark.parametrize("penalty", [1.0, 1.8])
def test_greedy_tokens_equal_the_reference(lathe, chat_model, penalty):
    prompt = [5, 6, 7, 8]
    expected = reference.load_model(chat_model).generate(
        torch.tensor([prompt]), max_new_tokens=40, do_sample=False, repetition_penalty=penalty
    )
    options = ["--tokens", "5,6,7,8", "-n", 40, "--temp", 0, "--repeat-penalty", penalty, "-O0"]
    assert prompt + lathe.json("run", chat_model, *options)["tokens"] == expected[0].tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_every_source_of_the_prompt_is_alike(lathe, chat_model, tmp_path, encoding):
    prompt = "[-é 😀,\n] "
    content = ("\ufeff" * ("16" in encoding) + prompt).encode(encoding)
    (tmp_path / "prompt").write_bytes(content)
    replies = [
        lathe.json("run", chat_model, prompt, *FREE),
        lathe.json("run", chat_model, "-p", prompt, *FREE),
        lathe.json("run", chat_model, "-f", tmp_path / "prompt", *FREE),
        lathe.json("run", chat_model, *FREE, stdin=content),
    ]
    assert len({(reply["prompt_tokens"], *reply["tokens"]) for reply in replies}) == 1


@pytest.mark.parametrize(
    "content", [b"", b"caf\xe9", b"\xff\xfea", b"\xff\xfe\x00\xd8a\x00", "a".encode("utf-32")]
)
def test_unreadable_prompts_name_their_file(lathe, chat_model, tmp_path, content):
    (tmp_path / "prompt.txt").write_bytes(content)
    assert "prompt.txt" in lathe.error("run", chat_model, "-f", tmp_path / "prompt.txt")


def test_the_template_applies_unless_raw(lathe, chat_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(chat_model)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    rendered = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    chat = lathe.json("run", chat_model, "Hi", "--system", "Be brief.", *FREE)
    raw = lathe.json("run", chat_model, rendered, "--raw", *FREE)
    assert chat["prompt_tokens"] == raw["prompt_tokens"] == len(tokenizer.encode(rendered))
    assert chat["tokens"] == raw["tokens"]


def test_own_template_and_control_tokens(lathe, chat_model, tmp_path):
    (tmp_path / "t.jinja").write_text("{{ messages[0].content }}")
    command = ["run", chat_model, "<|im_end|>", "-n", 1, "--chat-template", tmp_path / "t.jinja"]
    assert lathe.json(*command)["prompt_tokens"] > 1
    assert lathe.json(*command, "--control-tokens")["prompt_tokens"] == 1


@pytest.mark.parametrize("switch", ["enable_thinking", "thinking"])
def test_thinking_switches_reach_the_template(lathe, chat_model, tmp_path, switch):
    template = tmp_path / "t.jinja"
    template.write_text(f"{{{{ {switch} }}}} {{{{ reasoning_effort }}}}")
    request = '{"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": "high"}'
    command = ["tokenize", chat_model, request, "--chat", "--chat-template", template]
    assert lathe.json(*command)["prompt"] == " high"
    assert lathe.json(*command, "--thinking", "on")["prompt"] == "True high"
    options = ["--thinking", "off", "--reasoning-effort", "low"]
    assert lathe.json(*command, *options)["prompt"] == "False low"


def test_what_the_model_cannot_take_is_refused_by_name(lathe, chat_model):
    assert "no thinking switch" in lathe.error("run", chat_model, "Hi", "--thinking", "off")
    assert "no reasoning effort" in lathe.error(
        "run", chat_model, "Hi", "--reasoning-effort", "low"
    )
    assert "image input" in lathe.error("run", chat_model, "Hi", "--image", "a.png", status=2)


def test_a_model_without_a_template_says_that_it_runs_raw(lathe, editable_model):
    (editable_model / "chat_template.jinja").unlink()
    assert "no chat template" in lathe("run", editable_model, "Hi", "-n", 1).stderr
    assert "--strict" in lathe.error("run", editable_model, "Hi", "--strict")
    assert "template" in lathe.error("run", editable_model, "Hi", "--system", "Be brief.")
    lathe("run", editable_model, "Hi", "-n", 1, "--raw", "--strict")


def test_a_model_without_a_tokenizer_prints_ids(lathe, bare_model):
    tokens = lathe.json("run", bare_model, "--tokens", "1,2", *FREE)["tokens"]
    assert lathe("run", bare_model, "--tokens", "1,2", *FREE).stdout.strip().split(",") == [
        str(token) for token in tokens
    ]
    assert "--tokens" in lathe.error("run", bare_model, "Hi")


def test_the_seed_alone_decides_a_sampled_reply(lathe, chat_model):
    def tokens(*options):
        return lathe.json("run", chat_model, "Hi", "--temp", 1, *FREE, *options)["tokens"]

    assert tokens("--seed", 1, "-t", 1) == tokens("--seed", 1, "-t", 3, "--chunk", "off")
    assert tokens("--seed", 1) != tokens("--seed", 2)
    unseeded = lathe.json("run", chat_model, "Hi", "--temp", 1, *FREE)
    assert tokens() != unseeded["tokens"] == tokens("--seed", unseeded["seed"])
    for narrowest in (["--top-k", 1], ["--top-p", 0], ["--min-p", 1]):
        assert tokens(*narrowest) == tokens("--temp", 0)


def test_the_models_sampling_defaults_apply_until_overridden(lathe, chat_model, editable_model):
    def tokens(model, *options):
        return lathe.json("run", model, "Hi", "--seed", 3, *FREE, *options)["tokens"]

    set_defaults(editable_model, do_sample=True, temperature=1.5, top_k=20, top_p=0.8)
    spelled = tokens(chat_model, "--temp", 1.5, "--top-k", 20, "--top-p", 0.8)
    assert tokens(editable_model) == spelled != tokens(chat_model)
    assert tokens(editable_model, "--temp", 0) == tokens(chat_model)
    set_defaults(editable_model, suppress_tokens=tokens(chat_model))
    assert not set(tokens(editable_model)) & set(tokens(chat_model))


def test_characters_stream_whole(lathe, editable_model):
    ids = recite(editable_model, "a😀é")
    reply = lathe.json("run", editable_model, "#", "--raw")
    assert (reply["text"], reply["tokens"], reply["finish_reason"]) == ("a😀é", ids, "stop")
    assert lathe("run", editable_model, "#", "--raw").stdout == "a😀é\n"
    assert lathe("run", editable_model, "#", "--raw", "-n", 3).stdout == "a\ufffd\n"


@pytest.mark.parametrize(
    ("options", "text", "reason"),
    [
        (["--stop", "éc"], "ab", "stop"),
        (["--stop", "cd", "--stop", "bé"], "a", "stop"),
        (["--stop", "dx"], "abécd", "stop"),
        (["--stop", "bx", "-n", 2], "ab", "length"),
        (["--stop", "b", "-n", 2], "a", "stop"),
        (["-n", 0], "", "length"),
    ],
)
def test_stop_strings(lathe, editable_model, options, text, reason):
    recite(editable_model, "abécd")
    reply = lathe.json("run", editable_model, "#", "--raw", *options)
    assert (reply["text"], reply["finish_reason"]) == (text, reason)
    assert lathe("run", editable_model, "#", "--raw", *options).stdout == text + "\n"


@pytest.mark.parametrize("file", ["config.json", "generation_config.json", "tokenizer_config.json"])
def test_any_declared_end_id_finishes_the_reply(lathe, editable_model, tmp_path, file):
    ids = recite(editable_model, "abcd")
    end = {"eos_token": "c"} if "tokenizer" in file else {"eos_token_id": [0, ids[2]]}
    path = editable_model / file
    path.write_text(json.dumps(json.loads(path.read_text()) | end))
    lathe("compile", editable_model, "-o", tmp_path / "model.lathe")
    for model in (editable_model, tmp_path / "model.lathe"):
        reply = lathe.json("run", model, "#", "--raw")
        assert (reply["text"], reply["tokens"], reply["finish_reason"]) == ("ab", ids[:3], "stop")
    past = lathe.json("run", editable_model, "#", "--raw", "--ignore-eos", "-n", 6)
    assert (past["tokens"][:5], past["finish_reason"]) == (ids, "length")


def test_a_gguf_ends_at_its_end_id(lathe, editable_model, tmp_path):
    ids = recite(editable_model, "abcd")
    gguf = write_gguf(editable_model, tmp_path / "model.gguf")
    reply = lathe.json("run", gguf, "--tokens", ids[0])
    assert (reply["text"], reply["finish_reason"]) == ("bcd", "stop")


@pytest.mark.parametrize("temperature", [0, 5])
def test_ids_without_a_token_are_never_chosen(lathe, tmp_path, temperature):
    model = tiny_checkpoint(tmp_path, tokenizer=270)
    with edited_tensors(model) as tensors:
        tensors["lm_head.weight"][270:] *= 100
    reply = lathe.json("run", model, "Hi", "-n", 100, "--ignore-eos", "--temp", temperature)
    assert max(reply["tokens"]) < 270


def test_the_context_bounds_prompt_and_reply(lathe, chat_model):
    def command(count):
        return ["run", chat_model, "--tokens", ",".join(["7"] * count), "-c", 23, "--ignore-eos"]

    failed = lathe(*command(37), status=1)
    assert "37 tokens" in failed.stderr and "23" in failed.stderr and failed.stdout == ""
    for count in (19, 23):
        reply = lathe.json(*command(count))
        assert (len(reply["tokens"]), reply["finish_reason"]) == (23 - count, "length")
    assert "context" in lathe(*command(19), stdin=b"").stderr.decode()


def test_logits_that_are_not_numbers_fail_the_run(lathe, editable_model):
    with edited_tensors(editable_model) as tensors:
        tensors["lm_head.weight"][9, 0] = float("nan")
    assert "NaN" in lathe.error("run", editable_model, "Hi")


def test_the_example_streams_and_batches(bin_dir, smollm2):
    command = [bin_dir / "example-generate", smollm2, "What is the capital of Italy?"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    answer, batch = output.rsplit("\n\n", 1)
    assert "Rome" in answer
    assert batch == "The capital of France is Paris\nOne, two, three, four, five\n"
