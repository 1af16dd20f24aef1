#include "codegen/listing.h"

#include "codegen/cpu/machine_code.h"
#include "codegen/gpu/device_code.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "support/status.h"

namespace lathe {
namespace {

// Only the values of a table make a line longer than this.
constexpr size_t kLongestLine = 1000;

std::string WithoutTables(llvm::StringRef text) {
  std::string shorter;
  for (const llvm::StringRef line : llvm::split(text.rtrim('\n'), '\n')) {
    shorter += line.size() <= kLongestLine ? line : line.take_front(100);
    shorter += line.size() <= kLongestLine ? "\n" : " ... the rest is left out\n";
  }
  return shorter;
}

// A kernel's stages, then all that they call.
llvm::SetVector<llvm::StringRef> FunctionsOf(const Kernel& kernel, mlir::SymbolTable& symbols) {
  llvm::SetVector<llvm::StringRef> names;
  for (const Stage& stage : kernel.stages) names.insert(stage.name);
  for (size_t i = 0; i < names.size(); ++i) {
    symbols.lookup(names[i])->walk([&](mlir::CallOpInterface call) {
      names.insert(mlir::cast<mlir::SymbolRefAttr>(call.getCallableForCallee()).getRootReference());
    });
  }
  return names;
}

absl::StatusOr<Listing> ListCpu(const Emitted& emitted, bool assembly) {
  const mlir::OwningOpRef<mlir::ModuleOp> copy = emitted.cpu_functions.get().clone();
  ASSIGN_OR_RETURN(const std::string text, (assembly ? cpu::PrintAssembly : cpu::PrintLlvm)(*copy));
  mlir::SymbolTable symbols(*emitted.cpu_functions);
  llvm::MapVector<llvm::StringRef, std::vector<std::string>> labels;
  Listing listing;
  for (const Kernel& kernel : emitted.program.kernels) {
    std::vector<size_t>& functions = listing.kernels.emplace_back();
    if (kernel.device != 0) continue;
    for (const llvm::StringRef name : FunctionsOf(kernel, symbols)) {
      labels[name].push_back(kernel.label);
      functions.push_back(labels.find(name) - labels.begin());
    }
  }
  listing.functions.resize(labels.size());
  std::string* open = nullptr;  // The text of the function that the line is in.
  for (const llvm::StringRef line : llvm::split(llvm::StringRef(text).rtrim('\n'), '\n')) {
    llvm::StringRef name = line.ends_with(':') ? line.drop_back() : "";
    if (!assembly)
      name = line.starts_with("define ") ? line.split('@').second.split('(').first : "";
    std::string added = line.str() + '\n';
    if (const auto* function = labels.find(name.trim('"')); function != labels.end()) {
      added.insert(0, Cat(assembly ? "# " : "; ", JoinLabels(function->second), '\n'));
      Listing::Function& entry = listing.functions[function - labels.begin()];
      entry.name = function->first;
      open = &entry.text;
    }
    if (line.starts_with(".Lfunc_end")) open = nullptr;
    listing.whole += added;
    if (open != nullptr) *open += WithoutTables(added);
    if (line == "}") open = nullptr;
  }
  return listing;
}

}  // namespace

absl::StatusOr<Listing> List(const Emitted& emitted, std::span<const GpuTarget> gpus, int threads,
                             std::string_view form) {
  if (form == "llvm" || form == "asm") return ListCpu(emitted, form == "asm");
  Program program = emitted.program;
  RETURN_IF_ERROR(gpu::Print(*emitted.gpu_functions, gpus, threads, program, form));
  const char* comment = form == "spirv" ? "; " : "// ";
  Listing listing;
  for (Kernel& kernel : program.kernels) {
    std::vector<size_t>& functions = listing.kernels.emplace_back();
    for (const Stage* stage : AllStages(kernel)) {
      if (stage->code.empty()) continue;
      const std::string text =
          Cat(comment, "kernel ", stage->name, '\n', comment, kernel.label, '\n', stage->code);
      listing.whole += text;
      functions.push_back(listing.functions.size());
      listing.functions.push_back({stage->name, WithoutTables(text)});
    }
  }
  return listing;
}

absl::StatusOr<std::string> PrintView(const Listing& listing, const Program& program,
                                      const View& view) {
  if (view.whole()) return listing.whole;
  const bool exact =
      llvm::any_of(program.kernels, [&](const Kernel& k) { return k.name == view.kernel; });
  llvm::SetVector<size_t> shown;
  const auto consider = [&](std::string_view phase, int64_t kernel, std::string_view label) {
    if (view.Shows(phase, program.kernels[kernel].name, label, exact)) {
      shown.insert_range(listing.kernels[kernel]);
    }
  };
  for (const auto& [name, phase] : {std::pair{"prefill", &program.prefill},
                                    {"decode", &program.decode},
                                    {"greedy", &program.greedy}}) {
    for (const Launch& launch : phase->launches) consider(name, launch.kernel, launch.label);
  }
  for (const Weight& weight : program.weights) {
    // The kernels that pack weights belong to no step, so only their own names select them.
    if (weight.kernel >= 0 && (exact || !view.filters()))
      consider("", weight.kernel, weight.source);
  }
  if (shown.empty()) return View::NothingPasses();
  std::string text;
  for (const size_t index : shown)
    text += (text.empty() ? "" : "\n") + listing.functions[index].text;
  return text;
}

}  // namespace lathe
