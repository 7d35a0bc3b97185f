#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "plugins/simplify/rule_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// `mask` defines %m, for two queries and three keys.
std::string Masked(std::string_view mask) {
  return absl::StrCat("%q = input : f32[2, 2, 2, 4]\n%k = input : f32[2, 2, 3, 4]\n", mask,
                      "\n%y = attention(%q, %k, %k, %m) {scale = 0.5}\n");
}

std::string ConstantMask(std::string_view data, std::string_view type) {
  return Masked(absl::StrCat("%m = constant {data = [", data, "]} : ", type));
}

// A mask is the only operand with one head.
constexpr char kMaskShape[] = ", 1, ";

TEST(Attention, AMaskThatKeepsEverythingGoes) {
  for (const std::string& ir :
       {ConstantMask("1, 1, 1", "bool[1, 1, 1, 3]"), ConstantMask("0, 0, 0", "f32[1, 1, 1, 3]")}) {
    EXPECT_TRUE(Becomes(ir, "attention"));
    EXPECT_THAT(Simplified(ir), Not(HasSubstr(kMaskShape)));
  }
  EXPECT_TRUE(Becomes(ConstantMask("1, 0, 1", "bool[1, 1, 1, 3]"), "attention", kMaskShape));
  EXPECT_TRUE(Becomes(ConstantMask("0, 0, 0", "bool[1, 1, 1, 3]"), "attention", kMaskShape));
}

TEST(Attention, TheCausalPatternBecomesTheFlag) {
  for (const std::string& ir : {ConstantMask("1, 0, 0, 1, 1, 0", "bool[1, 1, 2, 3]"),
                                ConstantMask("0, -inf, -inf, 0, 0, -inf", "f32[1, 1, 2, 3]")}) {
    EXPECT_TRUE(Becomes(ir, "attention", "causal = 1"));
    EXPECT_THAT(Simplified(ir), Not(HasSubstr(kMaskShape)));
  }
}

TEST(Attention, NearlyCausalMasksStay) {
  for (const std::string& ir : {
           ConstantMask("1, 1, 0, 1, 1, 1", "bool[1, 1, 2, 3]"),
           ConstantMask("1, 0, 0", "bool[1, 1, 1, 3]"),
           ConstantMask("0, -9, -9, 0, 0, -9", "f32[1, 1, 2, 3]"),
           ConstantMask("1, 0, 0, 1, 1, 0, 1, 0, 0, 0, 1, 0", "bool[2, 1, 2, 3]"),
       }) {
    EXPECT_TRUE(Becomes(ir, "attention", kMaskShape));
    EXPECT_THAT(Simplified(ir), Not(HasSubstr("causal = 1")));
  }
}

TEST(Attention, ACausalMaskTooLargeToFoldIsRecognized) {
  const auto compare = [](const char* operands) {
    return absl::StrCat(R"(
      %q = input : f32[1, 1, 4096, 2]
      %key = iota {size = 4096}
      %query = reshape(%key) {shape = [4096, 1]}
      %keep = le)",
                        operands, R"(
      %m = reshape(%keep) {shape = [1, 1, 4096, 4096]}
      %y = attention(%q, %q, %q, %m) {scale = 0.5})");
  };
  EXPECT_EQ(OpsLeft(compare("(%key, %query)")), "attention");
  EXPECT_THAT(Simplified(compare("(%key, %query)")), HasSubstr("causal = 1"));
  EXPECT_EQ(OpsLeft(compare("(%query, %key)")), "le reshape attention");
}

TEST(Attention, CausalAndPaddingMasksPartWays) {
  const auto joined = [](const char* op) {
    return Masked(absl::StrCat(R"(
      %padding = input : bool[2, 1, 1, 3]
      %causal = constant {data = [1, 0, 0, 1, 1, 0]} : bool[2, 3]
      %m = )",
                               op, "(%causal, %padding)"));
  };
  EXPECT_TRUE(Becomes(joined("and"), "attention", "causal = 1"));
  EXPECT_TRUE(Becomes(joined("or"), "or attention"));
}

TEST(Attention, LayersShareOneSmallMask) {
  EXPECT_TRUE(Becomes(Masked(R"(
    %padding = input : i64[3]
    %wide = broadcast(%padding) {shape = [2, 2, 2, 3]}
    %m = convert(%wide) {dtype = bool})") +
                          "%z = attention(%y, %k, %k, %m) {scale = 0.5}\noutput(%z)",
                      "convert reshape attention attention", "bool[1, 1, 1, 3]"));
}

// Six heads, from `groups` of them that are first reshaped to `once`.
std::string Repeated(const char* groups, const char* once, const char* expanded,
                     const char* values) {
  return absl::StrReplaceAll(
      R"(
    %q = input : f32[2, 6, 5, 4]
    %k = input : f32[2, GROUPS, 5, 4]
    %once = reshape(%k) {shape = [2, ONCE, 5, 4]}
    %expanded = broadcast(%once) {shape = [2, EXPANDED, 5, 4]}
    %r = reshape(%expanded) {shape = [2, 6, 5, 4]}
    %y = attention(%q, %r, VALUES) {scale = 0.5})",
      {{"GROUPS", groups}, {"ONCE", once}, {"EXPANDED", expanded}, {"VALUES", values}});
}

TEST(Attention, RepeatedHeadsBecomeGroups) {
  EXPECT_TRUE(Becomes(Repeated("2", "2, 1", "2, 3", "%r"), "attention"));
  EXPECT_TRUE(Becomes(Repeated("1", "1, 1", "1, 6", "%r"), "attention"));
}

TEST(Attention, TiledHeadsAndLoneRepeatsStay) {
  constexpr char kUnchanged[] = "reshape broadcast reshape attention";
  EXPECT_TRUE(Becomes(Repeated("2", "1, 2", "3, 2", "%r"), kUnchanged));
  EXPECT_TRUE(Becomes(Repeated("2", "2, 1", "2, 3", "%q"), kUnchanged));
}

}  // namespace
}  // namespace geartrain::testing
