#include "plugins/pt2/trace/promotion.h"

#include <array>

namespace geartrain::pt2 {
namespace {

constexpr gt_dtype kNoDtype = 0;

int Category(gt_dtype dtype) {
  if (IsFloat(dtype)) return 3;
  return sdk::IsInteger(dtype) ? 2 : dtype == GT_BOOL ? 1 : 0;
}

gt_dtype PromoteWith(gt_dtype so_far, gt_dtype next) {
  return so_far == kNoDtype ? next : PromoteTypes(so_far, next);
}

// Tensors with axes outrank those of rank 0, which outrank numbers. A lower class only counts if
// it brings a higher category: bool, then integers, then floats.
gt_dtype CommonDtype(Call& call, const std::vector<Key>& keys) {
  std::array<gt_dtype, 3> classes = {kNoDtype, kNoDtype, kNoDtype};
  for (const Key key : keys) {
    if (call.IsTensor(key)) {
      const Tensor x = call.Get(key);
      gt_dtype& joined = classes[x.rank() > 0 ? 0 : 1];
      joined = PromoteWith(joined, x.dtype());
    } else {
      const gt_dtype kind = call.GetScalar(key).kind;
      classes[2] = PromoteWith(classes[2], kind == GT_F64 ? GT_F32 : kind);
    }
  }
  gt_dtype common = kNoDtype;
  for (const gt_dtype dtype : classes) {
    if (Category(dtype) > Category(common)) common = PromoteWith(common, dtype);
  }
  return common;
}

bool ComputesInFloat32(Call& call, const std::vector<Key>& keys, Promotion rule, gt_dtype common) {
  if (!sdk::IsHalf(common) || rule == Promotion::kCommon) return false;
  if (rule != Promotion::kArithmetic || call.Has("alpha")) return true;
  for (const Key key : keys) {
    if (!call.IsTensor(key) || call.Get(key).dtype() != common) return true;
  }
  return false;
}

}  // namespace

Promoted Promote(Call& call, const std::vector<Key>& keys, Promotion rule) {
  gt_dtype common = rule == Promotion::kBool ? GT_BOOL : CommonDtype(call, keys);
  if (rule == Promotion::kFloat && !IsFloat(common)) common = GT_F32;
  const gt_dtype computed = ComputesInFloat32(call, keys, rule, common) ? GT_F32 : common;
  Promoted promoted = {common};
  for (const Key key : keys) {
    const bool has_axes = call.IsTensor(key) && call.Get(key).rank() > 0;
    promoted.operands.push_back(call.Operand(key, has_axes ? common : computed).To(computed));
  }
  return promoted;
}

}  // namespace geartrain::pt2
