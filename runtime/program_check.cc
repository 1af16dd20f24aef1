#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "runtime/devices/gpu_target.h"
#include "runtime/phase.h"
#include "runtime/pools.h"
#include "runtime/program_io.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

// Far above any real program's, and low enough that the runtime's arithmetic cannot overflow.
constexpr int64_t kMaxCount = std::numeric_limits<int32_t>::max();
constexpr int64_t kMaxBytes = int64_t{1} << 42;
constexpr int64_t kMaxExperts = 1 << 24;
constexpr int64_t kMaxTileRows = 1 << 16;

absl::Status InRange(std::string_view field, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(field, " is ", value, ", outside ", least, " to ", most);
}

absl::Status IsBelow(std::string_view field, int64_t value, int64_t end) {
  return InRange(field, value, 0, end - 1);
}

// Devices copy whole words.
absl::Status WordsInRange(std::string_view field, int64_t bytes, int64_t least, int64_t most) {
  if (bytes % 4 != 0) return Invalid(field, " is ", bytes, ", not a multiple of 4");
  return InRange(field, bytes, least, most);
}

absl::Status IsDevice(const Program& program, int64_t device) {
  return InRange("a device", device, 0, std::ssize(program.gpus));
}

absl::Status CheckStage(const Program& program, const Stage& stage, bool gpu) {
  RETURN_IF_ERROR(InRange("units", stage.units, 1, kMaxCount));
  RETURN_IF_ERROR(InRange("rows_per_task", stage.rows_per_task, 1, kMaxBytes));
  RETURN_IF_ERROR(InRange("tasks_per_group", stage.tasks_per_group, 1, gpu ? kMaxCount : 1));
  RETURN_IF_ERROR(
      InRange("scratch_bytes", stage.scratch_bytes, 0, gpu ? kMaxSharedBytes : kMaxBytes));
  RETURN_IF_ERROR(InRange("work", stage.work, 0, kMaxBytes));
  RETURN_IF_ERROR(InRange("work_per_position", stage.work_per_position, 0, kMaxBytes));
  if (!gpu) return IsBelow("entry", stage.entry, std::ssize(program.code));
  if (stage.code.empty()) return Invalid("stage ", stage.name, " has no code");
  return InRange("threads", stage.threads, 1, kMaxGroupThreads);
}

absl::Status CheckKernel(const Program& program, const Kernel& kernel) {
  RETURN_IF_ERROR(IsDevice(program, kernel.device));
  if (kernel.device == 0 && !kernel.twin.empty()) return Invalid("only a GPU's may have a twin");
  for (const Rival& rival : kernel.rivals) {
    if (rival.stages.size() != kernel.stages.size()) return Invalid("a rival has other stages");
  }
  for (const Stage* stage : AllStages(kernel)) {
    RETURN_IF_ERROR(CheckStage(program, *stage, kernel.device > 0));
  }
  return absl::OkStatus();
}

absl::Status CheckWeight(const Program& program, const Weight& weight) {
  RETURN_IF_ERROR(IsDevice(program, weight.device));
  RETURN_IF_ERROR(InRange("panel", weight.panel, 0, kMaxTileRows));
  RETURN_IF_ERROR(InRange("source_bytes", weight.source_bytes, 1, kMaxBytes));
  RETURN_IF_ERROR(InRange("kernel", weight.kernel, -1, std::ssize(program.kernels) - 1));
  if (weight.kernel < 0) {
    return InRange("bytes", weight.bytes, weight.source_bytes, weight.source_bytes);
  }
  if (program.kernels[weight.kernel].device != 0) {
    return Invalid("its load kernel must run on the CPU");
  }
  const std::vector<Stage>& stages = program.kernels[weight.kernel].stages;
  if (stages.size() != 1 || stages[0].units != 1) {
    return Invalid("its load kernel must have one stage of one unit");
  }
  RETURN_IF_ERROR(InRange("rows", weight.rows, 1, kMaxCount));
  RETURN_IF_ERROR(InRange("bytes", weight.bytes, 1, kMaxBytes));
  RETURN_IF_ERROR(InRange("task_bytes", weight.task_bytes, 1, kMaxBytes));
  const int64_t tasks = CeilDiv(weight.rows, stages[0].rows_per_task);
  return InRange("the number of tasks that fill it", CeilDiv(weight.bytes, weight.task_bytes),
                 tasks, tasks);
}

// `room` is what a row has from the binding on.
absl::Status CheckWritten(const Binding& binding, int64_t room) {
  using enum Binding::Content;
  if (binding.written == 0 && binding.content == kAny) return absl::OkStatus();
  RETURN_IF_ERROR(WordsInRange("a result's stride", binding.stride, 4, room));
  if (binding.written != 0)
    return InRange("a result's width", binding.written, 1, binding.stride / 4);
  return InRange("an input's limit", binding.limit, 1,
                 binding.content == kSelection ? binding.stride / 4 : kMaxBytes);
}

absl::Status CheckBinding(const Program& program, const Phase& phase, int64_t device,
                          const Binding& binding) {
  switch (binding.kind) {
    case Binding::Kind::kRows:
      RETURN_IF_ERROR(IsBelow("a row offset", binding.value, phase.row_bytes));
      return CheckWritten(binding, phase.row_bytes - binding.value);
    case Binding::Kind::kScores:
      RETURN_IF_ERROR(IsBelow("a score offset", binding.value, phase.score_bytes));
      return InRange("a result's heads", binding.written, 0,
                     (phase.score_bytes - binding.value) / 4);
    case Binding::Kind::kWeight:
      RETURN_IF_ERROR(IsBelow("a weight index", binding.value, std::ssize(program.weights)));
      return InRange("a weight's device", program.weights[binding.value].device, device, device);
    case Binding::Kind::kCache:
      RETURN_IF_ERROR(IsBelow("a cache index", binding.value, std::ssize(program.caches)));
      return InRange("a cache's device", PlaceOf(program, phase, binding).device, device, device);
    case Binding::Kind::kTokens:
    case Binding::Kind::kPositions:
    case Binding::Kind::kWanted:
      return absl::OkStatus();
    case Binding::Kind::kLogits:
    case Binding::Kind::kChoices:
      if ((binding.kind == Binding::Kind::kChoices) != (&phase == &program.greedy)) {
        return Invalid("the greedy phase gives choices, and the others logits");
      }
      return binding.kind == Binding::Kind::kChoices
                 ? absl::OkStatus()
                 : CheckWritten(binding, program.logits_stride * 4);
  }
  return Invalid("a binding is of the unknown kind ", static_cast<int>(binding.kind));
}

absl::Status CheckStack(const Program& program, const ExpertLayer& layer, const Weight& weight) {
  RETURN_IF_ERROR(InRange("a stack's device", weight.device, layer.device, layer.device));
  const auto divides = [&](int64_t whole, int64_t unit) {
    return whole > 0 && whole % layer.experts == 0 && whole / layer.experts % unit == 0;
  };
  const bool packs = weight.kernel >= 0;
  if (divides(weight.rows, packs ? program.kernels[weight.kernel].stages[0].rows_per_task : 1) &&
      divides(weight.bytes, packs ? weight.task_bytes : 1) && divides(weight.source_bytes, 1)) {
    return absl::OkStatus();
  }
  return Invalid("weight ", weight.source, " does not divide into ", layer.experts, " matrices");
}

absl::Status CheckExpertLayers(const Program& program) {
  std::vector<int64_t> holders(program.weights.size());
  for (const ExpertLayer& layer : program.expert_layers) {
    RETURN_IF_ERROR(InRange("an expert layer's number", layer.layer, 0, kMaxCount));
    RETURN_IF_ERROR(InRange("a layer's experts", layer.experts, 1, kMaxExperts));
    RETURN_IF_ERROR(InRange("the experts that a row uses", layer.used, 1, kMaxExperts));
    if (layer.weights.empty()) return Invalid("an expert layer has no weights");
    for (const int64_t weight : layer.weights) {
      RETURN_IF_ERROR(IsBelow("a weight index", weight, std::ssize(program.weights)));
      RETURN_IF_ERROR(CheckStack(program, layer, program.weights[weight]));
      ++holders[weight];
    }
  }
  for (size_t i = 0; i < holders.size(); ++i) {
    if (holders[i] == (program.weights[i].streamed ? 1 : 0)) continue;
    return Invalid("weight ", program.weights[i].source, " is in ", holders[i], " expert layers");
  }
  return absl::OkStatus();
}

absl::Status CheckIds(const Program& program, const Phase& phase, const ExpertIds& ids,
                      int64_t least_launch) {
  RETURN_IF_ERROR(IsBelow("an expert layer", ids.layer, std::ssize(program.expert_layers)));
  RETURN_IF_ERROR(
      InRange("the launch of some ids", ids.launch, least_launch, std::ssize(phase.launches) - 1));
  const std::vector<Binding>& bindings = phase.launches[ids.launch].bindings;
  RETURN_IF_ERROR(IsBelow("the binding of some ids", ids.binding, std::ssize(bindings)));
  if (bindings[ids.binding].kind != Binding::Kind::kRows) return Invalid("ids must lie in rows");
  const int64_t used = program.expert_layers[ids.layer].used;
  return InRange("the ids in a row", bindings[ids.binding].written, used, used);
}

absl::Status CheckLoop(const Program& program, const Phase& phase, const Fetch& fetch) {
  const Launch& router = phase.launches[fetch.ids.launch];
  const int64_t device = program.expert_layers[fetch.ids.layer].device;
  RETURN_IF_ERROR(InRange("a loop's start", fetch.first, fetch.ids.launch + 1, kMaxCount));
  RETURN_IF_ERROR(InRange("a loop's end", fetch.end, fetch.first + 1, std::ssize(phase.launches)));
  for (int64_t i = fetch.first; i < fetch.end; ++i) {
    const Launch& launch = phase.launches[i];
    if (program.kernels[launch.kernel].device != device ||
        (router.wanted_rows && !launch.wanted_rows) ||
        (i > fetch.first && !launch.transfers.empty()) ||
        std::max(launch.guess, router.guess) != GuessForm::kNone ||
        std::ranges::count(launch.bindings, Binding::Kind::kCache, &Binding::kind) > 0) {
      return Invalid("launch ", i, " cannot run in waves");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckTasks(const Program& program, const Phase& phase) {
  std::vector<const ExpertLayer*> loops(phase.launches.size());  // For each launch.
  int64_t end = 0;
  for (const Fetch& fetch : phase.fetches) {
    RETURN_IF_ERROR(CheckIds(program, phase, fetch.ids, end));
    RETURN_IF_ERROR(CheckLoop(program, phase, fetch));
    end = fetch.end;
    std::fill(loops.begin() + fetch.first, loops.begin() + end,
              &program.expert_layers[fetch.ids.layer]);
  }
  constexpr int kLastForm = static_cast<int>(GuessForm::kTwoStep);
  for (size_t i = 0; i < loops.size(); ++i) {
    const Launch& launch = phase.launches[i];
    RETURN_IF_ERROR(InRange("a launch's guess", static_cast<int>(launch.guess), 0, kLastForm));
    for (const Binding& binding : launch.bindings) {
      if (binding.kind != Binding::Kind::kWeight || !program.weights[binding.value].streamed)
        continue;
      if (loops[i] != nullptr && std::ranges::count(loops[i]->weights, binding.value) > 0) continue;
      return Invalid("launch ", i, " reads a streamed weight outside its layer's loop");
    }
  }
  int64_t last = 0;
  for (const auto& [ids, form] : phase.guesses) {
    RETURN_IF_ERROR(CheckIds(program, phase, ids, std::exchange(last, ids.launch)));
    RETURN_IF_ERROR(InRange("a guess's form", static_cast<int>(form), 1, kLastForm));
    if (loops[ids.launch] != nullptr) return Invalid("a guess lies in a loop");
  }
  return absl::OkStatus();
}

absl::Status CheckPorts(const Program& program, const Phase& phase) {
  for (const std::vector<Port>* ports : {&phase.features, &phase.taps}) {
    for (const auto& [device, offset, stride, width] : *ports) {
      // A device has a row arena only if it has a launch.
      const auto runs_there = [&, on = device](const Launch& launch) {
        return program.kernels[launch.kernel].device == on;
      };
      if (std::ranges::none_of(phase.launches, runs_there)) {
        return Invalid("a port lies on device ", device, ", where nothing runs");
      }
      RETURN_IF_ERROR(WordsInRange("a port's offset", offset, 0, phase.row_bytes));
      RETURN_IF_ERROR(WordsInRange("a port's stride", stride, 4, phase.row_bytes - offset));
      RETURN_IF_ERROR(InRange("a port's width", width, 1, std::min(stride / 4, kMaxCount)));
    }
  }
  const auto as_wide = [&](const Port& port) { return port.width == program.feature_width(); };
  if (phase.launches.empty() ||
      (phase.features.empty() == program.decode.features.empty() &&
       std::ranges::all_of(phase.features, as_wide) &&
       std::ranges::equal(phase.taps, program.decode.taps, {}, &Port::width, &Port::width))) {
    return absl::OkStatus();
  }
  return Invalid("its features or taps are not as wide as decode's");
}

absl::Status CheckPhase(const Program& program, const Phase& phase) {
  RETURN_IF_ERROR(InRange("row_bytes", phase.row_bytes, 0, kMaxBytes));
  RETURN_IF_ERROR(InRange("score_bytes", phase.score_bytes, 0, kMaxBytes));
  std::optional<int64_t> results;
  for (const Launch& launch : phase.launches) {
    RETURN_IF_ERROR(IsBelow("a kernel index", launch.kernel, std::ssize(program.kernels)));
    const int64_t device = program.kernels[launch.kernel].device;
    for (const Binding& binding : launch.bindings) {
      RETURN_IF_ERROR(CheckBinding(program, phase, device, binding));
      if (IsResult(binding) && std::exchange(results, device).value_or(device) != device) {
        return Invalid("its results lie on two devices");
      }
    }
    for (const auto& [from, offset, bytes] : launch.transfers) {
      RETURN_IF_ERROR(IsDevice(program, from));
      if (from == device) return Invalid("a transfer stays on device ", device);
      RETURN_IF_ERROR(WordsInRange("a transfer's offset", offset, 0, phase.row_bytes));
      RETURN_IF_ERROR(WordsInRange("a transfer's size", bytes, 4, phase.row_bytes - offset));
    }
  }
  RETURN_IF_ERROR(CheckPorts(program, phase));
  return CheckTasks(program, phase);
}

absl::Status CheckCache(const Program& program, const CacheRegion& region) {
  RETURN_IF_ERROR(WordsInRange("a cache's size", region.bytes, 4, kMaxBytes));
  for (const auto& [device, offset] : {region.prefill, region.decode}) {
    RETURN_IF_ERROR(IsDevice(program, device));
    RETURN_IF_ERROR(WordsInRange("a cache's place", offset, 0, kMaxBytes - region.bytes));
  }
  RETURN_IF_ERROR(IsBelow("a cache's pool", static_cast<int>(region.pool), kPools.size()));
  const bool ring = region.pool == Pool::kRing;
  return InRange("a cache's window", region.window, ring ? 1 : 0, ring ? kMaxBytes : 0);
}

absl::Status CheckBlock(const Program& program) {
  const DraftBlock& block = program.block;
  RETURN_IF_ERROR(InRange("a block's rows", block.rows, 0, kMaxTileRows));
  RETURN_IF_ERROR(IsBelow("a block's mask token", block.mask_token, program.token_ids()));
  RETURN_IF_ERROR(InRange("a selector's candidates", block.candidates, 0, program.token_ids()));
  for (const int64_t index : block.codebooks) {
    RETURN_IF_ERROR(IsBelow("a weight index", index, std::ssize(program.weights)));
    const Weight& weight = program.weights[index];
    if (weight.device != 0 || weight.streamed) return Invalid("a codebook must lie on the CPU");
  }
  return absl::OkStatus();
}

absl::Status CheckDevices(const Program& program) {
  const int64_t devices = std::ssize(program.gpus) + 1;
  RETURN_IF_ERROR(InRange("the number of devices", devices, 1, kMaxDevices));
  for (const std::string& gpu : program.gpus) RETURN_IF_ERROR(GpuTarget::Parse(gpu).status());
  for (const CacheRegion& region : program.caches) RETURN_IF_ERROR(CheckCache(program, region));
  return absl::OkStatus();
}

absl::Status CheckParts(const Program& program) {
  RETURN_IF_ERROR(
      InRange("decode_rows", program.decode_rows, program.phases_differ ? 1 : 0, kMaxTileRows));
  RETURN_IF_ERROR(InRange("row_multiple", program.row_multiple, 1, kMaxTileRows));
  RETURN_IF_ERROR(InRange("vocabulary", program.vocabulary, 1, kMaxCount));
  RETURN_IF_ERROR(InRange("logits_stride", program.logits_stride, program.vocabulary, kMaxBytes));
  RETURN_IF_ERROR(InRange("token_limit", program.token_limit, 0, kMaxCount));
  if (program.max_context < 1) return Invalid("max_context is ", program.max_context);
  RETURN_IF_ERROR(CheckDevices(program));
  for (const Kernel& kernel : program.kernels) {
    RETURN_IF_ERROR(WithContext(CheckKernel(program, kernel), "kernel ", kernel.name));
  }
  for (const auto& [name, offset] : program.functions) {
    RETURN_IF_ERROR(IsBelow(name, offset, std::ssize(program.code)));
  }
  for (const Weight& weight : program.weights) {
    RETURN_IF_ERROR(WithContext(CheckWeight(program, weight), "weight ", weight.source));
  }
  RETURN_IF_ERROR(CheckExpertLayers(program));
  RETURN_IF_ERROR(CheckBlock(program));
  RETURN_IF_ERROR(WithContext(CheckPhase(program, program.prefill), "prefill"));
  RETURN_IF_ERROR(WithContext(CheckPhase(program, program.decode), "decode"));
  return WithContext(CheckPhase(program, program.greedy), "greedy");
}

}  // namespace

absl::Status CheckProgram(const Program& program) {
  return WithContext(CheckParts(program), "invalid program");
}

}  // namespace lathe
