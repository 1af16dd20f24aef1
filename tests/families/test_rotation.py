"""Bonsai checkpoints: low-bit matrices in a rotated basis, against the same weights unrotated."""

import functools
import json
import re
import shutil

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from safetensors.numpy import save_file

from tests.families.subjects import CPU, assert_within_1e4, save_family
from tests.families.table import QWEN35, SLOW_DECAY, Family
from tests.helpers import gguf_layouts, reference
from tests.helpers.checkpoints import edited_tensors, random_tokens, tiny_checkpoint
from tests.helpers.gguf_files import write_gguf
from tests.helpers.prequantized import edit_config
from tests.models.oracle import TUNED, Subject
from tests.models.test_same_bits import check_artifact

TOKENS, PROMPT = random_tokens(24), 19
BLOCK = GROUP = 128
SIZES = {"hidden_size": 128, "intermediate_size": 256, "linear_value_head_dim": 64}
LISTED = re.compile(r"(_proj|in_proj_qkv|in_proj_z|embed_tokens|lm_head)\.weight")
ROOT_CONFIG = {
    "schema_version": 2,
    "hadamard_config": "hadamard.json",
    "gdn_activation_layout": "grouped",
}


def signs(width):
    return np.random.default_rng(width).choice([-1, 1], width)


def transformed(matrix, block):
    """Times H, which is its own inverse."""
    ones = np.bitwise_count(np.arange(block, dtype=np.int16)[:, None] & np.arange(block))
    h = np.where(ones % 2, np.float32(-1), np.float32(1)) / np.float32(block**0.5)
    return (np.float32(matrix).reshape(-1, block) @ h).reshape(matrix.shape)


def metadata(names, widths, block=BLOCK):
    keys = {
        "version": 1,
        "block_size": block,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "explicit",
        "weight_names": [name for name in names if "emb" not in name],
        "inverse_weight_names": [name for name in names if "emb" in name],
        "sign_widths": sorted(widths),
        "sign_values": np.concatenate([signs(width) for width in sorted(widths)]).tolist(),
        "gdn_v_grouped": True,
    }
    return {f"prism.hadamard.{key}": value for key, value in keys.items()}


class Bonsai:
    """A Qwen3.5 whose listed matrices are scale * (code - 1) once they are rotated."""

    def __init__(self, folder, tied):
        config = QWEN35 | SIZES | {"tie_word_embeddings": tied}
        self.folder = save_family(Family("qwen3_5_text", config, SLOW_DECAY), folder)
        self.model = reference.load_model(folder)
        self.weights = {name: x.numpy() for name, x in reference.weights(self.model).items()}
        self.codes, self.scales = {}, {}
        for name in filter(LISTED.search, self.weights):
            weight = self.weights[name]
            s = signs(weight.shape[1])
            groups = transformed(weight * s, BLOCK).reshape(len(weight), -1, GROUP)
            self.scales[name] = scales = np.float16(1.4 * np.abs(groups).mean(-1, keepdims=True))
            levels = (groups / scales).round().clip(-1, 1)
            self.codes[name] = np.uint8(levels + 1)
            weight[:] = transformed((levels * scales).reshape(weight.shape), BLOCK) * s
        self.widths = {self.weights[name].shape[1] for name in self.codes}

    def subject(self, path):
        return Subject(path, self.model, dict.fromkeys(self.codes, Type.Q8_0))

    def mlx(self, folder):
        """MLX nests the text model, turns the taps and adds the 1 to the norms."""
        tensors = {}
        for name, weight in self.weights.items():
            module = "language_model." + name.removesuffix(".weight")
            if name in self.codes:
                scales = self.scales[name][..., 0]
                words = two_bits(self.codes[name]).reshape(len(weight), -1).view(np.uint32)
                parts = {"weight": words, "scales": scales, "biases": -scales}
                parts["signs"] = np.float32(signs(weight.shape[1]))
                tensors |= {f"{module}.{part}": values for part, values in parts.items()}
            elif name.endswith("norm.weight"):
                tensors[f"{module}.weight"] = weight + ("linear_attn" not in name)
            else:
                tensors[f"language_model.{name}"] = weight.mT.copy() if "conv" in name else weight
        folder.mkdir()
        save_file(tensors, folder / "model.safetensors")
        config = ROOT_CONFIG | {
            "model_type": "prism_hadamard_qwen35",
            "text_config": json.loads((self.folder / "config.json").read_text()),
            "quantization": {"bits": 2, "group_size": GROUP, "mode": "affine"},
            "modules": [{"path": name[:-7], "block": BLOCK} for name in self.codes],
        }
        (folder / "config.json").write_text(json.dumps(config))
        keys = metadata([f"language_model.{name}" for name in self.codes], self.widths)
        (folder / "hadamard.json").write_text(json.dumps(keys))
        return self.subject(folder)

    def gguf(self, path, kind, changes=None):
        """Rows are tiled as in any GGUF, but ssm_out's columns stay grouped."""
        floats = gguf.GGUFReader(write_gguf(self.folder, path.with_suffix(".f32")))
        number, encode = {"PQ2_0": (142, pq2_0), "PTQ1_0": (143, ptq1_0)}[kind]
        arrange = functools.partial(gguf_layouts.arranged, self.model.config)
        packed = {}
        for original, codes in self.codes.items():
            rows = encode(codes, self.scales[original].view(np.uint8)).reshape(len(codes), -1)
            if "out_proj" in original:
                packed |= dict.fromkeys(arrange(original, self.weights[original]), rows)
            else:
                packed |= arrange(original, rows)
        writer = gguf.GGUFWriter(path, "qwen35")
        for key, field in floats.fields.items():
            if not key.startswith(("GGUF", "general")):
                writer.add_key_value(key, field.contents(), *field.types)
        for key, value in (metadata(packed, self.widths) | (changes or {})).items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        for tensor in floats.tensors:
            if tensor.name in packed:
                blocks = np.ascontiguousarray(packed[tensor.name]).view(np.int8)
                writer.add_tensor(tensor.name, blocks, tensor.data.shape, number)
            else:
                writer.add_tensor(tensor.name, tensor.data)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return self.subject(path)


def two_bits(codes):
    return np.uint8((codes.reshape(*codes.shape[:2], -1, 4) << [0, 2, 4, 6]).sum(-1))


def pq2_0(codes, scales):
    return np.concatenate([scales, two_bits(codes)], -1)


def ptq1_0(codes, scales):
    """A byte is the fraction whose digits in base 3 are its trits, rounded up."""
    runs = []
    for run, width in zip(np.split(codes, [80, 120], -1), (16, 8, 2), strict=True):
        digits = run.reshape(*run.shape[:2], -1, width)
        number = (digits * 3 ** np.arange(4, -1, -1)[: digits.shape[2], None]).sum(2)
        runs.append(np.uint8((number * 256 + 242) // 243))
    return np.concatenate([*runs, scales], -1)


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    return Bonsai(tmp_path_factory.mktemp("tied"), tied=True)


@pytest.fixture(scope="module")
def forms(tied, tmp_path_factory):
    root = tmp_path_factory.mktemp("bonsai")
    untied = Bonsai(root / "untied", tied=False)
    return {
        "MLX": untied.mlx(root / "mlx"),
        "PQ2_0": untied.gguf(root / "pq.gguf", "PQ2_0"),
        "PTQ1_0": tied.gguf(root / "ptq.gguf", "PTQ1_0"),
    }


@pytest.mark.parametrize("form", ["MLX", "PQ2_0", "PTQ1_0"])
def test_a_rotated_model_matches_the_unrotated_one(lathe, forms, form):
    subject, split = forms[form], ("--prompt-tokens", PROMPT)
    exact = reference.logits(subject.model, TOKENS)
    assert_within_1e4(lathe.logits(subject.path, TOKENS, *split, "-O0"), exact)
    CPU.check(subject, TOKENS, lathe.logits(subject.path, TOKENS, *split), PROMPT)


def test_a_rotated_model_on_a_gpu(cuda, forms):
    cuda.check(forms["PTQ1_0"], prompt=PROMPT, count=len(TOKENS))


def test_an_artifact_keeps_the_signs(lathe, forms, tmp_path):
    check_artifact(lathe, forms["PQ2_0"].path, TOKENS, tmp_path / "model.lathe")


@pytest.mark.parametrize("form", ["MLX", "PQ2_0"])
def test_one_rotation_serves_each_shared_input(lathe, forms, form):
    """Four for each layer, and one each for the embedding and the head."""
    graph = lathe("inspect", forms[form].path, "--stage", "import").stdout
    assert graph.count("graph.hadamard") == 4 * 2 + 2


@pytest.fixture(scope="module", params=[16, 512, 4096])
def rotated_llama(request, tmp_path_factory):
    """Only the last matrix is rotated, and it stays in f32."""
    block, name = request.param, "model.layers.0.mlp.down_proj.weight"
    width = max(block, 1024)
    folder = tmp_path_factory.mktemp("llama")
    tiny_checkpoint(folder, num_hidden_layers=1, intermediate_size=width)
    exact = reference.logits(reference.load_model(folder), TOKENS[:3])
    with edited_tensors(folder) as tensors:
        tensors[name] = torch.tensor(transformed(tensors[name].numpy() * signs(width), block))
    edit_config(folder, ROOT_CONFIG)
    (folder / "hadamard.json").write_text(json.dumps(metadata([name], [width], block)))
    return folder, exact


def test_every_block_size_in_any_family(lathe, cuda, rotated_llama):
    folder, exact = rotated_llama
    for options in ("-O0",), ("--kv", "f32", *TUNED["x86-64-v3"]):
        assert_within_1e4(lathe.logits(folder, TOKENS[:3], *options), exact)
    options = "--kv", "f32", "--prefill-mode", "device-f32"
    assert_within_1e4(cuda.rows(folder, TOKENS[:3], *options, prompt=2), exact)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"version": 2}, "prism.hadamard.version"),
        ({"seed": 7}, "no such setting"),
        ({"transform": "paley"}, "normalized-sylvester-walsh-hadamard"),
        ({"axis": "output"}, "input-last-dimension"),
        ({"sign_mode": "seeded"}, "explicit"),
        ({"block_size": 96}, "power of two"),
        ({"block_size": 256}, "multiples of the block"),
        ({"sign_widths": [128, 256, 512]}, "a sign for each column"),
        ({"sign_widths": [128, 640]}, "no signs for the width"),
        ({"sign_values": [1, 0] * 384}, "1 or -1"),
        ({"weight_names": ["blk.9.ffn_up.weight"]}, "blk.9.ffn_up.weight"),
        ({"weight_names": ["output_norm.weight"]}, "only for linear layers and embeddings"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unknown_or_broken_settings_are_refused(lathe, tied, tmp_path, changes, words):
    changes = {f"prism.hadamard.{key}": value for key, value in changes.items()}
    path = tied.gguf(tmp_path / "model.gguf", "PQ2_0", changes).path
    assert words in lathe.error("inspect", path, "--stage", "import")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"schema_version": 3}, "schema_version"),
        ({"gdn_activation_layout": "tiled"}, "gdn_activation_layout"),
        ({"hadamard_config": None}, "hadamard_config"),
        ({"modules": [{"block": 64}]}, "block"),
        (None, "hadamard.json"),
    ],
)
def test_a_folder_never_runs_without_its_rotation(lathe, forms, tmp_path, changes, words):
    folder = shutil.copytree(forms["MLX"].path, tmp_path / "model")
    if changes:
        edit_config(folder, changes)
    else:
        (folder / "hadamard.json").unlink()
    assert words in lathe.error("inspect", folder, "--stage", "import")
