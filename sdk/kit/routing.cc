#include "geartrain/kit/routing.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

#include "geartrain/kit/index_map.h"

namespace geartrain {
namespace {

using sdk::Node;
using sdk::Value;

class Finder {
 public:
  explicit Finder(Node sort) : order_(sort.result(1)) {
    nodes_[sort] = Routed::kSorted;
    open_uses_ = sort.result(0).use_count() + order_.use_count();
  }

  std::unordered_map<Node, Routed> Run() && {
    for (Node node = order_.node().next(); node && open_uses_ > 0; node = node.next()) {
      const auto uses =
          std::ranges::count_if(node.operands(), [&](Value x) { return KindOf(x).has_value(); });
      if (uses == 0) continue;
      const std::optional<Routed> kind = Classify(node);
      if (!kind) return {};
      nodes_[node] = *kind;
      open_uses_ -= uses;
      if (kind == Routed::kRestored) continue;
      for (const Value result : node.results()) open_uses_ += result.use_count();
    }
    return std::move(nodes_);
  }

 private:
  std::optional<Routed> KindOf(Value value) const {
    const auto found = nodes_.find(value.node());
    if (found == nodes_.end() || found->second == Routed::kRestored) return std::nullopt;
    if (value == order_) return Routed::kNumbers;
    return found->second == Routed::kFetched ? Routed::kSorted : found->second;
  }

  // The correction that turns a division into one that rounds down never applies to a place.
  bool IsFalse(Value value) const {
    const Node node = value.node();
    if (node.Is("convert")) return IsFalse(node.operand(0));
    if (node.Is("and")) return IsFalse(node.operand(0)) || IsFalse(node.operand(1));
    if (node.Is("ne")) return IsFalse(node.operand(0)) && IsZeros(node.operand(1));
    return node.Is("lt") && IsZeros(node.operand(1)) && node.operand(0).node().Is("rem") &&
           node.operand(0).node().operand(0) == order_;
  }

  // The k of an index that is each row's old place divided by k, or else 0.
  int64_t RowsOfAToken(Value index) const {
    const Node node = index.node();
    if (index == order_) return 1;
    if (node.Is("sub") && IsFalse(node.operand(1))) return RowsOfAToken(node.operand(0));
    if (!node.Is("div") || node.operand(0) != order_ || !node.operand(1).node().Is("constant"))
      return 0;
    return *static_cast<const int64_t*>(node.operand(1).node().GetBuffer("data").data());
  }

  bool WorksRowByRow(Node node) const {
    const IndexLabels labels(node);
    if (node.result_count() != 1 || node.result().rank() == 0) return false;
    const char row = labels.results[0][0];
    for (size_t i = 0; i < node.operand_count(); ++i) {
      const std::optional<Routed> kind = KindOf(node.operand(i));
      if (labels.operands[i].find(row) != (kind ? 0 : std::string::npos) ||
          kind.value_or(Routed::kSorted) != Routed::kSorted)
        return false;
    }
    return IndexLabels::IsLetter(row);
  }

  std::optional<Routed> Classify(Node node) const {
    using Kinds = std::vector<std::optional<Routed>>;
    constexpr std::nullopt_t kOther = std::nullopt;
    Kinds kinds;
    for (const Value operand : node.operands()) kinds.push_back(KindOf(operand));
    if (WorksRowByRow(node)) return Routed::kSorted;
    if (node.op().starts_with("grouped_") && kinds[0] == Routed::kSorted &&
        kinds.back() == Routed::kCounts && !kinds[1])
      return Routed::kSorted;
    if (node.Has(GT_TRAIT_ELEMENTWISE) && std::ranges::all_of(node.operands(), [&](Value x) {
          return KindOf(x) == Routed::kNumbers || (x.rank() == 0 && x.node().Is("constant"));
        }))
      return Routed::kNumbers;
    if (kinds == Kinds{Routed::kCounts} &&
        (node.Is("convert") || (node.Is("scan") && node.GetString("kind") == "sum")))
      return Routed::kCounts;
    if (node.Is("sort") && node.operand(0) == order_ && node.result(0).use_count() == 0 &&
        !node.GetFlag("descending"))
      return Routed::kInverse;
    if (!node.Has(GT_TRAIT_INDEXED) || node.GetInt("axis") != 0) return std::nullopt;
    if (node.Is("gather")) {
      if (kinds == Kinds{Routed::kSorted, Routed::kInverse}) return Routed::kRestored;
      if (kinds == Kinds{kOther, Routed::kNumbers} &&
          node.operand(0).dim(0) * RowsOfAToken(node.operand(1)) == order_.dim(0))
        return Routed::kFetched;
    } else if (node.GetString("kind") == "sum") {
      if (kinds == Kinds{kOther, Routed::kSorted, Routed::kSorted} && IsZeros(node.operand(0)))
        return Routed::kCounts;
    } else if (node.GetString("kind") == "replace" && node.operands().back() == order_ &&
               kinds == Kinds{kOther, kOther, Routed::kNumbers} &&
               node.result().shape() == order_.shape() && CountingAxis(node.operand(1)) == 0) {
      return Routed::kInverse;
    }
    return std::nullopt;
  }

  Value order_;
  std::unordered_map<Node, Routed> nodes_;
  size_t open_uses_ = 0;
};

}  // namespace

std::unordered_map<Node, Routed> FindRouting(Node sort) {
  if (!sort.Is("sort") || sort.result().rank() != 1) return {};
  return Finder(sort).Run();
}

bool IsZeros(Value value) {
  while (value.node().Has(GT_TRAIT_VIEW)) value = value.node().operand(0);
  if (!value.node().Is("constant")) return false;
  const sdk::Buffer data = value.node().GetBuffer("data");
  return std::ranges::all_of(std::span(static_cast<const char*>(data.data()), data.size()),
                             [](char byte) { return byte == 0; });
}

int64_t CountingAxis(Value value) {
  const sdk::Shape shape = value.shape();
  const auto axis = std::ranges::find(shape, sdk::ElementCount(shape));
  Node node = value.node();
  while (node.Is("reshape")) node = node.operand(0).node();
  bool counts = node.Is("iota");
  if (node.Is("constant") && value.dtype() == GT_I64) {
    const auto* numbers = static_cast<const int64_t*>(node.GetBuffer("data").data());
    counts = std::ranges::equal(std::span(numbers, value.element_count()),
                                std::views::iota(int64_t{0}, value.element_count()));
  }
  return counts && axis != shape.end() ? axis - shape.begin() : -1;
}

}  // namespace geartrain
