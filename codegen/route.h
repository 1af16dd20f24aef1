// Chooses a row's experts, on any device.
#pragma once

#include "codegen/task.h"

namespace lathe::emit {

// Every member of the team must come here. Nothing is kept in memory on the way.
void Route(const Task& task, graph::RouteOp op, Val row, const Team& team = {});

}  // namespace lathe::emit
