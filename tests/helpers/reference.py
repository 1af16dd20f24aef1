"""The reference implementation, transformers, and measures of distance from it."""

import torch
import transformers


def model_class(config):
    if getattr(config, "vision_config", None):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def load_model(folder):
    loader = model_class(transformers.AutoConfig.from_pretrained(folder))
    return loader.from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager"
    ).eval()


def weights(model):
    """The parameters and the saved buffers by name, tied ones once. They share its memory."""
    saved = model.state_dict()
    return {name: saved[name] for name, _ in model.named_parameters()} | {
        name: saved[name] for name, _ in model.named_buffers() if name in saved
    }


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
