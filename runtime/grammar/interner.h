// Numbers lists, so that equal ones get the same number.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"

namespace lathe::grammar {

template <typename Element>
class Interner {
 public:
  // The numbers count up from 0.
  int32_t Add(const std::vector<Element>& list) {
    const auto [entry, added] = numbers_.try_emplace(list, size());
    if (added) {
      lists_.push_back(&entry->first);
      elements_ += std::ssize(list);
    }
    return entry->second;
  }

  // Stays valid as more are added.
  const std::vector<Element>& operator[](int32_t number) const { return *lists_[number]; }
  int32_t size() const { return static_cast<int32_t>(lists_.size()); }
  // In all the lists.
  int64_t elements() const { return elements_; }

 private:
  absl::node_hash_map<std::vector<Element>, int32_t> numbers_;
  std::vector<const std::vector<Element>*> lists_;
  int64_t elements_ = 0;
};

}  // namespace lathe::grammar
