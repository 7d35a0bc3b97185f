#include "backends/cpu/tests/cpu_testing.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "backends/cpu/kernels/kernels.h"
#include "gmock/gmock.h"

namespace geartrain::testing {

std::string List(const Ints& values) { return absl::StrCat("[", absl::StrJoin(values, ", "), "]"); }

void CpuTest::SetUp() {
  const std::string_view name = GetParam();
  const auto isa =
      static_cast<cpu::Isa>(std::ranges::find(cpu::kIsaNames, name) - cpu::kIsaNames.begin());
  if (!cpu::IsAvailable(isa)) GTEST_SKIP() << "this processor lacks " << name;
  setenv("GEARTRAIN_CPU_ISA", GetParam(), /*overwrite=*/1);
}

void CpuTest::ExpectOnCpu(const std::string& ir, const std::string& kernel, double tolerance) {
  const auto inputs = RandomInputs(ir);
  ASSERT_TRUE(inputs.ok()) << inputs.status() << ir;
  ExpectOnCpu(ir, *inputs, kernel, tolerance);
}

void CpuTest::ExpectOnCpu(const std::string& ir, const Tensors& inputs, const std::string& kernel,
                          double tolerance) {
  SCOPED_TRACE(ir);
  // Three threads divide nothing evenly.
  const RunOptions options = {.device = "cpu", .passes = true, .threads = 3};
  const auto steps = StepsOf(ir, options);
  ASSERT_TRUE(steps.ok()) << steps.status();
  EXPECT_THAT(*steps, ::testing::Each(::testing::StartsWith("cpu:")));
  EXPECT_THAT(*steps, ::testing::Contains(::testing::MatchesRegex("cpu:(" + kernel + ")")));
  const auto got = RunIr(ir, inputs, options);
  const auto want = RunIr(ir, inputs);
  ASSERT_TRUE(got.ok()) << got.status();
  ASSERT_TRUE(want.ok()) << want.status();
  EXPECT_TRUE(Close(*got, *want, tolerance));
}

// A program may hold only fixtures that derive from it.
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CpuTest);
INSTANTIATE_TEST_SUITE_P(EachIsa, CpuTest, ::testing::Values("avx512", "avx2", "baseline"),
                         [](const auto& isa) { return isa.param; });

}  // namespace geartrain::testing
