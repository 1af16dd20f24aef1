// The part of ModelState that loads a model on the best route that works, and on the next one if
// that fails later.
#include <algorithm>
#include <future>
#include <utility>

#include "api/loading/precision.h"
#include "api/model/model_state.h"
#include "runtime/devices/cpu_device.h"
#include "runtime/devices/registry.h"
#include "support/arithmetic.h"
#include "support/byte_size.h"
#include "support/cancellation.h"
#include "support/status.h"
#include "support/stopwatch.h"

namespace lathe {
namespace {

// A guess at the main memory that a GPU's driver takes, as it is not yet open when that is planned.
constexpr int64_t kDriverBytes = 256 << 20;

void Append(std::vector<Decision>& to, std::span<const Decision> more) {
  to.insert(to.end(), more.begin(), more.end());
}

absl::StatusOr<std::unique_ptr<Engine>> StartEngine(CompiledModel model, const RunOptions& run,
                                                    const Budget& budget) {
  std::vector<std::unique_ptr<Device>> gpus;
  for (const Site& site : model.gpus) {
    absl::StatusOr<std::unique_ptr<Device>> gpu = OpenGpu(site.device.api, site.device.index);
    RETURN_IF_ERROR(WithContext(gpu.status(), DeviceName(site.device)));
    gpus.push_back(*std::move(gpu));
  }
  auto engine = Engine::Create(std::move(model.program), std::move(model.weights), run,
                               std::move(gpus), CompileCache(), budget);
  if (!absl::IsResourceExhausted(engine.status()) || model.gpus.empty()) return engine;
  return absl::ResourceExhaustedError(
      Cat(engine.status().message(), "; --device-memory leaves some layers to the CPU"));
}

}  // namespace

absl::StatusOr<ModelState> ModelState::Start(std::shared_ptr<ModelSource> source, bool weights) {
  return Start(std::move(source), weights, {});
}

absl::StatusOr<ModelState> ModelState::Start(std::shared_ptr<ModelSource> source, bool weights,
                                             Company company) {
  const Stopwatch watch;
  const LoadOptions& options = source->options();
  RETURN_IF_ERROR(CheckPrecisionOptions(options.run));
  ModelState state;
  state.earlier_peak_ = ReadMemoryUse().peak_bytes;
  state.company_ = std::move(company);
  // So that its peak and the compiler's do not add up.
  if (options.run.memory > 0 && state.company_.text.valid()) state.company_.text.wait();
  ASSIGN_OR_RETURN(state.choice_, DeviceChoice::Create(options.compile, options.run, [&](Api api) {
                     return source->Supports(api);
                   }));
  const Stopwatch finding;
  ASSIGN_OR_RETURN(state.draft_, DrafterChoice::Create(*source));
  if (!source->compiled()) state.info.compile_seconds = finding.seconds();
  state.source_ = std::move(source);
  RETURN_IF_ERROR(state.Settle(weights));
  state.info.load_seconds = watch.seconds() - state.info.compile_seconds;
  return state;
}

absl::StatusOr<Model> ModelState::Load(const std::shared_ptr<ModelSource>& source) {
  const Stopwatch watch;
  auto text = std::async([source] { return source->ReadText(); });
  ASSIGN_OR_RETURN(ModelState state, Start(source, /*weights=*/true, {std::move(text)}));
  ASSIGN_OR_RETURN(state.text, state.company_.text.get());
  state.info.has_tokenizer = state.text.tokenizer.has_value();
  state.info.has_chat_template = !state.text.chat.sources.empty();
  state.info.load_seconds = watch.seconds() - state.info.compile_seconds;
  source->FinishLoading();
  // An artifact's source holds all of its programs.
  if (!state.choice_.has_next()) {
    state.draft_ = {};
    state.source_.reset();
  }
  return Model(std::make_shared<ModelState>(std::move(state)));
}

Budget ModelState::BudgetFor(const CompiledModel& model, bool weights) const {
  // A start that the budget cannot change does not wait for a careful count.
  if (!weights || source_->options().run.memory > 0 || !model.program.expert_layers.empty()) {
    if (company_.text.valid()) company_.text.wait();
    source_->Shrink();
    TrimHeap();
  }
  Budget budget = MeasureBudget();
  budget.process_bytes += company_.promised_bytes + std::ssize(model.gpus) * kDriverBytes;
  if (budget.peak_bytes <= earlier_peak_) budget.peak_bytes = 0;  // Not this model's doing.
  budget.gpus = GpuBudgets(model.gpus);
  return budget;
}

// What a driver took is known only after loading.
absl::Status ModelState::CheckPeak(const Footprint& plan) const {
  const int64_t memory = source_->options().run.memory;
  const int64_t peak = ReadMemoryUse().peak_bytes;
  if (memory == 0 || peak <= std::max(memory, earlier_peak_)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      Cat("--memory is ", FormatBytes(memory), ", and loading took ", FormatBytes(peak), "; pass ",
          CeilDiv(peak + plan.sums.buffer_bytes, 1 << 20), "MiB or more"));
}

absl::Status ModelState::TryRoute(bool weights) {
  for (const Site& site : choice_.route().Gpus()) {
    if (!site.device.unusable.empty()) return absl::FailedPreconditionError(site.device.unusable);
  }
  const Stopwatch watch;
  ASSIGN_OR_RETURN(CompiledModel model, draft_.Compile(choice_.route()));
  if (!source_->compiled()) info.compile_seconds += watch.seconds();
  const Program& program = model.program;
  const RunOptions& run = source_->options().run;
  if (const absl::Status host = CheckHost(program, model.weights); !host.ok()) {
    return absl::FailedPreconditionError(Cat(host.message(), ", or with --emulate"));
  }
  Budget budget = BudgetFor(model, weights);
  ASSIGN_OR_RETURN(Footprint plan, draft_.Plan(program, budget));

  const auto device = [&](const Phase& phase) {
    const int64_t gpu = DeviceOf(program, phase);
    return gpu > 0 ? model.gpus[gpu - 1].device : CpuDevice::Describe();
  };
  Outline next = {device(program.decode), device(program.prefill), program.target,
                  program.precision, program.max_context};
  for (const Site& site : model.gpus) next.devices.push_back(DeviceName(site.device));
  std::vector<Decision> decisions = choice_.Explain(next.decode, next.prefill);
  if (source_->variants().empty()) decisions.push_back(AsStored(run, program.precision));
  Append(decisions, program.decisions);
  Append(decisions, plan.decisions);
  const int64_t vocabulary = program.vocabulary;
  // Only an error is given early: a notice would be false if the loading failed.
  if (source_->options().strict) RETURN_IF_ERROR(source_->ReportFallbacks(decisions));
  if (weights) {
    ASSIGN_OR_RETURN(std::unique_ptr<Engine> started, StartEngine(std::move(model), run, budget));
    ASSIGN_OR_RETURN(std::unique_ptr<Drafter> drafter, draft_.Start(*started));
    RETURN_IF_ERROR(CheckPeak(plan));
    Append(decisions, draft_.Explain(drafter.get()));
    Append(decisions, started->evidence());
    speculator.Load(std::move(drafter), run.draft_tokens);
    engine = std::move(started);
  } else {
    Append(decisions, draft_.Explain(nullptr));
  }
  info.vocabulary = vocabulary;
  info.context = plan.context;
  info.decisions = std::move(decisions);
  info.device = DeviceName(next.decode);
  info.prefill_device = DeviceName(next.prefill);
  next.footprint = std::move(plan);
  outline = std::move(next);
  return source_->ReportFallbacks(info.decisions);
}

absl::Status ModelState::Reject(const absl::Status& failure) {
  // No other device would mend the request, or the model's file.
  if (absl::IsInvalidArgument(failure) || absl::IsDataLoss(failure) || !choice_.has_next()) {
    return failure;
  }
  RETURN_IF_ERROR(CheckCancelled());
  const bool fault = !absl::IsUnimplemented(failure);
  if (fault && source_->options().strict) {
    if (Cat(failure.message()).ends_with(kStrictForbids)) return failure;
    return {failure.code(), Cat(choice_.Blame(failure), "; --strict allows no other device")};
  }
  choice_.Reject(failure, fault);
  return absl::OkStatus();
}

absl::Status ModelState::Settle(bool weights) {
  for (;;) {
    absl::Status status = TryRoute(weights);
    if (status.ok()) return status;
    if (!choice_.has_next()) return choice_.WithFaults(status);
    RETURN_IF_ERROR(Reject(status));
  }
}

absl::Status ModelState::WithFallback(absl::FunctionRef<absl::Status()> work) {
  for (;;) {
    if (!engine) RETURN_IF_ERROR(Settle(/*weights=*/true));
    absl::Status status = work();
    // The fault may be that of a GPU which the user named, beside one which they did not.
    if (status.ok() || std::ranges::any_of(choice_.route().Gpus(), &Site::named)) return status;
    RETURN_IF_ERROR(Reject(status));
    // The next route may need its memory. If none loads, the next call tries the last one again.
    speculator.Load(nullptr, 0);
    engine.reset();
    cached_.clear();
    earlier_peak_ = ReadMemoryUse().peak_bytes;
  }
}

}  // namespace lathe
