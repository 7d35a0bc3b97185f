#include "backends/reference/gemm.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "Eigen/Core"
#include "backends/reference/cancel.h"
#include "backends/reference/lanes.h"

namespace geartrain::reference {
namespace {

static_assert(kGemmTile * kGemmTile * sizeof(double) < EIGEN_STACK_ALLOCATION_LIMIT);

template <typename T>
using Rows = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

void AddProduct(GemmSizes tile, const double* a, const double* b, double* c) {
  using Input = Eigen::Map<const Rows<double>>;
  Eigen::Map<Rows<double>>(c, tile.m, tile.n).noalias() +=
      Input(a, tile.m, tile.k) * Input(b, tile.n, tile.k).transpose();
}

void AddProduct(GemmSizes tile, const int64_t* a, const int64_t* b, int64_t* c) {
  for (int64_t i = 0; i < tile.m; ++i) {
    for (int64_t j = 0; j < tile.n; ++j) {
      int64_t& sum = c[i * tile.n + j];
      for (int64_t l = 0; l < tile.k; ++l) {
        sum = Add(sum, Mul(a[i * tile.k + l], b[j * tile.k + l]));
      }
    }
  }
}

template <typename Pointer>
Run PartOfRow(const Matrix<Pointer>& matrix, int64_t row, int64_t column, int64_t count) {
  return {matrix.offset + row * matrix.row_stride + column * matrix.column_stride, count,
          matrix.column_stride};
}

template <typename Lane>
void LoadTile(const Matrix<const void*>& matrix, int64_t top, int64_t rows, int64_t left,
              int64_t columns, Lane* tile) {
  for (int64_t row = 0; row < rows; ++row) {
    Load(matrix.dtype, matrix.data, PartOfRow(matrix, top + row, left, columns),
         tile + row * columns);
  }
}

template <typename Lane>
void TiledGemm(GemmSizes sizes, const Matrix<const void*>& a, const Matrix<const void*>& b,
               const Matrix<void*>& c, Lane* scratch) {
  Lane* a_tile = scratch;
  Lane* b_tile = a_tile + kGemmTile * kGemmTile;
  Lane* c_tile = b_tile + kGemmTile * kGemmTile;
  for (int64_t i = 0; i < sizes.m; i += kGemmTile) {
    const int64_t m = std::min(kGemmTile, sizes.m - i);
    for (int64_t j = 0; j < sizes.n; j += kGemmTile) {
      const int64_t n = std::min(kGemmTile, sizes.n - j);
      ThrowIfCancelled();
      std::fill_n(c_tile, m * n, 0);
      for (int64_t l = 0; l < sizes.k; l += kGemmTile) {
        const int64_t k = std::min(kGemmTile, sizes.k - l);
        LoadTile(a, i, m, l, k, a_tile);
        LoadTile(b, j, n, l, k, b_tile);
        AddProduct({m, n, k}, a_tile, b_tile, c_tile);
      }
      for (int64_t row = 0; row < m; ++row) {
        Store(c.dtype, c.data, PartOfRow(c, i + row, j, n), c_tile + row * n);
      }
    }
  }
}

}  // namespace

void Gemm(GemmSizes sizes, const Matrix<const void*>& a, const Matrix<const void*>& b,
          const Matrix<void*>& c, const Call& call, size_t scratch_slot) {
  if (sdk::IsFloat(c.dtype)) {
    TiledGemm(sizes, a, b, c, call.Scratch<double>(scratch_slot));
  } else {
    TiledGemm(sizes, a, b, c, call.Scratch<int64_t>(scratch_slot));
  }
}

}  // namespace geartrain::reference
