#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/pass_testing.h"

namespace geartrain::testing {
namespace {

// Two layers, each of which gathers its weight.
std::string TwoLayers(const char* second = "%y = matmul(%a, %w2)") {
  return absl::StrCat(R"(
    %p = input : bool[]
    %x = input : f32[2, 2]
    %s1 = state {data = [1, 2]} : f32[2]
    %s2 = state {data = [3, 4]} : f32[2]
    %w1 = all_gather(%s1) {ranks = 2}
    %h = matmul(%x, %w1)
    %a = tanh(%h)
    %w2 = all_gather(%s2) {ranks = 2}
  )",
                      second, " %z = neg(%y) %e = exp(%x) output(%z) output(%e)");
}

std::string Overlapped(const std::string& ir, const char* config = "") {
  return OpsOf(After(ir, {"overlap", config, 2}));
}

TEST(Overlap, GathersTheNextWeightBesideAProduct) {
  EXPECT_EQ(Overlapped(TwoLayers()), "all_gather all_gather wait matmul tanh wait matmul neg exp");
}

TEST(Overlap, GathersOnlyOneWeightAheadWithoutRoom) {
  const std::string ir =
      TwoLayers("%b = matmul(%a, %w2) %w3 = all_gather(%s1) {ranks = 2} %y = matmul(%b, %w3)");
  EXPECT_THAT(Overlapped(ir), ::testing::StartsWith("all_gather all_gather all_gather wait"));
  EXPECT_THAT(Overlapped(ir, "max_in_flight_bytes: 0"),
              ::testing::StartsWith("all_gather all_gather wait matmul tanh all_gather wait"));
}

TEST(Overlap, DefersWhatNoProductNeeds) {
  EXPECT_EQ(Overlapped(R"(
    %x = input : f32[2, 2]
    %gradient = exp(%x)
    %sum = all_reduce(%gradient) {ranks = 2}
    %norm = abs(%sum)
    %y = matmul(%x, %x)
    output(%norm)
    output(%y))"),
            "exp all_reduce matmul wait abs");
}

TEST(Overlap, WaitsAheadOfACaseThatHoldsAProduct) {
  EXPECT_EQ(Overlapped(TwoLayers(R"(%y = case(%p, %a, %w2) {
    if_true = { %l = input : f32[2, 2] %r = input : f32[2, 2] output(%l) },
    if_false = { %l = input : f32[2, 2] %r = input : f32[2, 2] %m = matmul(%l, %r) output(%m) }})")),
            "all_gather all_gather wait matmul tanh wait case matmul neg exp");
}

TEST(Overlap, DoesNothingWithoutCollectivesOrWhenItIsOff) {
  EXPECT_TRUE(LeavesAlone(
      "%x = input : f32[2] %e = exp(%x) output(%e) %w = state {data = [1]} : f32[] output(%w)",
      {"overlap", "", 2}));
  EXPECT_TRUE(LeavesAlone(TwoLayers(), {"overlap", "enable_overlap: false", 2}));
}

}  // namespace
}  // namespace geartrain::testing
