"""A model that recites given texts, for replies that no small real model writes on demand."""

import math

import tokenizers
import transformers

from tests.helpers.checkpoints import SPECIAL_TOKENS, edited_tensors, tiny_checkpoint

CUE, NEXT = 30, 60  # The logits of a text's first token, and of the one that follows another.


def cut(text, taken):
    """Short pieces that are not `taken`, so that markers and characters span several tokens."""
    pieces = [""]
    for letter in text:
        if pieces[-1] and pieces[-1] not in taken and pieces[-1] not in pieces[:-1]:
            pieces.append("")
        pieces[-1] += letter
    while pieces[-1] in taken or pieces[-1] in pieces[:-1]:
        pieces[-2:] = [pieces[-2] + pieces[-1]]
    return pieces


def scripted_checkpoint(folder, texts, template):
    """Saves the model. Returns, for each of the texts, the logit bias that makes it say that one.

    Each text has tokens of its own, which no prompt contains. The layers add nothing, so the head
    sees the last token alone, and maps it to the next. A prompt takes a token for each byte.
    """
    split = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    words = [*SPECIAL_TOKENS, *sorted(split.alphabet())]
    cues, following = {}, {}
    for text in texts:
        first = len(words)
        [(spelling, _)] = split.pre_tokenize_str(text)
        words += cut(spelling, set(words))
        cues[text] = {str(first): CUE}
        following |= {token: token + 1 for token in range(first, len(words))}
        following[len(words) - 1] = SPECIAL_TOKENS.index("<|im_end|>")

    width = -(-len(following) // 64) * 64
    shape = {"vocab_size": len(words), "hidden_size": width, "head_dim": 16, "num_hidden_layers": 1}
    tiny_checkpoint(folder, max_position_embeddings=8192, **shape)
    with edited_tensors(folder) as tensors:
        for name, tensor in tensors.items():
            tensor.fill_("norm" in name)
        for axis, (token, successor) in enumerate(following.items()):
            tensors["model.embed_tokens.weight"][token, axis] = 1
            tensors["lm_head.weight"][successor, axis] = NEXT / math.sqrt(width)

    bpe = tokenizers.Tokenizer(tokenizers.models.BPE({w: id for id, w in enumerate(words)}, []))
    bpe.pre_tokenizer, bpe.decoder = split, tokenizers.decoders.ByteLevel()
    bpe.add_special_tokens(SPECIAL_TOKENS)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe, eos_token="<|im_end|>", chat_template=template
    ).save_pretrained(folder)
    return cues
