"""Gives a tiny checkpoint a multi-token-prediction head, which is transformers' own MtpModel."""

import copy
import re

import gguf
import numpy as np
import torch
from transformers.modeling_layers import MtpModel

from tests.helpers import gguf_layouts, reference
from tests.helpers.checkpoints import edited_tensors, randomize
from tests.helpers.gguf_files import write_gguf

# The modules around the head's layer: in Qwen's files, in DeepSeek's and GLM's, and in GGUF.
MODULES = {
    "enorm": ("pre_fc_norm_embedding", "enorm", gguf.MODEL_TENSOR.NEXTN_ENORM),
    "hnorm": ("pre_fc_norm_hidden", "hnorm", gguf.MODEL_TENSOR.NEXTN_HNORM),
    "eh_proj": ("fc", "eh_proj", gguf.MODEL_TENSOR.NEXTN_EH_PROJ),
    "post_norm": ("norm", "shared_head.norm", gguf.MODEL_TENSOR.NEXTN_SHARED_HEAD_NORM),
}


def add_head(folder, model=None):
    """Adds a random head to the checkpoint in `folder`, under the names of its family."""
    head = Head(model or reference.load_model(folder))
    with edited_tensors(folder) as tensors:
        tensors |= head.published()
    return head


class Head:
    def __init__(self, model):
        self.model, self.config = model, model.config
        self.config.num_mtp_layers = 1
        self.qwen = self.config.model_type.startswith("qwen")
        kinds = ["full_attention"] if self.qwen else getattr(self.config, "layer_types", None)
        self.config.mtp_layer_types = kinds and kinds[:1]
        self.config.mtp_mlp_layer_types = ["sparse"]
        self.mtp = MtpModel(model, 1).eval()
        self.layer = self.mtp.layers[0]
        # MtpModel takes the last layer's first norm, which is gated if that layer is recurrent.
        for name in "enorm", "hnorm", "post_norm":
            setattr(self.layer, name, copy.deepcopy(model.get_decoder().norm))
        # GLM's layers also return their selection, which it does not expect.
        self.layer.mtp_block.register_forward_hook(lambda _, __, y: y[0] if type(y) is tuple else y)
        randomize(self.layer, 1, {"e_score_correction_bias": (0, 0.1)})

    def published(self):
        """DeepSeek's and GLM's files repeat the embedding and the output matrix."""
        layer = "mtp.layers.0" if self.qwen else f"model.layers.{self.config.num_hidden_layers}"
        tensors = {}
        for name, weight in reference.weights(self.layer).items():
            module, rest = name.split(".", 1)
            if module == "mtp_block":
                tensors[f"{layer}.{rest}"] = weight
            elif self.qwen:
                tensors[f"mtp.{MODULES[module][0]}.{rest}"] = weight
            else:
                tensors[f"{layer}.{MODULES[module][1]}.{rest}"] = weight
        if not self.qwen:
            tensors[f"{layer}.embed_tokens.weight"] = self.mtp.embed_tokens.weight
            tensors[f"{layer}.shared_head.head.weight"] = self.mtp.shared_head.weight
        return {name: weight.detach().clone() for name, weight in tensors.items()}

    def write_gguf(self, folder, path, formats="f32"):
        """The model in `folder` and this head, whose tensors stay f32."""
        layers, extra = self.config.num_hidden_layers, []
        for name, weight in reference.weights(self.layer).items():
            values = gguf_layouts.converted(self.config, name, weight.numpy())
            module, rest = name.split(".", 1)
            if module == "mtp_block":
                parts = gguf_layouts.arranged(self.config, f"model.layers.0.{rest}", values)
            else:
                parts = {f"{gguf.TENSOR_NAMES[MODULES[module][2]].format(bid=0)}.{rest}": values}
            for part, array in parts.items():
                extra.append((re.sub("^blk.0", f"blk.{layers}", part), np.ascontiguousarray(array)))
        keys = {"block_count": layers + 1, "nextn_predict_layers": 1}
        return write_gguf(folder, path, formats, extra, keys)

    @torch.no_grad()
    def target_states(self, tokens):
        return self.model.get_decoder()(torch.tensor([tokens]), use_cache=False)[0][0]

    @torch.no_grad()
    def run(self, tokens, states):
        """The logits and the head's own states. Each token comes with the state before it."""
        positions = torch.arange(1, len(tokens) + 1)[None]
        own = self.mtp.forward_layer(0, states[None], positions, None, torch.tensor([tokens]))[0]
        return self.mtp.shared_head(own), own

    def guess(self, tokens, states, count):
        """Greedy guesses, each from the head's own last state. Nothing is cached."""
        guesses = []
        for _ in range(count):
            logits, own = self.run(tokens + guesses, states)
            guesses.append(int(logits[-1].argmax()))
            states = torch.cat([states, own[-1:]])
        return guesses
