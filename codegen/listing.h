// Generated code as text, with a comment on each function that says what it computes.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/program_builder.h"
#include "ir/view.h"

namespace lathe {

struct Listing {
  struct Function {
    std::string name;
    std::string text;  // Without long tables.
  };
  std::string whole;  // What an assembler takes.
  std::vector<Function> functions;
  // For each of Program::kernels, indices into `functions`: its stages, then its twin's or the
  // subroutines that it calls. None if its device has no such form.
  std::vector<std::vector<size_t>> kernels;
};

// `form` is "llvm" or "asm" for the CPU, or "simt", "ptx", "spirv" or "msl" for GPUs.
absl::StatusOr<Listing> List(const Emitted& emitted, std::span<const GpuTarget> gpus, int threads,
                             std::string_view form);

// The functions of the kernels that the view's launches run.
absl::StatusOr<std::string> PrintView(const Listing& listing, const Program& program,
                                      const View& view);

}  // namespace lathe
