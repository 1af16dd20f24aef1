#include <nlohmann/json.hpp>

#include "api/checkpoint_source.h"
#include "api/model_state.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/parsers.h"

namespace lathe::cli {
namespace {

Json AsJson(const Footprint::Memory& memory) {
  return {{"total_bytes", memory.bytes()},
          {"weight_bytes", memory.weight_bytes},
          {"kv_bytes", memory.kv_bytes},
          {"scratch_bytes", memory.scratch_bytes},
          {"ring_bytes", memory.ring_bytes},
          {"state_bytes", memory.state_bytes},
          {"snapshot_bytes", memory.snapshot_bytes}};
}

std::string ForPeople(const Footprint::Memory& memory) {
  std::string parts;
  for (const auto& [bytes, what] : {std::pair{memory.ring_bytes, " of that is sliding windows"},
                                    {memory.state_bytes, " of that is recurrent state"},
                                    {memory.snapshot_bytes, " more for each snapshot"}}) {
    if (bytes > 0) parts += Cat("; ", FormatBytes(bytes), what);
  }
  return Cat(FormatBytes(memory.bytes()), ": weights ", FormatBytes(memory.weight_bytes),
             ", scratch ", FormatBytes(memory.scratch_bytes), ", and up to ",
             FormatBytes(memory.kv_bytes), " of KV cache as it fills", parts);
}

class Explain : public ModelCommand {
 public:
  Explain() : ModelCommand({OpenSource}) {}

  void Declare(Options& options) override {
    DeclareModel(options);
    options.push_back({"--load", "", "Also load the model, to add what its devices' checks find",
                       Switch(weights_)});
    DeclareRunOptions(options);
  }

  absl::Status Run() override {
    ASSIGN_OR_RETURN(const auto source, Open());
    ASSIGN_OR_RETURN(const ModelState model, ModelState::Start(source, weights_));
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
