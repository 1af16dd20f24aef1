// A compiled grammar: rules, each a graph whose edges take a byte or call a rule.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "runtime/grammar/budget.h"

namespace lathe::grammar {

using Node = int32_t;
// A rule is named by the node at which it starts. None may call itself before it has taken a byte.
using Rule = Node;

inline constexpr int32_t kUnlimited = std::numeric_limits<int32_t>::max();

class Network {
 public:
  struct Edge {
    enum class Kind : uint8_t { kSkip, kByte, kCall };

    Node from = 0;
    Node to = 0;
    Kind kind = Kind::kSkip;
    bool counts = false;  // Towards its rule's limit, as a character or an item does.
    bool marker = false;  // A control token may spell this byte.
    uint8_t low = 0;
    uint8_t high = 0;
    Rule callee = 0;
  };

  // One pass through the rule may take at most `limit` edges that count.
  Rule AddRule(int32_t limit = kUnlimited);
  static Node EndOf(Rule rule) { return rule + 1; }
  // In the same rule as `neighbour`.
  Node AddNode(Node neighbour);
  void AddEdge(Edge edge, Budget& budget);

  // Drops the edges that cannot lead to the end of their rule. What follows needs this first.
  void Finish();

  bool IsEnd(Node node) const { return node == EndOf(rules_[node]); }
  // The highest count with which the end can be reached from here. Negative if it cannot be.
  int32_t RoomAt(Node node) const { return room_[node]; }
  std::span<const Edge> EdgesFrom(Node node) const {
    return std::span(edges_).subspan(first_edges_[node],
                                     first_edges_[node + 1] - first_edges_[node]);
  }

 private:
  void SpreadRoom();

  std::vector<Rule> rules_;    // Of each node.
  std::vector<int32_t> room_;  // Likewise.
  std::vector<Edge> edges_;
  std::vector<int32_t> first_edges_;
};

}  // namespace lathe::grammar
