#include "api/driver/options.h"

#include <llvm-c/Core.h>

#include "absl/strings/str_join.h"
#include "passes/pipeline.h"
#include "runtime/devices/cpu_features.h"
#include "support/build_id.h"
#include "support/names.h"
#include "support/quantize_request.h"
#include "support/status.h"

namespace lathe {
namespace {

absl::Status ChooseTarget(const CompileOptions& options, ResolvedOptions& resolved) {
  const std::string name = NormalizeName(options.target);
  std::string names = "host";
  for (const cpu::Target& target : cpu::AllTargets()) {
    names += ", " + target.name;
    const bool runs =
        ArchitectureOf(target.features) == HostArchitecture() && HostLacks(target.features).empty();
    if (name == "host" ? runs : name == target.name) resolved.target = &target;
  }
  if (resolved.target == nullptr) {
    return Invalid("there is no target '", options.target, "'; use one of ", names);
  }
  resolved.decisions.push_back(
      {"target", resolved.target->name,
       name == "host" ? "it has the most instructions of those that this CPU runs" : "asked for"});

  resolved.instructions = {resolved.target->features, resolved.target->tune, options.emulate};
  if (options.emulate) {
    // The definitions are plain arithmetic, which must round a multiply-add as the target does.
    resolved.instructions.features = {"neon"};
    if (resolved.target->fuses_multiply_add())
      resolved.instructions.features = {"neon", "avx2", "fma", "f16c"};
    std::erase_if(resolved.instructions.features, std::not_fn(HostHas));
    if (ArchitectureOf(resolved.target->features) != HostArchitecture()) {
      resolved.instructions.tune = "generic";
    }
    resolved.decisions.push_back(
        {"instructions", "portable definitions", "--emulate asked for it"});
  }
  return absl::OkStatus();
}

absl::Status ChooseCache(const CompileOptions& options, ResolvedOptions& resolved) {
  std::string kv = NormalizeName(options.kv);
  std::string why = "asked for";
  if (kv.empty()) {
    kv = options.optimize ? "f16" : "f32";
    why = options.optimize ? "half the memory and the traffic of f32" : "-O0 rounds nothing";
  }
  if (kv != "f16" && kv != "f32" && kv != "q8") {
    return Invalid("there is no KV cache type '", options.kv, "'; use f16, f32 or q8");
  }
  resolved.kv = kv;
  resolved.decisions.push_back({"KV cache", kv, why});
  return absl::OkStatus();
}

absl::Status ChoosePasses(const CompileOptions& options, ResolvedOptions& resolved) {
  for (const std::string& pass : options.disabled_passes) {
    RETURN_IF_ERROR(WithContext(CheckOptionalPass(NormalizeName(pass)), "--disable-pass"));
    resolved.disabled.insert(NormalizeName(pass));
  }
  for (const auto& [pass, flag, asked] :
       {std::tuple("quantize-weights", "--quantize", !options.quantize.empty()),
        std::tuple("fuse-head", "--head fused", NormalizeName(options.head) == "fused")}) {
    if (!asked || !resolved.disabled.contains(pass)) continue;
    return Invalid(flag, " needs the pass ", pass, ", which --disable-pass leaves out; drop one");
  }
  if (!resolved.disabled.empty()) {
    resolved.decisions.push_back(
        {"passes left out", absl::StrJoin(resolved.disabled, ", "), "--disable-pass asked for it"});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> OneOf(std::string_view option, const std::string& value,
                                  const std::vector<std::string>& values) {
  if (llvm::is_contained(values, NormalizeName(value))) return NormalizeName(value);
  return Invalid(option, " cannot be '", value, "'; use one of ", absl::StrJoin(values, ", "));
}

absl::Status ChooseForms(const CompileOptions& options, ResolvedOptions& resolved) {
  ASSIGN_OR_RETURN(resolved.attention,
                   OneOf("--attention", options.attention, {"auto", "tiled", "matrix"}));
  ASSIGN_OR_RETURN(const std::string mode, OneOf("--prefill-mode", options.prefill_mode,
                                                 {"auto", "cpu-f32", "packed", "device-f32"}));
  resolved.f32_prefill = mode.ends_with("f32");
  ASSIGN_OR_RETURN(const std::string head,
                   OneOf("--head", options.head, {"auto", "fused", "logits"}));
  resolved.greedy = head == "fused" || (head == "auto" && options.optimize);
  const char* automatic = options.optimize ? "greedy decoding needs only the largest logit's place"
                                           : "-O0 fuses nothing";
  if (resolved.disabled.contains("fuse-head")) {
    resolved.greedy = false;
    automatic = "fuse-head is left out";
  }
  resolved.decisions.push_back(
      {"head", resolved.greedy ? "fused" : "logits", head == "auto" ? automatic : "asked for"});
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ResolvedOptions> Resolve(const CompileOptions& options) {
  ResolvedOptions resolved{.optimize = options.optimize, .cpu_experts = options.cpu_experts};
  RETURN_IF_ERROR(ChooseTarget(options, resolved));
  RETURN_IF_ERROR(ChooseCache(options, resolved));
  // A budget is not for the pass: it has been spent on the checkpoint.
  ASSIGN_OR_RETURN(const QuantizeRequest request, QuantizeRequest::Parse(options.quantize));
  resolved.quantize = request.format;
  RETURN_IF_ERROR(ChoosePasses(options, resolved));
  RETURN_IF_ERROR(ChooseForms(options, resolved));
  if (!options.optimize) {
    resolved.decisions.push_back({"kernels", "plain f32 loops, unfused", "-O0 asked for it"});
  }
  return resolved;
}

std::string CompilerBuild() {
  return Cat(BuildId(reinterpret_cast<const void*>(&CompilerBuild)), ' ',
             BuildId(reinterpret_cast<const void*>(&LLVMGetVersion)));
}

}  // namespace lathe
