#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/pass_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::HasSubstr;

constexpr int kSide = 256;

// Defines %w, whose elements all fit bfloat16 but perhaps the last.
std::string Weight(const char* last = "1.5", int rows = kSide) {
  std::string text = "%w = constant {data = [";
  for (int i = 1; i < rows * kSide; ++i) absl::StrAppend(&text, i % 7 - 3, ", ");
  return absl::StrCat(text, last, "]} : f32[", rows, ", ", kSide, "]\n");
}

constexpr char kProduct[] =
    "%x = input : f32[2, 256] %y = matmul(%x, %w) {transpose_b = 1} output(%y)\n";

TEST(NarrowWeights, StoresAMatrixThatLosesNoBitAsBfloat16) {
  const std::string ir = Weight() + kProduct;
  const std::string after = After(ir, {"narrow_weights"});
  EXPECT_THAT(after, HasSubstr("bf16[256, 256]"));
  EXPECT_EQ(OpsOf(after), "convert matmul");
}

TEST(NarrowWeights, WidensOnlyTheRowsThatATiedTableGives) {
  const std::string ir = absl::StrCat(
      Weight(), kProduct, "%i = input : i64[3] %rows = gather(%w, %i) {axis = 0} output(%rows)");
  EXPECT_EQ(OpsOf(After(ir, {"narrow_weights"})), "convert matmul gather convert");
}

TEST(NarrowWeights, NarrowsAWeightThatStandsInABranch) {
  const std::string ir = absl::StrCat(
      "%p = input : bool[] %x = input : f32[2, 256] %y = case(%p, %x) {if_true = {", Weight(),
      kProduct, "}, if_false = {%x = input : f32[2, 256] output(%x)}} output(%y)");
  EXPECT_EQ(OpsOf(After(ir, {"narrow_weights"})), "case convert matmul");
}

TEST(NarrowWeights, LeavesAWeightThatIsAlsoHandedToACase) {
  constexpr char kBody[] = "{%a = input : f32[256, 256] %n = neg(%a) output(%n)}";
  const std::string ir = absl::StrCat(Weight(), kProduct, "%p = input : bool[] %z = case(%p, %w) ",
                                      "{if_true = ", kBody, ", if_false = ", kBody, "} output(%z)");
  EXPECT_TRUE(LeavesAlone(ir, {"narrow_weights"}));
}

TEST(NarrowWeights, LeavesAMatrixWhoseLastElementNeedsMoreBits) {
  EXPECT_TRUE(LeavesAlone(Weight("1.001") + kProduct, {"narrow_weights"}));
}

TEST(NarrowWeights, LeavesASmallMatrix) {
  EXPECT_TRUE(LeavesAlone(Weight("1.5", 8) + kProduct, {"narrow_weights"}));
}

TEST(NarrowWeights, LeavesTrainedAndSplitModels) {
  for (const char* config : {"training: true", "tp_size: 2"})
    EXPECT_TRUE(LeavesAlone(Weight() + kProduct, {"narrow_weights", config}));
}

}  // namespace
}  // namespace geartrain::testing
