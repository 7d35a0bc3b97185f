#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "backends/reference/op_testing.h"
#include "gtest/gtest.h"

namespace geartrain::testing {
namespace {

using ::testing::IsSubstring;

TestTensor Square(const std::vector<double>& values) { return {GT_F64, {2, 2}, values}; }

// Runs `body` on a random %a, and expects its %b to be the same.
void ExpectRebuilt(const std::vector<int64_t>& shape, const std::string& body) {
  const TestTensor a = RandomTensor(GT_F64, shape, 1);
  const absl::StatusOr<Tensors> got = RunIr(
      absl::StrCat("%a = input : f64[", absl::StrJoin(shape, ", "), "]", body, "output(%b)"), {a});
  ASSERT_TRUE(got.ok()) << got.status();
  EXPECT_TRUE(Close(*got, {a}, 1e-10)) << body;
}

TEST(LinearAlgebra, FactorsRebuildTheMatrix) {
  ExpectRebuilt({2, 5, 5}, R"(
      %u, %s, %v = svd(%a)
      %row = reshape(%s) {shape = [2, 1, 5]}
      %scaled = mul(%u, %row)
      %b = matmul(%scaled, %v) {transpose_b = 1})");
  ExpectRebuilt({2, 5, 5}, R"(
      %square = matmul(%a, %a)
      %lu, %pivots = lu(%a)
      %swapped = swap_rows(%square, %pivots)
      %half = triangular_solve(%lu, %swapped) {unit = 1}
      %b = triangular_solve(%lu, %half) {upper = 1})");
  for (const std::vector<int64_t>& shape : {std::vector<int64_t>{2, 3, 5}, {5, 3}, {1, 1}}) {
    ExpectRebuilt(shape, R"(
        %h, %scales = qr(%a)
        %lu, %pivots = lu(%a)
        %r = reflect(%h, %scales, %a) {inverse = 1}
        %there = swap_rows(%r, %pivots)
        %back = swap_rows(%there, %pivots) {inverse = 1}
        %b = reflect(%h, %scales, %back))");
  }
}

TEST(LinearAlgebra, KnownValues) {
  EXPECT_TRUE(Gives("cholesky(%a)", {Square({4, kNan, 2, 10})}, {Square({2, 0, 1, 3})}));
  EXPECT_TRUE(Gives("cholesky(%a)", {Square({1, 2, 2, 1})}, {Square({1, 0, 2, -3})}));
  EXPECT_TRUE(Gives("matrix_exp(%a)", {Square({0, 50, 0, 0})}, {Square({1, 50, 0, 1})}));
  const absl::StatusOr<Tensors> values =
      RunIr("%a = input : f64[2, 2] %w, %v = eigh(%a) output(%w)", {Square({2, kNan, 1, 2})});
  ASSERT_TRUE(values.ok()) << values.status();
  EXPECT_TRUE(Close(*values, {Vector(GT_F64, {1, 3})}, 1e-12));
}

TEST(LinearAlgebra, PivotsAreChecked) {
  for (const double pivot : {-1.0, 2.0, 1e18}) {
    EXPECT_PRED_FORMAT2(
        IsSubstring, "pivot 1 is out of range",
        ErrorOf("swap_rows(%a, %b)", {Square({1, 2, 3, 4}), Vector(GT_I64, {0, pivot})}));
  }
}

TEST(Assert, NamesTheFirstFailure) {
  constexpr char kOp[] = R"(assert(%a) {message = "broken"})";
  EXPECT_EQ(ErrorOf(kOp, {Vector(GT_BOOL, {1, 1})}), "");
  EXPECT_EQ(ErrorOf(kOp, {Vector(GT_BOOL, {})}), "");
  EXPECT_PRED_FORMAT2(IsSubstring, "broken (element 1 of 3)",
                      ErrorOf(kOp, {Vector(GT_BOOL, {1, 0, 0})}));
}

}  // namespace
}  // namespace geartrain::testing
