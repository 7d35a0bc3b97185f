#include "core/compile/size_slots.h"

#include <algorithm>
#include <string>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "core/ops/ops.h"

namespace geartrain {
namespace {

// Bytes that are equal for nodes that are alike.
class Likeness {
 public:
  explicit Likeness(const Node& node) {
    for (const Value* operand : node.operands) {
      Append(operand->node->role() == OpRole::kConstant);
      AppendType(operand->type);
    }
    AppendNode(node);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  template <typename Number>
  void Append(Number number) {
    bytes_.append(reinterpret_cast<const char*>(&number), sizeof(number));
  }

  void AppendShape(const Shape& shape) {
    Append(shape.size());
    for (const gt_dim size : shape) Append(size);
  }

  void AppendType(const Type& type) {
    Append(type.dtype);
    AppendShape(type.shape);
  }

  void AppendNode(const Node& node) {
    Append(reinterpret_cast<uintptr_t>(node.def));
    Append(node.operands.size());
    for (const Value* result : node.results) AppendType(result->type);
    // An input's or a weight's attributes hold its type, its name and its bytes.
    if (node.role() == OpRole::kInput || node.Has(GT_TRAIT_STORED)) return;
    for (const Attribute& attribute : node.attributes) {
      if (const auto* sizes = std::get_if<Shape>(&attribute)) AppendShape(*sizes);
      if (const auto* real = std::get_if<double>(&attribute)) Append(*real);
      if (const auto* text = std::get_if<std::string>(&attribute)) {
        Append(text->size());
        bytes_ += *text;
      }
      if (const auto* body = std::get_if<GraphRef>(&attribute)) AppendBody(**body);
    }
  }

  void AppendBody(const Graph& body) {
    absl::flat_hash_map<const Value*, size_t> numbers;
    Append(body.size());
    for (const Node& node : body) {
      AppendNode(node);
      for (const Value* operand : node.operands) Append(numbers.at(operand));
      for (const Value* result : node.results) numbers.emplace(result, numbers.size());
    }
  }

  std::string bytes_;
};

void AddToGroups(Graph& graph, absl::flat_hash_map<std::string, size_t>& places,
                 std::vector<std::vector<Node*>>& groups) {
  for (Node& node : graph) {
    const auto [entry, is_new] = places.try_emplace(Likeness(node).bytes(), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(&node);
    if (!node.Has(GT_TRAIT_CONTROL_FLOW)) continue;
    for (Graph* body : node.bodies()) AddToGroups(*body, places, groups);
  }
}

}  // namespace

void SizeSlots::Add(Shape& shape) {
  for (gt_dim& size : shape) {
    if (Dim(size).fixed()) continue;
    const size_t index = std::ranges::find(sizes_, Dim(size)) - sizes_.begin();
    if (index == sizes_.size()) sizes_.emplace_back(size);
    slots_.push_back({&size, index});
  }
}

void SizeSlots::AddWithoutOperands(Node& node) {
  for (Value* result : node.results) Add(result->type.shape);
  for (Attribute& attribute : node.attributes) {
    if (auto* sizes = std::get_if<Shape>(&attribute)) Add(*sizes);
  }
  for (const Graph* body : node.bodies()) {
    for (Node& inner : *body) AddWithoutOperands(inner);
  }
}

void SizeSlots::Add(Node& node) {
  for (Value* operand : node.operands) Add(operand->type.shape);
  AddWithoutOperands(node);
}

bool SizeSlots::Fill(const Bindings& bindings) const {
  absl::InlinedVector<gt_dim, 32> values;
  for (const Dim size : sizes_) {
    const Dim value = size.Substitute(bindings);
    if (!value.fixed()) return false;
    values.push_back(value.raw());
  }
  for (const Slot& slot : slots_) *slot.place = values[slot.size];
  return true;
}

void SizeSlots::Restore() const {
  for (const Slot& slot : slots_) *slot.place = sizes_[slot.size].raw();
}

bool ObeysShapeRules(const Node& node) {
  // The rules trust the types of the operands.
  for (const Value* operand : node.operands) {
    if (!CheckType(operand->type).ok()) return false;
  }
  for (const Graph* body : node.bodies()) {
    for (const Node& inner : *body) {
      if (!ObeysShapeRules(inner)) return false;
    }
  }
  const absl::StatusOr<Types> types = InferTypes(node);
  return types.ok() && std::ranges::equal(*types, node.results, {}, {}, &Value::type);
}

std::vector<std::vector<Node*>> GroupAlikeNodes(Graph& graph) {
  absl::flat_hash_map<std::string, size_t> places;
  std::vector<std::vector<Node*>> groups;
  AddToGroups(graph, places, groups);
  return groups;
}

}  // namespace geartrain
