// Training through the C API, which the sanitizers can watch.
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "tests/support/ir_model.h"

namespace geartrain::testing {
namespace {

using ::testing::HasSubstr;
using TrainerPtr = std::unique_ptr<gt_trainer, decltype(&gt_trainer_free)>;

constexpr char kAttention[] = R"(geartrain-ir 1
  %ids = input : i64[1, 2, 3]
  %table = constant {name = "table", trainable = 1, data = [1, 2, 0, -1, 0.5, 1]} : f32[3, 2]
  %x = gather(%table, %ids) {axis = 0}
  %y = attention(%x, %x, %x) {scale = 0.5}
  %z = matmul(%y, %table) {transpose_b = 1}
  %squares = mul(%z, %z)
  %loss = reduce(%squares) {kind = "mean", axes = [0, 1, 2, 3]}
  output(%loss))";

class Training : public ::testing::Test {
 protected:
  TrainerPtr Create() const {
    const ModelOptions options = {.threads = 2,
                                  .config = R"(optimizer {type: "adamw"} max_grad_norm: 1)"};
    gt_trainer* trainer = nullptr;
    EXPECT_EQ(TakeStatus(gt_trainer_create(file_.path(), RawOptions(options).get(), &trainer)),
              absl::OkStatus());
    return {trainer, gt_trainer_free};
  }

  gt_training_step Step(const TrainerPtr& trainer) const {
    gt_training_step step = {.struct_size = sizeof(step)};
    EXPECT_EQ(TakeStatus(gt_trainer_step(trainer.get(), &batch_, 1, &step)), absl::OkStatus());
    return step;
  }

  TemporaryFile file_{kAttention};
  std::array<int64_t, 6> ids_ = {0, 1, 2, 2, 1, 1};
  std::array<int64_t, 3> shape_ = {1, 2, 3};
  gt_tensor batch_ = {.data = ids_.data(), .shape = shape_.data(), .dtype = GT_I64, .rank = 3};
};

TEST_F(Training, StepsFromManyThreadsTakeTurns) {
  const TrainerPtr shared = Create();
  const TrainerPtr alone = Create();
  std::vector<std::thread> threads(8);
  for (std::thread& thread : threads) thread = std::thread([&] { Step(shared); });
  for (std::thread& thread : threads) thread.join();
  const double first = Step(alone).loss;
  for (size_t i = 1; i < threads.size(); ++i) Step(alone);
  const gt_training_step last = Step(shared);
  EXPECT_EQ(last.updates, 9);
  EXPECT_EQ(last.loss, Step(alone).loss);
  EXPECT_LT(last.loss, first);
}

TEST_F(Training, ResumesWhereItWasSaved) {
  const std::string folder = ::testing::TempDir() + "/checkpoint";
  const TrainerPtr saved = Create();
  const TrainerPtr resumed = Create();
  Step(saved);
  ASSERT_EQ(TakeStatus(gt_trainer_save(saved.get(), folder.c_str(), "[7]")), absl::OkStatus());
  const auto load = [&](char** text) {
    return gt_trainer_load(resumed.get(), folder.c_str(), text);
  };
  EXPECT_EQ(TakeText(load).value(), "[7]");
  for (int i = 0; i < 2; ++i) EXPECT_EQ(Step(resumed).loss, Step(saved).loss);
}

TEST_F(Training, ABadBatchChangesNothing) {
  const TrainerPtr trainer = Create();
  ids_[0] = 3;
  EXPECT_FALSE(TakeStatus(gt_trainer_step(trainer.get(), &batch_, 1, nullptr)).ok());
  ids_[0] = 0;
  EXPECT_EQ(Step(trainer).loss, Step(Create()).loss);
}

TEST_F(Training, WritesNoMoreThanTheCallersStructHolds) {
  gt_training_step step = {.struct_size = offsetof(gt_training_step, updates), .updates = -1};
  ASSERT_EQ(TakeStatus(gt_trainer_step(Create().get(), &batch_, 1, &step)), absl::OkStatus());
  EXPECT_GT(step.loss, 0);
  EXPECT_EQ(step.updates, -1);
}

TEST_F(Training, ItsModelCannotBeReset) {
  EXPECT_THAT(TakeStatus(gt_model_reset(gt_trainer_model(Create().get()))).message(),
              HasSubstr("trainer"));
}

}  // namespace
}  // namespace geartrain::testing
