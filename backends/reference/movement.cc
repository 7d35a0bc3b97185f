// Ops that only move elements. Each is a list of strided copies into the result.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "backends/reference/kernel.h"
#include "backends/reference/loop.h"

namespace geartrain::reference {
namespace {

// Where the elements of a box lie within a tensor.
struct View {
  Ints strides;
  int64_t offset = 0;
};

View Whole(sdk::Value value) { return {Strides(value.sizes())}; }

View Part(sdk::Value value, const Ints& sizes, const Ints& starts, const Ints& steps) {
  View view = Whole(value);
  if (Product(sizes) == 0) return view;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    view.offset += starts[axis] * view.strides[axis];
    // A step that is never taken may be large enough to overflow.
    if (sizes[axis] > 1) view.strides[axis] *= steps[axis];
  }
  return view;
}

constexpr size_t kFrom = 0;
constexpr size_t kTo = 1;

// Goes tile by tile, so that a transposition uses all of each cache line that it touches.
template <int64_t kBytes>
void CopyPlane(const std::byte* from, std::byte* to, Axis rows, Axis columns) {
  constexpr int64_t kTile = 16;
  if (columns.strides[kFrom] == 1 && columns.strides[kTo] == 1) {
    for (int64_t row = 0; row < rows.size; ++row) {
      std::memcpy(to + row * rows.strides[kTo] * kBytes, from + row * rows.strides[kFrom] * kBytes,
                  columns.size * kBytes);
    }
    return;
  }
  for (int64_t top = 0; top < rows.size; top += kTile) {
    const int64_t bottom = std::min(top + kTile, rows.size);
    for (int64_t left = 0; left < columns.size; left += kTile) {
      const int64_t right = std::min(left + kTile, columns.size);
      for (int64_t row = top; row < bottom; ++row) {
        for (int64_t column = left; column < right; ++column) {
          std::memcpy(to + (row * rows.strides[kTo] + column * columns.strides[kTo]) * kBytes,
                      from + (row * rows.strides[kFrom] + column * columns.strides[kFrom]) * kBytes,
                      kBytes);
        }
      }
    }
  }
}

auto PlaneCopier(int64_t element_bytes) {
  if (element_bytes == 1) return CopyPlane<1>;
  if (element_bytes == 2) return CopyPlane<2>;
  return element_bytes == 4 ? CopyPlane<4> : CopyPlane<8>;
}

// Copies a box of elements from an operand to the result.
class Copy {
 public:
  Copy(size_t operand, const Ints& sizes, const View& from, const View& to)
      : operand_(operand),
        from_(from.offset),
        to_(to.offset),
        planes_(sizes, {from.strides, to.strides}),
        columns_(planes_.TakeInnermost()),
        rows_(planes_.TakeDensest(kFrom)) {}

  void Run(const Call& call, int64_t element_bytes) const {
    const auto* from = static_cast<const std::byte*>(call.operands[operand_]);
    auto* to = static_cast<std::byte*>(call.results[0]);
    planes_.ForEach([&](const Offsets& at) {
      PlaneCopier(element_bytes)(from + (from_ + at[kFrom]) * element_bytes,
                                 to + (to_ + at[kTo]) * element_bytes, rows_, columns_);
    });
  }

 private:
  size_t operand_;
  int64_t from_;
  int64_t to_;
  Loop planes_;
  Axis columns_;
  Axis rows_;
};

Kernel Copies(sdk::Node node, std::vector<Copy> copies) {
  const auto element_bytes = static_cast<int64_t>(gt_dtype_size(node.result().dtype()));
  return {[element_bytes, copies = std::move(copies)](const Call& call) {
    for (const Copy& copy : copies) copy.Run(call, element_bytes);
    return absl::OkStatus();
  }};
}

// Fills all of the result from a view of an operand.
Copy Fill(sdk::Node node, size_t operand, const View& from) {
  return {operand, node.result().sizes(), from, Whole(node.result())};
}

// Puts all of an operand into a slice of the result.
Copy Place(sdk::Node node, size_t operand, const Ints& starts, const Ints& steps) {
  const Ints sizes = node.operand(operand).sizes();
  return {operand, sizes, Whole(node.operand(operand)), Part(node.result(), sizes, starts, steps)};
}

}  // namespace

Kernel Iota(sdk::Node node) {
  return {[size = node.GetInt("size")](const Call& call) {
    auto* result = static_cast<int64_t*>(call.results[0]);
    std::iota(result, result + size, int64_t{0});
    return absl::OkStatus();
  }};
}

Kernel Size(sdk::Node node) {
  return {[value = node.GetInt("value")](const Call& call) {
    *static_cast<int64_t*>(call.results[0]) = value;
    return absl::OkStatus();
  }};
}

Kernel Transpose(sdk::Node node) {
  const Ints strides = Strides(node.operand(0).sizes());
  View from;
  for (const int64_t axis : node.GetInts("permutation")) from.strides.push_back(strides[axis]);
  return Copies(node, {Fill(node, 0, from)});
}

Kernel Broadcast(sdk::Node node) {
  return Copies(node, {Fill(node, 0, {Strides(node.operand(0).sizes(), node.result().rank())})});
}

Kernel Slice(sdk::Node node) {
  const View from =
      Part(node.operand(0), node.result().sizes(), node.GetInts("starts"), node.GetInts("steps"));
  return Copies(node, {Fill(node, 0, from)});
}

Kernel Reverse(sdk::Node node) {
  const Ints sizes = node.result().sizes();
  View from = Whole(node.operand(0));
  for (const int64_t axis : node.GetInts("axes")) {
    from.offset += (sizes[axis] - 1) * from.strides[axis];
    from.strides[axis] = -from.strides[axis];
  }
  return Copies(node, {Fill(node, 0, from)});
}

Kernel UpdateSlice(sdk::Node node) {
  return Copies(node, {Fill(node, 0, Whole(node.operand(0))),
                       Place(node, 1, node.GetInts("starts"), node.GetInts("steps"))});
}

Kernel Concat(sdk::Node node) {
  const int64_t axis = node.GetInt("axis");
  const Ints steps(node.result().rank(), 1);
  Ints starts(node.result().rank(), 0);
  std::vector<Copy> copies;
  for (size_t i = 0; i < node.operand_count(); ++i) {
    copies.push_back(Place(node, i, starts, steps));
    starts[axis] += node.operand(i).dim(axis).raw();
  }
  return Copies(node, std::move(copies));
}

Kernel Pad(sdk::Node node) {
  const int64_t rank = node.result().rank();
  return Copies(
      node, {Fill(node, 1, {Ints(rank, 0)}), Place(node, 0, node.GetInts("low"), Ints(rank, 1))});
}

}  // namespace geartrain::reference
