// The matrix product behind matmul, conv and attention.
#ifndef BACKENDS_REFERENCE_GEMM_H_
#define BACKENDS_REFERENCE_GEMM_H_

#include <cstddef>
#include <cstdint>

#include "backends/reference/kernel.h"
#include "geartrain/types.h"

namespace geartrain::reference {

// Eigen packs tiles of this size on the stack, where larger ones would make it allocate.
inline constexpr int64_t kGemmTile = 96;

// Element (row, column) is at offset + row * row_stride + column * column_stride.
template <typename Pointer>
struct Matrix {
  gt_dtype dtype;
  Pointer data;
  int64_t offset;
  int64_t row_stride;
  int64_t column_stride;
};

struct GemmSizes {
  double flops() const {
    return 2 * static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k);
  }

  int64_t m;
  int64_t n;
  int64_t k;
};

inline size_t ReserveGemmScratch(Kernel& kernel) {
  return kernel.Reserve({3, kGemmTile, kGemmTile});
}

// c[i, j] = sum over l of a[i, l] * b[j, l], accumulated in the lanes of c's dtype.
void Gemm(GemmSizes sizes, const Matrix<const void*>& a, const Matrix<const void*>& b,
          const Matrix<void*>& c, const Call& call, size_t scratch_slot);

}  // namespace geartrain::reference

#endif  // BACKENDS_REFERENCE_GEMM_H_
