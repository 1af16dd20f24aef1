// Byte-pair encoding of one piece of text, in O(n log n).
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/text/tokenizer/spec.h"

namespace lathe {

// It never yields a control token, other than the unknown token: only a spelling makes those.
class Bpe {
  struct Symbol {
    int32_t id;  // -1 once it has merged into the one before.
    int32_t previous;
    int32_t next;
  };

  // A merge of the symbol at `position` with the next, valid while they have these ids.
  struct Candidate {
    bool operator>(const Candidate& other) const {
      return std::tie(merge.rank, position) > std::tie(other.merge.rank, other.position);
    }
    TokenizerSpec::Merge merge;
    int32_t position;
  };

 public:
  // Memory to reuse from piece to piece.
  struct Scratch {
    std::vector<Symbol> symbols;
    std::vector<Candidate> heap;
  };

  // The spec, whose ids must be in range, has to outlive this.
  explicit Bpe(const TokenizerSpec& spec);

  std::optional<int32_t> Find(std::string_view text) const;

  // Appends to `ids`.
  void Encode(std::string_view piece, Scratch& scratch, std::vector<int32_t>& ids) const;

 private:
  struct Outcome {
    int32_t result;
    int32_t rank;
  };

  void Spell(std::string_view piece, std::vector<Symbol>& symbols) const;
  void Merge(Scratch& scratch) const;

  const TokenizerSpec& spec_;
  std::array<int32_t, 256> byte_ids_;  // -1 where there is none.
  absl::flat_hash_map<std::string_view, int32_t> text_ids_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Outcome> merges_;
};

}  // namespace lathe
