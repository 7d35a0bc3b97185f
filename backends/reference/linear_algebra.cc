// Factorizations and what applies them, one matrix at a time. They share a file so that Eigen's
// products are compiled once. Unlike the other kernels, they allocate as they run.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "Eigen/Core"
#include "Eigen/Eigenvalues"
#include "Eigen/SVD"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "backends/reference/cancel.h"
#include "backends/reference/kernel.h"
#include "backends/reference/lanes.h"
#include "backends/reference/loop.h"

namespace geartrain::reference {
namespace {

using Eigen::Index;
using Eigen::MatrixXd;
// A vector is a matrix of one column.
using Matrices = std::vector<MatrixXd>;

// An operand or result, as a batch of matrices.
class Batch {
 public:
  Batch(sdk::Value value, int64_t batch_rank)
      : dtype_(value.dtype()),
        rows_(value.sizes()[batch_rank]),
        columns_(ProductFrom(value.sizes(), batch_rank + 1)) {}

  MatrixXd Read(const void* tensor, int64_t index) const {
    MatrixXd matrix(rows_, columns_);
    for (Index j = 0; j < columns_; ++j) {
      Load(dtype_, tensor, Column(index, j), matrix.data() + j * rows_);
    }
    return matrix;
  }

  void Write(const MatrixXd& matrix, void* tensor, int64_t index) const {
    for (Index j = 0; j < columns_; ++j) {
      Store(dtype_, tensor, Column(index, j), matrix.data() + j * rows_);
    }
  }

 private:
  Run Column(int64_t index, Index j) const {
    return {index * rows_ * columns_ + j, rows_, columns_};
  }

  gt_dtype dtype_;
  int64_t rows_;
  int64_t columns_;
};

// `compute` replaces a list of operands by the list of results.
Kernel ForEachMatrix(sdk::Node node, const std::function<absl::Status(Matrices&)>& compute) {
  const int64_t batch_rank = node.operand(0).rank() - 2;
  const int64_t count = ProductBefore(node.operand(0).sizes(), batch_rank);
  std::vector<Batch> operands;
  std::vector<Batch> results;
  for (const sdk::Value operand : node.operands()) operands.emplace_back(operand, batch_rank);
  for (const sdk::Value result : node.results()) results.emplace_back(result, batch_rank);
  Kernel kernel;
  kernel.run = [=](const Call& call) {
    for (int64_t index = 0; index < count; ++index) {
      ThrowIfCancelled();
      Matrices matrices(operands.size());
      for (size_t i = 0; i < operands.size(); ++i) {
        matrices[i] = operands[i].Read(call.operands[i], index);
      }
      if (absl::Status status = compute(matrices); !status.ok()) return status;
      for (size_t i = 0; i < results.size(); ++i) {
        results[i].Write(matrices[i], call.results[i], index);
      }
    }
    return absl::OkStatus();
  };
  return kernel;
}

// A pivot this much smaller than the terms that cancelled in it is taken to be 0. It is far below
// what float32 resolves and far above our own rounding, so a singular matrix shows as one.
double Noise(sdk::Node node) { return node.operand(0).dtype() == GT_F64 ? 0 : 0x1p-40; }

Index ChoosePivot(MatrixXd& a, Index k, double noise) {
  while (true) {
    Index row = 0;
    const double size = a.col(k).tail(a.rows() - k).cwiseAbs().maxCoeff(&row);
    row += k;
    double cancelled = 0;
    for (Index j = 0; j < k; ++j) cancelled += std::abs(a(row, j) * a(j, k));
    const bool is_noise = size > 0 && size < noise * cancelled;
    if (!is_noise) return row;
    a(row, k) = 0;
  }
}

// Eigen's own LU takes square matrices only. Gives the pivots.
MatrixXd Eliminate(MatrixXd& a, double noise) {
  MatrixXd pivots(std::min(a.rows(), a.cols()), 1);
  for (Index k = 0; k < pivots.size(); ++k) {
    const Index row = ChoosePivot(a, k, noise);
    pivots(k) = static_cast<double>(row);
    a.row(k).swap(a.row(row));
    const Index below = a.rows() - k - 1;
    if (a(k, k) != 0) a.col(k).tail(below) /= a(k, k);
    for (Index j = k + 1; j < a.cols(); ++j) a.col(j).tail(below) -= a(k, j) * a.col(k).tail(below);
  }
  return pivots;
}

// Eigen's own Cholesky does not tell where it failed.
void FactorPositive(MatrixXd& a, double noise) {
  for (Index k = 0; k < a.rows(); ++k) a.col(k).head(k).setZero();
  for (Index k = 0; k < a.rows(); ++k) {
    const Index rest = a.rows() - k;
    const double least = noise * a(k, k);
    for (Index j = 0; j < k; ++j) a.col(k).tail(rest) -= a(k, j) * a.col(j).tail(rest);
    if (std::abs(a(k, k)) < least) a(k, k) = 0;
    if (std::isnan(a(k, k)) || a(k, k) <= 0) return;
    a(k, k) = std::sqrt(a(k, k));
    a.col(k).tail(rest - 1) /= a(k, k);
  }
}

// Applies reflector k to the columns of `target` from `first` on.
void ApplyReflector(const MatrixXd& reflectors, Index k, double scale, MatrixXd& target,
                    Index first) {
  if (scale == 0) return;
  const Index below = reflectors.rows() - k - 1;
  const auto tail = reflectors.col(k).tail(below);
  for (Index j = first; j < target.cols(); ++j) {
    const double along = scale * (target(k, j) + tail.dot(target.col(j).tail(below)));
    target(k, j) -= along;
    target.col(j).tail(below) -= along * tail;
  }
}

// Eigen's own QR squares the elements, which may overflow or vanish. Gives the scales.
MatrixXd Triangularize(MatrixXd& a) {
  MatrixXd scales(std::min(a.rows(), a.cols()), 1);
  for (Index k = 0; k < scales.size(); ++k) {
    double below = 0;
    for (Index i = k + 1; i < a.rows(); ++i) below = std::hypot(below, a(i, k));
    scales(k) = 0;
    if (below == 0) continue;
    const double diagonal = -std::copysign(std::hypot(a(k, k), below), a(k, k));
    scales(k) = (diagonal - a(k, k)) / diagonal;
    a.col(k).tail(a.rows() - k - 1) /= a(k, k) - diagonal;
    a(k, k) = diagonal;
    ApplyReflector(a, k, scales(k), a, k + 1);
  }
  return scales;
}

// Scaling and squaring. With a norm below 1, these terms of the series leave less than 2^-56.
MatrixXd Exponential(MatrixXd a) {
  constexpr int kTerms = 18;
  const double norm = a.cwiseAbs().sum();
  if (a.size() == 1) return a.setConstant(std::exp(a(0)));
  if (!std::isfinite(norm)) return a.setConstant(kNan);
  const int squarings = norm < 1 ? 0 : std::ilogb(norm) + 1;
  a *= std::ldexp(1, -squarings);
  MatrixXd power = MatrixXd::Identity(a.rows(), a.cols());
  for (int term = kTerms; term > 0; --term) {
    power = a * power;
    power /= term;
    for (Index i = 0; i < a.rows(); ++i) power(i, i) += 1;
  }
  for (int i = 0; i < squarings; ++i) power = power * power;
  return power;
}

constexpr int kBothVectors = int{Eigen::ComputeFullU} | int{Eigen::ComputeFullV};

template <int kVectors>
absl::Status DecomposeSquare(Matrices& x) {
  const Eigen::BDCSVD<MatrixXd, int{Eigen::DisableQRDecomposition} | kVectors> svd(x[0]);
  if (svd.info() != Eigen::Success)
    return absl::InvalidArgumentError("the singular values did not converge");
  x[0].setZero();
  x = {kVectors != 0 ? svd.matrixU() : x[0], svd.singularValues(),
       kVectors != 0 ? svd.matrixV() : x[0]};
  return absl::OkStatus();
}

absl::Status NotFinite() { return absl::InvalidArgumentError("the matrix holds NaN or infinity"); }

}  // namespace

Kernel Lu(sdk::Node node) {
  return ForEachMatrix(node, [noise = Noise(node)](Matrices& x) {
    x.push_back(Eliminate(x[0], noise));
    return absl::OkStatus();
  });
}

Kernel SwapRows(sdk::Node node) {
  return ForEachMatrix(node, [inverse = node.GetFlag("inverse")](Matrices& x) {
    const MatrixXd& pivots = x[1];
    for (Index i = 0; i < pivots.size(); ++i) {
      const Index k = inverse ? pivots.size() - 1 - i : i;
      if (pivots(k) < 0 || pivots(k) >= static_cast<double>(x[0].rows())) {
        return absl::InvalidArgumentError(
            absl::StrCat("pivot ", k, " is out of range for ", x[0].rows(), " rows"));
      }
      x[0].row(k).swap(x[0].row(static_cast<Index>(pivots(k))));
    }
    return absl::OkStatus();
  });
}

Kernel Cholesky(sdk::Node node) {
  return ForEachMatrix(node, [noise = Noise(node)](Matrices& x) {
    FactorPositive(x[0], noise);
    return absl::OkStatus();
  });
}

Kernel TriangularSolve(sdk::Node node) {
  const bool upper = node.GetFlag("upper");
  const bool unit = node.GetFlag("unit");
  return ForEachMatrix(node, [=](Matrices& x) {
    const MatrixXd& a = x[0];
    MatrixXd& b = x[1];
    for (Index j = 0; j < b.cols(); ++j) {
      for (Index i = 0; i < a.rows(); ++i) {
        const Index k = upper ? a.rows() - 1 - i : i;
        const Index first = upper ? 0 : k + 1;
        const Index rest = a.rows() - 1 - i;
        if (!unit) b(k, j) /= a(k, k);
        b.col(j).segment(first, rest) -= b(k, j) * a.col(k).segment(first, rest);
      }
    }
    x = {std::move(b)};
    return absl::OkStatus();
  });
}

Kernel Qr(sdk::Node node) {
  return ForEachMatrix(node, [](Matrices& x) {
    x.push_back(Triangularize(x[0]));
    return absl::OkStatus();
  });
}

Kernel Reflect(sdk::Node node) {
  return ForEachMatrix(node, [inverse = node.GetFlag("inverse")](Matrices& x) {
    const MatrixXd& scales = x[1];
    for (Index i = 0; i < scales.size(); ++i) {
      const Index k = inverse ? i : scales.size() - 1 - i;
      ApplyReflector(x[0], k, scales(k), x[2], 0);
    }
    x = {std::move(x[2])};
    return absl::OkStatus();
  });
}

Kernel Svd(sdk::Node node) {
  return ForEachMatrix(node, [values_only = node.GetFlag("values_only")](Matrices& x) {
    if (!x[0].allFinite()) return NotFinite();
    return values_only ? DecomposeSquare<0>(x) : DecomposeSquare<kBothVectors>(x);
  });
}

Kernel Eigh(sdk::Node node) {
  return ForEachMatrix(node, [values_only = node.GetFlag("values_only")](Matrices& x) {
    for (Index k = 0; k < x[0].rows(); ++k) x[0].col(k).head(k).setZero();
    if (!x[0].allFinite()) return NotFinite();
    const Eigen::SelfAdjointEigenSolver<MatrixXd> solver(
        x[0], values_only ? Eigen::EigenvaluesOnly : Eigen::ComputeEigenvectors);
    if (solver.info() != Eigen::Success) {
      return absl::InvalidArgumentError("the eigenvalues did not converge");
    }
    x[0].setZero();
    x = {solver.eigenvalues(), values_only ? x[0] : solver.eigenvectors()};
    return absl::OkStatus();
  });
}

Kernel MatrixExp(sdk::Node node) {
  return ForEachMatrix(node, [](Matrices& x) {
    x[0] = Exponential(std::move(x[0]));
    return absl::OkStatus();
  });
}

}  // namespace geartrain::reference
