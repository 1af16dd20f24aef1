// Which format each matrix takes when --quantize names one.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/formats/format.h"
#include "lathe/options.h"

namespace lathe {

class FormatChoice {
 public:
  explicit FormatChoice(const Format& asked) : asked_(asked) {}

  // Null if the matrix stays as it is. A `table` is one whose rows are looked up.
  const Format* Choose(const Format& stored, int64_t width, bool table);

  // What became of all the matrices so far, and why.
  std::vector<Decision> Decisions() const;

 private:
  const Format& asked_;
  int converted_ = 0;
  int tables_ = 0;
  int replaced_ = 0;
  int small_ = 0;
  int misfit_ = 0;
};

}  // namespace lathe
