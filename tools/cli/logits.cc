#include <nlohmann/json.hpp>

#include "api/model/model_state.h"
#include "support/arithmetic.h"
#include "support/files.h"
#include "support/parsers.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/inputs.h"
#include "tools/cli/telemetry.h"

namespace lathe::cli {
namespace {

// Version 1.0 of NumPy's format: magic, a 16-bit length, and a dictionary padded to 64 bytes.
std::string NpyHeader(int64_t rows, int64_t columns) {
  constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
  constexpr int64_t kPrefix = kMagic.size() + 2;
  std::string fields =
      Cat("{'descr': '<f4', 'fortran_order': False, 'shape': (", rows, ", ", columns, "), }");
  fields.resize(RoundUp(kPrefix + std::ssize(fields) + 1, 64) - kPrefix, ' ');
  fields.back() = '\n';
  return Cat(kMagic, static_cast<char>(fields.size()), '\0', fields);
}

// The first `prompt` tokens run as one step, and each of the rest as its own.
absl::Status WriteRows(ModelState& model, std::span<const int32_t> tokens, size_t prompt,
                       AtomicFile& file) {
  absl::Status written;
  size_t at = 0;
  size_t rows = 0;
  const LogitsSink append = [&](size_t, int64_t token, std::span<const float> row) {
    if (at + token < rows || !written.ok()) return;  // After a fallback, rows come again.
    written = file.Append(std::as_bytes(row));
    ++rows;
  };
  RETURN_IF_ERROR(model.WithFallback([&] {
    const SequenceId sequence = model.engine->NewSequence();
    for (at = 0; at < tokens.size() && written.ok();) {
      const auto step = tokens.subspan(at, at < prompt ? prompt : 1);
      RETURN_IF_ERROR(
          model.engine->Step({{{sequence, step, std::ssize(step), at >= prompt}}}, append));
      at += step.size();
    }
    return absl::OkStatus();
  }));
  return written;
}

class Logits : public ModelCommand {
 public:
  using ModelCommand::ModelCommand;

  void Declare(Options& options) override {
    DeclareModel(options);
    options.push_back(tokens_.Declare());
    options.back().required = true;
    options.push_back(OutputOption("The .npy file to write", output_));
    options.push_back({"--prompt-tokens", "N", "Run the rows after the first N as generated ones",
                       Number(prompt_tokens_, 0)});
    DeclareRunOptions(options);
  }

  absl::Status Run() override {
    ASSIGN_OR_RETURN(const std::vector<int32_t> tokens, tokens_.Read());
    const int64_t rows = std::ssize(tokens);
    const int64_t prompt = prompt_tokens_.value_or(rows);
    if (prompt > rows)
      return Invalid("--prompt-tokens is ", prompt, " but --tokens has only ", rows);
    if (std::error_code error; std::filesystem::equivalent(tokens_.file(), output_, error)) {
      return Invalid(output_, " holds the tokens; choose another name for the output");
    }
    ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(output_));
    ASSIGN_OR_RETURN(const auto source, Open());
    RETURN_IF_ERROR(source->RefuseToOverwrite(output_));
    ASSIGN_OR_RETURN(ModelState model, ModelState::Start(source));
    RETURN_IF_ERROR(model.CheckFits("--tokens", rows));
    RETURN_IF_ERROR(file.Append(AsBytes(NpyHeader(rows, model.info.vocabulary))));
    RETURN_IF_ERROR(WriteRows(model, tokens, prompt, file));
    RETURN_IF_ERROR(file.Commit());
    if (!json) return absl::OkStatus();
    Json result = {{"output", output_}, {"rows", rows}, {"vocabulary", model.info.vocabulary}};
    result.update(TelemetryAsJson(model.engine->DrainTelemetry()));
    return PrintJson(result);
  }

 private:
  TokenInput tokens_;
  std::string output_;
  std::optional<int64_t> prompt_tokens_;
};

}  // namespace

NamedCommand LogitsCommand(ModelOpener opener) {
  return {"logits", "Write f32 logits, one row per token", std::make_shared<Logits>(opener)};
}

}  // namespace lathe::cli
