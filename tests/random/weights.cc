#include "tests/random/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "absl/strings/match.h"
#include "api/driver/driver.h"
#include "frontends/tensors.h"
#include "ir/formats/prequantized.h"
#include "support/status.h"

namespace lathe {
namespace {

struct FloatLayout {
  explicit FloatLayout(const Plane& plane) {
    using enum Element;
    const Element e = plane.element;
    mantissa = e == kF32 ? 23 : e == kF16 ? 10 : e == kBf16 ? 7 : e == kE8M0 ? 0 : 3;
    exponent = e == kF16 ? 5 : mantissa == 3 ? 4 : 8;
  }

  // The exponent's field, for a size near 2^power. It is never that of NaN.
  uint32_t Field(int power, uint64_t random) const {
    const int bias = (1 << (exponent - 1)) - 1;
    return std::clamp(bias + power - static_cast<int>(random >> 63), 0, 2 * bias);
  }

  int mantissa;
  int exponent;
};

// Random bits, but for the floats' exponents. The planes that are shared most widely get `power`.
std::vector<std::byte> RandomBlocks(Dice& dice, const Format& format, int64_t values, int power) {
  std::vector<std::byte> bytes(format.Bytes(values));
  std::byte* const start = bytes.data();
  const int64_t size = std::ssize(bytes);
  if (format.block_values == 1) {
    const FloatLayout layout(format.planes[0]);
    const uint64_t mask = ((1ULL << layout.exponent) - 1) << layout.mantissa;
    const uint64_t fields[] = {layout.Field(power, 0), layout.Field(power, ~0ULL)};
    for (int64_t at = 0; at < size; at += format.block_bytes) {
      const uint64_t random = dice.Bits();
      const uint64_t bits = (random & ~mask) | fields[random >> 63] << layout.mantissa;
      std::memcpy(start + at, &bits, format.block_bytes);
    }
    return bytes;
  }
  for (int64_t at = 0; at < size; at += 8) {
    const uint64_t bits = dice.Bits();
    std::memcpy(start + at, &bits, std::min<int64_t>(8, size - at));
  }
  int widest = 0;
  for (const Plane& plane : format.planes) {
    if (!plane.integer()) widest = std::max(widest, plane.period);
  }
  for (const Plane& plane : format.planes) {
    if (plane.integer()) continue;
    const FloatLayout layout(plane);
    for (int j = 0; j < format.block_values / plane.period; ++j) {
      int places[8];
      for (int i = 0; i < layout.exponent; ++i) places[i] = plane.Position(j, layout.mantissa + i);
      for (int64_t at = 0; at < size; at += format.block_bytes) {
        const uint32_t field = layout.Field(plane.period == widest ? power : 0, dice.Bits());
        for (int i = 0; i < layout.exponent; ++i) {
          auto& byte = reinterpret_cast<uint8_t&>(start[at + places[i] / 8]);
          byte = (byte & ~(1 << places[i] % 8)) | (field >> i & 1) << places[i] % 8;
        }
      }
    }
  }
  return bytes;
}

int PowerFor(Dice& dice, const Format& format, double rms) {
  const std::vector<float> sample = format.Decode(RandomBlocks(dice, format, 512, 0));
  const double squares = std::inner_product(sample.begin(), sample.end(), sample.begin(), 0.0);
  return std::lround(std::log2(rms / std::sqrt(squares / std::ssize(sample))));
}

// The same in every layer, so that layers share their kernels as they do in real models.
std::string RoleOf(const std::string& name) {
  return name.starts_with("blk.") ? name.substr(name.find('.', 4) + 1) : name;
}

class Weights {
 public:
  Weights(Dice& dice, Checkpoint& checkpoint)
      : dice_(dice),
        checkpoint_(checkpoint),
        c_(checkpoint.config),
        floats_(FindFormat(dice.OneOf({"f32", "f16", "bf16"}))),
        extras_(dice.OneOf({0.0, 0.0, 0.3, 1.0})),
        rotation_(dice.Chance(0.1) ? dice.OneOf({16, 32, 128}) : 0) {
    for (int count = dice.Between(1, 3); count > 0; --count) {
      palette_.push_back(dice.Chance(0.2)   ? floats_
                         : dice.Chance(0.2) ? &dice.From(PrequantizedFormats()).second
                                            : dice.From(AllFormats()));
    }
  }

  void Add(const std::string& name, int64_t rows, int64_t width) {
    const auto has = [&](const char* part) { return absl::StrContains(name, part); };
    if (has("conv1d")) return AddNumbers(name, {rows, width}, -0.8, 0.8);
    if (name.ends_with("ssm_a")) return AddNumbers(name, {width}, -2, -0.02);
    if (has(".bias") || has("sinks")) return AddNumbers(name, {width}, -1, 1);
    if (has("norm") || has("scale")) return AddNumbers(name, {width}, 0.5, 1.5);
    const bool per_head = has("attn_k_b") || has("attn_v_b");
    const int64_t count = has("_exps") ? c_.experts.count : per_head ? c_.attention.heads : 1;
    const bool table = has("_embd");
    const bool router = has("ffn_gate_inp");
    Dice role(roles_.try_emplace(RoleOf(name), dice_.Bits()).first->second);
    const Format* format = role.From(palette_);
    if (width % format->block_values != 0 || (router && role.Chance(0.8))) format = floats_;
    const int power = PowerFor(dice_, *format, table ? 1 : 1 / std::sqrt(width));
    StoredTensor& tensor = checkpoint_.tensors[name] = {
        name,
        {count, rows, width},
        format,
        InMemory(RandomBlocks(dice_, *format, count * rows * width, power))};
    if (rotation_ > 0 && width % rotation_ == 0 && !per_head) Rotate(tensor);
    if (table || per_head) return;

    const std::string module = name.substr(0, name.rfind('.'));
    if (role.Chance(extras_)) AddNumbers(module + ".bias", {count, rows}, -0.5, 0.5);
    if (router || has("indexer.proj")) return;
    if (role.Chance(extras_ / 4)) AddNumbers(module + ".scale", {count}, 0.5, 1.5);
    if (!has("_exps") && role.Chance(extras_ / 8)) Reorder(tensor);
  }

  // Those that a layer of experts uses if they are there.
  void AddOptional() {
    const bool corrected = dice_.Chance(0.4);
    const bool gated = c_.experts.shared_size > 0 && dice_.Chance(0.5);
    for (size_t i = 0; i < c_.layers.size(); ++i) {
      if (!c_.layers[i].experts) continue;
      if (corrected) AddNumbers(Cat("blk.", i, ".exp_probs_b.bias"), {c_.experts.count}, -0.1, 0.1);
      if (gated) Add(Cat("blk.", i, ".ffn_gate_inp_shexp.weight"), 1, c_.hidden_size);
    }
  }

 private:
  void AddNumbers(const std::string& name, std::vector<int64_t> shape, double low, double high) {
    std::vector<float> values(shape.front() * (shape.size() > 1 ? shape.back() : 1));
    for (float& x : values) x = dice_.Real(low, high);
    (checkpoint_.tensors[name] = VectorTensor(name, values)).shape = std::move(shape);
  }

  void Rotate(StoredTensor& tensor) {
    std::vector<float> signs(tensor.shape.back());
    for (float& sign : signs) sign = dice_.OneOf({-1, 1});
    tensor.basis = {Cat("signs.", signs.size()), rotation_};
    checkpoint_.tensors[tensor.basis.signs] = VectorTensor(tensor.basis.signs, signs);
  }

  void Reorder(StoredTensor& tensor) {
    std::vector<float> order(tensor.shape.back());
    std::iota(order.begin(), order.end(), 0.0F);
    for (int64_t i = 1; i < std::ssize(order); ++i) std::swap(order[i], order[dice_.Between(0, i)]);
    tensor.order = tensor.name_in_file + ".order";
    checkpoint_.tensors[tensor.order] = VectorTensor(tensor.order, order);
  }

  Dice& dice_;
  Checkpoint& checkpoint_;
  const ModelConfig& c_;
  const Format* floats_;  // For the widths that another format does not hold.
  double extras_;
  int rotation_;
  std::vector<const Format*> palette_;
  std::map<std::string, uint64_t> roles_;  // The seed of each one's choices.
};

}  // namespace

absl::StatusOr<Checkpoint> RandomCheckpoint(Dice& dice, const ModelConfig& config) {
  // The family's equations say which tensors they need.
  std::map<std::string, std::pair<int64_t, int64_t>> needs;
  Checkpoint checkpoint = {.path = "the random model", .config = config};
  checkpoint.assumed = [&](const std::string& name, int64_t rows, int64_t width) {
    needs[name] = {rows, width};
    return FindFormat("f32");
  };
  RETURN_IF_ERROR(Compilation::Import(checkpoint, {}).status());
  checkpoint.assumed = nullptr;
  Weights weights(dice, checkpoint);
  for (const auto& [name, shape] : needs) weights.Add(name, shape.first, shape.second);
  weights.AddOptional();
  return checkpoint;
}

std::string DescribeTensors(const Checkpoint& checkpoint) {
  std::map<std::string, std::string> by_format;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    std::string& roles = by_format[tensor.format->name];
    const std::string role = " " + RoleOf(name);
    if (!absl::StrContains(roles, role) && !absl::StrContains(role, "norm")) roles += role;
  }
  std::string text;
  for (const auto& [format, roles] : by_format) text += Cat("\n  ", format, ":", roles);
  return text;
}

}  // namespace lathe
