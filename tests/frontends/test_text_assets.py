"""Where templates, special tokens and generation defaults are found."""

import pytest
import transformers

from tests.frontends.model_files import LFS_POINTER, write_folder, write_gguf, write_json
from tests.helpers import gguf_files
from tests.helpers.checkpoints import CHAT_TEMPLATE, tiny_checkpoint, tiny_tokenizer

NAMED = [{"name": "default", "template": "listed"}, {"name": "tool_use", "template": "tools"}]
EXTRA = "additional_chat_templates/tool_use.jinja"


@pytest.fixture(scope="module")
def tokenizer_json():
    return tiny_tokenizer(300).backend_tokenizer.to_str()


@pytest.fixture
def folder(tmp_path, tokenizer_json):
    (write_folder(tmp_path) / "tokenizer.json").write_text(tokenizer_json)
    return tmp_path


def configure(folder, **config):
    config = {"tokenizer_class": "PreTrainedTokenizerFast"} | config
    write_json(folder / "tokenizer_config.json", config)


@pytest.mark.parametrize("field", ["plain", NAMED])
@pytest.mark.parametrize("files", [[], ["chat_template.jinja"], ["chat_template.jinja", EXTRA]])
def test_template_precedence_is_the_references(driver, folder, field, files):
    configure(folder, chat_template=field)
    write_json(folder / "chat_template.json", {"chat_template": "old"})
    for name in files:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(f"{name}\r\né\n".encode())
    expected = transformers.AutoTokenizer.from_pretrained(folder).chat_template
    expected = expected if isinstance(expected, dict) else {"default": expected}
    assert driver.read("text", folder)["templates"] == expected


def test_the_older_template_file(driver, folder):
    write_json(folder / "chat_template.json", {"chat_template": "old"})
    assert driver.read("text", folder)["templates"] == {"default": "old"}


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"])
def test_lfs_pointers(driver, folder, name):
    (folder / name).write_bytes(LFS_POINTER)
    driver.refuses("text", folder, folder / name, "git lfs pull")
    assert driver.read("checkpoint", folder)["container"] == "safetensors"


@pytest.mark.parametrize(
    "config",
    [
        {"bos_token": "<|im_start|>", "eos_token": "<|endoftext|>", "pad_token": None},
        {
            "eos_token": {"__type": "AddedToken", "content": "<|endoftext|>"},
            "added_tokens_decoder": {},
        },
        {"tokenizer_class": "GPT2Tokenizer", "unk_token": None},
    ],
)
def test_special_tokens_are_the_references(driver, folder, config):
    configure(folder, **config)
    write_json(folder / "special_tokens_map.json", {"eos_token": {"content": "<|im_end|>"}})
    expected = transformers.AutoTokenizer.from_pretrained(folder).special_tokens_map
    assert driver.read("text", folder)["special_tokens"] == expected


def test_every_declared_end_counts(driver, folder):
    write_folder(folder, eos_token_id=7, text_config={"eos_token_id": [6, -1]})
    write_json(folder / "generation_config.json", {"eos_token_id": [5, 7]})
    configure(folder, eos_token="<|im_start|>")
    assert driver.read("text", folder)["end_tokens"] == [1, 5, 6, 7]


@pytest.mark.parametrize(
    ("settings", "sampling"),
    [
        ({"temperature": 0.5}, [0, 50, 1, 0, 1]),
        ({"do_sample": True}, [1, 50, 1, 0, 1]),
        ({"do_sample": True, "temperature": 0.5, "top_k": -1, "top_p": 0.75}, [0.5, 0, 0.75, 0, 1]),
        ({"min_p": 0.25, "repetition_penalty": 1.5, "top_k": None}, [0, 50, 1, 0.25, 1.5]),
    ],
)
def test_sampling(driver, tmp_path, settings, sampling):
    assert driver.read("text", write_folder(tmp_path, **settings))["sampling"] == sampling
    write_folder(tmp_path, do_sample=True, temperature=3)
    write_json(tmp_path / "generation_config.json", settings)
    assert driver.read("text", tmp_path)["sampling"] == sampling


def test_other_generation_settings(driver, tmp_path):
    path = write_folder(tmp_path) / "generation_config.json"
    write_json(path, {"stop_strings": "END", "suppress_tokens": [4, 3]})
    text = driver.read("text", tmp_path)
    assert (text["stop_strings"], text["suppressed_tokens"]) == (["END"], [3, 4])
    assert text["tokens"] is None
    for key, value in [("top_p", 2), ("temperature", -1), ("eos_token_id", "2")]:
        write_json(path, {key: value})
        driver.refuses("text", tmp_path, path, key)


def test_gguf_metadata(driver, tmp_path):
    assert driver.read("text", write_gguf(tmp_path / "m.gguf"))["sampling"][0] == 0
    keys = {
        "general.sampling.top_p": 0.5,
        "tokenizer.chat_template": "plain",
        "tokenizer.chat_template.tool_use": "tools",
        "tokenizer.chat_templates": ["tool_use"],
        "tokenizer.ggml.eot_token_id": 4,
        "tokenizer.ggml.eom_token_id": 5,
    }
    text = driver.read("text", write_gguf(tmp_path / "m.gguf", keys))
    assert text["sampling"] == [1, 50, 0.5, 0, 1]
    assert text["templates"] == {"default": "plain", "tool_use": "tools"}
    assert text["end_tokens"] == [4, 5]


@pytest.mark.parametrize(
    ("controls", "ends"),
    [
        (["<|end|>", "</s>", "<|user|>"], [0, 1]),
        (["<|end|>", "<|return|>", "<|call|>"], [1, 2]),  # gpt-oss ends a channel with the first.
        (["</s>", "<turn|>", "<|tool_response>"], [1, 2]),  # For Gemma 4, the first is HTML.
    ],
)
def test_a_gguf_ends_at_its_family_s_tokens(driver, tmp_path, controls, ends):
    keys = {"tokenizer.ggml.tokens": controls, "tokenizer.ggml.token_type": [3, 3, 3]}
    assert driver.read("text", write_gguf(tmp_path / "m.gguf", keys))["end_tokens"] == ends


def test_a_converted_model_keeps_its_text_assets(driver, tmp_path):
    folder = tiny_checkpoint(tmp_path / "hf", tokenizer=True)
    text = driver.read("text", gguf_files.write_gguf(folder, tmp_path / "m.gguf"))
    assert text["templates"] == {"default": CHAT_TEMPLATE}
    # <|endoftext|>, id 0, is an end by its spelling.
    assert text == driver.read("text", folder) | {"end_tokens": [0, 2]}
