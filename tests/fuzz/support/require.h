// How a fuzzer reports that a property does not hold.
#pragma once

#include <cstdlib>
#include <iostream>

#include "support/status.h"

namespace lathe::fuzz {

void Require(bool holds, const auto&... otherwise) {
  if (holds) return;
  std::cerr << Cat(otherwise..., "\n");
  std::abort();
}

}  // namespace lathe::fuzz
