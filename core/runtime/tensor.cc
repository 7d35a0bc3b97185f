#include "core/runtime/tensor.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "core/base/memory.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

struct Axis {
  int64_t size = 1;
  int64_t stride = 0;  // In bytes.
};

// A tensor's axes from the innermost out, without those of size 1, and merged where they can be.
struct Layout {
  explicit Layout(const gt_tensor& tensor)
      : data(static_cast<std::byte*>(tensor.data)),
        element(static_cast<int64_t>(gt_dtype_size(tensor.dtype))) {
    int64_t packed = element;
    axes[0] = {1, element};
    for (int axis = tensor.rank - 1; axis >= 0; packed *= tensor.shape[axis--]) {
      if (tensor.shape[axis] == 1) continue;
      const Axis next = {tensor.shape[axis],
                         tensor.strides != nullptr ? tensor.strides[axis] * element : packed};
      Axis& last = axes[rank - 1];
      if (last.size == 1) {
        last = next;
      } else if (next.stride == last.size * last.stride) {
        last.size *= next.size;
      } else {
        axes[rank++] = next;
      }
    }
  }

  // Calls `visit` with the start of each run along the innermost axis, in row-major order.
  template <typename Visit>
  void ForEachRow(Visit visit) const {
    std::array<int64_t, GT_MAX_RANK> index = {};
    int64_t offset = 0;
    for (int axis = 0; axis < rank;) {
      visit(data + offset);
      for (axis = 1; axis < rank && ++index[axis] == axes[axis].size; ++axis) {
        offset -= (axes[axis].size - 1) * axes[axis].stride;
        index[axis] = 0;
      }
      if (axis < rank) offset += axes[axis].stride;
    }
  }

  std::byte* data;
  int64_t element;
  std::array<Axis, GT_MAX_RANK> axes;
  int rank = 1;
};

template <size_t kBytes>
void CopyElements(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
                  int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * to_stride, from + i * from_stride, kBytes);
}

void CopyRow(const Layout& layout, const std::byte* from, int64_t from_stride, std::byte* to,
             int64_t to_stride) {
  const int64_t count = layout.axes[0].size;
  if (from_stride == to_stride) {
    std::memcpy(to, from, count * layout.element);
    return;
  }
  switch (layout.element) {
    case 1:
      return CopyElements<1>(from, from_stride, to, to_stride, count);
    case 2:
      return CopyElements<2>(from, from_stride, to, to_stride, count);
    case 4:
      return CopyElements<4>(from, from_stride, to, to_stride, count);
    default:
      return CopyElements<8>(from, from_stride, to, to_stride, count);
  }
}

// A result points at the shape, which comes first.
struct DeviceResult {
  int64_t shape[GT_MAX_RANK];
  Block block;
};

std::byte* AlignPointer(std::byte* pointer, size_t alignment) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  return pointer + (AlignUp(address, alignment) - address);
}

}  // namespace

std::vector<Shape> ShapesOf(absl::Span<const gt_tensor> tensors) {
  std::vector<Shape> shapes;
  for (const gt_tensor& tensor : tensors) {
    shapes.emplace_back(ShapeOf(tensor).begin(), ShapeOf(tensor).end());
  }
  return shapes;
}

absl::Status CheckTensorType(const gt_tensor& tensor) {
  GT_REQUIRE(tensor.rank >= 0 && tensor.rank <= GT_MAX_RANK &&
                 (tensor.shape != nullptr || tensor.rank == 0),
             "it has no shape, or a rank outside 0 to ", GT_MAX_RANK);
  GT_REQUIRE(std::ranges::all_of(ShapeOf(tensor), [](int64_t size) { return size >= 0; }),
             "it has a negative size");
  return CheckType(TypeOf(tensor));
}

absl::Status CheckTensor(const gt_tensor& tensor) {
  GT_RETURN_IF_ERROR(CheckTensorType(tensor));
  GT_REQUIRE(!IsOnDevice(tensor), "it must be in host memory");
  GT_REQUIRE(IsEmpty(tensor) || (tensor.data != nullptr && HasSaneStrides(tensor)),
             "it has no data, or impossible strides");
  return absl::OkStatus();
}

bool AllocateResult(const Type& type, gt_tensor& result) {
  const size_t shape_bytes = type.shape.size() * sizeof(int64_t);
  const size_t bytes = type.bytes();
  // malloc recycles the memory of earlier results, which saves their page faults.
  auto* shape = static_cast<int64_t*>(std::malloc(shape_bytes + kAlignment + bytes + kSlackBytes));
  if (shape == nullptr) return false;
  std::ranges::copy(type.shape, shape);
  std::byte* data = AlignPointer(reinterpret_cast<std::byte*>(shape) + shape_bytes, kAlignment);
  if (bytes >= 2 * kHugePageBytes) {
    std::byte* first = AlignPointer(data, kHugePageBytes);
    madvise(first, (data + bytes - first) / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
  }
  result = {.data = data, .shape = shape, .dtype = type.dtype, .rank = type.rank()};
  return true;
}

absl::Status AllocateResult(const Type& type, Accelerator& device, void* stream,
                            gt_tensor& result) {
  GT_ASSIGN_OR_RETURN(Block block, device.AllocateResult(type.bytes(), stream));
  auto* owner = new DeviceResult{.block = std::move(block)};
  std::ranges::copy(type.shape, owner->shape);
  result = {.data = owner->block.data(),
            .shape = owner->shape,
            .dtype = type.dtype,
            .rank = type.rank(),
            .device_type = device.table().dlpack_type,
            .device_index = device.identity().index,
            .stream = stream};
  return absl::OkStatus();
}

void FreeResult(gt_tensor& result) {
  if (IsOnDevice(result)) {
    delete reinterpret_cast<const DeviceResult*>(result.shape);
  } else {
    std::free(const_cast<int64_t*>(result.shape));
  }
  result = {};
}

bool IsPacked(const gt_tensor& tensor) {
  if ((reinterpret_cast<uintptr_t>(tensor.data) & (gt_dtype_size(tensor.dtype) - 1)) != 0)
    return false;
  if (tensor.strides == nullptr) return true;
  int64_t packed = 1;
  for (int axis = tensor.rank - 1; axis >= 0; packed *= tensor.shape[axis--]) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != packed) return false;
  }
  return true;
}

bool HasSaneStrides(const gt_tensor& tensor) {
  for (int axis = 0; tensor.strides != nullptr && axis < tensor.rank; ++axis) {
    const int64_t limit =
        static_cast<int64_t>(kMaxBytes / gt_dtype_size(tensor.dtype)) / tensor.shape[axis];
    if (tensor.shape[axis] > 1 && (tensor.strides[axis] > limit || tensor.strides[axis] < -limit))
      return false;
  }
  return true;
}

void CopyToPacked(const gt_tensor& from, std::byte* to) {
  const Layout layout(from);
  layout.ForEachRow([&](const std::byte* row) {
    CopyRow(layout, row, layout.axes[0].stride, to, layout.element);
    to += layout.axes[0].size * layout.element;
  });
}

void CopyFromPacked(const std::byte* from, const gt_tensor& to) {
  const Layout layout(to);
  layout.ForEachRow([&](std::byte* row) {
    CopyRow(layout, from, layout.element, row, layout.axes[0].stride);
    from += layout.axes[0].size * layout.element;
  });
}

}  // namespace geartrain
