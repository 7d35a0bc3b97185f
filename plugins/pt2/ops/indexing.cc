// Reads and writes at places that tensors give.
#include <algorithm>

#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

bool IsMask(Tensor index) { return index.dtype() == GT_BOOL || index.dtype() == GT_U8; }

// NumPy's advanced indexing, in which None takes a whole axis. If whole axes separate the indexed
// ones, those move to the front.
struct AdvancedIndex {
  AdvancedIndex(Tensor x, const Tensors& list) : permutation(Span(0, x.rank())) {
    Ints axes;
    for (int64_t i = 0; i < std::ssize(list); ++i) {
      if (!list[i]) continue;
      axes.push_back(i);
      indices.push_back(list[i].To(GT_I64));
      picked = BroadcastShapes(picked, list[i].shape());
    }
    axis = axes.at(0);
    if (axes.back() - axis >= std::ssize(axes)) {
      permutation = Join(axes, OtherAxes(axes, x.rank()));
      axis = 0;
    }
    arranged = x.Permute(permutation);
    picked = Join(Join(SizesOf(arranged, Span(0, axis)), picked),
                  SizesOf(arranged, Span(axis + std::ssize(axes), x.rank())));
  }

  Tensor Read() const {
    return arranged.emitter().Op("gather", Join({arranged}, indices),
                                 {{"axis", axis}, {"wrap", true}});
  }

  Tensor Write(Tensor values, bool accumulate) const {
    const char* sum = arranged.dtype() == GT_BOOL ? "max" : "sum";
    return arranged.emitter()
        .Op("scatter", Join({arranged, values.Broadcast(picked)}, indices),
            {{"axis", axis}, {"wrap", true}, {"kind", accumulate ? sum : "replace"}})
        .Permute(InversePermutation(permutation));
  }

  Ints permutation;
  Tensor arranged;
  int64_t axis;
  Tensors indices;
  Shape picked;  // The shape of what is read or written.
};

// A mask stands for the coordinates of its true elements.
Tensors WithoutMasks(Call& call, const Tensors& list) {
  Tensors indices;
  for (const Tensor index : list) {
    if (!index || !IsMask(index)) {
      indices.push_back(index);
      continue;
    }
    RefuseUnless(index.rank() > 0, "a mask without axes is not supported");
    indices = Join(indices, Coordinates(TruePlaces(call.tracer(), index), index.shape()));
  }
  return indices;
}

Tensor Index(Call& call) {
  return AdvancedIndex(call.Input(), WithoutMasks(call, call.GetTensors("indices"))).Read();
}

// Gives values the expressions of `shape` for the sizes that depend on data.
Tensor Fitted(Call& call, Tensor values, const Shape& shape) {
  const Symbols& symbols = call.tracer().symbols();
  for (int64_t axis = 0; axis < values.rank(); ++axis) {
    const Dim has = values.dim(axis);
    const Dim needed = shape.at(shape.size() - values.rank() + axis);
    if (has == 1 || has == needed || !(symbols.IsFromData(has) || symbols.IsFromData(needed)))
      continue;
    call.emitter().Require(Equal(has, needed), "the values are not as many as their places");
    values = PickedView(axis, 0, needed).read(values);
  }
  return values;
}

// Assigned values may have extra leading axes of size 1.
Tensor WithoutLeadingOnes(Tensor x) {
  int64_t count = 0;
  while (count < x.rank() && x.dim(count) == 1) ++count;
  return x.Squeeze(Span(0, count));
}

// x[..., mask, ...] = values, where the values do not vary with the element that the mask picks.
Tensor PutUnderMask(Tensor x, Tensor mask, int64_t axis, Tensor values, bool accumulate) {
  const int64_t trailing = x.rank() - axis - mask.rank();
  return Where(mask.To(GT_BOOL).Reshape(Join(mask.shape(), Shape(trailing, 1))),
               accumulate ? x + values : values, x);
}

Tensor IndexPut(Call& call) {
  const Tensor x = call.Input();
  const Tensors list = call.GetTensors("indices");
  const Tensor values = WithoutLeadingOnes(call.Operand("values", x.dtype()));
  const bool accumulate = call.Flag("accumulate");
  const auto given = [](Tensor index) { return bool(index); };
  const auto first = std::ranges::find_if(list, given);
  if (std::ranges::count_if(list, given) == 1 && IsMask(*first) &&
      values.rank() <= x.rank() - (first - list.begin()) - first->rank()) {
    return PutUnderMask(x, *first, first - list.begin(), values, accumulate);
  }
  const AdvancedIndex index(x, WithoutMasks(call, list));
  return index.Write(Fitted(call, values, index.picked), accumulate);
}

// These two read and write only where a mask is true. Elsewhere an index may be out of range.
Tensors ClampedIndices(Call& call) {
  Tensors list = call.GetTensors("indices");
  for (int64_t axis = 0; axis < std::ssize(list); ++axis) {
    const Dim size = call.Input().dim(axis);
    if (Tensor& index = list[axis])
      index = Clamp(index, index.Size(0 - size), index.Size(size - 1));
  }
  return list;
}

Tensor MaskedIndex(Call& call) {
  const Tensor x = call.Input();
  const AdvancedIndex index(x, ClampedIndices(call));
  const Tensor fill = call.Operand("fill", x.dtype());
  const bool empty = sdk::ElementCount(x.shape()) == 0;
  return Where(call.Get("mask"), empty ? fill.Broadcast(index.picked) : index.Read(), fill);
}

Tensor MaskedIndexAdd(Call& call) {
  const Tensor x = call.Input();
  const AdvancedIndex index(x, ClampedIndices(call));
  const Tensor values = Where(call.Get("mask"), call.Get("values"), 0);
  return sdk::ElementCount(x.shape()) == 0 ? x : index.Write(values, /*accumulate=*/true);
}

Tensor IndexSelect(Call& call) {
  const Tensor x = call.InputWithAxis();
  return x.Take(call.Axis("dim", x.rank()), call.Get("index").Flatten());
}

// index_copy, index_add and index_fill, which write whole slices along one axis.
Tensor WriteSlices(Call& call) {
  const Tensor x = call.InputWithAxis();
  const int64_t axis = call.Axis("dim", x.rank());
  const Tensor index = call.Get("index").Flatten().To(GT_I64);
  const bool fills = call.op() == "index_fill";
  Shape shape = x.shape();
  shape[axis] = index.dim(0);
  const Tensor values = call.Scaled(call.Operand(fills ? "value" : "source", x.dtype()), "alpha");
  return call.emitter().Op(
      "scatter", {x, values.Broadcast(shape), index},
      {{"axis", axis}, {"wrap", fills}, {"kind", call.op() == "index_add" ? "sum" : "replace"}});
}

Tensor Gather(Call& call) {
  call.Ignore({"sparse_grad"});
  const Tensor x = call.Input().WithRank(1);
  const Tensor index = call.Get("index");
  return TakeAlong(x, call.Axis("dim", x.rank()), index.WithRank(1)).Reshape(index.shape());
}

Tensor TakeAlongDim(Call& call) {
  const Tensor x = call.Input();
  const Tensor index = call.Get("indices");
  if (!call.Has("dim")) return x.Flatten().Take(0, index.Flatten());
  const int64_t axis = call.Axis("dim", x.rank());
  Tensors operands = {x};
  for (int64_t i = 0; i < x.rank(); ++i) operands.push_back(i == axis ? index : x.Iota(i));
  return call.emitter().Op("gather", operands, {{"axis", 0}, {"wrap", true}});
}

Tensor Take(Call& call) {
  return call.emitter().Op("gather", {call.Input().Flatten(), call.Get("index")},
                           {{"axis", 0}, {"wrap", true}});
}

Tensor Put(Call& call) {
  const Tensor x = call.Input();
  const AdvancedIndex index(x.Flatten(), {call.Get("index").Flatten()});
  return index.Write(call.Get("source").Flatten(), call.Flag("accumulate")).Reshape(x.shape());
}

Tensor MaskedScatter(Call& call) {
  const Tensor x = call.Input();
  const Shape shape = BroadcastShapes(x.shape(), call.Get("mask").shape());
  const Tensor mask = call.Get("mask").To(GT_BOOL).Broadcast(shape);
  // The counts start at 1, and a place outside the mask may read the filler before the source.
  const Tensor count = mask.Flatten().To(GT_I64).Op("scan", {{"kind", "sum"}, {"axis", 0}});
  const Tensor source = Concat({x.Real(0).Unsqueeze(0), call.Get("source").Flatten()}, 0);
  return Where(mask, source.Take(0, count.Reshape(shape)), x);
}

const char* ScatterKind(std::string_view reduction) {
  if (reduction.empty()) return "replace";
  if (reduction == "add" || reduction == "sum" || reduction == "mean") return "sum";
  if (reduction == "multiply" || reduction == "prod") return "product";
  RefuseUnless(reduction == "amax" || reduction == "amin", "this reduction is not supported");
  return reduction == "amax" ? "max" : "min";
}

// The path of scattered extremes that leave the old elements out. Where values tie, PyTorch still
// counts an old element that equals them, and drops its share. A lone winner gets its true slope.
Tensor AmongWinners(Tensor old, Tensor extremes, int64_t axis, Tensor index, Tensor values) {
  if (index.rank() < old.rank()) index = index.Along(axis, old.rank()).Broadcast(values.shape());
  const Winners winners(extremes, axis, index, values);
  const Tensor dropped = (Eq(old, extremes) & (winners.count > 1)).To(winners.count.dtype());
  return Where(Eq(winners.count, 0), old.Widen(), winners.sum / (winners.count + dropped));
}

// Combines `values` into `x` as the arguments reduce and include_self ask.
Tensor ScatterAndReduce(Call& call, Tensor x, int64_t axis, Tensor index, Tensor values,
                        decltype(ScatterAlong)* scatter) {
  const std::string_view reduction = call.Text("reduce", call.op() == "scatter_add" ? "sum" : "");
  const std::string_view kind = ScatterKind(reduction);
  const bool include_self = call.Flag("include_self", true);
  if (sdk::ElementCount(index.shape()) == 0) return x;
  const Tensor old = x;
  if (!include_self) {
    // Starts each written place from something that leaves the outcome to the values alone.
    const Tensor neutral = kind == "sum" ? x.Real(0) : kind == "product" ? x.Real(1) : values;
    x = scatter(x, axis, index, neutral, "replace");
  }
  const Tensor y = scatter(x, axis, index, values, ScatterKind(reduction));
  if (!include_self && (kind == "max" || kind == "min")) {
    return WithPath(y, [&] { return AmongWinners(old, y, axis, index, values); });
  }
  if (reduction != "mean") return y;
  const Tensor start = x.Real(include_self ? 1 : 0).Broadcast(x.shape());
  const Tensor count = Maximum(scatter(start, axis, index, x.Real(1), "sum"), 1);
  return IsFloat(x.dtype()) ? y / count : FloorDivide(y, count);
}

Tensor Scatter(Call& call) {
  const Tensor x = call.InputWithAxis();
  const Tensor index = call.Get("index").WithRank(1);
  Tensor values = call.Operand(call.Has("src") ? "src" : "value", x.dtype());
  for (int64_t i = 0; i < values.rank(); ++i) values = values.Narrow(i, 0, index.dim(i));
  return ScatterAndReduce(call, x, call.Axis("dim", x.rank()), index, values, ScatterAlong);
}

Tensor IndexReduce(Call& call) {
  const Tensor x = call.InputWithAxis();
  return ScatterAndReduce(call, x, call.Axis("dim", x.rank()), call.Get("index").Flatten(),
                          call.Get("source"), ScatterSlices);
}

Tensor WriteThrough(Call& call, const View& view) {
  return Overwritten(call, call.Input(), view, call.Get("src"));
}

}  // namespace

Rows IndexingOps() {
  return {
      {"index _unsafe_index", Index},
      {"index_put _unsafe_index_put", IndexPut},
      {"_unsafe_masked_index", MaskedIndex},
      {"_unsafe_masked_index_put_accumulate", MaskedIndexAdd},
      {"index_select", IndexSelect},
      {"index_copy index_add index_fill", WriteSlices},
      {"gather", Gather},
      {"take", Take},
      {"take_along_dim", TakeAlongDim},
      {"scatter scatter_add scatter_reduce", Scatter},
      {"index_reduce", IndexReduce},
      {"put", Put},
      {"masked_scatter", MaskedScatter},
      {"diagonal_scatter", [](Call& c) { return WriteThrough(c, DiagonalView(c)); }},
      {"slice_scatter", [](Call& c) { return WriteThrough(c, SliceView(c)); }},
      {"select_scatter", [](Call& c) { return WriteThrough(c, SelectView(c)); }},
  };
}

}  // namespace geartrain::pt2
