// Questions to the table of dtypes.
#ifndef GEARTRAIN_SDK_DTYPE_H_
#define GEARTRAIN_SDK_DTYPE_H_

#include <cstdint>
#include <vector>

#include "geartrain/types.h"

namespace geartrain::sdk {

inline gt_dtype_kind KindOf(gt_dtype dtype) { return gt_dtype_row(dtype)->kind; }
inline bool IsFloat(gt_dtype dtype) { return KindOf(dtype) == GT_KIND_FLOAT; }
inline bool IsSigned(gt_dtype dtype) { return KindOf(dtype) == GT_KIND_SIGNED; }
inline bool IsUnsigned(gt_dtype dtype) { return KindOf(dtype) == GT_KIND_UNSIGNED; }
inline bool IsInteger(gt_dtype dtype) { return IsSigned(dtype) || IsUnsigned(dtype); }
// A float that is narrower than float32, in which it is computed.
inline bool IsHalf(gt_dtype dtype) { return IsFloat(dtype) && gt_dtype_size(dtype) < 4; }

// These two are for integers and bool.
inline uint64_t HighestInteger(gt_dtype dtype) {
  if (KindOf(dtype) == GT_KIND_BOOL) return 1;
  const uint64_t all_bits = UINT64_MAX >> ((64 - 8 * gt_dtype_size(dtype)) % 64);
  return IsSigned(dtype) ? all_bits / 2 : all_bits;
}
inline int64_t LowestInteger(gt_dtype dtype) {
  return IsSigned(dtype) ? -static_cast<int64_t>(HighestInteger(dtype)) - 1 : 0;
}

inline std::vector<gt_dtype> AllDtypes() {
  std::vector<gt_dtype> all;
  for (const gt_dtype_info* row = gt_dtypes(); row->dtype != 0; ++row) all.push_back(row->dtype);
  return all;
}

// As in gt_plugin: a bit for each dtype.
inline uint64_t AllDtypeBits() {
  uint64_t bits = 0;
  for (const gt_dtype_info* row = gt_dtypes(); row->dtype != 0; ++row)
    bits |= uint64_t{1} << row->dtype;
  return bits;
}

}  // namespace geartrain::sdk

#endif  // GEARTRAIN_SDK_DTYPE_H_
