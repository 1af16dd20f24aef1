#include "api/quantization/quantization.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "api/calibration/calibrator.h"
#include "api/driver/driver.h"
#include "api/quantization/stored_matrix.h"
#include "ir/formats/choice.h"
#include "quantize/budget.h"
#include "support/quantize_request.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr int64_t kSmallestBlock = 32;
// More than the decision on calibration takes, whatever its figures and its file's name.
constexpr size_t kCalibrationNoteBytes = 512;

int64_t Values(const Checkpoint& checkpoint) {
  int64_t values = 0;
  for (const auto& [name, tensor] : checkpoint.tensors) values += CountValues(tensor.shape);
  return values;
}

int64_t TensorBytes(const Checkpoint& checkpoint) {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    bytes += tensor.format->Bytes(CountValues(tensor.shape));
  }
  return bytes;
}

// Chooses the formats under a budget.
class SizeBudget {
 public:
  SizeBudget(const Checkpoint& original, std::span<const GraphMatrix> matrices,
             const QuantizeJob& job, const QuantizeRequest& request)
      : original_(original),
        job_(job),
        of_file_(request.bytes > 0 && job.file_bytes),
        bytes_(request.bytes > 0 ? request.bytes
                                 : static_cast<int64_t>(request.bits * Values(original) / 8)) {
    // The pieces of a fused tensor go back into it, so they take one format.
    std::map<std::tuple<std::string, int64_t, std::string>, std::vector<std::string>> pieces;
    for (const GraphMatrix& matrix : matrices) {
      const StoredTensor& tensor = original.tensors.at(matrix.name);
      const std::string& whole = tensor.name_in_file.empty() ? matrix.name : tensor.name_in_file;
      if (matrix.width % kSmallestBlock != 0) continue;
      pieces[{whole, matrix.width, tensor.format->name}].push_back(matrix.name);
    }
    for (auto& [key, names] : pieces) {
      const StoredTensor& tensor = original.tensors.at(names[0]);
      std::vector<const Format*> formats = Smaller(*tensor.format, tensor.shape.back());
      if (formats.empty()) continue;
      formats.push_back(tensor.format);
      units_.push_back({std::move(names), std::move(formats)});
    }
  }

  // Before anything is measured, as that takes minutes.
  absl::Status CheckFeasible() {
    const Checkpoint smallest = Sketch(Pick(std::vector<int>(units_.size())));
    ASSIGN_OR_RETURN(const int64_t least, Size(smallest));
    overhead_ = least - TensorBytes(smallest);
    if (least <= bytes_) return absl::OkStatus();
    const double bits = std::ceil(800.0 * TensorBytes(smallest) / Values(smallest)) / 100;
    return Invalid("--quantize ", job_.quantize, " is too little: with the smallest formats that ",
                   "its widths allow, ", original_.path, " takes ", least, " bytes; ask for at ",
                   "least ", least, "B or ", bits, "bpw");
  }

  Estimates Questions() const {
    Estimates estimates;
    for (const auto& [names, formats] : units_) {
      for (const std::string& name : names) {
        for (size_t i = 0; i + 1 < formats.size(); ++i) estimates[name][formats[i]] = 0;
      }
    }
    return estimates;
  }

  absl::StatusOr<Formats> Spend(const Estimates& estimates) const {
    std::vector<std::vector<quantize::Candidate>> candidates;
    int64_t fixed = TensorBytes(original_);
    for (const auto& [names, formats] : units_) {
      std::vector<quantize::Candidate>& ways = candidates.emplace_back(formats.size());
      for (const std::string& name : names) {
        for (size_t i = 0; i < formats.size(); ++i) {
          ways[i].bytes += formats[i]->Bytes(CountValues(original_.tensors.at(name).shape));
          if (i + 1 < formats.size()) ways[i].damage += estimates.at(name).at(formats[i]);
        }
      }
      fixed -= ways.back().bytes;
    }
    // A file's padding and code depend a little on the choice, so one that overshoots is made anew.
    for (int64_t room = bytes_ - overhead_ - fixed;;) {
      const absl::StatusOr<std::vector<int>> choice = quantize::SpendBudget(candidates, room);
      if (!choice.ok()) return Pick(std::vector<int>(units_.size()));  // That is known to fit.
      Formats formats = Pick(*choice);
      const Checkpoint sketch = Sketch(formats);
      ASSIGN_OR_RETURN(const int64_t size, Size(sketch));
      if (size <= bytes_) return formats;
      room = TensorBytes(sketch) - fixed - (size - bytes_);
    }
  }

  std::vector<Decision> Decisions(const Formats& formats) const {
    std::map<std::string, int> counts;
    for (const auto& [name, format] : formats) ++counts[format->name];
    std::string mix;
    for (const auto& [format, count] : counts) {
      mix += Cat(mix.empty() ? "" : ", ", count, mix.empty() ? " matrices become " : " ", format);
    }
    return {{"quantization", mix.empty() ? "all matrices stay as stored" : mix,
             Cat("that spends --quantize ", job_.quantize, " where it saves the most KL")}};
  }

 private:
  // Matrices that take one format. Their formats rise in size, up to the stored one.
  struct Unit {
    std::vector<std::string> names;
    std::vector<const Format*> formats;
  };

  // Where blocks of 256 fit, they beat those of 32 at every size.
  static std::vector<const Format*> Smaller(const Format& stored, int64_t width) {
    using Names = std::vector<const char*>;
    std::vector<const Format*> formats;
    for (const char* name : width % 256 == 0
                                ? Names{"q2_k", "q3_k", "iq4_xs", "q4_k", "q5_k", "q6_k", "q8_0"}
                                : Names{"iq4_nl", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0"}) {
      const Format* format = FindFormat(name);
      if (format->Bytes(width) < stored.Bytes(width)) formats.push_back(format);
    }
    return formats;
  }

  Formats Pick(const std::vector<int>& choice) const {
    Formats picked;
    for (size_t i = 0; i < units_.size(); ++i) {
      const auto& [names, formats] = units_[i];
      if (choice[i] + 1 == std::ssize(formats)) continue;
      for (const std::string& name : names) picked[name] = formats[choice[i]];
    }
    return picked;
  }

  // As large as the result would be, and made at no cost.
  Checkpoint Sketch(const Formats& formats) const {
    Checkpoint sketch = original_;
    for (const auto& [name, format] : formats) {
      sketch.tensors.at(name) = Rounded(original_.tensors.at(name), *format);
    }
    sketch.quantization = Decisions(formats);
    sketch.quantization.push_back({"calibration", std::string(kCalibrationNoteBytes, ' ')});
    return sketch;
  }

  absl::StatusOr<int64_t> Size(const Checkpoint& checkpoint) const {
    if (of_file_) return job_.file_bytes(checkpoint);
    return TensorBytes(checkpoint);
  }

  const Checkpoint& original_;
  const QuantizeJob& job_;
  bool of_file_;
  int64_t bytes_;
  int64_t overhead_ = 0;  // What the file holds beside the tensors.
  std::vector<Unit> units_;
};

// Fails if that leaves nothing to do.
absl::StatusOr<Formats> ChooseFormats(const Checkpoint& original,
                                      std::span<const GraphMatrix> matrices, const Format& asked,
                                      std::vector<Decision>& decisions) {
  FormatChoice choice(asked);
  Formats formats;
  bool any = false;
  for (const GraphMatrix& matrix : matrices) {
    const Format* format =
        choice.Choose(*original.tensors.at(matrix.name).format, matrix.width, matrix.table);
    if (format != nullptr) formats[matrix.name] = format;
    any |= format != nullptr && format->sparse() == asked.sparse();
  }
  decisions = choice.Decisions();
  if (any) return formats;
  std::string reasons;
  for (const Decision& decision : decisions) {
    if (decision.fallback) reasons += Cat(reasons.empty() ? "" : ", and ", decision.why);
  }
  return Invalid("no matrix of ", original.path, " can become ", asked.name, ": ",
                 reasons.empty() ? "they have that format already" : reasons,
                 "; choose another format, or start from the original weights");
}

}  // namespace

double BitsPerWeight(const Checkpoint& checkpoint) {
  return 8.0 * TensorBytes(checkpoint) / Values(checkpoint);
}

absl::StatusOr<Quantized> Quantize(const ModelSource& source, const Checkpoint& original,
                                   const QuantizeJob& job) {
  ASSIGN_OR_RETURN(const QuantizeRequest request, QuantizeRequest::Parse(job.quantize));
  if (job.quantize.empty()) return Invalid("there is nothing to do; add --quantize");
  ASSIGN_OR_RETURN(const Compilation graph, Compilation::Import(original, {}));
  std::vector<GraphMatrix> matrices = graph.Matrices();
  std::erase_if(matrices, [&](const GraphMatrix& m) { return job.kept.contains(m.name); });

  Quantized result = {original};
  std::vector<Decision>& decisions = result.checkpoint.quantization;
  Formats formats;
  std::optional<SizeBudget> budget;
  if (request.budget()) {
    RETURN_IF_ERROR(budget.emplace(original, matrices, job, request).CheckFeasible());
  } else {
    ASSIGN_OR_RETURN(formats,
                     ChooseFormats(original, matrices, *FindFormat(request.format), decisions));
    RETURN_IF_ERROR(source.ReportFallbacks(decisions));
  }

  std::erase_if(matrices, [](const GraphMatrix& m) { return m.width % kSmallestBlock != 0; });
  if (matrices.empty()) {
    return Invalid("no matrix of ", original.path, " can be quantized, as every format needs ",
                   "widths that are multiples of ", kSmallestBlock, "; run it as it is stored");
  }
  Calibrator calibrator(source, original, std::move(matrices), job.quantize);
  if (!job.text.used.empty()) {
    calibrator.set_text(job.text);
  } else if (budget || !job.calibrate.empty()) {
    RETURN_IF_ERROR(calibrator.ChooseText(job.calibrate));
  }
  if (budget) {
    Estimates estimates = budget->Questions();
    RETURN_IF_ERROR(calibrator.Estimate(estimates));
    ASSIGN_OR_RETURN(formats, budget->Spend(estimates));
    decisions = budget->Decisions(formats);
  }
  RETURN_IF_ERROR(calibrator.Encode(formats, result.checkpoint));

  std::string summary =
      absl::StrFormat("%s: %.1f MiB of weights, %.2f bits each", job.quantize,
                      TensorBytes(result.checkpoint) * 0x1p-20, BitsPerWeight(result.checkpoint));
  if (!job.calibrate.empty()) {
    result.text = calibrator.text();
    result.calibration_tokens = calibrator.tokens();
    result.held_out_tokens = calibrator.held_out_tokens();
    std::string kl =
        Cat("KL not measured, as only ", result.held_out_tokens, " tokens were kept ",
            "out of calibration and it takes ", kFewestHeldOut, "; give a longer text");
    if (result.held_out_tokens >= kFewestHeldOut) {
      ASSIGN_OR_RETURN(result.kl, calibrator.Measure(result.checkpoint));
      kl = absl::StrFormat("KL %.4g on %d tokens kept out of calibration", *result.kl,
                           result.held_out_tokens);
    }
    summary += "; " + kl;
    decisions.push_back({"calibration", kl,
                         Cat("--calibrate ", std::filesystem::path(job.calibrate).filename(),
                             " gave ", result.calibration_tokens, " tokens")});
  }
  source.Notify(summary);
  return result;
}

}  // namespace lathe
