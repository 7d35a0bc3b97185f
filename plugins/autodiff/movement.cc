// A gradient goes back to where its element came from.
#include "plugins/autodiff/rules.h"

namespace geartrain::autodiff {
namespace {

void Read(const Step& step) { step.tape().Add(step.x(), Sum::Part{step.node(), step.gradient()}); }

Tensor Cut(Tensor x, const Shape& starts, const Shape& shape) {
  return x.Op("slice", {{"starts", starts}, {"shape", shape}, {"steps", Ints(shape.size(), 1)}});
}

void UpdateSlice(const Step& step) {
  const Tensor g = step.gradient();
  const Attrs place = PlaceAttrs(step.node());
  step.Give(0, [&] { return step.emitter().Op("update_slice", {g, ZerosLike(step.x(1))}, place); });
  step.Give(1, [&] { return g.Op("slice", Join(place, {{"shape", step.x(1).shape()}})); });
}

void Concatenation(const Step& step) {
  const Tensor g = step.gradient();
  const int64_t axis = step.node().GetInt("axis");
  Shape starts(g.rank(), 0);
  for (size_t i = 0; i < step.node().operand_count(); ++i) {
    step.Give(i, [&] { return Cut(g, starts, step.x(i).shape()); });
    starts[axis] = starts[axis] + step.x(i).dim(axis);
  }
}

void Pad(const Step& step) {
  const Tensor g = step.gradient();
  const Shape low = step.node().GetDims("low");
  step.Give(0, [&] { return Cut(g, low, step.x().shape()); });
  step.Give(1, [&] {
    return step.emitter().Op("update_slice", {g, ZerosLike(step.x())},
                             {{"starts", low}, {"steps", Ints(low.size(), 1)}});
  });
}

// Reads and writes the places of one scatter.
class Places {
 public:
  explicit Places(const Step& step) : indices_(step.Operands(2)), attrs_(PlaceAttrs(step.node())) {}

  Tensor Read(Tensor x) const { return x.emitter().Op("gather", Join({x}, indices_), attrs_); }
  Tensor Write(Tensor x, Tensor updates, const char* kind) const {
    return x.emitter().Op("scatter", Join({x, updates}, indices_), Join(attrs_, {{"kind", kind}}));
  }

 private:
  Tensors indices_;
  Attrs attrs_;
};

// The winners of a place share its gradient.
void ScatterExtreme(const Step& step, const Places& places) {
  const Tensor g = step.gradient();
  const Tensor stays = Eq(step.x(), step.y()).To(g.dtype());
  const Tensor wins = Eq(step.x(1), places.Read(step.y())).To(g.dtype());
  const Tensor share = g / places.Write(stays, wins, "sum");
  step.Give(0, [&] { return stays * share; });
  step.Give(1, [&] { return wins * places.Read(share); });
}

// A factor's slope is the product of the others, which is found without dividing by zero.
void ScatterProduct(const Step& step, const Places& places) {
  const Tensor g = step.gradient();
  const auto is_zero = [](Tensor x) { return Eq(x, 0).To(x.dtype()); };
  const auto nonzero = [](Tensor x) { return Where(Eq(x, 0), 1, x); };
  const Tensor zeros = places.Write(is_zero(step.x()), is_zero(step.x(1)), "sum");
  const Tensor product = g * places.Write(nonzero(step.x()), nonzero(step.x(1)), "product");
  const auto others = [&](Tensor x, Tensor all_zeros, Tensor all) {
    return Where(Eq(all_zeros, is_zero(x)), all / nonzero(x), 0);
  };
  step.Give(0, [&] { return others(step.x(), zeros, product); });
  step.Give(1, [&] { return others(step.x(1), places.Read(zeros), places.Read(product)); });
}

// Whether no later update has the same place, ready to broadcast against the updates.
Tensor IsLastAtItsPlace(const Step& step) {
  const Tensors indices = step.Operands(2);
  const int64_t axis = step.node().GetInt("axis");
  const int64_t end = axis + std::ssize(indices);
  Shape shape;
  for (const Tensor index : indices) shape = BroadcastShapes(shape, index.shape());
  const Tensor numbers = step.emitter().Iota(sdk::ElementCount(shape)).Reshape(shape);
  const Tensor places = numbers.Real(0).Broadcast(SizesOf(step.x(), Span(axis, end)));
  const Attrs attrs = {{"axis", 0}, {"wrap", step.node().GetFlag("wrap")}};
  const Tensor last = step.emitter().Op("scatter", Join({places, numbers}, indices), attrs);
  return Eq(step.emitter().Op("gather", Join({last}, indices), attrs), numbers)
      .Reshape(Join(shape, Shape(step.x().rank() - end, 1)));
}

void Scatter(const Step& step) {
  const Places places(step);
  const std::string_view kind = step.node().GetString("kind");
  if (kind == "product") return ScatterProduct(step, places);
  if (kind == "max" || kind == "min") return ScatterExtreme(step, places);
  const Tensor g = step.gradient();
  step.Give(0,
            [&] { return kind == "sum" ? g : places.Write(g, ZerosLike(step.x(1)), "replace"); });
  step.Give(1, [&] {
    return kind == "sum" ? places.Read(g) : Where(IsLastAtItsPlace(step), places.Read(g), 0);
  });
}

void Reshape(const Step& step) {
  step.Give(0, [&] { return step.gradient().Reshape(step.x().shape()); });
}

void Transpose(const Step& step) {
  const Ints back = InversePermutation(step.node().GetInts("permutation"));
  step.Give(0, [&] { return step.gradient().Permute(back); });
}

void Broadcast(const Step& step) {
  step.Give(0, [&] { return step.gradient(); });
}

void Reverse(const Step& step) {
  step.Give(0,
            [&] { return step.gradient().Op("reverse", {{"axes", step.node().GetInts("axes")}}); });
}

}  // namespace

Rules MovementRules() {
  return {{"reshape", Reshape},          {"transpose", Transpose},  {"broadcast", Broadcast},
          {"reverse", Reverse},          {"slice", Read},           {"gather", Read},
          {"update_slice", UpdateSlice}, {"concat", Concatenation}, {"pad", Pad},
          {"scatter", Scatter}};
}

}  // namespace geartrain::autodiff
