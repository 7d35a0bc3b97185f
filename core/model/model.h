// A loaded model: its weights, state and plans, shared by any number of calling threads.
#ifndef CORE_MODEL_MODEL_H_
#define CORE_MODEL_MODEL_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "core/compile/compiler.h"
#include "core/compile/signature.h"
#include "core/model/plan_cache.h"
#include "core/model/state.h"
#include "core/runtime/executor.h"

namespace geartrain {

struct ModelStats {
  std::string device;
  int32_t threads = 0;
  uint64_t plans_compiled = 0;
  uint64_t calls = 0;
  size_t plans_cached = 0;
  size_t weights_bytes = 0;
  // Of the plan that was used last.
  size_t arena_bytes = 0;
  size_t lower_bound_bytes = 0;
};

struct Profile {
  std::shared_ptr<const Plan> plan;
  std::vector<double> median_seconds;  // For each step.
};

class Model {
 public:
  static absl::StatusOr<std::unique_ptr<Model>> Load(const std::string& path,
                                                     const Options& options);

  const Signature& signature() const { return signature_; }
  ModelStats Stats() const;

  const InitialState& initial_state() const { return initial_state_; }
  // The state of the callers that bring none of their own.
  State& state() { return state_; }

  // Calls with the same state take turns.
  absl::Status Run(State& state, absl::Span<const gt_tensor> inputs, absl::Span<gt_tensor> outputs);
  // Changes neither the state nor the inputs.
  absl::StatusOr<Profile> Measure(absl::Span<const gt_tensor> inputs, int32_t repeats);

 private:
  explicit Model(std::unique_ptr<Compiler> compiler)
      : compiler_(std::move(compiler)), cache_(compiler_->config().max_plans) {}

  absl::Status Initialize(Program program);
  absl::StatusOr<PlanCache::Entry> PlanFor(absl::Span<const gt_tensor> inputs);
  absl::StatusOr<PlanCache::Entry> Compile(GraphRef graph, const std::vector<Shape>& shapes,
                                           const Bindings& bindings);
  absl::Status CheckInterface(const Graph& graph, const std::vector<Shape>& shapes) const;
  // Lends out an idle executor, and takes the caller's turn if there is state.
  absl::Status WithExecutor(State& state, absl::FunctionRef<absl::Status(Executor&)> work);

  // First, because its devices must outlive every step and packed weight.
  const std::unique_ptr<Compiler> compiler_;
  Signature signature_;

  std::mutex compile_mutex_;
  // What later plans are compiled from. A model with fixed shapes keeps neither.
  GraphRef graph_;
  std::vector<BufferRef> buffers_;
  PlanCache cache_;
  std::atomic<uint64_t> plans_compiled_ = 0;

  InitialState initial_state_;
  State state_;

  std::mutex executor_mutex_;
  std::list<Executor> idle_executors_;
  std::atomic<uint64_t> calls_ = 0;
};

}  // namespace geartrain

#endif  // CORE_MODEL_MODEL_H_
