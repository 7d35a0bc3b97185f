// Runs one op on the reference back end. Its operands are called %a, %b, %c and %d.
#ifndef BACKENDS_REFERENCE_OP_TESTING_H_
#define BACKENDS_REFERENCE_OP_TESTING_H_

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

TestTensor Vector(gt_dtype dtype, const std::vector<double>& values);
// Element i is 7 * i % 11 - 5.
TestTensor Sawtooth(gt_dtype dtype, const std::vector<int64_t>& shape);

absl::StatusOr<Tensors> Apply(std::string_view op, const Tensors& operands);
::testing::AssertionResult Gives(std::string_view op, const Tensors& operands, const Tensors& want);
// Empty if the op succeeds.
std::string ErrorOf(std::string_view op, const Tensors& operands);

}  // namespace geartrain::testing

#endif  // BACKENDS_REFERENCE_OP_TESTING_H_
