// State of one's own, through the C API.
#include <algorithm>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include "api/testing/toy_installation.h"
#include "tests/support/outcome.h"

namespace geartrain::testing {
namespace {

using SessionPtr = std::unique_ptr<gt_session, decltype(&gt_session_free)>;

// Adds its input to a total that starts at 100, and gives the total.
constexpr char kAccumulator[] = R"(
  %x = input : f32[]  %total = state {data = [100]} : f32[]
  %sum = add(%total, %x)  update(%total, %sum)  output(%sum))";

SessionPtr NewSession(const ModelPtr& model) {
  gt_session* session = nullptr;
  EXPECT_EQ(Outcome(TakeStatus(gt_session_create(model.get(), &session))), "OK");
  return {session, gt_session_free};
}

SessionPtr CopyOf(const SessionPtr& session) {
  gt_session* copy = nullptr;
  EXPECT_EQ(Outcome(TakeStatus(gt_session_copy(session.get(), &copy))), "OK");
  return {copy, gt_session_free};
}

template <typename Handle>
float Call(gt_status* (*run)(Handle*, const gt_tensor*, size_t, gt_tensor*, size_t), Handle* handle,
           float x) {
  const gt_tensor input = {.data = &x, .dtype = GT_F32};
  gt_tensor output = {};
  EXPECT_EQ(Outcome(TakeStatus(run(handle, &input, 1, &output, 1))), "OK");
  const float result = output.data != nullptr ? *static_cast<float*>(output.data) : 0;
  gt_tensor_free(&output);
  return result;
}

float Call(const ModelPtr& model, float x) { return Call(gt_model_run, model.get(), x); }
float Call(const SessionPtr& session, float x) { return Call(gt_session_run, session.get(), x); }

class Sessions : public ::testing::Test, public ToyInstallation {};

TEST_F(Sessions, StartAfreshStayApartAndReset) {
  ModelPtr model = Load(kAccumulator).value();
  EXPECT_EQ(Call(model, 1), 101);
  const SessionPtr first = NewSession(model);
  const SessionPtr second = NewSession(model);
  EXPECT_EQ(Call(first, 10), 110);
  EXPECT_EQ(Call(second, 20), 120);
  EXPECT_EQ(Outcome(TakeStatus(gt_session_reset(first.get()))), "OK");
  EXPECT_EQ(Call(first, 5), 105);
  EXPECT_EQ(Call(model, 1), 102);
  EXPECT_EQ(Outcome(TakeStatus(gt_model_reset(model.get()))), "OK");
  EXPECT_EQ(Call(model, 1), 101);
  EXPECT_THAT(TakeText([&](char** json) { return gt_model_stats(model.get(), json); }).value(),
              HasSubstr(R"("plans_compiled":1,"plans_cached":1,"calls":6)"));
  model.reset();
  EXPECT_EQ(Call(second, 20), 140);
}

TEST_F(Sessions, InitialZerosTakeNoMemory) {
  const ModelPtr model = Load(R"(
    %x = input : f32[]  %zero = state {data = [0]} : f32[]  %one = state {data = [1]} : f32[]
    update(%zero, %x)  update(%one, %x)  output(%zero))")
                             .value();
  EXPECT_THAT(TakeText([&](char** json) { return gt_model_memory(model.get(), json); }).value(),
              HasSubstr(R"("weights_bytes":12,)"));
  EXPECT_EQ(Call(model, 7), 0);
  EXPECT_EQ(Call(model, 8), 7);
  EXPECT_EQ(Outcome(TakeStatus(gt_model_reset(model.get()))), "OK");
  EXPECT_EQ(Call(model, 9), 0);
}

TEST_F(Sessions, OverlapWithEachOther) {
  Add("meeting", "kind: BACKEND priority: 5");
  const ModelPtr model = Load(kAccumulator).value();
  auto other = std::async(std::launch::async, [&] { return Call(NewSession(model), 1); });
  EXPECT_EQ(Call(NewSession(model), 2), 102);
  EXPECT_EQ(other.get(), 101);
}

TEST_F(Sessions, ThreadsTakeTurnsOnOneAndLeaveOthersAlone) {
  const ModelPtr model = Load(kAccumulator).value();
  const SessionPtr shared = NewSession(model);
  const SessionPtr churned = NewSession(model);
  std::vector<std::future<void>> threads;
  for (const float step : {1.0F, 2.0F, 3.0F, 4.0F}) {
    threads.push_back(std::async(std::launch::async, [&, step] {
      const SessionPtr own = NewSession(model);
      for (int i = 1; i <= 100; ++i) {
        Call(shared, 1);
        EXPECT_EQ(Call(own, step), 100 + static_cast<float>(i) * step);
        // At most one call of each thread lies between two resets.
        EXPECT_LE(Call(churned, 1), 104);
        EXPECT_EQ(Outcome(TakeStatus(gt_session_reset(churned.get()))), "OK");
      }
    }));
  }
  threads.clear();
  EXPECT_EQ(Call(shared, 0), 500);
  EXPECT_EQ(Call(model, 0), 100);
}

// Large enough to be paged. A call adds 1 to every element, and gives what was there.
TEST_F(Sessions, CopiesOfALargeStateAreWholeAndApart) {
  constexpr int64_t kCount = 100'000;
  const ModelPtr model = Load(R"(
    %x = input : f32[100000]  %total = state {data = []} : f32[100000]
    %sum = add(%total, %x)  update(%total, %sum)  output(%total))")
                             .value();
  const auto step = [](const SessionPtr& session) {
    std::vector<float> ones(kCount, 1);
    const int64_t shape = kCount;
    const gt_tensor input = {.data = ones.data(), .shape = &shape, .dtype = GT_F32, .rank = 1};
    gt_tensor output = {};
    EXPECT_EQ(Outcome(TakeStatus(gt_session_run(session.get(), &input, 1, &output, 1))), "OK");
    const auto* values = static_cast<const float*>(output.data);
    const float first = values[0];
    EXPECT_EQ(std::count(values, values + kCount, first), int64_t{kCount});
    gt_tensor_free(&output);
    return first;
  };
  const SessionPtr shared = NewSession(model);
  std::vector<std::future<void>> threads(3);
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      for (int i = 0; i < 5; ++i) {
        const float before = step(shared);
        const SessionPtr copy = CopyOf(shared);
        const float start = step(copy);
        EXPECT_GT(start, before);
        EXPECT_EQ(step(CopyOf(copy)), start + 1);
        EXPECT_EQ(Outcome(TakeStatus(gt_session_reset(copy.get()))), "OK");
        EXPECT_EQ(step(copy), 0);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(step(shared), 15);
}

TEST_F(Sessions, OfAPackageHaveOneStateAndOutliveIt) {
  Write("model.ir", std::string("geartrain-ir 1\n") + kAccumulator);
  const std::string folder = root().string();
  const char* folders[] = {folder.c_str()};
  const gt_options options = {
      .struct_size = sizeof(options), .plugin_dirs = folders, .plugin_dir_count = 1};
  gt_package* package = nullptr;
  ASSERT_EQ(
      Outcome(TakeStatus(gt_package_load((folder + "/model.ir").c_str(), &options, &package))),
      "OK");
  EXPECT_EQ(gt_package_program_count(package), 1);
  EXPECT_STREQ(gt_package_program_name(package, 0), "model");
  EXPECT_EQ(gt_package_program_name(package, 1), nullptr);
  gt_model* model = nullptr;
  EXPECT_EQ(TakeStatus(gt_package_model(package, "other", &model)).code(),
            absl::StatusCode::kNotFound);
  ASSERT_EQ(Outcome(TakeStatus(gt_package_model(package, "model", &model))), "OK");
  gt_package_free(package);
  SessionPtr first = NewSession(ModelPtr(model, gt_model_free));
  gt_session* sibling = nullptr;
  ASSERT_EQ(Outcome(TakeStatus(gt_session_for_program(first.get(), "model", &sibling))), "OK");
  const SessionPtr second(sibling, gt_session_free);
  EXPECT_EQ(Call(first, 1), 101);
  first.reset();
  EXPECT_EQ(Call(second, 1), 102);
}

TEST_F(Sessions, NullArgumentsAreErrors) {
  const ModelPtr model = Load(kAccumulator).value();
  gt_session* session = nullptr;
  for (gt_status* status :
       {gt_session_create(nullptr, &session), gt_session_create(model.get(), nullptr),
        gt_session_run(nullptr, nullptr, 0, nullptr, 0),
        gt_session_run(NewSession(model).get(), nullptr, 1, nullptr, 1), gt_session_reset(nullptr),
        gt_model_reset(nullptr), gt_session_copy(nullptr, &session),
        gt_package_load(nullptr, nullptr, nullptr), gt_package_model(nullptr, "model", nullptr),
        gt_session_for_program(NewSession(model).get(), "model", &session)}) {
    EXPECT_EQ(TakeStatus(status).code(), absl::StatusCode::kInvalidArgument);
  }
  gt_session_free(nullptr);
}

}  // namespace
}  // namespace geartrain::testing
