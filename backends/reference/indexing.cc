// Gather, blend and scatter.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "backends/reference/combiner.h"
#include "backends/reference/kernel.h"
#include "backends/reference/lanes.h"
#include "backends/reference/loop.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::reference {
namespace {

absl::Status OutOfRange(int64_t index, int64_t axis, int64_t size) {
  return absl::OutOfRangeError(
      absl::StrCat("index ", index, " is out of range for axis ", axis, " of size ", size));
}

// Sees x as [outer, addressed, inner], and the gathered tensor as [outer, picks, inner].
class Addressing {
 public:
  Addressing(sdk::Node node, size_t first_index, sdk::Value gathered, Kernel& kernel)
      : wrap_(node.GetFlag("wrap")) {
    const Ints sizes = node.operand(0).sizes();
    const int64_t first_axis = node.GetInt("axis");
    const int64_t end_axis = first_axis + static_cast<int64_t>(node.operand_count() - first_index);
    const Ints gathered_sizes = gathered.sizes();
    const Ints picks(gathered_sizes.begin() + first_axis,
                     gathered_sizes.end() - (node.operand(0).rank() - end_axis));
    const Ints strides = Strides(sizes);
    for (int64_t axis = first_axis; axis < end_axis; ++axis) {
      const size_t operand = first_index + axis - first_axis;
      const Loop loop(picks,
                      {Strides(picks), Strides(node.operand(operand).sizes(), picks.size())});
      indices_.push_back({operand, axis, sizes[axis], strides[axis], loop});
    }
    outer_ = ProductBefore(sizes, first_axis);
    outer_stride_ = ProductFrom(sizes, first_axis);
    inner_ = ProductFrom(sizes, end_axis);
    pick_count_ = Product(picks);
    offsets_ = kernel.Reserve({pick_count_});
  }

  int64_t inner() const { return inner_; }

  // Calls visit(offset in x, offset in the gathered tensor) for each run of inner() elements.
  template <typename Visit>
  absl::Status ForEachPick(const Call& call, Visit visit) const {
    auto* offsets = call.Scratch<int64_t>(offsets_);
    std::fill_n(offsets, pick_count_, 0);
    for (const Index& index : indices_) GT_RETURN_IF_ERROR(AddOffsets(index, call, offsets));
    for (int64_t outer = 0; outer < outer_; ++outer) {
      for (int64_t pick = 0; pick < pick_count_; ++pick) {
        visit(outer * outer_stride_ + offsets[pick], (outer * pick_count_ + pick) * inner_);
      }
    }
    return absl::OkStatus();
  }

 private:
  // An index operand, and the axis of x that it addresses.
  struct Index {
    size_t operand;
    int64_t axis;
    int64_t size;
    int64_t stride;
    Loop loop;
  };

  absl::Status AddOffsets(const Index& index, const Call& call, int64_t* offsets) const {
    const auto* values = static_cast<const int64_t*>(call.operands[index.operand]);
    std::optional<int64_t> stray;
    index.loop.ForEach([&](const Offsets& at) {
      const int64_t value = values[at[1]];
      const int64_t place = wrap_ && value < 0 ? value + index.size : value;
      if (place >= 0 && place < index.size) {
        offsets[at[0]] += place * index.stride;
      } else if (!stray) {
        stray = value;
      }
    });
    return stray ? OutOfRange(*stray, index.axis, index.size) : absl::OkStatus();
  }

  bool wrap_;
  std::vector<Index> indices_;
  int64_t outer_;
  int64_t outer_stride_;
  int64_t inner_;
  int64_t pick_count_;
  size_t offsets_;
};

void CopyElements(gt_dtype dtype, const void* from, int64_t from_offset, void* to,
                  int64_t to_offset, int64_t count) {
  const size_t bytes = gt_dtype_size(dtype);
  std::memcpy(static_cast<std::byte*>(to) + to_offset * bytes,
              static_cast<const std::byte*>(from) + from_offset * bytes, count * bytes);
}

Kernel ScatterReplacing(sdk::Node node) {
  Kernel kernel;
  const Addressing addressing(node, 2, node.operand(1), kernel);
  const gt_dtype dtype = node.result().dtype();
  const int64_t count = node.result().element_count();
  kernel.run = [=](const Call& call) {
    CopyElements(dtype, call.operands[0], 0, call.results[0], 0, count);
    return addressing.ForEachPick(call, [&](int64_t place, int64_t update) {
      CopyElements(dtype, call.operands[1], update, call.results[0], place, addressing.inner());
    });
  };
  return kernel;
}

template <typename Lane>
Kernel ScatterCombining(sdk::Node node) {
  Kernel kernel;
  const Addressing addressing(node, 2, node.operand(1), kernel);
  const gt_dtype dtype = node.result().dtype();
  const int64_t count = node.result().element_count();
  const Combiner<Lane> combine(node.GetString("kind"), dtype);
  const size_t totals_slot = kernel.Reserve({count});
  const size_t updates_slot = kernel.Reserve({addressing.inner()});
  kernel.flops = static_cast<double>(node.operand(1).element_count());
  kernel.run = [=](const Call& call) {
    Lane* totals = call.Scratch<Lane>(totals_slot);
    Lane* updates = call.Scratch<Lane>(updates_slot);
    Load(dtype, call.operands[0], {0, count}, totals);
    GT_RETURN_IF_ERROR(addressing.ForEachPick(call, [&](int64_t place, int64_t update) {
      Load(dtype, call.operands[1], {update, addressing.inner()}, updates);
      for (int64_t i = 0; i < addressing.inner(); ++i) {
        totals[place + i] = combine(totals[place + i], updates[i]);
      }
    }));
    Store(dtype, call.results[0], {0, count}, totals);
    return absl::OkStatus();
  };
  return kernel;
}

}  // namespace

Kernel Gather(sdk::Node node) {
  Kernel kernel;
  const Addressing addressing(node, 1, node.result(), kernel);
  const gt_dtype dtype = node.result().dtype();
  kernel.run = [=](const Call& call) {
    return addressing.ForEachPick(call, [&](int64_t from, int64_t to) {
      CopyElements(dtype, call.operands[0], from, call.results[0], to, addressing.inner());
    });
  };
  return kernel;
}

Kernel Blend(sdk::Node node) {
  const int64_t axis = node.GetInt("axis");
  const Ints sizes = node.operand(0).sizes();
  const int64_t count = node.result().element_count();
  const int64_t length = node.result().dim(axis).raw();
  const int64_t inner = ProductFrom(sizes, axis + 1);
  const gt_dtype dtype = node.result().dtype();
  const size_t operands = node.operand_count();
  return {.run = [=](const Call& call) {
    for (int64_t at = 0; at < count; ++at) {
      const int64_t place = at / inner % length;
      double sum = 0;
      for (size_t i = 1; i < operands; i += 2) {
        const int64_t index = static_cast<const int64_t*>(call.operands[i])[place];
        if (index < 0 || index >= sizes[axis]) return OutOfRange(index, axis, sizes[axis]);
        double element = 0;
        double weight = 0;
        const int64_t from = (at / inner / length * sizes[axis] + index) * inner + at % inner;
        Load(dtype, call.operands[0], {from, 1}, &element);
        Load(dtype, call.operands[i + 1], {place, 1}, &weight);
        sum += element * weight;
      }
      Store(dtype, call.results[0], {at, 1}, &sum);
    }
    return absl::OkStatus();
  }};
}

Kernel Scatter(sdk::Node node) {
  if (node.GetString("kind") == "replace") return ScatterReplacing(node);
  return WithLaneOf(node.result().dtype(),
                    [&]<typename Lane>(Lane) { return ScatterCombining<Lane>(node); });
}

}  // namespace geartrain::reference
