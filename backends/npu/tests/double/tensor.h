// Descriptors, and the elements that they describe.
#ifndef BACKENDS_NPU_TESTS_DOUBLE_TENSOR_H_
#define BACKENDS_NPU_TESTS_DOUBLE_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "geartrain/types.h"
#include "tests/doubles/convolution.h"

namespace geartrain::doubles {

// Holds any element exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);
using Numbers = std::vector<Number>;

// Sets of dtypes.
using Types = uint32_t;
constexpr Types Only(gt_dtype dtype) { return 1U << dtype; }
constexpr Types kBool = Only(GT_BOOL);
constexpr Types kIndices = Only(GT_I32) | Only(GT_I64);
constexpr Types kIntegers = kIndices | Only(GT_U8) | Only(GT_I8) | Only(GT_I16);
constexpr Types kCoreFloats = Only(GT_F16) | Only(GT_BF16) | Only(GT_F32);
constexpr Types kFloats = kCoreFloats | Only(GT_F64);
constexpr Types kAll = kFloats | kIntegers | kBool;

constexpr int kPlainFormat = 2;
constexpr int kInnerError = 561000;

struct Tensor : Strided {
  int64_t rank() const { return std::ssize(sizes); }
  size_t element_bytes() const { return gt_dtype_size(dtype); }
  uintptr_t address() const { return reinterpret_cast<uintptr_t>(data) + offset * element_bytes(); }
  bool contiguous() const;
  // NCL, NCHW or NCDHW, if the rank has one of them.
  int image_format() const;
  // In row-major order.
  Numbers Load() const;
  void Store(const Numbers& numbers) const;

  gt_dtype dtype = GT_F32;
  int format = kPlainFormat;
  int64_t offset = 0;
  int64_t storage = 0;
  void* data = nullptr;
};
struct Scalar {
  gt_dtype dtype = GT_I64;
  Number value = 0;
};
struct IntArray {
  Sizes values;
};
struct BoolArray {
  std::vector<bool> values;
};

gt_dtype FromAcl(int type);
inline bool IsFloat(gt_dtype dtype) { return (Only(dtype) & kFloats) != 0; }
Number Convert(gt_dtype dtype, Number number);
// Integers wrap around.
Number Plus(gt_dtype dtype, Number a, Number b);
Number Times(gt_dtype dtype, Number a, Number b);

Sizes Offsets(const Strided& layout);
std::optional<Sizes> Broadcast(const Sizes& a, const Sizes& b);
// For each element of `to`, the element of `from` that is broadcast to it.
Sizes Sources(const Sizes& from, const Sizes& to);

}  // namespace geartrain::doubles

#endif  // BACKENDS_NPU_TESTS_DOUBLE_TENSOR_H_
