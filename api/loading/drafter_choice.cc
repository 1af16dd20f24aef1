#include "api/loading/drafter_choice.h"

#include <algorithm>
#include <utility>

#include "runtime/generation/dflash_drafter.h"
#include "runtime/generation/draft_controller.h"
#include "runtime/generation/lookup_drafter.h"
#include "runtime/generation/model_drafter.h"
#include "runtime/generation/mtp_drafter.h"
#include "support/byte_size.h"
#include "support/status.h"

namespace lathe {
namespace {

void AppendFallbacks(std::vector<Decision>& to, std::span<const Decision> decisions) {
  for (const Decision& decision : decisions) {
    if (decision.fallback) {
      to.push_back({"drafter's " + decision.what, decision.choice, decision.why, true});
    }
  }
}

// The drafter for a route, if it can run there beside the target.
absl::StatusOr<CompiledModel> CompileBeside(const ModelSource& source, const CompiledModel& target,
                                            const DrafterSource& found, Route route) {
  route.decode.memory = route.prefill.memory = 0;  // It is the two together that must fit.
  ASSIGN_OR_RETURN(CompiledModel drafter, found.source->Compile(route, {}));
  RETURN_IF_ERROR(CheckHost(drafter.program, drafter.weights));
  if (found.borrows()) drafter.weights.borrowed = CommonWeights(drafter.program, target.program);
  for (const std::string& gpu : drafter.program.gpus) {
    if (std::ranges::count(target.program.gpus, gpu) > 0) continue;
    return absl::UnimplementedError(
        Cat("the drafter has code for ", gpu, ", and the model for ", target.program.target));
  }
  if (!drafter.gpus.empty()) RETURN_IF_ERROR(source.CheckMemory(target, &drafter));
  return drafter;
}

}  // namespace

absl::StatusOr<DrafterChoice> DrafterChoice::Create(const ModelSource& target) {
  const RunOptions& run = target.options().run;
  if (run.draft_tokens < 0 || run.draft_tokens > kMostDrafts) {
    return Invalid("--draft-tokens is ", run.draft_tokens, "; pass 1 to ", kMostDrafts,
                   ", or auto");
  }
  DrafterChoice choice;
  choice.target_ = &target;
  const auto find = [&](const DrafterRequest& request) {
    choice.named_ = request.kind != DraftKind::kAuto;
    return target.FindDrafter(request);
  };
  ASSIGN_OR_RETURN(choice.found_, target.ChooseDrafter(find));
  return choice;
}

absl::StatusOr<CompiledModel> DrafterChoice::Compile(const Route& route) {
  kind_ = found_.kind;
  why_ = found_.why;
  compiled_.reset();
  details_.clear();
  ASSIGN_OR_RETURN(CompiledModel target, target_->Compile(route, found_.taps));
  if (found_.source) RETURN_IF_ERROR(Reject(Place(target, route)));
  return target;
}

absl::Status DrafterChoice::Place(const CompiledModel& target, const Route& route) {
  absl::StatusOr<CompiledModel> drafter = CompileBeside(*target_, target, found_, route);
  absl::Status first = drafter.status();
  if (!route.Gpus().empty() && (absl::IsResourceExhausted(first) || absl::IsUnimplemented(first))) {
    drafter = CompileBeside(*target_, target, found_, Route());
    if (!drafter.ok()) return first;
    details_.push_back({"drafter's device", "cpu", Cat(first.message())});
  }
  ASSIGN_OR_RETURN(compiled_, std::move(drafter));
  AppendFallbacks(details_, compiled_->program.decisions);
  return absl::OkStatus();
}

absl::StatusOr<Footprint> DrafterChoice::Plan(const Program& target, Budget& budget) {
  const RunOptions& run = target_->options().run;
  if (kind_ != DraftKind::kOff) {
    budget.tentative_rows = 1 + (run.draft_tokens > 0 ? run.draft_tokens : kMostDrafts);
  }
  if (!compiled_) return PlanFootprint(target, run, budget);

  Budget shared = budget;
  shared.drafter = &compiled_->program;
  shared.borrowed = compiled_->weights.borrowed;
  absl::StatusOr<Footprint> both = PlanFootprint(target, run, shared);
  if (!named_) {
    ASSIGN_OR_RETURN(Footprint alone, PlanFootprint(target, run, budget));
    if (both.ok() && both->streamed && !alone.streamed) {
      both = absl::ResourceExhaustedError("it would leave no room for all of the model's experts");
    }
    RETURN_IF_ERROR(Reject(both.status()));
    if (!compiled_) return alone;
  }
  RETURN_IF_ERROR(both.status());
  budget = std::move(shared);
  int64_t own = 0;
  int64_t borrowed = 0;
  for (size_t i = 0; i < budget.drafter->weights.size(); ++i) {
    (budget.borrowed.contains(i) ? borrowed : own) += budget.drafter->weights[i].bytes;
  }
  details_.push_back({"drafter's weights", FormatBytes(own),
                      borrowed > 0
                          ? Cat("it shares ", FormatBytes(borrowed), " more with the model")
                          : "it shares none with the model"});
  return both;
}

absl::StatusOr<std::unique_ptr<Drafter>> DrafterChoice::Start(Engine& target) {
  if (compiled_) {
    absl::StatusOr<std::unique_ptr<Drafter>> drafter = StartProgram(target);
    compiled_.reset();
    if (drafter.ok()) return drafter;
    RETURN_IF_ERROR(Reject(drafter.status()));
  }
  if (kind_ == DraftKind::kOff) return std::unique_ptr<Drafter>();
  return MakeLookupDrafter();
}

absl::StatusOr<std::unique_ptr<Drafter>> DrafterChoice::StartProgram(Engine& target) {
  ASSIGN_OR_RETURN(
      std::unique_ptr<Engine> engine,
      Engine::CreateBeside(target, std::move(compiled_->program), std::move(compiled_->weights)));
  AppendFallbacks(details_, engine->evidence());
  if (kind_ == DraftKind::kModel) {
    return MakeModelDrafter(std::move(engine), target.program().vocabulary);
  }
  if (kind_ == DraftKind::kMtp) return MakeMtpDrafter(target.program(), std::move(engine));
  return MakeDFlashDrafter(target, std::move(engine));
}

absl::Status DrafterChoice::Reject(const absl::Status& failure) {
  if (failure.ok() || named_) return WithContext(failure, "--draft ", DraftName(kind_));
  why_ = target_->PassOver(kind_, failure);
  kind_ = DraftKind::kNgram;
  compiled_.reset();
  details_.clear();
  return absl::OkStatus();
}

std::vector<Decision> DrafterChoice::Explain(const Drafter* started) const {
  if (kind_ == DraftKind::kOff) return {};
  const int64_t asked = target_->options().run.draft_tokens;
  Decision length = {"draft tokens", "auto", "by measured acceptance and step cost, down to none"};
  if (asked > 0) length = {length.what, Cat(asked), "as asked"};
  if (started != nullptr && started->reach() < asked) {
    length = {length.what, Cat(started->reach()),
              Cat("--draft-tokens is ", asked, ", and the drafter reaches no further"), true};
  }
  std::vector<Decision> decisions = {{"drafter", DraftName(kind_), why_}, length};
  decisions.insert(decisions.end(), details_.begin(), details_.end());
  return decisions;
}

}  // namespace lathe
