#include "tools/cli/compiler/verify.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "api/checks/verification.h"
#include "support/labels.h"
#include "support/parsers.h"
#include "tools/cli/console.h"

namespace lathe::cli {
namespace {

Json AsJson(const Comparison::Site& site) {
  return {{"kernel", site.kernel}, {"label", site.label}, {"tensors", site.tensors}};
}

// Numbers that are not finite become null.
Json AsJson(const ModelVerification& all) {
  const Comparison& c = all.worst;
  const int64_t layer = LayerOf(c.tuned.label);
  Json worst = AsJson(c.tuned);
  worst.update({{"layer", layer < 0 ? Json() : Json(layer)},
                {"device", all.devices[c.device]},
                {"phase", c.phase},
                {"launch", c.launch},
                {"op", c.plain ? AsJson(*c.plain) : Json()},
                {"suspect", all.suspect ? AsJson(*all.suspect) : Json()},
                {"position", c.position},
                {"column", c.column},
                {"tuned", c.found},
                {"plain", c.expected},
                {"error", c.error},
                {"bound", c.bound}});
  return {{"verdict", c.agrees()            ? "agree"
                      : std::isinf(c.error) ? "not_finite"
                                            : "differ"},
          {"tokens", all.tokens},
          {"compared", all.compared},
          {"unmatched", all.unmatched},
          {c.agrees() ? "nearest" : "fault", std::move(worst)}};
}

std::string AsText(const Comparison::Site& site) {
  const std::string tensors = absl::StrJoin(site.tensors, ", ");
  return Cat(site.kernel, " (", site.label, ")", tensors.empty() ? "" : " with ", tensors);
}

Table AsTable(const ModelVerification& all) {
  const Comparison& c = all.worst;
  Table table = {{"compared", Cat(all.compared, " results of launches, over ", all.tokens,
                                  " tokens; ", all.unmatched, " more have no plain counterpart")},
                 {c.agrees() ? "nearest to its bound" : "first fault",
                  Cat("launch ", c.launch, " of ", c.phase, ", on ", all.devices[c.device])},
                 {"kernel", AsText(c.tuned)}};
  if (const int64_t layer = LayerOf(c.tuned.label); layer >= 0) {
    table.emplace_back("layer", Cat(layer));
  }
  if (c.plain) table.emplace_back("plain op", AsText(*c.plain));
  if (all.suspect) table.emplace_back("suspect", AsText(*all.suspect));
  table.emplace_back("value", Cat("position ", c.position, ", column ", c.column, ": tuned ",
                                  c.found, c.plain ? Cat(", plain ", c.expected) : ""));
  if (std::isfinite(c.error)) table.emplace_back("error", Cat(c.error, ", bound ", c.bound));
  if (c.agrees()) table.emplace_back("verdict", "the tuned and the plain program agree");
  return table;
}

absl::Status Conclude(const Verification& all) {
  const Comparison& c = all.worst;
  if (c.agrees()) return absl::OkStatus();
  if (c.plain && !std::isfinite(c.expected)) {
    return absl::DataLossError(
        Cat("the plain program too gives NaN or infinity, first in ", AsText(*c.plain),
            "; a weight may be damaged, or a value may overflow f16, which --kv f32 avoids"));
  }
  return absl::DataLossError(
      Cat("the kernel ", c.tuned.kernel, " (", c.tuned.label, ") ",
          std::isinf(c.error) ? "gives NaN or infinity" : "parts from the plain program",
          all.suspect ? Cat(", after ", all.suspect->kernel, " (", all.suspect->label,
                            ") computed what the plain program does not")
                      : "",
          "; unless an edit to the IR explains it, report it, and use -O0 or another --device"));
}

}  // namespace

void VerifyOption::Declare(Options& options) {
  options.push_back({.names = "--verify",
                     .help = "Run the tuned and the plain program, and name where they first part",
                     .parse = Switch(given_),
                     .excludes = {"--stage", "--dump-dir", "--html", "--target"}});
  options.emplace_back(tokens_.Declare()).needs = "--verify";
}

absl::Status VerifyOption::Run(const std::string& model, const LoadOptions& load, bool json) const {
  ASSIGN_OR_RETURN(std::vector<int32_t> tokens, tokens_.Read());
  ASSIGN_OR_RETURN(const ModelVerification result, VerifyModel(model, load, std::move(tokens)));
  absl::Status printed = json ? PrintJson(AsJson(result)) : PrintTable(AsTable(result));
  RETURN_IF_ERROR(Conclude(result));
  return printed;
}

}  // namespace lathe::cli
