#include "plugins/tensor_parallel/regions.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "geartrain/kit/index_map.h"

namespace geartrain::tensor_parallel {
namespace {

// What one use wants of a value.
struct Demand {
  Split split;
  std::optional<int64_t> start;  // If it is a slice, which wants only these segments.
};

// The one split that serves every use; empty if there is none.
Split Merge(Value value, std::vector<Demand> demands) {
  if (demands.size() != value.use_count()) return {};
  std::ranges::sort(demands, {}, &Demand::start);
  if (!demands[0].start) {
    const auto agrees = [&](const Demand& other) {
      return !other.start && other.split == demands[0].split;
    };
    return std::ranges::all_of(demands, agrees) ? demands[0].split : Split();
  }
  Split joined = {demands[0].split.axis};
  int64_t end = 0;
  for (const auto& [split, start] : demands) {
    if (split.axis != joined.axis || start != end) return {};
    for (const int64_t length : split.segments) end += joined.segments.emplace_back(length);
  }
  return value.dim(joined.axis) == end ? joined : Split();
}

// The weight that the value is, or is a view or conversion of; null if there is none.
Node WeightBehind(Value value) {
  Node node = value.node();
  while (node.Has(GT_TRAIT_VIEW) || node.Is("convert")) node = node.operand(0).node();
  return IsWeight(node) ? node : Node();
}

// The operand of a product that is a weight, where the other is not.
std::optional<size_t> WeightOperand(Node node) {
  if (!node.Is("matmul") && !node.Is("conv")) return std::nullopt;
  const bool second = bool(WeightBehind(node.operand(1)));
  return bool(WeightBehind(node.operand(0))) != second ? std::optional<size_t>(second ? 1 : 0)
                                                       : std::nullopt;
}

struct Region {
  std::vector<std::pair<Node, SplitNode>> nodes;
  std::vector<std::pair<Node, Demand>> weight_uses;
  std::vector<Node> columns;  // The weights that make the split axis.
};

class Chooser {
 public:
  Chooser(const std::vector<Node>& nodes, int64_t ranks, const Overrides& overrides)
      : nodes_(nodes), ranks_(ranks), overrides_(overrides) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      places_[nodes[i]] = i;
      if (IsWeight(nodes[i])) largest_ = std::max(largest_, nodes[i].result().element_count());
    }
  }

  Choice Run() && {
    for (const auto attempt :
         {&Chooser::TryRows, &Chooser::TryLoss, &Chooser::TryTable, &Chooser::TryColumns}) {
      for (const Node node : nodes_) {
        if (!choice_.nodes.contains(node)) (this->*attempt)(node);
      }
    }
    for (const auto& [weight, demands] : weight_uses_) {
      const Split split = Merge(weight.result(), demands);
      if (split && !IsIn(overrides_.whole, weight)) choice_.weights[weight] = split;
    }
    return std::move(choice_);
  }

 private:
  static bool IsIn(const Names& names, Node weight) {
    return names.contains(weight.GetString("name"));
  }

  // Whether it pays to split the weight by itself, which costs collectives that no pair shares.
  bool IsWorthSplittingAlone(Node weight) const {
    return !IsIn(overrides_.whole, weight) && 2 * weight.result().element_count() >= largest_;
  }

  // The index map's letter for an axis of a product's weight, that the other operand has or lacks.
  static char LetterOfWeight(Node product, size_t operand, bool summed) {
    const IndexLabels labels(product);
    for (const char label : labels.operands[operand]) {
      const bool shared = labels.operands[1 - operand].find(label) != std::string::npos;
      if (IndexLabels::IsLetter(label) && shared == summed && labels.Survives(label) != summed)
        return label;
    }
    return '*';
  }

  void TryRows(Node node) {
    const std::optional<size_t> operand = WeightOperand(node);
    const char letter = operand ? LetterOfWeight(node, *operand, /*summed=*/true) : '*';
    if (!operand || letter == '*') return;
    const Node weight = WeightBehind(node.operand(*operand));
    if (IsIn(overrides_.whole, weight) || IsIn(overrides_.columns, weight)) return;
    // A head that is tied to a table goes by its vocabulary.
    const auto looks_up = [](Node user) { return user.Is("gather"); };
    if (std::ranges::any_of(weight.result().users(), looks_up) && !IsIn(overrides_.rows, weight))
      return;
    const IndexLabels labels(node);
    SplitNode end = {SplitNode::kSummed};
    for (size_t i = 0; i < 2; ++i) {
      const auto axis = static_cast<int64_t>(labels.operands[i].find(letter));
      if (!end.operands.emplace_back(SplitAxis(node.operand(i), axis, ranks_))) return;
    }
    Region region = Grow({{node, end}});
    if (!region.columns.empty() || IsIn(overrides_.rows, weight)) Keep(std::move(region));
  }

  // A gather takes each element from the one rank that has it, so it is a sum too.
  static std::optional<SplitNode> AsSum(Node node, Value x, const Split& split) {
    SplitNode end = {SplitNode::kSummed, {}, std::vector<Split>(node.operand_count())};
    if (!split || node.operand_count() == 0 || node.operand(0) != x) return std::nullopt;
    end.operands[0] = split;
    if (node.Is("gather")) {
      const int64_t index = split.axis - node.GetInt("axis") + 1;
      if (index > 0 && index < std::ssize(end.operands)) return end;
    }
    const bool adds = node.Is("reduce") && node.Has(GT_TRAIT_SUMS);
    if (adds && std::ranges::count(node.GetInts("axes"), split.axis) > 0) return end;
    return std::nullopt;
  }

  void TryLoss(Node node) {
    if (!node.Is("softmax") || !node.GetFlag("log")) return;
    const Split split = SplitAxis(node.result(), node.GetInt("axis"), ranks_);
    std::vector<std::pair<Node, SplitNode>> ends;
    for (const Node user : node.result().users()) {
      const std::optional<SplitNode> end = AsSum(user, node.result(), split);
      if (!end) return;
      ends.emplace_back(user, *end);
    }
    Region region = Grow(std::move(ends));
    const auto pays = [&](Node weight) {
      return IsWorthSplittingAlone(weight) || IsIn(overrides_.columns, weight);
    };
    if (std::ranges::any_of(region.columns, pays)) Keep(std::move(region));
  }

  void TryTable(Node node) {
    const Node weight = node.Is("gather") ? WeightBehind(node.operand(0)) : Node();
    if (!weight || !(IsWorthSplittingAlone(weight) || IsIn(overrides_.rows, weight))) return;
    const Value table = node.operand(0);
    if (const auto end = AsSum(node, table, SplitAxis(table, node.GetInt("axis"), ranks_)))
      KeepUnlessAxesConflict(Grow({{node, *end}}));
  }

  void TryColumns(Node node) {
    const std::optional<size_t> operand = WeightOperand(node);
    const char letter = operand ? LetterOfWeight(node, *operand, /*summed=*/false) : '*';
    if (!operand || letter == '*') return;
    const Node weight = WeightBehind(node.operand(*operand));
    if (!IsWorthSplittingAlone(weight) && !IsIn(overrides_.columns, weight) &&
        !weight_uses_.contains(weight))
      return;
    const auto axis = static_cast<int64_t>(IndexLabels(node).results[0].find(letter));
    const Split split = SplitAxis(node.result(), axis, ranks_);
    if (const auto operands = split ? SplitOperands(node, split, ranks_) : std::nullopt)
      KeepUnlessAxesConflict(Grow({{node, {SplitNode::kGathered, split, *operands}}}));
  }

  // Visits nodes from the last to the first, so that all demands on a value are in by its turn.
  Region Grow(std::vector<std::pair<Node, SplitNode>> ends) const {
    Region region = {std::move(ends)};
    std::map<size_t, std::vector<Demand>, std::greater<>> waiting;
    const auto demand_operands = [&](Node node, const SplitNode& how) {
      for (size_t i = 0; i < how.operands.size(); ++i) {
        if (!how.operands[i]) continue;
        Demand demand = {how.operands[i]};
        if (SlicesAcross(node, how.result)) demand.start = node.GetInts("starts")[how.result.axis];
        waiting[places_.at(node.operand(i).node())].push_back(std::move(demand));
      }
    };
    for (const auto& [node, how] : region.nodes) demand_operands(node, how);
    while (!waiting.empty()) {
      const auto entry = waiting.extract(waiting.begin());
      const Node node = nodes_[entry.key()];
      if (IsWeight(node)) {
        for (const Demand& demand : entry.mapped()) region.weight_uses.emplace_back(node, demand);
      } else if (const std::optional<SplitNode> how = Admit(node, entry.mapped(), region)) {
        demand_operands(node, region.nodes.emplace_back(node, *how).second);
      }
    }
    return region;
  }

  std::optional<SplitNode> Admit(Node node, const std::vector<Demand>& demands,
                                 Region& region) const {
    if (node.result_count() != 1 || choice_.nodes.contains(node)) return std::nullopt;
    const Split split = Merge(node.result(), demands);
    const auto operands = split ? SplitOperands(node, split, ranks_) : std::nullopt;
    if (!operands) return std::nullopt;
    if (const std::optional<size_t> i = WeightOperand(node); i && (*operands)[*i]) {
      const Node weight = WeightBehind(node.operand(*i));
      if (IsIn(overrides_.whole, weight) || IsIn(overrides_.rows, weight)) return std::nullopt;
      if (!(*operands)[1 - *i]) region.columns.push_back(weight);
    }
    return SplitNode{SplitNode::kInner, split, *operands};
  }

  void Keep(Region region) {
    for (auto& [node, how] : region.nodes) choice_.nodes[node] = std::move(how);
    for (auto& [weight, demand] : region.weight_uses)
      weight_uses_[weight].push_back(std::move(demand));
  }

  // A weight that is wanted in two ways stays whole, and then nothing is gained.
  void KeepUnlessAxesConflict(Region region) {
    for (const auto& [weight, demand] : region.weight_uses) {
      const auto others = weight_uses_.find(weight);
      if (others != weight_uses_.end() && others->second[0].split.axis != demand.split.axis) return;
    }
    Keep(std::move(region));
  }

  const std::vector<Node>& nodes_;
  int64_t ranks_;
  const Overrides& overrides_;
  absl::flat_hash_map<Node, size_t> places_;
  int64_t largest_ = 0;
  absl::flat_hash_map<Node, std::vector<Demand>> weight_uses_;
  Choice choice_;
};

}  // namespace

bool IsWeight(Node node) {
  if (!node.Has(GT_TRAIT_STORED)) return false;
  const Value value = node.result();
  return sdk::IsFloat(value.dtype()) && value.element_count() > 1 &&
         (node.Is("constant") || !node.GetString("name").empty());
}

Choice Choose(const std::vector<Node>& nodes, int64_t ranks, const Overrides& overrides) {
  return Chooser(nodes, ranks, overrides).Run();
}

}  // namespace geartrain::tensor_parallel
