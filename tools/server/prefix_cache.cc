#include "tools/server/prefix_cache.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "api/model/model_state.h"
#include "support/common_length.h"

namespace lathe::server {

// Where generated rows round differently, reusing them would make a reply depend on the cache.
std::span<const int32_t> PrefixCache::Reusable(const Source& source) const {
  const ModelState& model = ModelState::Of(model_);
  const int64_t held = model.Held(*source.sequence);
  const bool prompt_only = held > 0 && model.engine->program().phases_differ;
  return source.sequence->tokens().first(prompt_only ? std::min(held, source.prompt_length) : held);
}

PrefixCache::Match PrefixCache::Find(std::span<const int32_t> prompt,
                                     std::span<const Source> running) {
  const ModelState& model = ModelState::Of(model_);
  const Sequence* best = nullptr;
  int64_t best_reach = 0;
  int64_t most_common = 0;
  const auto consider = [&](const Source& source) {
    const int64_t common = CommonLength(prompt.first(prompt.size() - 1), Reusable(source));
    most_common = std::max(most_common, common);
    if (const int64_t reach = model.Reach(*source.sequence, common); reach > best_reach) {
      best = source.sequence;
      best_reach = reach;
    }
  };
  std::ranges::for_each(running, consider);
  for (const Sequence& entry : entries_) consider({&entry, entry.length()});
  if (!best) return {model_.NewSequence(), most_common};

  Sequence fork = best->Fork();
  fork.Truncate(best_reach);
  const auto used = std::ranges::find(entries_, best, [](const Sequence& entry) { return &entry; });
  if (used != entries_.end()) entries_.splice(entries_.begin(), entries_, used);
  return {std::move(fork), most_common};
}

void PrefixCache::Add(const Source& source) {
  const ModelState& model = ModelState::Of(model_);
  const int64_t length = model.Reach(*source.sequence, std::ssize(Reusable(source)));
  if (!enabled() || length == 0) return;
  Sequence added = source.sequence->Fork();  // Without what only undoes its last step.
  added.Truncate(length);

  // An earlier turn stays if this one cannot go back to its end, as an edited message would need.
  const auto covers = [&](const Sequence& longer, const Sequence& shorter) {
    const int64_t held = model.Held(shorter);
    return CommonLength(longer.tokens(), shorter.tokens()) >= held &&
           model.Reach(longer, held) == held;
  };
  entries_.remove_if([&](const Sequence& entry) { return covers(added, entry); });
  const auto longer =
      std::ranges::find_if(entries_, [&](const Sequence& entry) { return covers(entry, added); });
  if (longer == entries_.end()) {
    entries_.push_front(std::move(added));
  } else {
    entries_.splice(entries_.begin(), entries_, longer);
  }

  Measure();
  const int64_t fewest = limit_ ? 0 : 1;
  while (entries() > kMostEntries ||
         (bytes_ > limit_.value_or(kDefaultBytes) && entries() > fewest)) {
    Evict();
  }
}

bool PrefixCache::Evict() {
  if (entries_.empty()) return false;
  entries_.pop_back();
  ++evictions_;
  Measure();
  return true;
}

void PrefixCache::Measure() {
  std::vector<const Sequence*> sequences;
  for (const Sequence& entry : entries_) sequences.push_back(&entry);
  bytes_ = ModelState::Of(model_).CacheBytes(sequences);
}

}  // namespace lathe::server
