// Products, convolutions and attention on bfloat16. These tests run a second time with the
// instruction for its products emulated, so that every machine checks the steps that use it.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "backends/cpu/tests/cpu_testing.h"
#include "gmock/gmock.h"
#include "tests/support/ir_model.h"

namespace geartrain::testing {
namespace {

// Sums in another order may round to the neighbouring bfloat16.
constexpr double kLastBit = 0x1p-7;

class Bfloat16Test : public CpuTest {
 protected:
  static bool HasPairs() {
    return std::getenv("PAIRS_ARE_EMULATED") != nullptr ||
           std::string_view(GetParam()) == "avx512_bf16";
  }
  // A weight that is a mere vector has been widened at load, and then there are no pairs.
  static std::string Kernel(const char* name, bool vector_weight = false) {
    if (vector_weight) return absl::StrCat("(bfloat16_)?", name);
    return absl::StrCat(HasPairs() ? "bfloat16_" : "", name);
  }

  // %name is float32, widened from bfloat16.
  static std::string Widened(const std::string& name, const Ints& shape, bool constant) {
    return absl::Substitute("%$0_narrow = $1 : bf16$2\n%$0 = convert(%$0_narrow) {dtype = f32}\n",
                            name, constant ? "constant {data = random}" : "input", List(shape));
  }

  // Ends a graph whose value %p has `shape`, with some stages of an epilogue, and checks it.
  void ExpectWithEpilogue(std::string ir, const Ints& shape, const std::string& kernel) {
    const std::string stages[] = {
        Widened("bias", {shape.back()}, Between(0, 3) > 0) + "%$1 = add(%$0, %bias)\n",
        Widened("residual", shape, false) + "%$1 = add(%residual, %$0)\n",
        "%low = constant {data = [-0.25]} : f32[]\n%$1 = max(%$0, %low)\n",
        "%g = gelu(%$0)\n%$1 = mul(%g, %$0)\n"};
    std::string value = "p";
    for (const std::string& stage : stages) {
      if (Between(0, 1) == 0) continue;
      absl::StrAppend(&ir, absl::Substitute(stage, value, value + "p"));
      value += "p";
    }
    const bool narrow = Between(0, 1) == 0;
    absl::StrAppend(&ir, "%y = convert(%", value, ") {dtype = ", narrow ? "bf16" : "f32",
                    "}\noutput(%y)");
    ExpectOnCpu(ir, kernel, narrow ? kLastBit : 3e-5);
  }

  void ExpectMatmul(const Ints& a_batch, const Ints& b_batch, int64_t m, int64_t n, int64_t k) {
    const bool transpose_a = Between(0, 3) == 0;
    const bool transpose_b = Between(0, 1) == 0;
    const Ints a = {a_batch[0], a_batch[1], transpose_a ? k : m, transpose_a ? m : k};
    const Ints b = {b_batch[0], b_batch[1], transpose_b ? n : k, transpose_b ? k : n};
    ExpectWithEpilogue(absl::StrCat(Widened("a", a, false), Widened("b", b, Between(0, 1) == 0),
                                    "%p = matmul(%a, %b) {transpose_a = ", transpose_a,
                                    ", transpose_b = ", transpose_b, "}\n"),
                       {std::max(a[0], b[0]), std::max(a[1], b[1]), m, n},
                       Kernel("matmul", n == 1 || k == 1));
  }

  struct Conv {
    int64_t groups, channels, filters, side, taps, stride = 1, dilation = 1, padding = 1;
  };

  static int64_t OutputSide(const Conv& conv) {
    return (conv.side + 2 * conv.padding - (conv.taps - 1) * conv.dilation - 1) / conv.stride + 1;
  }

  static std::string IrOf(const Conv& conv, bool constant) {
    return absl::StrCat(
        Widened("x", {1, conv.side, conv.side, conv.groups * conv.channels}, false),
        Widened("w", {conv.groups * conv.filters, conv.channels, conv.taps, conv.taps}, constant),
        absl::Substitute("%p = conv(%x, %w) {channels_last = 1, groups = $0, strides = [$1, $1], "
                         "dilations = [$2, $2], input_dilations = [1, 1], low = [$3, $3], "
                         "high = [$3, $3]}\n",
                         conv.groups, conv.stride, conv.dilation, conv.padding));
  }

  void ExpectConv(const Conv& conv, bool constant, const std::string& kernel) {
    ExpectWithEpilogue(IrOf(conv, constant),
                       {1, OutputSide(conv), OutputSide(conv), conv.groups * conv.filters}, kernel);
  }
};

TEST_P(Bfloat16Test, MatmulOfEveryEdgeAndEpilogue) {
  for (int trial = 0; trial < 40; ++trial) {
    ExpectMatmul({OneOf({1, 2}), OneOf({1, 3})}, {OneOf({1, 1, 2}), OneOf({1, 1, 3})},
                 OneOf({1, 2, 6, 7, 13, 50}), OneOf({1, 3, 16, 17, 72, 130}),
                 OneOf({1, 2, 15, 32, 33, 101}));
  }
}

TEST_P(Bfloat16Test, MatmulLargeEnoughForEveryKindOfBlock) {
  for (const Ints& mnk : {Ints{1, 70, 3001}, Ints{3, 20, 17001}, Ints{200, 70, 33},
                          Ints{26, 20, 4403}, Ints{25, 130, 1201}}) {
    for (int trial = 0; trial < 2; ++trial) ExpectMatmul({1, 1}, {1, 1}, mnk[0], mnk[1], mnk[2]);
  }
}

TEST_P(Bfloat16Test, AnOddRowEndsBeforeItsNeighboursNan) {
  ExpectOnCpu(absl::StrCat(Widened("a", {3, 3}, false), Widened("b", {2, 3}, false),
                           "%y = matmul(%a, %b) {transpose_b = 1}\noutput(%y)"),
              {{GT_BF16, {3, 3}, {1, 2, 3, NAN, 1, 1, 1, 0x1p100, INFINITY}},
               {GT_BF16, {2, 3}, {4, 5, 6, -INFINITY, 1, -1}}},
              Kernel("matmul"), 0);
}

TEST_P(Bfloat16Test, ANarrowWeightLeavesFloat32ActivationsWhole) {
  ExpectOnCpu(absl::StrCat("%a = input : f32[1, 2]\n%w = constant {data = [1, 1e30]} : bf16[2, 1]\n"
                           "%b = convert(%w) {dtype = f32}\n%y = matmul(%a, %b)\noutput(%y)"),
              {{GT_F32, {1, 2}, {0x1.00001p-40, 0x1p-140}}}, "matmul", 1e-7);
}

TEST_P(Bfloat16Test, ConvOfEveryGeometry) {
  for (int trial = 0; trial < 40; ++trial) {
    const Conv conv = {OneOf({1, 1, 3}), OneOf({1, 3, 8, 21}), OneOf({2, 16, 35}), Between(5, 9),
                       OneOf({1, 2, 3}), OneOf({1, 2}),        OneOf({1, 1, 2}),   OneOf({0, 1})};
    ExpectConv(conv, Between(0, 2) > 0, Kernel("conv", conv.channels * conv.taps == 1));
  }
  ExpectConv({1, 701, 20, 5, 3, 2}, true, Kernel("conv"));
}

TEST_P(Bfloat16Test, ConvAsPyTorchExportsIt) {
  ExpectOnCpu(R"(
    %x = input : bf16[1, 6, 7, 5]
    %w = constant {data = random} : bf16[9, 6, 3, 3]
    %y = conv(%x, %w) {strides = [1, 1], dilations = [1, 1], input_dilations = [1, 1], low = [1, 1], high = [1, 1]}
    output(%y))",
              Kernel("conv"), kLastBit);
}

TEST_P(Bfloat16Test, DepthwiseConv) {
  for (int trial = 0; trial < 8; ++trial)
    ExpectConv({OneOf({3, 37}), 1, 1, 9, OneOf({3, 5})}, trial > 0, "depthwise_conv");
}

TEST_P(Bfloat16Test, WinogradConvAndItsDirectFallback) {
  const Conv conv = {1, 64, 64, 24, 3};
  const std::string ir = IrOf(conv, true) + Widened("bias", {64}, true) +
                         "%sum = add(%p, %bias)\n%y = convert(%sum) {dtype = bf16}\noutput(%y)";
  Tensors inputs = RandomInputs(ir).value();
  ExpectOnCpu(ir, inputs, "winograd_conv", kLastBit);
  inputs[0].values[5000] = NAN;
  ExpectOnCpu(ir, inputs, "winograd_conv", kLastBit);
}

TEST_P(Bfloat16Test, AttentionOfEveryShapeAndMask) {
  for (int trial = 0; trial < 30; ++trial) {
    const int64_t groups = OneOf({1, 2});
    const int64_t heads = groups * OneOf({1, 3});
    const int64_t queries = OneOf({1, 7, 51});
    const int64_t keys = OneOf({1, 5, 16, 75, 150});
    const int64_t depth = OneOf({1, 7, 20, 33, 64});
    const int64_t mask = Between(0, 2);
    const Ints mask_shape = {OneOf({1, 2}), OneOf({1, heads}), OneOf({1, queries}), keys};
    ExpectOnCpu(absl::StrCat("%q = input : bf16", List({2, heads, queries, depth}),
                             "\n%k = input : bf16", List({2, groups, keys, depth}),
                             "\n%v = input : bf16", List({2, groups, keys, OneOf({3, 16, 80})}),
                             "\n%m = input : ", mask == 1 ? "bool" : "bf16", List(mask_shape),
                             "\n%y = attention(%q, %k, %v", mask == 0 ? "" : ", %m",
                             ") {scale = 0.7, causal = ", Between(0, 1),
                             "}\n%t = transpose(%y) {permutation = [0, 2, 1, 3]}\noutput(",
                             Between(0, 1) == 0 ? "%y" : "%t", ")"),
                // The weights are rounded too.
                "few_queries_attention|" + Kernel("attention"), 2 * kLastBit);
  }
}

TEST_P(Bfloat16Test, AttentionSkipsAHiddenStartOfOddLength) {
  for (const int64_t queries : {1, 51}) {
    Tensors inputs = {RandomTensor(GT_BF16, {1, 2, queries, 16}, 1),
                      RandomTensor(GT_BF16, {1, 1, 150, 16}, 2),
                      {GT_BF16, {1, 1, 1, 150}, std::vector<double>(150, -0x1.FEp127)}};
    std::fill_n(inputs[2].values.begin() + 71, 40, 0.5);
    ExpectOnCpu(absl::StrCat("%q = input : bf16", List(inputs[0].shape), R"(
                  %k = input : bf16[1, 1, 150, 16]
                  %m = input : bf16[1, 1, 1, 150]
                  %y = attention(%q, %k, %k, %m) {scale = 0.7}
                  output(%y))"),
                inputs, queries == 1 ? "few_queries_attention" : Kernel("attention"), 2 * kLastBit);
  }
}

TEST_P(Bfloat16Test, RoundingIsPartOfTheStepBefore) {
  const std::string ir = absl::StrCat(R"(
    %x = input : f32[9, 70]
    %scale = constant {data = random} : f32[70]
    %normal = rms_norm(%x, %scale) {epsilon = 1e-5}
    %a_narrow = convert(%normal) {dtype = bf16}
    %a = convert(%a_narrow) {dtype = f32}
  )",
                                      Widened("b", {70, 40}, true), Widened("d", {40, 8}, true), R"(
    %p = matmul(%a, %b)
    %g = gelu(%p)
    %c_narrow = convert(%g) {dtype = bf16}
    %c = convert(%c_narrow) {dtype = f32}
    %y = matmul(%c, %d)
    output(%y))");
  const std::string matmul = "cpu:" + Kernel("matmul");
  EXPECT_THAT(StepsOf(ir, {.device = "cpu", .passes = true}).value(),
              ::testing::ElementsAre("cpu:rms_norm", matmul, matmul));
  ExpectOnCpu(ir, "rms_norm", kLastBit);
}

TEST_P(Bfloat16Test, ATiedEmbeddingOfOddWidth) {
  ExpectOnCpu(absl::StrCat("%ids = input : i64[4]\n", Widened("w", {90, 37}, true), R"(
    %rows = gather(%w_narrow, %ids) {axis = 0}
    %a = convert(%rows) {dtype = f32}
    %y = matmul(%a, %w) {transpose_b = 1}
    output(%y))"),
              {{GT_I64, {4}, {0, 17, 65, 89}}}, Kernel("matmul"));
}

TEST_P(Bfloat16Test, AutoRoundsOnlyWhereThereArePairs) {
  const TemporaryFile file(R"(geartrain-ir 1
    %x = input : f32[2, 2]
    %y = matmul(%x, %x)
    output(%y))");
  const ModelPtr model =
      LoadModel(file.path(), {.device = "cpu", .config = R"(compute_dtype: "auto")"}).value();
  const double x = 1 + 0x1p-10;
  EXPECT_TRUE(Close(RunModel(model.get(), {{GT_F32, {2, 2}, {x, 0, 0, 0}}}).value(),
                    {{GT_F32, {2, 2}, {HasPairs() ? 1 : x * x, 0, 0, 0}}}, 0));
}

INSTANTIATE_TEST_SUITE_P(EachIsa, Bfloat16Test,
                         ::testing::Values("avx512_bf16", "avx2", "baseline"),
                         [](const auto& isa) { return isa.param; });

}  // namespace
}  // namespace geartrain::testing
