#include "api/compile/example_strides.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

using Strides = std::array<int64_t, GT_MAX_RANK>;

// The sizes have not been checked yet, so their product may wrap.
template <typename Axes>
Strides DenseStrides(const int64_t* shape, const Axes& fastest_first) {
  Strides strides = {};
  uint64_t stride = 1;
  for (const int axis : fastest_first)
    strides[axis] = static_cast<int64_t>(std::exchange(stride, stride * shape[axis]));
  return strides;
}

auto RowMajorOrder(int rank) { return std::views::iota(0, rank) | std::views::reverse; }

bool SameStrides(absl::Span<const int64_t> shape, const int64_t* a, const int64_t* b) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

}  // namespace

ExampleStrides::ExampleStrides(const Shape& shape, Shape strides) : strides_(std::move(strides)) {
  for (const int axis : RowMajorOrder(static_cast<int>(shape.size()))) order_.push_back(axis);
  const auto is_dense = [&] {
    return SameStrides(shape, strides_.data(), DenseStrides(shape.data(), order_).data());
  };
  if (is_dense()) return;
  std::ranges::stable_sort(order_, {}, [&](int axis) { return strides_[axis]; });
  if (!is_dense()) order_.clear();
}

absl::Status ExampleStrides::Check(const gt_tensor& tensor, std::string_view name) const {
  const Strides dense = DenseStrides(tensor.shape, order_);
  const Strides packed = DenseStrides(tensor.shape, RowMajorOrder(tensor.rank));
  const int64_t* wanted = order_.empty() ? strides_.data() : dense.data();
  const int64_t* given = tensor.strides != nullptr ? tensor.strides : packed.data();
  if (IsEmpty(tensor) || SameStrides(ShapeOf(tensor), given, wanted)) return absl::OkStatus();
  const auto text = [&](const int64_t* strides) {
    return absl::StrCat("[", absl::StrJoin(strides, strides + tensor.rank, ", "), "]");
  };
  return absl::InvalidArgumentError(absl::StrCat(
      "input '", name, "' has the strides ", text(given), " and must have ", text(wanted),
      ", since those of its example decided which memory the model reads or changes; pass ",
      SameStrides(ShapeOf(tensor), wanted, packed.data()) ? "a contiguous tensor" : "such a tensor",
      ", or export with an example that is laid out like this one"));
}

}  // namespace geartrain
