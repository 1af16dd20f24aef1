// What the emitter and the driver both know of a kernel's SPIR-V.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <spirv/unified1/spirv.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace lathe::spirv {

// The first arguments are push constants of 8 bytes each. One more holds the address of the rest,
// and that is all that every device has room for.
inline constexpr uint32_t kPushedArguments = 15;
using PushConstants = std::array<uint64_t, kPushedArguments + 1>;
// SPIR-V has no constant memory. So large tables travel as text in an OpSourceExtension, each
// nibble as a letter from 'a' on, and their address comes before the kernel's own arguments.
inline constexpr std::string_view kTablesMark = "lathe tables ";
// Workgroups are numbered along rows of this length, which every device allows.
inline constexpr uint32_t kGroupsPerRow = 65535;

using Words = std::vector<uint32_t>;
inline constexpr size_t kHeaderWords = 5;

// Nothing, if the bytes do not begin as a module does.
inline Words ToWords(std::string_view bytes) {
  if (bytes.size() % 4 != 0 || bytes.size() < 4 * kHeaderWords) return {};
  Words words(bytes.size() / 4);
  std::memcpy(words.data(), bytes.data(), bytes.size());
  return words[0] == spv::MagicNumber ? words : Words();
}

inline void Append(Words& to, uint32_t op, std::span<const uint32_t> operands) {
  to.push_back(op | (operands.size() + 1) << spv::WordCountShift);
  to.insert(to.end(), operands.begin(), operands.end());
}

// The module's header, and what `rewrite(out, op, operands)` appends for each instruction. Nothing,
// if the instructions do not fill the module exactly.
template <typename Function>
Words Rewrite(const Words& module, Function rewrite) {
  if (module.empty()) return {};
  Words out(module.begin(), module.begin() + kHeaderWords);
  for (auto rest = std::span(module).subspan(kHeaderWords); !rest.empty();) {
    const size_t size = rest[0] >> spv::WordCountShift;
    if (size == 0 || size > rest.size()) return {};
    rewrite(out, rest[0] & spv::OpCodeMask, rest.subspan(1, size - 1));
    rest = rest.subspan(size);
  }
  return out;
}

// The bytes of the module's large tables.
inline std::string Tables(const Words& module) {
  std::string bytes;
  Rewrite(module, [&](Words&, uint32_t op, std::span<const uint32_t> operands) {
    const std::string_view text(reinterpret_cast<const char*>(operands.data()),
                                operands.size_bytes());
    if (op != spv::OpSourceExtension || !text.starts_with(kTablesMark)) return;
    for (size_t i = kTablesMark.size(); i + 1 < text.size() && text[i] != 0; i += 2) {
      bytes.push_back(static_cast<char>(text[i] - 'a' + 16 * (text[i + 1] - 'a')));
    }
  });
  return bytes;
}

}  // namespace lathe::spirv
