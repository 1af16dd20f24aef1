"""Tiny random checkpoints in Hugging Face layout, made by transformers."""

import contextlib
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.helpers import reference
from tests.helpers.prose import manual

TINY_CONFIG = {
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

transformers.logging.disable_progress_bar()


def tiny_checkpoint(
    folder, *, family="llama", tokenizer=False, dtype=torch.float32, seed=0, **config
):
    """Saves a random model in `folder` and returns the folder. `config` overrides TINY_CONFIG.

    `tokenizer` adds a byte-level BPE and CHAT_TEMPLATE: True for one that fills the vocabulary,
    or else its number of tokens.
    """
    config = transformers.AutoConfig.for_model(family, **(TINY_CONFIG | config))
    save_random(config, folder, dtype, seed)
    if tokenizer:
        tiny_tokenizer(config.vocab_size if tokenizer is True else tokenizer).save_pretrained(
            folder
        )
    return Path(folder)


def save_random(config, folder, dtype=torch.float32, seed=0, spreads=None):
    """`spreads` has the mean and deviation of the tensors whose names end with its keys."""
    model = reference.model_class(config).from_config(config)
    randomize(model, seed, spreads or {})
    model.to(dtype).save_pretrained(folder)
    return Path(folder)


def tiny_tokenizer(size):
    """A tokenizer like SmolLM2's, of at least 259 tokens. SPECIAL_TOKENS have ids 0 to 2."""
    split = tokenizers.pre_tokenizers
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE())
    bpe.pre_tokenizer = split.Sequence(
        [split.Digits(individual_digits=True), split.ByteLevel(add_prefix_space=False)]
    )
    bpe.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=split.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator([manual()[:20_000]], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe,
        bos_token=SPECIAL_TOKENS[1],
        eos_token=SPECIAL_TOKENS[2],
        chat_template=CHAT_TEMPLATE,
    )


def random_tokens(count, vocabulary=TINY_CONFIG["vocab_size"]):
    """Repeatable ids. They begin with the last and the first, where indexing goes wrong."""
    ids = np.random.default_rng(count).integers(vocabulary, size=count).tolist()
    return [vocabulary - 1, 0, *ids][:count]


@contextlib.contextmanager
def edited_tensors(folder):
    """Yields the checkpoint's tensors by name, and saves the changes made to them."""
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    yield tensors
    save_file(tensors, path, metadata={"format": "pt"})


def randomize(model, seed, spreads):
    """Keeps activations, scores and logits near unit size, so that every weight shows in them.

    The default initialization has uniform attention, unit norms and zero biases, which hide bugs.
    """
    generator = torch.Generator().manual_seed(seed)
    for name, weight in reference.weights(model).items():
        if weight.ndim >= 2 and not name.endswith("bias"):
            usual = 0, weight.shape[-1] ** -0.5
        else:  # A norm that starts at zero has 1 added to it.
            usual = int(weight.any() and not name.endswith("bias")), 0.25
        spread = next((spreads[end] for end in spreads if name.endswith(end)), usual)
        weight.normal_(*spread, generator=generator)
