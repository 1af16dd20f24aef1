"""inspect, explain, bench, logits, tokenize and cache."""

import json
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers

from tests.helpers.checkpoints import TINY_CONFIG, edited_tensors, random_tokens, tiny_checkpoint

VOCABULARY = TINY_CONFIG["vocab_size"]
KV_VALUES_PER_POSITION = 2 * 2 * 2 * 16  # Keys and values, layers, heads, head size.
LAYER_WEIGHTS = 2 * 64 * (64 + 32 + 32 + 64 + 3 * 96)
HEAD_WEIGHTS = 64 * VOCABULARY


def test_inspect_summarizes_checkpoints_and_artifacts(lathe, chat_model, chat_artifact):
    summary = lathe.json("inspect", chat_model)
    assert (summary["family"], summary["layers"], summary["tensors"]) == ("llama", 2, {"f32": 21})
    compiled = lathe.json("inspect", chat_artifact)
    assert (summary["container"], compiled["container"]) == ("safetensors", "artifact")
    for key in ("vocabulary", "target", "precision", "kernels", "weight_bytes"):
        assert compiled[key] == summary[key]
    assert "21 f32" in lathe("inspect", chat_model).stdout
    assert "original model" in lathe.error("inspect", chat_artifact, "--stage", "asm")


@pytest.mark.parametrize(
    ("stage", "mark"),
    [
        ("import", "graph."),
        ("graph", "graph."),
        ("kernel", "kernel."),
        ("plan", "plan."),
        ("llvm", "define "),
        ("asm", "zmm"),
    ],
)
def test_inspect_prints_every_stage_for_any_target(lathe, bare_model, stage, mark):
    text = lathe("inspect", bare_model, "--stage", stage, "--target", "x86-64-v4-vnni").stdout
    assert mark in text


def test_inspect_dumps_the_ir_after_every_pass(lathe, bare_model, tmp_path):
    folder = tmp_path / "new" / "dumps"
    result = lathe.json("inspect", bare_model, "--dump-dir", folder, "--stage", "import")
    dumps = sorted(folder.iterdir())
    assert len(dumps) == result["dumps"] > 5
    assert dumps[0].read_text() == result["text"]
    assert "--dump-dir" in lathe.error("inspect", bare_model, "--dump-dir", dumps[0])


def test_explain(lathe, bare_model):
    options = ["explain", bare_model, "-c", 128, "--quantize", "q4_0", "--device", "cpu"]
    result = lathe.json(*options)
    assert [result[key] for key in ("device", "prefill_device", "precision")] == [
        "cpu",
        "cpu",
        "q4_0",
    ]
    memory = result["memory"]
    assert memory["kv_bytes"] == 128 * KV_VALUES_PER_POSITION * 2
    assert memory.pop("total_bytes") == sum(memory.values())
    text = lathe(*options).stdout
    assert {"device", "threads", "context"} <= {d["what"] for d in result["decisions"]}
    for decision in result["decisions"]:
        assert set(decision) == {"what", "choice", "why"}
        assert all(part and part in text for part in decision.values())


@pytest.mark.parametrize(("options", "value_bytes"), [([], 2), (["-O0"], 4)])
def test_a_ring_stops_growing(lathe, tmp_path, options, value_bytes):
    model = tiny_checkpoint(
        tmp_path, family="mistral", sliding_window=65, max_position_embeddings=4096
    )
    position = KV_VALUES_PER_POSITION * value_bytes
    for context in (512, 4096):
        memory = lathe.json("explain", model, "-c", context, "--chunk", 64, *options)["memory"]
        # A window lies in two pages, and in three with a chunk.
        assert memory["kv_bytes"] == memory["ring_bytes"] == (2 + 3) * 64 * position
        assert (memory["snapshot_bytes"], memory["state_bytes"]) == (2 * 64 * position, 0)
    if not options:
        result = lathe.json("bench", model, "-d", 300, "-p", 0, "-n", 100, "-r", 2, "-t", 1)
        assert result["bytes_per_token"] == 4 * (LAYER_WEIGHTS + HEAD_WEIGHTS) + 65 * position


def test_a_fallback_is_a_notice_or_with_strict_an_error(lathe, bare_model, tmp_path):
    model = tiny_checkpoint(tmp_path / "model", intermediate_size=80)  # No whole blocks of 32.
    command = ["compile", model, "-o", tmp_path / "out", "--quantize", "q8_0"]
    assert "--strict" in lathe.error(*command, env={"LATHE_STRICT": "yes"})
    assert not (tmp_path / "out").exists()
    assert "stay as stored" in lathe(*command).stderr  # This time from the cache.
    assert "--strict" in lathe.error("inspect", model, "--stage=graph", *command[-2:], "--strict")
    lathe("explain", bare_model, "--quantize", "q8_0", "--strict")


def test_bench_states_speed_against_ceilings(lathe, bare_model):
    result = lathe.json("bench", bare_model, "-p", 32, "-n", 7, "-d", 60, "-r", 2, "-t", 1)
    last_row_only = HEAD_WEIGHTS + 64 * (64 + 3 * 96)  # All that follows the last attention.
    every_row = LAYER_WEIGHTS + HEAD_WEIGHTS - last_row_only
    assert result["ops_per_token"] == 2 * (every_row + last_row_only / 32)
    kv_bytes = KV_VALUES_PER_POSITION * 2
    assert result["bytes_per_token"] == 4 * (LAYER_WEIGHTS + HEAD_WEIGHTS) + 64 * kv_bytes
    assert result["kv_bytes"] == 92 * kv_bytes
    for share, rate, work, ceiling in [
        ("compute_share", "prefill_tok_s", "ops_per_token", "dot_peak_ops_s"),
        ("bandwidth_share", "decode_tok_s", "bytes_per_token", "read_bandwidth_bytes_s"),
    ]:
        assert 0 < result[share] <= 1
        assert result[share] == pytest.approx(result[rate] * result[work] / result[ceiling])
    assert result["compile_s"] > 0 and result["load_s"] > 0
    assert 1 << 20 < result["peak_rss_bytes"] < 512 << 20  # The size of the bandwidth buffer.


def test_bench_skips_a_half_and_checks_the_context(lathe, lathe_run, chat_artifact):
    result = lathe_run.json("bench", chat_artifact, "-p", 4, "-n", 0, "-t", 1)
    assert result["decode_tok_s"] is result["bandwidth_share"] is None
    assert result["prefill_tok_s"] > 0
    table = lathe("bench", chat_artifact, "-p", 0, "-n", 4).stdout
    assert "GB/s" in table and "prefill" not in table
    assert "1512 tokens" in lathe.error("bench", chat_artifact, "-d", 1000)


def test_logits_take_ids_in_every_spelling(lathe, bare_model, tmp_path):
    expected = lathe.logits(bare_model, [1, 20, 3])
    assert expected.shape == (3, VOCABULARY)
    output, ids = tmp_path / "out.npy", tmp_path / "ids"
    for spelling in ["1,20,3", "[1, 20, 3]\n", "1 20\r\n3\n"]:
        ids.write_text(spelling)
        for tokens in (spelling, f"@{ids}"):
            result = lathe.json("logits", bare_model, "--tokens", tokens, "-o", output)
            assert result == {"output": str(output), "rows": 3, "vocabulary": VOCABULARY}
            assert np.array_equal(np.load(output), expected)
    for prompt in (0, 2, 3):
        actual = lathe.logits(bare_model, [1, 20, 3], "--prompt-tokens", prompt)
        assert np.array_equal(actual, expected)


def test_logits_need_no_working_tokenizer(lathe, bare_model, editable_model):
    (editable_model / "tokenizer.json").write_text("{")
    assert np.array_equal(lathe.logits(editable_model, [4]), lathe.logits(bare_model, [4]))
    assert "tokenizer.json" in lathe.error("run", editable_model, "Hi")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--tokens", f"1,2,{VOCABULARY}", "--prompt-tokens", 1], "vocabulary"),
        (["--tokens", "1,2,3", "-c", 2], "3 tokens"),
        (["--tokens", "1,2,3", "--prompt-tokens", 4], "--prompt-tokens"),
        (["--tokens", "1,2,9", "--prompt-tokens", 1], "NaN"),
    ],
)
def test_failed_logits_leave_the_old_file(lathe, editable_model, tmp_path, options, cause):
    with edited_tensors(editable_model) as tensors:
        tensors["model.embed_tokens.weight"][9] = float("nan")
    output = tmp_path / "out.npy"
    output.write_text("old")
    assert cause in lathe.error("logits", editable_model, "-o", output, *options)
    assert output.read_text() == "old"
    assert set(tmp_path.iterdir()) == {editable_model, output}


@pytest.mark.parametrize("command", [["compile"], ["logits", "--tokens", str(random_tokens(99))]])
def test_running_out_of_room_leaves_no_output(lathe, chat_model, tmp_path, command):
    result = subprocess.run(
        [lathe.program, *command, chat_model, "-o", tmp_path / "out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert f"cannot write {tmp_path / 'out'}" in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", [["compile"], ["logits", "--tokens", "1"]])
@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "chat_template.jinja"])
def test_the_output_never_replaces_the_model(lathe, editable_model, tmp_path, command, name):
    file, link = editable_model / name, tmp_path / "link"
    link.symlink_to(file)
    before = file.read_bytes()
    assert "model's files" in lathe.error(*command, editable_model, "-o", link)
    assert "model's files" in lathe.error(
        *command, "model.safetensors", "-o", name, cwd=editable_model
    )
    assert file.read_bytes() == before


def test_the_output_never_replaces_the_tokens(lathe, bare_model, tmp_path):
    ids = tmp_path / "ids"
    ids.write_text("1")
    lathe.error("logits", bare_model, "--tokens", f"@{ids}", "-o", ids)
    assert ids.read_text() == "1"


def test_tokenize_needs_no_weights(lathe, editable_model, chat_artifact, tmp_path):
    (editable_model / "model.safetensors").unlink()
    text = "Tokens, 42 of thém.<|im_end|>\n"
    (tmp_path / "text").write_text(text)
    expected = transformers.AutoTokenizer.from_pretrained(editable_model).encode(text)
    result = lathe("tokenize", editable_model, "-f", tmp_path / "text")
    assert (json.loads(result.stdout), result.stderr) == (expected, "")
    assert lathe.json("tokenize", chat_artifact, text) == {"tokens": expected}


def test_tokenize_renders_chats(lathe, chat_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(chat_model)
    messages = [{"role": "user", "content": "a<|im_end|>"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    command = ["tokenize", chat_model, "--chat", "-p", json.dumps({"messages": messages})]
    assert lathe(*command, "--show-prompt").stdout == prompt
    assert json.loads(lathe(*command).stdout).count(2) == 1
    spelled = lathe.json(*command, env={"LATHE_CONTROL_TOKENS": "1"})
    assert spelled == {"tokens": tokenizer.encode(prompt), "prompt": prompt}
    assert "stdin" in lathe.error("tokenize", chat_model, "--chat", stdin="{")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LATHE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compiles(lathe, model, *options):
    return "compiling" in lathe("run", model, "--tokens", 1, "-n", 1, "--json", *options).stderr


def test_the_cache_is_keyed_by_code_and_not_by_weights(lathe, bare_model, editable_model, cache):
    assert lathe.json("cache", "list") == {"folder": str(cache), "bytes": 0, "entries": []}
    assert compiles(lathe, bare_model)
    with edited_tensors(editable_model) as tensors:
        tensors["lm_head.weight"] *= 2
    assert not compiles(lathe, editable_model, "-t", 3, "-c", 50, "--chunk", 5)
    assert compiles(lathe, bare_model, "--quantize", "q8_0")
    assert [entry["precision"] for entry in lathe.json("cache", "list")["entries"]] == [
        "q8_0",
        "f32",
    ]
    assert len(lathe("cache", "list").stdout.splitlines()) == 2
    (cache / "notes.txt").write_text("not lathe's")
    assert lathe.json("cache", "clear")["removed"] == 2
    assert [path.name for path in cache.iterdir()] == ["notes.txt"]


@pytest.mark.usefixtures("cache")
def test_the_cache_tells_frequencies_apart_in_their_last_bits(lathe, tmp_path):
    """Heads of four have two frequencies. With both bases, seven digits make them 1 and 0.01."""
    for base in 10_000.0, 9_999.996:
        rope = {"rope_type": "default", "rope_theta": base}
        model = tiny_checkpoint(tmp_path / str(base), head_dim=4, rope_parameters=rope)
        assert compiles(lathe, model)


def test_a_damaged_cache_entry_is_rebuilt(lathe, bare_model, cache):
    expected = lathe.logits(bare_model, [1, 2])
    (entry,) = cache.iterdir()
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    for damaged in (content, content[:100]):
        entry.write_bytes(damaged)
        assert "unusable" in lathe("cache", "list").stdout
        assert np.array_equal(lathe.logits(bare_model, [1, 2]), expected)
        assert not compiles(lathe, bare_model)


def test_a_cache_that_cannot_be_written_is_only_a_notice(lathe, bare_model, cache):
    cache.write_text("A file in the folder's place stops even root.")
    assert "without the compile cache" in lathe("run", bare_model, "--tokens", 1, "-n", 1).stderr


def test_processes_share_the_cache(lathe, bare_model, cache):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: lathe.logits(bare_model, [1, 2]), range(3)))
    assert all(np.array_equal(result, results[0]) for result in results)
    assert len(list(cache.iterdir())) == 1
