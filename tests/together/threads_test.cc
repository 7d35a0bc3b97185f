// Threads whose calls are merged, cancelled and refused, for ThreadSanitizer above all. The numbers
// are small integers, so every result is exact.
#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "tests/support/ir_model.h"

namespace geartrain::testing {
namespace {

using ::testing::ContainsRegex;
using SessionPtr = std::unique_ptr<gt_session, decltype(&gt_session_free)>;

constexpr int64_t kWidth = 768;
constexpr int64_t kPlaces = 16;
constexpr int kThreads = 6;

// Doubles its rows with one product, adds them to places of its table, and gives the doubled
// table's row at `probe`, which may be out of range and so fail the call after it has written.
std::string Program() {
  std::string twice;
  for (int64_t i = 0; i < kWidth * kWidth; ++i)
    absl::StrAppend(&twice, i == 0 ? "" : ",", i % (kWidth + 1) == 0 ? "2" : "0");
  return absl::StrCat(R"(geartrain-ir 1
    symbol n in [1, 4]
    %x = input : f32[n, 768]  %at = input : i64[n]  %probe = input : i64[1]
    %table = state {data = []} : f32[16, 768]
    %twice = constant {data = [)",
                      twice, R"(]} : f32[768, 768]
    %rows = matmul(%x, %twice)
    %new = scatter(%table, %rows, %at) {axis = 0, kind = "sum"}
    %doubled = matmul(%new, %twice)
    %row = gather(%doubled, %probe) {axis = 0}
    update(%table, %new)  output(%row))");
}

// A session, what its table should hold, and its next call.
class Conversation {
 public:
  Conversation(gt_model* model, uint32_t seed) : random_(seed) {
    gt_session* session = nullptr;
    EXPECT_TRUE(TakeStatus(gt_session_create(model, &session)).ok());
    session_.reset(session);
  }

  gt_call Next() {
    shape_[0] = static_cast<int64_t>(1 + random_() % 4);
    value_ = static_cast<float>(random_() % 5);
    x_.assign(shape_[0] * kWidth, value_);
    for (int64_t& place : at_) place = static_cast<int64_t>(random_() % kPlaces);
    probe_ = random_() % 8 == 0 ? kPlaces : at_[random_() % at_.size()];
    inputs_ = {{{.data = x_.data(), .shape = shape_.data(), .dtype = GT_F32, .rank = 2},
                {.data = at_.data(), .shape = shape_.data(), .dtype = GT_I64, .rank = 1},
                {.data = &probe_, .shape = &kOne, .dtype = GT_I64, .rank = 1}}};
    return {session_.get(), inputs_.data(), inputs_.size(), &output_, 1};
  }

  void Check(gt_status* outcome) {
    const absl::Status status = TakeStatus(outcome);
    if (absl::IsCancelled(status)) return;
    ASSERT_EQ(status.code(),
              probe_ == kPlaces ? absl::StatusCode::kOutOfRange : absl::StatusCode::kOk)
        << status;
    if (!status.ok()) return;
    for (int64_t i = 0; i < shape_[0]; ++i) table_[at_[i]] += 2 * value_;
    const auto* row = static_cast<const float*>(output_.data);
    EXPECT_EQ(std::count(row, row + kWidth, 2 * table_[probe_]), kWidth);
    gt_tensor_free(&output_);
  }

  void GoOnWithACopy() {
    gt_session* copy = nullptr;
    const absl::Status status = TakeStatus(gt_session_copy(session_.get(), &copy));
    if (absl::IsCancelled(status)) return;
    ASSERT_TRUE(status.ok()) << status;
    session_.reset(copy);
  }

 private:
  static constexpr int64_t kOne = 1;

  std::mt19937 random_;
  SessionPtr session_{nullptr, gt_session_free};
  std::array<float, kPlaces> table_ = {};
  std::array<int64_t, 2> shape_ = {1, kWidth};
  float value_ = 0;
  std::vector<float> x_;
  std::array<int64_t, 4> at_ = {};
  int64_t probe_ = 0;
  std::array<gt_tensor, 3> inputs_ = {};
  gt_tensor output_ = {};
};

// Even threads make lone calls, and odd ones lists of three.
void Converse(gt_model* model, uint32_t thread, bool cancels) {
  std::vector<std::unique_ptr<Conversation>> mine(thread % 2 == 0 ? 1 : 3);
  for (uint32_t i = 0; i < mine.size(); ++i)
    mine[i] = std::make_unique<Conversation>(model, 3 * thread + i);
  std::mt19937 dice(thread);
  const gt_canceller canceller = {sizeof(gt_canceller), &dice, [](void* user, int32_t) -> int32_t {
                                    return (*static_cast<std::mt19937*>(user))() % 16 == 0 ? 1 : 0;
                                  }};
  if (cancels) gt_set_canceller(&canceller);
  for (int turn = 0; turn < 60; ++turn) {
    std::vector<gt_call> calls(mine.size());
    std::ranges::transform(mine, calls.begin(), &Conversation::Next);
    if (gt_call& lone = calls[0]; calls.size() == 1) {
      lone.status = gt_session_run(lone.session, lone.inputs, lone.input_count, lone.outputs, 1);
    } else {
      EXPECT_TRUE(TakeStatus(gt_model_run_many(model, calls.data(), calls.size())).ok());
    }
    for (size_t i = 0; i < calls.size(); ++i) mine[i]->Check(calls[i].status);
    if (turn % 10 == 0) mine[0]->GoOnWithACopy();
  }
  gt_set_canceller(nullptr);
}

void ConverseInThreads(const std::string& config, bool cancels) {
  static const TemporaryFile file(Program());
  const ModelPtr model = LoadModel(file.path(), {.threads = 0, .config = config}).value();
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (uint32_t thread = 0; thread < kThreads; ++thread)
    threads.emplace_back(Converse, model.get(), thread, cancels);
  for (std::thread& thread : threads) thread.join();
  EXPECT_THAT(TakeText([&](char** json) { return gt_model_stats(model.get(), json); }).value(),
              ContainsRegex("\"calls_together\":[1-9]"));
}

TEST(Threads, EachGetsItsOwnResults) { ConverseInThreads("poison_memory: true", false); }
TEST(Threads, ACancelledCallChangesNothingAndSparesTheOthers) { ConverseInThreads("", true); }
TEST(Threads, ListsDoNotWaitForTheirOwnMemory) {
  ConverseInThreads("memory_budget: 3900000", false);
}

TEST(Lists, RefuseNullPointersAndStrangers) {
  const TemporaryFile file("geartrain-ir 1 %x = input : f32[] output(%x)");
  const ModelPtr model = LoadModel(file.path(), {}).value();
  const ModelPtr other = LoadModel(file.path(), {}).value();
  EXPECT_FALSE(TakeStatus(gt_model_run_many(model.get(), nullptr, 1)).ok());
  EXPECT_TRUE(TakeStatus(gt_model_run_many(model.get(), nullptr, 0)).ok());

  Conversation stranger(other.get(), 0);
  float x = 3;
  const gt_tensor input = {.data = &x, .dtype = GT_F32};
  gt_tensor output = {};
  std::array<gt_call, 3> calls = {
      {stranger.Next(), {nullptr, nullptr, 1, &output, 1}, {nullptr, &input, 1, &output, 1}}};
  ASSERT_TRUE(TakeStatus(gt_model_run_many(model.get(), calls.data(), calls.size())).ok());
  EXPECT_THAT(std::string(TakeStatus(calls[0].status).message()), ContainsRegex("another model"));
  EXPECT_THAT(std::string(TakeStatus(calls[1].status).message()), ContainsRegex("are null"));
  ASSERT_TRUE(TakeStatus(calls[2].status).ok());
  EXPECT_EQ(*static_cast<float*>(output.data), 3);
  gt_tensor_free(&output);
}

}  // namespace
}  // namespace geartrain::testing
