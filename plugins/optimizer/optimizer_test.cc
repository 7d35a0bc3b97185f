#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/pass_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

// The gradient is an input, and the loss shows the sum of the weights before the step.
constexpr char kStep[] = R"(
  metadata gradients = "w"
  %gradient = input : f32[2]
  %w = state {name = "w", trainable = 1, data = [0, 0]} : f32[2]
  %sum = reduce(%w) {kind = "sum", axes = [0]}
  %loss = reshape(%sum) {shape = []}
  output(%loss)
  output(%gradient))";

enum Output : uint8_t { kLoss, kNorm, kRate, kUpdates };

PassJob Optimizing(const std::string& keys) {
  return {"optimizer", absl::StrCat(R"({"training": true, )", keys, "}")};
}

// One output of each step.
std::vector<double> Train(const std::string& keys,
                          const std::vector<std::vector<double>>& gradients,
                          Output output = kLoss) {
  std::vector<Tensors> calls;
  for (const std::vector<double>& gradient : gradients) calls.push_back({{GT_F32, {2}, gradient}});
  // The reference back end takes no fusion.
  const std::string step = After(kStep, {"optimizer,decompose", Optimizing(keys).config});
  std::vector<double> numbers;
  for (const Tensors& results : CallInTurn(step, calls))
    numbers.push_back(results[output].values[0]);
  return numbers;
}

auto Are(const std::vector<double>& numbers) { return Pointwise(DoubleNear(1e-5), numbers); }

std::string Sgd(const char* more = "") {
  return absl::StrCat(R"("optimizer": {"type": "sgd", "lr": 1})", more);
}

TEST(Optimizer, SgdWithMomentum) {
  EXPECT_THAT(
      Train(R"("optimizer": {"type": "sgd", "lr": 2, "momentum": 0.5})", {{1, 0}, {1, 0}, {0, 0}}),
      Are({0, -2, -5}));
}

TEST(Optimizer, AdamMovesByTheRateWhateverTheGradient) {
  EXPECT_THAT(Train(R"("optimizer": {"type": "adam", "lr": 0.25})", {{3, 400}, {3, 400}, {0, 0}}),
              Are({0, -0.5, -1}));
}

TEST(Optimizer, AddsOnlyTheStateThatItsSettingsNeed) {
  EXPECT_THAT(After(kStep, Optimizing(Sgd())), ::testing::Not(HasSubstr("/w\"")));
  const std::string adam = After(kStep, Optimizing(R"("optimizer": {"type": "adam"})"));
  EXPECT_THAT(adam, HasSubstr("\"exp_avg_sq/w\""));
  EXPECT_EQ(CountOps(adam, "fusion"), 1);
}

TEST(Optimizer, ClipsOnlyANormAboveTheLimit) {
  const std::string keys = Sgd(R"(, "max_grad_norm": 5)");
  EXPECT_THAT(Train(keys, {{6, 8}, {1, 0}, {0, 0}}), Are({0, -7, -8}));
  EXPECT_THAT(Train(keys, {{6, 8}, {0x3p100, 0x4p100}}, kNorm), Are({10, 0x5p100}));
}

TEST(Optimizer, SkipsAGradientThatIsNotFinite) {
  EXPECT_THAT(Train(Sgd(), {{NAN, 1}, {1, INFINITY}, {1, 1}, {0, 0}}), Are({0, 0, 0, -2}));
  EXPECT_THAT(Train(Sgd(), {{NAN, 1}, {1, 1}}, kUpdates), Are({0, 1}));
}

TEST(Optimizer, UpdatesWithTheMeanOfTheAccumulatedBatches) {
  EXPECT_THAT(
      Train(Sgd(R"(, "accumulation_steps": 2)"), {{1, 0}, {3, 0}, {NAN, 0}, {8, 0}, {0, 0}}),
      Are({0, 0, -2, -2, -2}));
}

TEST(Optimizer, WarmsUpAndDecays) {
  EXPECT_THAT(
      Train(Sgd(R"(, "lr_schedule": {"type": "linear", "warmup_steps": 2, "total_steps": 4})"),
            std::vector<std::vector<double>>(5, {0, 0}), kRate),
      Are({0.5, 1, 1, 0.5, 0}));
}

TEST(Optimizer, RefusesAGraphWithoutGradients) {
  EXPECT_THAT(ErrorOf("%x = input : f32[] output(%x)", Optimizing(Sgd())),
              HasSubstr("no earlier pass left a loss and its gradients"));
}

}  // namespace
}  // namespace geartrain::testing
