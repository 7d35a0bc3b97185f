// Checks each decomposition against the reference back end's direct kernel.
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {
namespace {

// `text` defines %y, and T stands for each float type in turn.
void ExpectDecomposes(std::string_view text, std::string_view op) {
  struct Precision {
    const char* type;
    double tolerance;  // For the half types, one rounding.
  };
  for (const Precision precision :
       {Precision{"f64", 1e-13}, {"f32", 1e-6}, {"f16", 0x1p-10}, {"bf16", 0x1p-7}}) {
    const std::string ir =
        absl::StrCat(absl::StrReplaceAll(text, {{"T", precision.type}}), "\noutput(%y)");
    SCOPED_TRACE(ir);
    const auto declined = RunPasses(ir, "decompose", "declining");
    ASSERT_TRUE(declined.ok()) << declined.status();
    EXPECT_EQ(CountOps(*declined, op), 0);
    EXPECT_EQ(CountOps(*declined, "softmax"), 0);
    EXPECT_TRUE(MatchesReference(ir, {.device = "declining", .passes = true}, precision.tolerance));

    const auto taken = RunPasses(ir, "decompose", "reference");
    ASSERT_TRUE(taken.ok()) << taken.status();
    EXPECT_EQ(CountOps(*taken, op), 1);
  }
}

TEST(Decompose, Activations) {
  const std::string x = "%x = constant {data = [-50, -3.5, -1, 0, 0.25, 2.5, 4, nan]} : T[8]\n";
  ExpectDecomposes(x + "%y = gelu(%x)", "gelu");
  ExpectDecomposes(x + "%y = gelu(%x) {tanh = 1}", "gelu");
  ExpectDecomposes(x + "%y = silu(%x)", "silu");
  ExpectDecomposes(x + "%y = hardsigmoid(%x)", "hardsigmoid");
  ExpectDecomposes(x + "%y = hardswish(%x)", "hardswish");
}

TEST(Decompose, SoftmaxIsStable) {
  const std::string x = "%x = constant {data = [1000, -inf, -inf, 1004, 0, -inf]} : T[2, 3]\n";
  ExpectDecomposes(x + "%y = softmax(%x) {axis = 0}", "softmax");
  ExpectDecomposes(x + "%y = softmax(%x) {axis = 0, log = 1}", "softmax");
}

TEST(Decompose, EmptySoftmax) {
  EXPECT_TRUE(MatchesReference("%x = input : f32[2, 0]\n%y = softmax(%x) {axis = 1}\noutput(%y)",
                               {.device = "declining", .passes = true}));
}

TEST(Decompose, Norms) {
  const std::string operands = "%x = input : T[2, 3, 9]\n%s = input : T[9]\n%b = input : T[9]\n";
  ExpectDecomposes(operands + "%y = layer_norm(%x, %s, %b) {epsilon = 0.01}", "layer_norm");
  ExpectDecomposes(operands + "%y = rms_norm(%x, %s) {epsilon = 0.01}", "rms_norm");
}

TEST(Decompose, HalfTypesComputeInFloat32) {
  // The squares overflow float16.
  ExpectDecomposes(R"(
    %x = constant {data = [512, -1024]} : T[2]
    %s = input : T[2]
    %y = rms_norm(%x, %s) {epsilon = 0.0})",
                   "rms_norm");
}

constexpr char kGroupedHeads[] = R"(
  %q = input : T[2, 6, 3, 4]
  %k = input : T[2, 2, 5, 4]
  %v = input : T[2, 2, 5, 7]
)";

TEST(Decompose, Attention) {
  for (const char* rest : {
           "%y = attention(%q, %k, %v) {scale = 0.7}",
           "%y = attention(%q, %k, %v) {scale = 0.7, causal = 1}",
           "%m = input : T[1, 6, 3, 5]\n%y = attention(%q, %k, %v, %m) {scale = 0.7}",
           "%m = input : bool[2, 1, 1, 5]\n%y = attention(%q, %k, %v, %m) {scale = 2.0, causal = "
           "1}",
       }) {
    ExpectDecomposes(absl::StrCat(kGroupedHeads, rest), "attention");
  }
}

TEST(Decompose, FullyMaskedQueriesGiveZeros) {
  for (const char* mask : {"{data = [1, 0, 1]} : bool", "{data = [0, -inf, 1]} : T"}) {
    ExpectDecomposes(absl::StrCat(kGroupedHeads, "%m = constant ", mask, "[1, 1, 3, 1]\n",
                                  "%y = attention(%q, %k, %v, %m) {scale = 1.0}"),
                     "attention");
  }
}

TEST(Decompose, AttentionWithoutKeys) {
  ExpectDecomposes(R"(
    %q = input : T[1, 1, 2, 3]
    %k = input : T[1, 1, 0, 3]
    %y = attention(%q, %k, %k) {scale = 1.0})",
                   "attention");
}

TEST(Decompose, AttentionWithManyQueries) {
  ExpectDecomposes(R"(
    %q = input : T[1, 1, 100, 2]
    %m = input : bool[1, 1, 100, 100]
    %y = attention(%q, %q, %q, %m) {scale = 1.0, causal = 1})",
                   "attention");
}

TEST(Decompose, InlinesAFusionAndTheCompositesInIt) {
  constexpr char kIr[] = R"(
    %a = input : f32[2]
    %b = input : f32[2]
    %y, %z = fusion(%b, %a) {body = {
      %first = input : f32[2]
      %second = input : f32[2]
      %two = constant {data = [2]} : f32[]
      %difference = sub(%first, %second) @{module = "inner"}
      %scaled = mul(%difference, %two)
      %ramp = hardsigmoid(%scaled)
      output(%ramp)
      output(%second)
    }}
    output(%y)
    output(%z))";
  const auto text = RunPasses(kIr, "decompose", "declining");
  ASSERT_TRUE(text.ok()) << text.status();
  EXPECT_EQ(CountOps(*text, "fusion") + CountOps(*text, "hardsigmoid"), 0);
  EXPECT_THAT(*text, ::testing::HasSubstr("\"inner\""));

  const TestTensor a = {GT_F32, {2}, {1, 2}};
  const auto got =
      RunIr(kIr, {a, {GT_F32, {2}, {1.75, 2}}}, {.device = "declining", .passes = true});
  ASSERT_TRUE(got.ok()) << got.status();
  EXPECT_TRUE(Close(*got, {{GT_F32, {2}, {0.75, 0.5}}, a}));
}

TEST(Decompose, ExpandsAPluginsOpThatGivesItselfAFewTimes) {
  for (const char* in_case : {"0", "1"}) {
    const std::string ir = absl::StrCat("%x = input : f32[2] %y = test.doubled(%x) {times = 3, ",
                                        "in_case = ", in_case, "} output(%y)");
    const auto text = RunPasses(ir, "decompose");
    ASSERT_TRUE(text.ok()) << text.status();
    EXPECT_EQ(CountOps(*text, "test.doubled"), 0) << *text;
    EXPECT_TRUE(Close(RunIr(*text, {{GT_F32, {2}, {1, -2}}}).value(), {{GT_F32, {2}, {8, -16}}}));
  }
}

TEST(Decompose, OpsSideBySideAreNotNested) {
  std::string ir = "%x0 = input : f32[2]";
  for (int i = 0; i < 100; ++i)
    absl::StrAppend(&ir, " %x", i + 1, " = test.doubled(%x", i, ") {times = 1}");
  EXPECT_EQ(CountOps(RunPasses(ir + " output(%x100)", "decompose").value(), "add"), 100);
}

TEST(Decompose, ADecompositionThatNeverEndsIsAnError) {
  for (const char* in_case : {"0", "1"}) {
    const std::string ir = absl::StrCat("%x = input : f32[2] %y = test.doubled(%x) {times = -1, ",
                                        "in_case = ", in_case, "} output(%y)");
    EXPECT_THAT(std::string(RunPasses(ir, "decompose").status().message()),
                ::testing::HasSubstr("the decomposition of test.doubled does not end"));
  }
}

TEST(Decompose, AFailedDecompositionNamesItsNode) {
  const auto text = RunPasses(
      R"(%x = input : bool[2] %y = test.doubled(%x) {times = 1} @{name = "twice"} output(%y))",
      "decompose");
  EXPECT_THAT(std::string(text.status().message()),
              ::testing::HasSubstr("test.doubled (node twice) cannot be decomposed"));
}

TEST(Decompose, EntersACaseAndKeepsItsHalfTypes) {
  constexpr char kIr[] = R"(
    %p = input : bool[]
    %x = input : f16[4]
    %y = case(%p, %x) {
      if_true = { %a = input : f16[4] %s = silu(%a) output(%s) },
      if_false = { %a = input : f16[4] %s = hardswish(%a) output(%s) }}
    output(%y))";
  const std::string text = RunPasses(kIr, "decompose", "declining").value();
  EXPECT_EQ(CountOps(text, "case"), 1);
  EXPECT_EQ(CountOps(text, "silu") + CountOps(text, "hardswish"), 0);
  EXPECT_TRUE(MatchesReference(kIr, {.device = "declining", .passes = true}, 0x1p-10));
}

}  // namespace
}  // namespace geartrain::testing
