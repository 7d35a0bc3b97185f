// Eight callers on one geared encoder, for ThreadSanitizer above all. GEARTRAIN_ENCODER may name a
// file that takes token ids and a mask, in place of the small model here.
#include <atomic>
#include <cstdlib>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "tests/support/ir_model.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {
namespace {

constexpr int kCallers = 8;
constexpr int kRequests = 1000;
constexpr char kEncoder[] = R"(geartrain-ir 1
  symbol b in [1, 16]  symbol s in [1, 128]
  %ids = input : i64[b, s]  %mask = input : i64[b, s]
  %table = constant {data = [1, 2, 3, 4, -1, 0, 2, 1]} : f32[2, 4]
  %x = gather(%table, %ids) {axis = 0}
  %heads = reshape(%x) {shape = [b, 1, s, 4]}
  %y = attention(%heads, %heads, %heads) {scale = 0.1}
  %z = matmul(%y, %table) {transpose_b = 1}
  %mean = reduce(%z) {kind = "mean", axes = [2]}
  output(%mean))";
constexpr char kGears[] =
    "shape_handling {type: BATCHSIZE max_size: 8} shape_handling {type: SEQLEN min_size: 16 "
    "max_size: 128} strict_gears: true ";

Tensors Request(uint32_t seed) {
  std::mt19937 random(seed);
  const std::vector<int64_t> shape = {static_cast<int64_t>(1 + random() % 16),
                                      static_cast<int64_t>(4 + random() % 125)};
  return {RandomTensor(GT_I64, shape, seed),
          {GT_I64, shape, std::vector<double>(shape[0] * shape[1], 1)}};
}

class Callers : public ::testing::TestWithParam<bool> {};

TEST_P(Callers, GetTheExactAnswersFromSixteenPlans) {
  const TemporaryFile small(kEncoder);
  const char* given = std::getenv("GEARTRAIN_ENCODER");
  const char* path = given != nullptr ? given : small.path();
  const ModelPtr geared =
      LoadModel(path, {.threads = 2,
                       .config = absl::StrCat(
                           kGears, "compile_gears_ahead: ", GetParam() ? "true" : "false")})
          .value();
  const ModelPtr exact = LoadModel(path, {.threads = 2}).value();
  std::atomic<int> next = 0;
  const auto call = [&] {
    for (int request = next++; request < kRequests; request = next++) {
      const Tensors inputs = Request(request);
      const absl::StatusOr<Tensors> got = RunModel(geared.get(), inputs);
      ASSERT_TRUE(got.ok()) << got.status();
      if (request % 50 != 0) continue;
      EXPECT_TRUE(Close(*got, RunModel(exact.get(), inputs).value(), 1e-4));
    }
  };
  std::vector<std::thread> threads(kCallers);
  for (std::thread& thread : threads) thread = std::thread(call);
  for (std::thread& thread : threads) thread.join();
  EXPECT_THAT(TakeText([&](char** json) { return gt_model_stats(geared.get(), json); }).value(),
              ::testing::HasSubstr("\"plans_compiled\":16,"));
}

INSTANTIATE_TEST_SUITE_P(AheadOrNot, Callers, ::testing::Bool());

}  // namespace
}  // namespace geartrain::testing
