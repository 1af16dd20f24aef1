#include <nlohmann/json.hpp>

#include "api/checkpoint_source.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/parsers.h"

namespace lathe::cli {
namespace {

class Explain : public ModelCommand {
 public:
  Explain() : ModelCommand({OpenSource}) {}

  void Declare(Options& options) override {
    DeclareModel(options);
    DeclareRunOptions(options);
  }

  absl::Status Run() override {
    ASSIGN_OR_RETURN(const auto source, Open());
    ASSIGN_OR_RETURN(const CompiledModel compiled, source->Compile());
    ASSIGN_OR_RETURN(const Footprint plan, source->Plan(compiled));
    const int64_t total = plan.weight_bytes + plan.kv_bytes + plan.scratch_bytes;

    Table table;
    Json decisions = Json::array();
    for (const Decision& decision : plan.decisions) {
      table.emplace_back(decision.what, Cat(decision.choice, ": ", decision.why));
      decisions.push_back(
          {{"what", decision.what}, {"choice", decision.choice}, {"why", decision.why}});
    }
    table.emplace_back("memory",
                       Cat(FormatBytes(total), ": weights ", FormatBytes(plan.weight_bytes),
                           ", scratch ", FormatBytes(plan.scratch_bytes), ", and up to ",
                           FormatBytes(plan.kv_bytes), " of KV cache as it fills"));
    if (!json) return PrintTable(table);
    const Json memory = {{"total_bytes", total},
                         {"weight_bytes", plan.weight_bytes},
                         {"kv_bytes", plan.kv_bytes},
                         {"scratch_bytes", plan.scratch_bytes}};
    return PrintJson({{"device", "cpu"},
                      {"prefill_device", "cpu"},
                      {"precision", compiled.program.precision},
                      {"target", compiled.program.target},
                      {"threads", plan.threads},
                      {"context", plan.context},
                      {"chunk", plan.chunk},
                      {"memory", memory},
                      {"decisions", decisions}});
  }
};

}  // namespace

NamedCommand ExplainCommand() {
  return {"explain", "List every decision with its reason, and the memory that it will take",
          std::make_shared<Explain>()};
}

}  // namespace lathe::cli
