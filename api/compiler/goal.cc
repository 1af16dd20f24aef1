#include "api/compiler/goal.h"

#include <optional>
#include <utility>

#include "api/quantization/stored_matrix.h"
#include "runtime/compile_cache.h"
#include "runtime/devices/cpu_features.h"
#include "support/names.h"
#include "support/status.h"

namespace lathe {

absl::StatusOr<Goal> Goal::ForRoute(const Route& route, CompileOptions options) {
  ASSIGN_OR_RETURN(options.prefill_mode, ParsePrefillMode(options.prefill_mode));
  options.attention = NormalizeName(options.attention);
  options.head = NormalizeName(options.head);
  Placement placement;
  for (const Site& site : route.Gpus()) {
    ASSIGN_OR_RETURN(const GpuTarget target, GpuTarget::Parse(site.device.target));
    placement.gpus.push_back({target});
  }
  placement.decode = route.decode.is_gpu() ? 1 : 0;
  placement.prefill = route.prefill.is_gpu() ? std::ssize(placement.gpus) : 0;
  return Goal{std::move(options), std::move(placement)};
}

absl::StatusOr<Goal> Goal::ForTarget(std::string_view target, const LoadOptions& options,
                                     const Checkpoint& checkpoint) {
  CompileOptions code = options.compile;
  Route route;
  if (const auto api = DeviceRequest::Parse(target.substr(0, target.find(':')));
      api.ok() && api->is_gpu()) {
    ASSIGN_OR_RETURN(const PhaseRequests requests, PhaseRequests::Parse(code, options.run));
    route.decode.device = {.api = api->api, .target = std::string(target)};
    if (!requests.prefill.is_cpu()) route.prefill = route.decode;
    code.target = HostArchitecture();  // What is left to the CPU runs on any.
  } else {
    code.target = target;
    if (code.more_targets.empty()) {
      ASSIGN_OR_RETURN(const DeviceChoice choice,
                       DeviceChoice::Create(code, options.run, [](Api) { return false; }));
      route = choice.route();
    }
  }
  ASSIGN_OR_RETURN(Goal goal, ForRoute(route, std::move(code)));
  if (options.run.device_memory > 0 && !goal.placement.gpus.empty()) {
    route.decode.memory = route.prefill.memory = options.run.device_memory;
    goal.Limit(route.Gpus(), options.run, checkpoint);
  }
  return goal;
}

void Goal::Limit(std::span<const Site> gpus, const RunOptions& run, const Checkpoint& checkpoint) {
  placement.context = ReservedContext(run, checkpoint.config.max_context);
  placement.chunk = run.chunk;
  for (size_t i = 0; i < gpus.size(); ++i) {
    placement.gpus[i].memory = gpus[i].memory;
    // Left out where it changes nothing but the cache's key.
    const int64_t largest = gpus[i].LargestWeight();
    if (gpus[i].memory == 0 || largest < gpus[i].memory) placement.gpus[i].max_allocation = largest;
  }
}

absl::StatusOr<Program> CompileOrReuse(const ModelSource& source, const Checkpoint& checkpoint,
                                       const Goal& goal) {
  ASSIGN_OR_RETURN(const Compilation compilation, goal.Import(checkpoint));
  const CompileCache cache;
  const std::string key = compilation.CacheKey();
  if (std::optional<Program> cached = cache.Get(key)) return *std::move(cached);
  source.Notify("compiling");
  ASSIGN_OR_RETURN(Program program,
                   compilation.Compile(nullptr, nullptr, source.options().run.memory));
  if (const absl::Status stored = cache.Put(key, program); !stored.ok()) {
    source.Notify(Cat("going on without the compile cache: ", stored.message()));
  }
  return program;
}

absl::StatusOr<WeightSources> FindWeights(const Program& program, const Checkpoint& checkpoint) {
  WeightSources weights;
  for (const Weight& weight : program.weights) {
    const auto tensor = checkpoint.tensors.find(weight.source);
    if (tensor == checkpoint.tensors.end()) {
      return absl::InternalError(Cat(checkpoint.path, " lacks ", weight.source,
                                     ", which its program needs; try `lathe cache clear`"));
    }
    const Format* format = FindFormat(weight.format);
    const bool rounded = IsRoundedAtLoad(tensor->second, *format);
    const StoredTensor source = rounded ? Rounded(tensor->second, *format) : tensor->second;
    if (source.assembly) weights.assemblies[weights.slices.size()] = source.assembly;
    weights.slices.push_back(source.data);
  }
  return weights;
}

}  // namespace lathe
