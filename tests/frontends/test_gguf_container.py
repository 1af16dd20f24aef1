"""GGUF files: whole, split and broken."""

import os
import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from tests.frontends.model_files import (
    ABSENT,
    LFS_POINTER,
    first_values,
    matrix,
    write_gguf,
    write_split_gguf,
)

NOT_WEIGHTS = ["I8", "I16", "I32", "I64", "F64"]
# The gguf package gives Q8_1 another size than ggml does.
SUPPORTED = [kind.name for kind in Type if kind.name not in [*NOT_WEIGHTS, "Q8_1"]]
SPLIT_VALUES = {"token_embd.weight": 1, "output.weight": 2, "output_norm.weight": 3}


def blocks(kind):
    values, size = gguf.GGML_QUANT_SIZES[kind]
    return np.zeros((3, 256 // values * size), np.uint8), kind


def patch(path, offset, layout, *values):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(struct.pack(layout, *values))


def record(path, name="token_embd.weight"):
    """Where a tensor's rank is; its sizes, type and offset follow."""
    return path.read_bytes().index(name.encode()) + len(name)


@pytest.mark.parametrize("alignment", [ABSENT, 8, 4096])
def test_tensors_lie_where_the_gguf_package_finds_them(driver, tmp_path, alignment):
    tensors = {name: blocks(Type[name]) for name in SUPPORTED}
    path = write_gguf(tmp_path / "no extension é", {"general.alignment": alignment}, tensors)
    found = driver.read("checkpoint", path)["tensors"]
    assert {n: (t["format"], t["shape"], t["offset"], t["bytes"]) for n, t in found.items()} == {
        t.name: (t.tensor_type.name.lower(), list(t.shape[::-1]), t.data_offset, t.n_bytes)
        for t in gguf.GGUFReader(path).tensors
    }
    assert driver.read("checkpoint", tmp_path)["tensors"] == found


def test_sizes_and_offsets_pass_32_bits(driver, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", tensors={"big": matrix(), "after": matrix()})
    start = driver.read("checkpoint", path)["tensors"]["big"]["offset"]
    size = 4 * 2**33
    patch(path, record(path, "big") + 4, "<2Q", 2**17, 2**16)
    patch(path, record(path, "after") + 24, "<Q", matrix().nbytes + size)
    patch(path, start + size, "<f", 7)
    os.truncate(path, start + size + matrix().nbytes)  # Sparse, so it takes no room.
    checkpoint = driver.read("checkpoint", path)
    path.unlink()
    assert checkpoint["tensors"]["big"]["bytes"] == size
    assert first_values(checkpoint)["after"] == 7


@pytest.mark.parametrize("kind", [Type[name] for name in NOT_WEIGHTS], ids=lambda t: t.name)
def test_other_types_are_refused_by_name(driver, tmp_path, kind):
    path = write_gguf(tmp_path / "m.gguf")
    patch(path, record(path) + 20, "<I", kind)
    driver.refuses("checkpoint", path, path, "token_embd.weight", f"type '{kind.name}'", "Q4_K")


@pytest.mark.parametrize(
    ("at", "layout", "values", "words"),
    [
        (0, "<I", [9], "9 dimensions"),
        (4, "<2Q", [2**40, 2**40], "impossibly large"),
        (4, "<2Q", [2**63, 2], "impossibly large"),
        (4, "<2QI", [48, 8, Type.Q4_0], "not whole Q4_0 blocks"),
        (20, "<I", [Type.F16], "needs 1024 bytes and has 2048"),
        (20, "<I", [140], "ggml type 140"),
        (20, "<I", [4], "unsupported type 'Q4_2'"),
        (20, "<I", [37], "unsupported type 'IQ4_NL_4_8'"),
        (24, "<Q", [4], "not aligned"),
        (24, "<Q", [2**64 - 32], "ends before"),
        (24, "<Q", [2048], "has 0"),
    ],
)
def test_damaged_records(driver, tmp_path, at, layout, values, words):
    path = write_gguf(tmp_path / "m.gguf", tensors={"next": matrix()})
    patch(path, record(path) + at, layout, *values)
    driver.refuses("checkpoint", path, path, words)


@pytest.mark.parametrize(
    ("at", "layout", "value", "words"),
    [
        (4, "<I", 1, "version 1"),
        (4, "<I", 4, "version 4"),
        (8, "<Q", 2**62, "claims"),
        (16, "<Q", 2**62, "claims"),
        (24, "<Q", 2**64 - 1, "truncated"),
        (24 + 8 + len("general.architecture"), "<I", 13, "impossible type"),
    ],
)
def test_damaged_headers(driver, tmp_path, at, layout, value, words):
    path = write_gguf(tmp_path / "m.gguf")
    patch(path, at, layout, value)
    driver.refuses("checkpoint", path, path, words)


def test_duplicates(driver, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", {"k1": 1, "k2": 2}, {"t1": matrix(), "t2": matrix()})
    whole = path.read_bytes()
    for one, other in [(b"k1", b"k2"), (b"t1", b"t2")]:
        path.write_bytes(whole.replace(one, other))
        driver.refuses("checkpoint", path, other.decode(), "twice")


def test_truncation_anywhere(driver, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", {"list": ["a", "bc"]})
    for size in [path.stat().st_size - 1, *range(400, 3, -7)]:
        os.truncate(path, size)
        driver.refuses("checkpoint", path, path, "truncated")


def test_no_damaged_byte_crashes(driver, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", {"list": ["a", "bc"]})
    whole = path.read_bytes()
    for at in range(0, record(path) + 32, 3):
        path.write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
        assert driver("checkpoint", path, status=None, stdin=b"").returncode in (0, 1), at


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (LFS_POINTER, "git lfs pull"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"PK\3\4" + bytes(40), "PyTorch"),
        (bytes(100), "neither GGUF nor safetensors"),
    ],
)
def test_files_that_are_no_model(driver, tmp_path, content, words):
    path = tmp_path / "m.gguf"
    path.write_bytes(content)
    driver.refuses("checkpoint", path, path, words)
    driver.refuses("text", tmp_path, path)


def test_big_endian(driver, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", endianess=gguf.GGUFEndian.BIG)
    driver.refuses("checkpoint", path, path, "big-endian")


@pytest.mark.parametrize(
    ("arch", "kind", "words"),
    [("llama", "adapter", "adapter"), ("clip", ABSENT, "mmproj"), ("llama", "imatrix", "matrix")],
)
def test_companion_files(driver, tmp_path, arch, kind, words):
    path = write_gguf(tmp_path / "m.gguf", {"general.type": kind}, arch=arch)
    driver.refuses("checkpoint", path, path, words)


def test_a_file_with_no_weights(driver, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", tensors={"token_embd.weight": ABSENT})
    driver.refuses("checkpoint", path, path, "no tensor token_embd.weight")
    assert driver.read("text", path)["tokens"] is None


def test_other_parts_are_skipped_with_a_notice(driver, tmp_path):
    tensors = {"v.blk.0.w": blocks(Type.IQ2_S), "mm.0.w": matrix(), "blk.1.nextn.w": matrix()}
    tensors["blk.0.mystery"] = matrix()
    path = write_gguf(tmp_path / "m.gguf", {"llama.nextn_predict_layers": 1}, tensors)
    checkpoint = driver.read("checkpoint", path)
    assert set(checkpoint["tensors"]) == {"token_embd.weight", "blk.0.mystery"}
    assert len(checkpoint["config"]["layers"]) == 1
    draft, vision = checkpoint["notices"]
    assert "1 draft-head" in draft
    assert "2 vision" in vision


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_part_or_the_folder_opens_linked_parts(driver, tmp_path, small_first_shard):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    parts = write_split_gguf(snapshot / "m.gguf", small_first_shard=small_first_shard)
    for index, part in enumerate(parts):
        part.symlink_to(part.rename(tmp_path / f"{index:064x}"))
    write_gguf(snapshot / "mmproj-f16.gguf", arch="clip")
    alias = tmp_path / "alias.gguf"
    alias.symlink_to(parts[1])
    for path in [*parts, snapshot, alias]:
        assert first_values(driver.read("checkpoint", path)) == SPLIT_VALUES


def test_broken_splits(driver, tmp_path):
    first, second, third = write_split_gguf(tmp_path / "m.gguf")
    renamed = second.rename(tmp_path / "renamed")
    driver.refuses("checkpoint", first, second, "missing", "3 parts")
    driver.refuses("checkpoint", renamed, renamed, "one of 3 parts")
    assert driver.read("text", third)["tokens"] is None
    second.write_bytes(third.read_bytes())
    driver.refuses("checkpoint", first, second, "not part 2 of 3")
    second.write_bytes(LFS_POINTER)
    driver.refuses("checkpoint", first, second, "LFS")


def test_a_folder_must_hold_one_model(driver, tmp_path):
    driver.refuses("checkpoint", tmp_path, tmp_path, "no model")
    write_gguf(tmp_path / "a.gguf")
    write_gguf(tmp_path / "b.gguf")
    driver.refuses("checkpoint", tmp_path, "a.gguf, b.gguf")
