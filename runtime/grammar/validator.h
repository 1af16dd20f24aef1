// Judges the values that a schema itself lists, under "enum" and "const".
#pragma once

#include "runtime/grammar/schema.h"

namespace lathe::grammar {

bool Meets(const Json& value, const Schemas& schemas, Budget& budget);

// Leaves out the schema's types and branches.
bool MeetsDetails(const Json& value, const Schema& schema, Budget& budget);

}  // namespace lathe::grammar
