#include "plugins/rows/place.h"

namespace geartrain::rows {
namespace {

using sdk::Dim;
using sdk::Shape;

Dim Product(const Shape& shape, int64_t first, int64_t end) {
  return sdk::ElementCount({shape.begin() + first, shape.begin() + end});
}

// The axes of size 1 that have this many elements ahead of them.
sdk::Ints OnesAfter(const Shape& shape, Dim ahead) {
  sdk::Ints axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1 && Product(shape, 0, axis) == ahead) axes.push_back(axis);
  }
  return axes;
}

// A batch of one fits between any two axes, so sizes alone say little about where it goes.
std::optional<Place> OneRowAfterReshape(Place place, const Shape& from, const Shape& to) {
  const Dim ahead = Product(from, 0, place.axis);
  const sdk::Ints before = from[place.axis] == 1 ? OnesAfter(from, ahead) : sdk::Ints();
  const sdk::Ints after = OnesAfter(to, ahead);
  if (after.size() == 1) return Place{after[0]};
  if (!after.empty()) {
    if (after.size() != before.size()) return std::nullopt;
    return Place{after[0] + place.axis - before[0]};
  }
  if (ahead != 1 || to.empty()) return std::nullopt;
  return Place{0, to[0]};
}

}  // namespace

std::optional<Place> AfterReshape(Place place, Dim batch, const Shape& from, const Shape& to) {
  if (batch == 1) return OneRowAfterReshape(place, from, to);
  const Dim row = place.inner * Product(from, place.axis + 1, std::ssize(from));
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    const Dim behind = Product(to, axis + 1, std::ssize(to));
    const Dim inner = FloorDiv(row, behind);
    if (inner.valid() && inner * behind == row && Mod(to[axis], batch * inner) == 0)
      return Place{axis, inner};
  }
  return std::nullopt;
}

}  // namespace geartrain::rows
