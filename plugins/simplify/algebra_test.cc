#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

#include "gtest/gtest.h"
#include "plugins/simplify/rule_testing.h"

namespace geartrain::testing {
namespace {

std::string WithNumber(std::string_view op, std::string_view number,
                       std::string_view type = "f32") {
  return absl::StrCat("%x = input : ", type, "[8]\n%c = constant {data = [", number, "]} : ", type,
                      "[]\n%y = ", op, "(%x, %c)");
}

TEST(Algebra, NeutralElementsGo) {
  EXPECT_TRUE(Becomes(WithNumber("mul", "1"), ""));
  EXPECT_TRUE(Becomes(WithNumber("div", "1", "bf16"), ""));
  EXPECT_TRUE(Becomes(WithNumber("add", "0", "i32"), ""));
  EXPECT_TRUE(Becomes(WithNumber("and", "1", "bool"), ""));
  EXPECT_TRUE(Becomes(WithNumber("and", "1", "i32"), "and"));
  EXPECT_TRUE(Becomes(WithNumber("mul", "0"), "mul"));
}

TEST(Algebra, OnlyAFloatMayDifferFromItself) {
  EXPECT_TRUE(Becomes("%x = input : i64[8] %y = ne(%x, %x)", "broadcast"));
  EXPECT_TRUE(Becomes("%x = input : f32[8] %y = ne(%x, %x)", "ne"));
}

TEST(Algebra, TheSignOfZeroMatters) {
  EXPECT_TRUE(Becomes(WithNumber("add", "-0.0"), ""));
  EXPECT_TRUE(Becomes(WithNumber("sub", "0"), ""));
  EXPECT_TRUE(Becomes(WithNumber("add", "0"), "add"));
  EXPECT_TRUE(Becomes(WithNumber("sub", "-0.0"), "sub"));
}

TEST(Algebra, ANeutralElementStillBroadcasts) {
  EXPECT_TRUE(Becomes(R"(
    %x = input : f32[2]
    %ones = constant {data = [1, 1, 1]} : f32[3, 1]
    %y = mul(%ones, %x))",
                      "broadcast"));
}

TEST(Algebra, ConstantsGoRightOnlyInCommutativeOps) {
  const std::string start = "%x = input : f32[2]\n%one = constant {data = [1]} : f32[]\n";
  EXPECT_TRUE(Becomes(start + "%y = mul(%one, %x)", ""));
  EXPECT_TRUE(Becomes(start + "%y = div(%one, %x)", "div"));
}

TEST(Algebra, Powers) {
  EXPECT_TRUE(Becomes(WithNumber("pow", "1"), ""));
  EXPECT_TRUE(Becomes(WithNumber("pow", "2", "f16"), "mul"));
  EXPECT_TRUE(Becomes(WithNumber("pow", "3"), "mul mul"));
  EXPECT_TRUE(Becomes(WithNumber("pow", "0.5"), "sqrt"));
  EXPECT_TRUE(Becomes(WithNumber("pow", "-0.5"), "rsqrt"));
  EXPECT_TRUE(Becomes(WithNumber("pow", "-1"), "div"));
  EXPECT_TRUE(Becomes(WithNumber("pow", "-2"), "mul div"));
  EXPECT_TRUE(Becomes(WithNumber("pow", "4"), "pow"));
  EXPECT_TRUE(Becomes(WithNumber("pow", "-1", "i64"), "pow"));
  EXPECT_TRUE(Becomes(WithNumber("pow", "3", "bf16"), "pow"));
}

TEST(Algebra, ConversionsMergeOnlyIfTheFirstLosesNothing) {
  const auto convert = [](const char* from, const char* via, const char* to) {
    return absl::StrCat("%x = input : ", from, "[8]\n%a = convert(%x) {dtype = ", via,
                        "}\n%y = convert(%a) {dtype = ", to, "}");
  };
  EXPECT_TRUE(Becomes(convert("f32", "f32", "f32"), ""));
  EXPECT_TRUE(Becomes(convert("f16", "f32", "f16"), ""));
  EXPECT_TRUE(Becomes(convert("bool", "i64", "f32"), "convert"));
  EXPECT_TRUE(Becomes(convert("f32", "f16", "f32"), "convert convert"));
  EXPECT_TRUE(Becomes(convert("f32", "i64", "f32"), "convert convert"));
  EXPECT_TRUE(Becomes(convert("i8", "u8", "i32"), "convert convert"));
}

TEST(Algebra, Conditions) {
  const std::string start = "%a = input : f32[8]\n%b = input : f32[8]\n%m = input : bool[8]\n";
  EXPECT_TRUE(Becomes(start + "%c = not(%m)\n%y = select(%c, %a, %b)", "select"));
  EXPECT_TRUE(Becomes(start + "%c = not(%m)\n%y = not(%c)", ""));
  EXPECT_TRUE(Becomes(start + "%c = constant {data = [0]} : bool[]\n%y = select(%c, %a, %b)", ""));
  EXPECT_TRUE(Becomes(start + "%c = abs(%a)\n%y = neg(%c)", "abs neg"));
}

}  // namespace
}  // namespace geartrain::testing
