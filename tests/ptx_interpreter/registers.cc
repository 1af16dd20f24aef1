#include "tests/ptx_interpreter/registers.h"

namespace lathe::ptx {

Registers::Registers() {
  for (int row = 0; row < std::ssize(kSpecialRegisters); ++row) values_.push_back({32, row});
}

int Registers::Declare(int bits, int count) {
  values_.resize(values_.size() + count, {bits});
  return values_.size() - count;
}

int Registers::Constant(int bits, uint64_t value) {
  const auto [entry, is_new] = constants_[bits == 64].try_emplace(value);
  if (is_new) entry->second = Declare(bits == 64 ? 64 : 32);
  return entry->second;
}

void Registers::Use(int number, int instruction, int operand, bool overwrites) {
  Value& value = values_[number];
  if (value.first < 0) {
    value = {value.bits, value.row, block_, instruction, instruction, overwrites};
  } else if (value.block != block_ || value.first == instruction) {
    value.temporary = false;
  }
  value.last = instruction;
  mentions_.push_back({number, instruction, operand});
}

bool Registers::Assign(Kernel& kernel) {
  kernel.rows = kSpecialRegisters.size();
  std::vector<int> free[2];
  std::vector<const Value*> dying;  // Their rows are free from the next instruction on.
  for (const auto [number, instruction, operand] : mentions_) {
    if (!dying.empty() && dying[0]->last < instruction) {
      for (const Value* dead : dying) free[dead->bits == 64].push_back(dead->row);
      dying.clear();
    }
    Value& value = values_[number];
    std::vector<int>& spare = free[value.bits == 64];
    if (value.row < 0 && value.temporary && !spare.empty()) {
      value.row = spare.back();
      spare.pop_back();
    } else if (value.row < 0) {
      value.row = kernel.rows;
      kernel.rows += value.bits == 64 ? 2 : 1;
    }
    kernel.code[instruction].rows[operand] = value.row;
    if (value.last == instruction && std::exchange(value.temporary, false)) dying.push_back(&value);
  }
  for (const bool wide : {false, true}) {
    for (const auto [bits, number] : constants_[wide]) {
      kernel.constants.emplace_back(values_[number].row, bits);
      if (wide) kernel.constants.emplace_back(values_[number].row + 1, bits >> 32);
    }
  }
  return kernel.rows <= 1 << 16;
}

}  // namespace lathe::ptx
