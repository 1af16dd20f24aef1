// The sequences that earlier requests left, for later ones that begin with the same tokens.
#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>

#include "lathe/model.h"

namespace lathe::server {

// Entries are whole sequences, which share their pages with each other and with running ones. So a
// recurrent state or a window is reused exactly where a sequence could go back to it.
class PrefixCache {
 public:
  // Each request compares its prompt with all of them.
  static constexpr int64_t kMostEntries = 256;
  static constexpr int64_t kDefaultBytes = int64_t{2} << 30;

  // A sequence, of which the first `prompt_length` tokens ran as a prompt.
  struct Source {
    const Sequence* sequence = nullptr;
    int64_t prompt_length = 0;
  };

  struct Match {
    Sequence sequence;   // All that need not be computed of the prompt, perhaps nothing.
    int64_t common = 0;  // The most tokens that any source had in common with it.
  };

  // See SchedulerOptions::cache_bytes.
  PrefixCache(Model& model, std::optional<int64_t> limit) : model_(model), limit_(limit) {}

  // Looks among the entries and the `running`. The prompt's last token is left to be computed.
  Match Find(std::span<const int32_t> prompt, std::span<const Source> running);
  void Add(const Source& source);
  // Drops the entry that has been unused for longest. False if there is none.
  bool Evict();

  bool enabled() const { return limit_ != 0; }
  int64_t entries() const { return std::ssize(entries_); }
  int64_t bytes() const { return bytes_; }
  int64_t evictions() const { return evictions_; }

 private:
  // The tokens for which it has the bits that a prompt would give.
  std::span<const int32_t> Reusable(const Source& source) const;
  void Measure();

  Model& model_;
  std::optional<int64_t> limit_;
  std::list<Sequence> entries_;  // The latest to be used is first.
  int64_t bytes_ = 0;
  int64_t evictions_ = 0;
};

}  // namespace lathe::server
