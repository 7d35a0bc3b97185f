#include "core/text/text.h"

#include <cmath>
#include <cstring>
#include <random>

#include "absl/strings/str_cat.h"
#include "core/text/elements.h"
#include "tests/support/outcome.h"

namespace geartrain::testing {
namespace {

constexpr std::string_view kEverything = R"(geartrain-ir 1
symbol s in [1, inf]
metadata "odd key" = "a \"line\"\n\\ é\001"
%0 = input() {name = "x", example = [4]} : f32[s] @{line = "m.py:3", module = "a.b"}
%1 = constant() {data = [nan, inf, -inf, -0, 0.1, 1e-45], trainable = 1} : f32[2, 3]
%2 = constant() {data = [-9223372036854775808, 9007199254740993]} : i64[2]
%3 = state() {data = [65504, 5.9604645e-08]} : f16[2]
%4 = constant() {data = []} : bool[0]
%5, %6 = sort(%0) {axis = 0} : f32[s], i64[s]
%7 = iota() {size = -2 * min(s, 7) + 3 * s + 1} : i64[-2 * min(s, 7) + 3 * s + 1]
%8 = fusion(%1) {body = {
  %0 = input() : f32[2, 3]
  %1 = convert(%0) {dtype = bf16} : bf16[2, 3]
  output(%1)
}} : bf16[2, 3]
%9 = rms_norm(%0, %0) {epsilon = 1e-05} : f32[s]
require() {holds = eq(mod(s, 2), 0), message = "even"}
update(%3, %3)
output(%5)
)";

std::string Reprint(std::string_view text, size_t max_elements = SIZE_MAX) {
  const absl::StatusOr<GraphRef> graph = ParseGraph(text);
  return graph.ok() ? PrintGraph(*(*graph)->Clone(), max_elements).value() : Outcome(graph);
}

TEST(Text, RoundTrips) { EXPECT_EQ(Reprint(kEverything), kEverything); }

TEST(Text, TakesAnyLayout) {
  constexpr char kText[] =
      "\xEF\xBB\xBF// A comment.\r\ngeartrain-ir 1 %in.x=input:f32[(1+2)*\r\n2,]//\noutput ( %in.x "
      ")";
  EXPECT_TRUE(LooksLikeIrText(kText));
  EXPECT_FALSE(LooksLikeIrText("PK\3\4"));
  EXPECT_EQ(Reprint(kText), "geartrain-ir 1\n%0 = input() : f32[6]\noutput(%0)\n");
}

TEST(Text, ElidedDataDoesNotParse) {
  EXPECT_THAT(Reprint(Reprint(kEverything, 2)), HasSubstr("5:25: the data was left out"));
}

TEST(Text, ErrorsGiveLineAndColumn) {
  const std::pair<std::string, const char*> cases[] = {
      {"output(%x)", "2:8: %x is not defined"},
      {"%x = input : f33[2]", "2:14: expected a type such as f32, but found 'f33'"},
      {"%x = input : f32[n]", "2:18: 'n' is neither"},
      {"%x = input", "2:6: input needs a type"},
      {"%x = input : f32\n%x = neg(%x)", "3:6: %x is defined twice"},
      {"%x = iota {size = 2} : i64[3]", "%x is i64[2], not i64[3]"},
      {"%x = constant {data = [256]} : u8[1]", "'256' is not a value of u8"},
      {"%x = constant {data = [2]} : bool[1]", "'2' is not a value of bool"},
      {"%x = input {name = \"x} : f32", "2:20: the string does not end"},
      {"iota {size = 1}", "iota has 1 results"},
      {"%x = iota {size = " + std::string(100000, '('), "nested too deeply"},
  };
  for (const auto& [text, want] : cases)
    EXPECT_THAT(Reprint("geartrain-ir 1\n" + text), HasSubstr(want));
  EXPECT_THAT(Reprint("geartrain-ir 2"), HasSubstr("expected format version 1"));
}

// Whatever a damaged text becomes, it either fails to parse or prints as text that round-trips.
TEST(Text, SurvivesDamage) {
  std::mt19937 random(1);
  int parsed = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string text(kEverything);
    text[random() % text.size()] = kEverything[random() % text.size()];
    if (trial % 4 == 0) text.resize(random() % text.size());
    if (!ParseGraph(text).ok()) continue;
    ++parsed;
    ASSERT_EQ(Reprint(Reprint(text)), Reprint(text));
  }
  EXPECT_GT(parsed, 100);
}

uint16_t ParseNarrow(gt_dtype dtype, std::string_view text) {
  uint16_t bits = 0;
  EXPECT_TRUE(ParseElement(dtype, text, reinterpret_cast<std::byte*>(&bits)));
  return bits;
}

TEST(Text, EveryNarrowFloatRoundTrips) {
  for (const gt_dtype dtype : {GT_F16, GT_BF16}) {
    for (int number = 0; number <= 0xffff; ++number) {
      const auto bits = static_cast<uint16_t>(number);
      const std::string text = ElementText(dtype, reinterpret_cast<const std::byte*>(&bits));
      if (text.ends_with("nan")) continue;
      ASSERT_EQ(ParseNarrow(dtype, text), bits) << text;
    }
  }
  EXPECT_EQ(ParseNarrow(GT_BF16, "1"), 0x3f80);
  EXPECT_EQ(ParseNarrow(GT_F16, "2049"), 0x6800);  // Ties go to even.
  EXPECT_EQ(ParseNarrow(GT_F16, "2051"), 0x6802);
  EXPECT_EQ(ParseNarrow(GT_F16, "65520"), 0x7c00);
  EXPECT_EQ(ParseNarrow(GT_F16, "nan"), 0x7e00);
}

}  // namespace
}  // namespace geartrain::testing
