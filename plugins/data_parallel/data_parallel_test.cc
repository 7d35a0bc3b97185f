#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/pass_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// A loss, and two made-up gradients, of which that of `a` is ready first.
constexpr char kStep[] = R"(
  metadata gradients = "a\nb"
  %x = input : f32[5]
  %a = state {name = "a", trainable = 1, data = [1, 2, 3, 4, 5]} : f32[5]
  %b = state {name = "b", trainable = 1, data = [6, 7, 8, 9, 10]} : f32[5]
  %h = mul(%a, %b)
  %loss = reduce(%h) {kind = "sum", axes = [0]}
  output(%loss)
  %of_a = sub(%x, %b)
  %of_b = div(%x, %a)
  output(%of_a)
  output(%of_b))";

std::string Sharded(const char* ir, const char* config, int32_t ranks = 2, int32_t rank = 0) {
  return After(ir, {"data_parallel", absl::StrCat("training: true ", config), ranks, rank});
}

TEST(DataParallel, SumsSmallGradientsInOneBucket) {
  const std::string after = Sharded(kStep, "fsdp_enabled: false");
  EXPECT_EQ(CountOps(after, "all_reduce"), 1);
  EXPECT_EQ(CountOps(after, "all_gather"), 0);
  EXPECT_THAT(after, HasSubstr(R"("gradients.averaged" = "2")"));
}

TEST(DataParallel, SumsALargeGradientAsSoonAsItExists) {
  EXPECT_THAT(OpsOf(Sharded(kStep, "fsdp_enabled: false bucket_bytes: 0")),
              HasSubstr("sub all_reduce div all_reduce"));
}

TEST(DataParallel, KeepsAShardAndGathersForEachPass) {
  const std::string after = Sharded(kStep, "", 2, 1);
  EXPECT_THAT(after, HasSubstr("[4, 5, 0]"));
  EXPECT_THAT(after, Not(HasSubstr("[1, 2, 3")));
  EXPECT_EQ(CountOps(after, "all_gather"), 2);
  EXPECT_EQ(CountOps(after, "reduce_scatter"), 1);
  EXPECT_EQ(CountOps(Sharded(kStep, "fsdp_reshard_after_forward: false"), "all_gather"), 1);
}

TEST(DataParallel, SumsShardsOverTheirReplicas) {
  EXPECT_THAT(Sharded(kStep, "fsdp_degree: 2", 6), HasSubstr("{ranks = 3, stride = 2}"));
}

TEST(DataParallel, ShardsOnlyTheChosenWeights) {
  const std::string after = Sharded(kStep, R"(fsdp_modules: "b")");
  EXPECT_THAT(after, HasSubstr("[1, 2, 3, 4, 5]"));
  EXPECT_THAT(after, HasSubstr("[6, 7, 8]"));
}

TEST(DataParallel, GathersAheadOfACase) {
  const std::string ops = OpsOf(Sharded(R"(
    metadata gradients = "w"
    %p = input : bool[]
    %x = input : f32[4]
    %w = state {name = "w", trainable = 1, data = [1, 2, 3, 4]} : f32[4]
    %y = case(%p, %w) {
      if_true = { %v = input : f32[4] %e = exp(%v) output(%e) },
      if_false = { %v = input : f32[4] %s = sin(%v) output(%s) }}
    %loss = reduce(%y) {kind = "sum", axes = [0]}
    output(%loss)
    output(%x))",
                                        ""));
  EXPECT_THAT(ops, HasSubstr("all_gather reshape case exp sin reduce"));
}

TEST(DataParallel, DoesNothingWithOneBatchOrNoTraining) {
  EXPECT_TRUE(LeavesAlone(kStep, {"data_parallel", "training: true"}));
  EXPECT_TRUE(LeavesAlone(kStep, {"data_parallel", "training: true tp_size: 2", 2}));
  EXPECT_TRUE(LeavesAlone(kStep, {"data_parallel", "", 2}));
}

TEST(DataParallel, RefusesOutputsThatAreNoGradients) {
  EXPECT_THAT(
      ErrorOf("%x = input : f32[] output(%x) output(%x)", {"data_parallel", "training: true", 2}),
      HasSubstr("more outputs than gradients"));
}

}  // namespace
}  // namespace geartrain::testing
