// The graph that a model is, from import until it becomes a plan.
//
// A graph is a list of nodes, in which each definition comes before its uses. A node applies an op
// to operands and gives results; both are values, which have a type and never change. What is fixed
// when the node is made, such as an axis, is an attribute. An attribute that is itself a graph is a
// body. These are the types behind the plugin ABI's handles, and docs/ir.md defines the ops.
#ifndef CORE_IR_GRAPH_H_
#define CORE_IR_GRAPH_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "core/base/ref.h"
#include "core/ir/buffer.h"
#include "core/ir/op_def.h"
#include "core/ir/source.h"
#include "core/ir/type.h"

namespace geartrain {

using Graph = gt_graph;
using Node = gt_node;
using Value = gt_value;
using GraphRef = Ref<Graph>;

// The alternatives are in the order of gt_attr_kind.
using Attribute = std::variant<Shape, double, std::string, BufferRef, GraphRef>;

// A view that borrows from `attribute`.
gt_attr ViewAttribute(const char* name, const Attribute& attribute);

// What a graph shares with its bodies and clones.
struct GraphSettings {
  size_t max_nodes = SIZE_MAX;
  std::shared_ptr<const OpLibrary> plugin_ops;
};

struct Use {
  Node* node;
  size_t operand;
};

// Walks a graph's nodes in order.
class NodeIterator {
 public:
  explicit NodeIterator(Node* node) : node_(node) {}
  Node& operator*() const { return *node_; }
  NodeIterator& operator++();
  friend bool operator==(NodeIterator, NodeIterator) = default;

 private:
  Node* node_;
};

}  // namespace geartrain

struct gt_value {
  geartrain::Type type;
  gt_node* node = nullptr;
  absl::InlinedVector<geartrain::Use, 2> uses;
};

// Only its graph changes a node that has been inserted.
struct gt_node {
  const geartrain::OpDef* def = nullptr;
  absl::InlinedVector<gt_value*, 2> operands;
  std::vector<geartrain::Attribute> attributes;  // In the order of `def`.
  const gt_source* source = nullptr;

  // Set by Graph::Insert.
  uint32_t own_traits = 0;  // Besides those of all the op's nodes.
  gt_graph* graph = nullptr;
  gt_node* previous = nullptr;
  gt_node* next = nullptr;
  absl::InlinedVector<gt_value*, 2> results;
  absl::InlinedVector<gt_value, 1> result_storage;
  std::vector<gt_attr> attribute_views;
  // Where each operand's use list has this node, so that a use goes in constant time.
  absl::InlinedVector<size_t, 2> use_slots;

  static void* operator new(size_t bytes);
  static void operator delete(void* node);

  geartrain::OpRole role() const { return def->role; }
  uint32_t traits() const { return def->traits | own_traits; }
  bool Has(uint32_t trait) const { return (traits() & trait) != 0; }
  geartrain::OperandTraits operand_traits(size_t index) const;
  const geartrain::Type& operand_type(size_t index) const { return operands[index]->type; }
  const geartrain::Type& result_type(size_t index = 0) const { return results[index]->type; }
  // Whether every size in the operands, results and attributes is an integer.
  bool fixed() const;
  // Makes attribute_views show the attributes.
  void UpdateViews();
  // The op, its types and its source, for messages.
  std::string Describe() const;

  // The op has an attribute of this name and type.
  const geartrain::Attribute& Get(std::string_view name) const;
  const geartrain::Shape& Ints(std::string_view name) const { return std::get<0>(Get(name)); }
  int64_t Int(std::string_view name) const { return Ints(name)[0]; }
  const std::string& String(std::string_view name) const {
    return std::get<std::string>(Get(name));
  }
  gt_buffer& data() const { return *std::get<geartrain::BufferRef>(Get("data")); }
  gt_graph& body() const { return *std::get<geartrain::GraphRef>(Get("body")); }
  // In the order of the attributes.
  absl::InlinedVector<gt_graph*, 2> bodies() const;
};

// A list of nodes. Every edit takes constant time for each use that it touches.
struct gt_graph : geartrain::RefCounted<gt_graph> {
 public:
  using Metadata = std::map<std::string, std::string, std::less<>>;

  // How deep bodies may nest, which bounds every recursion over them.
  static constexpr int kMaxDepth = 32;

  static geartrain::GraphRef Create(geartrain::GraphSettings settings = {});
  ~gt_graph();

  geartrain::GraphRef CreateBody() const;
  // Shares buffers, bodies and sources with this graph.
  geartrain::GraphRef Clone() const;

  gt_node* first_node() const { return first_; }
  geartrain::NodeIterator begin() const { return geartrain::NodeIterator(first_); }
  static geartrain::NodeIterator end() { return geartrain::NodeIterator(nullptr); }
  size_t size() const { return size_; }
  // Grows with every edit.
  uint64_t revision() const { return revision_; }

  const geartrain::GraphSettings& settings() const { return settings_; }
  // How many graphs were around it when it was made, and how many levels of bodies it has held.
  int depth() const { return depth_; }
  int height() const { return height_; }
  bool is_body() const { return depth_ > 0; }
  // A body is frozen once a node has it.
  bool frozen() const { return frozen_; }

  const std::shared_ptr<geartrain::SourceTable>& sources() const { return sources_; }
  Metadata& metadata() { return metadata_; }
  const Metadata& metadata() const { return metadata_; }
  const char* MetadataValue(std::string_view key) const;

  // Inserts ahead of `before`, or at the end, and checks nothing: see CreateNode.
  gt_node* Insert(std::unique_ptr<gt_node> node, geartrain::Types results, gt_node* before);
  absl::Status Erase(gt_node* node);
  absl::Status Move(gt_node* node, gt_node* before);
  // Checks nothing, and freezes the body.
  void ReplaceBody(gt_node& node, size_t attribute, geartrain::GraphRef body);
  absl::Status SetOperand(gt_node* node, size_t index, gt_value* operand);
  absl::Status ReplaceUses(gt_value* value, gt_value* replacement);
  absl::Status CheckEditable() const;
  // Fails if one more node would be too many.
  absl::Status CheckRoom() const;

 private:
  gt_graph(std::shared_ptr<geartrain::SourceTable> sources, geartrain::GraphSettings settings,
           int depth)
      : sources_(std::move(sources)), settings_(std::move(settings)), depth_(depth) {}

  void AdoptBodiesAndTraits(gt_node& node);
  void Link(gt_node* node, gt_node* before);
  void Unlink(const gt_node* node);

  absl::Status CheckReplacement(const gt_value& value, const gt_value* replacement) const;

  std::shared_ptr<geartrain::SourceTable> sources_;
  Metadata metadata_;
  gt_node* first_ = nullptr;
  gt_node* last_ = nullptr;
  size_t size_ = 0;
  uint64_t revision_ = 0;
  geartrain::GraphSettings settings_;
  int depth_;
  int height_ = 0;
  bool frozen_ = false;
};

namespace geartrain {

inline NodeIterator& NodeIterator::operator++() {
  node_ = node_->next;
  return *this;
}

// The name of the `input` node that has this place among the inputs.
std::string InputName(const Node& input, size_t index);

// Each symbol that the graph or its bodies mention, in order of appearance.
std::vector<Dim> SymbolsOf(const Graph& graph);

// Each buffer of the graph and its bodies, once.
std::vector<BufferRef> BuffersOf(const Graph& graph);

// A dtype of the node or its bodies that has no bit in `known`, or else 0.
gt_dtype FindUnknownDtype(const Node& node, uint64_t known);

}  // namespace geartrain

#endif  // CORE_IR_GRAPH_H_
