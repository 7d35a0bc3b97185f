// The expected values are those of eager PyTorch, wherever it has the op.
#include "backends/reference/op_testing.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace geartrain::testing {
namespace {

TEST(Elementwise, FloatFunctions) {
  const TestTensor x = Vector(GT_F32, {-2.5, -0.5, 0, 1.5, kInf, kNan});
  EXPECT_TRUE(Gives("neg(%a)", {x}, {Vector(GT_F32, {2.5, 0.5, -0.0, -1.5, -kInf, kNan})}));
  EXPECT_TRUE(Gives("abs(%a)", {x}, {Vector(GT_F32, {2.5, 0.5, 0, 1.5, kInf, kNan})}));
  EXPECT_TRUE(Gives("sign(%a)", {x}, {Vector(GT_F32, {-1, -1, 0, 1, 1, 0})}));
  EXPECT_TRUE(
      Gives("exp(%a)", {x}, {Vector(GT_F32, {0.082085, 0.6065307, 1, 4.481689, kInf, kNan})}));
  EXPECT_TRUE(
      Gives("expm1(%a)", {x}, {Vector(GT_F32, {-0.917915, -0.3934693, 0, 3.481689, kInf, kNan})}));
  EXPECT_TRUE(Gives("log(%a)", {x}, {Vector(GT_F32, {kNan, kNan, -kInf, 0.4054651, kInf, kNan})}));
  EXPECT_TRUE(
      Gives("log1p(%a)", {x}, {Vector(GT_F32, {kNan, -0.6931472, 0, 0.9162908, kInf, kNan})}));
  EXPECT_TRUE(Gives("sqrt(%a)", {x}, {Vector(GT_F32, {kNan, kNan, 0, 1.224745, kInf, kNan})}));
  EXPECT_TRUE(Gives("rsqrt(%a)", {x}, {Vector(GT_F32, {kNan, kNan, kInf, 0.8164966, 0, kNan})}));
  EXPECT_TRUE(
      Gives("sin(%a)", {x}, {Vector(GT_F32, {-0.5984721, -0.4794255, 0, 0.997495, kNan, kNan})}));
  EXPECT_TRUE(
      Gives("cos(%a)", {x}, {Vector(GT_F32, {-0.8011436, 0.8775826, 1, 0.0707372, kNan, kNan})}));
  EXPECT_TRUE(
      Gives("tan(%a)", {x}, {Vector(GT_F32, {0.7470223, -0.5463025, 0, 14.10142, kNan, kNan})}));
  EXPECT_TRUE(
      Gives("tanh(%a)", {x}, {Vector(GT_F32, {-0.9866143, -0.4621172, 0, 0.9051483, 1, kNan})}));
  EXPECT_TRUE(
      Gives("erf(%a)", {x}, {Vector(GT_F32, {-0.999593, -0.5204999, 0, 0.9661052, 1, kNan})}));
  EXPECT_TRUE(Gives("sigmoid(%a)", {x},
                    {Vector(GT_F32, {0.07585818, 0.3775407, 0.5, 0.8175744, 1, kNan})}));
  EXPECT_TRUE(Gives("floor(%a)", {x}, {Vector(GT_F32, {-3, -1, 0, 1, kInf, kNan})}));
  EXPECT_TRUE(Gives("ceil(%a)", {x}, {Vector(GT_F32, {-2, -0.0, 0, 2, kInf, kNan})}));
  EXPECT_TRUE(Gives("trunc(%a)", {x}, {Vector(GT_F32, {-2, -0.0, 0, 1, kInf, kNan})}));
  EXPECT_TRUE(Gives("round(%a)", {x}, {Vector(GT_F32, {-2, -0.0, 0, 2, kInf, kNan})}));
}

TEST(Elementwise, Activations) {
  const TestTensor x = Vector(GT_F32, {-100, -4, -1, 0.5, 2, 4, kNan});
  EXPECT_TRUE(
      Gives("gelu(%a)", {x},
            {Vector(GT_F32, {-0.0, -0.000126685, -0.1586553, 0.3457312, 1.9545, 3.999873, kNan})}));
  EXPECT_TRUE(
      Gives("gelu(%a) {tanh = 1}", {x},
            {Vector(GT_F32, {-0.0, -7.024595e-05, -0.158808, 0.345714, 1.954598, 3.99993, kNan})}));
  EXPECT_TRUE(Gives(
      "silu(%a)", {x},
      {Vector(GT_F32, {-0.0, -0.07194484, -0.2689414, 0.3112297, 1.761594, 3.928055, kNan})}));
  EXPECT_TRUE(Gives("hardsigmoid(%a)", {x},
                    {Vector(GT_F32, {0, 0, 0.3333333, 0.5833333, 0.8333333, 1, kNan})}));
  EXPECT_TRUE(Gives("hardswish(%a)", {x},
                    {Vector(GT_F32, {-0.0, -0.0, -0.3333333, 0.2916667, 1.666667, 4, kNan})}));
}

TEST(Elementwise, FloatPairs) {
  const TestTensor a = Vector(GT_F32, {-7, 2, 0, kNan, 1, 3});
  const TestTensor b = Vector(GT_F32, {2, -0.5, 0, 1, kNan, 3});
  EXPECT_TRUE(Gives("add(%a, %b)", {a, b}, {Vector(GT_F32, {-5, 1.5, 0, kNan, kNan, 6})}));
  EXPECT_TRUE(Gives("sub(%a, %b)", {a, b}, {Vector(GT_F32, {-9, 2.5, 0, kNan, kNan, 0})}));
  EXPECT_TRUE(Gives("mul(%a, %b)", {a, b}, {Vector(GT_F32, {-14, -1, 0, kNan, kNan, 9})}));
  EXPECT_TRUE(Gives("div(%a, %b)", {a, b}, {Vector(GT_F32, {-3.5, -4, kNan, kNan, kNan, 1})}));
  EXPECT_TRUE(Gives("rem(%a, %b)", {a, b}, {Vector(GT_F32, {-1, 0, kNan, kNan, kNan, 0})}));
  EXPECT_TRUE(Gives("pow(%a, %b)", {a, b}, {Vector(GT_F32, {49, 0.7071068, 1, kNan, 1, 27})}));
  EXPECT_TRUE(Gives("max(%a, %b)", {a, b}, {Vector(GT_F32, {2, 2, 0, kNan, kNan, 3})}));
  EXPECT_TRUE(Gives("min(%a, %b)", {a, b}, {Vector(GT_F32, {-7, -0.5, 0, kNan, kNan, 3})}));
  EXPECT_TRUE(Gives("atan2(%a, %b)", {a, b},
                    {Vector(GT_F32, {-1.292497, 1.815775, 0, kNan, kNan, 0.7853982})}));
  EXPECT_TRUE(Gives("eq(%a, %b)", {a, b}, {Vector(GT_BOOL, {0, 0, 1, 0, 0, 1})}));
  EXPECT_TRUE(Gives("ne(%a, %b)", {a, b}, {Vector(GT_BOOL, {1, 1, 0, 1, 1, 0})}));
  EXPECT_TRUE(Gives("lt(%a, %b)", {a, b}, {Vector(GT_BOOL, {1, 0, 0, 0, 0, 0})}));
  EXPECT_TRUE(Gives("le(%a, %b)", {a, b}, {Vector(GT_BOOL, {1, 0, 1, 0, 0, 1})}));
}

TEST(Elementwise, NarrowIntegersWrap) {
  const TestTensor a = Vector(GT_I8, {-128, 127, -7, 7, -1, 3});
  const TestTensor b = Vector(GT_I8, {-1, 2, 2, -2, -3, 8});
  EXPECT_TRUE(Gives("neg(%a)", {a}, {Vector(GT_I8, {-128, -127, 7, -7, 1, -3})}));
  EXPECT_TRUE(Gives("abs(%a)", {a}, {Vector(GT_I8, {-128, 127, 7, 7, 1, 3})}));
  EXPECT_TRUE(Gives("sign(%a)", {a}, {Vector(GT_I8, {-1, 1, -1, 1, -1, 1})}));
  EXPECT_TRUE(Gives("not(%a)", {a}, {Vector(GT_I8, {127, -128, 6, -8, 0, -4})}));
  EXPECT_TRUE(Gives("add(%a, %b)", {a, b}, {Vector(GT_I8, {127, -127, -5, 5, -4, 11})}));
  EXPECT_TRUE(Gives("sub(%a, %b)", {a, b}, {Vector(GT_I8, {-127, 125, -9, 9, 2, -5})}));
  EXPECT_TRUE(Gives("mul(%a, %b)", {a, b}, {Vector(GT_I8, {-128, -2, -14, -14, 3, 24})}));
  EXPECT_TRUE(Gives("div(%a, %b)", {a, b}, {Vector(GT_I8, {-128, 63, -3, -3, 0, 0})}));
  EXPECT_TRUE(Gives("rem(%a, %b)", {a, b}, {Vector(GT_I8, {0, 1, -1, 1, -1, 3})}));
  EXPECT_TRUE(Gives("pow(%a, %b)", {a, b}, {Vector(GT_I8, {0, 1, 49, 0, -1, -95})}));
  EXPECT_TRUE(Gives("and(%a, %b)", {a, b}, {Vector(GT_I8, {-128, 2, 0, 6, -3, 0})}));
  EXPECT_TRUE(Gives("or(%a, %b)", {a, b}, {Vector(GT_I8, {-1, 127, -5, -1, -1, 11})}));
  EXPECT_TRUE(Gives("xor(%a, %b)", {a, b}, {Vector(GT_I8, {127, 125, -5, -7, 2, 11})}));
  EXPECT_TRUE(Gives("shift_left(%a, %b)", {a, b}, {Vector(GT_I8, {0, -4, -28, 0, 0, 0})}));
  EXPECT_TRUE(Gives("shift_right(%a, %b)", {a, b}, {Vector(GT_I8, {-1, 31, -2, 0, -1, 0})}));
  EXPECT_TRUE(Gives("sub(%a, %b)", {Vector(GT_U8, {0, 200}), Vector(GT_U8, {1, 100})},
                    {Vector(GT_U8, {255, 100})}));
  EXPECT_TRUE(Gives("shift_right(%a, %b)", {Vector(GT_U8, {255, 255}), Vector(GT_U8, {1, 8})},
                    {Vector(GT_U8, {127, 0})}));
}

TEST(Elementwise, Int64Wraps) {
  const TestTensor a = Vector(GT_I64, {-0x1p63, -5, 5});
  const TestTensor b = Vector(GT_I64, {-1, 64, 63});
  EXPECT_TRUE(Gives("abs(%a)", {a}, {Vector(GT_I64, {-0x1p63, 5, 5})}));
  EXPECT_TRUE(Gives("mul(%a, %b)", {a, b}, {Vector(GT_I64, {-0x1p63, -320, 315})}));
  EXPECT_TRUE(Gives("add(%a, %a)", {a}, {Vector(GT_I64, {0, -10, 10})}));
  EXPECT_TRUE(Gives("shift_left(%a, %b)", {a, b}, {Vector(GT_I64, {0, 0, -0x1p63})}));
  EXPECT_TRUE(Gives("shift_right(%a, %b)", {a, b}, {Vector(GT_I64, {-1, -1, 0})}));
  // PyTorch itself traps on the first of these.
  EXPECT_TRUE(Gives("div(%a, %b)", {a, b}, {Vector(GT_I64, {-0x1p63, 0, 0})}));
  EXPECT_TRUE(Gives("rem(%a, %b)", {a, b}, {Vector(GT_I64, {0, -5, 5})}));
}

TEST(Elementwise, ZeroDivisorIsAnError) {
  for (const char* op : {"div(%a, %b)", "rem(%a, %b)"}) {
    EXPECT_THAT(ErrorOf(op, {Vector(GT_I32, {1, 2}), Vector(GT_I32, {1, 0})}),
                ::testing::HasSubstr("division by zero"));
  }
}

TEST(Elementwise, Logic) {
  const TestTensor a = Vector(GT_BOOL, {0, 0, 1, 1});
  const TestTensor b = Vector(GT_BOOL, {0, 1, 0, 1});
  EXPECT_TRUE(Gives("not(%a)", {a}, {Vector(GT_BOOL, {1, 1, 0, 0})}));
  EXPECT_TRUE(Gives("and(%a, %b)", {a, b}, {Vector(GT_BOOL, {0, 0, 0, 1})}));
  EXPECT_TRUE(Gives("xor(%a, %b)", {a, b}, {Vector(GT_BOOL, {0, 1, 1, 0})}));
  EXPECT_TRUE(Gives("max(%a, %b)", {a, b}, {Vector(GT_BOOL, {0, 1, 1, 1})}));
  EXPECT_TRUE(Gives("lt(%a, %b)", {a, b}, {Vector(GT_BOOL, {0, 1, 0, 0})}));
}

TEST(Elementwise, OperandsBroadcast) {
  EXPECT_TRUE(Gives("sub(%a, %b)", {Sawtooth(GT_F32, {2, 1, 3}), Sawtooth(GT_F32, {2, 1})},
                    {{GT_F32, {2, 2, 3}, {0, 7, 3, -7, 0, -4, 10, 6, 2, 3, -1, -5}}}));
  EXPECT_TRUE(Gives("select(%a, %b, %c)",
                    {Vector(GT_BOOL, {1, 0, 1}), Sawtooth(GT_BF16, {2, 1}), Sawtooth(GT_BF16, {})},
                    {{GT_BF16, {2, 3}, {-5, -5, -5, 2, -5, 2}}}));
  EXPECT_TRUE(Gives("mul(%a, %b)", {Sawtooth(GT_F32, {0, 3}), Sawtooth(GT_F32, {3})},
                    {{GT_F32, {0, 3}, {}}}));
}

TEST(Elementwise, Conversions) {
  const TestTensor x = Vector(GT_F64, {-1.75, 0.5, 300.5, -0.0, 70000});
  EXPECT_TRUE(Gives("convert(%a) {dtype = bool}", {x}, {Vector(GT_BOOL, {1, 1, 1, 0, 1})}));
  EXPECT_TRUE(Gives("convert(%a) {dtype = u8}", {x}, {Vector(GT_U8, {255, 0, 44, 0, 112})}));
  EXPECT_TRUE(Gives("convert(%a) {dtype = i8}", {x}, {Vector(GT_I8, {-1, 0, 44, 0, 112})}));
  EXPECT_TRUE(Gives("convert(%a) {dtype = i16}", {x}, {Vector(GT_I16, {-1, 0, 300, 0, 4464})}));
  EXPECT_TRUE(Gives("convert(%a) {dtype = i32}", {x}, {Vector(GT_I32, {-1, 0, 300, 0, 70000})}));
  EXPECT_TRUE(
      Gives("convert(%a) {dtype = f16}", {x}, {Vector(GT_F16, {-1.75, 0.5, 300.5, -0.0, kInf})}));
  EXPECT_TRUE(
      Gives("convert(%a) {dtype = bf16}", {x}, {Vector(GT_BF16, {-1.75, 0.5, 300, -0.0, 70144})}));
  EXPECT_TRUE(
      Gives("convert(%a) {dtype = f32}", {x}, {Vector(GT_F32, {-1.75, 0.5, 300.5, -0.0, 70000})}));
  EXPECT_TRUE(Gives("convert(%a) {dtype = i64}", {Vector(GT_F32, {kNan, kInf, -1e+30})},
                    {Vector(GT_I64, {-0x1p63, -0x1p63, -0x1p63})}));
  EXPECT_TRUE(
      Gives("convert(%a) {dtype = bool}", {Vector(GT_F32, {kNan})}, {Vector(GT_BOOL, {1})}));
  EXPECT_TRUE(
      Gives("convert(%a) {dtype = bool}", {Vector(GT_I32, {256, 0})}, {Vector(GT_BOOL, {1, 0})}));
  EXPECT_TRUE(Gives("convert(%a) {dtype = f16}", {Vector(GT_I64, {2049, 2051, -70000})},
                    {Vector(GT_F16, {2048, 2052, -kInf})}));
}

TEST(Elementwise, HalfTypesRoundToNearestEven) {
  EXPECT_TRUE(Gives("add(%a, %b)",
                    {Vector(GT_F16, {2048, 2048, 65504}), Vector(GT_F16, {1, 3, 16})},
                    {Vector(GT_F16, {2048, 2052, kInf})}));
  EXPECT_TRUE(Gives("add(%a, %b)", {Vector(GT_BF16, {256, 256}), Vector(GT_BF16, {1, 3})},
                    {Vector(GT_BF16, {256, 260})}));
}

}  // namespace
}  // namespace geartrain::testing
