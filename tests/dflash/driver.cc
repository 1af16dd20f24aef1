// dflash_driver TARGET DRAFTER: runs the request on stdin, and prints the drafter's raw results and
// its guesses as JSON. The target is exact, on the CPU, and the options are the drafter's.
#include <deque>
#include <iostream>
#include <nlohmann/json.hpp>

#include "api/compiler/checkpoint_source.h"
#include "api/model/model_state.h"
#include "frontends/dflash.h"
#include "runtime/generation/dflash_drafter.h"
#include "support/json.h"
#include "support/status.h"

namespace lathe {
namespace {

using Tokens = std::vector<int32_t>;
using Floats = std::vector<float>;

LoadOptions ReadOptions(const Json& given) {
  return {.compile = {.optimize = given.value("optimize", true),
                      .kv = given.value("kv", "f32"),
                      .prefill_mode = given.value("prefill_mode", "auto"),
                      .disabled_passes = given.value("disabled", std::vector<std::string>())},
          .run = {.threads = 2,
                  .chunk = given.value("chunk", 0),
                  .device = given.value("device", "cpu")},
          .strict = true};
}

absl::StatusOr<Floats> States(Engine& target, const Tokens& text) {
  Floats taps(text.size() * target.program().tap_width());
  const Extension rows = {.sequence = target.NewSequence(), .tokens = text, .taps = taps};
  RETURN_IF_ERROR(target.Step({&rows, 1}, nullptr));
  return taps;
}

// One step over a block for each text, which starts with that text's last token.
absl::StatusOr<Json> Blocks(Engine& target, Engine& own, const Json& blocks) {
  std::deque<std::pair<Tokens, Floats>> inputs;
  std::vector<Extension> step;
  for (const Json& block : blocks) {
    auto& [tokens, states] = inputs.emplace_back();
    tokens = block["text"].get<Tokens>();
    ASSIGN_OR_RETURN(states, States(target, tokens));
    states.resize(states.size() - target.program().tap_width());
    const int64_t rows = block["rows"];
    tokens.resize(tokens.size() + rows - 1, static_cast<int32_t>(own.program().block.mask_token));
    step.push_back({.sequence = own.NewSequence(),
                    .tokens = tokens,
                    .wanted = rows,
                    .whole = true,
                    .features = states});
  }
  std::vector<std::vector<Floats>> results(step.size());
  RETURN_IF_ERROR(own.Step(step, [&](size_t i, int64_t, std::span<const float> row) {
    results[i].emplace_back(row.begin(), row.end());
  }));
  return Json(results);
}

absl::StatusOr<Json> Propose(Drafter& drafter, const Json& batch) {
  ASSIGN_OR_RETURN(Sampler greedy, Sampler::Create({}));
  std::deque<Tokens> texts;
  std::vector<Draft> drafts;
  for (const Json& one : batch) {
    Tokens& text = texts.emplace_back(one["text"].get<Tokens>());
    drafts.push_back({.sequence = one["sequence"].get<int64_t>(),
                      .text = &text,
                      .known = std::ssize(text),
                      .wanted = one["wanted"].get<int64_t>(),
                      .sampler = &greedy});
  }
  RETURN_IF_ERROR(drafter.Propose(drafts));
  Json guesses = Json::array();
  for (const Draft& draft : drafts) {
    guesses.push_back(Tokens(draft.text->begin() + draft.known, draft.text->end()));
  }
  return guesses;
}

absl::Status Follow(Engine& target, Drafter& drafter, const Json& call) {
  const Tokens text = call["text"].get<Tokens>();
  ASSIGN_OR_RETURN(const Floats states, States(target, text));
  const int64_t first = call["first"];
  const Progress progress = {call["sequence"].get<int64_t>(), text, first,
                             std::span(states).subspan(first * target.program().tap_width())};
  return drafter.Follow({&progress, 1});
}

absl::StatusOr<Json> Run(const char* target_path, const char* drafter_path, const Json& request) {
  ASSIGN_OR_RETURN(const Checkpoint model, OpenCheckpoint(target_path));
  ASSIGN_OR_RETURN(const Checkpoint dflash, OpenDFlash(drafter_path, model));
  const LoadOptions exact = ReadOptions(Json::object());
  ASSIGN_OR_RETURN(CompiledModel tapped, SourceOf(model, exact)->Compile({}, dflash.target_taps));
  ASSIGN_OR_RETURN(const auto target,
                   Engine::Create(std::move(tapped.program), std::move(tapped.weights), exact.run));
  ASSIGN_OR_RETURN(ModelState own,
                   ModelState::Start(SourceOf(dflash, ReadOptions(request["options"]))));
  Json reply = {{"guesses", Json::array()}};
  ASSIGN_OR_RETURN(reply["blocks"], Blocks(*target, *own.engine, request["blocks"]));
  ASSIGN_OR_RETURN(const auto drafter, MakeDFlashDrafter(*target, std::move(own.engine)));
  for (const Json& call : request["calls"]) {
    if (call["name"] == "follow") {
      RETURN_IF_ERROR(Follow(*target, *drafter, call));
    } else if (call["name"] == "fork") {
      drafter->Fork(call["sequence"], call["copy"]);
    } else if (call["name"] == "truncate") {
      drafter->Truncate(call["sequence"], call["length"]);
    } else {
      ASSIGN_OR_RETURN(Json guesses, Propose(*drafter, call["batch"]));
      reply["guesses"].push_back(std::move(guesses));
    }
  }
  return reply;
}

}  // namespace
}  // namespace lathe

int main(int count, char** arguments) {
  if (count != 3) return 2;
  const auto reply = lathe::Run(arguments[1], arguments[2], lathe::Json::parse(std::cin));
  if (reply.ok()) {
    std::cout << *reply;
  } else {
    std::cerr << reply.status().message();
  }
  return reply.ok() ? 0 : 1;
}
