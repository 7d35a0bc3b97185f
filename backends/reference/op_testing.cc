#include "backends/reference/op_testing.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace geartrain::testing {

TestTensor Vector(gt_dtype dtype, const std::vector<double>& values) {
  return {dtype, {static_cast<int64_t>(values.size())}, values};
}

TestTensor Sawtooth(gt_dtype dtype, const std::vector<int64_t>& shape) {
  TestTensor tensor = RandomTensor(dtype, shape, 0);
  for (size_t i = 0; i < tensor.values.size(); ++i) {
    tensor.values[i] = static_cast<double>(7 * i % 11) - 5;
  }
  return tensor;
}

absl::StatusOr<Tensors> Apply(std::string_view op, const Tensors& operands) {
  std::string ir;
  char name = 'a';
  for (const TestTensor& operand : operands) {
    absl::StrAppendFormat(&ir, "%%%c = input : %s[%s]\n", name++,
                          gt_dtype_row(operand.dtype)->short_name,
                          absl::StrJoin(operand.shape, ", "));
  }
  if (op.starts_with("sort")) {
    absl::StrAppendFormat(&ir, "%%y, %%z = %s\noutput(%%y)\noutput(%%z)\n", op);
  } else {
    absl::StrAppendFormat(&ir, "%%y = %s\noutput(%%y)\n", op);
  }
  return RunIr(ir, operands);
}

::testing::AssertionResult Gives(std::string_view op, const Tensors& operands,
                                 const Tensors& want) {
  const absl::StatusOr<Tensors> got = Apply(op, operands);
  if (!got.ok()) return ::testing::AssertionFailure() << got.status();
  return Close(*got, want, 1e-6);
}

std::string ErrorOf(std::string_view op, const Tensors& operands) {
  return std::string(Apply(op, operands).status().message());
}

}  // namespace geartrain::testing
