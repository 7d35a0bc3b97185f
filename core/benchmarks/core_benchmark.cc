// What the core itself costs: per call and per step, to load plugins, and to compile.
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "benchmark/benchmark.h"
#include "core/testing/toy_installation.h"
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

}  // namespace
}  // namespace geartrain::testing
