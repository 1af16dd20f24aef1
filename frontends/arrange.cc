#include "frontends/arrange.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "frontends/tensors.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

using Shape = std::vector<int64_t>;

absl::Status Missing(const std::string& name) {
  return Invalid("the tensor ", name,
                 " is missing; the model is incomplete, so download or convert it again");
}

// Experts run with or without these, so the graph would not miss them.
std::string NeededBesideRouter(const ModelConfig& config) {
  if (config.experts.sigmoid) return "exp_probs_b.bias";
  if (config.family == "gemma4") return "ffn_down_exps.scale";
  return config.family == "qwen35" ? "ffn_gate_inp_shexp.weight" : "";
}

absl::Status CheckShape(const StoredTensor& tensor, const Shape& shape) {
  if (tensor.shape == shape) return absl::OkStatus();
  return Invalid("the tensor ", tensor.name_in_file, " has the shape [",
                 absl::StrJoin(tensor.shape, ", "), "], but the configuration needs [",
                 absl::StrJoin(shape, ", "), "]; use files of one and the same model");
}

// GPTQ's desc_act gives each matrix its own order of columns, which the graph follows.
absl::Status CheckNoOrder(const StoredTensor& tensor) {
  if (tensor.order.empty()) return absl::OkStatus();
  return Invalid("the tensor ", tensor.name_in_file, " was made with desc_act, which is not ",
                 "supported there; use the original weights or a GGUF");
}

StoredTensor Assembled(StoredTensor like, Shape shape, Assembly assembly) {
  like.shape = std::move(shape);
  like.data = {};
  like.assembly = std::make_shared<Assembly>(std::move(assembly));
  return like;
}

// Of `count` matrices of floats, each [height, width], which start `period` rows apart.
StoredTensor Transposed(const StoredTensor& tensor, int64_t count, int64_t height, int64_t period) {
  const int64_t width = tensor.shape.back();
  const int bytes = tensor.format->block_bytes;
  Assembly turned = {count * width, height, bytes, {}, width};
  for (int64_t i = 0; i < count; ++i) {
    const Bytes matrix =
        tensor.data.bytes.subspan(i * period * width * bytes, height * width * bytes);
    turned.matrices.push_back(
        {{{tensor.data.file, matrix}, 8 * bytes, 8 * bytes, 8 * bytes * width}});
  }
  return Assembled(tensor, {count, width, height}, std::move(turned));
}

// Likewise for blocks, which cannot be turned, so their exact values are: as f32.
StoredTensor DecodedAndTransposed(const StoredTensor& tensor, int64_t count, int64_t height,
                                  int64_t period) {
  const int64_t width = tensor.shape.back();
  const Format* format = tensor.format;
  const Assembly source = AsRows(tensor);
  Assembly turned = {count * width, height, sizeof(float), source.matrices, width};
  turned.compute = [=](int64_t first, int64_t rows, std::byte* out) {
    std::vector<std::byte> row(source.row_bytes());
    for (int64_t done = 0, run = 0; done < rows; done += run) {
      const int64_t column = (first + done) % width;
      run = std::min(rows - done, width - column);
      const int64_t skipped = column % format->block_values;
      const Bytes blocks = Bytes(row).subspan(
          format->Bytes(column), format->Bytes(RoundUp(skipped + run, format->block_values)));
      for (int64_t i = 0; i < height; ++i) {
        source.Write(0, 1, (first + done) / width * period + i, 1, row.data());
        const std::vector<float> values = format->Decode(blocks);
        for (int64_t j = 0; j < run; ++j) {
          std::memcpy(out + ((done + j) * height + i) * sizeof(float), &values[skipped + j],
                      sizeof(float));
        }
      }
    }
  };
  StoredTensor result = Assembled(tensor, {count, width, height}, std::move(turned));
  result.format = FindFormat("f32");
  return result;
}

StoredTensor SelectRows(const StoredTensor& tensor, Assembly::Selection rows, Shape shape) {
  Assembly some = AsRows(tensor);
  some.rows = some.rows / rows.period * rows.count;
  some.selection = rows;
  return Assembled(tensor, std::move(shape), std::move(some));
}

// Of a bias, which is small enough to be gathered at once.
StoredTensor SelectValues(StoredTensor bias, Assembly::Selection wanted, Shape shape) {
  const size_t size = bias.format->block_bytes;
  std::vector<std::byte> bytes;
  for (size_t at = wanted.first * size; at < bias.data.bytes.size(); at += wanted.period * size) {
    const Bytes run = bias.data.bytes.subspan(at, wanted.count * size);
    bytes.insert(bytes.end(), run.begin(), run.end());
  }
  bias.shape = std::move(shape);
  bias.data = InMemory(std::move(bytes));
  return bias;
}

// One layer's tensors, by their names within it.
class Layer {
 public:
  Layer(Checkpoint& checkpoint, int64_t index)
      : tensors_(checkpoint.tensors),
        c_(checkpoint.config),
        layer_(c_.layers[index]),
        prefix_(Cat("blk.", index, ".")) {}

  absl::Status Arrange(const Architecture& architecture, bool interleaved) {
    if (layer_.experts) RETURN_IF_ERROR(Experts(interleaved));
    if (layer_.kind == LayerConfig::Kind::kRecurrent) return absl::OkStatus();
    if (c_.indexer.heads > 0 && !layer_.indexer) {
      Drop({"indexer.attn_q_b", "indexer.attn_k", "indexer.k_norm", "indexer.proj"});
    }
    if (c_.latent.rank > 0) return SplitLatent();
    const AttentionConfig& a = c_.AttentionOf(layer_);
    const int64_t q = a.heads * a.head_size;
    const int64_t kv = a.kv_heads * a.head_size;
    RETURN_IF_ERROR(
        architecture.gated_attention
            ? Split("attn_q", {}, a.heads, {{"attn_q", a.head_size}, {"attn_gate", a.head_size}})
            : Split("attn_qkv", {}, 1, {{"attn_q", q}, {"attn_k", kv}, {"attn_v", kv}}));
    if (layer_.cache_from >= 0) Drop({"attn_k", "attn_v", "attn_k_norm"});
    return absl::OkStatus();
  }

  StoredTensor* Find(const std::string& name) const {
    const auto found = tensors_.find(prefix_ + name);
    return found == tensors_.end() ? nullptr : &found->second;
  }

 private:
  struct Piece {
    std::string module;
    int64_t rows;
  };

  StoredTensor Take(const std::string& name) { return tensors_.extract(prefix_ + name).mapped(); }

  absl::Status Put(const std::string& name, StoredTensor tensor) {
    if (const StoredTensor* other = Find(name)) {
      return Invalid("the tensors ", tensor.name_in_file, " and ", other->name_in_file,
                     " both give ", prefix_, name, "; use files of one and the same model");
    }
    tensors_.emplace(prefix_ + name, std::move(tensor));
    return absl::OkStatus();
  }

  void Drop(std::initializer_list<std::string> modules) {
    for (const std::string& module : modules) {
      for (const char* end : {".weight", ".bias", ".scale"}) tensors_.erase(prefix_ + module + end);
    }
  }

  absl::Status Experts(bool interleaved) {
    const int64_t width = c_.experts.ffn_size;
    RETURN_IF_ERROR(Stack("ffn_gate", width, c_.hidden_size));
    RETURN_IF_ERROR(Stack("ffn_up", width, c_.hidden_size));
    RETURN_IF_ERROR(Stack("ffn_down", c_.hidden_size, width));
    StoredTensor* gate = Find("ffn_gate_inp_shexp.weight");
    if (gate != nullptr && gate->shape == Shape{1, c_.hidden_size}) gate->shape = {c_.hidden_size};
    const int64_t run = interleaved ? 1 : width;
    return Split("ffn_gate_up_exps", {c_.experts.count}, width / run,
                 {{"ffn_gate_exps", run}, {"ffn_up_exps", run}});
  }

  absl::Status Stack(const std::string& module, int64_t rows, int64_t width) {
    const auto name = [&](int64_t expert) {
      return module + "." + std::to_string(expert) + ".weight";
    };
    const int64_t count = c_.experts.count;
    const StoredTensor* any = Find(name(0)) != nullptr ? Find(name(0)) : Find(name(count - 1));
    if (any == nullptr) return absl::OkStatus();
    const StoredTensor like = *any;
    RETURN_IF_ERROR(CheckShape(like, {rows, width}));
    std::vector<StoredTensor> experts;
    for (int64_t i = 0; i < count; ++i) {
      if (Find(name(i)) == nullptr)
        return Missing(Cat("like ", like.name_in_file, " of expert ", i));
      experts.push_back(Take(name(i)));
    }
    ASSIGN_OR_RETURN(StoredTensor stack, Stacked(experts));
    return Put(module + "_exps.weight", std::move(stack));
  }

  // The module reads the hidden state. Each of its matrices, of which there is one or a `stack`,
  // has the rows of all the pieces in turn, `repeats` times over.
  absl::Status Split(const std::string& module, const Shape& stack, int64_t repeats,
                     const std::vector<Piece>& pieces) {
    int64_t period = 0;
    for (const Piece& piece : pieces) period += piece.rows;
    for (const std::string end : {".weight", ".bias", ".scale"}) {
      if (Find(module + end) == nullptr) continue;
      const auto shape = [&](int64_t rows) {
        Shape sides = stack;
        sides.push_back(repeats * rows);
        if (end == ".weight") sides.push_back(c_.hidden_size);
        return sides;
      };
      const StoredTensor fused = Take(module + end);
      if (end != ".scale") RETURN_IF_ERROR(CheckShape(fused, shape(period)));
      if (end == ".bias" && fused.format->block_values != 1) {
        return Invalid("the bias ", fused.name_in_file,
                       " is quantized; use a file where it is not");
      }
      Assembly::Selection rows = {0, 0, period};
      for (const Piece& piece : pieces) {
        rows = {rows.first + rows.count, piece.rows, period};
        RETURN_IF_ERROR(
            Put(piece.module + end, end == ".weight" ? SelectRows(fused, rows, shape(piece.rows))
                                    : end == ".bias" ? SelectValues(fused, rows, shape(piece.rows))
                                                     : fused));
      }
    }
    return absl::OkStatus();
  }

  // Absorbed attention multiplies each head's query by the transpose of its keys' matrix.
  absl::Status SplitLatent() {
    if (Find("attn_kv_b.weight") == nullptr) return absl::OkStatus();
    const StoredTensor fused = Take("attn_kv_b.weight");
    if (Find("attn_k_b.weight") != nullptr) return absl::OkStatus();  // Some GGUFs have both forms.
    const LatentConfig& l = c_.latent;
    const int64_t heads = c_.attention.heads;
    const int64_t period = l.plain_size + l.value_size;
    RETURN_IF_ERROR(CheckShape(fused, {heads * period, l.rank}));
    RETURN_IF_ERROR(CheckNoOrder(fused));
    const auto turn = fused.format->block_values == 1 ? Transposed : DecodedAndTransposed;
    RETURN_IF_ERROR(Put("attn_k_b.weight", turn(fused, heads, l.plain_size, period)));
    return Put("attn_v_b.weight", SelectRows(fused, {l.plain_size, l.value_size, period},
                                             {heads, l.value_size, l.rank}));
  }

  std::map<std::string, StoredTensor>& tensors_;
  const ModelConfig& c_;
  const LayerConfig& layer_;
  std::string prefix_;
};

// transformers has the taps as [channels, 1, taps]. MLX has [channels, taps, 1], and that is the
// only sign that it has also added the 1 to the norms.
void SqueezeTaps(Shape& shape, ModelConfig& config) {
  if (shape.size() != 3 || (shape[1] != 1 && shape[2] != 1)) return;
  if (shape[2] == 1) config.zero_centred_norms = false;
  shape = {shape[0], shape[1] * shape[2]};
}

}  // namespace

Assembly AsRows(const StoredTensor& tensor) {
  if (tensor.assembly) return *tensor.assembly;
  const int64_t bytes = tensor.format->Bytes(tensor.shape.back());
  const int64_t rows = std::ssize(tensor.data.bytes) / bytes;
  return {.rows = rows,
          .blocks = 1,
          .block_bytes = static_cast<int>(bytes),
          .matrices = {{{tensor.data, static_cast<int>(8 * bytes), 8 * bytes}}},
          .matrix_rows = rows};
}

absl::StatusOr<StoredTensor> Stacked(std::span<const StoredTensor> matrices) {
  const StoredTensor& like = matrices.front();
  const int64_t count = std::ssize(matrices);
  Assembly stack = AsRows(like);
  stack.rows = count * like.shape[0];
  stack.matrices.clear();
  for (const StoredTensor& expert : matrices) {
    RETURN_IF_ERROR(CheckShape(expert, like.shape));
    RETURN_IF_ERROR(CheckNoOrder(expert));
    const Assembly one = AsRows(expert);
    if (expert.format != like.format || one.blocks != stack.blocks) {
      return Invalid("the tensor ", expert.name_in_file, " is ", expert.format->name, " and ",
                     like.name_in_file, " is ", like.format->name, ", but a layer's experts ",
                     "must have one format; use the original weights or a GGUF");
    }
    stack.matrices.push_back(one.matrices[0]);
  }
  return Assembled(like, {count, like.shape[0], like.shape[1]}, std::move(stack));
}

absl::Status Transpose(StoredTensor& tensor) {
  const Shape shape = tensor.shape;
  const auto fits = [](int64_t side) { return side >= 1 && side <= kWidest; };
  const int64_t count = shape.size() == 3 ? shape[0] : 1;
  if (shape.size() / 2 != 1 || !std::ranges::all_of(shape, fits) || count > kMostExperts ||
      tensor.format->block_values != 1) {
    return Invalid("the tensor ", tensor.name_in_file, " is no matrix of floats; use files of one ",
                   "and the same model");
  }
  const int64_t height = shape[shape.size() - 2];
  tensor = Transposed(tensor, count, height, height);
  if (shape.size() == 2) tensor.shape.erase(tensor.shape.begin());
  return absl::OkStatus();
}

absl::Status Arrange(const Architecture& architecture, Checkpoint& checkpoint) {
  const bool interleaved = architecture.interleaved_experts && checkpoint.container != "GGUF";
  for (int64_t i = 0; i < std::ssize(checkpoint.config.layers); ++i) {
    Layer layer(checkpoint, i);
    RETURN_IF_ERROR(WithContext(layer.Arrange(architecture, interleaved), checkpoint.path));
    if (StoredTensor* taps = layer.Find("ssm_conv1d.weight")) {
      SqueezeTaps(taps->shape, checkpoint.config);
    }
    const std::string needed = NeededBesideRouter(checkpoint.config);
    if (!needed.empty() && layer.Find("ffn_gate_inp.weight") && !layer.Find(needed)) {
      return WithContext(Missing(Cat("blk.", i, ".", needed)), checkpoint.path);
    }
  }
  return RequireBiases(architecture.biased, checkpoint);
}

absl::Status RequireBiases(std::string_view modules, const Checkpoint& checkpoint) {
  const std::vector<std::string> names =
      absl::StrSplit(std::string(modules), ' ', absl::SkipEmpty());
  for (size_t i = 0; i < checkpoint.config.layers.size(); ++i) {
    for (const std::string& name : names) {
      const std::string module = Cat("blk.", i, ".", name);
      if (!checkpoint.tensors.contains(module + ".weight")) continue;
      if (checkpoint.tensors.contains(module + ".bias")) continue;
      return WithContext(Missing(module + ".bias"), checkpoint.path);
    }
  }
  return absl::OkStatus();
}

}  // namespace lathe
