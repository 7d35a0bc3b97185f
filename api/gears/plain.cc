#include "api/gears/plain.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

#include "absl/hash/hash.h"
#include "core/base/status.h"
#include "core/runtime/executor.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

size_t Digest(const Block& block) {
  return absl::HashOf(std::string_view(reinterpret_cast<const char*>(block.data()), block.size));
}

// One result, as each group gave it.
class Joiner {
 public:
  Joiner(const PlainLayout& layout, std::vector<gt_tensor> parts, gt_result_axes axes)
      : layout_(layout), parts_(std::move(parts)), axes_(axes) {}

  absl::StatusOr<Type> Check() {
    if (axes_.batch_axis == GT_AXIS_AUTO) {
      GT_ASSIGN_OR_RETURN(axes_.batch_axis, FindBatchAxis());
    }
    GT_REQUIRE(axes_.batch_axis == GT_AXIS_NONE || HasRowsAt(axes_.batch_axis), "its axis ",
               axes_.batch_axis, " does not have the groups' rows");
    Type type = TypeOf(parts_[0]);
    if (axes_.batch_axis >= 0)
      type.shape[axes_.batch_axis] = layout_.groups.back().first_row + layout_.groups.back().rows;
    for (const gt_tensor& part : parts_) {
      Type other = TypeOf(part);
      if (axes_.batch_axis >= 0) other.shape[axes_.batch_axis] = type.shape[axes_.batch_axis];
      GT_REQUIRE(other == type, "its type differs from group to group");
    }
    for (int axis = 0; axis < 32; ++axis) {
      if ((axes_.sequence_axes >> axis & 1) == 0) continue;
      GT_REQUIRE(axis < type.rank() && axis != axes_.batch_axis &&
                     type.shape[axis] == layout_.padded_length,
                 "its axis ", axis, " does not have the padded length");
      type.shape[axis] = layout_.length;
    }
    return type;
  }

  absl::Status Join(const gt_tensor& output) const {
    const int axis = axes_.batch_axis;
    if (axis < 0) {
      Box(output).CopyFrom(Box(parts_[0]).Trim(ShapeOf(output)));
      return CheckAlike(output);
    }
    for (size_t i = 0; i < parts_.size(); ++i) {
      const GroupLayout& group = layout_.groups[i];
      Box(output)
          .Narrow(axis, group.first_row, group.rows)
          .CopyFrom(Box(parts_[i]).Trim(ShapeOf(output)).Narrow(axis, 0, group.rows));
    }
    return absl::OkStatus();
  }

 private:
  bool HasRowsAt(int axis) const {
    for (size_t i = 0; i < parts_.size(); ++i) {
      if (axis < 0 || axis >= parts_[i].rank ||
          parts_[i].shape[axis] != layout_.groups[i].padded_rows)
        return false;
    }
    return layout_.batch_axis != kNoAxis;
  }

  // Rows elsewhere are not guessed at.
  absl::StatusOr<int32_t> FindBatchAxis() const {
    if (HasRowsAt(layout_.batch_axis)) return layout_.batch_axis;
    const bool untouched =
        layout_.groups.size() == 1 && layout_.groups[0].rows == layout_.groups[0].padded_rows;
    for (int axis = 0; axis < parts_[0].rank && !untouched; ++axis) {
      GT_REQUIRE(!HasRowsAt(axis), "its rows may be on axis ", axis,
                 "; say which axis has them, or that none has");
    }
    return GT_AXIS_NONE;
  }

  absl::Status CheckAlike(const gt_tensor& output) const {
    const Type type = TypeOf(output);
    GT_ASSIGN_OR_RETURN(const Block other, AllocateBlock(type.bytes()));
    for (size_t i = 1; i < parts_.size(); ++i) {
      Box(TensorOf(type, other.data())).CopyFrom(Box(parts_[i]).Trim(type.shape));
      GT_REQUIRE(std::memcmp(other.data(), output.data, type.bytes()) == 0,
                 "it has no batch axis and differs from group to group, so it cannot be joined");
    }
    return absl::OkStatus();
  }

  const PlainLayout& layout_;
  std::vector<gt_tensor> parts_;
  gt_result_axes axes_;
};

}  // namespace

absl::StatusOr<gt_tensor> Groups::Pad(const gt_tensor& input, const GroupLayout& group,
                                      size_t index) {
  Box part(input);
  if (layout_.has_rows[index]) part.Narrow(layout_.batch_axis, group.first_row, group.rows);
  if (group.real[index] == group.padded[index]) {
    gt_tensor view = views_.emplace_back(part).tensor();
    view.flags = input.flags;
    return view;
  }
  const Type type = {input.dtype, group.padded[index]};
  GT_RETURN_IF_ERROR(CheckType(type));
  GT_ASSIGN_OR_RETURN(const Block block, AllocateBlock(type.bytes()));
  const Box& whole = views_.emplace_back(TensorOf(type, block.data()));
  copies_.push_back(
      {part, Box(whole).Trim(group.real[index]), block, (input.flags & GT_TENSOR_READ_ONLY) != 0});
  copies_.back().real.CopyFrom(part);
  FillOutside(whole, group.real[index], layout_.fills[index]);
  return whole.tensor();
}

absl::Status Groups::Transform(const std::vector<GearRule>& rules,
                               absl::Span<const gt_tensor> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i)
    GT_RETURN_IF_ERROR(Annotate(CheckTensor(inputs[i]), absl::StrCat("input ", i)));
  GT_ASSIGN_OR_RETURN(layout_, PlainLayout::Of(rules, ShapesOf(inputs)));
  for (const GroupLayout& group : layout_.groups) {
    std::vector<gt_tensor>& tensors = tensors_.emplace_back();
    for (size_t i = 0; i < inputs.size(); ++i) {
      GT_ASSIGN_OR_RETURN(tensors.emplace_back(), Pad(inputs[i], group, i));
    }
  }
  return absl::OkStatus();
}

void Groups::Seal() {
  for (PaddedCopy& copy : copies_) copy.digest = Digest(copy.block);
}

absl::Status Groups::Recover(absl::Span<const gt_tensor> results,
                             absl::Span<const gt_result_axes> axes, gt_tensor* outputs) const {
  const size_t count = results.size() / layout_.groups.size();
  std::vector<Joiner> joiners;
  std::vector<Type> types;
  for (size_t i = 0; i < count; ++i) {
    std::vector<gt_tensor> parts;
    for (size_t place = i; place < results.size(); place += count) {
      GT_RETURN_IF_ERROR(
          Annotate(CheckTensor(parts.emplace_back(results[place])), absl::StrCat("result ", i)));
    }
    const absl::StatusOr<Type> type =
        joiners
            .emplace_back(layout_, std::move(parts),
                          axes.empty() ? gt_result_axes{GT_AXIS_AUTO, 0} : axes[i])
            .Check();
    GT_RETURN_IF_ERROR(Annotate(type.status(), absl::StrCat("result ", i)));
    types.push_back(*type);
  }
  std::vector<gt_tensor> joined;
  PendingResults pending(joined);
  GT_RETURN_IF_ERROR(pending.Allocate(types));
  for (size_t i = 0; i < count; ++i)
    GT_RETURN_IF_ERROR(Annotate(joiners[i].Join(joined[i]), absl::StrCat("result ", i)));

  std::vector<const PaddedCopy*> changed;
  for (const PaddedCopy& copy : copies_) {
    if (Digest(copy.block) == copy.digest) continue;
    GT_REQUIRE(!copy.read_only, "the padded copy of a read-only input has been changed");
    changed.push_back(&copy);
  }
  for (const PaddedCopy* copy : changed) copy->original.CopyFrom(copy->real);
  pending.GiveTo(outputs);
  return absl::OkStatus();
}

}  // namespace geartrain
