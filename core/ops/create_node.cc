#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/ops/ops.h"

namespace geartrain {
namespace {

absl::StatusOr<Attribute> ReadInts(const AttrDef& def, const gt_attr& attr) {
  using enum AttrType;
  GT_REQUIRE(attr.kind == GT_ATTR_INTS, "must hold integers");
  if (def.type == kInts || def.type == kDims) {
    GT_REQUIRE(attr.count <= GT_MAX_RANK, "has ", attr.count, " entries, but the limit on rank is ",
               GT_MAX_RANK);
  } else {
    GT_REQUIRE(attr.count == 1, "must be one integer");
  }
  const auto* first = static_cast<const gt_dim*>(attr.data);
  Shape ints(first, first + attr.count);
  for (const Dim entry : ints) {
    GT_REQUIRE(entry.valid(), "has a size that overflows, divides by zero or is too complex");
    GT_REQUIRE(entry.fixed() || def.type == kDim || def.type == kDims, "cannot be symbolic");
    GT_REQUIRE(def.type != kFlag || entry == 0 || entry == 1, "must be 0 or 1");
    GT_REQUIRE(def.type != kDtype || (std::in_range<gt_dtype>(entry.raw()) &&
                                      gt_dtype_size(static_cast<gt_dtype>(entry.raw())) > 0),
               "must be a dtype");
  }
  return Attribute(std::move(ints));
}

absl::StatusOr<Attribute> ReadString(const AttrDef& def, const gt_attr& attr) {
  GT_REQUIRE(attr.kind == GT_ATTR_STRING, "must be a string");
  const std::string_view text(static_cast<const char*>(attr.data), attr.count);
  GT_REQUIRE(def.choices.empty() || std::ranges::count(def.choices, text) > 0, "is '", text,
             "', but must be one of ", absl::StrJoin(def.choices, ", "));
  return Attribute(std::string(text));
}

absl::StatusOr<Attribute> ReadBody(const Graph& graph, const gt_attr& attr) {
  GT_REQUIRE(attr.kind == GT_ATTR_GRAPH && attr.data != nullptr, "must be a graph");
  auto* body = static_cast<Graph*>(const_cast<void*>(attr.data));
  GT_REQUIRE(body->height() < Graph::kMaxDepth, "is nested more than ", Graph::kMaxDepth, " deep");
  GT_REQUIRE(body->is_body() && body != &graph && body->sources() == graph.sources(),
             "must be a body made for this graph");
  if (!body->frozen()) GT_RETURN_IF_ERROR(Verify(*body));
  return Attribute(GraphRef::Share(body));
}

absl::StatusOr<Attribute> ReadAttribute(const Graph& graph, const AttrDef& def,
                                        const gt_attr& attr) {
  GT_REQUIRE(attr.data != nullptr || attr.count == 0, "is null");
  switch (def.type) {
    case AttrType::kFloat:
      // PyTorch writes a whole number where a Scalar argument was given one.
      if (attr.kind == GT_ATTR_INTS && attr.count == 1) {
        const Dim number = *static_cast<const gt_dim*>(attr.data);
        if (number.fixed()) return Attribute(static_cast<double>(number.raw()));
      }
      GT_REQUIRE(attr.kind == GT_ATTR_FLOAT && attr.count == 1, "must be one float");
      return Attribute(*static_cast<const double*>(attr.data));
    case AttrType::kString:
      return ReadString(def, attr);
    case AttrType::kBuffer:
      GT_REQUIRE(attr.kind == GT_ATTR_BUFFER && attr.data != nullptr, "must be a buffer");
      return Attribute(BufferRef::Share(static_cast<Buffer*>(const_cast<void*>(attr.data))));
    case AttrType::kGraph:
      return ReadBody(graph, attr);
    default:
      return ReadInts(def, attr);
  }
}

absl::Status ReadAttributes(const Graph& graph, absl::Span<const gt_attr> attrs, Node& node) {
  const std::vector<AttrDef>& defs = node.def->attrs;
  absl::InlinedVector<const gt_attr*, 8> given(defs.size(), nullptr);
  for (const gt_attr& attr : attrs) {
    GT_REQUIRE(attr.name != nullptr, "an attribute has no name");
    GT_ASSIGN_OR_RETURN(const size_t index, FindAttr(*node.def, attr.name));
    GT_REQUIRE(given[index] == nullptr, "'", attr.name, "' is given twice");
    given[index] = &attr;
  }
  node.attributes.reserve(defs.size());
  for (size_t i = 0; i < defs.size(); ++i) {
    GT_REQUIRE(given[i] != nullptr || defs[i].optional, "'", defs[i].name, "' is missing");
    absl::StatusOr<Attribute> attribute =
        given[i] != nullptr ? ReadAttribute(graph, defs[i], *given[i]) : DefaultAttribute(defs[i]);
    GT_REQUIRE(attribute.ok(), "'", defs[i].name, "' ", attribute.status().message());
    node.attributes.push_back(*std::move(attribute));
  }
  return absl::OkStatus();
}

absl::StatusOr<Types> Complete(const Graph& graph, absl::Span<const gt_attr> attrs, Node& node) {
  const OpRole role = node.role();
  GT_REQUIRE(!graph.is_body() || (role != OpRole::kState && role != OpRole::kUpdate),
             "a body cannot hold this op");
  GT_RETURN_IF_ERROR(ReadAttributes(graph, attrs, node));
  if (node.def->table != nullptr) node.UpdateViews();  // A plugin's shape rule reads them.
  return InferTypes(node);
}

}  // namespace

Attribute DefaultAttribute(const AttrDef& def) {
  if (const gt_attr* given = def.declared) {
    if (def.type == AttrType::kFloat) return *static_cast<const double*>(given->data);
    if (def.type == AttrType::kString) {
      return std::string(static_cast<const char*>(given->data), given->count);
    }
    const auto* first = static_cast<const gt_dim*>(given->data);
    return Shape(first, first + given->count);
  }
  if (def.type == AttrType::kString) return std::string(def.choices.empty() ? "" : def.choices[0]);
  return def.type == AttrType::kInts || def.type == AttrType::kDims ? Shape{}
                                                                    : Shape{def.default_int};
}

absl::StatusOr<Node*> CreateNode(Graph& graph, Node* before, std::string_view op,
                                 absl::Span<Value* const> operands, absl::Span<const gt_attr> attrs,
                                 const Source* source) {
  GT_RETURN_IF_ERROR(graph.CheckEditable());
  GT_REQUIRE(before == nullptr || before->graph == &graph, op,
             ": the place to insert is in another graph");
  auto node = std::make_unique<Node>();
  GT_ASSIGN_OR_RETURN(node->def, FindOp(graph, op));
  for (Value* operand : operands) {
    GT_REQUIRE(operand != nullptr && operand->node->graph == &graph, op, ": operand ",
               node->operands.size(), " is null or in another graph");
    node->operands.push_back(operand);
  }
  node->source = source;
  absl::StatusOr<Types> types = Complete(graph, attrs, *node);
  if (!types.ok()) {
    // A require's message is written for the user, and stands alone.
    if (node->role() == OpRole::kRequire && node->attributes.size() == node->def->attrs.size()) {
      return absl::InvalidArgumentError(
          absl::StrCat(types.status().message(), SourceSuffix(source)));
    }
    return Annotate(types.status(), node->Describe());
  }
  return graph.Insert(std::move(node), *std::move(types), before);
}

}  // namespace geartrain
