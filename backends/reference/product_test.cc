// The expected values are those of eager PyTorch, wherever it has the op.
#include <vector>

#include "backends/reference/op_testing.h"
#include "gtest/gtest.h"

namespace geartrain::testing {
namespace {

TEST(Matmul, FlagsAndBatches) {
  EXPECT_TRUE(Gives("matmul(%a, %b)", {Sawtooth(GT_F32, {2, 1, 1, 3}), Sawtooth(GT_F32, {2, 3, 2})},
                    {{GT_F32, {2, 2, 1, 2}, {19, 6, -26, 16, -30, 24, 19, 18}}}));
  EXPECT_TRUE(Gives("matmul(%a, %b) {transpose_a = 1}",
                    {Sawtooth(GT_F16, {3, 2}), Sawtooth(GT_F16, {3, 1})},
                    {{GT_F16, {2, 1}, {19, 6}}}));
  EXPECT_TRUE(Gives("matmul(%a, %b) {transpose_b = 1}",
                    {Sawtooth(GT_I8, {2, 40}), Sawtooth(GT_I8, {2, 40})},
                    {{GT_I8, {2, 2}, {-98, 53, 53, -123}}}));
  EXPECT_TRUE(Gives("matmul(%a, %b)", {Sawtooth(GT_F32, {2, 0}), Sawtooth(GT_F32, {0, 2})},
                    {{GT_F32, {2, 2}, {0, 0, 0, 0}}}));
}

TEST(Matmul, AgreesWithASumOfProductsAcrossTiles) {
  const Tensors inputs = {RandomTensor(GT_F64, {100, 97}, 1), RandomTensor(GT_F64, {97, 99}, 2)};
  const auto want = RunIr(R"(
    %a = input : f64[100, 97]
    %b = input : f64[97, 99]
    %columns = reshape(%a) {shape = [100, 97, 1]}
    %terms = mul(%columns, %b)
    %sums = reduce(%terms) {kind = "sum", axes = [1]}
    %y = reshape(%sums) {shape = [100, 99]}
    output(%y))",
                          inputs);
  ASSERT_TRUE(want.ok()) << want.status();
  EXPECT_TRUE(Gives("matmul(%a, %b)", inputs, *want));
}

TEST(Conv, StridesDilationsAndGroups) {
  EXPECT_TRUE(Gives(R"(conv(%a, %b) {strides = [2, 1], dilations = [1, 2],
          input_dilations = [1, 1], low = [1, 0], high = [0, 1], groups = 2})",
                    {Sawtooth(GT_F32, {1, 4, 3, 3}), Sawtooth(GT_F32, {4, 2, 2, 2})},
                    {{GT_F32,
                      {1, 4, 2, 2},
                      {12, -8, -68, -19, 25, -7, -10, -23, 3, -20, 17, 14, 3, -20, 5, 19}}}));
  EXPECT_TRUE(Gives(R"(conv(%a, %b) {strides = [1], dilations = [1],
          input_dilations = [1], low = [1], high = [0], groups = 2,
          channels_last = 1})",
                    {Sawtooth(GT_F32, {2, 3, 4}), Sawtooth(GT_F32, {2, 2, 2})},
                    {{GT_F32, {2, 3, 2}, {0, 6, 8, 6, 8, 7, -6, -15, 8, 9, 8, -1}}}));
  EXPECT_TRUE(Gives(R"(conv(%a, %b) {strides = [1, 1, 1], dilations = [1, 1, 1],
          input_dilations = [1, 1, 1], low = [0, 0, -1], high = [0, 0, 0]})",
                    {Sawtooth(GT_I64, {1, 1, 2, 3, 3}), Sawtooth(GT_I64, {1, 1, 2, 2, 1})},
                    {{GT_I64, {1, 1, 1, 2, 2}, {-16, 39, -16, 17}}}));
}

TEST(Conv, InputDilationIsTransposedConvolution) {
  EXPECT_TRUE(Gives(R"(conv(%a, %b) {strides = [1], dilations = [1],
          input_dilations = [2], low = [1], high = [2]})",
                    {Sawtooth(GT_F32, {1, 2, 3}), Sawtooth(GT_F32, {1, 2, 3})},
                    {{GT_F32, {1, 1, 6}, {-5, 43, 5, 8, -7, -5}}}));
}

TEST(Conv, AgreesWithAWindowSumAcrossChunks) {
  const TestTensor x = RandomTensor(GT_F32, {2, 2, 13, 11}, 1);
  const TestTensor ones = {GT_F32, {2, 1, 2, 2}, std::vector<double>(8, 1)};
  const auto want = Apply(R"(window_reduce(%a) {kind = "sum", window = [1, 1, 2, 2],
          strides = [1, 1, 1, 1], dilations = [1, 1, 1, 1],
          low = [0, 0, 1, 0], high = [0, 0, 0, 1]})",
                          {x});
  ASSERT_TRUE(want.ok()) << want.status();
  EXPECT_TRUE(Gives(R"(conv(%a, %b) {strides = [1, 1], dilations = [1, 1],
          input_dilations = [1, 1], low = [1, 0], high = [0, 1], groups = 2})",
                    {x, ones}, *want));
}

TEST(Attention, GroupsAndMasks) {
  const TestTensor q = Sawtooth(GT_F32, {1, 4, 2, 2});
  const TestTensor k = Sawtooth(GT_F32, {1, 2, 3, 2});
  const TestTensor v = Sawtooth(GT_F32, {1, 2, 3, 1});
  EXPECT_TRUE(Gives(
      "attention(%a, %b, %c) {scale = 0.1}", {q, k, v},
      {{GT_F32,
        {1, 4, 2, 1},
        {-2.964093, -0.03737891, -2.082836, -1.32997, 0.9588041, -2.537287, 1.0, 4.537287}}}));
  EXPECT_TRUE(
      Gives("attention(%a, %b, %c) {scale = 0.1, causal = 1}", {q, k, v},
            {{GT_F32, {1, 4, 2, 1}, {-5, -0.02335334, -5, 0.3796736, 5, 3.672751, 5, 4.903492}}}));
  EXPECT_TRUE(Gives("attention(%a, %b, %c, %d) {scale = 0.1}",
                    {q, k, v, {GT_BOOL, {1, 1, 2, 3}, {1, 0, 1, 0, 0, 0}}},
                    {{GT_F32, {1, 4, 2, 1}, {-4.946042, 0, -2.327291, 0, 0.02032542, 0, 1, 0}}}));
  EXPECT_TRUE(Gives(
      "attention(%a, %b, %c, %d) {scale = 0.1}", {q, k, v, {GT_F32, {1, 1, 1, 3}, {1, -kInf, 2}}},
      {{GT_F32,
        {1, 4, 2, 1},
        {-4.857723, -4.81108, -2.129322, -2.096886, -1.540596, -2.85611, -0.8484687, 4.046376}}}));
  EXPECT_TRUE(Gives("attention(%a, %b, %c) {scale = 0.1}",
                    {q, Sawtooth(GT_F32, {1, 2, 0, 2}), Sawtooth(GT_F32, {1, 2, 0, 1})},
                    {{GT_F32, {1, 4, 2, 1}, {0, 0, 0, 0, 0, 0, 0, 0}}}));
}

}  // namespace
}  // namespace geartrain::testing
