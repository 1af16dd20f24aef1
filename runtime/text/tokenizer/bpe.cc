#include "runtime/text/tokenizer/bpe.h"

#include <algorithm>
#include <functional>

#include "runtime/text/tokenizer/unicode.h"

namespace lathe {
namespace {

// Not `reserve`, which leaves an Abseil table corrupt if it runs out of memory. An eighth stays
// free.
template <typename Table>
void MakeRoom(Table& empty, size_t count) {
  empty = Table(count + count / 7);
}

}  // namespace

Bpe::Bpe(const TokenizerSpec& spec) : spec_(spec) {
  using Kind = TokenizerSpec::Token::Kind;
  // A large vocabulary's tables pass the CPU's caches, and each insertion would wait for memory.
  constexpr int kAhead = 16;
  byte_ids_.fill(-1);
  MakeRoom(text_ids_, spec.tokens.size());
  for (int32_t id = 0; id < std::ssize(spec.tokens); ++id) {
    if (id + kAhead < std::ssize(spec.tokens)) text_ids_.prefetch(spec.tokens[id + kAhead].text);
    const auto& [kind, text] = spec.tokens[id];
    const bool is_new = kind == Kind::kText && text_ids_.try_emplace(text, id).second;
    if (text.size() == 1 && (spec.byte_level ? is_new : kind == Kind::kByte)) {
      byte_ids_[static_cast<uint8_t>(text[0])] = id;
    }
  }
  MakeRoom(merges_, spec.merges.size());
  for (size_t i = 0; i < spec.merges.size(); ++i) {
    const TokenizerSpec::Merge& later = spec.merges[std::min(i + kAhead, spec.merges.size() - 1)];
    merges_.prefetch({later.left, later.right});
    const auto& [left, right, result, rank] = spec.merges[i];
    if (spec.tokens[result].kind != Kind::kControl) merges_[{left, right}] = {result, rank};
  }
}

std::optional<int32_t> Bpe::Find(std::string_view text) const {
  const auto found = text_ids_.find(text);
  return found == text_ids_.end() ? std::nullopt : std::optional(found->second);
}

void Bpe::Encode(std::string_view piece, Scratch& scratch, std::vector<int32_t>& ids) const {
  if (const auto whole = spec_.ignore_merges ? Find(piece) : std::nullopt) {
    ids.push_back(*whole);
    return;
  }
  Spell(piece, scratch.symbols);
  Merge(scratch);
  for (const Symbol& symbol : scratch.symbols) {
    if (symbol.id >= 0) ids.push_back(symbol.id);
  }
}

void Bpe::Spell(std::string_view piece, std::vector<Symbol>& symbols) const {
  symbols.clear();
  const auto add = [&](int32_t id) {
    const int32_t position = symbols.size();
    symbols.push_back({id, position - 1, position + 1});
  };
  while (!piece.empty()) {
    const std::string_view unit =
        piece.substr(0, spec_.byte_level ? 1 : unicode::First(piece).size);
    piece.remove_prefix(unit.size());
    if (const auto character = spec_.byte_level ? std::nullopt : Find(unit)) {
      add(*character);
    } else if (std::ranges::all_of(unit, [&](uint8_t byte) { return byte_ids_[byte] >= 0; })) {
      for (const uint8_t byte : unit) add(byte_ids_[byte]);
    } else if (spec_.unknown_token >= 0) {
      const bool in_run = !symbols.empty() && symbols.back().id == spec_.unknown_token;
      if (!(spec_.fuse_unknown && in_run)) add(spec_.unknown_token);
    }
  }
}

void Bpe::Merge(Scratch& scratch) const {
  std::vector<Symbol>& symbols = scratch.symbols;
  std::vector<Candidate>& heap = scratch.heap;
  const int32_t size = symbols.size();
  const auto consider = [&](int32_t position) {
    if (position < 0 || symbols[position].next == size) return;
    const int32_t left = symbols[position].id;
    const int32_t right = symbols[symbols[position].next].id;
    if (const auto found = merges_.find({left, right}); found != merges_.end()) {
      heap.push_back({{left, right, found->second.result, found->second.rank}, position});
      std::push_heap(heap.begin(), heap.end(), std::greater());
    }
  };

  for (int32_t position = 0; position < size; ++position) consider(position);
  while (!heap.empty()) {
    std::pop_heap(heap.begin(), heap.end(), std::greater());
    const auto [merge, position] = heap.back();
    heap.pop_back();
    Symbol& left = symbols[position];
    if (left.id != merge.left || left.next == size) continue;
    Symbol& right = symbols[left.next];
    if (right.id != merge.right) continue;
    left.id = merge.result;
    left.next = right.next;
    right.id = -1;
    if (left.next != size) symbols[left.next].previous = position;
    consider(left.previous);
    consider(position);
  }
}

}  // namespace lathe
