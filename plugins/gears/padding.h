// The means to tell real elements from padding.
//
// In a geared graph every symbol stands for its padded size. The real elements of a value are the
// corner that its shape would have at the true sizes, and what lies outside may be anything at all.
#ifndef PLUGINS_GEARS_PADDING_H_
#define PLUGINS_GEARS_PADDING_H_

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "geartrain/sdk/builder.h"

namespace geartrain::gears {

using sdk::Builder;
using sdk::Dim;
using sdk::Ints;
using sdk::Node;
using sdk::Shape;
using sdk::Value;

class GearedSymbols {
 public:
  // The true values of symbols `from_data` are in the graph. Those of others come from the host.
  explicit GearedSymbols(std::vector<Dim> symbols, bool from_data = false)
      : symbols_(std::move(symbols)), from_data_(from_data) {}

  const std::vector<Dim>& symbols() const { return symbols_; }
  bool from_data() const { return from_data_; }
  bool In(Dim size) const;
  bool In(const Shape& sizes) const;
  // In its types, attributes or body.
  bool In(Node node) const;
  Ints AxesOf(Value x) const;

 private:
  std::vector<Dim> symbols_;
  bool from_data_;
};

// Builds ahead of one node after another, in graph order, so that what it keeps can be used again.
class Padding {
 public:
  Padding(sdk::Graph graph, GearedSymbols geared) : geared_(std::move(geared)), builder_(graph) {}

  const GearedSymbols& geared() const { return geared_; }
  Builder& builder() { return builder_; }
  void MoveTo(Node node) { builder_ = Builder(builder_.graph(), node); }

  Value Op(const char* op, const std::vector<Value>& operands,
           const std::vector<sdk::Attr>& attrs = {}) {
    return builder_.Op(op, operands, attrs);
  }
  Value Integer(int64_t number) { return builder_.Scalar(GT_I64, number); }
  void Define(Dim symbol, Value live) { live_[symbol.raw()] = live; }
  // A size as an int64, without and with its padding.
  Value Live(Dim size);
  Value Padded(Dim size);
  Value Iota(Dim size) { return Op("iota", {}, {{"size", size}}); }
  // A vector, laid along one axis of a tensor of this rank.
  Value Along(Value vector, int64_t axis, int64_t rank);
  // Picks places along an axis. Those outside it, which only padding asks for, take its nearest.
  Value Take(Value x, int64_t axis, Value places);

  // True where the place is real on each of these axes of `shape`. Null if none of them is geared.
  Value Real(const Shape& shape, const Ints& axes);
  // x, with `fill` in the padding of these axes.
  Value Mask(Value x, const Ints& axes, Value fill);
  Value Mask(Value x, const Ints& axes, double fill);
  // Gives the node an operand that is masked.
  void MaskOperand(Node node, size_t index, const Ints& axes, double fill);
  // The same, with the padding that the op says is neutral.
  void Neutralize(Node node, size_t index, const Ints& axes);
  void SetOperand(Node node, size_t index, Value operand);

 private:
  Value Compute(Dim::Operation operation);

  GearedSymbols geared_;
  Builder builder_;
  std::map<gt_dim, Value> live_;
  std::map<gt_dim, Value> real_;
};

}  // namespace geartrain::gears

#endif  // PLUGINS_GEARS_PADDING_H_
