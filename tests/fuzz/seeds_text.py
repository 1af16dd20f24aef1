"""Writes the seeds of the text fuzzers, from the tests' fixtures.

python -m tests.fuzz.seeds_text
"""

import io
import json
from pathlib import Path

import sentencepiece as spm
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer

from tests.chat import test_chat_rendering as rendering
from tests.chat import test_jinja_language as language
from tests.grammar.test_schema_keywords import CASES
from tests.grammar.test_schema_strings import FORMATS
from tests.tokenizer.shapes import RULES

CORPUS = Path(__file__).parent / "corpus"
TEXT = "<s> I'm  he\u0301re, 123 日<tool> \n"


def dumps(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def trained(pre_tokenizer, decoder, normalizer=None, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer, decoder
    tokenizer.normalizer = normalizer
    trainer = BpeTrainer(vocab_size=32, special_tokens=["<s>"], show_progress=False)
    tokenizer.train_from_iterator([TEXT], trainer)
    tokenizer.add_tokens([AddedToken("<tool>", rstrip=normalizer is not None)])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return tokenizer.to_str()


def stored(*values):
    """The stored form of small numbers, of strings, of lists, and of records as tuples."""
    out = b""
    for value in values:
        if isinstance(value, str):
            out += stored(len(value.encode())) + value.encode()
        elif isinstance(value, list):
            out += stored(len(value), *value)
        else:
            out += stored(*value) if isinstance(value, tuple) else bytes([value])
    return out


def tokenizer_seeds():
    config = {
        "add_eos_token": True,
        "eos_token": {"content": "</s>"},
        "legacy": False,
        "added_tokens_decoder": {"50": {"content": "</s>", "special": True, "lstrip": True}},
    }
    for rule in ["smollm", "llama-bpe", "deepseek-v3"]:
        last = pre.ByteLevel(add_prefix_space=False, use_regex=rule == "smollm")
        steps = pre.Sequence([*RULES[rule]["splits"], last])
        yield rule, (trained(steps, decoders.ByteLevel()), "", TEXT)
    marks = [normalizers.NFC(), normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    undo = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Strip(" ", left=1)]
    options = {"unk_token": "<s>", "fuse_unk": True, "byte_fallback": True}
    content = trained(
        pre.Metaspace(), decoders.Sequence(undo), normalizers.Sequence(marks), **options
    )
    yield "metaspace", (content, dumps(config), TEXT + "</s>한")

    model = io.BytesIO()
    spm.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT]),
        model_writer=model,
        model_type="bpe",
        vocab_size=30,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    yield "sentencepiece", (model.getvalue(), dumps(config), TEXT)

    tokens = [(3, "<s>"), (1, "a"), (1, "b"), (1, "ab"), (1, " "), (1, "▁"), (2, "\n"), (0, "")]
    shared = (1, tokens, [(1, 2, 3, 0)], [("<s>", 0, 1, 0, 0, 0)])
    split = (5, r"\s+(?!\S)|\p{L}+", "")
    yield "stored-bytes", (stored(*shared, [], [split], [0], [], 1, 1, 0, 0, 0), "", "ab  a<s>b")
    steps = [(0, "", ""), (2, "▁", ""), (1, " ", "▁")], [(4, "▁", ""), (6, "▁", ""), (7, "b", "")]
    yield "stored-characters", (stored(*shared, *steps, [], [0], 0, 0, 1, 0, 1), "", "ab " + TEXT)


def template_seeds():
    short = {"messages": [rendering.QUESTION], "tools": rendering.TOOLS[:1]}
    for style, source in rendering.TEMPLATES.items():
        calls = rendering.call(dumps(rendering.ARGUMENTS), None, reasoning="Look.")
        messages = [rendering.say("system", rendering.parts("Be", "brief")), rendering.QUESTION]
        yield style, (source, dumps(short | {"messages": [*messages, calls, rendering.RESULT]}))
    for index, source in enumerate(language.SOURCES[:-14]):
        words = set("".join(c if c.isalnum() else " " for c in source).split())
        used = {name: value for name, value in language.VARIABLES.items() if name in words}
        yield f"language-{index:03}", (source, dumps({"messages": [{"role": "tool"}]} | used))


def schema_seeds():
    for name, (schema, values) in CASES.items():
        yield name, (dumps(schema), dumps(values[0]))
    for name in ["date", "ipv4", "uuid4"]:
        yield f"format-{name}", (dumps({"format": name}), dumps(FORMATS[name][1][0]))
    for name, pattern, value in [
        ("classes", r"^\d{3}-\w+\.[^\d\n][\]\-a-c]\s?$", "123-a_b.é]"),
        ("escapes", r'^"\t\x41\u00e9\u{1F600}\ud83d\ude01\p{Zs}$', '"\tAé😀😁 '),
        ("lookaheads", r"^(?=.*\d)(?!\.)(?<x>a|b{2,3}?|(?:1))*$", "a1bb"),
    ]:
        yield f"pattern-{name}", (dumps({"pattern": pattern, "maxLength": 20}), dumps(value))
    bounds = {"type": "number", "multipleOf": 0.25, "exclusiveMinimum": -10.5, "maximum": 205}
    yield "numbers", (dumps(bounds), "-0.75")


ARGUMENTS = '{"zip": "é\\"1", "n": [-1.5, null]}'
OBJECT = f'{{"name": "f", "arguments": {ARGUMENTS}}}'
DEEPSEEK = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"

# For each format, the signs that select it and a reply.
REPLIES = {
    "gpt-oss": (
        "<|channel|><|message|>functions.",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
        f"to=functions.f <|constrain|>json<|message|>{ARGUMENTS}",
    ),
    "gemma": (
        "<|channel><|tool_call>",
        '<|channel>thought\nHm.<channel|><|tool_call>call:f{zip:<|"|>é<|"|>,n:[1]}<tool_call|>',
    ),
    "dsml": (
        "｜DSML｜function_calls>",
        '<｜DSML｜function_calls>\n<｜DSML｜invoke name="f">\n<｜DSML｜parameter name="zip" '
        'string="true">1</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>',
    ),
    "deepseek-v3": (
        "<｜tool▁calls▁begin｜>```json",
        DEEPSEEK.format(f"function<｜tool▁sep｜>f\n```json\n{ARGUMENTS}\n```"),
    ),
    "deepseek-v31": (
        "<｜tool▁calls▁begin｜><think>",
        "Hm.</think>" + DEEPSEEK.format(f"f<｜tool▁sep｜>{ARGUMENTS}"),
    ),
    "ministral": ("[THINK][TOOL_CALLS][ARGS]", f"[THINK]Hm[/THINK][TOOL_CALLS]f[ARGS]{ARGUMENTS}"),
    "mistral": ("[TOOL_CALLS]", f"[TOOL_CALLS] [{OBJECT}, {OBJECT}]"),
    "glm5": (
        "<tool_call></arg_key><arg_value>",
        "<tool_call>f<arg_key>zip</arg_key><arg_value>1</arg_value></tool_call>",
    ),
    "glm46": (
        "<tool_call><arg_key>",
        "<tool_call>f\n<arg_key>n</arg_key>\n<arg_value>[1]</arg_value>\n</tool_call>",
    ),
    "qwen35": (
        "<tool_call><function=<parameter=",
        "<tool_call>\n<function=f>\n<parameter=n>\nNone\n</parameter>\n</function>\n</tool_call>",
    ),
    "granite": (
        "Here is my thought process:<|tool_call|>",
        f"Here is my thought process: Hm. Here is my response: <|tool_call|>[{OBJECT}]",
    ),
    "hermes": (
        "<tool_call></think><response></response>.",
        f"<think>Hm.</think><tool_call>\n{OBJECT}\n</tool_call>",
    ),
    "llama": ('<|start_header_id|>"parameters"', OBJECT.replace("arguments", "parameters")),
}


def tool_call_seeds():
    properties = {"zip": {"$ref": "#/$defs/z"}, "n": {"type": ["array", "null"]}}
    parameters = {"properties": properties, "$defs": {"z": {"anyOf": [{"type": "string"}]}}}
    tools = {"tools": [{"function": {"name": "f", "parameters": parameters}}]}
    history = {"messages": [rendering.call({}, "So.", thinking="Hm."), rendering.RESULT]}
    for name, (signs, reply) in REPLIES.items():
        yield name, (signs, reply, dumps(tools | history))
        yield f"{name}-required", ("required " + signs, reply, dumps(tools))
    schema = dumps(tools | {"schema": {"type": "string"}})
    yield "schema", ("joined single <tool_call></think>.", '<think>Hm.</think>"a"', schema)


def main():
    for seeds in [tokenizer_seeds, template_seeds, schema_seeds, tool_call_seeds]:
        folder = CORPUS / seeds.__name__.removesuffix("_seeds")
        folder.mkdir(parents=True, exist_ok=True)
        for name, parts in seeds():
            encoded = [part.encode() if isinstance(part, str) else part for part in parts]
            (folder / name).write_bytes(b"\n====\n".join(encoded))


if __name__ == "__main__":
    main()
