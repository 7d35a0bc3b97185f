// Counts the uses of operator new, which every allocation in a call but that of a result involves.
// It has its own program because it replaces that operator.
#include <atomic>
#include <cstdlib>
#include <new>

#include "api/testing/toy_installation.h"
#include "gtest/gtest.h"

namespace {
std::atomic<int> allocations = 0;
}  // namespace

GT_EXPORT __attribute__((noinline)) void* operator new(size_t bytes,
                                                       const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
GT_EXPORT __attribute__((noinline)) void* operator new(size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
GT_EXPORT __attribute__((noinline)) void operator delete(void* memory) noexcept {
  std::free(memory);
}
GT_EXPORT __attribute__((noinline)) void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace geartrain::testing {
namespace {

TEST(Allocation, AWarmCallAllocatesOnlyItsResults) {
  const ToyInstallation installation;
  const ModelPtr model = installation
                             .Load(R"(
    symbol s in [1, 4]
    %x = input : f32[s, 2]  %y = input : f32[2]  %total = state {data = [0, 0]} : f32[2]
    %a = add(%x, %total)  %b = neg(%a)  %c = add(%total, %y)
    update(%total, %c) update(%y, %total) output(%b) output(%x))")
                             .value();
  float x[8] = {};
  float y[2] = {};
  const auto count_for_call = [&](int64_t rows) {
    const int64_t shape[] = {rows, 2};
    const int64_t transposed[] = {1, rows};
    const gt_tensor inputs[] = {{x, shape, transposed, GT_F32, 2},
                                {y, shape + 1, nullptr, GT_F32, 1}};
    gt_tensor outputs[2] = {};
    const int before = allocations;
    EXPECT_EQ(gt_model_run(model.get(), inputs, 2, outputs, 2), nullptr);
    for (gt_tensor& output : outputs) gt_tensor_free(&output);
    return allocations - before;
  };
  EXPECT_GT(count_for_call(2), 0);
  EXPECT_GT(count_for_call(4), 0);
  for (const int64_t rows : {2, 4, 4, 2}) EXPECT_EQ(count_for_call(rows), 0);
}

TEST(Allocation, NorDoesAWarmCallThatIsPaddedAndSplit) {
  ToyInstallation installation;
  installation.options().plugin_dirs.insert(installation.options().plugin_dirs.end(),
                                            {"plugins/gears", "plugins/rows"});
  installation.options().config = "shape_handling {type: BATCHSIZE gears: 4} strict_gears: true";
  const ModelPtr model =
      installation.Load("symbol b in [1, 9] %x = input : f32[b] %y = neg(%x) output(%y)").value();
  float x[7] = {};
  const int64_t rows = 7;
  const gt_tensor input = {x, &rows, nullptr, GT_F32, 1};
  for (const bool warm : {false, true}) {
    gt_tensor output = {};
    const int before = allocations;
    EXPECT_EQ(gt_model_run(model.get(), &input, 1, &output, 1), nullptr);
    gt_tensor_free(&output);
    EXPECT_EQ(allocations == before, warm);
  }
}

}  // namespace
}  // namespace geartrain::testing
