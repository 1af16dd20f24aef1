"""`lathe quantize`, `--quantize` and `--calibrate`, judged by gguf, llama.cpp and plain logits."""

import re
import resource
import subprocess

import gguf
import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from tests.families.subjects import save_family
from tests.families.table import FAMILIES
from tests.helpers import llama_cpp
from tests.helpers.checkpoints import edited_tensors, random_tokens, tiny_checkpoint
from tests.helpers.gguf_files import write_gguf
from tests.helpers.prose import manual

TYPES = "q8_0 q4_0 q4_1 q5_0 q5_1 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs".split()  # noqa: SIM905
BRIEFLY = "--calibration-tokens", 1024


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """K types hold its rows. As in a trained model, a few directions carry most of the signal, and
    one matrix matters far less than the rest."""
    folder = tmp_path_factory.mktemp("wide")
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
    tiny_checkpoint(folder, tokenizer=True, **sizes)
    with edited_tensors(folder) as tensors:
        table = tensors["model.embed_tokens.weight"]
        table += 30 * table[:, :16] @ tensors["lm_head.weight"][:16]
        tensors["model.layers.0.self_attn.o_proj.weight"] *= 0.02
    return write_gguf(folder, folder / "F16.gguf", "f16")


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """Its widths are 96 and 80."""
    folder = tmp_path_factory.mktemp("narrow")
    tiny_checkpoint(folder, hidden_size=96, intermediate_size=80, num_hidden_layers=1)
    return write_gguf(folder, folder / "F32.gguf")


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "manual.txt"
    path.write_text(manual()[:30_000], encoding="utf-8")
    return path


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def values_of(tensor):
    return gguf.quants.dequantize(tensor.data, tensor.tensor_type).astype(np.float32)


def keys_of(path):
    fields = gguf.GGUFReader(path).fields
    return {key: [part.tobytes() for part in field.parts] for key, field in fields.items()}


def mean_kl(reference, logits):
    p, q = (torch.tensor(x).double().log_softmax(-1) for x in (reference, logits))
    return (p.exp() * (p - q)).sum(-1).mean().item()


def other_tokens(model):
    tokenizer = Tokenizer.from_file(str(model.with_name("tokenizer.json")))
    return tokenizer.encode(manual()[200_000:202_000]).ids[:400]


@pytest.mark.parametrize("name", TYPES)
def test_each_type_is_no_worse_than_ggmls(lathe, model, tmp_path, name):
    lathe("quantize", model, "-o", tmp_path / "out", "--quantize", name.upper(), "--strict")
    before, after = tensors_of(model), tensors_of(tmp_path / "out")
    assert list(before) == list(after)
    kind, ours, theirs = gguf.GGMLQuantizationType[name.upper()], 0, 0
    for tensor, result in zip(before.values(), after.values(), strict=True):
        if len(tensor.shape) == 1:
            assert tensor.data.tobytes() == result.data.tobytes()
            continue
        assert (result.tensor_type, list(result.shape)) == (kind, list(tensor.shape))
        exact = values_of(tensor)
        peer = gguf.quants.dequantize(llama_cpp.quantize_matrix(exact, kind), kind)
        ours += np.square(values_of(result) - exact).sum() / exact.var()
        theirs += np.square(peer - exact).sum() / exact.var()
    assert ours <= theirs


def test_the_file_is_what_runs_in_lathe_and_in_llama_cpp(lathe, model, tmp_path):
    llama_cpp.run_tool("llama-gguf-split", "--split-max-tensors", 5, model, tmp_path / "part")
    part, output = sorted(tmp_path.glob("part-*"))[1], tmp_path / "out.gguf"
    result = lathe.json("quantize", part, "-o", output, "--quantize", "q6_k")
    assert result["bytes"] == output.stat().st_size
    assert result["formats"] == {
        n: t.tensor_type.name.lower() for n, t in tensors_of(output).items()
    }
    before, after = keys_of(model), keys_of(output)
    changed = {key for key in before | after if before.get(key) != after.get(key)}
    assert changed == {"GGUF.kv_count", "general.file_type", "general.quantization_version"}

    tokens = random_tokens(40)
    ours = lathe.logits(output, tokens)
    assert np.array_equal(ours, lathe.logits(model, tokens, "--quantize", "q6_k"))
    assert mean_kl(ours, llama_cpp.logits_in_a_process(llama_cpp.LIBRARY, output, tokens)) < 1e-3


@pytest.mark.parametrize("family", ["gpt2", "qwen35_moe"])
def test_fused_tensors_are_put_together_again(lathe, tmp_path, family):
    """Q4_0 rounds each block alone and as the gguf package does, so whole tensors must agree."""
    folder = save_family(FAMILIES[family], tmp_path / "model")
    original = write_gguf(folder, tmp_path / "original.gguf")
    lathe("quantize", original, "-o", tmp_path / "out", "--quantize", "q4_0", "--strict")
    before, after = tensors_of(original), tensors_of(tmp_path / "out")
    assert list(before) == list(after)
    for name, result in after.items():
        expected = gguf.quants.quantize(before[name].data, result.tensor_type)
        assert result.data.tobytes() == expected.tobytes(), name
        if re.search(r"(attn_q|attn_qkv|_exps)\.weight", name):
            assert result.tensor_type.name == "Q4_0"
        assert "ffn_gate_inp" not in name or result.tensor_type.name == "F32"


def test_calibration_halves_the_divergence_and_reports_it(lathe, model, text, tmp_path):
    """The embedding has no inputs to calibrate on, so it is small from the start."""
    tokens = other_tokens(model)
    model = write_gguf(model.parent, tmp_path / "in", lambda n: "q3_k" if "embd" in n else "f16")
    exact = lathe.logits(model, tokens)
    command = "quantize", model, "--quantize", "q3_k", "-o"
    lathe(*command, tmp_path / "plain")
    result = lathe.json(*command, tmp_path / "a", "--calibrate", text, *BRIEFLY, "-t", 1)
    plain, calibrated = (mean_kl(exact, lathe.logits(tmp_path / n, tokens)) for n in ("plain", "a"))
    assert calibrated < plain / 2
    assert result["kl_mean"] == pytest.approx(calibrated, rel=0.4)  # It is of other tokens.
    assert (result["calibration_tokens"], result["held_out_tokens"]) == (1024, 256)

    (tmp_path / "utf16").write_text(text.read_text(encoding="utf-8"), encoding="utf-16")
    said = lathe(*command, tmp_path / "b", "--calibrate", tmp_path / "utf16", *BRIEFLY, "-t", 3)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert said.stdout == ""
    assert re.search(r"calibrating: 100%.*MiB of weights.*KL \d.*kept out", said.stderr, re.S)


def test_a_budget_bounds_the_file_and_goes_where_it_matters(lathe, model, tmp_path):
    lathe("quantize", model, "-o", tmp_path / "even", "--quantize", "q4_k")
    size = (tmp_path / "even").stat().st_size
    options = "--quantize", f"{size}B", "--calibrate", "auto", *BRIEFLY
    result = lathe.json("quantize", model, "-o", tmp_path / "out", *options)
    assert 0.97 * size < (tmp_path / "out").stat().st_size <= size
    assert result["formats"]["blk.0.attn_output.weight"] == "q2_k"
    assert result["formats"]["token_embd.weight"] in ("q5_k", "q6_k", "q8_0")

    result = lathe.json("quantize", model, "-o", tmp_path / "out", "--quantize", "3.9bpw")
    tensors = tensors_of(tmp_path / "out").values()
    bits = 8 * sum(t.n_bytes for t in tensors) / sum(t.n_elements for t in tensors)
    assert 3.8 < bits <= 3.9
    assert result["bits_per_weight"] == pytest.approx(bits)
    assert "kl_mean" not in result


def test_a_budget_bounds_an_artifact(lathe, model, tmp_path):
    lathe("compile", model, "-o", tmp_path / "out.lathe", "--quantize", "0.5MiB")
    assert 0.9 * 2**19 < (tmp_path / "out.lathe").stat().st_size <= 2**19
    assert "--quantize 0.5MiB" in lathe("explain", tmp_path / "out.lathe").stdout


@pytest.mark.slow
def test_one_short_text_serves_all_variants_and_gives_no_kl(lathe, model, tmp_path):
    options = "--precision", "bf16,int4-sparse,int6-bridge", "--calibrate", "/dev/stdin"
    said = lathe("compile", model, "-o", tmp_path / "out", *options, stdin=manual()[:200]).stderr
    assert said.splitlines()[-1].count("KL not measured") == 2
    assert [v["kl"] for v in lathe.json("explain", tmp_path / "out")["variants"]] == [0, None, None]


def test_what_would_refuse_the_result_does_so_first(lathe, narrow, tmp_path):
    (tmp_path / "dump").write_text(lathe("inspect", narrow, "--stage", "import").stdout)
    for option, words in {
        "--disable-pass=quantize-weights": "drop one",
        "--ir=dump": "dump it again",
    }.items():
        said = lathe.error(
            "explain", narrow, "--quantize=q4_0", "--calibrate=auto", option, cwd=tmp_path
        )
        assert words in said
        assert "%" not in said


def test_an_output_beside_the_input_can_be_made_again(lathe, narrow, tmp_path):
    llama_cpp.run_tool("llama-gguf-split", "--split-max-tensors", 7, narrow, tmp_path / "part")
    first, second = sorted(tmp_path.iterdir())
    for _ in range(2):
        lathe("quantize", first, "--quantize", "q8_0", "-o", tmp_path / "small.gguf")
    assert "model's files" in lathe.error("quantize", first, "--quantize", "q8_0", "-o", second)


def test_a_weight_may_be_as_large_as_its_scale_allows(lathe, tmp_path):
    folder = tiny_checkpoint(tmp_path / "model", num_hidden_layers=1)
    with edited_tensors(folder) as tensors:
        tensors["model.layers.0.mlp.up_proj.weight"][1, 2] = 1e6  # Over 8 times the largest f16.
    original = write_gguf(folder, tmp_path / "original.gguf")
    lathe("quantize", original, "-o", tmp_path / "held", "--quantize", "q8_0")
    before, after = (tensors_of(p)["blk.0.ffn_up.weight"] for p in (original, tmp_path / "held"))
    assert after.data.tobytes() == gguf.quants.quantize(before.data, after.tensor_type).tobytes()
    said = lathe.error("compile", original, "-o", tmp_path / "out", "--quantize", "q4_0", "-O0")
    assert re.search("ffn_up.*q4_0 cannot hold", said)
    assert not (tmp_path / "out").exists()


def test_widths_that_a_type_cannot_hold(lathe, narrow, tmp_path):
    command = "quantize", narrow, "-o", tmp_path / "out", "--quantize", "q4_k"
    assert re.search("multiples of 256.*--strict", lathe.error(*command, "--strict"))
    assert "multiples of 64" in lathe.error(
        "explain", narrow, "--quantize", "int4-sparse", "--calibrate", "auto"
    )
    assert not any(tmp_path.iterdir())
    said = lathe(*command).stderr
    assert "8 matrices become q5_0" in said
    assert "1 matrices stay as stored" in said
    types = {name: t.tensor_type.name for name, t in tensors_of(tmp_path / "out").items()}
    assert (types["blk.0.ffn_up.weight"], types["blk.0.ffn_down.weight"]) == ("Q5_0", "F32")


def test_bad_requests_are_explained_and_leave_nothing(lathe, model, narrow, text, tmp_path):
    for name, content in {"empty": b"", "blank": b"\xef\xbb\xbf \r\n", "short": b"Hi"}.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "binary").write_bytes(bytes(range(256)))
    (tmp_path / "link").symlink_to(model)
    folder = tiny_checkpoint(tmp_path / "damaged", num_hidden_layers=1)
    with edited_tensors(folder) as tensors:
        tensors["model.layers.0.mlp.up_proj.weight"][1, 2] = np.nan
    damaged = write_gguf(folder, folder / "F32.gguf")
    lathe("quantize", model, "-o", tmp_path / "small", "--quantize", "q4_0")
    files, content = set(tmp_path.iterdir()), model.read_bytes()
    for source, options, status, words in [
        (model, "", 2, "--quantize is required"),
        (model, "--quantize q4_k_m", 2, "a budget such as"),
        (model, "--quantize 0bpw", 2, "a budget such as"),
        (model, "--quantize 1bpw", 1, "ask for at least"),
        (model, "--quantize int4-sparse", 1, "lathe compile"),
        (model, "--quantize q4_0 --calibrate empty", 1, "empty is empty"),
        (model, "--quantize q4_0 --calibrate blank", 1, "blank is empty"),
        (model, "--quantize q4_0 --calibrate short", 1, "short: it has only"),
        (model, "--quantize q4_0 --calibrate binary", 1, "UTF-8"),
        (model, "--quantize q4_0 --calibrate absent", 1, "cannot read absent"),
        (narrow, "--quantize q4_0 --calibrate short", 1, "no tokenizer"),
        (model, "--quantize q4_0 --calibration-tokens 9", 1, "without --calibrate"),
        (model.parent, "--quantize q4_0", 1, "not a GGUF file"),
        (damaged, "--quantize q4_0", 1, "blk.0.ffn_up.weight"),
        ("small", "--quantize q8_0", 1, "no larger than q8_0"),
    ]:
        command = "quantize", source, "-o", "out", *options.split()
        assert words in lathe.error(*command, status=status, cwd=tmp_path), options
    command = "quantize", model, "--quantize", "q4_0", "-o"
    assert "model's files" in lathe.error(*command, tmp_path / "link")
    assert "calibration text" in lathe.error(*command, text, "--calibrate", text)
    assert "--quantize" in lathe.error("explain", model, "--calibrate", "auto")
    full = subprocess.run(
        [lathe.program, *command, tmp_path / "out"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert full.returncode == 1
    assert "cannot write" in full.stderr
    assert set(tmp_path.iterdir()) == files
    assert model.read_bytes() == content


@pytest.mark.parametrize(
    "family",
    [
        pytest.param(name, marks=[] if name == "granite_moe" else [pytest.mark.slow])
        for name in FAMILIES
    ],
)
def test_every_family_gains_from_calibration(lathe, tmp_path, family):
    """With no tokenizer, and with random weights, whose inputs have little structure to use."""
    folder = save_family(FAMILIES[family], tmp_path / "model")
    tokens = random_tokens(250)
    exact = lathe.logits(folder, tokens)
    plain = lathe.logits(folder, tokens, "--quantize", "q4_0")
    calibrated = lathe.logits(folder, tokens, "--quantize", "q4_0", "--calibrate", "auto")
    assert mean_kl(exact, calibrated) < mean_kl(exact, plain)
