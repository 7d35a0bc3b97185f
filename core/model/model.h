// A loaded model: its weights, state and plans, shared by any number of calling threads.
#ifndef CORE_MODEL_MODEL_H_
#define CORE_MODEL_MODEL_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "core/base/fork.h"
#include "core/base/trace.h"
#include "core/compile/compiler.h"
#include "core/compile/plan_set.h"
#include "core/compile/signature.h"
#include "core/compile/state_dict.h"
#include "core/gears/gearbox.h"
#include "core/model/budget.h"
#include "core/model/callers.h"
#include "core/model/state.h"

namespace geartrain {

struct ModelStats {
  std::string device;
  int32_t threads = 0;
  uint64_t plans_compiled = 0;
  uint64_t calls = 0;
  size_t plans_cached = 0;
  size_t weights_bytes = 0;
  std::optional<size_t> training_state_bytes;  // What a trainer keeps besides.
  size_t plans_bytes = 0;
  size_t callers_bytes = 0;
  size_t sessions_bytes = 0;
  // Of the plan that was used last.
  size_t arena_bytes = 0;
  size_t lower_bound_bytes = 0;
  uint64_t bytes_sent = 0;  // In one call.
  std::optional<GearStats> gears;
};

struct Profile {
  std::shared_ptr<const Plan> plan;
  // For each run, the TraceClock at the start of each step and at the end of the last.
  std::vector<std::vector<int64_t>> runs;
  std::vector<TraceSpan> helpers;  // Only if they were asked for.
};

class Model : private PlanKeeper {
 public:
  static absl::StatusOr<std::unique_ptr<Model>> Load(const std::string& path,
                                                     const Options& options);
  // The compiler's device is open.
  static absl::StatusOr<std::unique_ptr<Model>> Create(std::unique_ptr<Compiler> compiler,
                                                       Program program);

  const Signature& signature() const { return signature_; }
  const Device& device() const { return compiler_->target().device(); }
  const Outline& outline() const { return outline_; }
  // Those that are kept. The first was used last.
  std::vector<PlanCache::Entry> Plans() const;
  ModelStats Stats() const;

  const InitialState& initial_state() const { return initial_state_; }
  // The state of the callers that bring none of their own.
  State& state() { return state_; }
  // Gives a new state its buffers, which count as the model's until the session is closed.
  absl::Status OpenSession(State& state);
  void CloseSession() { budget_.RemoveSession(initial_state_.bytes()); }

  // A model that trains has that one state, which cannot be reset. These describe it.
  const Config& config() const { return compiler_->config(); }
  const std::vector<StateSpec>& state_specs() const { return state_specs_; }
  Team* team() const { return compiler_->team(); }
  const StateDict& state_dict() const { return state_dict_; }
  // The names of the weights that have a gradient.
  const std::vector<std::string>& gradients() const { return gradients_; }

  // Calls with the same state take turns.
  absl::Status Run(State& state, absl::Span<const gt_tensor> inputs, absl::Span<gt_tensor> outputs);
  // Changes neither the state nor the inputs. Of a batch that is split, it runs the first piece.
  absl::StatusOr<Profile> Measure(absl::Span<const gt_tensor> inputs, int32_t repeats,
                                  bool trace_helpers = false);

 private:
  explicit Model(std::unique_ptr<Compiler> compiler)
      : compiler_(std::move(compiler)),
        workshop_(*compiler_),
        budget_(config().memory_budget, *this, *callers_) {}

  uint64_t PlansCompiled() const override { return workshop_.plans_compiled; }
  Held Count() const override;
  bool DropPlan() override { return exact_->DropPlan() || (gearbox_ && gearbox_->DropPlan()); }

  static absl::StatusOr<std::unique_ptr<Model>> LoadHere(const std::string& path,
                                                         const Options& options);
  // `everyone` is null for a model on one rank.
  absl::Status Initialize(Program program, Team* everyone);
  absl::Status SetUpTraining(const PreparedModel& prepared);
  absl::Status CompileExample();
  absl::Status RunHere(State& state, absl::Span<const gt_tensor> inputs,
                       absl::Span<gt_tensor> outputs);
  absl::Status MeasureHere(absl::Span<const gt_tensor> inputs, int32_t repeats, bool trace_helpers,
                           Profile& profile);
  absl::StatusOr<Gearbox::Call> Prepare(absl::Span<const gt_tensor> inputs, bool count);
  // Lends out an idle caller's memory, and takes the caller's turn if there is state.
  absl::Status WithCaller(State& state, const Gearbox::Call& call,
                          absl::Span<const gt_tensor> inputs,
                          absl::FunctionRef<absl::Status(Caller&)> work);
  // Does the work with the other ranks, if there are any, and lets it be cancelled.
  absl::Status DoCall(absl::FunctionRef<absl::Status()> work);

  // First, because its devices must outlive every step and packed weight.
  const std::unique_ptr<Compiler> compiler_;
  Signature signature_;
  Outline outline_;

  PlanWorkshop workshop_;
  std::unique_ptr<PlanSet> exact_;
  std::unique_ptr<Gearbox> gearbox_;  // Null without gears.
  std::atomic<bool> last_was_geared_ = true;

  InitialState initial_state_;
  State state_;
  std::vector<StateSpec> state_specs_;
  StateDict state_dict_;
  std::vector<std::string> gradients_;

  const std::shared_ptr<Callers> callers_ = std::make_shared<Callers>();
  Budget budget_;
  const uint32_t loaded_in_ = ForkGeneration();
  std::atomic<uint64_t> calls_ = 0;
};

}  // namespace geartrain

#endif  // CORE_MODEL_MODEL_H_
