#include "core/ir/graph.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "core/base/fork.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

void AddUse(Node* node, size_t index) {
  auto& uses = node->operands[index]->uses;
  node->use_slots[index] = uses.size();
  uses.push_back({node, index});
}

void RemoveUse(Node* node, size_t index) {
  auto& uses = node->operands[index]->uses;
  const size_t slot = node->use_slots[index];
  uses[slot] = uses.back();
  uses[slot].node->use_slots[uses[slot].operand] = slot;
  uses.pop_back();
}

std::string TypesText(absl::Span<Value* const> values) {
  constexpr size_t kMaxShown = 8;
  const auto append = [](std::string* text, const Value* value) { *text += value->type.text(); };
  return absl::StrCat(absl::StrJoin(values.subspan(0, kMaxShown), ", ", append),
                      values.size() > kMaxShown ? ", ..." : "");
}

void CollectSymbols(const Graph& graph, absl::flat_hash_set<gt_dim>& seen,
                    std::vector<Dim>& symbols) {
  const auto visit = [&](const Shape& sizes) {
    for (const Dim size : sizes) {
      if (!size.fixed() && seen.insert(size.raw()).second) size.CollectSymbols(symbols);
    }
  };
  for (const Node& node : graph) {
    for (const Attribute& attribute : node.attributes) {
      if (const auto* sizes = std::get_if<Shape>(&attribute)) visit(*sizes);
    }
    for (const Value* result : node.results) visit(result->type.shape);
    if (!node.Has(GT_TRAIT_CONTROL_FLOW)) continue;
    for (const Graph* body : node.bodies()) CollectSymbols(*body, seen, symbols);
  }
}

void CollectBuffers(const Graph& graph, absl::flat_hash_set<const Buffer*>& seen,
                    std::vector<BufferRef>& buffers) {
  for (const Node& node : graph) {
    for (const Attribute& attribute : node.attributes) {
      if (const auto* body = std::get_if<GraphRef>(&attribute))
        CollectBuffers(**body, seen, buffers);
      const auto* buffer = std::get_if<BufferRef>(&attribute);
      if (buffer != nullptr && seen.insert(buffer->get()).second) buffers.push_back(*buffer);
    }
  }
}

uint32_t OwnTraits(const Node& node) {
  uint32_t traits = node.def->node_traits != nullptr ? node.def->node_traits(node) : 0;
  for (size_t i = 0; node.def->operand != nullptr && i < node.operands.size(); ++i) {
    if ((node.operand_traits(i).flags & GT_OPERAND_CHECKED) != 0) traits |= GT_TRAIT_MAY_FAIL;
  }
  for (const Graph* body : node.bodies()) {
    for (const Node& inner : *body) {
      // An assertion runs although nothing uses its result, and so does what holds one.
      if (inner.Has(GT_TRAIT_MAY_FAIL))
        traits |= inner.traits() & (GT_TRAIT_MAY_FAIL | GT_TRAIT_PINNED);
    }
  }
  return traits;
}

}  // namespace

gt_attr ViewAttribute(const char* name, const Attribute& attribute) {
  if (const auto* ints = std::get_if<Shape>(&attribute)) {
    return {name, GT_ATTR_INTS, ints->size(), ints->data()};
  }
  if (const auto* real = std::get_if<double>(&attribute)) return {name, GT_ATTR_FLOAT, 1, real};
  if (const auto* text = std::get_if<std::string>(&attribute)) {
    return {name, GT_ATTR_STRING, text->size(), text->c_str()};
  }
  if (const auto* buffer = std::get_if<BufferRef>(&attribute)) {
    return {name, GT_ATTR_BUFFER, 1, buffer->get()};
  }
  return {name, GT_ATTR_GRAPH, 1, std::get<GraphRef>(attribute).get()};
}

std::string InputName(const Node& input, size_t index) {
  return input.String("name").empty() ? absl::StrCat("input_", index) : input.String("name");
}

std::vector<Dim> SymbolsOf(const Graph& graph) {
  absl::flat_hash_set<gt_dim> seen;
  std::vector<Dim> symbols;
  CollectSymbols(graph, seen, symbols);
  return symbols;
}

std::vector<BufferRef> BuffersOf(const Graph& graph) {
  absl::flat_hash_set<const Buffer*> seen;
  std::vector<BufferRef> buffers;
  CollectBuffers(graph, seen, buffers);
  return buffers;
}

gt_dtype FindUnknownDtype(const Node& node, uint64_t known) {
  if (known == sdk::AllDtypeBits()) return 0;
  for (const auto* values : {&node.operands, &node.results}) {
    for (const Value* value : *values) {
      if ((known >> value->type.dtype & 1) == 0) return value->type.dtype;
    }
  }
  for (const Graph* body : node.bodies()) {
    for (const Node& inner : *body) {
      if (const gt_dtype dtype = FindUnknownDtype(inner, known); dtype != 0) return dtype;
    }
  }
  return 0;
}

}  // namespace geartrain

using geartrain::Attribute;
using geartrain::GraphRef;

bool gt_node::fixed() const {
  const auto fixed_value = [](const gt_value* value) { return value->type.fixed(); };
  const auto fixed_attribute = [](const Attribute& attribute) {
    const auto* sizes = std::get_if<geartrain::Shape>(&attribute);
    return sizes == nullptr ||
           std::ranges::all_of(*sizes, [](geartrain::Dim size) { return size.fixed(); });
  };
  return std::ranges::all_of(operands, fixed_value) && std::ranges::all_of(results, fixed_value) &&
         std::ranges::all_of(attributes, fixed_attribute);
}

geartrain::OperandTraits gt_node::operand_traits(size_t index) const {
  if (def->operand == nullptr || index >= operands.size()) return {};
  return def->operand(*this, index);
}

absl::InlinedVector<gt_graph*, 2> gt_node::bodies() const {
  absl::InlinedVector<gt_graph*, 2> all;
  for (size_t i = 0; Has(GT_TRAIT_BODIES) && i < attributes.size(); ++i) {
    if (const auto* body = std::get_if<GraphRef>(&attributes[i])) all.push_back(body->get());
  }
  return all;
}

std::string gt_node::Describe() const {
  return absl::StrCat(def->name, "(", geartrain::TypesText(operands), ")",
                      results.empty() ? "" : " -> ", geartrain::TypesText(results),
                      geartrain::SourceSuffix(source));
}

const Attribute& gt_node::Get(std::string_view name) const {
  for (size_t i = 0; i < attributes.size(); ++i) {
    if (def->attrs[i].name == name) return attributes[i];
  }
  throw std::logic_error(absl::StrCat(def->name, " has no attribute ", name));
}

void gt_node::UpdateViews() {
  attribute_views.resize(attributes.size());
  for (size_t i = 0; i < attributes.size(); ++i) {
    attribute_views[i] = geartrain::ViewAttribute(def->attrs[i].name, attributes[i]);
  }
}

GraphRef gt_graph::Create(geartrain::GraphSettings settings) {
  return GraphRef::Adopt(
      new gt_graph(std::make_shared<geartrain::SourceTable>(), std::move(settings), /*depth=*/0));
}

gt_graph::~gt_graph() {
  if (first_ == nullptr) return;
  const geartrain::ForkBarrier barrier;  // Freeing a model takes the lock of the nodes' pool.
  while (first_ != nullptr) delete std::exchange(first_, first_->next);
}

GraphRef gt_graph::CreateBody() const {
  return GraphRef::Adopt(new gt_graph(sources_, settings_, depth_ + 1));
}

GraphRef gt_graph::Clone() const {
  GraphRef clone = GraphRef::Adopt(new gt_graph(sources_, settings_, depth_));
  clone->metadata_ = metadata_;
  absl::flat_hash_map<const gt_value*, gt_value*> copies;
  copies.reserve(size_);
  for (const gt_node& node : *this) {
    auto copy = std::make_unique<gt_node>();
    copy->def = node.def;
    copy->attributes = node.attributes;
    copy->source = node.source;
    for (const gt_value* operand : node.operands) copy->operands.push_back(copies.at(operand));
    geartrain::Types types;
    for (const gt_value* result : node.results) types.push_back(result->type);
    const gt_node* inserted = clone->Insert(std::move(copy), std::move(types), nullptr);
    for (size_t i = 0; i < node.results.size(); ++i) copies[node.results[i]] = inserted->results[i];
  }
  return clone;
}

const char* gt_graph::MetadataValue(std::string_view key) const {
  const auto found = metadata_.find(key);
  return found != metadata_.end() ? found->second.c_str() : "";
}

void gt_graph::Link(gt_node* node, gt_node* before) {
  node->next = before;
  node->previous = std::exchange(before != nullptr ? before->previous : last_, node);
  (node->previous != nullptr ? node->previous->next : first_) = node;
}

void gt_graph::Unlink(const gt_node* node) {
  (node->previous != nullptr ? node->previous->next : first_) = node->next;
  (node->next != nullptr ? node->next->previous : last_) = node->previous;
}

gt_node* gt_graph::Insert(std::unique_ptr<gt_node> node, geartrain::Types results,
                          gt_node* before) {
  node->result_storage.reserve(results.size());
  for (geartrain::Type& type : results) {
    node->results.push_back(
        &node->result_storage.emplace_back(gt_value{std::move(type), node.get()}));
  }
  node->UpdateViews();
  AdoptBodiesAndTraits(*node);
  node->use_slots.resize(node->operands.size());

  gt_node* added = node.release();
  added->graph = this;
  Link(added, before);
  for (size_t i = 0; i < added->operands.size(); ++i) geartrain::AddUse(added, i);
  ++size_;
  ++revision_;
  return added;
}

absl::Status gt_graph::Erase(gt_node* node) {
  GT_RETURN_IF_ERROR(CheckEditable());
  for (const gt_value* result : node->results) {
    GT_REQUIRE(result->uses.empty(), "cannot erase ", node->Describe(), ", which ",
               result->uses[0].node->def->name, " still uses");
  }
  for (size_t i = 0; i < node->operands.size(); ++i) geartrain::RemoveUse(node, i);
  Unlink(node);
  delete node;
  --size_;
  ++revision_;
  return absl::OkStatus();
}

absl::Status gt_graph::Move(gt_node* node, gt_node* before) {
  GT_RETURN_IF_ERROR(CheckEditable());
  GT_REQUIRE(before == nullptr || before->graph == this, "cannot move ", node->Describe(),
             " into another graph");
  if (before == node) return absl::OkStatus();
  Unlink(node);
  Link(node, before);
  ++revision_;
  return absl::OkStatus();
}

void gt_graph::AdoptBodiesAndTraits(gt_node& node) {
  for (gt_graph* body : node.bodies()) {
    // Other threads may be reading a body that is frozen already.
    if (!body->frozen_) body->frozen_ = true;
    height_ = std::max(height_, body->height_ + 1);
  }
  node.own_traits = geartrain::OwnTraits(node);
}

void gt_graph::ReplaceBody(gt_node& node, size_t attribute, GraphRef body) {
  node.attributes[attribute] = std::move(body);
  node.UpdateViews();
  AdoptBodiesAndTraits(node);
  ++revision_;
}

absl::Status gt_graph::SetOperand(gt_node* node, size_t index, gt_value* operand) {
  GT_REQUIRE(index < node->operands.size(), node->Describe(), " has no operand ", index);
  GT_RETURN_IF_ERROR(CheckReplacement(*node->operands[index], operand));
  geartrain::RemoveUse(node, index);
  node->operands[index] = operand;
  geartrain::AddUse(node, index);
  ++revision_;
  return absl::OkStatus();
}

absl::Status gt_graph::ReplaceUses(gt_value* value, gt_value* replacement) {
  GT_RETURN_IF_ERROR(CheckReplacement(*value, replacement));
  if (value == replacement) return absl::OkStatus();
  for (const geartrain::Use& use : value->uses) {
    use.node->operands[use.operand] = replacement;
    geartrain::AddUse(use.node, use.operand);
  }
  value->uses.clear();
  ++revision_;
  return absl::OkStatus();
}

absl::Status gt_graph::CheckEditable() const {
  GT_REQUIRE(!frozen_, "a body cannot change once a node has it");
  return absl::OkStatus();
}

absl::Status gt_graph::CheckRoom() const {
  if (size_ < settings_.max_nodes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the graph has more than ", settings_.max_nodes,
                                                   " nodes; raise max_nodes in the configuration"));
}

absl::Status gt_graph::CheckReplacement(const gt_value& value, const gt_value* replacement) const {
  GT_RETURN_IF_ERROR(CheckEditable());
  GT_REQUIRE(replacement != nullptr && replacement->node->graph == this, "the replacement for ",
             value.node->Describe(), " is null or in another graph");
  GT_REQUIRE(MayEqual(value.type, replacement->type), "cannot replace the result of ",
             value.node->Describe(), " with ", replacement->type.text());
  return absl::OkStatus();
}
