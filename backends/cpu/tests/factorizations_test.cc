// Factorizations, at sizes on both sides of each level of their blocking.
#include <cmath>
#include <string>

#include "absl/strings/substitute.h"
#include "backends/cpu/tests/cpu_testing.h"

namespace geartrain::testing {
namespace {

TEST_P(CpuTest, LuOfTallAndWideMatrices) {
  for (const Ints& shape : {Ints{1, 1}, Ints{7, 8, 8}, Ints{2, 9, 30}, Ints{5, 41, 17},
                            Ints{300, 290}, Ints{20, 300}}) {
    for (const char* type : {"f32", "f64"}) {
      ExpectOnCpu(absl::Substitute(R"(%a = input : $0$1
          %factors, %pivots = lu(%a)
          %swapped = swap_rows(%a, %pivots)
          %back = swap_rows(%a, %pivots) {inverse = 1}
          output(%factors) output(%pivots) output(%swapped) output(%back))",
                                   type, List(shape)),
                  "factorization", type == std::string("f32") ? 1e-6 : 1e-11);
    }
  }
}

TEST_P(CpuTest, LuFindsAnExactlySingularFloat32Matrix) {
  ExpectOnCpu(R"(%x = input : f32[39, 40]
      %thousand = constant {data = [1000]} : f32[]
      %zero = constant {data = [0]} : f32[]
      %large = mul(%x, %thousand)
      %whole = round(%large)
      %sum = reduce(%whole) {kind = "sum", axes = [0]}
      %a = concat(%whole, %sum) {axis = 0}
      %factors, %pivots = lu(%a)
      %zeros = eq(%factors, %zero)
      output(%zeros))",
              "factorization");
}

TEST_P(CpuTest, CholeskyAndEveryKindOfSolve) {
  for (const Ints& sizes : {Ints{1, 1, 1}, Ints{7, 8, 3}, Ints{2, 9, 1}, Ints{4, 45, 150},
                            Ints{1, 300, 33}, Ints{1, 30, 400}}) {
    // The solves get a full matrix, of which they must read one triangle.
    ExpectOnCpu(absl::Substitute(R"(%x = input : f64[$0, $1, $3]
        %b = input : f64[$0, $1, $2]
        %depth = constant {data = [$3]} : f64[]
        %sums = matmul(%x, %x) {transpose_b = 1}
        %a = div(%sums, %depth)
        %lower = cholesky(%a)
        %again = cholesky(%lower)
        %p = triangular_solve(%a, %b)
        %q = triangular_solve(%a, %b) {upper = 1}
        %r = triangular_solve(%a, %b) {unit = 1}
        %s = triangular_solve(%lower, %b) {upper = 1, unit = 1}
        output(%lower) output(%again) output(%p) output(%q) output(%r) output(%s))",
                                 sizes[0], sizes[1], sizes[2], 8 * sizes[1]),
                "factorization", 1e-12);
  }
}

TEST_P(CpuTest, QrAndItsReflectors) {
  for (const Ints& sizes :
       {Ints{1, 1, 1}, Ints{7, 8, 8}, Ints{2, 9, 70}, Ints{4, 100, 33}, Ints{1, 150, 140}}) {
    for (const char* type : {"f32", "f64"}) {
      ExpectOnCpu(absl::Substitute(R"(%a = input : $0[$1, $2, $3]
          %b = input : $0[$1, $2, 67]
          %factors, %scales = qr(%a)
          %p = reflect(%factors, %scales, %b)
          %q = reflect(%factors, %scales, %b) {inverse = 1}
          output(%factors) output(%scales) output(%p) output(%q))",
                                   type, sizes[0], sizes[1], sizes[2]),
                  "factorization", type == std::string("f32") ? 1e-6 : 1e-12);
    }
  }
}

TEST_P(CpuTest, QrOfColumnsWhoseSquaresAreOutOfRange) {
  for (const double size : {0.0, 1e-200, 1e200}) {
    ExpectOnCpu(
        "%a = input : f64[3, 2] %factors, %scales = qr(%a) output(%factors) output(%scales)",
        {{GT_F64, {3, 2}, {size, 0, 2 * size, size, -size, 3 * size}}}, "factorization", 1e-14);
  }
}

TEST_P(CpuTest, MatrixExponential) {
  for (const Ints& shape : {Ints{3, 1, 1}, Ints{9, 2, 2}, Ints{5, 33, 33}, Ints{130, 130}}) {
    for (const double scale : {1e-3, 1.0}) {
      ExpectOnCpu(absl::Substitute("%x = input : f64$0 %s = constant {data = [$1]} : f64[] "
                                   "%a = mul(%x, %s) %y = matrix_exp(%a) output(%y)",
                                   List(shape), scale),
                  "factorization", 1e-10);
    }
  }
  ExpectOnCpu("%a = input : f32[2, 2] %y = matrix_exp(%a) output(%y)",
              {{GT_F32, {2, 2}, {NAN, 0, 0, 1}}}, "factorization");
}

}  // namespace
}  // namespace geartrain::testing
