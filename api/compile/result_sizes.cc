#include "api/compile/result_sizes.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "api/records/records.h"
#include "core/base/status.h"
#include "core/runtime/tensor.h"

namespace geartrain {

absl::StatusOr<ResultSizes> ResultSizes::Of(const Graph& graph) {
  ResultSizes sizes;
  GT_ASSIGN_OR_RETURN(sizes.axes_, ReadRecords<record::ResultSize>(graph));
  std::vector<Type> outputs;
  for (const Node& node : graph) {
    if (node.role() == OpRole::kOutput) outputs.push_back(node.operand_type(0));
  }
  const int64_t results = std::ssize(outputs) - std::ssize(sizes.axes_);
  int64_t next = results;
  for (const record::ResultSize& size : sizes.axes_) {
    GT_REQUIRE(size.output >= 0 && size.output < results && size.axis >= 0 &&
                   size.axis < outputs[size.output].rank() && outputs[next++] == (Type{GT_I64, {}}),
               "the note ", record::ResultSize::kKey, " does not fit the outputs");
  }
  return sizes;
}

std::string ResultSizes::TextOf(size_t output, int axis) const {
  for (const record::ResultSize& size : axes_) {
    if (std::cmp_equal(size.output, output) && size.axis == axis) return size.text;
  }
  return "";
}

absl::Status ResultSizes::Trim(absl::Span<const gt_tensor> padded,
                               absl::Span<gt_tensor> results) const {
  std::vector<Type> types;
  for (size_t i = 0; i < results.size(); ++i) types.push_back(TypeOf(padded[i]));
  for (size_t i = 0; i < axes_.size(); ++i) {
    const int64_t size = *static_cast<const int64_t*>(padded[results.size() + i].data);
    int64_t& room = types[axes_[i].output].shape[axes_[i].axis];
    GT_REQUIRE(size >= 0 && size <= room, "the size ", axes_[i].text, " is ", size,
               ", which is not from 0 to ", room);
    room = size;
  }
  std::vector<gt_tensor> made(results.size());
  absl::Cleanup unless_given = [&] { std::ranges::for_each(made, FreeResult); };
  for (size_t i = 0; i < results.size(); ++i) {
    if (!AllocateResult(types[i], made[i])) return OutOfMemoryError(types[i].bytes());
    if (IsEmpty(made[i])) continue;
    Shape strides(types[i].rank(), 1);
    for (int axis = types[i].rank() - 1; axis > 0; --axis)
      strides[axis - 1] = strides[axis] * padded[i].shape[axis];
    gt_tensor corner = TensorOf(types[i], padded[i].data);
    corner.strides = strides.data();
    CopyToPacked(corner, static_cast<std::byte*>(made[i].data));
  }
  std::move(unless_given).Cancel();
  std::ranges::copy(made, results.begin());
  return absl::OkStatus();
}

}  // namespace geartrain
