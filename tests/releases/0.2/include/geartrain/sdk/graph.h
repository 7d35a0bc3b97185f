// Handles to the host's graph. They are as cheap as pointers, and null by default.
#ifndef GEARTRAIN_SDK_GRAPH_H_
#define GEARTRAIN_SDK_GRAPH_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "geartrain/sdk/dim.h"
#include "geartrain/sdk/dtype.h"
#include "geartrain/sdk/status.h"

namespace geartrain::sdk {

// A counted reference to a constant's bytes.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer& other) : Buffer(Share(other.raw_)) {}
  Buffer(Buffer&& other) noexcept : raw_(std::exchange(other.raw_, nullptr)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(raw_, other.raw_);
    return *this;
  }
  ~Buffer() {
    if (raw_ != nullptr) Host().buffer_release(raw_);
  }

  static Buffer Adopt(gt_buffer* raw) {
    Buffer buffer;
    buffer.raw_ = raw;
    return buffer;
  }
  static Buffer Share(gt_buffer* raw) {
    if (raw != nullptr) Host().buffer_retain(raw);
    return Adopt(raw);
  }
  static Status Create(size_t bytes, Buffer* buffer, void** data) {
    gt_buffer* raw = nullptr;
    Status status = Status::Adopt(Host().buffer_create(bytes, &raw, data));
    *buffer = Adopt(raw);
    return status;
  }

  explicit operator bool() const { return raw_ != nullptr; }
  gt_buffer* raw() const { return raw_; }
  size_t size() const { return Host().buffer_size(raw_); }
  // Valid until the current callback returns. Reading a packed weight rebuilds it, which is slow.
  const void* data() const {
    const void* bytes = Host().buffer_data(raw_);
    if (bytes == nullptr) throw std::bad_alloc();
    return bytes;
  }
  Status Read(size_t offset, size_t bytes, void* to) const {
    return Status::Adopt(Host().buffer_read(raw_, offset, bytes, to));
  }

 private:
  gt_buffer* raw_ = nullptr;
};

// Where a node came from. docs/ir.md lists the keys.
class Source {
 public:
  Source() = default;
  explicit Source(const gt_source* raw) : raw_(raw) {}

  const gt_source* raw() const { return raw_; }
  std::string_view Get(const char* key) const { return Host().source_get(raw_, key); }

 private:
  const gt_source* raw_ = nullptr;
};

class Node;
class Graph;

// A null value, which a failed Builder returns, looks like a float32 scalar whose every dim() is 1.
class Value {
 public:
  Value() = default;
  explicit Value(gt_value* raw) : raw_(raw) {}

  explicit operator bool() const { return raw_ != nullptr; }
  gt_value* raw() const { return raw_; }
  friend bool operator==(Value a, Value b) { return a.raw_ == b.raw_; }
  friend bool operator!=(Value a, Value b) { return a.raw_ != b.raw_; }

  gt_dtype dtype() const { return Type().dtype; }
  int64_t rank() const { return Type().rank; }
  // A negative axis counts from the end. An axis that is not there has size 1, as in broadcasting.
  Dim dim(int64_t axis) const {
    const gt_type type = Type();
    if (axis < 0) axis += type.rank;
    return axis >= 0 && axis < type.rank ? type.shape[axis] : 1;
  }
  Shape shape() const {
    const gt_type type = Type();
    return {type.shape, type.shape + type.rank};
  }
  bool fixed() const {
    const gt_type type = Type();
    return std::all_of(type.shape, type.shape + type.rank, [](Dim size) { return size.fixed(); });
  }
  // These two are for fixed() values.
  Ints sizes() const {
    const gt_type type = Type();
    return {type.shape, type.shape + type.rank};
  }
  int64_t element_count() const {
    const gt_type type = Type();
    uint64_t count = 1;  // Unsigned, because sizes ahead of a zero may overflow.
    for (int32_t axis = 0; axis < type.rank; ++axis) count *= type.shape[axis];
    return static_cast<int64_t>(count);
  }

  Node node() const;
  size_t use_count() const { return Host().value_use_count(raw_); }
  std::vector<Node> users() const;
  Status ReplaceUsesWith(Value replacement) const {
    return Status::Adopt(Host().value_replace_uses(raw_, replacement.raw_));
  }

 private:
  gt_type Type() const {
    return raw_ != nullptr ? Host().value_type(raw_) : gt_type{GT_F32, 0, nullptr};
  }

  gt_value* raw_ = nullptr;
};

// Asking for an operand or attribute that the op lacks is a bug, and throws std::out_of_range.
class Node {
 public:
  Node() = default;
  explicit Node(gt_node* raw) : raw_(raw) {}

  explicit operator bool() const { return raw_ != nullptr; }
  gt_node* raw() const { return raw_; }
  friend bool operator==(Node a, Node b) { return a.raw_ == b.raw_; }
  friend bool operator!=(Node a, Node b) { return a.raw_ != b.raw_; }

  std::string_view op() const { return Host().node_op(raw_); }
  bool Is(std::string_view name) const { return raw_ != nullptr && op() == name; }
  bool Has(uint32_t trait) const { return (Host().node_traits(raw_) & trait) != 0; }
  // Takes GT_OPERAND_ flags.
  bool OperandHas(size_t operand, uint32_t trait) const {
    return (Host().node_operand_traits(raw_, operand) & trait) != 0;
  }
  // See node_neutral_padding in plugin_abi.h.
  std::optional<double> NeutralPadding(size_t operand) const {
    double padding = 0;
    if (Host().node_neutral_padding(raw_, operand, &padding) == 0) return std::nullopt;
    return padding;
  }
  Source source() const { return Source(Host().node_source(raw_)); }
  // The op and its source, for messages.
  bool is_in_body() const { return Host().node_is_in_body(raw_) != 0; }
  std::string Describe() const {
    std::string places;
    for (const auto& [key, label] :
         {std::pair("name", "node "), {"module", "module "}, {"line", ""}}) {
      const std::string entry(source().Get(key));
      if (!entry.empty()) places += (places.empty() ? " (" : ", ") + (label + entry);
    }
    return std::string(op()) + places + (places.empty() ? "" : ")");
  }
  std::string index_map() const { return Host().node_index_map(raw_); }
  Node next() const { return Node(Host().node_next(raw_)); }

  size_t operand_count() const { return Count(Host().node_operands); }
  size_t result_count() const { return Count(Host().node_results); }
  Value operand(size_t index) const { return At(Host().node_operands, index); }
  Value result(size_t index = 0) const { return At(Host().node_results, index); }
  std::vector<Value> operands() const { return All(Host().node_operands); }
  std::vector<Value> results() const { return All(Host().node_results); }

  std::vector<gt_attr> attrs() const {
    size_t count = 0;
    const gt_attr* first = Host().node_attrs(raw_, &count);
    return {first, first + count};
  }
  Ints GetInts(std::string_view name) const {
    const gt_attr& attr = Find(name, GT_ATTR_INTS);
    const auto* first = static_cast<const int64_t*>(attr.data);
    return {first, first + attr.count};
  }
  Shape GetDims(std::string_view name) const { return ToShape(GetInts(name)); }
  int64_t GetInt(std::string_view name) const { return GetInts(name).at(0); }
  bool GetFlag(std::string_view name) const { return GetInt(name) != 0; }
  double GetFloat(std::string_view name) const {
    return *static_cast<const double*>(Find(name, GT_ATTR_FLOAT).data);
  }
  std::string_view GetString(std::string_view name) const {
    const gt_attr& attr = Find(name, GT_ATTR_STRING);
    return {static_cast<const char*>(attr.data), attr.count};
  }
  Buffer GetBuffer(std::string_view name) const {
    return Buffer::Share(Handle<gt_buffer>(Find(name, GT_ATTR_BUFFER)));
  }
  Graph GetGraph(std::string_view name) const;
  // Each graph among the attributes, with its name.
  std::vector<std::pair<const char*, Graph>> bodies() const;

  Status SetOperand(size_t index, Value value) const {
    return Status::Adopt(Host().node_set_operand(raw_, index, value.raw()));
  }
  // To the end if `before` is null.
  Status MoveBefore(Node before) const {
    return Status::Adopt(Host().node_move(raw_, before.raw_));
  }
  Status Erase() const { return Status::Adopt(Host().node_erase(raw_)); }

 private:
  using ValueList = gt_value* const* (*)(const gt_node*, size_t*);

  size_t Count(ValueList list) const {
    size_t count = 0;
    list(raw_, &count);
    return count;
  }
  Value At(ValueList list, size_t index) const {
    size_t count = 0;
    gt_value* const* values = list(raw_, &count);
    if (index >= count) {
      throw std::out_of_range(std::string(op()) + " has no value " + std::to_string(index));
    }
    return Value(values[index]);
  }
  std::vector<Value> All(ValueList list) const {
    size_t count = 0;
    gt_value* const* values = list(raw_, &count);
    return {values, values + count};
  }
  const gt_attr& Find(std::string_view name, gt_attr_kind kind) const {
    size_t count = 0;
    const gt_attr* all = Host().node_attrs(raw_, &count);
    for (size_t i = 0; i < count; ++i) {
      if (all[i].kind == kind && all[i].name == name) return all[i];
    }
    throw std::out_of_range(std::string(op()) + " has no such attribute: " + std::string(name));
  }
  template <typename T>
  static T* Handle(const gt_attr& attr) {
    return static_cast<T*>(const_cast<void*>(attr.data));
  }

  gt_node* raw_ = nullptr;
};

class Graph {
 public:
  explicit Graph(gt_graph* raw) : raw_(raw) {}

  gt_graph* raw() const { return raw_; }
  Node first_node() const { return Node(Host().graph_first_node(raw_)); }
  // A snapshot in graph order, so the graph may change while it is walked.
  std::vector<Node> nodes() const {
    std::vector<Node> all;
    for (Node node = first_node(); node; node = node.next()) all.push_back(node);
    return all;
  }

  std::string_view metadata(const char* key) const { return Host().graph_metadata(raw_, key); }
  void SetMetadata(const char* key, const std::string& value) const {
    Host().graph_set_metadata(raw_, key, value.c_str());
  }

  Source CreateSource(const std::vector<std::pair<const char*, std::string>>& entries) const {
    std::vector<const char*> keys;
    std::vector<const char*> values;
    for (const auto& [key, value] : entries) {
      keys.push_back(key);
      values.push_back(value.c_str());
    }
    return Source(Host().source_create(raw_, keys.data(), values.data(), keys.size()));
  }

  // Erases every node that nothing depends on.
  Status EraseDeadNodes() const {
    const std::vector<Node> all = nodes();
    for (auto node = all.rbegin(); node != all.rend(); ++node) {
      const std::vector<Value> results = node->results();
      const bool used = std::any_of(results.begin(), results.end(),
                                    [](Value result) { return result.use_count() > 0; });
      if (used || node->Has(GT_TRAIT_PINNED)) continue;
      if (Status status = node->Erase(); !status.ok()) return status;
    }
    return {};
  }

 private:
  gt_graph* raw_;
};

// A new graph, to be given to a node as its body.
class Body : public Graph {
 public:
  explicit Body(Graph parent) : Graph(Host().graph_create(parent.raw())) {}
  // A copy of a node's body, which cannot itself be changed.
  static Body CopyOf(Graph body) { return Body(Host().graph_clone(body.raw())); }
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;
  ~Body() { Host().graph_release(raw()); }

 private:
  explicit Body(gt_graph* raw) : Graph(raw) {
    if (raw == nullptr) throw std::bad_alloc();
  }
};

inline Node Value::node() const { return raw_ != nullptr ? Node(Host().value_node(raw_)) : Node(); }

inline std::vector<Node> Value::users() const {
  std::vector<Node> all(use_count());
  for (size_t i = 0; i < all.size(); ++i) all[i] = Node(Host().value_user(raw_, i));
  return all;
}

inline Graph Node::GetGraph(std::string_view name) const {
  return Graph(Handle<gt_graph>(Find(name, GT_ATTR_GRAPH)));
}

inline std::vector<std::pair<const char*, Graph>> Node::bodies() const {
  std::vector<std::pair<const char*, Graph>> all;
  if (!Has(GT_TRAIT_BODIES)) return all;
  for (const gt_attr& attr : attrs()) {
    if (attr.kind == GT_ATTR_GRAPH) all.emplace_back(attr.name, Graph(Handle<gt_graph>(attr)));
  }
  return all;
}

}  // namespace geartrain::sdk

// These hash addresses: never let a table's order decide a result.
template <>
struct std::hash<geartrain::sdk::Value> {
  size_t operator()(geartrain::sdk::Value value) const { return hash<void*>()(value.raw()); }
};
template <>
struct std::hash<geartrain::sdk::Node> {
  size_t operator()(geartrain::sdk::Node node) const { return hash<void*>()(node.raw()); }
};

#endif  // GEARTRAIN_SDK_GRAPH_H_
