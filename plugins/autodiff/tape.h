// Reverse-mode differentiation: walks nodes backwards, and sums the gradient of each value.
//
// A value is *wanted* if it depends on a trainable weight. The Tape holds the gradient that has
// reached each such value so far. For each node it calls the op's Rule, which sees the node as a
// Step and gives each wanted operand its share. Gradients are ordinary IR, appended to the graph.
#ifndef PLUGINS_AUTODIFF_TAPE_H_
#define PLUGINS_AUTODIFF_TAPE_H_

#include <cstddef>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "geartrain/kit/tensor.h"

namespace geartrain::autodiff {

using sdk::Node;
using sdk::Value;

// A value's gradient so far. Where a slice or gather reads little of it, that share stays small
// until the sum is needed, and is then added in place.
struct Sum {
  struct Part {
    Node reader;
    Tensor gradient;
  };

  Tensor dense;
  std::vector<Part> parts;
};

// Appends to the graph. Whatever cannot be differentiated is a Refusal that names the node.
class Tape {
 public:
  explicit Tape(sdk::Graph graph) : emitter_(graph) {}
  // For a body within the graph of `outer`.
  Tape(sdk::Graph body, const Tape& outer) : emitter_(body), depth_(outer.depth_) {}

  Emitter& emitter() { return emitter_; }
  Tensor Wrap(Value value) { return {value, &emitter_}; }
  // Makes the nodes that follow count as the gradient of this one.
  void BuildFor(Node node);

  // Sends gradients, which have been given to results of these nodes, to the trainable states.
  void Sweep(const std::vector<Node>& nodes, const Tensors& results, const Tensors& gradients);

  // For an input of a body, whose operand is wanted.
  void Want(Value value) { wanted_.insert(value); }
  // Whether the value depends on a trainable state.
  bool Wants(Value value) const { return wanted_.contains(value); }
  // Null if no gradient has reached the value.
  Sum* Find(Value value);
  // The gradient may be that of a broadcast of the value.
  void Add(Value value, Tensor gradient);
  void Add(Value value, Sum::Part part) { sums_[value].parts.push_back(part); }
  // All of the value's gradient, which is zero if there is none.
  Tensor Total(Value value);

 private:
  void Visit(Node node);

  Emitter emitter_;
  int depth_ = 0;  // Of sweeps within sweeps.
  absl::flat_hash_set<Value> wanted_;
  absl::flat_hash_map<Value, Sum> sums_;
};

// One node, as its rule sees it.
class Step {
 public:
  Step(Tape& tape, Node node) : tape_(tape), node_(node) {}

  Tape& tape() const { return tape_; }
  Emitter& emitter() const { return tape_.emitter(); }
  Node node() const { return node_; }
  Tensor x(size_t operand = 0) const { return tape_.Wrap(node_.operand(operand)); }
  Tensor y(size_t result = 0) const { return tape_.Wrap(node_.result(result)); }
  Tensor gradient(size_t result = 0) const { return tape_.Total(node_.result(result)); }
  bool Wants(size_t operand) const { return tape_.Wants(node_.operand(operand)); }
  // The operands from `first` on.
  Tensors Operands(size_t first = 0) const;

  // Builds an operand's gradient, if it is wanted.
  void Give(size_t operand, absl::FunctionRef<Tensor()> build) const;
  // Differentiates other nodes that compute the same results from the operands.
  void Through(absl::FunctionRef<Tensors()> build) const;
  // The same for nodes that are built already. A null `end` is the end of the graph.
  void ThroughNodesBetween(Node start, Node end, const Tensors& results) const;

 private:
  Tape& tape_;
  Node node_;
};

inline Tensor ZerosLike(Tensor x) { return x.Real(0).Broadcast(x.shape()); }

// Sums over the axes along which the value was broadcast.
Tensor ReduceToShapeOf(Value value, Tensor gradient);

// The attributes that a gather and a scatter share, or a slice and an update_slice.
Attrs PlaceAttrs(Node node);

}  // namespace geartrain::autodiff

#endif  // PLUGINS_AUTODIFF_TAPE_H_
