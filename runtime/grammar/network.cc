#include "runtime/grammar/network.h"

#include <deque>
#include <numeric>
#include <utility>

namespace lathe::grammar {
namespace {

using Edge = Network::Edge;

// Sorts the edges by one of their nodes, and says where each node's begin.
std::vector<int32_t> GroupBy(Node Edge::* key, size_t nodes, std::vector<Edge>& edges) {
  std::vector<int32_t> first(nodes + 1);
  for (const Edge& edge : edges) ++first[edge.*key];
  std::partial_sum(first.begin(), first.end(), first.begin());
  std::vector<Edge> sorted(edges.size());
  for (const Edge& edge : edges) sorted[--first[edge.*key]] = edge;
  edges = std::move(sorted);
  return first;
}

}  // namespace

Rule Network::AddRule(int32_t limit) {
  const Rule rule = rules_.size();
  rules_.insert(rules_.end(), {rule, rule});
  room_.insert(room_.end(), {-1, limit});
  return rule;
}

Node Network::AddNode(Node neighbour) {
  rules_.push_back(rules_[neighbour]);
  room_.push_back(-1);
  return rules_.size() - 1;
}

void Network::AddEdge(Edge edge, Budget& budget) {
  // A count that nothing limits would only make equal states differ.
  edge.counts &= room_[EndOf(rules_[edge.from])] != kUnlimited;
  if (budget.Spend(2)) edges_.push_back(edge);
}

// Backwards from each rule's end. A call can be passed once its callee is known to match something.
void Network::SpreadRoom() {
  std::vector<Edge> calls = edges_;
  std::erase_if(calls, [](const Edge& edge) { return edge.kind != Edge::Kind::kCall; });
  const std::vector<int32_t> first_call = GroupBy(&Edge::callee, rules_.size(), calls);
  const std::vector<int32_t> first_into = GroupBy(&Edge::to, rules_.size(), edges_);

  std::deque<Node> pending;
  const auto pass = [&](const Edge& edge) {
    if (edge.kind == Edge::Kind::kCall && room_[edge.callee] < 0) return;
    const int32_t room = room_[edge.to] - edge.counts;
    if (room <= room_[edge.from]) return;
    room_[edge.from] = room;
    edge.counts ? pending.push_back(edge.from) : pending.push_front(edge.from);
  };
  // Callees mostly come after their callers, so this order seldom has to come back to a node.
  for (Node end = rules_.size(); end-- > 0;) {
    if (IsEnd(end)) pending.push_back(end);
    while (!pending.empty()) {
      const Node node = pending.front();
      pending.pop_front();
      for (int32_t i = first_into[node]; i < first_into[node + 1]; ++i) pass(edges_[i]);
      for (int32_t i = first_call[node]; i < first_call[node + 1]; ++i) pass(calls[i]);
    }
  }
}

void Network::Finish() {
  SpreadRoom();
  std::erase_if(edges_, [&](const Edge& edge) {
    return room_[edge.to] < 0 || (edge.kind == Edge::Kind::kCall && room_[edge.callee] < 0);
  });
  first_edges_ = GroupBy(&Edge::from, rules_.size(), edges_);
}

}  // namespace lathe::grammar
