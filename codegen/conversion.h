// Emits the conversion of whole rows of a weight: decoding and repacking.
#pragma once

#include "codegen/builder.h"
#include "codegen/layout.h"
#include "codegen/scratch.h"

namespace lathe::emit {

// Writes one row of a weight as f32, padded to a multiple of 16 values.
void DecodeRow(graph::WeightType type, Val weight, Val row, Val floats, Scratch& scratch);

// Writes one panel of a packed weight from the stored one, which may be packed otherwise. Rows from
// `rows` on pad the last panel.
void ConvertPanel(graph::WeightType from, graph::WeightType to, Val source, Val destination,
                  Val first_row, Val rows, Scratch& scratch);

}  // namespace lathe::emit
