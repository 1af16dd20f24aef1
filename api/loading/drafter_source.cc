// The part of ModelSource that finds a model's drafter.
#include <algorithm>
#include <utility>

#include "api/loading/model_source.h"
#include "support/status.h"

namespace lathe {
namespace {

// Control tokens are passed over, since a tuned model may have renamed some of its base's.
absl::Status CheckSameTokens(const TokenizerSpec& target, const TokenizerSpec& drafter) {
  using Token = TokenizerSpec::Token;
  const auto spelling = [](const TokenizerSpec& spec, size_t id) {
    const bool absent = id >= spec.tokens.size() || spec.tokens[id].kind == Token::Kind::kControl;
    return absent ? std::string_view() : std::string_view(spec.tokens[id].text);
  };
  for (size_t id = 0; id < std::max(target.tokens.size(), drafter.tokens.size()); ++id) {
    if (spelling(target, id) == spelling(drafter, id)) continue;
    return Invalid("its ", drafter.tokens.size(), " tokens and the model's ", target.tokens.size(),
                   " differ at id ", id);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DrafterSource> ModelSource::ChooseDrafter(DrafterFinder find) const {
  const absl::StatusOr<DrafterRequest> request = DrafterRequest::Parse(options_.run.draft);
  RETURN_IF_ERROR(WithContext(request.status(), "--draft"));
  if (request->kind == DraftKind::kOff || request->kind == DraftKind::kNgram) {
    return DrafterSource{.kind = request->kind, .why = "as asked"};
  }
  absl::StatusOr<DrafterSource> found = find(*request);
  if (request->kind == DraftKind::kAuto) return found;
  RETURN_IF_ERROR(WithContext(found.status(), "--draft ", DraftName(request->kind)));
  found->why = Cat("as asked; ", found->why);
  return found;
}

std::string ModelSource::PassOver(DraftKind kind, const absl::Status& failure) const {
  std::string why = Cat("the ", DraftName(kind), " drafter is left out: ", failure.message());
  Notify(why);
  return why;
}

LoadOptions ModelSource::DrafterOptions() const {
  const CompileOptions& code = options_.compile;
  const RunOptions& run = options_.run;
  return {.compile = {.target = code.target,
                      .emulate = code.emulate,
                      .optimize = code.optimize,
                      .kv = code.kv,
                      .prefill_mode = code.prefill_mode,
                      .attention = code.attention,
                      .cpu_experts = code.cpu_experts,
                      .more_targets = code.more_targets},
          .run = {.threads = run.threads,
                  .device = run.device,
                  .prefill_device = run.prefill_device,
                  .memory = run.memory},
          .strict = options_.strict,
          .on_notice = [this](std::string_view line) { Notify(line); },
          .on_download = options_.on_download};
}

absl::StatusOr<DrafterSource> ModelSource::OpenDraftModel(const std::string& model,
                                                          SourceOpener open) const {
  LoadOptions options = DrafterOptions();
  if (IsArtifact(model)) options.compile = {};
  ASSIGN_OR_RETURN(std::shared_ptr<ModelSource> source, open(model, options));
  ASSIGN_OR_RETURN(const TextAssets ours, ReadAssets());
  ASSIGN_OR_RETURN(const TextAssets theirs, source->ReadAssets());
  absl::Status same;
  if (ours.tokenizer && theirs.tokenizer) {
    same = CheckSameTokens(*ours.tokenizer, *theirs.tokenizer);  // The heads may be padded unalike.
  } else {
    ASSIGN_OR_RETURN(const int64_t ours_rows, ReadVocabulary());
    ASSIGN_OR_RETURN(const int64_t theirs_rows, source->ReadVocabulary());
    if (ours_rows != theirs_rows)
      same = Invalid("it has ", theirs_rows, " tokens and the model has ", ours_rows);
  }
  if (!same.ok()) {
    return Invalid(source->path(), " has another vocabulary: ", same.message(),
                   "; pick a draft model with the same tokenizer");
  }
  return DrafterSource{.kind = DraftKind::kModel, .why = Cat("from ", model), .source = source};
}

}  // namespace lathe
