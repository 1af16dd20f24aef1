"""The reference implementation, transformers, and measures of distance from it."""

import torch
import transformers


def load_model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


@torch.no_grad()
def logits(model, tokens):
    return model(torch.tensor([tokens]), use_cache=False).logits[0].numpy()


def mean_kl(expected, actual):
    """The mean over rows of KL(expected || actual) in nats, given logits."""
    total = 0.0
    for rows in zip(*(torch.tensor(x).split(64) for x in (expected, actual)), strict=True):
        p, q = (x.double().log_softmax(-1) for x in rows)
        total += (p.exp() * (p - q)).sum().item()
    return total / len(expected)
