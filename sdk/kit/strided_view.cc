#include "geartrain/kit/strided_view.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <utility>

namespace geartrain {

using sdk::Ints;

namespace {

// Keeps them sorted and distinct.
void AddBoundary(Ints& boundaries, int64_t boundary) {
  const auto place = std::lower_bound(boundaries.begin(), boundaries.end(), boundary);
  if (place == boundaries.end() || *place != boundary) boundaries.insert(place, boundary);
}

}  // namespace

StridedView StridedView::Packed(const Ints& sizes) {
  StridedView view{sizes, Ints(sizes.size())};
  std::exclusive_scan(sizes.rbegin(), sizes.rend(), view.strides.rbegin(), int64_t{1},
                      std::multiplies<>());
  return view;
}

int64_t StridedView::element_count() const {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

bool StridedView::IsContiguous() const {
  int64_t inner = 1;
  for (size_t axis = sizes.size(); axis-- > 0; inner *= sizes[axis]) {
    if (sizes[axis] != 1 && strides[axis] != inner) return false;
  }
  return true;
}

StridedView StridedView::Transposed(const Ints& permutation) const {
  StridedView view = *this;
  for (size_t axis = 0; axis < permutation.size(); ++axis) {
    view.sizes[axis] = sizes[permutation[axis]];
    view.strides[axis] = strides[permutation[axis]];
  }
  return view;
}

StridedView StridedView::BroadcastTo(const Ints& shape) const {
  StridedView view{shape, Ints(shape.size(), 0), offset};
  const size_t added = shape.size() - sizes.size();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] != 1) view.strides[added + axis] = strides[axis];
  }
  return view;
}

StridedView StridedView::Sliced(const Ints& starts, const Ints& shape, const Ints& steps) const {
  StridedView view{shape, strides, offset};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    view.offset += starts[axis] * strides[axis];
    // A step that is never taken may be large enough to overflow.
    if (shape[axis] > 1) view.strides[axis] *= steps[axis];
  }
  return view;
}

StridedView StridedView::Collapsed() const {
  StridedView view{{}, {}, offset};
  view.sizes.reserve(sizes.size());
  view.strides.reserve(sizes.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    if (!view.sizes.empty() && view.strides.back() == strides[axis] * sizes[axis]) {
      view.sizes.back() *= sizes[axis];
      view.strides.back() = strides[axis];
    } else {
      view.sizes.push_back(sizes[axis]);
      view.strides.push_back(strides[axis]);
    }
  }
  return view;
}

std::optional<StridedView> StridedView::Reshaped(const Ints& shape) const {
  // Each new axis must be a factor of one collapsed axis. They are split off from the inside.
  StridedView rest = Collapsed();
  StridedView view{shape, Ints(shape.size(), 0), offset};
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (rest.sizes.empty() || rest.sizes.back() % shape[axis] != 0) return std::nullopt;
    view.strides[axis] = rest.strides.back();
    rest.sizes.back() /= shape[axis];
    rest.strides.back() *= shape[axis];
    if (rest.sizes.back() == 1) {
      rest.sizes.pop_back();
      rest.strides.pop_back();
    }
  }
  return view;
}

StridedView StridedView::Axes(int64_t first, int64_t last) const {
  return {Ints(sizes.begin() + first, sizes.begin() + last),
          Ints(strides.begin() + first, strides.begin() + last)};
}

std::vector<int64_t> StridedView::Positions() const {
  std::vector<int64_t> positions;
  positions.reserve(element_count());
  positions.push_back(offset);
  for (size_t axis = sizes.size(); axis-- > 0;) {
    const size_t inner = positions.size();
    for (int64_t index = 1; index < sizes[axis]; ++index) {
      for (size_t i = 0; i < inner; ++i) positions.push_back(positions[i] + index * strides[axis]);
    }
  }
  return positions;
}

std::optional<StridedView> ApplyView(sdk::Node node, const StridedView& operand) {
  const Ints shape = node.result().sizes();
  if (node.Is("reshape")) return operand.Reshaped(shape);
  if (node.Is("transpose")) return operand.Transposed(node.GetInts("permutation"));
  if (node.Is("broadcast")) return operand.BroadcastTo(shape);
  if (node.Is("slice")) return operand.Sliced(node.GetInts("starts"), shape, node.GetInts("steps"));
  if (!node.Is("reverse")) return std::nullopt;
  StridedView view = operand;
  for (const int64_t axis : node.GetInts("axes")) {
    view.offset += (view.sizes[axis] - 1) * view.strides[axis];
    view.strides[axis] = -view.strides[axis];
  }
  return view;
}

bool AlignViews(const std::vector<StridedView*>& views) {
  // Wherever any view has a boundary between axes, the common shape has one too.
  Ints boundaries;
  for (const StridedView* view : views) {
    int64_t inner = 1;
    int64_t next_stride = 0;
    for (size_t axis = view->sizes.size(); axis-- > 0;) {
      if (view->sizes[axis] == 1) continue;
      if (inner > 1 && view->strides[axis] != next_stride) AddBoundary(boundaries, inner);
      inner *= view->sizes[axis];
      next_stride = view->strides[axis] * view->sizes[axis];
    }
    if (inner > 1) AddBoundary(boundaries, inner);
  }
  Ints shape(boundaries.size());
  int64_t inner = 1;
  for (size_t i = 0; i < boundaries.size(); inner = boundaries[i++]) {
    if (boundaries[i] % inner != 0) return false;
    shape[shape.size() - 1 - i] = boundaries[i] / inner;
  }
  for (StridedView* view : views) {
    std::optional<StridedView> aligned = view->Reshaped(shape);
    if (!aligned) return false;
    *view = *std::move(aligned);
  }
  return true;
}

}  // namespace geartrain
