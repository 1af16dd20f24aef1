// Writes a SPIR-V module, whose sections may grow in any order.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string_view>

#include "runtime/devices/vulkan/spirv.h"

namespace lathe::spirv {

using Id = uint32_t;

inline Words Join(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Words Literal(std::string_view text) {
  Words words(text.size() / 4 + 1);
  std::ranges::copy(text, reinterpret_cast<char*>(words.data()));
  return words;
}

class Writer {
 public:
  enum Section { kCapabilities, kExtensions, kPreamble, kDecorations, kGlobals, kCode, kSections };

  Id NewId() { return bound_++; }
  Words& section(Section which) { return sections_[which]; }
  void Add(Section to, spv::Op op, const Words& operands) { Append(sections_[to], op, operands); }

  void Require(spv::Capability capability, std::string_view extension = "") {
    if (!capabilities_.insert(capability).second) return;
    Add(kCapabilities, spv::OpCapability, {capability});
    if (!extension.empty()) Add(kExtensions, spv::OpExtension, Literal(extension));
  }

  void Decorate(Id id, const Words& how) { Add(kDecorations, spv::OpDecorate, Join({id}, how)); }

  // An instruction that has a result. A type's has no `type`.
  Id Define(Section in, spv::Op op, Id type, const Words& operands) {
    const Id id = NewId();
    Add(in, op, Join(type ? Words{type, id} : Words{id}, operands));
    return id;
  }

  // A type or a constant, which is defined only once.
  Id Unique(spv::Op op, Id type, const Words& operands) {
    Id& id = unique_[Join({op, type}, operands)];
    if (!id) id = Define(kGlobals, op, type, operands);
    return id;
  }

  Words Finish() const {
    constexpr uint32_t kVersion = 0x10500;  // That of Vulkan 1.2.
    Words module = {spv::MagicNumber, kVersion, 0, bound_, 0};
    for (const Words& section : sections_) module = Join(std::move(module), section);
    return module;
  }

 private:
  Id bound_ = 1;
  std::array<Words, kSections> sections_;
  std::set<spv::Capability> capabilities_;
  std::map<Words, Id> unique_;
};

}  // namespace lathe::spirv
