"""What docs/safety.md promises of a model's files: its limits, and what a file cannot do."""

import json
import os
import pickle
import struct
from pathlib import Path

import pytest

from tests.frontends.model_files import CONFIG, matrix, write_folder, write_gguf, write_json
from tests.helpers.checkpoints import tiny_checkpoint
from tests.helpers.cli import Lathe

GIB = 2**30
U8, STRING, ARRAY = 0, 8, 9
EMBEDDING = "model.embed_tokens.weight"
INDEX = "model.safetensors.index.json"
ESCAPE = "\x1b]0;title\x07\x9b2J"
SIDE_FILES = {
    "config.json": CONFIG | {"note": "é"},
    INDEX: {"weight_map": {EMBEDDING: "model.safetensors"}, "note": "é"},
    "generation_config.json": {"stop_strings": ["é"]},
    "tokenizer_config.json": {"bos_token": "é"},
    "special_tokens_map.json": {"eos_token": "é"},
    "chat_template.jinja": "é\nb",
    "additional_chat_templates/tool_use.jinja": "é\nc",
}


@pytest.fixture
def refusal(lathe):
    """The message for a model, within 5 s of CPU time and 1 GiB beside any mapped file."""

    def run(model, *words, command=("inspect",)):
        caps = "--cpu=5", f"--data={GIB}"
        message = Lathe(Path("prlimit")).error(*caps, lathe.program, *command, model)
        assert len(message) < 1000
        for word in words:
            assert str(word) in message
        return message

    return run


def hollow(path, start, size=4 * GIB):
    """Zeros follow, which take no room on the disk."""
    path.write_bytes(start)
    os.truncate(path, size)
    return path


def gguf_start(tensors, keys, *records):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + b"".join(records)


def key(name, layout, *values):
    return struct.pack("<Q", len(name)) + name + struct.pack(layout, *values)


def write_header(folder, header):
    path = write_folder(folder) / "model.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header)


def command_for(name):
    return "checkpoint" if name in ("config.json", INDEX) else "text"


def write_side_file(folder, name, **how):
    content = SIDE_FILES[name]
    text = (
        content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)
    )
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(text, **how)
    return folder / name


GGUF_HEADERS = {
    "claims 1048577 tensors": gguf_start(2**20 + 1, 0),
    "65537 keys, and the limits are": gguf_start(0, 2**16 + 1),
    "more than 8388608 values, up to 'a'": gguf_start(
        0, 1, key(b"a", "<IIQ", ARRAY, STRING, 2**28)
    ),
    "more than 8388608 values, up to 'b'": gguf_start(
        0, 2, key(b"a", "<IB", U8, 0), key(b"b", "<IIQ", ARRAY, U8, 2**23)
    ),
    "longer than 100000000 bytes": gguf_start(0, 1, key(b"a", "<IQ", STRING, GIB)),
    "impossible type": gguf_start(0, 1, key(b"a", "<IIQ", ARRAY, ARRAY, 1)),
}


@pytest.mark.parametrize("words", GGUF_HEADERS)
def test_limits_of_a_gguf_header(refusal, tmp_path, words):
    path = hollow(tmp_path / "m.gguf", GGUF_HEADERS[words])
    refusal(path, path, words)


def test_a_gguf_header_at_its_limits_fits_the_caps(refusal, tmp_path):
    most = key(b"general.tags", "<IIQ", ARRAY, STRING, 2**23)
    refusal(hollow(tmp_path / "m.gguf", gguf_start(2**20, 1, most)), "'general.architecture'")


def test_limits_of_a_safetensors_header(refusal, tmp_path):
    path = hollow(write_folder(tmp_path) / "model.safetensors", struct.pack("<Qc", GIB, b"{"))
    refusal(tmp_path, path, "longer than 100000000 bytes")
    for name, rank, words in [
        ("model." * 10**6, 1, "over 1024 bytes"),
        ("a", 17, "over 16 dimensions"),
    ]:
        entry = {"dtype": "F32", "shape": [0] * rank, "data_offsets": [0, 0]}
        write_header(tmp_path, json.dumps({name: entry}).encode())
        refusal(tmp_path, path, words)


@pytest.mark.parametrize(
    ("unit", "words"),
    [(b"[", "levels deep"), (b"{},", "8388608 values"), (b"NaN,", "8388608 values")],
)
def test_limits_of_json(refusal, tmp_path, unit, words):
    write_header(tmp_path, b'{"a":[' + unit * 2**23)
    refusal(tmp_path, "model.safetensors", words)


@pytest.mark.parametrize("name", [*SIDE_FILES, "tokenizer.json"])
def test_a_side_file_is_regular_and_of_bounded_size(driver, tmp_path, name):
    path = write_folder(tmp_path) / name
    path.parent.mkdir(exist_ok=True)
    driver.refuses(command_for(name), tmp_path, hollow(path, b"{"), "larger than 256 MiB")
    path.unlink()
    os.mkfifo(path)
    driver.refuses(command_for(name), tmp_path, path, "pipe")


@pytest.mark.parametrize("name", SIDE_FILES)
def test_side_files_as_editors_save_them(driver, tmp_path, name):
    command = command_for(name)
    path = write_side_file(write_folder(tmp_path), name, encoding="utf-8")
    expected = driver.read(command, tmp_path)
    for encoding in "utf-8-sig", "utf-16":
        write_side_file(tmp_path, name, encoding=encoding, newline="\r\n")
        assert driver.read(command, tmp_path) == expected
    for encoding, cause in ("latin-1", "Latin-1"), ("utf-16-le", "NUL"):
        write_side_file(tmp_path, name, encoding=encoding)
        driver.refuses(command, tmp_path, path, "save it as UTF-8", cause * (name.endswith("json")))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"num_hidden_layers": 4097}, "from 1 to 4096"),
        ({"num_attention_heads": 2**16, "head_dim": 2**16}, "exceeds the widest tensor"),
        ({"num_experts": 2**16 + 1}, "from 0 to 65536"),
        ({"num_experts": 2**16, "num_experts_per_tok": 257}, "from 1 to 256"),
        # Within the limits, a graph is built before its tensors are missed.
        ({"num_hidden_layers": 4096, "mlp_only_layers": [-1] * 10**6}, "is missing"),
        ({"hidden_size": 2**24, "head_dim": 2**16, "num_experts_per_tok": 1}, "has the shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_of_hyperparameters(refusal, tmp_path, config, words):
    folder = write_folder(tmp_path, model_type="qwen3_moe", **config)
    refusal(folder, words, command=("inspect", "--stage", "import"))


@pytest.mark.parametrize("stops", [["a"] * 257, ["a" * 4097]], ids=["many", "long"])
def test_limits_of_stop_strings(driver, tmp_path, stops):
    write_json(write_folder(tmp_path) / "generation_config.json", {"stop_strings": stops})
    driver.refuses("text", tmp_path, "generation_config.json", "256 strings of 4096 bytes")


def test_a_folder_of_many_parts_is_listed_in_linear_time(refusal, tmp_path):
    for part in range(1, 1001):
        (tmp_path / f"m-{part:05}-of-99999.gguf").touch()
    refusal(tmp_path, "is empty")


@pytest.mark.parametrize(
    "name", ["{outside}", "../outside", "a/../../outside", "inside\0/../../outside", "inside\n"]
)
def test_an_index_names_no_file_outside(driver, tmp_path, name):
    folder = write_folder(tmp_path / "model")
    (folder / "a").mkdir()
    for path in tmp_path / "outside", folder / "inside":
        os.link(folder / "model.safetensors", path)
    write_json(folder / INDEX, {"weight_map": {EMBEDDING: "inside"}})
    driver.read("checkpoint", folder)
    name = name.format(outside=tmp_path / "outside")
    write_json(folder / INDEX, {"weight_map": {EMBEDDING: name}})
    driver.refuses("checkpoint", folder, "inside the model's folder")


def test_no_other_setting_names_a_file(driver, tmp_path):
    outside = tmp_path / "outside.json"
    outside.write_text("no JSON")
    folder = write_folder(tmp_path / "model")
    expected = [driver.read(command, folder) for command in ("checkpoint", "text")]
    keys = ["tokenizer_file", "vocab_file", "fast_tokenizer_files", "chat_template_file"]
    keys += ["transformers_weights", "configuration_files", "_name_or_path"]
    names = dict.fromkeys(keys, str(outside))
    write_json(write_folder(folder, **names) / "tokenizer_config.json", names)
    assert [driver.read(command, folder) for command in ("checkpoint", "text")] == expected
    write_folder(folder, hadamard_config=str(outside))
    driver.refuses("checkpoint", folder, "lathe knows only hadamard.json")


def test_links_as_in_the_hub_cache_are_followed(driver, tmp_path):
    folder = write_folder(tmp_path / "snapshot")
    paths = [write_side_file(folder, name, encoding="utf-8") for name in SIDE_FILES]
    expected = [driver.read(command, folder) for command in ("checkpoint", "text")]
    for number, path in enumerate([*paths, folder / "model.safetensors"]):
        path.symlink_to(os.path.relpath(path.rename(tmp_path / f"{number:064x}"), path.parent))
    assert [driver.read(command, folder) for command in ("checkpoint", "text")] == expected


class MakesFolderWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_neither_code_nor_names_in_a_folder_reach_what_runs(lathe, refusal, tmp_path):
    mark, ran = "planted", tmp_path / "ran"
    code = {"AutoConfig": f"{mark}.Config", "AutoModelForCausalLM": f"{mark}.Model"}
    folder = tiny_checkpoint(tmp_path / mark, num_hidden_layers=1, auto_map=code, name=mark)
    (folder / f"{mark}.py").write_text(f"import os; os.mkdir({str(ran)!r})")
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(MakesFolderWhenUnpickled(ran)))
    lathe.logits(folder, [1, 2])
    for stage in "ptx", "msl":
        source = lathe("inspect", folder, "--stage", stage).stdout
        assert "lathe_kernel" in source
        assert mark not in source
    (folder / "model.safetensors").unlink()
    refusal(folder / "pytorch_model.bin", "neither GGUF nor safetensors")
    assert not ran.exists()


def test_no_message_carries_a_terminal_escape(refusal, tmp_path):
    named = write_folder(tmp_path / "named", {EMBEDDING: matrix(), ESCAPE: matrix()})
    tensor = write_gguf(tmp_path / "tensor.gguf", tensors={ESCAPE: matrix()})
    value = write_gguf(tmp_path / "value.gguf", {"llama.rope.scaling.type": ESCAPE})
    (tmp_path / "listed").mkdir()
    (tmp_path / "listed" / f"{ESCAPE}.gguf").touch()
    for model in named, tensor, value, tmp_path / "listed":
        assert refusal(model, r"\x1b]0;title\x07\xc2\x9b").rstrip("\n").isprintable()
