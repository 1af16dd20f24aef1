// Shows what no command does: a model's taps, its head's logits and its drafter's guesses. It reads
// one JSON object and prints another.
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "api/compiler/checkpoint_source.h"
#include "api/model/model_state.h"
#include "frontends/mtp.h"
#include "runtime/generation/mtp_drafter.h"
#include "support/status.h"

namespace lathe {
namespace {

using Json = nlohmann::json;
using Floats = std::vector<float>;

// Compiles with the taps that it is given, though no drafter asks for them.
class TappedSource : public ModelSource {
 public:
  TappedSource(const Checkpoint& checkpoint, const LoadOptions& options)
      : ModelSource(checkpoint.path, options),
        source_(SourceOf(checkpoint, options)),
        taps_(checkpoint.taps) {}

  absl::StatusOr<CompiledModel> Compile(const Route& route,
                                        std::span<const int64_t> /*taps*/) const override {
    return source_->Compile(route, taps_);
  }
  absl::StatusOr<TextAssets> ReadAssets() const override { return source_->ReadAssets(); }
  absl::StatusOr<int64_t> ReadVocabulary() const override { return source_->ReadVocabulary(); }
  absl::StatusOr<DrafterSource> FindDrafter(const DrafterRequest& request) const override {
    return source_->FindDrafter(request);
  }

 private:
  std::shared_ptr<ModelSource> source_;
  std::vector<int64_t> taps_;
};

// The first `prompt` tokens are one step of prefill, and each of the others a step of decode.
absl::StatusOr<Json> Run(Engine& engine, std::span<const int32_t> tokens, size_t prompt,
                         std::span<const float> features) {
  const size_t takes = engine.program().feature_width();
  const size_t gives = engine.program().tap_width();
  Floats logits;
  Floats taps(tokens.size() * gives);
  const SequenceId sequence = engine.NewSequence();
  for (size_t at = 0, rows = prompt; at < tokens.size(); at += rows, rows = 1) {
    const Extension extension = {.sequence = sequence,
                                 .tokens = tokens.subspan(at, rows),
                                 .wanted = static_cast<int64_t>(rows - rows / 2),
                                 .generated = at >= prompt,
                                 .features = features.subspan(at * takes, rows * takes),
                                 .taps = std::span(taps).subspan(at * gives, rows * gives)};
    RETURN_IF_ERROR(engine.Step({&extension, 1}, [&](size_t, int64_t, std::span<const float> row) {
      logits.insert(logits.end(), row.begin(), row.end());
    }));
  }
  engine.Drop(sequence);
  return Json{{"logits", logits}, {"taps", taps}};
}

// Plays the loop's part, for sequences that are all beginnings of `tokens`.
absl::StatusOr<Json> Play(const Json& script, Drafter& drafter, std::span<const int32_t> tokens,
                          std::span<const float> taps) {
  const size_t width = taps.size() / tokens.size();
  ASSIGN_OR_RETURN(Sampler sampler, Sampler::Create({}));
  std::map<int64_t, int64_t> lengths;
  Json guesses = Json::array();
  for (const Json& line : script) {
    const std::string verb = line[0];
    if (verb == "propose") {  // Then pairs of a sequence and a count.
      std::map<int64_t, std::vector<int32_t>> texts;
      std::vector<Draft> drafts;
      for (size_t i = 1; i < line.size(); i += 2) {
        const int64_t sequence = line[i];
        const int64_t known = lengths[sequence] + 1;
        texts[sequence].assign(tokens.begin(), tokens.begin() + known);
        drafts.push_back({sequence, &texts[sequence], known, line[i + 1].get<int64_t>(), &sampler});
      }
      RETURN_IF_ERROR(drafter.Propose(drafts));
      for (const Draft& draft : drafts) {
        guesses.push_back(std::vector(draft.text->begin() + draft.known, draft.text->end()));
      }
      continue;
    }
    const int64_t sequence = line[1];
    const int64_t number = line[2];
    if (verb == "fork") {
      drafter.Fork(sequence, number);
      lengths[number] = lengths[sequence];
      continue;
    }
    const int64_t first = std::exchange(lengths[sequence], number);
    if (verb == "truncate") drafter.Truncate(sequence, number);
    if (verb != "follow") continue;  // "skip" tells the drafter nothing.
    const Progress progress = {sequence, tokens.first(number), first,
                               taps.subspan(first * width, (number - first) * width)};
    RETURN_IF_ERROR(drafter.Follow({&progress, 1}));
  }
  return guesses;
}

absl::StatusOr<Json> Answer(const Json& request) {
  LoadOptions options;
  options.run.device = request.value("device", "cpu");
  options.strict = true;
  options.run.chunk = request.value("chunk", options.run.chunk);
  options.compile.prefill_mode = request.value("prefill_mode", "auto");
  options.compile.optimize = request.value("optimize", true);
  options.compile.kv = request.value("kv", options.compile.kv);
  const std::vector<int32_t> tokens = request["tokens"];
  const size_t prompt = request["prompt"];

  ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenCheckpoint(request["model"].get<std::string>()));
  std::optional<Checkpoint> head;
  if (request.contains("taps")) {
    request["taps"].get_to(checkpoint.taps);
  } else {
    ASSIGN_OR_RETURN(head, MtpCheckpoint(checkpoint));
    checkpoint.taps = head->target_taps;
  }
  ASSIGN_OR_RETURN(const ModelState target,
                   ModelState::Start(std::make_shared<TappedSource>(checkpoint, options)));
  Json answer;
  ASSIGN_OR_RETURN(answer["target"], Run(*target.engine, tokens, prompt, {}));
  if (!head) return answer;

  const Floats states = answer["target"]["taps"];
  ASSIGN_OR_RETURN(ModelState own, ModelState::Start(SourceOf(*head, options)));
  ASSIGN_OR_RETURN(answer["head"], Run(*own.engine, std::span(tokens).subspan(1), prompt, states));
  const Program& program = own.engine->program();
  answer["borrowed"] = Json::array();
  for (const auto& [index, in_target] : CommonWeights(program, target.engine->program())) {
    answer["borrowed"].push_back(program.weights[index].source);
  }
  ASSIGN_OR_RETURN(const auto drafter,
                   MakeMtpDrafter(target.engine->program(), std::move(own.engine)));
  ASSIGN_OR_RETURN(answer["guesses"],
                   Play(request.value("script", Json::array()), *drafter, tokens, states));
  return answer;
}

}  // namespace
}  // namespace lathe

int main() {  // NOLINT(bugprone-exception-escape)
  const absl::StatusOr<nlohmann::json> answer = lathe::Answer(nlohmann::json::parse(std::cin));
  if (!answer.ok()) {
    std::cerr << answer.status().message() << '\n';
    return 1;
  }
  std::cout << *answer << '\n';
}
