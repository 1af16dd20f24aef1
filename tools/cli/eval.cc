#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "api/loading/precision.h"
#include "api/model/evaluation.h"
#include "api/model/model_state.h"
#include "runtime/devices/os.h"
#include "support/parsers.h"
#include "support/quantize_request.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/inputs.h"

namespace lathe::cli {
namespace {

// A model's own context may be so long that one window would take hours.
constexpr int64_t kUsualWindow = 2048;

// `tokens` starts with `lead` tokens, such as BOS, which every window repeats.
std::vector<std::vector<int32_t>> Windows(std::span<const int32_t> tokens, int64_t lead,
                                          int64_t size) {
  std::vector<std::vector<int32_t>> windows;
  for (int64_t at = lead; at < std::ssize(tokens) && size > lead; at += size - lead) {
    const auto part = tokens.subspan(at, std::min(size - lead, std::ssize(tokens) - at));
    std::vector<int32_t>& window = windows.emplace_back(tokens.begin(), tokens.begin() + lead);
    window.insert(window.end(), part.begin(), part.end());
  }
  return windows;
}

class Eval : public ModelCommand {
 public:
  using ModelCommand::ModelCommand;

  void Declare(Options& options) override {
    DeclareModel(options);
    text_.Declare(options);
    options.push_back(tokens_.Declare());
    options.back().excludes = {"PROMPT", "-p", "-f"};
    options.insert(
        options.end(),
        {{"--against", "MODEL", "Add KL divergence from this model, and top-1 agreement with it",
          Path(against_)},
         {"-n,--max-tokens", "N", "Read only the text's first N tokens", Number(most_tokens_, 2)},
         {"--skip", "N", "Do not score each window's first N tokens; 1", Number(skip_, 1)}});
    DeclareRunOptions(options);
  }

  absl::Status Check() const override {
    RETURN_IF_ERROR(ModelCommand::Check());
    return tokens_.given() ? absl::OkStatus() : text_.Check();
  }

  absl::Status Run() override {
    // All that can be refused comes first, since loading may take minutes of calibration.
    ASSIGN_OR_RETURN(std::vector<int32_t> tokens, tokens_.Read());
    ASSIGN_OR_RETURN(const std::string text, tokens_.given() ? std::string() : text_.Read());
    if (tokens.empty() && text.empty()) return Invalid(text_.name(), " is empty; give some text");
    ASSIGN_OR_RETURN(const auto source, Open());
    ASSIGN_OR_RETURN(const auto other, OpenReference());
    int64_t lead = 0;
    if (tokens.empty()) {
      ASSIGN_OR_RETURN(tokens, Encode(*source, other.get(), text, lead));
    }
    tokens.resize(std::min<size_t>(tokens.size(), most_tokens_));

    std::optional<ModelState> reference;
    ModelState::Company company = {.promised_bytes = kHeldLogitBytes};
    if (other) {
      ASSIGN_OR_RETURN(const auto bounded, WithShareOfBudget(other, *source));
      absl::StatusOr<ModelState> started = ModelState::Start(bounded);
      RETURN_IF_ERROR(WithContext(started.status(), "--against"));
      reference = *std::move(started);
      company.promised_bytes +=
          kHeldLogitBytes +
          std::max<int64_t>(
              reference->outline.footprint.sums.planned_bytes - ReadMemoryUse().resident_bytes, 0);
    }
    ASSIGN_OR_RETURN(ModelState model,
                     ModelState::Start(source, /*weights=*/true, std::move(company)));
    int64_t size = load_.run.context > 0 ? model.info.context : kUsualWindow;
    size = std::min({size, model.info.context, reference ? reference->info.context : size});
    const auto windows = Windows(tokens, lead, size);
    const auto progress = [](int64_t done, int64_t total) {
      const bool new_tenth = 10 * done / total != 10 * (done - 1) / total;
      if (new_tenth && done < total) Notify(Cat("scored ", done, " of ", total, " windows"));
    };
    ASSIGN_OR_RETURN(const Score score, Evaluate(model, reference ? &*reference : nullptr, windows,
                                                 {skip_, progress}));
    return Report(score, model, std::ssize(windows), size);
  }

 private:
  absl::StatusOr<int64_t> LeastBudget(const ModelSource& source) const {
    LoadOptions options = source.options();
    // Calibration is left to refuse the budget.
    if (options.compile.calibrate.empty() &&
        !QuantizeRequest::Parse(options.compile.quantize)->budget())
      options.run.memory = 0;
    ASSIGN_OR_RETURN(const auto unbounded, Open(source.path().native(), options));
    ASSIGN_OR_RETURN(const ModelState plan, ModelState::Start(unbounded, /*weights=*/false));
    return plan.outline.footprint.sums.least_bytes;
  }

  // The reference gets the least that it needs, and half of what the two models leave over.
  absl::StatusOr<std::shared_ptr<ModelSource>> WithShareOfBudget(
      const std::shared_ptr<ModelSource>& reference, const ModelSource& model) const {
    constexpr int64_t kJitterMebibytes = 4;
    if (load_.run.memory == 0) return reference;
    ASSIGN_OR_RETURN(const int64_t first, LeastBudget(*reference));
    ASSIGN_OR_RETURN(const int64_t second, LeastBudget(model));
    const int64_t both = first + second + 2 * kHeldLogitBytes;
    if (load_.run.memory < both) {
      return absl::ResourceExhaustedError(
          Cat("--memory is ", FormatBytes(load_.run.memory), ", and the least that works is ",
              (both >> 20) + kJitterMebibytes,
              "MiB, for the model and --against together; pass that much"));
    }
    LoadOptions options = reference->options();
    options.run.memory = first + (load_.run.memory - both) / 2;
    return Open(reference->path().native(), options);
  }

  // The reference runs as it is stored. It shares only the choice of devices and of kernels.
  absl::StatusOr<std::shared_ptr<ModelSource>> OpenReference() const {
    if (against_.empty()) return nullptr;
    LoadOptions options = load_;
    options.compile = {};
    options.run.precision = "auto";
    options.run.expert_slots = options.run.pilot_k = 0;
    options.run.pilot = "auto";
    const auto probe = Open(against_, options);
    RETURN_IF_ERROR(WithContext(probe.status(), "--against"));
    if (!(*probe)->compiled()) {
      const CompileOptions& code = load_.compile;
      options.compile = {.target = code.target, .emulate = code.emulate, .optimize = code.optimize};
    } else if (!(*probe)->variants().empty()) {
      options.run.precision = kBf16;
    }
    return Open((*probe)->path().native(), options);
  }

  absl::StatusOr<std::vector<int32_t>> Encode(const ModelSource& source, const ModelSource* other,
                                              const std::string& text, int64_t& lead) const {
    ASSIGN_OR_RETURN(const ModelText own, source.ReadText());
    absl::StatusOr<std::vector<int32_t>> tokens = own.Tokenize(text);
    RETURN_IF_ERROR(WithContext(tokens.status(), own.tokenizer ? text_.name() : model_));
    lead = std::ssize(own.tokenizer->spec().leading_tokens);
    if (other == nullptr) return tokens;
    ASSIGN_OR_RETURN(const ModelText theirs, other->ReadText());
    const EncodeOptions bare = {.add_special_tokens = false};
    if (!theirs.tokenizer ||
        theirs.tokenizer->Encode(text, bare) == own.tokenizer->Encode(text, bare)) {
      return tokens;
    }
    return Invalid("--against: ", against_, " splits the text into other tokens than ", model_,
                   " does; compare two forms of one model");
  }

  absl::Status Report(const Score& score, const ModelState& model, int64_t windows,
                      int64_t size) const {
    Json result = {{"perplexity", score.perplexity}, {"tokens", score.tokens}};
    Table table = {{"tokens", Cat(score.tokens, " scored, in ", windows,
                                  windows == 1 ? " window" : " windows", " of up to ", size)},
                   {"perplexity", absl::StrFormat("%.4f", score.perplexity)}};
    if (!against_.empty()) {
      result.update({{"kl_mean", score.kl_mean},
                     {"top1_agreement", score.top1_agreement},
                     {"reference_perplexity", score.reference_perplexity}});
      table.insert(table.end(),
                   {{"reference's", absl::StrFormat("%.4f", score.reference_perplexity)},
                    {"mean KL", absl::StrFormat("%.6f", score.kl_mean)},
                    {"top-1 agreement", absl::StrFormat("%.2f%%", 100 * score.top1_agreement)}});
    }
    result.update({{"windows", windows},
                   {"context", size},
                   {"precision", model.outline.precision},
                   {"weight_bytes", model.outline.footprint.Total().weight_bytes},
                   {"device", model.info.device}});
    return json ? PrintJson(result) : PrintTable(table);
  }

  TextInput text_;
  TokenInput tokens_;
  std::string against_;
  int64_t most_tokens_ = std::numeric_limits<int64_t>::max();
  int64_t skip_ = 1;
};

}  // namespace

NamedCommand EvalCommand(ModelOpener opener) {
  return {"eval", "Measure perplexity, and the distance from another model",
          std::make_shared<Eval>(opener)};
}

}  // namespace lathe::cli
