// gt_verify, with plugins that are wrong on purpose. The back end "toy" is the reference.
#include <array>
#include <string>

#include "absl/strings/str_cat.h"
#include "api/testing/toy_installation.h"
#include "tests/support/outcome.h"

namespace geartrain::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;

// Both additions lead to output_1 alone.
constexpr char kChain[] = R"(
  %w = constant {data = [10, 20]} : f32[2]
  %a = mul(%x, %w) @{name = "a"}
  %b = sub(%a, %w) @{name = "b"}
  %c = add(%b, %x) @{name = "c", module = "head", line = "m.py:7"}
  %d = add(%c, %w) @{name = "d"}
  %e = mul(%d, %w) @{name = "e"}
  output(%a) output(%e))";
constexpr char kPlace[] = R"("op":"add","name":"c","module":"head","line":"m.py:7")";

class Verification : public ::testing::Test, public ToyInstallation {
 protected:
  // The report or the error, for nodes that read %x, which holds `input_`.
  std::string Verify(std::string_view nodes, double tolerance = 0, const char* size = "2") {
    const TemporaryFile file(absl::StrCat("geartrain-ir 1 symbol s in [1, 9] ",
                                          "%x = input {name = \"x\"} : f32[", size, "] ", nodes));
    const int64_t count = 2;
    const gt_tensor input = {input_.data(), &count, nullptr, GT_F32, 1};
    const absl::StatusOr<std::string> report = TakeText([&](char** json) {
      return gt_verify(file.path(), RawOptions(options()).get(), &input, 1, tolerance, json);
    });
    return report.value_or(Outcome(report));
  }

  std::array<float, 2> input_ = {1, 2};
};

TEST_F(Verification, PassesARightModelAndLeavesItsInputAlone) {
  Add("fold", "kind: PASS stages: SIMPLIFY");
  Add("picky", "kind: BACKEND priority: 5");
  EXPECT_EQ(Verify(absl::StrCat(kChain,
                                "%s = state {data = [1, 2]} : f32[2] %n = neg(%e) "
                                "update(%s, %n) update(%x, %e) output(%s)")),
            R"({"ok":true,"tolerance":0.001,"rounds":false,"divergence":null})");
  EXPECT_THAT(input_, ElementsAre(1, 2));
}

TEST_F(Verification, NamesTheFirstWrongPassAndNode) {
  Add("sloppy", "kind: BACKEND priority: 5");
  for (const char* stage : {"PREPARE", "FUSE"}) {
    Add("careless", absl::StrCat("kind: PASS stages: ", stage));
    for (const char* size : {"2", "s"}) {
      EXPECT_THAT(Verify(kChain, 0, size),
                  AllOf(HasSubstr(R"("ok":false)"),
                        HasSubstr("output_1: element 0 of f32[2] is -110 instead of 110"),
                        HasSubstr(R"("pass":"careless","backend":"")"), HasSubstr(kPlace)));
    }
  }
}

TEST_F(Verification, NamesANodeThatAPassDropped) {
  Add("careless", "kind: PASS stages: FUSE");
  const std::string start = R"(%a = mul(%x, %x) @{name = "a"} %n = neg(%a) @{name = "n"})";
  for (const char* end : {"output(%n)", R"(%m = mul(%n, %x) @{name = "m"} output(%m))"}) {
    EXPECT_THAT(Verify(start + end), HasSubstr(R"("op":"neg","name":"n")"));
  }
}

TEST_F(Verification, SeesStateAndChangedInputs) {
  Add("careless", "kind: PASS stages: FUSE");
  EXPECT_THAT(Verify(R"(%s = state {name = "sum", data = [0, 0]} : f32[2] update(%s, %x))"),
              AllOf(HasSubstr("state 'sum': element 0"), HasSubstr("careless")));
  EXPECT_THAT(
      Verify("%y = mul(%x, %x) update(%x, %y)"),
      AllOf(HasSubstr("input 'x': element 1 of f32[2] is 2 instead of 4"), HasSubstr("careless")));
}

TEST_F(Verification, NamesTheKernelWhenNoPassIsToBlame) {
  Add("sloppy", "kind: BACKEND priority: 5");
  EXPECT_THAT(
      Verify(kChain),
      AllOf(HasSubstr(R"("pass":"","backend":"sloppy","kernel":"sub")"),
            HasSubstr(R"("detail":"element 0 of f32[2] is -1 instead of 1")"), HasSubstr(kPlace)));
}

TEST_F(Verification, AFailureIsADivergenceUnlessTheReferenceFailsToo) {
  Add("careless", "kind: PASS stages: FUSE");
  constexpr char kRoot[] = R"(%n = neg(%x) %r = sqrt(%n) @{name = "root"} output(%r))";
  EXPECT_EQ(Verify(kRoot), "sqrt(f32[2]) -> f32[2] (node root): a negative number");
  input_ = {-1, -2};
  EXPECT_THAT(Verify(kRoot), AllOf(HasSubstr(R"("pass":"careless")"), HasSubstr("negative number"),
                                   HasSubstr(R"("name":"root")")));
}

TEST_F(Verification, TheToleranceDecides) {
  Add("sloppy", "kind: BACKEND priority: 5");
  constexpr char kNudge[] = "%c = constant {data = [1e-4]} : f32[1] %y = add(%x, %c) output(%y)";
  EXPECT_THAT(Verify(kNudge), HasSubstr(R"("ok":true)"));
  EXPECT_THAT(Verify(kNudge, 1e-6), HasSubstr(R"("backend":"sloppy")"));
  EXPECT_THAT(Verify(kNudge, -1), HasSubstr("not negative"));
  // One huge element hides nothing.
  input_ = {1e30F, 1e-4F};
  EXPECT_THAT(Verify(kNudge), HasSubstr("element 1 of"));
}

TEST_F(Verification, WrongInputsAreErrors) {
  EXPECT_THAT(Verify("output(%x)", 0, "3"), HasSubstr("axis 0 is 2 and must be 3"));
}

}  // namespace
}  // namespace geartrain::testing
