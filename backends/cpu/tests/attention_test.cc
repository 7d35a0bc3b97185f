// Narrow caches, the keys that masks let attention skip, and what is computed ahead of it.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "backends/cpu/tests/cpu_testing.h"
#include "gmock/gmock.h"

namespace geartrain::testing {
namespace {

using ::testing::ElementsAre;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();
constexpr double kLowestFloat = std::numeric_limits<float>::lowest();

RunOptions OnCpu() { return {.device = "cpu", .passes = true, .threads = 3}; }

// Its inputs are the queries, keys, values and mask.
std::string AttentionOver(const Tensors& inputs, bool causal = false) {
  std::string ir;
  for (int i = 0; i < 4; ++i) {
    const gt_dtype dtype = inputs[i].dtype;
    const char* type = dtype == GT_BOOL ? "bool" : dtype == GT_BF16 ? "bf16" : "f32";
    const bool widens = dtype == GT_BF16 && inputs[0].dtype == GT_F32;
    absl::StrAppend(&ir, absl::Substitute(widens ? "%n$0 = input : $1$2 "
                                                   "%x$0 = convert(%n$0) {dtype = f32}\n"
                                                 : "%x$0 = input : $1$2\n",
                                          i, type, List(inputs[i].shape)));
  }
  return absl::StrCat(ir,
                      "%y = attention(%x0, %x1, %x2, %x3) {scale = 0.7, causal = ", causal ? 1 : 0,
                      "} output(%y)");
}

// Query i sees `width` keys from `first + i` on. A `hidden` of 0 makes a bool mask.
TestTensor WindowMask(int64_t queries, int64_t keys, int64_t first, int64_t width, double hidden) {
  TestTensor mask = {hidden == 0 ? GT_BOOL : GT_F32, {1, 1, queries, keys}, {}};
  for (int64_t query = 0; query < queries; ++query) {
    for (int64_t key = -first - query; key < keys - first - query; ++key)
      mask.values.push_back(key < 0 || key >= width ? hidden : 1);
  }
  return mask;
}

TEST_P(CpuTest, AttentionReadsNarrowKeysAndValuesInPlace) {
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t groups = OneOf({1, 2});
    const int64_t queries = OneOf({1, 1, 2, 19});
    const int64_t keys = OneOf({9, 64, 203});
    const int64_t depth = OneOf({1, 7, 24, 64, 96, 130});
    const Tensors inputs = {
        RandomTensor(GT_F32, {2, groups * Between(1, 8), queries, depth}, 1),
        RandomTensor(trial % 5 == 1 ? GT_F32 : GT_BF16, {2, groups, keys, depth}, 2),
        RandomTensor(trial % 5 == 2 ? GT_F32 : GT_BF16,
                     {2, groups, keys, OneOf({3, 16, 48, 64, 135})}, 3),
        RandomTensor(GT_BOOL, {OneOf({1, 2}), 1, queries, keys}, trial)};
    const std::string ir = AttentionOver(inputs, trial % 7 == 0);
    const char* kernel = queries < 19 ? "few_queries_attention" : "attention";
    ExpectOnCpu(ir, inputs, kernel, 3e-5);
    EXPECT_THAT(StepsOf(ir, OnCpu()).value(), ElementsAre(absl::StrCat("cpu:", kernel)));
  }
}

TEST_P(CpuTest, AttentionNeverReadsTheEndsThatAMaskHides) {
  constexpr int64_t kKeys = 900;
  constexpr int64_t kFirst = 603;
  constexpr int64_t kWidth = 150;
  constexpr int64_t kDepth = 8;
  for (const int64_t queries : {1, 3, 70}) {
    for (const double hidden : {0.0, kMinusInfinity, kLowestFloat}) {
      const gt_dtype cache = hidden == kMinusInfinity ? GT_F32 : GT_BF16;
      Tensors inputs = {RandomTensor(GT_F32, {1, 2, queries, kDepth}, 1),
                        RandomTensor(cache, {1, 1, kKeys, kDepth}, 2),
                        RandomTensor(cache, {1, 1, kKeys, kDepth}, 3),
                        WindowMask(queries, kKeys, kFirst, kWidth, hidden)};
      const std::string ir = AttentionOver(inputs);
      const Tensors want = RunIr(ir, inputs).value();
      for (const int i : {1, 2}) {
        std::vector<double>& rows = inputs[i].values;
        std::fill_n(rows.begin(), kFirst * kDepth, std::nan(""));
        std::fill(rows.begin() + (kFirst + queries - 1 + kWidth) * kDepth, rows.end(),
                  -kMinusInfinity);
      }
      EXPECT_TRUE(Close(RunIr(ir, inputs, OnCpu()).value(), want)) << queries << " " << hidden;
    }
  }
}

TEST_P(CpuTest, ANanThatIsHiddenBetweenShownKeysGetsThrough) {
  for (const int64_t queries : {1, 20}) {
    for (const double hidden : {0.0, kMinusInfinity}) {
      for (const int spoiled : {1, 2}) {
        Tensors inputs = {
            RandomTensor(GT_F32, {1, 1, queries, 4}, 1), RandomTensor(GT_F32, {1, 1, 300, 4}, 2),
            RandomTensor(GT_F32, {1, 1, 300, 4}, 3), WindowMask(1, 300, 0, 300, hidden)};
        std::fill_n(inputs[3].values.begin() + 1, 298, hidden);
        inputs[spoiled].values[600] = std::nan("");
        // As in PyTorch. The reference drops a key that a bool mask hides.
        EXPECT_TRUE(std::isnan(RunIr(AttentionOver(inputs), inputs, OnCpu()).value()[0].values[0]));
      }
    }
  }
}

TEST_P(CpuTest, AttentionWithWindowsThatMoveOrShowNothing) {
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t queries = OneOf({1, 4, 60, 110});
    const int64_t keys = OneOf({40, 130, 300});
    const double hidden = std::vector{0.0, kMinusInfinity, kLowestFloat}[trial % 3];
    const int64_t rows = OneOf({1, queries, queries});
    // Each head has a window of its own, which may lie outside the keys.
    TestTensor mask = WindowMask(0, keys, 0, 0, hidden);
    mask.shape = {2, OneOf({1, 2}), rows, keys};
    for (int64_t head = 0; head < 2 * mask.shape[1]; ++head) {
      const TestTensor own = WindowMask(rows, keys, Between(-30, keys), Between(1, 70), hidden);
      mask.values.insert(mask.values.end(), own.values.begin(), own.values.end());
    }
    const Tensors inputs = {RandomTensor(GT_F32, {2, 2, queries, 8}, 1),
                            RandomTensor(GT_F32, {2, 1, keys, 8}, 2),
                            RandomTensor(GT_F32, {2, 1, keys, 20}, 3), mask};
    ExpectOnCpu(AttentionOver(inputs, trial % 4 == 0), inputs, ".*attention", 3e-5);
  }
}

// 4 heads of queries and 2 each of keys and values, side by side as a merged product gives them.
constexpr char kRotatedLayer[] = R"(
  %all = input : f32[1, $0, 8, 16]
  %cos = input : f32[$0, 16]
  %sin = input : f32[$0, 16]
  %old_keys = input : bf16[1, 2, 30, 16]
  %old_values = input : bf16[1, 2, 30, 16]
  %at = iota {size = $0}
  %heads = transpose(%all) {permutation = [0, 2, 1, 3]}
  %q = slice(%heads) {starts = [0, 0, 0, 0], shape = [1, 4, $0, 16], steps = [1, 1, 1, 1]}
  %k = slice(%heads) {starts = [0, 4, 0, 0], shape = [1, 2, $0, 16], steps = [1, 1, 1, 1]}
  %v = slice(%heads) {starts = [0, 6, 0, 0], shape = [1, 2, $0, 16], steps = [1, 1, 1, 1]}
  $1 $2
  %new_keys = convert(%k_rotated) {dtype = bf16}
  %new_values = convert(%v) {dtype = bf16}
  %keys = scatter(%old_keys, %new_keys, %at) {axis = 2}
  %values = scatter(%old_values, %new_values, %at) {axis = 2}
  %wide_keys = convert(%keys) {dtype = f32}
  %wide_values = convert(%values) {dtype = f32}
  %y = attention(%q_rotated, %wide_keys, %wide_values) {scale = 0.25}
  output(%y))";
constexpr char kRotation[] = R"(
  %$0_low = slice(%$0) {starts = [0, 0, 0, 0], shape = [1, $1, $2, 8], steps = [1, 1, 1, 1]}
  %$0_high = slice(%$0) {starts = [0, 0, 0, 8], shape = [1, $1, $2, 8], steps = [1, 1, 1, 1]}
  %$0_minus = neg(%$0_high)
  %$0_turned = concat(%$0_minus, %$0_low) {axis = 3}
  %$0_cos = mul(%$0, %cos)
  %$0_sin = mul(%$0_turned, %sin)
  %$0_rotated = add(%$0_cos, %$0_sin))";

TEST_P(CpuTest, RotaryEmbeddingIsPartOfTheScatterAndOfAttention) {
  for (const int tokens : {1, 3, 20}) {
    const std::string ir =
        absl::Substitute(kRotatedLayer, tokens, absl::Substitute(kRotation, "q", 4, tokens),
                         absl::Substitute(kRotation, "k", 2, tokens));
    ExpectOnCpu(ir, ".*attention");
    EXPECT_THAT(StepsOf(ir, OnCpu()).value(),
                ElementsAre("cpu:scatter", "cpu:scatter", ::testing::EndsWith("attention")));
  }
}

TEST_P(CpuTest, ANormReadsTheHeadsOfASliceInPlace) {
  const std::string ir = R"(
    %all = input : f32[2, 5, 70]
    %scale = input : f32[20]
    %part = slice(%all) {starts = [0, 0, 10], shape = [2, 5, 60], steps = [1, 1, 1]}
    %heads = reshape(%part) {shape = [2, 5, 3, 20]}
    %y = rms_norm(%heads, %scale) {epsilon = 0.001}
    %turned = transpose(%all) {permutation = [1, 0, 2]}
    %z = softmax(%turned) {axis = 2}
    output(%y) output(%z))";
  ExpectOnCpu(ir, "rms_norm");
  EXPECT_THAT(StepsOf(ir, OnCpu()).value(), ElementsAre("cpu:rms_norm", "cpu:softmax"));
}

TEST_P(CpuTest, PlainAttentionAveragesHugeValues) {
  const std::string ir = R"(
    %q = input : f32[1, 1, 32, 4]  %v = input : f32[1, 1, 32, 4]
    %y = plain_attention(%q, %q, %v) {scale = 0.5, fill = 0} output(%y))";
  Tensors inputs = RandomInputs(ir).value_or(Tensors(2));
  std::ranges::fill(inputs[1].values, 0x1p126);
  ExpectOnCpu(ir, inputs, "attention");
}

TEST_P(CpuTest, PlainAttentionKeepsTheNanOfARowWithNoKey) {
  for (const char* fill : {"-inf", "-1e9"}) {
    const std::string ir = absl::StrCat(R"(
      %q = input : f32[1, 2, 20, 8]  %k = input : f32[1, 2, 3, 8]  %m = input : bool[1, 1, 20, 3]
      %y = plain_attention(%q, %k, %k, %m) {scale = 0.5, fill = )",
                                        fill, "} output(%y)");
    Tensors inputs = RandomInputs(ir).value_or(Tensors(3));
    std::fill_n(inputs[2].values.begin(), 3, 0);
    ExpectOnCpu(ir, inputs, "attention");
  }
}

}  // namespace
}  // namespace geartrain::testing
