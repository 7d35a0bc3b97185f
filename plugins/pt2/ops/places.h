// Finding places along an axis, and writing to them.
#ifndef PLUGINS_PT2_OPS_PLACES_H_
#define PLUGINS_PT2_OPS_PLACES_H_

#include <cstdint>

#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {

// As torch.scatter. `values` broadcasts to the shape of `index`.
Tensor ScatterAlong(Tensor x, int64_t axis, Tensor index, Tensor values, const char* kind);
// Writes whole slices. `values` broadcasts to the shape of x.Take(axis, index).
Tensor ScatterSlices(Tensor x, int64_t axis, Tensor index, Tensor values, const char* kind);
// The `values` that equal the maximum or minimum which ScatterAlong left at their place.
struct Winners {
  Winners(Tensor extremes, int64_t axis, Tensor index, Tensor values);

  // Both are like `extremes`.
  Tensor sum;
  Tensor count;
};
// `x`, with `part` in place of what `view` reads.
Tensor Overwritten(Call& call, Tensor x, const View& view, Tensor part);
// The values in ascending order, and their places. Stable; NaN is the largest.
Tensors SortAlong(Tensor x, int64_t axis);
// The flat places of the true elements of `mask` in order, and then those of the others.
Tensor TruePlacesFirst(Tensor mask);
// Only those of the true ones, whose number depends on data.
Tensor TruePlaces(Tracer& tracer, Tensor mask);
// The coordinates of flat places in a tensor of this shape, along a new last axis.
Tensor Unravel(Tensor places, const Shape& shape);
// The same, as a list for each axis.
Tensors Coordinates(Tensor places, const Shape& shape);
// As torch.nonzero with as_tuple.
Results TrueCoordinates(Call& call);
// One more than the largest of these integers, or 0.
Tensor CountOfClasses(Tensor x);
// As torch.searchsorted, along the last axis.
Tensor SearchSorted(Tensor sorted, Tensor values, bool right);
// How often the largest value that `size` may take can be halved before nothing is left.
int64_t HalvingCount(Dim size);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_OPS_PLACES_H_
