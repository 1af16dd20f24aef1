"""The GGUF settings and tensor shapes of the models that are measured.

Each has a published model's layers, but may have fewer of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

# By GGUF key, less the architecture.
type Settings = dict[str, int | float | list[int] | list[bool]]
type Sizes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Shape:
    """Llama 3.2 1B."""

    vocabulary: int = 128_256
    hidden: int = 2048
    ffn: int = 8192
    layers: int = 16
    heads: int = 32
    kv_heads: int = 8
    head_size: int = 64
    architecture: str = "llama"
    full_depth: int = 16
    tied: bool = True
    experts: int = 0
    chosen: int = 0
    expert_ffn: int = 0

    def settings(self) -> Settings:
        experts: Settings = {
            "expert_count": self.experts,
            "expert_used_count": self.chosen,
            "expert_feed_forward_length": self.expert_ffn,
        }
        return {
            "vocab_size": self.vocabulary,
            "context_length": 131_072,
            "embedding_length": self.hidden,
            "feed_forward_length": self.ffn,
            "block_count": self.layers,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.dimension_count": self.head_size,
            "rope.freq_base": 5e5,
            **(experts if self.experts else {}),
        }

    def tensors(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """A name with no suffix is a ".weight"."""
        yield from self.trunk().items()
        for layer in range(self.layers):
            yield from ((f"blk.{layer}.{name}", size) for name, size in self.layer(layer).items())

    def trunk(self) -> Sizes:
        table = (self.vocabulary, self.hidden)
        head = {} if self.tied else {"output": table}
        return {"token_embd": table, **head, **self.norms("output")}

    def layer(self, _: int) -> Sizes:
        attention = self.attention(self.head_size, self.kv_heads)
        return attention | self.feed_forward(self.ffn) | self.norms("attn", "ffn")

    def norms(self, *names: str, width: int = 0) -> Sizes:
        return {f"{name}_norm": (width or self.hidden,) for name in names}

    def attention(self, size: int, kv_heads: int) -> Sizes:
        return {
            "attn_q": (self.heads * size, self.hidden),
            "attn_k": (kv_heads * size, self.hidden),
            "attn_v": (kv_heads * size, self.hidden),
            "attn_output": (self.hidden, self.heads * size),
        }

    def feed_forward(self, width: int, suffix: str = "", stack: tuple[int, ...] = ()) -> Sizes:
        return {
            f"ffn_gate{suffix}": (*stack, width, self.hidden),
            f"ffn_up{suffix}": (*stack, width, self.hidden),
            f"ffn_down{suffix}": (*stack, self.hidden, width),
        }

    def mixture(self) -> Sizes:
        experts = self.feed_forward(self.expert_ffn, "_exps", (self.experts,))
        return {"ffn_gate_inp": (self.experts, self.hidden), **experts}


class Qwen3Moe(Shape):
    def layer(self, _: int) -> Sizes:
        norms = self.norms("attn", "ffn") | self.norms("attn_q", "attn_k", width=self.head_size)
        return self.attention(self.head_size, self.kv_heads) | self.mixture() | norms


class Qwen35(Shape):
    KEY_HEADS, VALUE_HEADS, SIZE, TAPS, PERIOD = 16, 32, 128, 4, 4

    def settings(self) -> Settings:
        return super().settings() | {
            "rope.dimension_count": self.head_size // 4,
            "rope.dimension_sections": [11, 11, 10, 0],
            "ssm.conv_kernel": self.TAPS,
            "ssm.state_size": self.SIZE,
            "ssm.group_count": self.KEY_HEADS,
            "ssm.time_step_rank": self.VALUE_HEADS,
            "ssm.inner_size": self.VALUE_HEADS * self.SIZE,
            "full_attention_interval": self.PERIOD,
        }

    def layer(self, layer: int) -> Sizes:
        sizes = self.feed_forward(self.ffn) | self.norms("attn", "post_attention")
        if (layer + 1) % self.PERIOD == 0:
            sizes |= self.attention(self.head_size, self.kv_heads)
            sizes["attn_q"] = (2 * self.heads * self.head_size, self.hidden)
            return sizes | self.norms("attn_q", "attn_k", width=self.head_size)
        values = self.VALUE_HEADS * self.SIZE
        channels = 2 * self.KEY_HEADS * self.SIZE + values
        return sizes | {
            "attn_qkv": (channels, self.hidden),
            "attn_gate": (values, self.hidden),
            "ssm_alpha": (self.VALUE_HEADS, self.hidden),
            "ssm_beta": (self.VALUE_HEADS, self.hidden),
            "ssm_conv1d": (channels, self.TAPS),
            "ssm_a": (self.VALUE_HEADS,),
            "ssm_dt.bias": (self.VALUE_HEADS,),
            "ssm_norm": (self.SIZE,),
            "ssm_out": (self.hidden, values),
        }


class Gemma4(Shape):
    """With experts, 26B-A4B. Without, E4B, whose last layers read an earlier one's cache."""

    PERIOD, FULL_HEAD_SIZE, FULL_KV_HEADS, PER_LAYER = 6, 512, 2, 256

    def slides(self, layer: int) -> bool:
        return (layer + 1) % self.PERIOD != 0

    def cached_heads(self, layer: int) -> int:
        return self.kv_heads if self.slides(layer) else self.FULL_KV_HEADS

    def settings(self) -> Settings:
        layers, dense = range(self.layers), not self.experts
        return super().settings() | {
            "attention.head_count_kv": [self.cached_heads(layer) for layer in layers],
            "attention.sliding_window_pattern": [self.slides(layer) for layer in layers],
            "attention.sliding_window": 512 if dense else 1024,
            "attention.shared_kv_layers": self.layers // 14 * self.PERIOD if dense else 0,
            "attention.key_length": self.FULL_HEAD_SIZE,
            "attention.value_length": self.FULL_HEAD_SIZE,
            "rope.dimension_count": self.FULL_HEAD_SIZE,
            "attention.key_length_swa": self.head_size,
            "attention.value_length_swa": self.head_size,
            "rope.dimension_count_swa": self.head_size,
            "rope.freq_base_swa": 1e4,
            "embedding_length_per_layer_input": self.PER_LAYER if dense else 0,
            "final_logit_softcapping": 30.0,
        }

    def trunk(self) -> Sizes:
        sizes = super().trunk() | {"rope_freqs": (self.FULL_HEAD_SIZE // 2,)}
        if self.experts:
            return sizes
        return sizes | {
            "per_layer_token_embd": (self.vocabulary, self.layers * self.PER_LAYER),
            "per_layer_model_proj": (self.layers * self.PER_LAYER, self.hidden),
            "per_layer_proj_norm": (self.PER_LAYER,),
        }

    def layer(self, layer: int) -> Sizes:
        size = self.head_size if self.slides(layer) else self.FULL_HEAD_SIZE
        sizes = self.attention(size, self.cached_heads(layer)) | self.feed_forward(self.ffn)
        sizes |= self.norms("attn", "post_attention", "ffn", "post_ffw")
        sizes |= self.norms("attn_q", "attn_k", width=size) | {"layer_output_scale": (1,)}
        if not self.experts:
            gate = (self.PER_LAYER, self.hidden)
            return sizes | {"inp_gate": gate, "proj": gate[::-1]} | self.norms("post")
        if not self.slides(layer):
            del sizes["attn_v"]
        vectors = ["ffn_gate_inp.scale", "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"]
        sizes |= dict.fromkeys(vectors, (self.hidden,))
        sizes |= self.mixture() | {"ffn_down_exps.scale": (self.experts,)}
        del sizes["ffn_gate_exps"], sizes["ffn_up_exps"]
        return sizes | {"ffn_gate_up_exps": (self.experts, 2 * self.expert_ffn, self.hidden)}


@dataclass(frozen=True)
class Latent(Shape):
    """GLM's sizes. With the architecture glm-dsa, it has GLM-5.2's indexers."""

    query_rank: int = 0
    dense_layers: int = 0

    RANK, ROPE, INDEX_HEADS, INDEX_SIZE = 512, 64, 32, 128

    def indexed(self) -> list[bool]:
        return [max(layer - 2, 0) % 4 == 0 for layer in range(self.layers)]

    def settings(self) -> Settings:
        indexer: Settings = {
            "attention.indexer.head_count": self.INDEX_HEADS,
            "attention.indexer.key_length": self.INDEX_SIZE,
            "attention.indexer.top_k": 2048,
            "attention.indexer.types": self.indexed(),
        }
        return super().settings() | {
            "attention.key_length": self.RANK + self.ROPE,
            "attention.value_length": self.RANK,
            "attention.key_length_mla": self.head_size,
            "attention.value_length_mla": self.head_size,
            "attention.q_lora_rank": self.query_rank,
            "attention.kv_lora_rank": self.RANK,
            "rope.dimension_count": self.ROPE,
            "leading_dense_block_count": self.dense_layers,
            "expert_shared_count": 1,
            "expert_gating_func": 2,
            "expert_weights_scale": 2.5,
            **(indexer if self.architecture == "glm-dsa" else {}),
        }

    def layer(self, layer: int) -> Sizes:
        sizes = self.norms("attn", "ffn") | {
            "attn_q_a": (self.query_rank, self.hidden),
            "attn_q_a_norm": (self.query_rank,),
            "attn_q_b": (self.heads * self.head_size, self.query_rank),
            "attn_kv_a_mqa": (self.RANK + self.ROPE, self.hidden),
            "attn_kv_a_norm": (self.RANK,),
            "attn_k_b": (self.heads, self.RANK, self.head_size - self.ROPE),
            "attn_v_b": (self.heads, self.head_size, self.RANK),
            "attn_output": (self.hidden, self.heads * self.head_size),
        }
        if self.architecture == "glm-dsa" and self.indexed()[layer]:
            sizes |= {
                "indexer.attn_q_b": (self.INDEX_HEADS * self.INDEX_SIZE, self.query_rank),
                "indexer.attn_k": (self.INDEX_SIZE, self.hidden),
                "indexer.k_norm": (self.INDEX_SIZE,),
                "indexer.k_norm.bias": (self.INDEX_SIZE,),
                "indexer.proj": (self.INDEX_HEADS, self.hidden),
            }
        if layer < self.dense_layers:
            return sizes | self.feed_forward(self.ffn)
        shared = self.feed_forward(self.expert_ffn, "_shexp")
        return sizes | self.mixture() | shared | {"exp_probs_b.bias": (self.experts,)}


LLAMA_SHAPES = {
    "1b": Shape(),
    "135m": Shape(49_152, 576, 1536, 30, 9, 3),  # SmolLM2's. Only blocks of up to 64 fit.
    "tiny": Shape(512, 256, 256, 2, 4, 1),
}
# Each is cut to the layers that make a file of 1 to 4 GB.
FAMILY_SHAPES = {
    "qwen3.5-4b": Qwen35(248_320, 2560, 9216, 16, 16, 4, 256, "qwen35", full_depth=32),
    "qwen3-30b-a3b": Qwen3Moe(
        151_936, 2048, 6144, 8, 32, 4, 128, "qwen3moe", full_depth=48, tied=False,
        experts=128, chosen=8, expert_ffn=768,
    ),
    "gemma4-e4b": Gemma4(262_144, 2560, 10_240, 18, 8, 2, 256, "gemma4", full_depth=42),
    "gemma4-26b-a4b": Gemma4(
        262_144, 2816, 2112, 6, 16, 8, 256, "gemma4", full_depth=30,
        experts=128, chosen=8, expert_ffn=704,
    ),
    "glm4.7-flash": Latent(
        154_880, 2048, 10_240, 8, 20, 1, 256, "deepseek2", full_depth=47, tied=False,
        experts=64, chosen=4, expert_ffn=1536, query_rank=768, dense_layers=1,
    ),
    "glm5.2": Latent(
        154_880, 6144, 12_288, 3, 64, 1, 256, "glm-dsa", full_depth=78, tied=False,
        experts=256, chosen=8, expert_ffn=2048, query_rank=2048, dense_layers=3,
    ),
}  # fmt: skip
SHAPES = LLAMA_SHAPES | FAMILY_SHAPES
