// Max, average and adaptive pooling over the last one to three axes, and their reverses.
#include <cmath>
#include <ranges>
#include <utility>
#include <vector>

#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

// The windows along one axis.
struct Windows {
  Dim size;
  Dim stride;
  int64_t dilation;
  int64_t padding;
  Dim count;
};

std::vector<Windows> ReadWindows(Call& call, Tensor x) {
  const int64_t rank = SpatialRank(call);
  const Shape sizes = call.PerAxis("kernel_size", rank, Shape());
  const Shape strides = call.PerAxis("stride", rank, sizes);
  const Ints dilations = call.PerAxis("dilation", rank, 1);
  const Ints padding = call.PerAxis("padding", rank, 0);
  const bool ceil_mode = call.Flag("ceil_mode");
  std::vector<Windows> all;
  for (int64_t i = 0; i < rank; ++i) {
    const Dim padded = x.dim(i - rank) + padding[i];
    const Dim room = padded + padding[i] - (sizes[i] - 1) * dilations[i] - 1;
    // In ceil mode a window may hang over the end, but may not start in the padding there.
    const Dim count = ceil_mode ? Min(CeilDiv(room, strides[i]) + 1, CeilDiv(padded, strides[i]))
                                : FloorDiv(room, strides[i]) + 1;
    all.push_back({sizes[i], strides[i], dilations[i], padding[i], count});
  }
  return all;
}

Tensor ReduceWindows(Tensor x, const char* kind, const std::vector<Windows>& all, bool ceil_mode) {
  const size_t leading = x.rank() - all.size();
  Shape sizes(leading, 1);
  Shape strides(leading, 1);
  Ints dilations(leading, 1);
  Shape low(leading, 0);
  Shape high(leading, 0);
  for (const Windows& windows : all) {
    const Dim end =
        (windows.count - 1) * windows.stride + (windows.size - 1) * windows.dilation + 1;
    const Dim overhang = end - windows.padding - x.dim(std::ssize(sizes));
    sizes.push_back(windows.size);
    strides.push_back(windows.stride);
    dilations.push_back(windows.dilation);
    low.emplace_back(windows.padding);
    high.push_back(ceil_mode ? Max(overhang, windows.padding) : windows.padding);
  }
  return x.Op("window_reduce", {{"kind", kind},
                                {"window", sizes},
                                {"strides", strides},
                                {"dilations", dilations},
                                {"low", low},
                                {"high", high}});
}

Tensor WindowStarts(Emitter& emitter, const Windows& windows) {
  const Tensor window = emitter.Iota(windows.count, 0, 2);
  return window * window.Size(windows.stride) - window.Size(windows.padding);
}

// [window, element]: each element's place. One in the padding repeats its window's first real one.
Tensor WindowPlaces(Emitter& emitter, const Windows& windows, Dim length) {
  const Tensor element = emitter.Iota(windows.size, 1, 2);
  const Tensor place = WindowStarts(emitter, windows) + element * element.Size(windows.dilation);
  const Tensor last = place.Size(length - 1);
  const Tensor inside = (place >= 0) & (place <= last);
  return Where(inside, place, Where(inside, place, last).Reduce("min", {1}));
}

// The maximum over the axes `elements`, and the entry of `flat` that goes with the last NaN, or
// else with the first maximum.
Results LargestWithPlace(Tensor x, Tensor flat, const Ints& elements) {
  const Tensor largest = x.Reduce("max", elements);
  const Tensor last_nan = Where(IsNan(x), flat, 0).Reduce("max", elements);
  const Tensor past_end = x.emitter().Integer(GT_I64, INT64_MAX);
  const Tensor first_largest = Where(Eq(x, largest), flat, past_end).Reduce("min", elements);
  const Tensor winner = Where(IsNan(largest), last_nan, first_largest);
  const Tensor value = WithPath(largest, [&] {
    // A window may list its winner more than once.
    const Tensor wins = Eq(flat, winner);
    return Where(wins, x, 0).Reduce("sum", elements) / wins.To(x.dtype()).Reduce("sum", elements);
  });
  return {value.Squeeze(elements), winner.Squeeze(elements)};
}

// The maximum of each window, and its place among the flattened spatial axes. `places` has a
// [window, element] table for each spatial axis.
Results MaxWithPlaces(Tensor x, const Tensors& places) {
  const int64_t leading = x.rank() - std::ssize(places);
  const Shape spatial = SizesOf(x, Span(leading, x.rank()));
  Tensor flat = x.emitter().Iota(sdk::ElementCount(spatial)).Reshape(spatial).WithRank(x.rank());
  Ints elements;
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    x = x.Take(leading + 2 * i, places[i]);
    flat = flat.Take(leading + 2 * i, places[i]);
    elements.push_back(leading + 2 * i + 1);
  }
  return LargestWithPlace(x, flat, elements);
}

// Each plane has windows of its own, which its samples from [0, 1) shift.
Results FractionalMaxPool(Call& call) {
  const Tensor x = call.Input();
  const int64_t rank = SpatialRank(call);
  const Shape sizes = call.PerAxis("kernel_size", rank, Shape());
  const Shape counts = call.PerAxis("output_size", rank, Shape());
  const Shape leading = SizesOf(x, Span(0, x.rank() - rank));
  const Dim planes = sdk::ElementCount(leading);
  const Tensor samples = call.Get("random_samples").Narrow(0, 0, x.dim(-rank - 2));
  Tensor flat = call.emitter().Integer(GT_I64, 0);
  for (int64_t i = 0; i < rank; ++i) {
    // For images, the sample of the width comes first.
    const Tensor sample = samples.Narrow(2, rank == 2 ? 1 - i : i, 1).Along(0, 2 * rank + 1);
    const Tensor window = call.emitter().Iota(counts[i], 1 + i, 2 * rank + 1);
    const Dim room = x.dim(i - rank) - sizes[i];
    const Tensor step = sample.Size(room) / sample.Size(Max(counts[i] - 1, 1));
    const Tensor start =
        ((window.To(x.dtype()) + sample) * step).To(GT_I64) - (sample * step).To(GT_I64);
    flat = flat * flat.Size(x.dim(i - rank)) +
           Where(window < window.Size(counts[i] - 1), start, start.Size(room)) +
           call.emitter().Iota(sizes[i], 1 + rank + i, 2 * rank + 1);
  }
  const Dim area = sdk::ElementCount(SizesOf(x, Span(x.rank() - rank, x.rank())));
  const Tensor windows =
      call.emitter().Op("gather", {x.Reshape({planes, area}), flat.Iota(0), flat}, {{"axis", 0}});
  Results results = LargestWithPlace(windows, flat, Span(1 + rank, 1 + 2 * rank));
  for (Result& result : results) result = result.tensor.Reshape(Join(leading, counts));
  return results;
}

// As the second result of MaxWithPlaces, a tap at a time, so that the windows are never copied out.
Tensor PlacesOfLargest(Tensor x, Tensor largest, const Tensors& places, const Shape& window) {
  const int64_t leading = x.rank() - std::ssize(places);
  std::vector<std::pair<Tensor, Tensor>> taps = {{x, x.emitter().Integer(GT_I64, 0)}};
  for (int64_t axis = leading; axis < x.rank(); ++axis) {
    for (const auto& [elements, flat] : std::exchange(taps, {})) {
      for (int64_t tap = 0; tap < Fixed(window[axis - leading]); ++tap) {
        const Tensor place = places[axis - leading].Narrow(1, tap, 1).Squeeze({1});
        taps.emplace_back(elements.Take(axis, place),
                          flat * flat.Size(x.dim(axis)) + place.Along(axis, x.rank()));
      }
    }
  }
  Tensor winner = taps.back().second;
  for (const auto& [elements, flat] : std::views::reverse(taps))
    winner = Where(Eq(elements, largest), flat, winner);
  if (!IsFloat(x.dtype())) return winner;
  // A tap in the padding repeats the window's first element, so the last NaN has the highest place.
  Tensor last_nan = winner.Real(0);
  for (const auto& [elements, flat] : taps)
    last_nan = Maximum(last_nan, Where(IsNan(elements), flat, 0));
  return Where(IsNan(largest), last_nan, winner);
}

Results MaxPool(Call& call) {
  const Tensor x = call.Input();
  const std::vector<Windows> all = ReadWindows(call, x);
  const Tensor largest = ReduceWindows(x, "max", all, call.Flag("ceil_mode"));
  if (!call.op().ends_with("with_indices")) return {largest};
  Tensors places;
  for (const Windows& windows : all) {
    places.push_back(
        WindowPlaces(call.emitter(), windows, x.dim(std::ssize(places) - std::ssize(all))));
  }
  constexpr int64_t kMostTaps = 27;
  Shape window;
  for (const Windows& windows : all) window.push_back(windows.size);
  if (const Dim taps = sdk::ElementCount(window); !taps.fixed() || taps.raw() > kMostTaps)
    return {largest, MaxWithPlaces(x, places)[1]};
  return {largest, PlacesOfLargest(x, largest, places, window)};
}

// What the sum of each window of `x` is divided by.
Tensor Divisors(Call& call, Tensor x, const std::vector<Windows>& all) {
  const bool ceil_mode = call.Flag("ceil_mode");
  const bool counts_padding = call.Flag("count_include_pad", true);
  if (call.Has("divisor_override")) return call.Operand("divisor_override", GT_I64);
  Tensor divisor = call.emitter().Integer(GT_I64, 1);
  int64_t axis = x.rank() - std::ssize(all);
  for (const Windows& windows : all) {
    Tensor members = divisor.Size(windows.size);
    if (ceil_mode || (!counts_padding && windows.padding != 0)) {
      const Dim margin = counts_padding ? windows.padding : 0;
      const Tensor start = WindowStarts(call.emitter(), windows).Along(axis, x.rank());
      members = Minimum(start + members, start.Size(x.dim(axis) + margin)) -
                Maximum(start, start.Size(0 - margin));
    }
    divisor = divisor * members;
    ++axis;
  }
  return divisor;
}

Tensor AveragePool(Call& call, Tensor x) {
  const std::vector<Windows> all = ReadWindows(call, x);
  const Tensor sums = ReduceWindows(x, "sum", all, call.Flag("ceil_mode"));
  return sums / Divisors(call, x, all).To(x.dtype());
}

// A [window, element] table, ready to broadcast against a tensor like x.Take(axis, table).
Tensor TableAlong(Tensor table, Tensor x, int64_t axis) {
  return table.Reshape(Join(table.shape(), Shape(x.rank() - axis - 1, 1)));
}

// Adds each element along `axis` to the places of its window that are `inside` the new length.
Tensor SpreadOverWindows(Tensor x, int64_t axis, Tensor places, Tensor inside, Dim length) {
  Shape shape = x.shape();
  shape.at(axis) = length;
  const Tensor shares = Where(TableAlong(inside, x, axis), x.Unsqueeze(axis + 1), 0);
  return ScatterSlices(x.Real(0).Broadcast(shape), axis, Where(inside, places, 0), shares, "sum");
}

Tensor AveragePoolGradient(Call& call, Tensor gradient, Tensor x) {
  const std::vector<Windows> all = ReadWindows(call, x);
  gradient = gradient / Divisors(call, x, all).To(x.dtype());
  int64_t axis = x.rank() - std::ssize(all);
  for (const Windows& windows : all) {
    const Tensor places = WindowStarts(call.emitter(), windows) + call.emitter().Iota(windows.size);
    const Tensor inside = (places >= 0) & (places < places.Size(x.dim(axis)));
    gradient = SpreadOverWindows(gradient, axis, places, inside, x.dim(axis));
    ++axis;
  }
  return gradient;
}

// Adaptive windows differ in size. The tables are as wide as the widest.
struct AdaptiveWindows {
  AdaptiveWindows(Emitter& emitter, Dim length, Dim count) {
    const Tensor window = emitter.Iota(count, 0, 2);
    const Tensor start = window * window.Size(length) / window.Size(count);
    const Tensor end =
        ((window + 1) * window.Size(length) + window.Size(count - 1)) / window.Size(count);
    const Tensor place = start + emitter.Iota(CeilDiv(length, count) + 1, 1, 2);
    inside = place < end;
    places = Minimum(place, end - 1);
    sizes = end - start;
  }

  Tensor inside;
  Tensor places;
  Tensor sizes;
};

Tensor AdaptiveAveragePool(Call& call, Tensor x) {
  const int64_t rank = SpatialRank(call);
  const int64_t leading = x.rank() - rank;
  const Shape counts = call.PerAxis("output_size", rank, Shape());
  Ints whole_axes;
  for (int64_t axis = leading; axis < x.rank(); ++axis) {
    const Dim count = counts[axis - leading];
    if (count == x.dim(axis) && count != 1) continue;
    if (count == 1) {
      whole_axes.push_back(axis);
      continue;
    }
    const AdaptiveWindows windows(call.emitter(), x.dim(axis), count);
    const Tensor inside = TableAlong(windows.inside, x, axis);
    const Tensor sums = Where(inside, x.Take(axis, windows.places), 0).Reduce("sum", {axis + 1});
    x = sums.Squeeze({axis + 1}) / windows.sizes.Along(axis, x.rank()).To(x.dtype());
  }
  return x.Reduce("mean", whole_axes);
}

Results AdaptiveMaxPool(Call& call) {
  const Tensor x = call.Input();
  const int64_t rank = SpatialRank(call);
  Tensors places;
  for (const Dim count : call.PerAxis("output_size", rank, Shape())) {
    places.push_back(
        AdaptiveWindows(call.emitter(), x.dim(std::ssize(places) - rank), count).places);
  }
  return MaxWithPlaces(x, places);
}

Tensor AdaptiveAveragePoolGradient(Call& call, Tensor gradient, Tensor x) {
  for (int64_t axis = x.rank() - SpatialRank(call); axis < x.rank(); ++axis) {
    const AdaptiveWindows windows(call.emitter(), x.dim(axis), gradient.dim(axis));
    gradient = SpreadOverWindows(gradient / windows.sizes.Along(axis, x.rank()).To(x.dtype()), axis,
                                 windows.places, windows.inside, x.dim(axis));
  }
  return gradient;
}

// Puts each element where the argument `indices` says, in planes of zeros of this size.
Tensor Unpooled(Call& call, Tensor x, const Shape& plane, const char* kind) {
  // The indices already reflect these.
  call.Ignore({"kernel_size", "stride", "padding", "dilation", "ceil_mode"});
  const int64_t axis = x.rank() - std::ssize(plane);
  const Shape leading = SizesOf(x, Span(0, axis));
  const Shape flat = Join(leading, {sdk::ElementCount(SizesOf(x, Span(axis, x.rank())))});
  const Tensor zeros = x.Real(0).Broadcast(Join(leading, {sdk::ElementCount(plane)}));
  return ScatterAlong(zeros, axis, call.Get("indices").Reshape(flat), x.Reshape(flat), kind)
      .Reshape(Join(leading, plane));
}

Tensor MaxPoolGradient(Call& call, Tensor gradient, Tensor x) {
  const Shape plane = SizesOf(x, Span(x.rank() - SpatialRank(call), x.rank()));
  return WithZeroSlope(Unpooled(call, gradient, plane, "sum"), x);
}

}  // namespace

Rows PoolingOps() {
  return {
      {"max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices "
       "max_pool3d_with_indices",
       MaxPool},
      {"avg_pool1d avg_pool2d avg_pool3d", Promotion::kFormula, AveragePool},
      {"adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d "
       "_adaptive_avg_pool3d",
       Promotion::kFormula, AdaptiveAveragePool},
      {"adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d", AdaptiveMaxPool},
      {"fractional_max_pool2d fractional_max_pool3d", FractionalMaxPool},
      {"max_unpool2d max_unpool3d",
       [](Call& c) { return Unpooled(c, c.Input(), c.Sizes("output_size"), "replace"); }},
      {"max_pool2d_with_indices_backward", Promotion::kFormula, MaxPoolGradient},
      {"avg_pool2d_backward", Promotion::kFormula, AveragePoolGradient},
      {"_adaptive_avg_pool2d_backward", Promotion::kFormula, AdaptiveAveragePoolGradient},
  };
}

}  // namespace geartrain::pt2
