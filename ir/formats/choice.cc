#include "ir/formats/choice.h"

#include <string>
#include <string_view>
#include <utility>

#include "support/status.h"

namespace lathe {
namespace {

// A lookup reads one row, so pruning would lose half of each token and gain no speed.
constexpr std::string_view kTableFormat = "q8_0";

// For widths that blocks of 256 do not fill: the smallest format of 32 that is about as exact.
const Format* StandIn(const Format& format) {
  constexpr std::pair<std::string_view, std::string_view> kStandIns[] = {
      {"q2_k", "iq4_nl"}, {"q3_k", "iq4_nl"}, {"iq4_xs", "iq4_nl"},
      {"q4_k", "q5_0"},   {"q5_k", "q5_1"},   {"q6_k", "q8_0"}};
  for (const auto& [name, stand_in] : kStandIns) {
    if (format.name == name) return FindFormat(stand_in);
  }
  return nullptr;
}

}  // namespace

const Format* FormatChoice::Choose(const Format& stored, int64_t width, bool table) {
  const auto holds = [&](const Format* format) {
    return format != nullptr && width % format->block_values == 0;
  };
  const auto shrinks = [&](const Format* format) {
    return holds(format) && format->Bytes(width) < stored.Bytes(width);
  };
  const auto counted = [](int& count, const Format* format) {
    ++count;
    return format;
  };
  if (&stored == &asked_) return nullptr;
  if (table && asked_.sparse()) {
    const Format* dense = FindFormat(kTableFormat);
    return shrinks(dense) ? counted(tables_, dense) : nullptr;
  }
  if (shrinks(&asked_)) return counted(converted_, &asked_);
  if (holds(&asked_)) return counted(small_, nullptr);
  const Format* stand_in = StandIn(asked_);
  return shrinks(stand_in) ? counted(replaced_, stand_in) : counted(misfit_, nullptr);
}

std::vector<Decision> FormatChoice::Decisions() const {
  std::vector<Decision> decisions = {{"quantization",
                                      Cat(converted_, " matrices become ", asked_.name),
                                      "--quantize asked for it"}};
  const auto add = [&](int count, const std::string& fate, std::string why, bool fallback) {
    if (count == 0) return;
    decisions.push_back({"quantization", Cat(count, " matrices ", fate), std::move(why), fallback});
  };
  const std::string needs =
      Cat(asked_.name, " needs widths that are multiples of ", asked_.block_values);
  add(tables_, Cat("become ", kTableFormat), "embedding tables are not pruned", false);
  if (replaced_ > 0) add(replaced_, "become " + StandIn(asked_)->name, needs, true);
  add(small_, "stay as stored", Cat("they are no larger than ", asked_.name, " already"), true);
  add(misfit_, "stay as stored", needs, true);
  return decisions;
}

}  // namespace lathe
