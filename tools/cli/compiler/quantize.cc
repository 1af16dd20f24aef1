#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "api/compiler/checkpoint_source.h"
#include "api/quantization/quantize_gguf.h"
#include "support/status.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"

namespace lathe::cli {
namespace {

class ToGguf : public ModelCommand {
 public:
  ToGguf() : ModelCommand({OpenSource}) {}

  void Declare(Options& options) override {
    DeclareModel(options);
    options.front().help = "A GGUF file, or owner/repo[:file-or-quant]";
    options.push_back(OutputOption("The GGUF file to write", output_));
    DeclareQuantization(options);
    DeclareStrict(options);
    DeclareThreads(options);
  }

  absl::Status Check() const override {
    if (!load_.compile.quantize.empty()) return absl::OkStatus();
    return Invalid("--quantize is required: a format such as q4_k, or a budget such as 4.5bpw");
  }

  absl::Status Run() override {
    ASSIGN_OR_RETURN(const Quantized result, QuantizeGguf(model_, output_, load_));
    const int64_t bytes = std::filesystem::file_size(output_);
    const double bits = BitsPerWeight(result.checkpoint);
    std::string line = Cat("wrote ", output_, " (", FormatBytes(bytes), ")");
    if (result.kl) line += absl::StrFormat(", KL %.4g", *result.kl);
    if (!json) {
      Notify(line);
      return absl::OkStatus();
    }
    Json report = {{"output", output_}, {"bytes", bytes}, {"bits_per_weight", bits}};
    for (const auto& [name, tensor] : result.checkpoint.tensors) {
      report["formats"][tensor.name_in_file] = tensor.format->name;
    }
    if (!load_.compile.calibrate.empty()) {
      report.update({{"kl_mean", result.kl ? Json(*result.kl) : Json()},
                     {"calibration_tokens", result.calibration_tokens},
                     {"held_out_tokens", result.held_out_tokens}});
    }
    report["decisions"] = DecisionsAsJson(result.checkpoint.quantization);
    return PrintJson(report);
  }

 private:
  std::string output_;
};

}  // namespace

NamedCommand QuantizeCommand() {
  return {"quantize", "Write a smaller GGUF file, for lathe or other engines",
          std::make_shared<ToGguf>()};
}

}  // namespace lathe::cli
