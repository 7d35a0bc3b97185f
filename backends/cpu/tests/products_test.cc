// Matrix products, convolutions and attention, over seeded random shapes.
#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "backends/cpu/tests/cpu_testing.h"

namespace geartrain::testing {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();

std::string Operand(const std::string& name, const Ints& shape, bool constant) {
  return absl::StrCat("%", name, constant ? " = constant {data = random}" : " = input", " : f32",
                      List(shape), "\n");
}

// Ends a graph whose value %p has `shape`. Each bit of `parts` adds one stage.
std::string EpilogueOf(const Ints& shape, int64_t parts) {
  const std::string stages[] = {
      Operand("bias", {shape.back()}, true) + "%$1 = add(%$0, %bias)\n",
      Operand("residual", shape, false) + "%$1 = add(%residual, %$0)\n",
      "%low = constant {data = [-0.25]} : f32[]\n%$1 = max(%$0, %low)\n",
      "%high = constant {data = [3]} : f32[]\n%$1 = min(%$0, %high)\n",
      Operand("gate", shape, false) + "%g = gelu(%$0)\n%$1 = mul(%g, %gate)\n",
  };
  std::string ir;
  std::string value = "p";
  for (int stage = 0; stage < 5; ++stage) {
    if ((parts >> stage & 1) == 0) continue;
    const std::string next = absl::StrCat("stage", stage);
    absl::StrAppend(&ir, absl::Substitute(stages[stage], value, next));
    value = next;
  }
  return absl::StrCat(ir, "output(%", value, ")\n");
}

TEST_P(CpuTest, MatmulOfEveryEdgeAndEpilogue) {
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t m = OneOf({1, 2, 5, 6, 7, 13, 50, 130});
    const int64_t n = OneOf({1, 3, 16, 17, 40, 64, 72, 200});
    const int64_t k = OneOf({1, 2, 15, 16, 33, 100});
    const bool transpose_a = Between(0, 3) == 0;
    const bool transpose_b = Between(0, 1) == 0;
    Ints a = {OneOf({1, 2}), OneOf({1, 3}), transpose_a ? k : m, transpose_a ? m : k};
    Ints b = {OneOf({1, 1, 2}), OneOf({1, 1, 3}), transpose_b ? n : k, transpose_b ? k : n};
    const Ints result = {std::max(a[0], b[0]), std::max(a[1], b[1]), m, n};
    ExpectOnCpu(absl::StrCat(Operand("a", a, false), Operand("b", b, Between(0, 1) == 0),
                             "%p = matmul(%a, %b) {transpose_a = ", transpose_a, ", transpose_b = ",
                             transpose_b, "}\n", EpilogueOf(result, Between(0, 31))),
                "matmul");
  }
}

// The sum of two goes on in the memory of the first.
TEST_P(CpuTest, SummedProductsOfTransposedMatrices) {
  for (const Ints& mnk : {Ints{7, 130, 5}, {205, 300, 701}, {1300, 257, 90}, {30, 140, 8300}}) {
    const Ints a = {mnk[2], mnk[0]};
    const Ints b = {mnk[2], mnk[1]};
    ExpectOnCpu(absl::StrCat(Operand("a", a, false), Operand("b", b, false), Operand("c", a, false),
                             "%p = matmul(%a, %b) {transpose_a = 1}\n",
                             "%q = matmul(%c, %b) {transpose_a = 1}\n",
                             "%r = add(%p, %q)\n%s = reverse(%r) {axes = [0]}\noutput(%s)\n"),
                "matmul");
  }
}

TEST_P(CpuTest, MatmulLargeEnoughForEveryKindOfBlock) {
  for (const Ints& mnk :
       {Ints{1, 300, 3000}, Ints{20, 70, 12000}, Ints{400, 130, 900}, Ints{150, 330, 1400}}) {
    ExpectOnCpu(
        absl::StrCat(Operand("a", {mnk[0], mnk[2]}, false), Operand("b", {mnk[1], mnk[2]}, true),
                     "%p = matmul(%a, %b) {transpose_b = 1}\n",
                     EpilogueOf({mnk[0], mnk[1]}, 0b10111)),
        "matmul", 3e-5);
  }
}

TEST_P(CpuTest, AWeightThatManyStepsRead) {
  for (const Ints& sizes : {Ints{1, 200}, Ints{5, 16}}) {
    std::string ir = Operand("h0", sizes, false) + Operand("w", {sizes[1], sizes[1]}, true) +
                     "%tenth = constant {data = [0.1]} : f32[]\n";
    for (int step = 0; step < 9; ++step) {
      absl::SubstituteAndAppend(
          &ir, "%p$0 = matmul(%h$0, %w) %q$0 = mul(%p$0, %tenth) %h$1 = tanh(%q$0)\n", step,
          step + 1);
    }
    ExpectOnCpu(ir + "output(%h9)", "matmul");
  }
}

TEST_P(CpuTest, AWeightThatIsPackedAndAlsoReadAsItIs) {
  ExpectOnCpu(R"(
    %x = input : f32[20, 20]
    %w = constant {data = random} : f32[20, 20]
    %p = matmul(%x, %w)
    %y = add(%p, %w)
    %q = matmul(%w, %y)
    output(%q))",
              "matmul");
}

TEST_P(CpuTest, OnePackingServesEveryPlan) {
  const std::string ir = R"(
    symbol rows in [1, 64]
    %x = input {example = [4, 40]} : f32[rows, 40]
    %w = constant {data = random} : f32[70, 40]
    %y = matmul(%x, %w) {transpose_b = 1}
    output(%y))";
  const Tensors inputs = {RandomTensor(GT_F32, {33, 40}, 1)};
  const auto got = RunIr(ir, inputs, {.device = "cpu", .passes = true});
  const auto want = RunIr(ir, inputs, {.passes = true});
  ASSERT_TRUE(got.ok() && want.ok());
  EXPECT_TRUE(Close(*got, *want));
}

TEST_P(CpuTest, ClampInRegistersKeepsNan) {
  ExpectOnCpu(absl::StrCat(Operand("a", {3, 1}, false), Operand("b", {1, 20}, true),
                           "%p = matmul(%a, %b)\n", EpilogueOf({3, 20}, 0b1100)),
              {{GT_F32, {3, 1}, {std::nan(""), kInf, 1}}}, "matmul");
}

struct ConvCase {
  int64_t batch, groups, group_channels, group_filters;
  Ints sizes, taps, strides, dilations, input_dilations, low, high;

  // Empty if the result would be.
  std::string Ir(int64_t epilogue) const {
    Ints x = {batch};
    Ints result = {batch};
    Ints filter = {groups * group_filters, group_channels};
    for (size_t i = 0; i < sizes.size(); ++i) {
      const int64_t slack =
          (sizes[i] - 1) * input_dilations[i] + low[i] + high[i] - (taps[i] - 1) * dilations[i];
      if (slack < 0) return "";
      x.push_back(sizes[i]);
      filter.push_back(taps[i]);
      result.push_back(slack / strides[i] + 1);
    }
    x.push_back(groups * group_channels);
    result.push_back(filter[0]);
    return absl::StrCat(Operand("x", x, false), Operand("w", filter, true),
                        "%p = conv(%x, %w) {channels_last = 1, groups = ", groups,
                        ", strides = ", List(strides), ", dilations = ", List(dilations),
                        ", input_dilations = ", List(input_dilations), ", low = ", List(low),
                        ", high = ", List(high), "}\n", EpilogueOf(result, epilogue));
  }
};

TEST_P(CpuTest, ConvOfEveryGeometry) {
  for (int done = 0; done < 60;) {
    ConvCase conv{OneOf({1, 2}), OneOf({1, 1, 3}), OneOf({1, 3, 8, 20}), OneOf({2, 16, 35})};
    for (int64_t axes = OneOf({1, 2, 2, 3}); axes > 0; --axes) {
      conv.sizes.push_back(Between(6, 9));
      conv.taps.push_back(OneOf({1, 1, 2, 3}));
      conv.strides.push_back(OneOf({1, 1, 2, 3}));
      conv.dilations.push_back(OneOf({1, 1, 2}));
      conv.input_dilations.push_back(OneOf({1, 1, 1, 1, 2}));
      conv.low.push_back(OneOf({0, 0, 0, 1, 2, -1}));
      conv.high.push_back(OneOf({0, 0, 0, 1, 3, -1}));
    }
    const std::string ir = conv.Ir(Between(0, 31));
    if (ir.empty()) continue;
    ExpectOnCpu(ir, ".*conv");
    ++done;
  }
}

TEST_P(CpuTest, TransposedConvOfEveryGeometry) {
  for (int done = 0; done < 50;) {
    ConvCase conv{OneOf({1, 2}), OneOf({1, 1, 2}), OneOf({3, 20}), OneOf({1, 16, 70})};
    for (int64_t axes = OneOf({1, 2, 2, 3}); axes > 0; --axes) {
      const int64_t spacing = axes == 1 ? Between(2, 4) : Between(1, 2);
      conv.sizes.push_back(Between(2, 7));
      conv.taps.push_back(spacing + Between(0, 3));
      conv.strides.push_back(spacing > 1 ? 1 : Between(1, 2));
      conv.dilations.push_back(spacing > 1 ? 1 : Between(1, 2));
      conv.input_dilations.push_back(spacing);
      conv.low.push_back(Between(0, 4));
      conv.high.push_back(Between(0, 4));
    }
    const std::string ir = conv.Ir(Between(0, 31));
    if (ir.empty()) continue;
    ExpectOnCpu(ir, "transposed_conv");
    ++done;
  }
}

TEST_P(CpuTest, WinogradAlongLinesAndOverSquares) {
  const ConvCase cases[] = {
      {1, 1, 80, 70, {333}, {3}, {1}, {1}, {1}, {1}, {1}},
      {2, 1, 48, 48, {201}, {7}, {1}, {3}, {1}, {18}, {0}},
      {1, 1, 40, 33, {290}, {11}, {1}, {5}, {1}, {25}, {25}},
      {1, 1, 48, 40, {13, 23}, {5, 5}, {1, 1}, {1, 1}, {1, 1}, {2, 2}, {2, -1}},
      {1, 1, 64, 64, {39, 17}, {7, 2}, {1, 2}, {2, 1}, {1, 1}, {6, 0}, {3, 1}},
      {1, 1, 48, 48, {31, 37}, {3, 3}, {1, 1}, {2, 3}, {1, 1}, {2, 3}, {2, 3}},
      {1, 1, 24, 40, {5, 15, 16}, {3, 3, 3}, {2, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}},
      {1, 1, 96, 80, {11, 5, 6}, {3, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 0, 0}, {1, 0, 0}}};
  for (const ConvCase& conv : cases) {
    SCOPED_TRACE(List(conv.taps));
    ExpectOnCpu(conv.Ir(0), "winograd_conv", 5e-5);
    const std::string ir = conv.Ir(0b10011);
    ExpectOnCpu(ir, "winograd_conv", 1e-4);
    // The first stretch is mended, and the outlier takes the direct method.
    Tensors inputs = RandomInputs(ir).value_or(Tensors(1));
    std::fill_n(inputs[0].values.begin(), inputs[0].values.size() / 3, 0);
    ExpectOnCpu(ir, inputs, "winograd_conv", 1e-4);
    inputs[0].values[inputs[0].values.size() * 3 / 4] = std::nan("");
    ExpectOnCpu(ir, inputs, "winograd_conv", 1e-4);
  }
}

TEST_P(CpuTest, ProductsWithAFewColumns) {
  for (const int64_t cols : {1, 2, 3, 4}) {
    const ConvCase conv{2, 1, 27, cols, {9, 11}, {3, 3}, {1, 2}, {2, 1}, {1, 1}, {1, 0}, {2, 1}};
    ExpectOnCpu(conv.Ir(Between(0, 31)), "conv");
    for (const int64_t depth : {77, 9001}) {
      ExpectOnCpu(absl::StrCat(Operand("a", {2, 7, depth}, false),
                               Operand("b", {depth, cols}, cols % 2 == 0), "%p = matmul(%a, %b)\n",
                               EpilogueOf({2, 7, cols}, Between(0, 31))),
                  "matmul", 3e-5);
    }
  }
}

TEST_P(CpuTest, ProductsInFloat64AndInt64) {
  for (int trial = 0; trial < 30; ++trial) {
    const int64_t m = OneOf({1, 5, 50}), k = OneOf({1, 9, 700}), n = OneOf({1, 8, 75});
    const int64_t flip_a = Between(0, 1), flip_b = Between(0, 1);
    const char* type = trial % 3 == 0 ? "i64" : "f64";
    ExpectOnCpu(
        absl::StrCat("%a = input : ", type, List({2, 1, flip_a ? k : m, flip_a ? m : k}),
                     "\n%b = input : ", type, List({OneOf({1, 3}), flip_b ? n : k, flip_b ? k : n}),
                     "\n%y = matmul(%a, %b) {transpose_a = ", flip_a, ", transpose_b = ", flip_b,
                     "}\noutput(%y)"),
        "wide_matmul", 1e-13);
  }
  for (const int64_t filters : {1, 37}) {
    const ConvCase conv{2, 2, 50, filters, {6, 7}, {3, 2}, {1, 2}, {2, 1}, {1, 2}, {1, 0}, {2, 1}};
    ExpectOnCpu(absl::StrReplaceAll(conv.Ir(1), {{"f32", "f64"}}), "wide_conv", 1e-13);
  }
}

TEST_P(CpuTest, ConvDeepEnoughToSplitItsWindow) {
  const ConvCase conv{1, 1, 700, 20, {5, 5}, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  ExpectOnCpu(conv.Ir(0b111), "conv", 3e-5);
}

TEST_P(CpuTest, DepthwiseConvOfEveryGeometry) {
  for (int done = 0; done < 60;) {
    const int64_t group = OneOf({1, 1, 2, 4});
    ConvCase conv{OneOf({1, 2}), group == 1 ? OneOf({1, 3, 12, 16, 24, 37}) : OneOf({8, 11}), group,
                  group};
    for (int64_t axes = OneOf({1, 2, 2, group == 1 ? 3 : 2}); axes > 0; --axes) {
      conv.sizes.push_back(OneOf({1, 7, 14, axes == 1 ? 37 : 5}));
      conv.taps.push_back(OneOf({1, 3, 4, 5, 7}));
      conv.strides.push_back(OneOf({1, 1, 2, 2, 3}));
      conv.dilations.push_back(OneOf({1, 1, 1, 2}));
      conv.input_dilations.push_back(1);
      conv.low.push_back(Between(-1, 4));
      conv.high.push_back(Between(0, 4));
    }
    const std::string ir = conv.Ir(Between(0, 31));
    if (ir.empty()) continue;
    ExpectOnCpu(ir, "depthwise_conv");
    ++done;
  }
}

TEST_P(CpuTest, NarrowGroupsOnASliceAndWithAFilterThatChanges) {
  for (const int group : {1, 4, 8, 16}) {
    ExpectOnCpu(absl::Substitute(R"(
      %x = input : f32[1, 9, 12, 80]
      %w = input : f32[48, $0, 3, 3]
      %part = slice(%x) {starts = [0, 0, 0, 5], steps = [1, 1, 1, 1], shape = [1, 9, 12, 48]}
      %y = conv(%part, %w) {channels_last = 1, groups = $1, strides = [1, 1], dilations = [1, 1], input_dilations = [1, 1], low = [1, 1], high = [1, 1]}
      output(%y))",
                                 group, 48 / group),
                group <= 4 ? "depthwise_conv" : "conv|depthwise_conv");
  }
}

TEST_P(CpuTest, AttentionOfEveryShapeAndMask) {
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t groups = OneOf({1, 2});
    const int64_t heads = groups * OneOf({1, 3});
    const int64_t queries = OneOf({1, 7, 50, 110});
    const int64_t keys = OneOf({1, 5, 16, 75, 150});
    const int64_t depth = OneOf({1, 8, 20, 32});
    const int64_t mask = Between(0, 2);
    const Ints mask_shape = {OneOf({1, 2}), OneOf({1, heads}), OneOf({1, queries}), keys};
    ExpectOnCpu(absl::StrCat(Operand("q", {2, heads, queries, depth}, false),
                             Operand("k", {2, groups, keys, depth}, false),
                             Operand("v", {2, groups, keys, OneOf({3, 16, 80})}, false),
                             mask == 0 ? ""
                                       : absl::StrCat("%m = input : ", mask == 1 ? "bool" : "f32",
                                                      List(mask_shape), "\n"),
                             "%y = attention(%q, %k, %v", mask == 0 ? "" : ", %m",
                             ") {scale = 0.7, causal = ", Between(0, 1), "}\noutput(%y)"),
                ".*attention");
  }
}

TEST_P(CpuTest, AttentionWithMaskedRowsAndNan) {
  Tensors inputs = {
      RandomTensor(GT_F32, {1, 1, 4, 4}, 1),
      RandomTensor(GT_F32, {1, 1, 2, 4}, 2),
      {GT_F32, {1, 1, 4, 2}, {-kInf, -kInf, 0, -kInf, -3e38, -3e38, 0, std::nan("")}}};
  ExpectOnCpu(R"(
    %q = input : f32[1, 1, 4, 4]
    %k = input : f32[1, 1, 2, 4]
    %m = input : f32[1, 1, 4, 2]
    %y = attention(%q, %k, %k, %m) {scale = 1.0}
    output(%y))",
              inputs, "attention");
}

}  // namespace
}  // namespace geartrain::testing
