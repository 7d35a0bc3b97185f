#include <array>
#include <bitset>

#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"
#include "core/ops/ops.h"

namespace geartrain {
namespace {

// Checks that the axes which share a label may have one size.
class LabelSizes {
 public:
  absl::Status Add(absl::Span<const std::string> labels, absl::Span<Value* const> values) {
    for (size_t i = 0; i < values.size(); ++i) {
      const Shape& shape = values[i]->type.shape;
      GT_REQUIRE(labels[i].size() == shape.size(), "'", labels[i], "' has the wrong rank");
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        GT_REQUIRE(Accept(labels[i][axis], shape[axis]), "axis ", axis, " of '", labels[i],
                   "' has the wrong size");
      }
    }
    return absl::OkStatus();
  }

 private:
  bool Accept(unsigned char label, gt_dim size) {
    if (label == '*') return true;
    if (label == '1') return MayEqual(size, 1);
    if (seen_[label]) return MayEqual(size, sizes_[label]);
    seen_[label] = true;
    sizes_[label] = size;
    return true;
  }

  std::bitset<256> seen_;
  std::array<gt_dim, 256> sizes_;  // Only the entries in `seen_` are set.
};

absl::Status CheckLinks(const Node& node, const absl::flat_hash_set<const Node*>& earlier) {
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Value& operand = *node.operands[i];
    GT_REQUIRE(earlier.contains(operand.node), "operand ", i, " is used before ",
               operand.node->def->name, " defines it");
    const size_t slot = node.use_slots[i];
    GT_REQUIRE(slot < operand.uses.size() && operand.uses[slot].node == &node &&
                   operand.uses[slot].operand == i,
               "operand ", i, " does not list this use");
  }
  for (const Value* result : node.results) {
    for (const Use& use : result->uses) {
      GT_REQUIRE(use.node->operands[use.operand] == result, "a result lists a use that is gone");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckTypes(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Types types, InferTypes(node));
  GT_REQUIRE(types.size() == node.results.size(), "the op has ", types.size(), " results");
  for (size_t i = 0; i < types.size(); ++i) {
    GT_REQUIRE(MayEqual(types[i], node.result_type(i)), "result ", i, " should be ",
               types[i].text());
  }
  const IndexMap map = IndexMapOf(node);
  LabelSizes sizes;
  absl::Status status = sizes.Add(map.operands, node.operands);
  status.Update(sizes.Add(map.results, node.results));
  return status.ok() ? status : Annotate(status, "index map " + IndexMapText(node));
}

}  // namespace

absl::Status Verify(const Graph& graph) {
  absl::flat_hash_set<const Node*> earlier;
  earlier.reserve(graph.size());
  absl::flat_hash_set<const Value*> updated;
  for (const Node& node : graph) {
    absl::Status status = CheckLinks(node, earlier);
    if (status.ok()) status = CheckTypes(node);
    if (!status.ok()) return Annotate(status, node.Describe());
    GT_REQUIRE(!graph.is_body() || !node.Has(GT_TRAIT_COLLECTIVE),
               "a body cannot hold a collective");
    GT_REQUIRE(node.role() != OpRole::kUpdate || updated.insert(node.operands[0]).second,
               node.Describe(), ": the target is updated twice");
    earlier.insert(&node);
  }
  return absl::OkStatus();
}

}  // namespace geartrain
