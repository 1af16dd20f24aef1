// Which weights of a graph may be quantized.
#pragma once

#include "ir/graph.h"

namespace lathe {

// Whether it is a matrix that only lookups and inexact matmuls read.
bool BearsRounding(graph::WeightOp weight);
// Whether some op looks up its rows.
bool IsTable(graph::WeightOp weight);

}  // namespace lathe
