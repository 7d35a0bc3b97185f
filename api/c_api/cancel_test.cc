// Cancelling through the C API.
#include <atomic>
#include <cstdint>
#include <future>
#include <thread>
#include <vector>

#include "api/testing/toy_installation.h"
#include "tests/support/outcome.h"

namespace geartrain::testing {
namespace {

// The thread's canceller while it lives. It says yes once, to the poll with this number.
class CancelAt {
 public:
  explicit CancelAt(int poll) : left_(poll), before_(gt_set_canceller(&canceller_)) {}
  CancelAt(const CancelAt&) = delete;
  CancelAt& operator=(const CancelAt&) = delete;
  ~CancelAt() { gt_set_canceller(before_); }

  bool asked() const { return left_ < 0; }

 private:
  const gt_canceller canceller_ = {sizeof(gt_canceller), this, [](void* self, int32_t) -> int32_t {
                                     return static_cast<CancelAt*>(self)->left_-- == 0 ? 1 : 0;
                                   }};
  int left_;
  const gt_canceller* before_;
};

class Cancelling : public ::testing::Test, public ToyInstallation {};

TEST_F(Cancelling, EndsALoadAtAnyPoint) {
  int poll = 0;
  for (;; ++poll) {
    const CancelAt canceller(poll);
    const absl::Status status = Load(R"(symbol s in [1, 8] %x = input : f32[s, 2]
        %w = constant {data = [2, 3]} : f32[2] %p = mul(%x, %w) %n = neg(%p) output(%n))")
                                    .status();
    ASSERT_EQ(status.raw_code(), canceller.asked() ? int{GT_CANCELLED} : int{GT_OK}) << status;
    if (status.ok()) break;
  }
  EXPECT_GT(poll, 5);
}

TEST_F(Cancelling, EndsACompileOrACallAtAnyPointAndChangesNothing) {
  constexpr int64_t kRows = 1 << 17;
  constexpr char kModel[] = R"(symbol s in [1, 131072] %x = input : f32[s]  %one = input : f32[]
      %calls = state {data = [0]} : f32[]  %next = add(%calls, %one)  %a = neg(%x)  %b = neg(%a)
      %c = neg(%b)  update(%calls, %next)  update(%x, %c)  output(%next))";
  int poll = 0;
  for (bool asked = true; asked; ++poll) {
    const ModelPtr model = Load(kModel).value();
    std::vector<float> x(kRows - 1, 5);
    float one = 1;
    const int64_t rows = std::ssize(x);
    const gt_tensor inputs[] = {{x.data(), &rows, nullptr, GT_F32, 1},
                                {.data = &one, .dtype = GT_F32}};
    gt_tensor output = {};
    const auto run = [&] { return TakeStatus(gt_model_run(model.get(), inputs, 2, &output, 1)); };
    {
      const CancelAt canceller(poll);
      const absl::Status status = run();
      asked = canceller.asked();
      ASSERT_EQ(status.raw_code(), asked ? int{GT_CANCELLED} : int{GT_OK}) << status;
    }
    if (asked) {
      ASSERT_EQ(output.data, nullptr);
      ASSERT_EQ(Outcome(run()), "OK");
    }
    EXPECT_EQ(*static_cast<float*>(output.data), 1);
    EXPECT_EQ(x.back(), -5);
    gt_tensor_free(&output);
  }
  EXPECT_GT(poll, 8);
}

TEST_F(Cancelling, EndsAnEndlessLoopAndTheWaitForItsState) {
  options().config = "max_loop_iterations: 1000000000000000";
  const ModelPtr model = Load(R"(%go = input : bool[]  %v = state {data = [1]} : f32[]
      %w = loop(%go, %v, %go) {body = {
        %x = input : f32[]  %again = input : bool[]  %y = neg(%x)  output(%again)  output(%y)}}
      update(%v, %w)  output(%w))")
                             .value();
  const auto run = [&] {
    bool go = true;
    const gt_tensor input = {.data = &go, .dtype = GT_BOOL};
    gt_tensor output = {};
    return TakeStatus(gt_model_run(model.get(), &input, 1, &output, 1)).raw_code();
  };
  struct Flags {
    std::atomic<bool> running = false;
    std::atomic<bool> stop = false;
  } flags;
  std::future<int> endless = std::async(std::launch::async, [&] {
    const gt_canceller canceller = {sizeof(gt_canceller), &flags,
                                    [](void* user, int32_t) -> int32_t {
                                      static_cast<Flags*>(user)->running = true;
                                      return static_cast<Flags*>(user)->stop ? 1 : 0;
                                    }};
    gt_set_canceller(&canceller);
    return run();
  });
  while (!flags.running) std::this_thread::yield();
  {
    const CancelAt canceller(0);
    EXPECT_EQ(run(), GT_CANCELLED);
  }
  flags.stop = true;
  EXPECT_EQ(endless.get(), GT_CANCELLED);
}

}  // namespace
}  // namespace geartrain::testing
