// Elementwise ops, data movement, norms and reductions.
#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "backends/cpu/tests/cpu_testing.h"
#include "geartrain/kit/elements.h"
#include "gmock/gmock.h"

namespace geartrain::testing {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

TEST_P(CpuTest, UnaryOpsOnSpecialValues) {
  // One at a time, so that a large result cannot widen the tolerance of a small one.
  for (const char* op :
       {"neg", "abs", "sqrt", "rsqrt", "exp", "tanh", "erf", "sigmoid", "silu", "gelu",
        "hardsigmoid", "hardswish", "log", "log1p", "expm1", "sin", "cos", "floor"}) {
    const std::string ir = absl::Substitute("%x = input : f32[7]\n%y = $0(%x)\noutput(%y)", op);
    ExpectOnCpu(ir, {{GT_F32, {7}, {kNan, kInf, -kInf, 0, -200, -0.5, 2.5}}}, "elementwise");
  }
}

TEST_P(CpuTest, BinaryOpsOnEveryPairOfSpecialValues) {
  const std::vector<double> values = {kNan, kInf, -kInf, 0, -2, 1.5};
  for (const char* op : {"add", "sub", "mul", "div", "max", "min", "pow", "eq", "ne", "lt", "le"}) {
    for (const char* operands : {"%a, %b", "%b, %a"}) {
      ExpectOnCpu(
          absl::Substitute("%a = input : f32[6, 1]\n%b = input : f32[6]\n%y = $0($1)\noutput(%y)",
                           op, operands),
          {{GT_F32, {6, 1}, values}, {GT_F32, {6}, values}}, "elementwise");
    }
  }
}

TEST_P(CpuTest, IndexAndMaskArithmetic) {
  ExpectOnCpu(R"(
    %a = input : i64[4, 1]
    %b = input : i64[3]
    %sum = add(%a, %b)
    %product = mul(%sum, %a)
    %difference = sub(%product, %b)
    %larger = max(%difference, %b)
    %narrow = convert(%larger) {dtype = i32}
    %less = le(%a, %b)
    %set = convert(%sum) {dtype = bool}
    %both = and(%less, %set)
    %neither = not(%both)
    %real = convert(%narrow) {dtype = f32}
    %flag = convert(%both) {dtype = f32}
    %y = select(%neither, %real, %flag)
    output(%y)
    output(%difference))",
              {{GT_I64, {4, 1}, {-3, 0, 7, 0x1p40}}, {GT_I64, {3}, {3, -7, 100}}}, "elementwise");
}

TEST_P(CpuTest, RandomExpressionsOverRandomViews) {
  const char* const unary[] = {"tanh", "neg", "sigmoid", "abs", "hardswish"};
  const char* const binary[] = {"add", "sub", "mul", "max", "min"};
  for (int trial = 0; trial < 40; ++trial) {
    const Ints shape = {OneOf({1, 3}), OneOf({1, 5, 70}), OneOf({2, 17, 64, 2000})};
    std::string ir =
        absl::StrCat("%v0 = input : f32", List(shape), "\n%v1 = input : f32",
                     List({OneOf({1, shape[0]}), OneOf({1, shape[1]}), OneOf({1, shape[2]})}),
                     "\n%t = input : f32", List({shape[2], shape[0], shape[1]}),
                     "\n%v2 = transpose(%t) {permutation = [1, 2, 0]}\n%wide = input : f32",
                     List({shape[1], 2 * shape[2] + 1}),
                     "\n%v3 = slice(%wide) {starts = [0, 1], steps = [1, 2], shape = ",
                     List({shape[1], shape[2]}), "}\n%v4 = reverse(%v0) {axes = [1, 2]}\n");
    const int64_t last = Between(6, 35);
    for (int64_t i = 5; i <= last; ++i) {
      absl::StrAppend(
          &ir, i % 3 == 0 ? absl::Substitute("%v$0 = $1(%v$2)\n", i, unary[Between(0, 4)], i - 1)
                          : absl::Substitute("%v$0 = $1(%v$2, %v$3)\n", i, binary[Between(0, 4)],
                                             Between(0, i - 2), i - 1));
    }
    ExpectOnCpu(absl::StrCat(ir, "output(%v", last, ")"), "elementwise", 3e-5);
  }
}

TEST_P(CpuTest, MovesElementsOfEverySize) {
  for (const char* type : {"bool", "bf16", "f32", "i64"}) {
    const std::string inputs = absl::Substitute(
        "%x = input : $0[3, 70, 90]\n%part = input : $0[3, 4, 90]\n%fill = input : $0[]\n%i = "
        "input : i64[2, 5]\n",
        type);
    const auto check = [&](const char* op, const char* kernel) {
      ExpectOnCpu(absl::StrCat(inputs, "%y = ", op, "\noutput(%y)"), kernel, 0);
    };
    check("transpose(%x) {permutation = [2, 1, 0]}", "copy");
    check("transpose(%x) {permutation = [1, 2, 0]}", "copy");
    check("concat(%part, %x, %part) {axis = 1}", "concat");
    check("pad(%x, %fill) {low = [1, 0, 2], high = [0, 3, 1]}", "pad");
    check("update_slice(%x, %part) {starts = [0, 5, 0], steps = [1, 3, 1]}", "update_slice");
    check("gather(%x, %i) {axis = 1}", "gather");
    check("gather(%x, %i) {axis = 2}", "gather");
    check("gather(%x, %i, %i) {axis = 1}", "gather");
  }
}

TEST_P(CpuTest, LoopsWhoseLastAxesAreShort) {
  ExpectOnCpu(R"(
    %x = input : f32[3, 200, 2, 7, 2]
    %y = input : f32[200, 1, 1, 2]
    %t = transpose(%x) {permutation = [0, 1, 3, 2, 4]}
    %z = mul(%t, %y)
    output(%z))",
              "elementwise");
}

TEST_P(CpuTest, GatherBroadcastsSeveralIndices) {
  const auto inputs = [](double last) {
    return Tensors{RandomTensor(GT_F32, {2, 3, 4, 5}, 1),
                   {GT_I64, {2, 1}, {2, -3}},
                   {GT_I64, {3, 2}, {0, 3, -1, 1, 2, last}}};
  };
  constexpr char kIr[] = R"(
    %x = input : f32[2, 3, 4, 5]
    %i = input : i64[2, 1]
    %j = input : i64[3, 2]
    %t = transpose(%j) {permutation = [1, 0]}
    %y = gather(%x, %i, %t) {axis = 1, wrap = 1}
    output(%y))";
  ExpectOnCpu(kIr, inputs(-4), "gather", 0);
  EXPECT_THAT(RunIr(kIr, inputs(4), {.device = "cpu"}).status().message(),
              ::testing::HasSubstr("index 4 is out of range for an axis of size 4"));
}

TEST_P(CpuTest, GatherChecksItsIndices) {
  const auto ir = [](int wrap) {
    return absl::Substitute(
        "%x = input : f32[3, 2]\n%i = input : i64[1]\n%y = gather(%x, %i) {axis = 0, wrap = "
        "$0}\noutput(%y)",
        wrap);
  };
  const auto inputs = [](double index) {
    return Tensors{RandomTensor(GT_F32, {3, 2}, 1), {GT_I64, {1}, {index}}};
  };
  ExpectOnCpu(ir(1), inputs(-3), "gather");
  for (const auto& [wrap, index] : {std::pair{0, -1}, {0, 3}, {1, -4}}) {
    const auto result = RunIr(ir(wrap), inputs(index), {.device = "cpu"});
    EXPECT_THAT(result.status().message(),
                ::testing::HasSubstr(absl::StrCat("index ", index, " is out of range")));
  }
}

constexpr char kRowwise[] = R"(
  %x = input : f32[$0, $1]
  %scale = constant {data = random} : f32[$1]
  %bias = constant {data = random} : f32[$1]
  %a = layer_norm(%x, %scale, %bias) {epsilon = 1e-5}
  %b = rms_norm(%x, %scale) {epsilon = 1e-6}
  %c = softmax(%x) {axis = 1}
  %d = softmax(%x) {axis = 1, log = 1}
  %e = softmax(%x) {axis = 0}
  %f = reduce(%x) {kind = "min", axes = [1]}
  output(%a) output(%b) output(%c) output(%d) output(%e) output(%f))";

TEST_P(CpuTest, NormsAndSoftmaxOfEveryLength) {
  for (const int length : {1, 3, 16, 33, 100, 256, 2100}) {
    ExpectOnCpu(absl::Substitute(kRowwise, 35, length), "layer_norm");
  }
}

TEST_P(CpuTest, NormsAndSoftmaxOnSpecialRows) {
  ExpectOnCpu(
      absl::Substitute(kRowwise, 6, 3),
      {{GT_F32,
        {6, 3},
        {1, kNan, 2, -kInf, -kInf, -kInf, 0, -kInf, 1, kInf, 0, 1, 3001, 3001, 3001, -200, 0, 90}}},
      "softmax");
}

TEST_P(CpuTest, SumsOfFloat64ExpressionsStayOutOfMemory) {
  for (const char* axes : {"[0]", "[1]", "[2]", "[0, 1, 2]"}) {
    ExpectOnCpu(absl::Substitute("%x = input : f64[70, 9, 1100] %a = mul(%x, %x) "
                                 "%y = reduce(%a) {kind = \"mean\", axes = $0} output(%y)",
                                 axes),
                "sum", 1e-13);
  }
}

TEST_P(CpuTest, ReducesAnyAxes) {
  const char* const kinds[] = {"sum", "mean", "max", "min"};
  for (int trial = 0; trial < 40; ++trial) {
    const Ints shape = {OneOf({1, 3}), OneOf({2, 70}), OneOf({1, 5}), OneOf({3, 16, 150})};
    Ints axes = {Between(0, 3), Between(1, 3), Between(0, 3)};
    std::ranges::sort(axes);
    axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
    if (std::ranges::all_of(axes, [&](int64_t axis) { return shape[axis] == 1; })) continue;
    // Positive terms, so that the tolerance is relative to the size of the sum.
    ExpectOnCpu(absl::Substitute("%x = input : f32$0\n%a = abs(%x)\n%y = reduce(%a) {kind = "
                                 "\"$1\", axes = $2}\noutput(%y)",
                                 List(shape), kinds[trial % 4], List(axes)),
                "reduce|sum");
  }
}

TEST_P(CpuTest, ReducesTheRowsOfOneMatrixOnSeveralThreads) {
  for (const char* kind : {"sum", "mean", "max", "min"}) {
    for (const Ints& shape : {Ints{1, 7, 7, 523}, Ints{1, 67, 100, 5}, Ints{1, 4, 4, 2000}}) {
      ExpectOnCpu(absl::Substitute("%x = input : f32$0\n%a = abs(%x)\n%y = reduce(%a) {kind = "
                                   "\"$1\", axes = [1, 2]}\noutput(%y)",
                                   List(shape), kind),
                  "reduce|sum");
    }
  }
}

TEST_P(CpuTest, ReducesAnyWindows) {
  for (int trial = 0; trial < 40; ++trial) {
    const auto spatial = [&](const Ints& choices, int64_t rest) {
      return List({rest, OneOf(choices), OneOf(choices), rest});
    };
    std::string ir = absl::StrCat("%x = input : f32",
                                  List({2, Between(5, 20), Between(5, 20), OneOf({1, 7, 40})}));
    absl::StrAppend(&ir, "\n%y = window_reduce(%x) {kind = \"", trial % 2 == 0 ? "max" : "sum",
                    "\"");
    absl::StrAppend(&ir, ", window = ", spatial({2, 3}, 1));
    absl::StrAppend(&ir, ", strides = ", spatial({1, 2, 3}, 1));
    absl::StrAppend(&ir, ", dilations = ", spatial({1, 1, 2}, 1));
    absl::StrAppend(&ir, ", low = ", spatial({0, 1, 3}, 0));
    absl::StrAppend(&ir, ", high = ", spatial({0, 1, 3}, 0), "}\noutput(%y)");
    ExpectOnCpu(ir, "window_reduce");
  }
}

// Every value of the half type, and the floats just below, on and just above each tie between two.
TEST_P(CpuTest, HalfTypesConvertExactly) {
  for (const auto& [name, dtype] : {std::pair("f16", GT_F16), {"bf16", GT_BF16}}) {
    TestTensor x = {GT_F32};
    for (uint16_t bits = 0; bits < UINT16_MAX; ++bits) {
      const uint16_t next = bits + 1;
      const auto value = static_cast<float>(LoadAsDouble(dtype, &bits));
      const auto tie = static_cast<float>(value / 2.0 + LoadAsDouble(dtype, &next) / 2);
      x.values.insert(x.values.end(),
                      {value, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
    }
    x.values.insert(x.values.end(), {65519, 65520, 3.4e38F});
    x.shape.assign(1, std::ssize(x.values));
    ExpectOnCpu(absl::StrCat("%x = input : f32", List(x.shape), " %h = convert(%x) {dtype = ", name,
                             "} %y = convert(%h) {dtype = f32} output(%y)"),
                {x}, "elementwise", 0);
  }
}

TEST_P(CpuTest, HalfTypesUseTheFloatKernels) {
  ExpectOnCpu(
      "%x = input : bf16[5, 40] %w = constant {data = random} : bf16[7, 40] %p = matmul(%x, %w) "
      "{transpose_b = 1} "
      "%y = softmax(%p) {axis = 1} output(%y)",
      "matmul", 1e-2);
}

}  // namespace
}  // namespace geartrain::testing
