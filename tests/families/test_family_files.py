"""Each family's other forms: GGUF, which llama.cpp must read too, multimodal wrappers, and IR."""

import re
import shutil

import gguf
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.families.subjects import HALVES, assert_within_1e4, each
from tests.families.table import FAMILIES, QUANTIZED, VARIANTS
from tests.gpu.gpus import assert_phases_as_close
from tests.helpers import llama_cpp, reference
from tests.helpers.cli import Lathe
from tests.helpers.dumps import unlabelled
from tests.helpers.gguf_files import write_gguf

INDEXED = ["deepseek_v32", "glm5", "glm52"]


@each(FAMILIES)
def test_gguf_gives_the_same_logits(lathe, case):
    assert_within_1e4(case.run(lathe, "-O0", path=case.f32_gguf), case.exact)


@each(FAMILIES, VARIANTS)
def test_the_config_alone_gives_the_same_graph(lathe, case):
    alone = lathe("inspect", case.path / "config.json", "--stage", "import").stdout
    assert alone == lathe("inspect", case.path, "--stage", "import").stdout


def assert_llama_cpp_agrees(library, case, path, count=None):
    """It keeps an f16 cache, and rounds queries, probabilities and GELU to f16."""
    tokens = case.tokens(count)
    exact, simulated = case.exact[:count], HALVES.logits(case, tokens, len(tokens))
    actual = llama_cpp.logits_in_a_process(library, path, tokens)
    assert_phases_as_close(actual, exact, simulated, len(tokens) // 2)


@each([name for name in FAMILIES if name not in (*INDEXED, "gpt_oss")])
def test_llama_cpp_agrees(case):
    assert_llama_cpp_agrees(llama_cpp.LIBRARY, case, case.f32_gguf)


def test_llama_cpp_agrees_on_gpt_oss_but_for_rounding_the_range_of_yarn(cases):
    assert_llama_cpp_agrees(llama_cpp.LIBRARY, cases["gpt_oss_rounded"], cases["gpt_oss"].f32_gguf)


@each(["glm5", "glm52"])
def test_llama_cpp_agrees_up_to_the_top_k(lathe, case, tmp_path):
    """This version loads an indexer for every layer, and runs none. Some files have such spares."""
    stored = {t.name: t.data for t in gguf.GGUFReader(case.f32_gguf).tensors}
    copies = {n.replace("blk.0", "blk.1"): v for n, v in stored.items() if "blk.0.indexer" in n}
    spares = [(name, values) for name, values in copies.items() if name not in stored]
    path = write_gguf(case.path, tmp_path / "model.gguf", extra=spares)
    assert_llama_cpp_agrees(llama_cpp.LIBRARY, case, path, case.model.config.index_topk)
    assert_within_1e4(case.run(lathe, "-O0", path=path), case.exact)


@pytest.mark.newer_llama_cpp
@each(INDEXED)
def test_a_newer_llama_cpp_agrees_past_the_top_k(case, pytestconfig):
    library = pytestconfig.getoption("llama_cpp")
    assert library, "pass --llama-cpp=path/to/libllama.so"
    assert_llama_cpp_agrees(library, case, case.f32_gguf)


@each([name for name, family in VARIANTS.items() if family.wrapper])
def test_a_multimodal_model_names_what_it_skips(lathe, case, tmp_path):
    result = lathe("logits", case.path, "--tokens", "5,6", "-o", tmp_path / "logits.npy")
    [notice] = [line for line in result.stderr.splitlines() if "skipped" in line]
    others = [n for n in reference.weights(case.model) if "language_model" not in n]
    assert f"skipped {len(set(others) - {'lm_head.weight'})} vision" in notice


@each(FAMILIES)
def test_no_tensor_may_be_missing_or_left_over(lathe, case, tmp_path):
    tensors = load_file(case.path / "model.safetensors")
    shutil.copy(case.path / "config.json", tmp_path)

    def refusal(tensors):
        save_file(tensors, tmp_path / "model.safetensors")
        result = lathe("inspect", tmp_path, "--stage", "import", status=None)
        return result.stderr if result.returncode == 1 else ""

    stray = next(name for name in tensors if ".1." in name).replace(".1.", ".9.", 1)
    assert stray in refusal(tensors | {stray: torch.ones(64)})
    one_of_each_kind = {re.sub(r"\.\d+\.", ".", name): name for name in tensors}.values()
    messages = {
        gone: refusal({name: tensor for name, tensor in tensors.items() if name != gone})
        for gone in one_of_each_kind
    }
    assert not {gone: text for gone, text in messages.items() if not re.search(r"\w\.\w", text)}


@each(FAMILIES, QUANTIZED)
def test_every_dump_parses_and_prints_the_same(lathe, bin_dir, case, tmp_path):
    dumps = lathe.json("inspect", case.path, "--dump-dir", tmp_path)["dumps"]
    texts = {path.read_text().rstrip("\n") for path in tmp_path.glob("*.mlir")}
    assert dumps >= len(texts) > 5
    for text in texts:
        assert not unlabelled(text)
        assert not re.search(r"%(arg)?\d", text)
    printed = Lathe(bin_dir / "lathe-opt")("--split-input-file", stdin="\n// -----\n".join(texts))
    assert {text.strip("\n") for text in printed.stdout.split("// -----")} == texts
