"""The tokenizer against the tokenizers and sentencepiece libraries."""

import json
import random
from pathlib import Path

import huggingface_hub
import pytest
import sentencepiece as spm
from tokenizers import AddedToken, Tokenizer, decoders
from tokenizers import pre_tokenizers as pre

from tests.helpers.prose import manual
from tests.tokenizer.driver import Driver
from tests.tokenizer.shapes import (
    CORPUS,
    RULES,
    byte_level,
    sentencepiece,
    split_by,
    write_gguf,
    write_json,
)
from tests.tokenizer.texts import SAMPLES, fuzz

SHAPES = {
    "llama2": sentencepiece,
    "llama2-metaspace": lambda: sentencepiece(pre.Metaspace(prepend_scheme="always", split=False)),
    "mistral": lambda: sentencepiece(pre.Metaspace(prepend_scheme="first", split=False)),
    "llama3": lambda: byte_level(**RULES["llama-bpe"]),
    "qwen": lambda: byte_level(**RULES["qwen2"]),
    "gemma": lambda: sentencepiece(prefix=False),
    "split-at-marks": lambda: sentencepiece(pre.Metaspace(prepend_scheme="first", split=True)),
    "prefix-space": lambda: byte_level([pre.Digits()], use_regex=True, prefix=True),
    "split-after": lambda: byte_level([pre.Split(".", "merged_with_previous")]),
    "unknown-and-eos": lambda: sentencepiece(byte_fallback=False, template="<s> $A </s>"),
}


@pytest.fixture(scope="module")
def driver(bin_dir):
    return Driver(bin_dir / "tokenizer-driver")


def varied_texts(reference):
    spellings = [token.content for token in reference.get_added_tokens_decoder().values()]
    return [*SAMPLES, manual()[:5000], *fuzz(400, seed=1, spellings=spellings)]


def assert_same_ids(driver, path, reference, texts=None, **options):
    texts = texts or varied_texts(reference)
    for text, ids in zip(texts, driver.encode(path, texts, **options), strict=True):
        expected = reference.encode(text, add_special_tokens=options.get("special", True))
        assert ids == expected.ids, ascii(text)


def assert_agrees(driver, path, reference):
    assert_same_ids(driver, path, reference)
    id_lists = [reference.encode(text).ids for text in varied_texts(reference)]
    for ids, parts in zip(id_lists, driver.decode(path, id_lists), strict=True):
        assert "".join(parts) == reference.decode(ids)


def test_smollm2(driver, smollm2, tmp_path):
    reference = Tokenizer.from_file(str(smollm2 / "tokenizer.json"))
    assert_agrees(driver, smollm2, reference)
    assert_agrees(driver, write_gguf(reference, tmp_path, pre="smollm"), reference)


def test_gpt2(driver, tmp_path):
    path = Path(huggingface_hub.hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    reference = Tokenizer.from_file(str(path))
    assert_agrees(driver, path.parent, reference)
    assert_agrees(driver, write_gguf(reference, tmp_path, pre="gpt-2"), reference)


@pytest.mark.parametrize("shape", SHAPES)
def test_tokenizer_json(driver, tmp_path, shape):
    reference = SHAPES[shape]()
    assert_agrees(driver, write_json(reference, tmp_path), reference)
    assert_same_ids(driver, tmp_path, reference, SAMPLES, special=False)


@pytest.mark.parametrize("rule", RULES)
def test_split_rule(driver, tmp_path, rule):
    reference = byte_level(**RULES[rule])
    assert_same_ids(driver, write_json(reference, tmp_path), reference)
    assert_agrees(driver, write_gguf(reference, tmp_path, pre=rule), reference)


@pytest.mark.parametrize("keys", [{"model": "llama"}, {"model": "llama", "merges": None}])
def test_gguf_whose_scores_mean_nothing(driver, tmp_path, keys):
    reference = sentencepiece()
    scores = [-1000.0] * (reference.get_vocab_size() + 2)
    assert_agrees(driver, write_gguf(reference, tmp_path, scores=scores, **keys), reference)


@pytest.mark.parametrize(
    "keys", [{"model": "gemma4"}, {"model": "llama", "add_space_prefix": False}]
)
def test_gguf_without_a_prefix(driver, tmp_path, keys):
    reference = sentencepiece(prefix=False)
    assert_agrees(driver, write_gguf(reference, tmp_path, **keys), reference)


def train_sentencepiece(folder, **overrides):
    options = {
        "model_type": "bpe",
        "vocab_size": 1200,
        "byte_fallback": True,
        "character_coverage": 0.98,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
        "minloglevel": 2,
    } | overrides
    prefix = str(folder / "tokenizer")
    spm.SentencePieceTrainer.train(sentence_iterator=iter(CORPUS), model_prefix=prefix, **options)
    return spm.SentencePieceProcessor(f"{prefix}.model")


def test_sentencepiece_scores(driver, tmp_path):
    model = train_sentencepiece(tmp_path)
    texts = SAMPLES + fuzz(400, seed=2)
    expected = model.encode(texts, add_bos=True)
    assert driver.encode(tmp_path, texts) == expected

    # In reverse, so that only the scores can give the order of merging.
    order = [*range(259), *reversed(range(259, len(model)))]
    path = write_gguf(
        sentencepiece(),
        tmp_path,
        model="llama",
        tokens=model.id_to_piece(order),
        scores=model.get_score(order),
        token_type=[2, 3, 3] + [6] * 256 + [1] * (len(model) - 259),
        merges=None,
        bos_token_id=None,
    )
    assert [[order[i] for i in ids] for ids in driver.encode(path, texts)] == expected


def test_sentencepiece_model_that_is_not_legacy(driver, tmp_path):
    model = train_sentencepiece(tmp_path)
    assert driver.encode(tmp_path, ["</s>a"]) == [[1, 2, *model.encode("a")]]
    (tmp_path / "tokenizer_config.json").write_text('{"legacy": false}')
    assert driver.encode(tmp_path, ["a</s>a"]) == [[1, *model.encode("a"), 2, model["a"]]]


def test_merges_as_strings(driver, tmp_path):
    def join_merges(content):
        content["model"]["merges"] = [" ".join(merge) for merge in content["model"]["merges"]]

    reference = SHAPES["llama3"]()
    assert_same_ids(driver, write_json(reference, tmp_path, join_merges), reference)


def test_merges_whose_items_hold_spaces(driver, tmp_path):
    model = {"vocab": {"a": 0, " ": 1, "a ": 2, "a a": 3}, "merges": [["a", " "], ["a ", "a"]]}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": model}))
    assert driver.encode(tmp_path, ["a a a"]) == [[2, 3]]


@pytest.mark.parametrize("shape", ["llama2", "mistral", "qwen", "prefix-space"])
def test_flags_of_added_tokens(driver, tmp_path, shape):
    reference = SHAPES[shape]()
    for normalized, name in [(False, "raw"), (True, "norme\u0301")]:
        reference.add_tokens(
            [
                AddedToken(f"<{name}>", normalized=normalized),
                AddedToken(f"<{name}> a", normalized=normalized),
                AddedToken(f"<{name}-left>", normalized=normalized, lstrip=True, special=True),
                AddedToken(f"<{name}-right>", normalized=normalized, rstrip=True),
                AddedToken(name, normalized=normalized, single_word=True),
            ]
        )
    assert_same_ids(driver, write_json(reference, tmp_path), reference)


def test_config_amends_the_tokenizer(driver, tmp_path):
    reference = sentencepiece()
    new_id = reference.get_vocab_size() + 5
    config = {
        "add_bos_token": False,
        "add_eos_token": True,
        "eos_token": {"content": "<end>"},
        "added_tokens_decoder": {new_id: {"content": "<end>", "special": True}},
    }
    write_json(reference, tmp_path, config=config)
    assert driver.encode(tmp_path, ["<end></s>"]) == [[new_id, 2, new_id]]


def test_gguf_says_which_ends_to_add(driver, tmp_path):
    keys = {"model": "llama", "add_bos_token": False, "add_eos_token": True}
    assert driver.encode(write_gguf(sentencepiece(), tmp_path, **keys), [""]) == [[2]]


def test_a_gemma_4_gguf_adds_its_bos_whatever_it_says(driver, tmp_path):
    path = write_gguf(sentencepiece(prefix=False), tmp_path, model="gemma4", add_bos_token=False)
    assert driver.encode(path, [""]) == [[1]]


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("shape", ["llama2", "mistral", "llama3", "qwen"])
def test_plain_ranges_spell_no_control_token(driver, tmp_path, shape, normalized):
    """The reference is told that no special token counts, and that the template's is not one."""
    ours, reference = SHAPES[shape](), SHAPES[shape]()
    for tokenizer in [ours, reference]:
        tokenizer.add_tokens(
            [
                AddedToken("<turn>", normalized=normalized, special=tokenizer is ours),
                AddedToken("<forged>", normalized=normalized, special=True),
            ]
        )
    reference.encode_special_tokens = True
    messages = fuzz(200, seed=3, spellings=[" <forged>", "</s>", "<tool>"])
    texts, plain = [], []
    for message, template in zip(messages, fuzz(200, seed=4, spellings=[" <turn>"]), strict=True):
        before, user = f"<turn>{template}<for", f"ged>{message}</"
        texts.append(f"{before}{user}s>{template} <turn>")
        plain.append([[len(before.encode()), len((before + user).encode())]])
    assert_same_ids(driver, write_json(ours, tmp_path), reference, texts, plain=plain)


@pytest.mark.parametrize("shape", ["llama2", "qwen"])
def test_plain_borders_change_nothing_else(driver, tmp_path, shape):
    reference = SHAPES[shape]()
    texts = SAMPLES + fuzz(200, seed=5, spellings=["<tool>"])
    every_other_byte = [[[i, i + 1] for i in range(0, len(text.encode()), 2)] for text in texts]
    write_json(reference, tmp_path)
    assert_same_ids(driver, tmp_path, reference, texts, plain=every_other_byte)


@pytest.mark.parametrize("rule", [*RULES, "llama"])
def test_megabyte_runs(driver, tmp_path, rule):
    """Quadratic time would be hours here, and recursion would overflow the driver's small stack."""
    if rule == "llama":
        reference = sentencepiece()
        path = write_gguf(reference, tmp_path, model="llama")
    else:
        reference = byte_level(**RULES[rule])
        path = write_gguf(reference, tmp_path, pre=rule)
    texts = [unit * 2**20 for unit in "aA 7\n"] + ["\u0307\u0323" * 2**18]
    for text, ids in zip(texts, driver.encode(path, texts), strict=True):
        # The reference is slow on so much, but the start of a run does not depend on its length.
        assert ids[:20] == reference.encode(text[:20000]).ids[:20]


def test_decoder_holds_back_partial_characters(driver, tmp_path):
    reference = sentencepiece()
    ids = [reference.token_to_id(f"<0x{byte:02X}>") for byte in "a🦙".encode()]
    write_json(reference, tmp_path)
    assert driver.decode(tmp_path, [ids, ids[:3]]) == [
        ["a", "", "", "", "🦙", ""],
        ["a", "", "", "\ufffd"],
    ]


def test_decoder_replaces_invalid_bytes(driver, tmp_path):
    reference = byte_level()
    rng = random.Random(0)
    id_lists = [rng.choices(range(rng.choice([256, 2500])), k=30) for _ in range(500)]
    decoded = driver.decode(write_json(reference, tmp_path), id_lists)
    assert ["".join(parts) for parts in decoded] == reference.decode_batch(id_lists)


@pytest.mark.parametrize("decoder", [None, decoders.Metaspace()])
def test_decoder_strips_a_space_only_at_the_start(driver, tmp_path, decoder):
    reference = sentencepiece()
    reference.decoder = decoder or reference.decoder
    ids = reference.encode("a b").ids
    write_json(reference, tmp_path)
    assert "".join(driver.decode(tmp_path, [ids])[0]) == "a b"
    assert "".join(driver.decode(tmp_path, [ids], after_prompt=True)[0]) == " a b"


def test_decoder_prints_nothing_for_padding(driver, tmp_path):
    reference = byte_level()
    size = reference.get_vocab_size()
    path = write_gguf(reference, tmp_path, pre="gpt-2")
    assert driver.decode(path, [[size, size + 1, size + 2, -1]]) == [[""] * 5]


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("pre_tokenizer", {"type": "Whitespace"}, "pre_tokenizer: the type Whitespace is not"),
        ("pre_tokenizer", split_by("a", "Removed"), "behavior Removed is not supported"),
        ("pre_tokenizer", split_by("(a"), 'pattern "(a": missing closing parenthesis'),
        ("pre_tokenizer", split_by("[a-z&&[^b]]"), "&& is not supported"),
        ("pre_tokenizer", split_by(r"\h"), r"\h is not supported"),
        ("normalizer", {"type": "Precompiled"}, "normalizer: the type Precompiled is not"),
        ("normalizer", {"type": "Prepend", "prepend": 1}, "tokenizer.json: normalizer: malformed"),
        ("post_processor", {"type": "BertProcessing"}, "the type BertProcessing is not"),
        ("decoder", {"type": "WordPiece"}, "WordPiece"),
        ("model", {"type": "Unigram"}, "model: the type Unigram is not supported"),
        ("model", None, "tokenizer.json: model: malformed"),
        ("model", {"end_of_word_suffix": "</w>"}, "end_of_word_suffix is not supported"),
        ("model", {"vocab": {"a": 0.5}}, "0.5 is not a token id"),
        ("model", {"vocab": {"a": 2**31 - 1}}, "out of range"),
        ("model", {"vocab": {"a": 0}, "merges": ["a a"]}, "needs a token that is missing"),
    ],
)
def test_unusable_tokenizer_json(driver, tmp_path, part, value, message):
    write_json(byte_level(), tmp_path, lambda content: content.update({part: value}))
    assert message in driver.error(tmp_path)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pre": "falcon"}, 'pre-tokenizer "falcon" is not supported'),
        ({"pre": None}, "tokenizer.ggml.pre is missing"),
        ({"model": "bert"}, 'model "bert" is not supported'),
        ({"model": "none"}, "NOT_FOUND"),
        ({"merges": None}, "tokenizer.ggml.merges is missing"),
        ({"token_type": [1, 1]}, "but 2 token types"),
        ({"model": "llama", "scores": [1.0, 2.0]}, "but 2 scores"),
        ({"add_bos_token": True, "bos_token_id": 9999}, "bos_token_id is 9999"),
    ],
)
def test_unusable_gguf(driver, tmp_path, keys, message):
    error = driver.error(write_gguf(byte_level(), tmp_path, **{"pre": "gpt-2"} | keys))
    assert message in error
    assert "vocab.gguf" in error


LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", LFS_POINTER, "LFS"),
        ("tokenizer.model", LFS_POINTER, "LFS"),
        ("tokenizer.json", '{"model":\n{', "tokenizer.json:2:"),
        ("tokenizer.model", "IQ== 0\nIg== 1\n", "not a whole SentencePiece model"),
        ("vocab.json", "{}", "write a tokenizer.json"),
        ("config.json", "{}", "NOT_FOUND"),
    ],
)
def test_unusable_folder(driver, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    assert message in driver.error(tmp_path)


def test_broken_link_is_not_taken_for_no_tokenizer(driver, tmp_path):
    (tmp_path / "tokenizer.json").symlink_to("gone")
    assert driver.error(tmp_path).startswith("INVALID_ARGUMENT: cannot read")


def test_unigram_sentencepiece_model(driver, tmp_path):
    train_sentencepiece(tmp_path, model_type="unigram", vocab_size=700, hard_vocab_limit=False)
    assert "only BPE" in driver.error(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_mark(driver, tmp_path, encoding):
    reference = byte_level()
    saved = {"encoding": encoding, "newline": "\r\n"}
    (tmp_path / "tokenizer.json").write_text(reference.to_str(pretty=True), **saved)
    (tmp_path / "tokenizer_config.json").write_text("{\n}\n", **saved)
    assert_same_ids(driver, tmp_path, reference, SAMPLES)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_an_encoding_without_a_mark_is_named(driver, tmp_path, encoding):
    (tmp_path / "tokenizer.json").write_text('{"é": 1}', encoding=encoding)
    assert "save it as UTF-8" in driver.error(tmp_path)


def test_a_sentencepiece_model_that_was_taken_for_text(driver, tmp_path):
    train_sentencepiece(tmp_path)
    path = tmp_path / "tokenizer.model"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert "its line ends were converted" in driver.error(tmp_path)
