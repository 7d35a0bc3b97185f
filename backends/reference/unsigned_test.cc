// The wide unsigned types. A test tensor holds doubles, so the graphs compare their own results.
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "backends/reference/op_testing.h"
#include "gtest/gtest.h"

namespace geartrain::testing {
namespace {

// 2^64 - 1, 2^63 + 1, 2^53 + 1 and 3, and what they meet.
constexpr std::string_view kOperands = R"(
    %a = constant {data = [18446744073709551615, 9223372036854775809, 9007199254740993, 3]} : u64[4]
    %b = constant {data = [2, 9223372036854775808, 64, 18446744073709551615]} : u64[4]
)";

::testing::AssertionResult IsExactly(std::string_view definition, std::string_view data,
                                     std::string_view type = "u64[4]") {
  const absl::StatusOr<Tensors> wrong =
      RunIr(absl::StrCat(kOperands, definition, " %want = constant {data = [", data, "]} : ", type,
                         R"( %differs = ne(%y, %want)
                       %any = reduce(%differs) {kind = "max", axes = [0]} output(%any))"),
            {});
  if (!wrong.ok()) return ::testing::AssertionFailure() << wrong.status();
  return Close(*wrong, {Vector(GT_BOOL, {0})});
}

TEST(Unsigned, Uint64ComparesAndDividesAboveTheSignBit) {
  EXPECT_TRUE(IsExactly("%y = lt(%a, %b)", "0, 0, 0, 1", "bool[4]"));
  EXPECT_TRUE(IsExactly("%y = min(%a, %b)", "2, 9223372036854775808, 64, 3"));
  EXPECT_TRUE(IsExactly("%y = div(%a, %b)", "9223372036854775807, 1, 140737488355328, 0"));
  EXPECT_TRUE(IsExactly("%y = rem(%a, %b)", "1, 1, 1, 3"));
  EXPECT_TRUE(IsExactly("%y = shift_right(%a, %b)", "4611686018427387903, 0, 0, 0"));
  EXPECT_TRUE(IsExactly("%y = sign(%a)", "1, 1, 1, 1"));
  EXPECT_TRUE(IsExactly("%y = abs(%b)", "2, 9223372036854775808, 64, 18446744073709551615"));
  EXPECT_TRUE(IsExactly("%y = add(%a, %b)", "1, 1, 9007199254741057, 2"));
  EXPECT_FALSE(IsExactly("%y = add(%a, %b)", "1, 1, 9007199254741056, 2"));
}

TEST(Unsigned, Uint64IsOrderedAlongAnAxis) {
  EXPECT_TRUE(IsExactly("%y, %places = sort(%a) {axis = 0}",
                        "3, 9007199254740993, 9223372036854775809, 18446744073709551615"));
  EXPECT_TRUE(
      IsExactly(R"(%y = reduce(%a) {kind = "max", axes = [0]})", "18446744073709551615", "u64[1]"));
  EXPECT_TRUE(IsExactly(R"(%y = arg_reduce(%b) {kind = "min", axis = 0})", "0", "i64[1]"));
  EXPECT_TRUE(IsExactly(R"(%y = scan(%a) {kind = "min", axis = 0})",
                        "18446744073709551615, 9223372036854775809, 9007199254740993, 3"));
}

TEST(Unsigned, Conversions) {
  EXPECT_TRUE(Gives("convert(%a) {dtype = f64}", {Vector(GT_U64, {0x1.8p63, 1})},
                    {Vector(GT_F64, {0x1.8p63, 1})}));
  EXPECT_TRUE(Gives("convert(%a) {dtype = u64}", {Vector(GT_F32, {0x1.8p63, 2.5, -0x1p11})},
                    {Vector(GT_U64, {0x1.8p63, 2, 0x1p64 - 0x1p11})}));
  EXPECT_TRUE(Gives("convert(%a) {dtype = u16}", {Vector(GT_I32, {-1, 70000})},
                    {Vector(GT_U16, {65535, 4464})}));
  EXPECT_TRUE(Gives("convert(%a) {dtype = i64}", {Vector(GT_U32, {4294967295})},
                    {Vector(GT_I64, {4294967295})}));
}

TEST(Unsigned, TextRefusesWhatDoesNotFit) {
  for (const char* constant :
       {"[65536]} : u16[]", "[-1]} : u32[]", "[-1]} : u64[]", "[18446744073709551616]} : u64[]"}) {
    EXPECT_FALSE(RunIr(absl::StrCat("%y = constant {data = ", constant, " output(%y)"), {}).ok())
        << constant;
  }
}

}  // namespace
}  // namespace geartrain::testing
