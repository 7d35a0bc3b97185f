// Operators that copy elements into a new arrangement.
#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

Tensor Cat(Call& call) {
  Tensors parts = InCommonDtype(call.GetTensors("tensors"));
  const Tensor first = parts.at(0);
  const int64_t axis = call.Int("dim", 0);
  // An empty vector may stand among tensors of any shape.
  std::erase_if(parts, [](Tensor part) { return part.shape() == Shape{0}; });
  return parts.empty() ? first : Concat(parts, WrapAxis(axis, parts[0].rank()));
}

Tensor Stack(Call& call) {
  Tensors parts = InCommonDtype(call.GetTensors("tensors"));
  const int64_t axis = call.Axis("dim", parts.at(0).rank() + 1);
  for (Tensor& part : parts) part = part.Unsqueeze(axis);
  return Concat(parts, axis);
}

// hstack and its kin, which first add axes to parts that have too few.
Tensor StackSideways(Call& call) {
  const bool vertical = call.op() == "vstack" || call.op() == "row_stack";
  Tensors parts = InCommonDtype(call.GetTensors("tensors"));
  for (Tensor& part : parts) {
    part = part.WithRank(vertical || call.op() == "dstack" ? 2 : 1);
    if (call.op() == "column_stack" && part.rank() == 1) part = part.Unsqueeze(1);
    if (call.op() == "dstack" && part.rank() == 2) part = part.Unsqueeze(2);
  }
  return Concat(parts, call.op() == "dstack" ? 2 : vertical || parts.at(0).rank() == 1 ? 0 : 1);
}

// Cuts each part into chunks, which zeros fill up, and joins the corresponding ones.
Tensor ChunkAndCat(Call& call) {
  Tensors parts = call.GetTensors("tensors");
  const int64_t axis = call.Axis("dim", parts.at(0).rank());
  const Dim count = call.Size("num_chunks");
  for (Tensor& part : parts) {
    const Dim length = CeilDiv(part.dim(axis), count);
    const Dim inner = sdk::ElementCount(SizesOf(part, Span(axis + 1, part.rank())));
    Shape high(part.rank(), 0);
    high.at(axis) = length * count - part.dim(axis);
    part = call.emitter()
               .Op("pad", {part, part.Real(0)}, {{"low", Shape(part.rank(), 0)}, {"high", high}})
               .Reshape(Join(SizesOf(part, Span(0, axis)), {count, length * inner}));
  }
  return Concat(parts, axis + 1);
}

Tensor Repeat(Call& call) {
  Shape repeats = call.Sizes(1);
  const Tensor x = call.Input().WithRank(std::ssize(repeats));
  repeats = Join(Shape(x.rank() - repeats.size(), 1), repeats);
  Shape opened;
  Shape spread;
  Shape merged;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) {
      opened.emplace_back(1);
      spread.push_back(repeats[axis]);
    }
    opened.push_back(x.dim(axis));
    spread.push_back(x.dim(axis));
    merged.push_back(repeats[axis] * x.dim(axis));
  }
  return x.Reshape(opened).Broadcast(spread).Reshape(merged);
}

// Each place below `length`, as often as the argument `repeats` says.
Tensor RepeatedPlaces(Call& call, Dim length) {
  const Tensor repeats = call.Get("repeats").To(GT_I64).Broadcast({length});
  const Tensor total = repeats.Reduce("sum", {0});
  call.emitter().Create("assert", {repeats >= 0}, {{"message", "a repeat is negative"}});
  const bool is_told = call.Has("output_size");
  const Tensor place = call.emitter().Iota(is_told ? call.Size("output_size")
                                                   : call.tracer().SizeFromData(Maximum(total, 0)));
  if (is_told) {
    call.emitter().Create("assert", {Eq(total, place.Size(place.dim(0)))},
                          {{"message", "the repeats must add up to output_size"}});
  }
  return SearchSorted(repeats.Op("scan", {{"kind", "sum"}, {"axis", 0}}), place, /*right=*/true);
}

Tensor RepeatEach(Call& call) {
  if (!call.Has("self")) return RepeatedPlaces(call, call.Input().dim(0)).To(call.Input().dtype());
  const Tensor x = call.Has("dim") ? call.Input().WithRank(1) : call.Input().Flatten();
  const int64_t axis = call.Axis("dim", x.rank());
  if (call.IsTensor("repeats")) return x.Take(axis, RepeatedPlaces(call, x.dim(axis)));
  call.Ignore({"output_size"});  // It follows from the other arguments.
  return RepeatInterleave(x, axis, call.Size("repeats"));
}

Tensor Roll(Call& call) {
  const Tensor input = call.Input();
  const Shape shifts = call.Sizes("shifts");
  Ints axes = call.Axes("dims", input.rank());
  Tensor x = axes.empty() ? input.Flatten() : input;
  if (axes.empty()) axes.push_back(0);
  for (size_t i = 0; i < axes.size(); ++i) x = RollAxis(x, axes[i], shifts.at(i));
  return x.Reshape(input.shape());
}

Tensor Flipped(Tensor x, const Ints& axes) {
  const Ints ascending = OtherAxes(OtherAxes(axes, x.rank()), x.rank());
  return ascending.empty() ? x : x.Op("reverse", {{"axes", ascending}});
}

Tensor Flip(Call& call) {
  const Tensor x = call.InputWithAxis();
  return Flipped(x, call.Axes("dims", x.rank()));
}

Tensor QuarterTurns(Call& call) {
  const Tensor x = call.Input();
  const Ints plane = call.Has("dims") ? call.Axes("dims", x.rank()) : Ints{0, 1};
  const int64_t turns = call.Int("k", 1) & 3;
  if (turns % 2 == 0) return turns == 0 ? x : Flipped(x, plane);
  Ints permutation = Span(0, x.rank());
  std::swap(permutation.at(plane.at(0)), permutation.at(plane.at(1)));
  return Flipped(x, {plane[turns == 1 ? 1 : 0]}).Permute(permutation);
}

Tensor Triangle(Call& call) {
  const Tensor x = call.Input();
  const Tensor offset = call.emitter().Iota(x.dim(-1), 1, 2) - call.emitter().Iota(x.dim(-2), 0, 2);
  const Tensor limit = offset.Size(call.Size("diagonal", 0));
  return Where(call.op() == "tril" ? offset <= limit : offset >= limit, x, 0);
}

// The place in an axis of `size` elements that stands in for each place of the padded axis.
Tensor PaddedPlaces(Emitter& emitter, std::string_view mode, Dim size, Dim low, Dim high) {
  const Tensor place = emitter.Iota(low + size + high) - emitter.Size(GT_I64, low);
  const Tensor last = place.Size(size - 1);
  if (mode.starts_with("replicat")) return Clamp(place, 0, last);
  if (mode.starts_with("reflect")) return last - Abs(last - Abs(place));
  RefuseUnless(mode == "circular", "this padding mode is not supported");
  // Negative amounts cut first, and what is left wraps around.
  const Dim kept = size + Min(low, 0) + Min(high, 0);
  emitter.Require(AtMost(Max(low, high), kept), "circular padding must not wrap more than once");
  const Tensor first = place.Size(Max(0 - low, 0));
  return first + FloorRemainder(place - first, place.Size(kept));
}

Tensor Pad(Call& call) {
  Tensor x = call.Input();
  const Shape amounts = call.Sizes(1);
  const bool named_mode = call.op() == "pad" || call.op() == "constant_pad_nd";
  const std::string_view mode = call.Text("mode", named_mode ? "constant" : call.op());
  Shape low(x.rank(), 0);
  Shape high(x.rank(), 0);
  for (int64_t i = 0; i < std::ssize(amounts); i += 2) {
    low.at(x.rank() - 1 - i / 2) = amounts[i];
    high.at(x.rank() - 1 - i / 2) = amounts.at(i + 1);
  }
  const Tensor fill = call.Operand("value", x.dtype(), 0);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (low[axis] == 0 && high[axis] == 0) continue;
    if (mode == "constant") {  // Negative amounts cut.
      x = x.Narrow(axis, Max(0 - low[axis], 0),
                   x.dim(axis) + Min(low[axis], 0) + Min(high[axis], 0));
      low[axis] = Max(low[axis], 0);
      high[axis] = Max(high[axis], 0);
    } else {
      x = x.Take(axis, PaddedPlaces(call.emitter(), mode, x.dim(axis), low[axis], high[axis]));
    }
  }
  if (mode != "constant" || (low == high && low == Shape(x.rank(), 0))) return x;
  return call.emitter().Op("pad", {x, fill}, {{"low", low}, {"high", high}});
}

Tensor PixelShuffle(Call& call) {
  const Tensor x = call.Input();
  const Dim factor = call.Size(1);
  const Shape batch = SizesOf(x, Span(0, x.rank() - 3));
  if (call.op() == "pixel_shuffle") {
    const Dim channels = FloorDiv(x.dim(-3), factor * factor);
    return x.Reshape({sdk::ElementCount(batch) * channels, factor, factor, x.dim(-2), x.dim(-1)})
        .Permute({0, 3, 1, 4, 2})
        .Reshape(Join(batch, {channels, x.dim(-2) * factor, x.dim(-1) * factor}));
  }
  const Dim rows = FloorDiv(x.dim(-2), factor);
  const Dim columns = FloorDiv(x.dim(-1), factor);
  return x.Reshape({sdk::ElementCount(batch) * x.dim(-3), rows, factor, columns, factor})
      .Permute({0, 2, 4, 1, 3})
      .Reshape(Join(batch, {x.dim(-3) * factor * factor, rows, columns}));
}

Tensor ChannelShuffle(Call& call) {
  const Tensor x = call.Input();
  const Dim groups = call.Size("groups");
  const Dim places = sdk::ElementCount(SizesOf(x, Span(2, x.rank())));
  return x.Reshape({x.dim(0), groups, FloorDiv(x.dim(1), groups), places})
      .Permute({0, 2, 1, 3})
      .Reshape(x.shape());
}

}  // namespace

Rows MovementOps() {
  return {
      {"cat concat concatenate", Cat},
      {"stack", Stack},
      {"hstack vstack row_stack dstack column_stack", StackSideways},
      {"_chunk_cat", ChunkAndCat},
      {"repeat tile", Repeat},
      {"repeat_interleave", RepeatEach},
      {"roll", Roll},
      {"flip", Flip},
      {"flipud", [](Call& c) { return Flipped(c.Input(), {0}); }},
      {"fliplr", [](Call& c) { return Flipped(c.Input(), {1}); }},
      {"rot90", QuarterTurns},
      {"tril triu", Triangle},
      {"pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d "
       "replication_pad2d replication_pad3d",
       Pad},
      {"pixel_shuffle pixel_unshuffle", PixelShuffle},
      {"channel_shuffle native_channel_shuffle", ChannelShuffle},
  };
}

}  // namespace geartrain::pt2
