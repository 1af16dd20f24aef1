#include "runtime/generation/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "support/status.h"

namespace lathe {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A million tokens this far below the best hold less probability than an f32 can add to its own.
constexpr float kNegligibleLogWeight = -31;

// A bijection in which every input bit reaches every output bit (SplitMix64's step).
uint64_t Mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Visits, in order, the tokens whose scores pass a test that few pass. Whole blocks are ruled out
// with no branch, in vector code.
template <typename Test, typename Visit>
void ForEachPassing(std::span<const float> scores, Test test, Visit visit) {
  constexpr int32_t kBlock = 64;
  const auto size = static_cast<int32_t>(scores.size());
  for (int32_t first = 0; first < size; first += kBlock) {
    if (first + kBlock <= size) {
      int32_t passing = 0;
      for (int32_t i = 0; i < kBlock; ++i) passing += test(scores[first + i]);
      if (passing == 0) continue;
    }
    for (int32_t token = first; token < std::min(first + kBlock, size); ++token) {
      if (test(scores[token])) visit(token);
    }
  }
}

}  // namespace

std::vector<int32_t> TopTokens(std::span<const float> scores, int64_t count) {
  std::vector<int32_t> heap(std::min(count, std::ssize(scores)));  // With the worst on top.
  if (heap.empty()) return heap;
  const auto better = [&](int32_t a, int32_t b) {
    return scores[a] != scores[b] ? scores[a] > scores[b] : a < b;
  };
  std::iota(heap.begin(), heap.end(), 0);
  std::ranges::make_heap(heap, better);
  float worst = scores[heap.front()];
  const auto beats_worst = [&](float score) { return score > worst; };
  ForEachPassing(scores.subspan(heap.size()), beats_worst, [&](int32_t index) {
    std::ranges::pop_heap(heap, better);
    heap.back() = index + static_cast<int32_t>(heap.size());
    std::ranges::push_heap(heap, better);
    worst = scores[heap.front()];
  });
  std::ranges::sort_heap(heap, better);
  return heap;
}

double LogSumExp(std::span<const float> logits) {
  const float best = logits[TopTokens(logits, 1).front()];
  double sum = 0;
  const auto counts = [best](float logit) { return logit - best > kNegligibleLogWeight; };
  ForEachPassing(logits, counts, [&](int32_t token) { sum += std::exp(logits[token] - best); });
  return best + std::log(sum);
}

absl::StatusOr<Sampler> Sampler::Create(SamplerSettings settings) {
  if (!(settings.temperature >= 0 && settings.temperature < kInfinity)) {
    return Invalid("the temperature is ", settings.temperature, ", but must be 0 or more");
  }
  if (settings.top_k < 0) return Invalid("top-k is ", settings.top_k, ", but must be 0 or more");
  if (!(settings.top_p >= 0 && settings.top_p <= 1)) {
    return Invalid("top-p is ", settings.top_p, ", but must be from 0 to 1");
  }
  if (!(settings.min_p >= 0 && settings.min_p <= 1)) {
    return Invalid("min-p is ", settings.min_p, ", but must be from 0 to 1");
  }
  if (!(settings.repetition_penalty > 0 && settings.repetition_penalty < kInfinity)) {
    return Invalid("the repetition penalty is ", settings.repetition_penalty,
                   ", but must be above 0");
  }
  for (const auto& [name, penalty] : {std::pair("presence", settings.presence_penalty),
                                      std::pair("frequency", settings.frequency_penalty)}) {
    if (!(std::abs(penalty) <= kLargestShift)) {
      return Invalid("the ", name, " penalty is ", penalty, ", but must be from ", -kLargestShift,
                     " to ", kLargestShift);
    }
  }
  for (const auto& [token, bias] : settings.bias) {
    if (!(bias <= kLargestShift)) {
      return Invalid("the logit bias of token ", token, " is ", bias, ", but must be at most ",
                     kLargestShift);
    }
  }
  return Sampler(std::move(settings));
}

absl::StatusOr<int32_t> Sampler::Sample(std::span<const float> logits,
                                        std::span<const int32_t> history, const Filter& filter) {
  Score(logits, history);
  if (filter) RETURN_IF_ERROR(filter(scores_));
  float best = -kInfinity;
  int32_t likeliest = -1;
  const auto beats_best = [&](float score) { return !(score <= best); };  // As NaN does.
  ForEachPassing(scores_, beats_best, [&](int32_t token) {
    if (!(best < kInfinity)) return;  // The first bad one is named.
    best = scores_[token];
    likeliest = token;
  });
  if (!(best < kInfinity)) {
    return absl::OutOfRangeError(Cat("the logit of token ", likeliest, " at position ",
                                     history.size(), " is ", best, "; the weights may be damaged"));
  }
  if (likeliest < 0) {
    if (filter) return Invalid("the filter forbids every token");
    return Invalid(settings_.bias.empty() ? "the model's settings suppress every token"
                                          : "the logit bias forbids every token");
  }
  if (settings_.temperature == 0) return likeliest;

  KeepTopK(best);
  KeepTopP();
  std::erase_if(candidates_, [&](Candidate c) { return c.weight < settings_.min_p; });
  return Draw(history.size());
}

bool Sampler::greedy() const {
  return settings_.temperature == 0 && settings_.repetition_penalty == 1 &&
         settings_.presence_penalty == 0 && settings_.frequency_penalty == 0 &&
         settings_.bias.empty();
}

bool Sampler::Suppresses(int32_t token) const {
  return std::ranges::find(settings_.suppressed, token) != settings_.suppressed.end();
}

void Sampler::Score(std::span<const float> logits, std::span<const int32_t> history) {
  scores_.assign(logits.begin(), logits.end());
  if (const float penalty = settings_.repetition_penalty; penalty != 1) {
    for (const size_t token : history) {
      if (token >= logits.size()) continue;
      scores_[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
    }
  }
  PenalizeReply(history.subspan(std::min(settings_.prompt_length, std::ssize(history))));
  for (const auto& [token, bias] : settings_.bias) {
    if (static_cast<size_t>(token) < logits.size()) scores_[token] += bias;
  }
  for (const size_t token : settings_.suppressed) {
    if (token < logits.size()) scores_[token] = -kInfinity;
  }
}

void Sampler::PenalizeReply(std::span<const int32_t> reply) {
  if (settings_.presence_penalty == 0 && settings_.frequency_penalty == 0) return;
  counts_.resize(std::max(counts_.size(), scores_.size()));
  for (const size_t token : reply) {
    if (token < scores_.size()) ++counts_[token];
  }
  for (const size_t token : reply) {
    if (token >= scores_.size() || counts_[token] == 0) continue;
    scores_[token] -=
        settings_.presence_penalty + settings_.frequency_penalty * std::exchange(counts_[token], 0);
  }
}

// Tokens that tie with the k-th stay.
void Sampler::KeepTopK(float best) {
  float lowest = -kInfinity;
  if (settings_.top_k > 0 && settings_.top_k < std::ssize(scores_)) {
    lowest = scores_[TopTokens(scores_, settings_.top_k).back()];
  }
  candidates_.clear();
  const auto in_top = [lowest](float score) { return score >= lowest; };
  ForEachPassing(scores_, in_top, [&](int32_t token) {
    const float log_weight = (scores_[token] - best) / settings_.temperature;
    if (log_weight > kNegligibleLogWeight) candidates_.push_back({token, std::exp(log_weight)});
  });
}

// Finds the fewest likeliest tokens that hold top_p of the probability, by bisection in linear
// time.
void Sampler::KeepTopP() {
  if (settings_.top_p == 1) return;
  const auto mass = [](auto first, auto last) {
    return std::accumulate(first, last, 0.0,
                           [](double sum, Candidate c) { return sum + c.weight; });
  };
  const auto likelier = [](Candidate a, Candidate b) {
    return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
  };
  const double total = mass(candidates_.begin(), candidates_.end());
  double missing = settings_.top_p * total;

  // Tokens below this hold less than 1 - top_p between them, and they are usually nearly all.
  const double too_light = (total - missing) / candidates_.size();
  std::erase_if(candidates_, [&](Candidate c) { return c.weight < too_light; });

  auto first = candidates_.begin();
  auto last = candidates_.end();
  while (last - first > 1) {
    const auto middle = first + (last - first) / 2;
    std::nth_element(first, middle, last, likelier);
    if (const double upper = mass(first, middle); upper >= missing) {
      last = middle;
    } else {
      missing -= upper;
      first = middle;
    }
  }
  candidates_.erase(last, candidates_.end());
}

// Gumbel-max, in its form as a race: each token arrives after an exponential time whose rate is its
// weight, drawn from a hash of the seed, the position and the token. The first to arrive wins.
int32_t Sampler::Draw(uint64_t position) const {
  const uint64_t key = Mix(Mix(settings_.seed) ^ position);
  double earliest = kInfinity;
  int32_t winner = 0;
  for (const auto [token, weight] : candidates_) {
    const double uniform = (Mix(key ^ Mix(token)) >> 11) * 0x1p-53;
    if (uniform > earliest * weight) continue;  // -log(1 - u) is at least u, so it has lost.
    if (const double time = -std::log1p(-uniform) / weight; time < earliest) {
      earliest = time;
      winner = token;
    }
  }
  return winner;
}

}  // namespace lathe
