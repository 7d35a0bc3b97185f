// The table of ops. An op's one definition says which operands and attributes it takes, what types
// its results have (the shape rule), how its axes relate (the index map) and what passes may assume
// of it (its traits). Making a node and verifying a graph use the same definition.
#ifndef CORE_OPS_OPS_H_
#define CORE_OPS_OPS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "core/ir/graph.h"

namespace geartrain {

const std::vector<OpDef>& AllOps();
// One of the above, or else an op that one of the graph's plugins defines.
absl::StatusOr<const OpDef*> FindOp(const Graph& graph, std::string_view name);
// The attribute's place in the op's definition.
absl::StatusOr<size_t> FindAttr(const OpDef& def, std::string_view name);

// Applies the op's definition to a node's operands and attributes.
absl::StatusOr<Types> InferTypes(const Node& node);

IndexMap IndexMapOf(const Node& node);
// As in "ab,bc->ac".
std::string IndexMapText(const Node& node);

// The node at which a collective must have finished: its `wait`, or else itself.
const Node& EndOf(const Node& collective);

// The value of an optional attribute that was left out.
Attribute DefaultAttribute(const AttrDef& def);

// Checks a node, fills in its default attributes, and inserts it ahead of `before` or at the end.
// The graph is unchanged on failure.
absl::StatusOr<Node*> CreateNode(Graph& graph, Node* before, std::string_view op,
                                 absl::Span<Value* const> operands, absl::Span<const gt_attr> attrs,
                                 const Source* source);

// Checks everything that edits can break: order, use lists, types and index maps.
absl::Status Verify(const Graph& graph);

}  // namespace geartrain

#endif  // CORE_OPS_OPS_H_
