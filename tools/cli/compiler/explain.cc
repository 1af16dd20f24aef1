#include <nlohmann/json.hpp>
#include <numeric>

#include "api/compiler/checkpoint_source.h"
#include "api/model/model_state.h"
#include "support/parsers.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"

namespace lathe::cli {
namespace {

Json AsJson(const Footprint::Memory& memory) {
  return {{"total_bytes", memory.bytes()},         {"weight_bytes", memory.weight_bytes},
          {"slot_bytes", memory.slot_bytes},       {"kv_bytes", memory.kv_bytes},
          {"scratch_bytes", memory.scratch_bytes}, {"ring_bytes", memory.ring_bytes},
          {"state_bytes", memory.state_bytes},     {"snapshot_bytes", memory.snapshot_bytes},
          {"draft_bytes", memory.draft_bytes}};
}

std::string ForPeople(const Footprint::Memory& memory) {
  std::string parts;
  for (const auto& [bytes, what] : {std::pair{memory.ring_bytes, " of that is sliding windows"},
                                    {memory.state_bytes, " of that is recurrent state"},
                                    {memory.snapshot_bytes, " more for each snapshot"}}) {
    if (bytes > 0) parts += Cat("; ", FormatBytes(bytes), what);
  }
  return Cat(FormatBytes(memory.bytes()), ": weights ", FormatBytes(memory.weight_bytes),
             memory.slot_bytes > 0 ? ", expert slots " + FormatBytes(memory.slot_bytes) : "",
             memory.draft_bytes > 0 ? ", drafter " + FormatBytes(memory.draft_bytes) : "",
             ", scratch ", FormatBytes(memory.scratch_bytes), ", and up to ",
             FormatBytes(memory.kv_bytes), " of KV cache as it fills", parts);
}

Json AsJson(const Footprint::Sums& sums) {
  return {{"bytes", sums.budget_bytes},          {"planned_bytes", sums.planned_bytes},
          {"process_bytes", sums.process_bytes}, {"model_bytes", sums.model_bytes},
          {"buffer_bytes", sums.buffer_bytes},   {"context", sums.context},
          {"least_bytes", sums.least_bytes},     {"resident_bytes", sums.resident_bytes}};
}

// Budgets are spelled as --memory takes them.
Table ForPeople(const Footprint::Sums& sums, bool asked) {
  Table table = {
      {"budget", Cat(FormatBytes(sums.budget_bytes), ": ",
                     asked ? "as asked" : "what the machine and the control group leave")},
      {"  planned",
       Cat(FormatBytes(sums.planned_bytes), ": the model with ", sums.context, " tokens ",
           FormatBytes(sums.model_bytes), ", the process ", FormatBytes(sums.process_bytes),
           ", buffers ", FormatBytes(sums.buffer_bytes))},
      {"  least", Cat(sums.least_bytes >> 20, "MiB")}};
  if (sums.resident_bytes != sums.least_bytes) {
    table.emplace_back("  resident", Cat(sums.resident_bytes >> 20, "MiB"));
  }
  return table;
}

Json ExpertsAsJson(const Footprint& plan) {
  return {{"streamed", plan.streamed},
          {"bytes", plan.expert_bytes},
          {"slots", std::reduce(plan.slots.begin(), plan.slots.end())},
          {"sweep_rows", plan.sweep_rows}};
}

class Explain : public ModelCommand {
 public:
  Explain() : ModelCommand({OpenSource}) {}

  void Declare(Options& options) override {
    DeclareModel(options);
    options.push_back({"--load", "", "Also load the model, to add what its devices' checks find",
                       Switch(weights_)});
    DeclareRunOptions(options);
    options.insert(options.end(), {DraftOption("auto"), DraftTokensOption()});
  }

  absl::Status Run() override {
    ASSIGN_OR_RETURN(const auto source, Open());
    // `run` would hold the tokenizer, so it counts here too.
    auto text = std::async(std::launch::deferred, [source] { return source->ReadText(); });
    ASSIGN_OR_RETURN(const ModelState model,
                     ModelState::Start(source, weights_, {std::move(text)}));
    const ModelInfo& info = model.info;
    const Footprint& plan = model.outline.footprint;

    Table table;
    for (const Decision& decision : info.decisions) {
      table.emplace_back(decision.what, Cat(decision.choice, ": ", decision.why));
    }
    table.emplace_back("memory", ForPeople(plan.Total()));
    Json by_device = Json::object();
    for (size_t i = 0; i < plan.devices.size(); ++i) {
      const std::string& name = model.outline.devices[i];
      by_device[name] = AsJson(plan.devices[i]);
      if (plan.devices.size() > 1) table.emplace_back("  on " + name, ForPeople(plan.devices[i]));
    }
    std::ranges::move(ForPeople(plan.sums, load_.run.memory > 0), std::back_inserter(table));
    if (!json) return PrintTable(table);
    Json variants = Json::array();
    for (const Variant& variant : source->variants()) {
      variants.push_back(
          {{"precision", variant.precision}, {"kl", variant.kl ? Json(*variant.kl) : Json()}});
    }
    return PrintJson({{"device", info.device},
                      {"prefill_device", info.prefill_device},
                      {"precision", model.outline.precision},
                      {"variants", variants},
                      {"target", model.outline.target},
                      {"threads", plan.threads},
                      {"context", plan.context},
                      {"chunk", plan.chunk},
                      {"memory", AsJson(plan.Total())},
                      {"memory_by_device", by_device},
                      {"budget", AsJson(plan.sums)},
                      {"experts", plan.expert_bytes > 0 ? ExpertsAsJson(plan) : Json()},
                      {"decisions", DecisionsAsJson(info.decisions)}});
  }

 private:
  bool weights_ = false;
};

}  // namespace

NamedCommand ExplainCommand() {
  return {"explain", "List every decision with its reason, and the memory that it will take",
          std::make_shared<Explain>()};
}

}  // namespace lathe::cli
