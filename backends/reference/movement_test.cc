// The expected values are those of eager PyTorch, wherever it has the op.
#include <cstddef>

#include "backends/reference/op_testing.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace geartrain::testing {
namespace {

TEST(Movement, Views) {
  const TestTensor x = Sawtooth(GT_F32, {2, 3, 2});
  EXPECT_TRUE(Gives("transpose(%a) {permutation = [2, 0, 1]}", {x},
                    {{GT_F32, {2, 2, 3}, {-5, -2, 1, 4, -4, -1, 2, 5, -3, 0, 3, -5}}}));
  EXPECT_TRUE(Gives("slice(%a) {starts = [1, 0, 0], shape = [1, 2, 2], steps = [5, 2, 1]}", {x},
                    {{GT_F32, {1, 2, 2}, {4, 0, -1, -5}}}));
  EXPECT_TRUE(Gives("reverse(%a) {axes = [0, 2]}", {x},
                    {{GT_F32, {2, 3, 2}, {0, 4, 3, -4, -5, -1, 2, -5, 5, -2, -3, 1}}}));
  EXPECT_TRUE(Gives("broadcast(%a) {shape = [2, 2, 3]}", {Sawtooth(GT_I8, {2, 1})},
                    {{GT_I8, {2, 2, 3}, {-5, -5, -5, 2, 2, 2, -5, -5, -5, 2, 2, 2}}}));
}

TEST(Movement, Assembly) {
  EXPECT_TRUE(Gives("update_slice(%a, %b) {starts = [1, 0], steps = [1, 2]}",
                    {Sawtooth(GT_F16, {2, 3}), Sawtooth(GT_F16, {1, 2})},
                    {{GT_F16, {2, 3}, {-5, 2, -2, -5, 1, 2}}}));
  EXPECT_TRUE(Gives("concat(%a, %b, %c) {axis = 1}",
                    {Sawtooth(GT_I64, {2, 1}), Sawtooth(GT_I64, {2, 0}), Sawtooth(GT_I64, {2, 2})},
                    {{GT_I64, {2, 3}, {-5, -5, 2, 2, -2, 5}}}));
  EXPECT_TRUE(Gives("pad(%a, %b) {low = [0, 2], high = [1, 0]}",
                    {Sawtooth(GT_F32, {2, 2}), {GT_F32, {}, {9}}},
                    {{GT_F32, {3, 4}, {9, 9, -5, 2, 9, 9, -2, 5, 9, 9, 9, 9}}}));
  EXPECT_TRUE(Gives("pad(%a, %b) {low = [1], high = [1]}",
                    {Sawtooth(GT_F32, {0}), {GT_F32, {}, {9}}}, {Vector(GT_F32, {9, 9})}));
}

TEST(Movement, Generators) {
  EXPECT_TRUE(Gives("iota {size = 4}", {}, {Vector(GT_I64, {0, 1, 2, 3})}));
  EXPECT_TRUE(Gives("size {value = 7}", {}, {{GT_I64, {}, {7}}}));
}

TEST(Movement, TransposesAcrossTiles) {
  const TestTensor x = RandomTensor(GT_F32, {37, 3, 21}, 1);
  TestTensor want = {GT_F32, {21, 3, 37}};
  for (size_t i = 0; i < x.values.size(); ++i) {
    want.values.push_back(x.values[i % 37 * 63 + i / 37 % 3 * 21 + i / 111]);
  }
  EXPECT_TRUE(Gives("transpose(%a) {permutation = [2, 1, 0]}", {x}, {want}));
}

TEST(Indexing, Gather) {
  EXPECT_TRUE(Gives("gather(%a, %b) {axis = 1}",
                    {Sawtooth(GT_F32, {2, 3, 2}), Vector(GT_I64, {2, 0})},
                    {{GT_F32, {2, 2, 2}, {1, -3, -5, 2, -1, -5, 4, 0}}}));
  EXPECT_TRUE(
      Gives("gather(%a, %b, %c) {axis = 0, wrap = 1}",
            {Sawtooth(GT_F32, {2, 3, 2}), {GT_I64, {2, 1}, {-1, 0}}, Vector(GT_I64, {2, -3})},
            {{GT_F32, {2, 2, 2}, {-1, -5, 4, 0, 1, -3, -5, 2}}}));
  EXPECT_TRUE(Gives("gather(%a, %b) {axis = 0}", {Sawtooth(GT_F32, {3, 2}), {GT_I64, {}, {1}}},
                    {Vector(GT_F32, {-2, 5})}));
}

TEST(Indexing, Scatter) {
  const TestTensor x = Sawtooth(GT_F32, {2, 3});
  const TestTensor updates = {GT_F32, {2, 3}, {1, 2, 3, 4, -5, 6}};
  const TestTensor places = Vector(GT_I64, {2, 0, 2});
  EXPECT_TRUE(Gives("scatter(%a, %b, %c) {axis = 1}", {x, updates, places},
                    {{GT_F32, {2, 3}, {2, 2, 3, -5, 1, 6}}}));
  EXPECT_TRUE(Gives(R"(scatter(%a, %b, %c) {axis = 1, kind = "sum"})", {x, updates, places},
                    {{GT_F32, {2, 3}, {-3, 2, 2, 0, 1, 7}}}));
  EXPECT_TRUE(Gives(R"(scatter(%a, %b, %c) {axis = 1, kind = "product"})", {x, updates, places},
                    {{GT_F32, {2, 3}, {-10, 2, -6, -25, 1, -72}}}));
  EXPECT_TRUE(Gives(R"(scatter(%a, %b, %c) {axis = 1, kind = "max"})", {x, updates, places},
                    {{GT_F32, {2, 3}, {2, 2, 3, 5, 1, 6}}}));
  EXPECT_TRUE(Gives(R"(scatter(%a, %b, %c) {axis = 1, kind = "min"})", {x, updates, places},
                    {{GT_F32, {2, 3}, {-5, 2, -2, -5, 1, -3}}}));
  EXPECT_TRUE(Gives(R"(scatter(%a, %b, %c) {axis = 0, kind = "sum", wrap = 1})",
                    {Sawtooth(GT_I32, {2, 2}), Sawtooth(GT_I32, {2, 2}), Vector(GT_I64, {-1, 1})},
                    {{GT_I32, {2, 2}, {-5, 2, -9, 12}}}));
}

TEST(Indexing, ErrorNamesTheIndexAndSize) {
  const TestTensor x = Sawtooth(GT_F32, {3});
  const auto index = [](double value) { return Vector(GT_I64, {0, value, 0}); };
  EXPECT_THAT(ErrorOf("gather(%a, %b) {axis = 0}", {x, index(-1)}),
              ::testing::HasSubstr("index -1 is out of range for axis 0 of size 3"));
  EXPECT_THAT(ErrorOf("gather(%a, %b) {axis = 0, wrap = 1}", {x, index(-4)}),
              ::testing::HasSubstr("index -4 "));
  EXPECT_THAT(ErrorOf("scatter(%a, %a, %b) {axis = 0}", {x, index(3)}),
              ::testing::HasSubstr("index 3 "));
  EXPECT_THAT(ErrorOf("gather(%a, %b) {axis = 0}", {Sawtooth(GT_F32, {0}), index(0)}),
              ::testing::HasSubstr("of size 0"));
}

}  // namespace
}  // namespace geartrain::testing
