#include "api/model/evaluation.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "api/model/model_state.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr int64_t kFewestRows = 16;

// What normalizes a row: log p[i] = logits[i] - log_total.
struct Softmax {
  explicit Softmax(std::span<const float> logits)
      : top(std::ranges::max_element(logits) - logits.begin()) {
    const float largest = logits[top];
    for (const float logit : logits) total += std::exp(logit - largest);
    log_total = largest + std::log(total);
  }

  int64_t top;
  double total = 0;  // Of exp(logit - largest).
  double log_total = 0;
};

// Gives one window's logits from one model, a run of rows at a time.
class WindowReader {
 public:
  WindowReader(ModelState& model, std::span<const int32_t> window)
      : model_(model), window_(window) {}
  WindowReader(const WindowReader&) = delete;
  WindowReader& operator=(const WindowReader&) = delete;
  ~WindowReader() { Forget(); }

  // The rows of the tokens from `begin` to `end`, which are past all that were read before.
  absl::Status Read(int64_t begin, int64_t end) {
    const int64_t width = model_.info.vocabulary;
    logits_.resize((end - begin) * width);
    return model_.WithFallback([&] {
      Engine& engine = *model_.engine;
      if (!sequence_) sequence_ = engine.NewSequence();
      const int64_t held = engine.Length(*sequence_);
      const Extension rows = {*sequence_, window_.subspan(held, end - held), end - begin};
      absl::Status status = engine.Step({&rows, 1}, [&](size_t, int64_t token, auto row) {
        std::ranges::copy(row, logits_.begin() + (held + token - begin) * width);
      });
      if (!status.ok()) Forget();  // The next engine starts the window again.
      return status;
    });
  }

  std::span<const float> row(int64_t index) const {
    return std::span(logits_).subspan(index * model_.info.vocabulary, model_.info.vocabulary);
  }

 private:
  void Forget() {
    if (sequence_) model_.engine->Drop(*sequence_);
    sequence_.reset();
  }

  ModelState& model_;
  std::span<const int32_t> window_;
  std::optional<SequenceId> sequence_;
  std::vector<float> logits_;
};

absl::Status ScoreWindow(ModelState& model, ModelState* reference, std::span<const int32_t> window,
                         int64_t skip, Scorer& scorer) {
  WindowReader actual(model, window);
  std::optional<WindowReader> expected;
  if (reference != nullptr) expected.emplace(*reference, window);
  const int64_t rows = std::max(kFewestRows, kHeldLogitBytes / 4 / model.info.vocabulary);
  const int64_t last = std::ssize(window) - 1;  // Its row would predict nothing.
  for (int64_t begin = skip - 1; begin < last; begin += rows) {
    const int64_t end = std::min(begin + rows, last);
    RETURN_IF_ERROR(actual.Read(begin, end));
    if (expected) RETURN_IF_ERROR(WithContext(expected->Read(begin, end), "the reference"));
    for (int64_t i = 0; i < end - begin; ++i) {
      scorer.Add(actual.row(i), window[begin + i + 1],
                 expected ? expected->row(i) : std::span<const float>());
    }
  }
  return absl::OkStatus();
}

}  // namespace

void Scorer::Add(std::span<const float> logits, int32_t next, std::span<const float> reference) {
  const Softmax q(logits);
  ++tokens_;
  loss_ += q.log_total - logits[next];
  if (reference.empty()) return;
  const Softmax p(reference);
  reference_loss_ += p.log_total - reference[next];
  agreed_ += p.top == q.top;
  double gap = 0;
  for (size_t i = 0; i < logits.size(); ++i) {
    gap += std::exp(reference[i] - reference[p.top]) * (double{reference[i]} - logits[i]);
  }
  kl_ += gap / p.total - (p.log_total - q.log_total);
}

Score Scorer::Result() const {
  if (tokens_ == 0) return {};
  const auto count = static_cast<double>(tokens_);
  // Rounding can take the divergence of two nearly equal models just below zero.
  return {tokens_, std::exp(loss_ / count), std::exp(reference_loss_ / count),
          std::max(kl_ / count, 0.0), agreed_ / count};
}

absl::StatusOr<Score> Evaluate(ModelState& model, ModelState* reference,
                               std::span<const std::vector<int32_t>> windows,
                               const EvaluationOptions& options) {
  const int64_t vocabulary = model.info.vocabulary;
  if (reference != nullptr && reference->info.vocabulary != vocabulary) {
    return Invalid("the models have vocabularies of ", vocabulary, " and ",
                   reference->info.vocabulary, " tokens; compare two forms of one model");
  }
  const int64_t skip = std::max<int64_t>(options.skip, 1);
  for (const std::vector<int32_t>& window : windows) {
    for (const int32_t token : window) {
      if (token >= 0 && token < vocabulary) continue;
      return Invalid("token ", token, " is outside the vocabulary of ", vocabulary);
    }
  }
  Scorer scorer;
  int64_t done = 0;
  for (const std::vector<int32_t>& window : windows) {
    RETURN_IF_ERROR(ScoreWindow(model, reference, window, skip, scorer));
    if (options.on_progress) options.on_progress(++done, std::ssize(windows));
  }
  if (scorer.Result().tokens > 0) return scorer.Result();
  return Invalid("there is no token to score, as a window needs more than ", skip,
                 "; give a longer text or context");
}

}  // namespace lathe
