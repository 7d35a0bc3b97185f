// Max, average and adaptive pooling over the last one to three axes.
#include "plugins/pt2/ops/shared.h"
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

// The maximum of each window, and its place among the flattened spatial axes: the last NaN's, or
// else the first maximum's. `places` has a [window, element] table for each spatial axis.
Results MaxWithPlaces(Tensor x, const Tensors& places) {
  const int64_t leading = x.rank() - std::ssize(places);
  const Shape spatial = SizesOf(x, Span(leading, x.rank()));
  const Tensor past_end = x.emitter().Size(GT_I64, sdk::ElementCount(spatial));
  Tensor flat = x.emitter().Iota(sdk::ElementCount(spatial)).Reshape(spatial).WithRank(x.rank());
  Ints elements;
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    x = x.Take(leading + 2 * i, places[i]);
    flat = flat.Take(leading + 2 * i, places[i]);
    elements.push_back(leading + 2 * i + 1);
  }
  const Tensor largest = x.Reduce("max", elements);
  const Tensor last_nan = Where(IsNan(x), flat, 0).Reduce("max", elements);
  const Tensor first_largest = Where(Eq(x, largest), flat, past_end).Reduce("min", elements);
  return {largest.Squeeze(elements),
          Where(IsNan(largest), last_nan, first_largest).Squeeze(elements)};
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
  return {largest, MaxWithPlaces(x, places)[1]};
}

Tensor AveragePool(Call& call, Tensor x) {
  const std::vector<Windows> all = ReadWindows(call, x);
  const bool ceil_mode = call.Flag("ceil_mode");
  const bool counts_padding = call.Flag("count_include_pad", true);
  const Tensor sums = ReduceWindows(x, "sum", all, ceil_mode);
  if (call.Has("divisor_override")) return sums / call.Operand("divisor_override", x.dtype());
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
  return sums / divisor.To(x.dtype());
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
    const Tensor inside =
        windows.inside.Reshape(Join(windows.inside.shape(), Shape(x.rank() - axis - 1, 1)));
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
  };
}

}  // namespace geartrain::pt2
