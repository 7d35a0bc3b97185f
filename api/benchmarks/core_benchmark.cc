// What the core itself costs: per call and per step, to load plugins, and to compile.
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "api/testing/toy_installation.h"
#include "benchmark/benchmark.h"
#include "core/memory/planner.h"
#include "tests/support/ir_model.h"

namespace geartrain::testing {
namespace {

// Each node reads the two before it, so that no pass can remove one.
std::string Chain(int64_t steps) {
  std::string ir = "%0 = input : f32[1]\n";
  for (int64_t i = 1; i <= steps; ++i)
    absl::StrAppend(&ir, "%", i, " = add(%", i - 1, ", %", i < 2 ? 0 : i - 2, ")\n");
  return absl::StrCat(ir, "output(%", steps, ")");
}

// A call of this many one-element steps. With none, it is the cost of a call and its one result.
void Call(benchmark::State& state) {
  const ToyInstallation installation;
  const ModelPtr model = installation.Load(Chain(state.range(0))).value();
  float zero = 0;
  const int64_t size = 1;
  const gt_tensor input = {&zero, &size, nullptr, GT_F32, 1};
  while (state.KeepRunning()) {
    gt_tensor output = {};
    if (gt_status* failure = gt_model_run(model.get(), &input, 1, &output, 1))
      state.SkipWithError(TakeStatus(failure).ToString());
    gt_tensor_free(&output);
  }
  state.SetItemsProcessed(state.iterations() * state.range(0));
}
BENCHMARK(Call)->Arg(0)->Arg(1000);

void TimeLoading(benchmark::State& state, int64_t steps, const ModelOptions& options) {
  const TemporaryFile file("geartrain-ir 1\n" + Chain(steps));
  while (state.KeepRunning()) {
    if (const auto model = LoadModel(file.path(), options); !model.ok())
      state.SkipWithError(model.status().ToString());
  }
}

// Loading an empty model beside this many plugins that it does not need.
void LoadBesidePlugins(benchmark::State& state) {
  ToyInstallation installation;
  for (int64_t i = 0; i < state.range(0); ++i) {
    installation.Add(absl::StrCat("unused_", i), "kind: PASS stages: FUSE backends: 'other'");
  }
  TimeLoading(state, 0, installation.options());
}
BENCHMARK(LoadBesidePlugins)->Arg(0)->Arg(50)->Unit(benchmark::kMicrosecond);

// Parsing this many nodes, running the real passes, and planning for the real CPU back end.
void Compile(benchmark::State& state) { TimeLoading(state, state.range(0), {}); }
BENCHMARK(Compile)->Arg(1000)->Arg(10000)->Arg(100000)->Unit(benchmark::kMillisecond);

// Lifetimes like those of a deep network: most are short, and a few span hundreds of steps.
void PlanBuffers(benchmark::State& state) {
  std::mt19937 random(1);
  std::vector<Lifetime> buffers;
  for (size_t step = 0; std::ssize(buffers) < state.range(0); ++step) {
    buffers.push_back(
        {size_t{64} << random() % 14, step, step + 1 + random() % (random() % 16 == 0 ? 500 : 4)});
  }
  while (state.KeepRunning()) {
    const ArenaLayout layout = PlanArena(buffers).value();
    state.counters["over_bound"] =
        static_cast<double>(layout.bytes) / static_cast<double>(layout.lower_bound_bytes);
  }
}
BENCHMARK(PlanBuffers)->Arg(100000)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace geartrain::testing
