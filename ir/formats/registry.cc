#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

#include "ir/formats/builtin.h"
#include "ir/formats/format.h"
#include "support/status.h"

namespace lathe {
namespace {

struct Registry {
  std::mutex mutex;
  std::deque<Format> formats;  // A deque keeps addresses stable.

  Registry() {
    for (Format& format : BuiltinFormats()) formats.push_back(std::move(format));
  }

  const Format* Find(std::string_view name) const {
    const auto found = std::ranges::find(formats, name, &Format::name);
    return found == formats.end() ? nullptr : &*found;
  }
};

Registry& TheRegistry() {
  static Registry registry;
  return registry;
}

// Packing moves bits and never recomputes them, so it is lossless exactly when this holds.
absl::Status CheckEveryBitIsUsedOnce(const Format& format) {
  std::vector<int> uses(static_cast<size_t>(Field(format.block_bytes)));
  for (const Plane& plane : format.planes) {
    if (plane.period < 1 || format.block_values % plane.period != 0) {
      return Invalid("the period of plane ", plane.name, " must divide the block");
    }
    for (int j = 0; j < format.block_values / plane.period; ++j) {
      for (int bit = 0; bit < plane.bits; ++bit) {
        const int position = plane.Position(j, bit);
        if (position < 0 || position >= std::ssize(uses)) {
          return Invalid("element ", j, " of plane ", plane.name, " lies outside the block");
        }
        ++uses[position];
      }
    }
  }
  const auto wrong = std::ranges::find_if(uses, [](int count) { return count != 1; });
  if (wrong == uses.end()) return absl::OkStatus();
  return Invalid("bit ", wrong - uses.begin(), " of the block is used ", *wrong,
                 " times; every bit must be used once");
}

absl::Status CheckFormula(const Format& format) {
  if (!format.quantized()) {
    const bool bare = format.block_values == 1 && format.planes.size() == 1 &&
                      format.code.kind() == Expression::Kind::kPlane &&
                      format.scale.IsConstant(1) && format.offset.IsConstant(0);
    return bare ? absl::OkStatus() : Invalid("a float format is one bare value per block");
  }
  if (format.block_values % 32 != 0) return Invalid("a block must hold a multiple of 32 weights");
  if (format.code.low() < -128 || format.code.high() > 127) {
    return Invalid("codes must lie between -128 and 127; move the rest into the offset");
  }
  if (format.scale.period() % 16 != 0 || format.offset.period() % 16 != 0) {
    return Invalid("scales and offsets must be shared by a multiple of 16 weights");
  }
  return absl::OkStatus();
}

}  // namespace

const Format* FindFormat(std::string_view name) {
  Registry& registry = TheRegistry();
  const std::scoped_lock lock(registry.mutex);
  return registry.Find(name);
}

std::vector<const Format*> AllFormats() {
  Registry& registry = TheRegistry();
  const std::scoped_lock lock(registry.mutex);
  std::vector<const Format*> all;
  all.reserve(registry.formats.size());
  for (const Format& format : registry.formats) all.push_back(&format);
  return all;
}

absl::StatusOr<const Format*> RegisterFormat(Format format) {
  RETURN_IF_ERROR(WithContext(CheckEveryBitIsUsedOnce(format), "format ", format.name));
  RETURN_IF_ERROR(WithContext(CheckFormula(format), "format ", format.name));
  Registry& registry = TheRegistry();
  const std::scoped_lock lock(registry.mutex);
  if (registry.Find(format.name) != nullptr) {
    return Invalid("a format named ", format.name, " exists; choose another name");
  }
  return &registry.formats.emplace_back(std::move(format));
}

}  // namespace lathe
