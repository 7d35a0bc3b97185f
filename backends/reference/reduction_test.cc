// The expected values are those of eager PyTorch, wherever it has the op.
#include "backends/reference/op_testing.h"
#include "gtest/gtest.h"

namespace geartrain::testing {
namespace {

TEST(Reduce, Kinds) {
  const TestTensor x = Sawtooth(GT_F32, {2, 3, 2});
  EXPECT_TRUE(
      Gives(R"(reduce(%a) {kind = "sum", axes = [0, 2]})", {x}, {{GT_F32, {1, 3, 1}, {1, 2, -8}}}));
  EXPECT_TRUE(Gives(R"(reduce(%a) {kind = "mean", axes = [0, 2]})", {x},
                    {{GT_F32, {1, 3, 1}, {0.25, 0.5, -2}}}));
  EXPECT_TRUE(
      Gives(R"(reduce(%a) {kind = "max", axes = [0, 2]})", {x}, {{GT_F32, {1, 3, 1}, {4, 5, 1}}}));
  EXPECT_TRUE(Gives(R"(reduce(%a) {kind = "min", axes = [0, 2]})", {x},
                    {{GT_F32, {1, 3, 1}, {-5, -4, -5}}}));
  EXPECT_TRUE(Gives(R"(reduce(%a) {kind = "product", axes = [1]})", {x},
                    {{GT_F32, {2, 1, 2}, {10, -30, 16, -0.0}}}));
}

TEST(Reduce, EdgeCases) {
  EXPECT_TRUE(Gives(R"(reduce(%a) {kind = "sum", axes = [1]})", {Sawtooth(GT_F32, {2, 0})},
                    {{GT_F32, {2, 1}, {0, 0}}}));
  EXPECT_TRUE(Gives(R"(reduce(%a) {kind = "product", axes = [1]})", {Sawtooth(GT_F32, {2, 0})},
                    {{GT_F32, {2, 1}, {1, 1}}}));
  EXPECT_TRUE(Gives(R"(reduce(%a) {kind = "mean", axes = [1]})", {Sawtooth(GT_F32, {2, 0})},
                    {{GT_F32, {2, 1}, {kNan, kNan}}}));
  EXPECT_TRUE(Gives(R"(reduce(%a) {kind = "max", axes = [0]})", {Vector(GT_F32, {1, kNan, 2})},
                    {Vector(GT_F32, {kNan})}));
  EXPECT_TRUE(Gives(R"(reduce(%a) {kind = "max", axes = [0]})", {Vector(GT_I8, {-128, -128})},
                    {Vector(GT_I8, {-128})}));
  EXPECT_TRUE(Gives(R"(reduce(%a) {kind = "max", axes = [0]})", {Vector(GT_BOOL, {0, 1})},
                    {Vector(GT_BOOL, {1})}));
  EXPECT_TRUE(Gives(R"(reduce(%a) {kind = "min", axes = [0]})", {Vector(GT_F32, {1, kNan, 2})},
                    {Vector(GT_F32, {kNan})}));
  EXPECT_TRUE(Gives(R"(reduce(%a) {kind = "min", axes = [0]})", {Vector(GT_U8, {255, 255})},
                    {Vector(GT_U8, {255})}));
  EXPECT_TRUE(Gives(R"(reduce(%a) {kind = "min", axes = [0]})", {Vector(GT_BOOL, {0, 1})},
                    {Vector(GT_BOOL, {0})}));
  EXPECT_TRUE(Gives(R"(reduce(%a) {kind = "sum", axes = [0]})", {Vector(GT_I8, {100, 100})},
                    {Vector(GT_I8, {-56})}));
  EXPECT_TRUE(Gives(R"(reduce(%a) {kind = "sum", axes = [0]})", {Vector(GT_F16, {2048, 1, 1})},
                    {Vector(GT_F16, {2050})}));
}

TEST(Reduce, Windows) {
  const TestTensor x = Sawtooth(GT_F32, {1, 3, 5});
  EXPECT_TRUE(Gives(R"(window_reduce(%a) {kind = "max", window = [1, 2, 2],
          strides = [1, 1, 2], dilations = [1, 1, 2], low = [0, 0, 1],
          high = [0, 0, 1]})",
                    {x}, {{GT_F32, {1, 2, 3}, {4, 5, 5, 4, 4, -2}}}));
  EXPECT_TRUE(Gives(R"(window_reduce(%a) {kind = "sum", window = [1, 3, 3],
          strides = [1, 2, 2], dilations = [1, 1, 1], low = [0, 1, 1],
          high = [0, 1, 1]})",
                    {x}, {{GT_F32, {1, 2, 3}, {-2, 5, 5, -5, -5, 2}}}));
}

TEST(Reduce, WindowOfPaddingGivesTheLowestValue) {
  const char* const op = R"(window_reduce(%a) {kind = "max", window = [1], strides = [1],
          dilations = [1], low = [1], high = [1]})";
  EXPECT_TRUE(Gives(op, {Vector(GT_F32, {2})}, {Vector(GT_F32, {-kInf, 2, -kInf})}));
  EXPECT_TRUE(Gives(op, {Vector(GT_I16, {2})}, {Vector(GT_I16, {-32768, 2, -32768})}));
}

TEST(Rows, TiesAndNans) {
  const TestTensor x = {GT_F32, {4, 2}, {1, 2, 3, kNan, 3, 5, 1, kNan}};
  EXPECT_TRUE(Gives(R"(arg_reduce(%a) {kind = "max", axis = 0})", {x}, {{GT_I64, {1, 2}, {1, 1}}}));
  EXPECT_TRUE(Gives(R"(arg_reduce(%a) {kind = "min", axis = 0})", {x}, {{GT_I64, {1, 2}, {0, 1}}}));
  EXPECT_TRUE(Gives(R"(scan(%a) {kind = "sum", axis = 0})", {x},
                    {{GT_F32, {4, 2}, {1, 2, 4, kNan, 7, kNan, 8, kNan}}}));
  EXPECT_TRUE(Gives(R"(scan(%a) {kind = "product", axis = 0})", {x},
                    {{GT_F32, {4, 2}, {1, 2, 3, kNan, 9, kNan, 9, kNan}}}));
  EXPECT_TRUE(Gives(R"(scan(%a) {kind = "max", axis = 0})", {x},
                    {{GT_F32, {4, 2}, {1, 2, 3, kNan, 3, kNan, 3, kNan}}}));
  EXPECT_TRUE(Gives(R"(scan(%a) {kind = "min", axis = 0})", {x},
                    {{GT_F32, {4, 2}, {1, 2, 1, kNan, 1, kNan, 1, kNan}}}));
  EXPECT_TRUE(Gives("sort(%a) {axis = 0, descending = 0}", {x},
                    {{GT_F32, {4, 2}, {1, 2, 1, 5, 3, kNan, 3, kNan}},
                     {GT_I64, {4, 2}, {0, 0, 3, 2, 1, 1, 2, 3}}}));
  EXPECT_TRUE(Gives("sort(%a) {axis = 0, descending = 1}", {x},
                    {{GT_F32, {4, 2}, {3, kNan, 3, kNan, 1, 5, 1, 2}},
                     {GT_I64, {4, 2}, {1, 1, 2, 3, 0, 2, 3, 0}}}));
}

TEST(Rows, Integers) {
  const TestTensor x = Sawtooth(GT_I16, {2, 3});
  EXPECT_TRUE(Gives(R"(arg_reduce(%a) {kind = "max", axis = 1})", {x}, {{GT_I64, {2, 1}, {1, 0}}}));
  EXPECT_TRUE(Gives(R"(scan(%a) {kind = "sum", axis = 1})", {x},
                    {{GT_I16, {2, 3}, {-5, -3, -5, 5, 6, 3}}}));
  EXPECT_TRUE(
      Gives("sort(%a) {axis = 1}", {x},
            {{GT_I16, {2, 3}, {-5, -2, 2, -3, 1, 5}}, {GT_I64, {2, 3}, {0, 2, 1, 2, 1, 0}}}));
}

TEST(Rows, Softmax) {
  const TestTensor x = {GT_F32, {2, 3}, {1000, -kInf, -kInf, 1001, 0, -kInf}};
  EXPECT_TRUE(Gives("softmax(%a) {axis = 0}", {x},
                    {{GT_F32, {2, 3}, {0.2689414, 0, kNan, 0.7310586, 1, kNan}}}));
  EXPECT_TRUE(Gives("softmax(%a) {axis = 0, log = 1}", {x},
                    {{GT_F32, {2, 3}, {-1.313262, -kInf, kNan, -0.3132617, 0, kNan}}}));
}

TEST(Rows, Norms) {
  const TestTensor x = Sawtooth(GT_F32, {2, 3});
  const TestTensor scale = Vector(GT_F32, {1, 2, -1});
  EXPECT_TRUE(
      Gives("layer_norm(%a, %b, %c) {epsilon = 0.5}", {x, scale, Sawtooth(GT_F32, {3})},
            {{GT_F32, {2, 3}, {-6.128665, 4.483064, -1.887133, -3.802989, 2, -0.8029888}}}));
  EXPECT_TRUE(
      Gives("rms_norm(%a, %b) {epsilon = 0.5}", {x, scale},
            {{GT_F32, {2, 3}, {-1.47442, 1.179536, 0.5897678, 1.433455, 0.5733821, 0.8600732}}}));
}

}  // namespace
}  // namespace geartrain::testing
