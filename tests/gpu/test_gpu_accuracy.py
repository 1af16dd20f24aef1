"""Tiny models on every GPU back end, against transformers.

A new kernel costs lavapipe or the Metal shim half a second, so the rarer shapes run on CUDA alone.
"""

import numpy as np
import pytest
import torch

from tests.gpu.gpus import PROMPT, TOKENS, Gpu, Rounding, decided
from tests.helpers.checkpoints import edited_tensors, tiny_checkpoint
from tests.models.oracle import Subject, assert_same_bits
from tests.models.test_architectures import shape
from tests.models.test_extreme_values import scaled_checkpoint


def on(*names):
    return pytest.mark.parametrize("gpu", names, indirect=True)


@on("cuda", "turing", "vulkan", "metal")
def test_quantized_formats(gpu, quantized):
    gpu.check(quantized)
    result = gpu.json("explain", quantized.path, "--load", *gpu.options)
    assert result["device"] == result["prefill_device"] == gpu.device
    assert result["memory_by_device"]["cpu"]["weight_bytes"] == 0
    agreed, _, checked = decided(result, "evidence").split()[:3]
    assert int(agreed) == int(checked) >= 10


@on("vulkan", "metal")
def test_tables_and_codebooks(gpu, tmp_path):
    formats = {"attn_output": "iq2_xs", "ffn_down": "tq1_0", "output": "nvfp4"}
    sizes = {"hidden_size": 256, "intermediate_size": 256}
    folder = tiny_checkpoint(tmp_path / "model", num_hidden_layers=1, **sizes)
    gpu.check(Subject.gguf(folder, lambda name: formats.get(name.split(".")[-2], "iq4_nl")))


def test_float_formats(gpu, floats):
    gpu.check(floats)


def test_a_float_neighbour_leaves_quantized_weights_their_integer_products(lathe, floats):
    code = lathe("inspect", floats.path, "--target", "vulkan:dot", "--stage", "simt").stdout
    stages = [part for part in code.split("simt.kernel @") if "q8_0" in part.partition(" ")[0]]
    assert sum("simt.dot" in stage for stage in stages) == 2  # Prefill's and decode's.


def test_plain_kernels(gpu, quantized):
    gpu.check(quantized, "-O0", prompt=3, count=5, rounding=Rounding(plain=True))


def test_plain_kernels_of_floats_past_a_page(cuda, floats):
    cuda.check(floats, "-O0", rounding=Rounding(plain=True))


def test_a_gpu_with_no_dot_product_and_subgroups_of_four(vulkan, small):
    basic = {"STAND_IN_VULKAN_FAULT": "hide:VK_KHR_shader_integer_dot_product"}
    gpu = Gpu(vulkan.program, "vulkan", env=vulkan.env | basic | {"LP_NATIVE_VECTOR_WIDTH": 128})
    assert gpu.json("explain", small.path, *gpu.options)["target"] == "vulkan"
    gpu.check(small)


@pytest.mark.parametrize("kind", ["q8_0", "q4_0", "q5_0", "q4_k", "q5_k", "q6_k"])
def test_integer_dot_products_are_exact(cuda, tmp_path, kind):
    """The head sees activations that int8 holds exactly, so one wrong bit shows."""
    folder = tiny_checkpoint(
        tmp_path / "model", num_hidden_layers=1, hidden_size=256, vocab_size=67, head_dim=8
    )
    with edited_tensors(folder) as tensors:
        tensors["model.embed_tokens.weight"].mul_(1000).round_().clamp_(-127, 127)[:, ::16] = 127
        tensors["model.norm.weight"] = 2.0 ** (torch.arange(256) // 32 % 3)
        tensors["model.layers.0.self_attn.o_proj.weight"].zero_()
        tensors["model.layers.0.mlp.down_proj.weight"].zero_()
    subject = Subject.gguf(folder, lambda name: kind if name == "output.weight" else "f32")
    cuda.check(
        subject, "--prefill-mode=device-f32", prompt=1, count=8, rounding=Rounding(plain=True)
    )


@pytest.mark.parametrize(
    ("kind", "config"),
    [("f16", shape(51, 75, 3, 3, 24, 97)), ("q4_0", shape(96, 160, 8, 1, 80, 263))],
    ids=["head-24-group-1", "head-80-group-8"],
)
def test_sizes_that_fill_no_tile(cuda, tmp_path, kind, config):
    folder = tiny_checkpoint(tmp_path / "model", num_hidden_layers=1, **config)
    cuda.check(Subject.gguf(folder, kind))


@pytest.mark.parametrize("size", [328, 512])
def test_the_longest_heads(cuda, tmp_path, size):
    folder = tiny_checkpoint(tmp_path, num_hidden_layers=1, **shape(64, 32, 8, 1, size, 29))
    cuda.check(Subject.safetensors(folder))


@on("cuda", "vulkan")
def test_sliding_window_and_rope_by_halves(gpu, tmp_path):
    config = shape(40, 33, 3, 1, 128, 29) | {"sliding_window": 50, "num_hidden_layers": 1}
    gpu.check(Subject.safetensors(tiny_checkpoint(tmp_path, **config)), prompt=131, count=134)


@pytest.mark.parametrize("window", [None, 2100])
def test_more_pages_than_decode_has_parts(cuda, tmp_path, window):
    config = shape(16, 16, 1, 1, 8, 17) | {"sliding_window": window, "num_hidden_layers": 1}
    folder = tiny_checkpoint(tmp_path, max_position_embeddings=4096, **config)
    cuda.check(Subject.safetensors(folder), prompt=2200, count=2232)


def test_an_f32_cache_leaves_only_f32_rounding(cuda, tmp_path):
    subject = Subject.safetensors(tiny_checkpoint(tmp_path))
    cuda.check(subject, "--kv=f32", rounding=Rounding(matrix=True, f32_cache=True))
    cuda.check(subject, "--kv=f32", "--prefill-mode=device-f32", rounding=Rounding(plain=True))


def test_chunks_change_no_bit_of_floats_in_a_window(cuda, tmp_path):
    subject = Subject.safetensors(tiny_checkpoint(tmp_path, family="mistral", sliding_window=70))
    whole, chunked = (
        cuda.rows(subject.path, subject.tokens(203), "--chunk", rows, prompt=200)
        for rows in (512, 37)
    )
    assert_same_bits(chunked, whole)


def test_a_kernel_that_the_gpu_cannot_run_goes_to_the_cpu(cuda, tmp_path):
    subject = Subject.safetensors(tiny_checkpoint(tmp_path, **shape(18, 7, 3, 3, 6, 5)))
    assert "--strict" in cuda.error("explain", subject.path, *cuda.options)
    tokens = subject.tokens(TOKENS)
    actual = cuda.logits(subject.path, tokens, "--prompt-tokens", PROMPT)
    Rounding(matrix=True).check(subject, tokens, actual, PROMPT)


@on("cuda", "vulkan_matrix", "metal")
def test_both_forms_of_attention(gpu, small):
    tiled, matrix = (gpu.check(small, "--attention", form) for form in ("tiled", "matrix"))
    assert not np.array_equal(tiled, matrix)


def test_matrix_attention_needs_matrix_units(vulkan, small):
    assert "attention" in vulkan.error("explain", small.path, "--attention=matrix", *vulkan.options)


def test_activations_past_the_range_of_f16(cuda, tmp_path):
    folder = scaled_checkpoint(tmp_path / "model", "post_attention_layernorm", 4096)
    cuda.check(Subject.gguf(folder, "q4_0"), prompt=9, count=14)


def test_schedules_change_no_bit_within_a_phase(gpu, small, tmp_path):
    tokens = small.tokens(TOKENS)
    expected = gpu.rows(small.path, tokens)
    assert_same_bits(gpu.rows(small.path, tokens, "--chunk", 19, "-t", 1, "-c", TOKENS), expected)
    assert_same_bits(gpu.rows(small.path, tokens[:3], "--chunk", "off", prompt=3), expected[:3])
    gpu("compile", small.path, "-o", tmp_path / "model.lathe", *gpu.options)
    assert_same_bits(gpu.rows(tmp_path / "model.lathe", tokens), expected)


@pytest.fixture
def cpu(lathe):
    return Gpu(lathe.program)


@on("cpu", "cuda", "vulkan", "metal")
def test_the_fused_head_picks_the_largest_logit(gpu, quantized):
    prompt = quantized.tokens(3)
    run = "run", quantized.path, "--tokens", ",".join(map(str, prompt)), "-n", 6, "--temp", 0
    reply = gpu.json(*run, "--ignore-eos", "--head", "fused", *gpu.options)["tokens"]
    logits = gpu.rows(quantized.path, prompt + reply[:-1], prompt=3)
    assert reply == logits[2:].argmax(-1).tolist()


@on("cpu", "cuda")
def test_the_fused_head_takes_the_first_of_equals_and_no_token_without_text(gpu, tmp_path):
    """The rows come in equal fours, and most tokens are beyond the tokenizer's."""
    with edited_tensors(tiny_checkpoint(tmp_path, vocab_size=1200, tokenizer=260)) as tensors:
        tensors["lm_head.weight"] = tensors["lm_head.weight"][:600].repeat(2, 1)
        tensors["lm_head.weight"][1::2] = tensors["lm_head.weight"][::2]
    run = "run", tmp_path, "--tokens", "5,6", "-n", 16, "--temp", 0, "--ignore-eos", *gpu.options
    fused, logits = (gpu.json(*run, "--head", head)["tokens"] for head in ("fused", "logits"))
    assert fused == logits
    assert all(token % 2 == 0 and token < 260 for token in fused)


def test_a_decode_step_is_one_graph_launch_and_no_logits_leave_the_gpu(cuda, small, tmp_path):
    def calls(tokens, *options):
        log = tmp_path / "calls"
        log.write_text("")
        run = "run", small.path, "--tokens", "1,2", "-n", tokens, "--temp", 0, "--ignore-eos"
        cuda(*run, "--draft", "off", *cuda.options, *options, env={"STAND_IN_CUDA_LOG": log})
        return log.read_text().splitlines()

    calls(1)  # The checks launch kernels too, until their verdicts are cached.
    few, more = calls(3), calls(8)
    assert more.count("cuGraphLaunch") - few.count("cuGraphLaunch") == 5
    assert sum("Instantiate" in c for c in more) == sum("Instantiate" in c for c in few) > 0
    downloads = [int(call.split()[1]) for call in more if call.startswith("cuMemcpyDtoH")]
    assert downloads[-7:] == [4] * 7
