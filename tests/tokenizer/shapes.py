"""Small tokenizers in the shapes of real ones, and the files that hold them."""

import functools
import json

import gguf
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer

from tests.tokenizer.texts import SAMPLES, fuzz

CORPUS = SAMPLES * 5 + fuzz(1500, seed=0)

_CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = [f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"]
_WORDS = [_CONTRACTIONS, _LEAD + r"\p{L}+"]
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"


def split(pattern):
    return pre.Split(Regex(pattern), "isolated")


def split_by(pattern, behavior="Isolated"):
    """The same, as tokenizer.json spells it."""
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior}


def _rule(*alternatives):
    return [split("|".join([*alternatives, r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"]))]


_LLAMA3 = _rule(*_WORDS, r"\p{N}{1,3}", _SYMBOLS + r"[\r\n]*")

# By GGUF's name for the rule, the arguments of `byte_level` that give the model's own pipeline.
RULES = {
    "gpt-2": {"use_regex": True},
    "smollm": {"splits": [pre.Digits(individual_digits=True)], "use_regex": True},
    "llama-bpe": {"splits": _LLAMA3, "ignore_merges": True, "bos": True},
    "glm4": {"splits": _LLAMA3, "ignore_merges": True},
    "qwen2": {"splits": _rule(*_WORDS, r"\p{N}", _SYMBOLS + r"[\r\n]*"), "nfc": True},
    "qwen35": {
        "splits": _rule(
            _CONTRACTIONS, _LEAD + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
        ),
        "nfc": True,
    },
    "gpt-4o": {
        "splits": _rule(
            *(f"{word}{_CONTRACTIONS}?" for word in _CASED), r"\p{N}{1,3}", _SYMBOLS + r"[\r\n/]*"
        )
    },
    "tekken": {
        "splits": _rule(*_CASED, r"\p{N}", _SYMBOLS + r"[\r\n/]*"),
        "ignore_merges": True,
        "bos": True,
    },
    "deepseek-v3": {
        "splits": [
            split(r"\p{N}{1,3}"),
            split("[\u4e00-\u9fa5\u3040-\u30ff]+"),
            *_rule(
                r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+""",
                r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
                r" ?[\p{P}\p{S}]+[\r\n]*",
            ),
        ]
    },
}


@functools.cache
def _train(bytewise):
    """Trains on unsplit text, so that a cut in the wrong place changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    if bytewise:
        tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
        options = {"initial_alphabet": pre.ByteLevel.alphabet()}
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        reserved = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
        options = {"special_tokens": reserved, "limit_alphabet": 180}
    trainer = BpeTrainer(vocab_size=2500, show_progress=False, **options)
    tokenizer.train_from_iterator(CORPUS, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def _finish(tokenizer, template):
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.add_tokens([AddedToken("<tool>", normalized=False)])
    ids = [(name, tokenizer.token_to_id(name)) for name in ["<s>", "</s>"]]
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=ids)
    return tokenizer


def byte_level(splits=(), use_regex=False, prefix=False, nfc=False, ignore_merges=False, bos=False):
    vocab, merges = _train(bytewise=True)
    # Only ignore_merges reaches the tokens whose merges are left out.
    merges = [merge for rank, merge in enumerate(merges) if rank % 20]
    tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=ignore_merges))
    if nfc:
        tokenizer.normalizer = normalizers.NFC()
    last = pre.ByteLevel(add_prefix_space=prefix, use_regex=use_regex)
    tokenizer.pre_tokenizer = pre.Sequence([*splits, last])
    tokenizer.decoder = decoders.ByteLevel()
    return _finish(tokenizer, "<s> $A" if bos else "$A")


def sentencepiece(pre_tokenizer=None, prefix=True, byte_fallback=True, template="<s> $A"):
    """Without a pre-tokenizer, the normalizer marks the spaces, as in older Llama 2 files."""
    vocab, _ = _train(bytewise=False)
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(vocab, key=vocab.get)
        for cut in range(1, len(token))
        if token[:cut] in vocab and token[cut:] in vocab and vocab[token] > vocab["<0xFF>"]
    ]
    model = models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback)
    tokenizer = Tokenizer(model)
    if pre_tokenizer:
        tokenizer.pre_tokenizer = pre_tokenizer
    else:
        steps = [normalizers.Prepend("▁")] * prefix + [normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", left=1)] * prefix)
    tokenizer.add_special_tokens(["<unk>"])
    return _finish(tokenizer, template)


def write_json(tokenizer, folder, edit=None, config=None):
    content = json.loads(tokenizer.to_str())
    if edit:
        edit(content)
    (folder / "tokenizer.json").write_text(json.dumps(content))
    if config:
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def write_gguf(tokenizer, folder, **overrides):
    """Writes the vocabulary, padded by two ids. An override of None leaves that key out."""
    vocab = tokenizer.get_vocab()
    tokens = sorted(vocab, key=vocab.get)
    types = [gguf.TokenType.NORMAL] * len(tokens)
    if "<0x00>" in vocab:
        types[vocab["<0x00>"] : vocab["<0xFF>"] + 1] = [gguf.TokenType.BYTE] * 256
    for index, token in tokenizer.get_added_tokens_decoder().items():
        types[index] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
    keys = {
        "model": "gpt2",
        "tokens": [*tokens, f"[PAD{len(tokens)}]", f"[PAD{len(tokens) + 1}]"],
        "token_type": [*map(int, types), int(gguf.TokenType.UNUSED), int(gguf.TokenType.NORMAL)],
        "merges": [" ".join(merge) for merge in json.loads(tokenizer.to_str())["model"]["merges"]],
        "bos_token_id": vocab.get("<s>"),
    } | overrides
    writer = gguf.GGUFWriter(folder / "vocab.gguf", "llama")
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "vocab.gguf"
