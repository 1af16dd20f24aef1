"""Random DFlash drafters in the published layout, and their equations in plain PyTorch."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from tests.helpers import reference

HEADS, KV_HEADS, HEAD_SIZE, FFN_SIZE = 4, 2, 16, 96
SECOND = {"conv_kernel_size": 2, "conv_group_size": 16, "selector_rank": 24, "selector_top_k": 6}


def write_dflash(folder, target, version=2, dtype=torch.float32, own=None, **config):
    """Saves a drafter for the folder `target`. `own` adds to dflash_config, `config` beside it.

    Its first layer has a window, and its second has none.
    """
    model = json.loads(Path(target, "config.json").read_text())
    model = model.get("text_config", model)
    depth = model["num_hidden_layers"]
    own = (
        {"block_size": 8, "mask_token_id": 5, "target_layer_ids": [depth - 2, 0]}
        | (SECOND if version == 2 else {})
        | (own or {})
    )
    config = {
        "architectures": ["DFlash2DraftModel" if version == 2 else "DFlashDraftModel"],
        "model_type": "qwen3",
        "dflash_config": {key: value for key, value in own.items() if value is not None},
        "vocab_size": model["vocab_size"],
        "hidden_size": model["hidden_size"],
        "num_target_layers": depth,
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"],
        "use_sliding_window": True,
        "sliding_window": 24,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD_SIZE,
        "intermediate_size": FFN_SIZE,
        "rms_norm_eps": 1e-5,
        "rope_parameters": {"rope_type": "default", "rope_theta": 5000.0},
        **({"is_causal": False} if version == 2 else {}),
        **config,
    }
    generator = torch.Generator().manual_seed(version)
    tensors = {}
    for name, shape in _shapes(config, own).items():
        spread = (0, shape[-1] ** -0.5) if len(shape) == 2 else (1, 0.25)
        if name.endswith(("codebook", "base_kernel")):
            spread = 0, 0.6
        tensors[name] = torch.empty(shape).normal_(*spread, generator=generator).to(dtype)
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(config))
    save_file(tensors, Path(folder, "model.safetensors"), metadata={"format": "pt"})
    return Path(folder)


def _shapes(config, own):
    width, second = config["hidden_size"], "selector_rank" in own
    layer = {
        "input_layernorm.weight": (width,),
        "post_attention_layernorm.weight": (width,),
        "self_attn.q_proj.weight": (HEADS * HEAD_SIZE, width),
        "self_attn.k_proj.weight": (KV_HEADS * HEAD_SIZE, width),
        "self_attn.v_proj.weight": (KV_HEADS * HEAD_SIZE, width),
        "self_attn.o_proj.weight": (width, HEADS * HEAD_SIZE),
        "self_attn.q_norm.weight": (HEAD_SIZE,),
        "self_attn.k_norm.weight": (HEAD_SIZE,),
        "mlp.gate_proj.weight": (FFN_SIZE, width),
        "mlp.up_proj.weight": (FFN_SIZE, width),
        "mlp.down_proj.weight": (width, FFN_SIZE),
    }
    tapped = len(own["target_layer_ids"] or range(config["num_hidden_layers"]))
    shapes = {"fc.weight": (width, tapped * width)}
    shapes |= {"hidden_norm.weight": (width,), "norm.weight": (width,)}
    if second:
        taps, rank = own["conv_kernel_size"], own["selector_rank"]
        for name in "attention_conv", "mlp_conv":
            layer[f"{name}.base_kernel"] = 2, taps, width
            changes = 2 * taps * (width // own["conv_group_size"])
            layer[f"{name}.kernel_projection.weight"] = changes, width
        shapes["candidate_selector.hidden_projection.weight"] = rank, width
        for name in "predecessor", "successor":
            shapes[f"candidate_selector.{name}_codebook"] = config["vocab_size"], rank
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    return shapes


class DFlash:
    """Keeps no cache: each block starts from the whole text, and from transformers' states."""

    def __init__(self, folder, target):
        self.folder, self.target_folder = folder, target
        self.target = reference.load_model(target)
        self.config = json.loads(Path(folder, "config.json").read_text())
        self.own = self.config | self.config["dflash_config"]
        tensors = load_file(Path(folder, "model.safetensors"))
        self.tensors = {name: tensor.float() for name, tensor in tensors.items()}
        self.second = "selector_rank" in self.own
        spread = torch.linspace(1, self.own["num_target_layers"] - 3, self.own["num_hidden_layers"])
        self.own.setdefault("target_layer_ids", spread.round().int().tolist())

    @torch.no_grad()
    def block(self, text, rows, heard=slice(None)):
        """The logits of the last token and of the masks, each followed by any selector's state.

        `heard` picks the positions whose states the drafter has.
        """
        states = self.target(torch.tensor([text]), output_hidden_states=True).hidden_states
        tapped = torch.cat([states[i + 1][0, :-1] for i in self.own["target_layer_ids"]], -1)
        context = self._norm(self._linear(tapped[heard], "fc"), "hidden_norm")
        tokens = [text[-1]] + [self.own["mask_token_id"]] * (rows - 1)
        x = self.target.get_input_embeddings().weight[tokens]
        x = x * self.own.get("input_embedding_scale", 1)
        for index, kind in enumerate(self.config["layer_types"]):
            at = f"layers.{index}"
            u = self._norm(x, f"{at}.input_layernorm")
            y = self._attend(self._filter(u, u, f"{at}.attention_conv", 0), context, at, kind)
            x = x + self._filter(y, u, f"{at}.attention_conv", 1)
            u = self._norm(x, f"{at}.post_attention_layernorm")
            y = self._feed(self._filter(u, u, f"{at}.mlp_conv", 0), f"{at}.mlp")
            x = x + self._filter(y, u, f"{at}.mlp_conv", 1)
        x = self._norm(x, "norm")
        logits = self.target.get_output_embeddings()(x) * self.own.get("output_multiplier", 1)
        if cap := self.own.get("final_logit_softcapping"):
            logits = (logits / cap).tanh() * cap
        if not self.second:
            return logits
        return torch.cat([logits, self._linear(x, "candidate_selector.hidden_projection")], -1)

    def guesses(self, text, count, heard=slice(None)):
        rows = self.block(text, count + 1, heard)[1:]
        if not self.second:
            return rows.argmax(-1).tolist()
        picks = text[-1:]
        for row in rows:
            logits, state = row.tensor_split([self.config["vocab_size"]])
            best = logits.topk(self.own["selector_top_k"])
            before = self.tensors["candidate_selector.predecessor_codebook"][picks[-1]]
            after = self.tensors["candidate_selector.successor_codebook"][best.indices]
            picks.append(best.indices[(best.values + after @ (before * state)).argmax()].item())
        return picks[1:]

    def _linear(self, x, name):
        return x @ self.tensors[f"{name}.weight"].T

    def _norm(self, x, name):
        weight = self.tensors[f"{name}.weight"]
        return torch.rms_norm(x, weight.shape, weight, self.config["rms_norm_eps"])

    def _feed(self, x, at):
        gate, up = (self._linear(x, f"{at}.{name}_proj") for name in ("gate", "up"))
        return self._linear(gate * gate.sigmoid() * up, f"{at}.down_proj")

    def _filter(self, x, normed, at, side):
        if not self.second:
            return x
        changes = self._linear(normed, f"{at}.kernel_projection")
        changes = changes.repeat_interleave(self.own["conv_group_size"], -1)
        base = self.tensors[f"{at}.base_kernel"]
        taps = (base + changes.unflatten(-1, base.shape))[:, side]
        result = torch.zeros_like(x)
        for row in range(len(x)):
            for back in range(min(row + 1, taps.shape[1])):
                result[row] += taps[row, back] * x[row - back]
        return result

    def _attend(self, x, context, at, kind):
        def heads(rows, name):
            return self._linear(rows, f"{at}.self_attn.{name}_proj").unflatten(-1, (-1, HEAD_SIZE))

        everything = torch.cat([context, x])
        positions = torch.arange(len(everything))
        own = positions[len(context) :]
        q = self._rope(self._norm(heads(x, "q"), f"{at}.self_attn.q_norm"), own)
        k = self._rope(self._norm(heads(everything, "k"), f"{at}.self_attn.k_norm"), positions)
        k, v = (t.repeat_interleave(HEADS // KV_HEADS, 1) for t in (k, heads(everything, "v")))
        age, slides = own[:, None] - positions, kind == "sliding_attention"
        hidden = (age < 0) & self.config.get("is_causal", slides)
        hidden |= (age.abs() >= self.config["sliding_window"]) & slides
        scores = torch.einsum("rhd,phd->hrp", q, k).masked_fill(hidden, -torch.inf)
        mixed = torch.einsum("hrp,phd->rhd", (scores / HEAD_SIZE**0.5).softmax(-1), v)
        return self._linear(mixed.flatten(1), f"{at}.self_attn.o_proj")

    def _rope(self, x, positions):
        theta = self.config["rope_parameters"]["rope_theta"]
        angles = positions[:, None, None] * theta ** -(torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
        turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
        return torch.cat([turned.real, turned.imag], -1)
