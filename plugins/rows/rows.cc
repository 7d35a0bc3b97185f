// Proves that each row of a batch gets the same answer whatever the other rows are, and however
// many.
//
// The pass follows the batch axis from the inputs to the outputs, and notes a Fact about each
// value. A value either *has rows*, each of which comes from one row of the inputs, or is *shared*
// by all. The proof fails at the first node that combines rows, or that could tell how many there
// are.
//
// It runs before any rewrite, while the graph still shows what the program does to a fixed batch.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/bodies.h"
#include "geartrain/kit/index_map.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/rows/place.h"

namespace geartrain::rows {
namespace {

using sdk::Dim;
using sdk::Node;
using sdk::Shape;
using sdk::Value;

struct Fact {
  std::optional<Place> rows;
  // Without rows: the axis along which the value is 0, 1, ... up to the batch size, and the axes
  // along which it is known not to change.
  std::optional<int64_t> counts;
  uint32_t uniform = 0;
  // It comes from counting up to a batch of one, whose axis looks like any other of that size.
  bool numbered = false;
};

// What a node does that makes rows depend on each other; null if it does nothing of the kind.
using Problem = const char*;
constexpr Problem kMixes = "mixes the rows";
constexpr Problem kDiffersByRow = "treats each row in a way of its own";
constexpr Problem kUsesSize = "uses the batch size, or a row's number";

class Proof {
 public:
  Proof(const std::vector<Node>& inputs, const std::vector<int64_t>& axes) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (axes[i] < 0) continue;
      batch_ = sizes_.emplace_back(inputs[i].result().dim(axes[i]));
      facts_[inputs[i].result()].rows = Place{axes[i]};
    }
  }

  const std::vector<int64_t>& output_axes() const { return output_axes_; }

  // The node that Visit found a problem with, which may lie in a body.
  Node culprit() const { return culprit_; }

  Problem Visit(Node node) {
    culprit_ = node;
    if (node.Is("input") || node.Is("require") || node.Has(GT_TRAIT_STORED)) return nullptr;
    if (node.Is("case")) return Case(node);
    if (node.Is("output")) return Output(node.operand(0));
    if (node.Is("update")) return Update(node);
    if (node.Is("iota") && Unified(node.result().dim(0)) == batch_) {
      facts_[node.result()] = {.counts = 0, .numbered = batch_ == 1};
      return nullptr;
    }
    if (AttrsUseBatch(node, /*but_shape=*/true)) return kUsesSize;
    if (const Problem problem = node.Is("reshape") ? Reshape(node) : Follow(node)) return problem;
    if (UsesNumbering(node)) {
      for (const Value result : node.results()) {
        if (facts_[result].rows) return kUsesSize;
        facts_[result].numbered = true;
      }
    }
    return std::ranges::all_of(node.results(),
                               [&](Value result) { return ShapeIsExplained(result); })
               ? nullptr
               : kUsesSize;
  }

 private:
  // The batch's symbols are equal whenever it is split.
  Dim Unified(Dim size) const {
    for (const Dim symbol : sizes_) size = symbol.fixed() ? size : size.Substitute(symbol, batch_);
    return size;
  }
  Shape ShapeOf(Value value) const {
    Shape shape = value.shape();
    for (Dim& size : shape) size = Unified(size);
    return shape;
  }
  bool UsesBatch(Dim size) const {
    return !size.fixed() && std::ranges::count(Unified(size).symbols(), batch_) > 0;
  }

  bool AttrsUseBatch(Node node, bool but_shape) const {
    return std::ranges::any_of(node.attrs(), [&](const gt_attr& attr) {
      if (attr.kind == GT_ATTR_GRAPH) {
        return std::ranges::any_of(node.GetGraph(attr.name).nodes(),
                                   [&](Node inner) { return AttrsUseBatch(inner, false); });
      }
      if (attr.kind != GT_ATTR_INTS ||
          (but_shape && node.Has(GT_TRAIT_VIEW) && attr.name == std::string_view("shape")))
        return false;
      return std::ranges::any_of(node.GetDims(attr.name),
                                 [&](Dim size) { return UsesBatch(size); });
    });
  }

  // An index into an axis of size 1 can only be 0, or pair each row with its own.
  bool UsesNumbering(Node node) {
    for (size_t i = 0; i < node.operand_count(); ++i) {
      const bool only_zero =
          node.Is("gather") && i > 0 &&
          node.operand(0).dim(node.GetInt("axis") + static_cast<int64_t>(i) - 1) == 1;
      if (facts_[node.operand(i)].numbered && !only_zero) return true;
    }
    return false;
  }

  // Whether the batch size shows in the value's shape only as the number of its rows.
  bool ShapeIsExplained(Value value) {
    const Fact& fact = facts_[value];
    Shape shape = ShapeOf(value);
    const std::optional<int64_t> axis = fact.rows ? fact.rows->axis : fact.counts;
    if (axis) shape[*axis] = FloorDiv(shape[*axis], batch_);
    return std::ranges::none_of(shape, [&](Dim size) { return UsesBatch(size); });
  }

  bool IsUniform(Value value, int64_t axis) {
    const Fact& fact = facts_[value];
    return fact.counts != axis && (value.dim(axis) == 1 || (fact.uniform >> axis & 1) != 0);
  }

  Problem Output(Value value) {
    const Fact& fact = facts_[value];
    output_axes_.push_back(fact.rows ? fact.rows->axis : -1);
    if (!fact.rows) {
      // With a fixed batch, nothing tells whether its shape would have followed the batch's.
      return batch_.fixed() || fact.counts ? "has no rows" : nullptr;
    }
    const bool in_turn = Unified(value.dim(fact.rows->axis)) == batch_ * fact.rows->inner;
    return in_turn && (batch_ != 1 || fact.rows->inner == 1)
               ? nullptr
               : "has no axis that is just the rows, one after the other";
  }

  Problem Update(Node node) {
    const std::optional<Place> target = facts_[node.operand(0)].rows;
    const std::optional<Place> value = facts_[node.operand(1)].rows;
    return target && value && target->axis == value->axis ? nullptr
                                                          : "changes something that all rows share";
  }

  // A scalar has no rows, so the condition is shared: the node that would make it of them has
  // failed the proof. All rows therefore take the same branch, however the batch is split.
  Problem Case(Node node) {
    std::vector<std::vector<Value>> outputs;
    for (const auto& [name, body] : node.bodies()) {
      sdk::Builder builder(branches_.emplace_back(body));
      CopyBody(builder, body);
      builder.Fail(builder.graph().EraseDeadNodes());
      if (!builder.status().ok()) return "has a branch that cannot be examined";
      size_t operand = 1;
      for (const Node inner : builder.graph().nodes()) {
        if (inner.Is("input")) facts_[inner.result()] = Fact(facts_[node.operand(operand++)]);
        if (const Problem problem = inner.Is("output") ? nullptr : Visit(inner)) return problem;
      }
      outputs.push_back(OutputsOf(builder.graph()));
      culprit_ = node;
    }
    for (size_t i = 0; i < node.result_count(); ++i) {
      Fact& fact = facts_[node.result(i)];
      fact.numbered = facts_[node.operand(0)].numbered;
      if (const Problem problem = Merge(outputs[0][i], outputs[1][i], fact)) return problem;
      if ((fact.rows && fact.numbered) || !ShapeIsExplained(node.result(i))) return kUsesSize;
    }
    return nullptr;
  }

  // What holds of a value that may be either of two.
  Problem Merge(Value first, Value second, Fact& merged) {
    if (!facts_[first].rows) std::swap(first, second);
    const Fact a = facts_[first];
    const Fact b = facts_[second];
    merged.numbered = merged.numbered || a.numbered || b.numbered;
    merged.rows = a.rows;
    if (!a.rows) {
      if (a.counts == b.counts) merged.counts = a.counts;
      merged.uniform = a.uniform & b.uniform;
      return nullptr;
    }
    if (b.rows)
      return a.rows->axis == b.rows->axis && a.rows->inner == b.rows->inner ? nullptr : kMixes;
    return IsUniform(second, a.rows->axis) ? nullptr : kDiffersByRow;
  }

  Problem Reshape(Node node) {
    const Fact from = facts_[node.operand(0)];
    const auto after = [&](Place place) {
      return AfterReshape(place, batch_, ShapeOf(node.operand(0)), ShapeOf(node.result()));
    };
    if (!from.rows && !from.counts) return Follow(node);
    const std::optional<Place> place = after(from.rows ? *from.rows : Place{*from.counts});
    if (from.rows) {
      facts_[node.result()].rows = place;
      return place ? nullptr : "leaves the rows on no one axis";
    }
    if (place && Unified(node.result().dim(place->axis)) == batch_)
      facts_[node.result()].counts = place->axis;
    return nullptr;
  }

  // x[arange(batch)] picks each row's own part, so the index stands for the rows.
  void PairRowNumbers(Node gather, IndexLabels& labels, std::vector<Fact>& operands) const {
    const std::optional<Place> rows = operands[0].rows;
    if (!rows || Unified(gather.operand(0).dim(rows->axis)) != batch_) return;
    const int64_t index = 1 + rows->axis - gather.GetInt("axis");
    if (index < 1 || index >= std::ssize(operands)) return;
    if (const std::optional<int64_t> axis = operands[index].counts) {
      labels.operands[0][rows->axis] = labels.operands[index][*axis];
      operands[index] = {Place{*axis}};
    }
  }

  Problem Follow(Node node) {
    IndexLabels labels(node);
    std::vector<Fact> operands;
    for (const Value operand : node.operands()) operands.push_back(facts_[operand]);
    if (node.Is("gather")) PairRowNumbers(node, labels, operands);
    const auto first =
        std::ranges::find_if(operands, [](const Fact& fact) { return fact.rows.has_value(); });
    if (first == operands.end()) return FollowShared(node, labels, operands);

    const Place place = first->rows.value_or(Place());
    const char label = labels.operands[first - operands.begin()][place.axis];
    if (node.Is("assert")) return nullptr;
    if (!labels.Survives(label)) return kMixes;
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto axis = static_cast<int64_t>(labels.operands[i].find(label));
      if (const std::optional<Place>& rows = operands[i].rows) {
        if (rows->axis != axis || rows->inner != place.inner) return kMixes;
      } else if (operands[i].counts && !batch_.fixed()) {
        return kUsesSize;
      } else if (axis >= 0 && !IsUniform(node.operand(i), axis)) {
        return kDiffersByRow;
      }
    }
    for (size_t i = 0; i < node.result_count(); ++i) {
      facts_[node.result(i)].rows =
          Place{static_cast<int64_t>(labels.results[i].find(label)), place.inner};
    }
    return nullptr;
  }

  uint32_t UniformAxes(Node node, const IndexLabels& labels, std::string_view result) {
    uint32_t uniform = 0;
    for (size_t axis = 0; axis < result.size(); ++axis) {
      bool same = IndexLabels::IsLetter(result[axis]);
      for (size_t i = 0; same && i < node.operand_count(); ++i) {
        const size_t own = labels.operands[i].find(result[axis]);
        same = own == std::string::npos || IsUniform(node.operand(i), static_cast<int64_t>(own));
      }
      // A letter that no operand has is only known to repeat them in a broadcast.
      const auto has_it = [&](std::string_view own) {
        return own.find(result[axis]) != std::string::npos;
      };
      if (same && (node.Is("broadcast") || std::ranges::any_of(labels.operands, has_it)))
        uniform |= 1U << axis;
    }
    return uniform;
  }

  Problem FollowShared(Node node, const IndexLabels& labels, const std::vector<Fact>& operands) {
    for (size_t i = 0; i < node.result_count(); ++i)
      facts_[node.result(i)].uniform = UniformAxes(node, labels, labels.results[i]);
    if (std::ranges::any_of(operands, [](const Fact& fact) { return fact.counts.has_value(); })) {
      const char label =
          node.Has(GT_TRAIT_VIEW) ? labels.operands[0][operands[0].counts.value_or(0)] : '*';
      if (!labels.Survives(label)) return batch_.fixed() ? nullptr : kUsesSize;
      facts_[node.result()].counts = labels.results[0].find(label);
      return nullptr;
    }
    // A shared value that is broadcast along the batch gives each row its own copy, so it has rows.
    const Shape shape = node.Is("broadcast") ? ShapeOf(node.result()) : Shape();
    const auto copies = std::ranges::find_if(
        shape, [&](Dim size) { return UsesBatch(size) && Mod(size, batch_) == 0; });
    if (copies != shape.end())
      facts_[node.result()].rows = Place{copies - shape.begin(), FloorDiv(*copies, batch_)};
    return nullptr;
  }

  Shape sizes_;
  Dim batch_;
  std::unordered_map<Value, Fact> facts_;
  std::vector<int64_t> output_axes_;
  std::deque<sdk::Body> branches_;  // Copies without dead nodes, which `facts_` refers to.
  Node culprit_;
};

class Rows : public sdk::Pass {
 public:
  static constexpr char kName[] = "rows";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    const auto question = context().Read<sdk::record::InputBatchAxis>();
    if (question.empty()) return {};
    GT_RETURN_IF_ERROR(graph.EraseDeadNodes());
    std::vector<Node> inputs = graph.nodes();
    std::erase_if(inputs, [](Node node) { return !node.Is("input"); });
    std::vector<int64_t> axes;
    for (const auto& [axis] : question) {
      if (axes.size() < inputs.size() && axis < inputs[axes.size()].result().rank())
        axes.push_back(axis);
    }
    if (axes.size() != question.size() || axes.size() != inputs.size())
      return {GT_INVALID_ARGUMENT, "the note rows.input_axes does not fit the inputs"};

    Proof proof(inputs, axes);
    for (const Node node : graph.nodes()) {
      if (const Problem problem = proof.Visit(node)) {
        context().Leave<sdk::record::RowsObstacle>(
            {{absl::StrCat(proof.culprit().Describe(), " ", problem)}});
        return {};
      }
    }
    std::vector<sdk::record::OutputBatchAxis> answer;
    for (const int64_t axis : proof.output_axes()) answer.push_back({axis});
    context().Leave(answer);
    return {};
  }
};

GEARTRAIN_REGISTER_PASS(Rows);

}  // namespace
}  // namespace geartrain::rows
