#pragma once

namespace lathe::cpu {

// Steps of up to this many rows are bound by memory, and run the decode phase.
inline constexpr int kDecodeRows = 2;

// Registers `schedule-cpu`, the pass that gives each kernel its schedule and workspace.
void RegisterSchedulePass();

}  // namespace lathe::cpu
