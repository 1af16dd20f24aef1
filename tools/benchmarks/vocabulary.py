"""A made-up tokenizer and chat template, with which a model of random weights can be served.

Each word is one token, so a reply that comes back in the next turn has the same tokens.
"""

import itertools
import string

import gguf

TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}:{{ message.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant:{% endif %}"
)


def words(count: int) -> list[str]:
    """The shortest come first, so each is an earlier one and a letter, which is how they merge."""
    letters = string.ascii_lowercase
    spelled = (word for n in itertools.count(1) for word in itertools.product(letters, repeat=n))
    return ["".join(word) for word in itertools.islice(spelled, count)]


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    kinds = {"<unk>": gguf.TokenType.UNKNOWN}
    kinds |= dict.fromkeys(["<s>", "</s>"], gguf.TokenType.CONTROL)
    kinds |= {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
    kinds |= dict.fromkeys("▁" + string.ascii_lowercase, gguf.TokenType.NORMAL)
    kinds |= {f"▁{word}": gguf.TokenType.NORMAL for word in words(size - len(kinds))}
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(kinds))
    writer.add_token_types(list(kinds.values()))
    writer.add_token_scores([0.0] * size)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)
    writer.add_chat_template(TEMPLATE)
