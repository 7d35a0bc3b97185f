// Rounding to 8-bit codes, and back.
#include <limits>
#include <vector>

#include "absl/strings/substitute.h"
#include "backends/cpu/tests/cpu_testing.h"

namespace geartrain::testing {
namespace {

TEST_P(CpuTest, ConversionsToIntegersTruncateAndWrap) {
  constexpr double kEndless = std::numeric_limits<double>::infinity();
  const std::vector<double> values = {std::numeric_limits<double>::quiet_NaN(),
                                      kEndless,
                                      -kEndless,
                                      0x1p31,
                                      -0x1p31,
                                      0x1p40,
                                      1e30,
                                      -0.9,
                                      -1.5,
                                      2.5,
                                      127,
                                      128,
                                      255.9,
                                      256,
                                      -129,
                                      70000,
                                      3};
  for (const char* type : {"i8", "u8", "i32", "i64"}) {
    ExpectOnCpu(
        absl::Substitute("%x = input : f32[17]\n%y = convert(%x) {dtype = $0}\noutput(%y)", type),
        {{GT_F32, {17}, values}}, "elementwise", 0);
  }
}

TEST_P(CpuTest, RoundingTakesTiesToEvenAndKeepsTheSignOfZero) {
  for (const char* op : {"round", "floor"}) {
    ExpectOnCpu(absl::Substitute(R"(%x = input : f32[9]
      %y = $0(%x)
      %one = constant {data = [1]} : f32[]
      %inverse = div(%one, %y)
      output(%y)
      output(%inverse))",
                                 op),
                {{GT_F32, {9}, {-0.0, -0.3, 0.5, 1.5, 2.5, -2.5, 0x1p23 + 1, -0x1p22 - 0.5, 1e30}}},
                "elementwise", 0);
  }
}

TEST_P(CpuTest, CodesChangeTheirSignAndBecomeFloats) {
  for (const int size : {1, 31, 100}) {
    ExpectOnCpu(absl::Substitute(R"(%q = input : u8[3, $0]
      %flags = input : u8[3, 1]
      %t = transpose(%q) {permutation = [1, 0]}
      %flipped = xor(%q, %flags)
      %signed = convert(%flipped) {dtype = i8}
      %a = convert(%signed) {dtype = f32}
      %b = convert(%t) {dtype = f32}
      output(%a)
      output(%b))",
                                 size),
                "elementwise", 0);
  }
}

}  // namespace
}  // namespace geartrain::testing
