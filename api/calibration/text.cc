#include "api/calibration/text.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "runtime/generation/sampler.h"
#include "support/cancellation.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr int64_t kFewestTokens = 16;
constexpr int64_t kWindowsAtOnce = 32;

// These were written by a model. A text is continued, and a request is answered through the chat
// template. Their number is prime, so windows taken at any stride are of mixed kinds.
struct Opening {
  std::string_view text;
  bool request = false;
};
constexpr Opening kOpenings[] = {
    {"The history of the city begins"},
    {"import os\nimport sys\n\n\ndef "},
    {"Explain how vaccines work.", true},
    {"It was late in the evening when"},
    {"#include <stdio.h>\n#include <stdlib.h>\n\n"},
    {"Write a Python function that merges two sorted lists, and explain it.", true},
    {"Officials said on Tuesday that"},
    {"export function "},
    {"I had a hard week at work. What could I do this weekend to relax?", true},
    {"Abstract. We study"},
    {"package main\n\nimport (\n"},
    {"A train covers 180 km in 2.5 hours. How long does it need for 450 km? Show the steps.", true},
    {"Die Geschichte der"},
    {"# Installation\n\n"},
    {"Write a short story about a lighthouse keeper.", true},
    {"Theorem 2. Let"},
    {"public class "},
    {"Draft an email to my landlord about a broken heater.", true},
    {"This Agreement is made between"},
    {"{\n  \"name\": \""},
    {"¿Cuáles son las causas del cambio climático?", true},
    {"I have been trying for days to"},
    {"\"Where have you been?\" she asked."},
};

// The BOS, if the model asks for one. An EOS would come last.
absl::StatusOr<Window> Prefix(const ModelText& model) {
  ASSIGN_OR_RETURN(const Window empty, model.Tokenize(""));
  ASSIGN_OR_RETURN(const Window some, model.Tokenize("a"));
  return Window(empty.begin(), std::ranges::mismatch(empty, some).in1);
}

absl::StatusOr<Window> PlainTokens(const ModelText& model, std::string_view text) {
  return model.tokenizer->Encode(text, {.add_special_tokens = false});
}

absl::StatusOr<Window> OpeningTokens(const ModelText& model, int64_t index, int64_t token_ids) {
  Window any = {static_cast<int32_t>((1 + index * 7919) % token_ids)};
  if (!model.tokenizer) return any;
  const auto& [text, request] = kOpenings[index % std::ssize(kOpenings)];
  if (request) {
    const auto chat =
        model.Chat(Cat(R"({"messages": [{"role": "user", "content": ")", text, R"("}]})"), {});
    if (chat.ok() && !chat->tokens.empty()) return chat->tokens;  // A base model has no template.
  }
  ASSIGN_OR_RETURN(Window tokens, Prefix(model));
  ASSIGN_OR_RETURN(const Window rest, PlainTokens(model, text));
  tokens.insert(tokens.end(), rest.begin(), rest.end());
  return tokens.empty() ? any : tokens;
}

}  // namespace

absl::StatusOr<std::vector<Window>> CutWindows(const ModelText& model, std::string_view text,
                                               int64_t count, int64_t length) {
  ASSIGN_OR_RETURN(const Window prefix, Prefix(model));
  ASSIGN_OR_RETURN(const Window tokens, PlainTokens(model, text));
  const int64_t total = std::ssize(tokens);
  if (total < kFewestTokens) {
    return Invalid("it has only ", total, " tokens; give some pages of text, or --calibrate auto");
  }
  const int64_t taken = std::clamp<int64_t>(length - std::ssize(prefix), 1, total / 8);
  count = std::clamp<int64_t>(count, 2, total / taken);
  std::vector<Window> windows(count, prefix);
  for (int64_t i = 0; i < count; ++i) {
    const auto start = tokens.begin() + i * (total - taken) / (count - 1);
    windows[i].insert(windows[i].end(), start, start + taken);
  }
  return windows;
}

absl::StatusOr<std::vector<Window>> WriteWindows(const ModelText& model, Engine& engine,
                                                 int64_t count, int64_t length,
                                                 absl::FunctionRef<void(double done)> progress) {
  std::vector<Window> windows(count);
  int64_t openings = 0;
  for (int64_t first = 0; first < count; first += kWindowsAtOnce) {
    const std::span wave =
        std::span(windows).subspan(first, std::min(kWindowsAtOnce, count - first));
    std::vector<SequenceId> sequences;
    std::vector<Sampler> samplers;
    for (size_t i = 0; i < wave.size(); ++i) {
      sequences.push_back(engine.NewSequence());
      ASSIGN_OR_RETURN(Sampler sampler,
                       Sampler::Create({.temperature = 1, .top_k = 200, .seed = first + i}));
      samplers.push_back(std::move(sampler));
    }
    while (CountTokens(wave) < std::ssize(wave) * length) {
      std::vector<Extension> batch;
      std::vector<size_t> writers;
      for (size_t i = 0; i < wave.size(); ++i) {
        Window& window = wave[i];
        if (window.empty() || std::ranges::count(model.generation.end_tokens, window.back()) > 0) {
          ASSIGN_OR_RETURN(const Window opening,
                           OpeningTokens(model, openings++, engine.program().token_ids()));
          window.insert(window.end(), opening.begin(), opening.end());
          window.resize(std::min(std::ssize(window), length));
        }
        if (std::ssize(window) == length) continue;
        batch.push_back({sequences[i], std::span(window).subspan(engine.Length(sequences[i]))});
        writers.push_back(i);
      }
      RETURN_IF_ERROR(CheckCancelled());
      std::vector<absl::StatusOr<int32_t>> next(batch.size());
      RETURN_IF_ERROR(engine.Step(batch, [&](size_t e, int64_t, std::span<const float> logits) {
        const size_t ids = std::min<size_t>(logits.size(), engine.program().token_ids());
        next[e] = samplers[writers[e]].Sample(logits.first(ids), wave[writers[e]]);
      }));
      for (size_t e = 0; e < batch.size(); ++e) {
        RETURN_IF_ERROR(next[e].status());
        wave[writers[e]].push_back(*next[e]);
      }
      progress(1.0 * CountTokens(windows) / (count * length));
    }
    for (const SequenceId sequence : sequences) engine.Drop(sequence);
  }
  return windows;
}

std::vector<Window> TakeSpread(std::vector<Window>& windows, int64_t count) {
  const int64_t total = std::ssize(windows);
  count = std::min(count, total);
  std::vector<Window> taken(count);
  for (int64_t i = count; i-- > 0;) {
    const auto window = windows.begin() + (2 * i + 1) * total / (2 * count);
    taken[i] = std::move(*window);
    windows.erase(window);
  }
  return taken;
}

int64_t CountTokens(std::span<const Window> windows) {
  int64_t tokens = 0;
  for (const Window& window : windows) tokens += std::ssize(window);
  return tokens;
}

}  // namespace lathe
