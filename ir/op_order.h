// The order of ops in a block that is being changed.
#pragma once

#include "mlir/IR/Operation.h"

namespace lathe {

// As a->isBeforeInBlock(b), which numbers the whole block again after each change to it, and so
// makes a pass quadratic in the layers. This takes their distance, or that to the block's start.
inline bool Precedes(mlir::Operation* a, mlir::Operation* b) {
  mlir::Operation* behind_a = a;
  mlir::Operation* behind_b = b;
  while (behind_a != b && behind_b != nullptr) {
    if (behind_a == nullptr || behind_b == a) return true;
    behind_a = behind_a->getPrevNode();
    behind_b = behind_b->getPrevNode();
  }
  return false;
}

}  // namespace lathe
