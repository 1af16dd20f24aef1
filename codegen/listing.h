// Generated code as text, with a comment on each function that says what it computes.
#pragma once

#include <array>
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

// From high to low: the CPU's two, and then the GPUs'.
inline constexpr auto kListingForms =
    std::to_array<std::string_view>({"llvm", "asm", "simt", "ptx", "spirv", "msl"});

// `form` is one of kListingForms.
absl::StatusOr<Listing> List(const Emitted& emitted, std::span<const GpuTarget> gpus, int threads,
                             std::string_view form);

// The functions of the kernels that the view's launches run.
absl::StatusOr<std::string> PrintView(const Listing& listing, const Program& program,
                                      const View& view);

}  // namespace lathe
