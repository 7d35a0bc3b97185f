// Operators whose results share their argument's storage.
#include <algorithm>
#include <utility>

#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

// The -1 in a shape is the size that PyTorch inferred.
Shape WithInferredSize(Call& call, Shape shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == -1) shape[axis] = call.ResultType().shape.at(axis);
  }
  return shape;
}

// Whether strides can express the new shape. Wherever the input's elements stop being evenly
// spaced, the result must start a new axis too.
bool IsViewable(const TensorMeta& input, const TensorMeta& result) {
  const Ints sizes = Examples(input.sizes);
  if (Contains(sizes, 0)) return true;
  Shape result_boundaries = {1};
  for (auto size = result.sizes.rbegin(); size != result.sizes.rend(); ++size) {
    result_boundaries.push_back(result_boundaries.back() * size->example);
  }
  Dim elements = 1;
  Dim next_stride = 0;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    if (sizes[axis] == 1) continue;
    const Dim stride = input.strides.at(axis).example;
    if (stride != next_stride && std::ranges::count(result_boundaries, elements) == 0) return false;
    elements = elements * sizes[axis];
    next_stride = stride * sizes[axis];
  }
  return true;
}

Results ViewOrCopy(Call& call, const Shape& shape) {
  if (!IsViewable(call.InputMeta(), call.ResultMeta())) return {call.Input().Reshape(shape)};
  return {call.ViewOfInput(ReshapeView(shape))};
}

// The shape that the second argument is, or has.
Shape ShapeArgument(Call& call) { return call.IsTensor(1) ? call.Get(1).shape() : call.Sizes(1); }

Alias* ViewAs(Call& call) {
  RefuseUnless(!call.Has("dtype"), "viewing bytes as another dtype is not supported");
  return call.ViewOfInput(ReshapeView(WithInferredSize(call, ShapeArgument(call))));
}

Results Flatten(Call& call) {
  const Tensor x = call.Input().WithRank(1);
  const int64_t first = call.Axis("start_dim", x.rank(), 0);
  const int64_t last = call.Axis("end_dim", x.rank(), -1);
  const Dim merged = sdk::ElementCount(SizesOf(x, Span(first, last + 1)));
  return ViewOrCopy(
      call, Join(Join(SizesOf(x, Span(0, first)), {merged}), SizesOf(x, Span(last + 1, x.rank()))));
}

// Unlike flatten, this copies whatever is not contiguous.
Results Ravel(Call& call) {
  const Tensor flat = call.Input().Flatten();
  const TensorMeta& input = call.InputMeta();
  bool dense = flat.dim(0) == 1;
  for (size_t axis = 0; axis < input.sizes.size(); ++axis) {
    dense = dense || (input.sizes[axis].example > 1 && input.strides.at(axis).example == 1);
  }
  return dense ? ViewOrCopy(call, flat.shape()) : Results{flat};
}

Alias* Unflatten(Call& call) {
  const Tensor x = call.Input();
  const int64_t axis = call.Axis("dim", x.rank());
  const Shape shape = Join(Join(SizesOf(x, Span(0, axis)), call.Sizes("sizes")),
                           SizesOf(x, Span(axis + 1, x.rank())));
  return call.ViewOfInput(ReshapeView(WithInferredSize(call, shape)));
}

Alias* Squeeze(Call& call) {
  const Tensor x = call.Input().WithRank(1);
  Ints axes = call.Has("dim") ? call.Axes("dim", x.rank()) : Span(0, x.rank());
  std::erase_if(axes, [&](int64_t axis) {
    if (x.dim(axis) == 1) return false;
    call.emitter().Require(
        1 - Equal(x.dim(axis), 1),
        "squeeze would drop an axis that the export kept: " + x.dim(axis).text());
    return true;
  });
  return call.ViewOfInput(ReshapeView(SizesOf(x, OtherAxes(axes, x.rank()))));
}

Alias* Unsqueeze(Call& call) {
  const Tensor x = call.Input();
  const int64_t axis = call.Axis("dim", x.rank() + 1);
  return call.ViewOfInput({[=](Tensor base) { return base.Unsqueeze(axis); },
                           [=](Tensor base, Tensor part) { return part.Reshape(base.shape()); }});
}

Alias* Permuted(Call& call, const Ints& permutation) {
  if (call.Input().rank() == 0) return call.GetAlias(0);
  return call.ViewOfInput(
      {[=](Tensor base) { return base.Permute(permutation); },
       [=](Tensor, Tensor part) { return part.Permute(InversePermutation(permutation)); }});
}

Alias* Swapped(Call& call, int64_t first, int64_t second) {
  const int64_t rank = std::max<int64_t>(call.Input().rank(), 1);
  Ints permutation = Span(0, rank);
  std::swap(permutation[WrapAxis(first, rank)], permutation[WrapAxis(second, rank)]);
  return Permuted(call, permutation);
}

Alias* Reversed(Call& call) {
  const Ints axes = Span(0, call.Input().rank());
  return Permuted(call, {axes.rbegin(), axes.rend()});
}

Alias* MoveAxes(Call& call) {
  const int64_t rank = std::max<int64_t>(call.Input().rank(), 1);
  const Ints from = call.Axes("source", rank);
  const Ints to = call.Axes("destination", rank);
  const Ints sources = Join(from, OtherAxes(from, rank));
  const Ints places = Join(to, OtherAxes(to, rank));
  Ints permutation(rank);
  for (size_t i = 0; i < places.size(); ++i) permutation[places[i]] = sources.at(i);
  return Permuted(call, permutation);
}

Alias* Broadcast(Call& call, Alias* base, const Shape& shape) {
  return call.tracer().NewView(base, {[shape](Tensor x) { return x.Broadcast(shape); }});
}

Alias* Expand(Call& call) {
  call.Ignore({"implicit"});
  Shape shape = ShapeArgument(call);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == -1) shape[axis] = call.Input().dim(axis - std::ssize(shape));
  }
  return Broadcast(call, call.GetAlias(0), shape);
}

Results BroadcastTogether(Call& call, const std::vector<Alias*>& all) {
  Shape shape;
  for (Alias* alias : all) shape = BroadcastShapes(shape, alias->Read().shape());
  Results results;
  for (Alias* alias : all) results.emplace_back(Broadcast(call, alias, shape));
  return results;
}

Results MeshGrid(Call& call) {
  std::vector<Alias*> all = call.GetAliases("tensors");
  const bool swaps = call.Text("indexing", "ij") == "xy" && all.size() > 1;
  for (size_t i = 0; i < all.size(); ++i) {
    Shape shape(all.size(), 1);
    shape[swaps && i < 2 ? 1 - i : i] = all[i]->Read().dim(0);
    all[i] = call.tracer().NewView(all[i], ReshapeView(shape));
  }
  return BroadcastTogether(call, all);
}

Alias* Narrowed(Call& call, int64_t axis, Dim start, Dim length) {
  return call.ViewOfInput(RangeView(call, axis, start, length));
}

Alias* Narrow(Call& call) {
  const int64_t axis = call.Axis("dim", call.Input().rank());
  const Dim start = call.Size("start");
  return Narrowed(call, axis, start + Less(start, 0) * call.Input().dim(axis), call.Size("length"));
}

// The lengths of the pieces. Their number is that of the node's results.
Shape PieceLengths(Call& call, Dim total) {
  const auto count = std::ssize(call.node().outputs);
  if (call.op().starts_with("unbind")) return Shape(count, 1);
  if (call.Has("split_sizes") || call.node().target.ends_with(".sizes")) return call.Sizes(1);
  Shape lengths;
  if (call.Has("sections")) {
    const Dim sections = call.Size("sections");
    for (int64_t i = 0; i < count; ++i) {
      lengths.push_back(FloorDiv(total, sections) + Less(i, Mod(total, sections)));
    }
    return lengths;
  }
  const Dim size = call.Has("chunks") ? CeilDiv(total, call.Size(1)) : call.Size(1);
  const Dim last = total - size * (count - 1);
  call.emitter().Require(Max(Min(Less(0, last), AtMost(last, size)), Equal(total, 0)),
                         call.node().name + " must give as many pieces as it did at export");
  return Join(Shape(count - 1, size), {last});
}

// The pieces are slices between the indices, so they may overlap.
Results SplitAtIndices(Call& call, int64_t axis) {
  const Dim total = call.Input().dim(axis);
  Results pieces;
  Dim start = 0;
  for (const Dim index : Join(call.Sizes("indices"), {total})) {
    const Dim end = SliceBound(index, total);
    pieces.emplace_back(Narrowed(call, axis, start, Max(end - start, 0)));
    start = end;
  }
  return pieces;
}

// The same where a tensor holds the indices, so that each start and length comes from data.
Results SplitAtData(Call& call, int64_t axis) {
  const Tensor indices = call.Get("tensor_indices_or_sections");
  RefuseUnless(indices.rank() == 1, "the number of pieces must not depend on data");
  const Dim total = call.Input().dim(axis);
  const Tensor whole = indices.Size(total).Reshape({1});
  const Tensor inside = Minimum(Maximum(Where(indices < 0, indices + whole, indices), 0), whole);
  const Tensor edges = Concat({whole * 0, inside, whole}, 0);
  Symbols& symbols = call.tracer().symbols();
  const TensorMeta& input = call.InputMeta();
  Results pieces;
  for (int64_t i = 0; i <= Fixed(indices.dim(0)); ++i) {
    const Tensor edge = edges.Narrow(0, i, 1);
    const Dim start = call.tracer().SizeFromData(edge, total);
    const Dim length =
        call.tracer().SizeFromData(Maximum(edges.Narrow(0, i + 1, 1) - edge, 0), total);
    symbols.Match(call.ResultMeta(i).offset, symbols.Evaluate(input.offset) +
                                                 start * symbols.Evaluate(input.strides.at(axis)));
    pieces.emplace_back(Narrowed(call, axis, start, length));
  }
  return pieces;
}

Results SplitAlong(Call& call, int64_t wanted_axis) {
  const Tensor x = call.Input();
  const int64_t axis = WrapAxis(wanted_axis, x.rank());
  if (call.Has("indices")) return SplitAtIndices(call, axis);
  if (call.Has("tensor_indices_or_sections")) return SplitAtData(call, axis);
  Results pieces;
  Dim start = 0;
  for (const Dim length : PieceLengths(call, x.dim(axis))) {
    Alias* piece = Narrowed(call, axis, start, length);
    if (call.op().starts_with("unbind")) {
      piece = call.tracer().NewView(piece, ReshapeView(SizesOf(x, OtherAxes({axis}, x.rank()))));
    }
    pieces.emplace_back(piece);
    start = start + length;
  }
  call.emitter().Require(Equal(start, x.dim(axis)),
                         call.node().name + " must cover its whole axis");
  return pieces;
}

Results Split(Call& call) { return SplitAlong(call, call.Int("dim", 0)); }

Results AtLeast(Call& call) {
  const int64_t rank = SpatialRank(call);
  Results results;
  for (Alias* alias : call.GetAliases(0)) {
    Shape shape = alias->Read().shape();
    while (std::ssize(shape) < rank)
      shape.insert(shape.size() == 2 ? shape.end() : shape.begin(), 1);
    results.emplace_back(call.tracer().NewView(alias, ReshapeView(shape)));
  }
  return results;
}

Results SumToSize(Call& call) {
  const Tensor x = call.Input();
  const Shape shape = call.Sizes("size");
  if (shape == x.shape()) return {call.GetAlias(0)};
  const Shape padded = Join(Shape(x.rank() - shape.size(), 1), shape);
  Ints axes = Span(0, x.rank());
  std::erase_if(axes, [&](int64_t axis) { return padded[axis] != 1; });
  return {x.To(IsFloat(x.dtype()) ? x.dtype() : GT_I64).Reduce("sum", axes).Reshape(shape)};
}

Alias* UnfoldView(Call& call) {
  const int64_t axis = call.Axis("dimension", call.Input().rank());
  const Dim size = call.Size("size");
  const Dim step = call.Size("step");
  return call.ViewOfInput({[=](Tensor base) { return Unfold(base, axis, size, step); }});
}

Alias* Permute(Call& call) { return Permuted(call, call.Axes("dims", call.Input().rank())); }
Alias* Transpose(Call& call) { return Swapped(call, call.Int(1), call.Int(2)); }
Alias* Slice(Call& call) { return call.ViewOfInput(SliceView(call)); }
Alias* Select(Call& call) { return call.ViewOfInput(SelectView(call)); }
Alias* DiagonalOf(Call& call) { return call.ViewOfInput(DiagonalView(call)); }

}  // namespace

Rows ViewOps() {
  return {
      {"detach",
       [](Call& c) {
         return c.emitter().for_training() ? c.ViewOfInput(DetachedView()) : c.GetAlias(0);
       }},
      {"alias positive resolve_conj resolve_neg real conj conj_physical",
       [](Call& c) { return c.GetAlias(0); }},
      {"view view_as _unsafe_view", ViewAs},
      {"reshape reshape_as",
       [](Call& c) { return ViewOrCopy(c, WithInferredSize(c, ShapeArgument(c))); }},
      {"flatten", Flatten},
      {"ravel", Ravel},
      {"unflatten", Unflatten},
      {"squeeze", Squeeze},
      {"unsqueeze", Unsqueeze},
      {"permute", Permute},
      {"transpose swapaxes swapdims", Transpose},
      {"mT mH adjoint", [](Call& c) { return Swapped(c, -2, -1); }},
      {"t numpy_T matrix_H", Reversed},
      {"movedim moveaxis", MoveAxes},
      {"expand expand_as broadcast_to", Expand},
      {"broadcast_tensors", [](Call& c) { return BroadcastTogether(c, c.GetAliases("tensors")); }},
      {"meshgrid", MeshGrid},
      {"slice", Slice},
      {"select", Select},
      {"narrow", Narrow},
      {"split split_with_sizes tensor_split chunk unbind unsafe_split unsafe_split_with_sizes "
       "unsafe_chunk",
       Split},
      {"vsplit", [](Call& c) { return SplitAlong(c, 0); }},
      {"hsplit", [](Call& c) { return SplitAlong(c, c.Input().rank() == 1 ? 0 : 1); }},
      {"dsplit", [](Call& c) { return SplitAlong(c, 2); }},
      {"atleast_1d atleast_2d atleast_3d", AtLeast},
      {"sum_to_size", SumToSize},
      {"diagonal linalg_diagonal", DiagonalOf},
      {"unfold", UnfoldView},
      Copying({"view_copy _reshape_copy", ViewAs}),
      Copying({"squeeze_copy", Squeeze}),
      Copying({"unsqueeze_copy", Unsqueeze}),
      Copying({"permute_copy", Permute}),
      Copying({"transpose_copy", Transpose}),
      Copying({"t_copy", Reversed}),
      Copying({"expand_copy", Expand}),
      Copying({"slice_copy", Slice}),
      Copying({"select_copy", Select}),
      Copying({"narrow_copy", Narrow}),
      Copying({"split_copy split_with_sizes_copy unbind_copy", Split}),
      Copying({"diagonal_copy", DiagonalOf}),
      Copying({"unfold_copy", UnfoldView}),
  };
}

}  // namespace geartrain::pt2
