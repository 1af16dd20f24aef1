#include "tests/runtime/toy_experts.h"

#include <map>
#include <string>

#include "tests/runtime/fake_gpu.h"

namespace lathe {

ToyExpertCounts toy_expert_counts;
bool toy_experts_overwrite = false;

namespace {

using Arguments = void* const*;
using Pages = std::byte* const* const*;

constexpr int64_t kToyExpertBytes = 256;

// Offsets in the row arena. The toy's hashes come first.
constexpr int64_t kHashes = 16;
constexpr int64_t kSlotRowBytes = 4 * kToyExpertsUsed;
constexpr int64_t kIdRows = 32;
constexpr int64_t kProductRows = 48;
constexpr int64_t kGuessRows = 64;
constexpr int64_t kRowBytes = 80;

uint32_t Hash(Arguments arguments, int64_t row) {
  return static_cast<const uint32_t*>(arguments[0])[row] % 100'003;
}

float* Slots(Arguments arguments, int binding, int64_t row) {
  return static_cast<float*>(arguments[binding]) + row * kToyExpertsUsed;
}

// The second choice is 1 to 3 experts after the first, and the second guess 4.
template <bool kGuess>
void Route(Arguments arguments, int64_t row, void*, int64_t, int64_t, Pages) {
  const uint32_t hash = Hash(arguments, row);
  float* ids = Slots(arguments, 1, row);
  ids[0] = static_cast<float>(hash % kToyExperts);
  ids[1] = static_cast<float>((hash + (kGuess ? 4 : 1 + hash / 8 % 3)) % kToyExperts);
  toy_expert_counts.guessed_rows += kGuess ? 1 : 0;
}

// Every byte of a matrix is its number among those of all layers.
template <bool kTuned>
void Multiply(Arguments arguments, int64_t row, void*, int64_t, int64_t, Pages) {
  const auto* table = static_cast<const uint8_t* const*>(arguments[3]);
  for (int64_t slot = 0; slot < kToyExpertsUsed; ++slot) {
    const uint8_t* matrix = table[ExpertId(Slots(arguments, 1, row)[slot], kToyExperts)];
    float& product = Slots(arguments, 2, row)[slot];
    if (matrix != nullptr) {
      product = static_cast<float>(Hash(arguments, row) + matrix[0] + matrix[kToyExpertBytes - 1]);
      ++toy_expert_counts.products;
    } else if (kTuned && toy_experts_overwrite) {
      product = 0;
    }
  }
}

template <int kLayer>
void Combine(Arguments arguments, int64_t row, void*, int64_t, int64_t, Pages) {
  for (int64_t slot = 0; slot < kToyExpertsUsed; ++slot) {
    const float number = kLayer * kToyExperts + Slots(arguments, 1, row)[slot];
    ASSERT_EQ(Slots(arguments, 2, row)[slot], Hash(arguments, row) + 2 * number);
  }
}

}  // namespace

void AddToyExperts(Program& program, WeightSources& weights, const ScratchFolder& folder) {
  using enum Binding::Kind;
  constexpr int64_t kStackBytes = kToyExperts * kToyExpertBytes;
  std::string content;
  for (int64_t i = 0; i < kToyExpertLayers * kToyExperts; ++i) {
    content.append(kToyExpertBytes, static_cast<char>(i));
  }
  const auto [file, bytes] = folder.Map("experts", content);

  std::map<int64_t, int64_t> first_layers;  // By device.
  for (Phase* phase : {&program.prefill, &program.decode, &program.greedy}) {
    const int64_t device = program.kernels[phase->launches.front().kernel].device;
    const auto [entry, added] = first_layers.emplace(device, std::ssize(program.expert_layers));
    for (int64_t i = 0; added && i < kToyExpertLayers; ++i) {
      program.expert_layers.push_back(
          {i, device, kToyExperts, kToyExpertsUsed, {std::ssize(program.weights)}});
      program.weights.push_back({.source = Cat("experts ", i),
                                 .rows = kToyExperts,
                                 .source_bytes = kStackBytes,
                                 .bytes = kStackBytes,
                                 .device = device,
                                 .streamed = true});
      weights.slices.push_back({file, bytes.subspan(i * kStackBytes, kStackBytes)});
    }

    std::vector<Launch>& launches = phase->launches;
    const Launch head = launches.back();
    launches.pop_back();
    const auto add = [&](CpuKernel function, std::vector<Binding> bindings) {
      const Stage stage = device > 0 ? FakeStage("toy", function) : JumpTo(function, program);
      program.kernels.push_back({"experts", {stage}, device});
      bindings.insert(bindings.begin(), {kRows, kHashes});
      launches.push_back({std::ssize(program.kernels) - 1, false, bindings});
      return std::ssize(launches) - 1;
    };
    const auto ids = [](int64_t offset, int64_t written) -> Binding {
      return {kRows, offset, written, kSlotRowBytes, Binding::Content::kIds, kToyExperts};
    };
    for (int64_t i = 0; i < kToyExpertLayers; ++i) {
      const int64_t layer = entry->second + i;
      const int64_t router = add(Route<false>, {ids(kIdRows, kToyExpertsUsed)});
      if (i + 1 < kToyExpertLayers) {
        const int64_t guess = add(Route<true>, {ids(kGuessRows, kToyExpertsUsed)});
        launches.back().guess = GuessForm::kOneStep;
        phase->guesses.push_back({{layer + 1, guess, 1}});
      }
      const int64_t loop =
          add(Multiply<true>, {ids(kIdRows, 0),
                               {kRows, kProductRows, kToyExpertsUsed, kSlotRowBytes},
                               {kWeight, program.expert_layers[layer].weights.front()}});
      if (device > 0) program.kernels.back().twin = {FakeStage("twin", Multiply<false>)};
      phase->fetches.push_back({{layer, router, 1}, loop, loop + 1});
      add(i == 0 ? Combine<0> : Combine<1>, {ids(kIdRows, 0), {kRows, kProductRows}});
    }
    launches.push_back(head);
    phase->row_bytes = kRowBytes;
  }
}

}  // namespace lathe
