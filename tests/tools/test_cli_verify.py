"""`inspect --verify` names faults. tests/families/ checks that it invents none."""

import json
import re

from tests.gpu.conftest import cuda  # noqa: F401
from tests.helpers.checkpoints import edited_tensors


def find(lathe, model, *options, **kwargs):
    process = lathe("inspect", model, "--verify", "--json", *options, status=1, **kwargs)
    result = json.loads(process.stdout)
    return result["verdict"], result["fault"], process.stderr


def test_a_nan_is_traced_to_its_weight(lathe, editable_model):
    with edited_tensors(editable_model) as tensors:
        tensors["model.layers.1.mlp.up_proj.weight"][5, 7] = float("nan")
    verdict, fault, message = find(lathe, editable_model)
    assert (verdict, fault["layer"], fault["column"]) == ("not_finite", 1, 5)
    assert {"blk.1.ffn_gate.weight", "blk.1.ffn_up.weight"} < set(fault["tensors"])
    assert fault["op"]["tensors"] == ["blk.1.ffn_up.weight"]
    assert "blk.1.ffn_up.weight; a weight may be damaged" in message


def test_an_edit_of_one_percent_is_found_in_its_layer(lathe, bare_model, tmp_path):
    dump = lathe("inspect", bare_model, "--stage", "import").stdout
    (ir := tmp_path / "model.mlir").write_text(dump)
    assert lathe.json("inspect", bare_model, "--verify", "--ir", ir)["verdict"] == "agree"

    before, _, after = dump.rpartition("by 2.500000e-01")
    ir.write_text(f"{before}by 2.525000e-01{after}")
    verdict, fault, _ = find(lathe, bare_model, "--ir", ir)
    assert (verdict, fault["phase"], fault["layer"]) == ("differ", "prefill", 1)
    assert "attention" in fault["kernel"] and "blk.1.keys" in fault["tensors"]
    assert abs(fault["tuned"] - fault["plain"]) == fault["error"] > fault["bound"] > 0
    text = lathe("inspect", bare_model, "--verify", "--ir", ir, status=1).stdout
    assert re.search(r"kernel +attention.*\nlayer +1\n.*error +\S+, bound ", text, re.DOTALL)


def test_a_dump_keeps_its_format_and_a_changed_op_is_the_suspect(lathe, bare_model, tmp_path):
    dump = lathe("inspect", bare_model, "--stage", "graph", "--quantize", "q4_0").stdout
    (ir := tmp_path / "model.mlir").write_text(dump)
    assert lathe.json("inspect", bare_model, "--verify", "--ir", ir)["verdict"] == "agree"
    ir.write_text(dump.replace("graph.silu", "graph.gelu", 1))
    _, fault, message = find(lathe, bare_model, "--ir", ir)
    assert "gelu" in fault["suspect"]["kernel"] and fault["suspect"]["kernel"] in message


def test_a_fault_in_one_gpu_kernel_is_found_and_not_replaced(cuda, bare_model):  # noqa: F811
    options = *cuda.options, "--tokens", "1,2,3,4,5,6,7,8"
    # The PTX of each kernel begins with its name.
    for fault, expected in {"wrong": "differ", "nan": "not_finite"}.items():
        env = {"STAND_IN_CUDA_FAULT": f"{fault}:silu"}
        verdict, found, message = find(cuda, bare_model, *options, env=env)
        assert (verdict, found["device"], found["layer"]) == (expected, "cuda:0", 0)
        assert "silu" in found["kernel"] and found["kernel"] in message


def test_bad_input(lathe, chat_model, chat_artifact):
    verify = "inspect", chat_model, "--verify"
    assert lathe.json(*verify, "--tokens", 7)["tokens"] == 1
    assert lathe.json(*verify, "-c", 9)["tokens"] == 9
    assert "vocabulary" in lathe.error(*verify, "--tokens", "1,100000")
    assert "-c 3" in lathe.error(*verify, "--tokens", "1,2,3", "-c", 2)
    assert "--stage" in lathe.error(*verify, "--stage", "plan", status=2)
    assert "--verify" in lathe.error("inspect", chat_model, "--tokens", 1, status=2)
    assert "no weights" in lathe.error("inspect", chat_model / "config.json", "--verify")
    assert "original model" in lathe.error("inspect", chat_artifact, "--verify")
