#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

#include "ir/formats/builtin.h"
#include "ir/formats/format.h"
#include "ir/formats/prequantized.h"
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
    if (found != formats.end()) return &*found;
    const auto member = PrequantizedFormats().find(name);
    return member == PrequantizedFormats().end() ? nullptr : &member->second;
  }
};

Registry& TheRegistry() {
  static Registry registry;
  return registry;
}

// Two neighbouring trits must be the same digit of two neighbouring bytes.
bool TritsLieInPairs(const Format& format, const Plane& plane) {
  if (!plane.power || plane.period != 1 || plane.bits != 8 || plane.pieces.size() != 1)
    return false;
  for (int j = 0; j < format.block_values; j += 2) {
    const int first = plane.Position(j, 0);
    if (first % 16 != 0 || plane.Position(j + 1, 0) != first + 8) return false;
    if (plane.power(j + 1) != plane.power(j)) return false;
  }
  return true;
}

// Packing keeps every bit of every plane, so it is lossless exactly when this holds.
absl::Status CheckEveryBitIsUsedOnce(const Format& format) {
  std::vector<int> uses(static_cast<size_t>(Field(format.block_bytes)));
  for (const Plane& plane : format.planes) {
    if (plane.period < 1 || format.block_values % plane.period != 0) {
      return Invalid("the period of plane ", plane.name, " must divide the block");
    }
    const bool trits = plane.element == Element::kTrit;
    if (trits && !TritsLieInPairs(format, plane)) {
      return Invalid("each two trits of plane ", plane.name,
                     " must be one digit of neighbouring bytes");
    }
    for (int j = 0; j < format.block_values / plane.period; ++j) {
      for (int bit = 0; bit < plane.bits; ++bit) {
        const int position = plane.Position(j, bit);
        if ((position < 0 ? Parity(position) + 6 : position) >= std::ssize(uses)) {
          return Invalid("element ", j, " of plane ", plane.name, " lies outside the block");
        }
        if (position >= 0 && (!trits || plane.power(j) == 1)) ++uses[position];
      }
    }
  }
  const auto wrong = std::ranges::find_if(uses, [](int count) { return count != 1; });
  if (wrong == uses.end()) return absl::OkStatus();
  return Invalid("bit ", wrong - uses.begin(), " of the block is used ", *wrong,
                 " times; every bit must be used once");
}

absl::Status CheckTables(const Expression& e) {
  using Kind = Expression::Kind;
  if (e.kind() == Kind::kConstant || e.kind() == Kind::kPlane) return absl::OkStatus();
  RETURN_IF_ERROR(CheckTables(e.left()));
  if (e.kind() != Kind::kLookup) return CheckTables(e.right());
  const Expression& index = e.index();
  if (!index.integer() || index.low() < 0 ||
      std::ssize(e.table()) != (index.high() + 1) * e.span()) {
    return Invalid("a table must have one entry for each value of its index, from 0 up");
  }
  if (e.span() == 1) {
    if (index.high() < 16 && e.low() >= -128 && e.high() <= 127) return absl::OkStatus();
    return Invalid("a table holds at most 16 values between -128 and 127");
  }
  const bool bare = index.kind() == Kind::kPlane && index.period() == e.span();
  if (bare && (e.span() == 4 || e.span() == 8) && index.high() < 4096 && e.low() >= 0 &&
      e.high() < 16) {
    return absl::OkStatus();
  }
  return Invalid("a codebook holds at most 4096 entries of 4 or 8 values between 0 and 15, and ",
                 "its index is a plane of that period");
}

// Whether `e` has no mask, and its planes have a period of 2 just if they are `kept`.
bool IsUnmasked(const Expression& e, bool kept) {
  using Kind = Expression::Kind;
  if (e.kind() == Kind::kConstant) return true;
  if (e.kind() == Kind::kPlane) return (e.period() == 2) == kept;
  return e.kind() != Kind::kMasked && IsUnmasked(e.left(), kept) &&
         (e.kind() == Kind::kLookup || IsUnmasked(e.right(), kept));
}

absl::Status CheckMask(const Format& format) {
  const Expression& code = format.code;
  bool valid = IsUnmasked(format.sparse() ? code.kept() : code, format.sparse()) &&
               IsUnmasked(format.scale, false) && IsUnmasked(format.offset, false);
  if (format.sparse()) {
    const Expression& mask = code.mask();
    valid &= code.kept().integer() && code.kept().period() == 2 &&
             mask.kind() == Expression::Kind::kPlane && mask.period() == 8 && mask.high() == 15 &&
             mask.low() == 0;
  }
  if (valid) return absl::OkStatus();
  return Invalid("a mask is a plane of four bits with a period of 8 and covers the whole code; ",
                 "the integer planes under it, and no others, have a period of 2");
}

absl::Status CheckFormula(const Format& format) {
  for (const Expression& e : {format.code, format.scale, format.offset})
    RETURN_IF_ERROR(CheckTables(e));
  RETURN_IF_ERROR(CheckMask(format));
  if (!format.quantized()) {
    const bool plane =
        format.code.kind() == Expression::Kind::kPlane && format.offset.IsConstant(0);
    const bool bare = format.planes.size() == 1 && format.scale.IsConstant(1);
    if (plane && bare && format.block_values == 1) return absl::OkStatus();
    if (!plane || format.planes[format.code.plane()].element != Element::kE4M3 ||
        format.scale.period() % 32 != 0) {
      return Invalid("a float format is one bare value per block, or E4M3 codes and a scale ",
                     "that a multiple of 32 weights share");
    }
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
