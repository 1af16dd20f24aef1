"""Folders in Hugging Face layout: their weights files and tensor names."""

import json
import os
import struct

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import save_file

from tests.frontends.model_files import (
    CONFIG,
    LFS_POINTER,
    first_values,
    matrix,
    write_folder,
    write_json,
)
from tests.helpers.checkpoints import tiny_checkpoint
from tests.helpers.gguf_files import write_gguf

EMBEDDING = "model.embed_tokens.weight"
INDEX = "model.safetensors.index.json"


def shapes(checkpoint):
    return {name: tensor["shape"] for name, tensor in checkpoint["tensors"].items()}


@pytest.mark.parametrize("tied", [False, True])
def test_both_containers_give_the_same_model(driver, tmp_path, tied):
    folder = tiny_checkpoint(
        tmp_path / "hf", tie_word_embeddings=tied, attention_bias=True, mlp_bias=True, head_dim=24
    )
    ours = driver.read("checkpoint", folder)
    theirs = driver.read("checkpoint", write_gguf(folder, tmp_path / "m.gguf"))
    assert (ours["container"], theirs["container"]) == ("safetensors", "GGUF")
    for kind in ["attention", "sliding"]:
        theirs["config"][kind]["rope"]["adjacent_pairs"] = False
    assert ours["config"] == theirs["config"]
    assert shapes(ours) == shapes(theirs)
    assert first_values(ours) == first_values(theirs)
    assert (ours["rope"]["adjacent_pairs"], theirs["rope"]["adjacent_pairs"]) == (False, True)


@pytest.mark.parametrize(("dtype", "name"), [(torch.bfloat16, "bf16"), (torch.float16, "f16")])
def test_shards_written_by_transformers(driver, tmp_path, dtype, name):
    whole = tiny_checkpoint(tmp_path / "whole", dtype=dtype)
    model = transformers.AutoModelForCausalLM.from_pretrained(whole)
    model.save_pretrained(tmp_path / "shards", max_shard_size="50KB")
    shards = sorted((tmp_path / "shards").glob("*.safetensors"))
    assert len(shards) > 2
    expected = first_values(driver.read("checkpoint", whole))
    for path in [shards[0].parent, shards[1]]:
        checkpoint = driver.read("checkpoint", path)
        assert first_values(checkpoint) == expected
        assert {tensor["format"] for tensor in checkpoint["tensors"].values()} == {name}


def test_the_index_decides(driver, tmp_path):
    write_folder(tmp_path, {EMBEDDING: matrix(9)})
    save_file({EMBEDDING: matrix(1), "lm_head.weight": matrix(9)}, tmp_path / "a.safetensors")
    save_file({"lm_head.weight": matrix(2), "stale": matrix(9)}, tmp_path / "b.safetensors")
    (tmp_path / "consolidated.safetensors").write_bytes(LFS_POINTER)
    files = {EMBEDDING: "a.safetensors", "lm_head.weight": "b.safetensors"}
    write_json(tmp_path / INDEX, {"weight_map": files})
    expected = {"token_embd.weight": 1, "output.weight": 2}
    assert first_values(driver.read("checkpoint", tmp_path)) == expected
    named = driver.read("checkpoint", "model.safetensors", cwd=tmp_path)
    assert first_values(named) == {"token_embd.weight": 9}


@pytest.mark.parametrize(
    ("weight_map", "words"),
    [
        ({EMBEDDING: "../model.safetensors"}, "inside the model's folder"),
        ({EMBEDDING: "/model.safetensors"}, "inside the model's folder"),
        ({EMBEDDING: "gone.safetensors"}, "gone.safetensors is missing"),
        ({"other": "model.safetensors"}, "lacks tensor 'other'"),
        ({EMBEDDING: 1}, "must be a string"),
        ({}, "weight_map"),
    ],
)
def test_bad_indexes(driver, tmp_path, weight_map, words):
    write_json(write_folder(tmp_path) / INDEX, {"weight_map": weight_map})
    driver.refuses("checkpoint", tmp_path, INDEX, words)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"shape": [2**40, 2**40]}, "impossibly large"),
        ({"shape": [-2, -2]}, "impossibly large"),
        ({"shape": [3]}, "needs 12 bytes and has 16"),
        ({"shape": "4"}, "must hold integers"),
        ({"data_offsets": [16, 0]}, "a start and an end"),
        ({"data_offsets": [0, 2**62]}, "truncated"),
        ({"data_offsets": [4, 16], "shape": [3]}, "gaps"),
        ({"dtype": "F8_E4M3", "shape": [16]}, "type 'F8_E4M3'"),
    ],
)
def test_bad_headers(driver, tmp_path, entry, words):
    entry = {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]} | entry
    header = json.dumps({EMBEDDING: entry}).encode()
    path = write_folder(tmp_path) / "model.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header + bytes(16))
    driver.refuses("checkpoint", tmp_path, path, words)


def test_incomplete_folders(driver, tmp_path):
    path = write_folder(tmp_path) / "model.safetensors"
    for size, words in [(1000, "truncated"), (20, "truncated"), (3, "damaged"), (0, "empty")]:
        os.truncate(path, size)
        driver.refuses("checkpoint", tmp_path, path, words)
    path.write_bytes(LFS_POINTER)
    driver.refuses("checkpoint", tmp_path, path, "git lfs pull")
    path.rename(tmp_path / "pytorch_model.bin")
    driver.refuses("checkpoint", tmp_path, "no model.safetensors", ".bin")
    (write_folder(tmp_path) / "config.json").unlink()
    driver.refuses("checkpoint", path, "config.json is missing")
    write_json(tmp_path / "adapter_config.json", {})
    driver.refuses("checkpoint", tmp_path, "adapter")


@pytest.mark.parametrize("stored", [{EMBEDDING: 1, "lm_head.weight": 1}, {"lm_head.weight": 1}])
def test_a_tied_head_is_held_once(driver, tmp_path, stored):
    write_folder(tmp_path, {n: matrix(v) for n, v in stored.items()}, tie_word_embeddings=True)
    checkpoint = driver.read("checkpoint", tmp_path)
    assert first_values(checkpoint) == {"token_embd.weight": 1}
    assert checkpoint["config"]["tied_head"]


def test_a_stored_head_that_differs_is_used_as_transformers_does(driver, tmp_path):
    tensors = {EMBEDDING: matrix(), "lm_head.weight": matrix()}
    tensors["lm_head.weight"][-1, -1] = 2
    write_folder(tmp_path, tensors, tie_word_embeddings=True)
    assert transformers.AutoModelForCausalLM.from_pretrained(tmp_path).lm_head.weight[-1, -1] == 2
    checkpoint = driver.read("checkpoint", tmp_path)
    assert "output.weight" in checkpoint["tensors"]
    assert not checkpoint["config"]["tied_head"]
    assert "lm_head.weight differs" in checkpoint["notices"][0]


@pytest.mark.parametrize("prefix", ["model.language_model.", "language_model.model.", ""])
def test_the_text_model_is_taken_out_of_a_wrapping_one(driver, tmp_path, prefix):
    tensors = {
        f"{prefix}layers.1.mlp.up_proj.weight": matrix(1),
        f"{prefix}layers.0.self_attn.rotary_emb.inv_freq": matrix(),
        "model.layers.0.mystery.weight": matrix(2),
        "model.vision_tower.position_ids": matrix(dtype=np.int64),
        "audio_tower.weight": matrix(),
        "mtp.fc.weight": matrix(),
    }
    write_json(write_folder(tmp_path, tensors) / "config.json", {"text_config": CONFIG})
    checkpoint = driver.read("checkpoint", tmp_path)
    expected = {"blk.1.ffn_up.weight": 1, "model.layers.0.mystery.weight": 2}
    assert first_values(checkpoint) == expected
    assert checkpoint["config"]["hidden_size"] == 64
    assert [n.split()[2] for n in checkpoint["notices"]] == ["audio", "draft-head", "vision"]
