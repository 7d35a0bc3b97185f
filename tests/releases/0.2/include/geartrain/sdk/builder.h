// Adds nodes to a graph.
#ifndef GEARTRAIN_SDK_BUILDER_H_
#define GEARTRAIN_SDK_BUILDER_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "geartrain/sdk/dim.h"
#include "geartrain/sdk/graph.h"
#include "geartrain/sdk/status.h"

namespace geartrain::sdk {

// A named attribute, as in {"axis", 1} or {"shape", x.shape()}. The name is not copied.
class Attr {
 public:
  template <typename T, std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>, int> = 0>
  Attr(const char* name, T number) : Attr(name, Ints{static_cast<int64_t>(number)}) {}
  Attr(const char* name, Dim size) : Attr(name, Ints{size.raw()}) {}
  Attr(const char* name, Ints ints) : name_(name), kind_(GT_ATTR_INTS), ints_(std::move(ints)) {}
  Attr(const char* name, const Shape& dims) : name_(name), kind_(GT_ATTR_INTS) {
    for (const Dim size : dims) ints_.push_back(size.raw());
  }
  Attr(const char* name, double real) : name_(name), kind_(GT_ATTR_FLOAT), real_(real) {}
  Attr(const char* name, std::string_view text) : name_(name), kind_(GT_ATTR_STRING), text_(text) {}
  Attr(const char* name, const Buffer& buffer)
      : name_(name), kind_(GT_ATTR_BUFFER), handle_(buffer.raw()) {}
  Attr(const char* name, Graph body) : name_(name), kind_(GT_ATTR_GRAPH), handle_(body.raw()) {}

  // For an op's definition: an attribute of this one's kind that has no default.
  Attr Required() const {
    Attr copy = *this;
    copy.required_ = true;
    return copy;
  }

  gt_attr raw() const {
    if (required_) return {name_, kind_, ints_.size(), nullptr};
    switch (kind_) {
      case GT_ATTR_INTS:
        // Null would mean that there is no value, where this is an empty list.
        return {name_, kind_, ints_.size(),
                ints_.empty() ? static_cast<const void*>(this) : ints_.data()};
      case GT_ATTR_FLOAT:
        return {name_, kind_, 1, &real_};
      case GT_ATTR_STRING:
        return {name_, kind_, text_.size(), text_.c_str()};
      default:
        return {name_, kind_, 1, handle_};
    }
  }

 private:
  const char* name_;
  gt_attr_kind kind_;
  Ints ints_;
  double real_ = 0;
  std::string text_;
  const void* handle_ = nullptr;
  bool required_ = false;
};

// The first failure sticks: from then on every call returns a null handle and changes nothing, so a
// whole expression can be built before status() is checked once.
class Builder {
 public:
  // Appends to the graph.
  explicit Builder(Graph graph) : graph_(graph) {}
  // Inserts ahead of `node`, and gives new nodes its source.
  Builder(Graph graph, Node node) : graph_(graph), before_(node), source_(node.source()) {}

  Graph graph() const { return graph_; }
  const Status& status() const { return status_; }
  void set_source(Source source) { source_ = source; }
  void Fail(Status status) {
    if (status_.ok()) status_ = std::move(status);
  }

  Node Create(const char* op, const std::vector<Value>& operands,
              const std::vector<Attr>& attrs = {}) {
    return CreateRaw(op, operands, Merge({}, attrs));
  }
  // The op and attributes of `model`, with other operands and some attributes replaced.
  Node Clone(Node model, const std::vector<Value>& operands,
             const std::vector<Attr>& replaced = {}) {
    return CreateRaw(Host().node_op(model.raw()), operands, Merge(model.attrs(), replaced));
  }
  // Creates a node and gives its first result.
  Value Op(const char* op, const std::vector<Value>& operands,
           const std::vector<Attr>& attrs = {}) {
    return First(Create(op, operands, attrs));
  }
  static Value First(Node node) { return node ? node.result() : Value(); }

  Value Constant(gt_dtype dtype, const Shape& shape, const Buffer& data) {
    return Op("constant", {}, {{"dtype", dtype}, {"shape", shape}, {"data", data}});
  }
  // Copies `bytes` from `data`.
  Value Constant(gt_dtype dtype, const Shape& shape, const void* data, size_t bytes) {
    Buffer buffer;
    void* copy = nullptr;
    Fail(Buffer::Create(bytes, &buffer, &copy));
    if (status_.ok() && bytes > 0) std::memcpy(copy, data, bytes);
    return Constant(dtype, shape, buffer);
  }
  // The elements are row-major, and T is how the dtype is stored, as float is for GT_F32.
  template <typename T>
  Value Constant(gt_dtype dtype, const Shape& shape, const std::vector<T>& elements) {
    return Constant(dtype, shape, elements.data(), elements.size() * sizeof(T));
  }
  // A constant of rank 0, converted to `dtype`.
  template <typename T>
  Value Scalar(gt_dtype dtype, T number) {
    if (dtype == GT_F32) return Exactly(GT_F32, static_cast<float>(number));
    if constexpr (std::is_floating_point_v<T>) {
      return Convert(Exactly(GT_F64, static_cast<double>(number)), dtype);
    } else {
      return Convert(Exactly(GT_I64, static_cast<int64_t>(number)), dtype);
    }
  }

  // These add no node where there is nothing to do.
  Value Convert(Value x, gt_dtype dtype) {
    return x.dtype() == dtype ? x : Op("convert", {x}, {{"dtype", dtype}});
  }
  Value Reshape(Value x, const Shape& shape) {
    return x.shape() == shape ? x : Op("reshape", {x}, {{"shape", shape}});
  }
  Value Broadcast(Value x, const Shape& shape) {
    return x.shape() == shape ? x : Op("broadcast", {x}, {{"shape", shape}});
  }
  Value Transpose(Value x, const Ints& permutation) {
    bool identity = static_cast<int64_t>(permutation.size()) == x.rank();
    for (size_t i = 0; i < permutation.size(); ++i) {
      identity = identity && permutation[i] == static_cast<int64_t>(i);
    }
    return identity ? x : Op("transpose", {x}, {{"permutation", permutation}});
  }

  // Redirects the uses of `value` to `replacement`, and gives the builder's status.
  Status Replace(Value value, Value replacement) {
    if (status_.ok() && value != replacement) Fail(value.ReplaceUsesWith(replacement));
    return status_;
  }

 private:
  template <typename T>
  Value Exactly(gt_dtype dtype, T number) {
    return Constant(dtype, {}, &number, sizeof(number));
  }

  static std::vector<gt_attr> Merge(std::vector<gt_attr> all, const std::vector<Attr>& changes) {
    for (const Attr& change : changes) {
      const gt_attr attr = change.raw();
      auto slot = all.begin();
      while (slot != all.end() && std::strcmp(slot->name, attr.name) != 0) ++slot;
      if (slot == all.end()) {
        all.push_back(attr);
      } else {
        *slot = attr;
      }
    }
    return all;
  }

  Node CreateRaw(const char* op, const std::vector<Value>& operands,
                 const std::vector<gt_attr>& attrs) {
    if (!status_.ok()) return {};
    std::vector<gt_value*> raw_operands;
    raw_operands.reserve(operands.size());
    for (const Value operand : operands) raw_operands.push_back(operand.raw());
    gt_node* node = nullptr;
    Fail(Status::Adopt(Host().node_create(graph_.raw(), before_.raw(), op, raw_operands.data(),
                                          raw_operands.size(), attrs.data(), attrs.size(),
                                          source_.raw(), &node)));
    return Node(node);
  }

  Graph graph_;
  Node before_;
  Source source_;
  Status status_;
};

}  // namespace geartrain::sdk

#endif  // GEARTRAIN_SDK_BUILDER_H_
