// A loaded model: its weights, state and plans, shared by any number of calling threads.
//
// State is the buffers that last from call to call, such as a cache; a session is a user with a
// state of its own. A call asks the dispatcher for its plans, borrows the memory of a caller, and
// runs them. Loading (load.cc) chooses the dispatcher, and what surrounds each call where ranks
// share it. The programs of a package are models with the same Commons.
#ifndef API_MODEL_MODEL_H_
#define API_MODEL_MODEL_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "api/compile/compiler.h"
#include "api/compile/plan_set.h"
#include "api/compile/signature.h"
#include "api/model/budget.h"
#include "api/model/callers.h"
#include "api/model/commons.h"
#include "api/model/dispatcher.h"
#include "api/model/lender.h"
#include "api/model/merger.h"
#include "api/model/state.h"
#include "api/model/training_state.h"
#include "core/base/cancel.h"
#include "core/base/trace.h"

namespace geartrain {

struct ModelStats {
  std::string device;
  int32_t threads = 0;
  uint64_t plans_compiled = 0;
  uint64_t plans_bound = 0;  // Those of them for which no pass ran.
  uint64_t calls = 0;
  uint64_t calls_together = 0;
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
  std::vector<SkippedWork> skipped;  // For each step, in the first run.
  std::vector<TraceSpan> helpers;    // Only if they were asked for.
};

class Model {
 public:
  static absl::StatusOr<std::unique_ptr<Model>> Load(const std::string& path,
                                                     const Options& options,
                                                     std::shared_ptr<Lender> lender = nullptr);
  // The compiler's device is open.
  static absl::StatusOr<std::unique_ptr<Model>> Create(std::unique_ptr<Compiler> compiler,
                                                       Program program);
  // Callers go before plans: after a failed wait, a caller's queue may still hold their kernels.
  ~Model() { commons_->callers->ShrinkTo(0); }

  const Signature& signature() const { return signature_; }
  const Device& device() const { return commons_->compiler->target().device(); }
  const Outline& outline() const { return outline_; }
  // Those that are kept. The first was used last.
  std::vector<PlanCache::Entry> Plans() const { return dispatcher_->Plans(); }
  ModelStats Stats() const;

  // The state of the callers that bring none of their own.
  State& state() { return commons_->state; }
  // Starts as `original` is once a call in flight has ended, or else as the file holds it.
  absl::StatusOr<std::shared_ptr<SessionState>> OpenSession(State* original);
  absl::Status Reset(State& state) const { return commons_->initial_state.Reset(state); }
  // What a call needs of a state. That is nothing for a package's program that has none itself.
  State& UsedPartOf(State& state) { return has_state_ ? state : no_state_; }

  const Options& options() const { return commons_->compiler->options(); }
  const Config& config() const { return commons_->compiler->config(); }
  Team* team() const { return commons_->compiler->team(); }
  // Null unless the model trains. Then it has that one state, which cannot be reset.
  const TrainingState* training() const { return training_ ? &*training_ : nullptr; }

  // Calls with the same state take turns.
  absl::Status Run(State& state, absl::Span<const gt_tensor> inputs, absl::Span<gt_tensor> outputs);
  // How a call gets its state and memory, and who runs its steps.
  struct Entry {
    Company* company = nullptr;
    bool may_wait = true;
    bool put_off = false;  // Set where it would have had to wait. Nothing is done then.
    bool counted = false;  // In the statistics, by an earlier try.
  };
  // As Run, for work that is already Cancellable and has no ranks to meet.
  absl::Status RunAs(Entry& entry, State& state, absl::Span<const gt_tensor> inputs,
                     absl::Span<gt_tensor> outputs);
  Merger& merger() { return merger_; }
  // A fork goes ahead while a call waits, and would find a state that is marked as torn.
  bool may_wait_for_company() const { return !updates_in_place_ && !borrows(); }
  bool borrows() const { return lender_ != nullptr; }
  // Whether a call could take these sizes. It makes their plan.
  absl::Status CheckInputs(absl::Span<const gt_tensor> inputs);
  // Changes neither the state nor the inputs. Of a batch that is split, it runs the first piece.
  absl::StatusOr<Profile> Measure(absl::Span<const gt_tensor> inputs, int32_t repeats,
                                  bool trace_helpers = false);

 private:
  friend class Package;

  explicit Model(std::shared_ptr<Commons> commons)
      : commons_(std::move(commons)), updates_in_place_(config().Flag("update_state_in_place")) {}

  // `everyone` is null for a model on one rank.
  absl::Status Initialize(Program program, Team* everyone);
  absl::Status Compile(PreparedModel prepared);
  absl::Status MeasureHere(absl::Span<const gt_tensor> inputs, int32_t repeats, bool trace_helpers,
                           Profile& profile);
  // Gives all outputs of the plan.
  absl::Status RunPadded(Entry& entry, State& state, absl::Span<const gt_tensor> inputs,
                         absl::Span<gt_tensor> outputs);
  // Lends out an idle caller's memory, and takes the caller's turn if there is state.
  using Work = absl::FunctionRef<absl::Status(Caller&, absl::Span<const Block> state)>;
  absl::Status WithCaller(Entry& entry, State& state, const Dispatcher::Call& call,
                          absl::Span<const gt_tensor> inputs, Work work);

  const std::shared_ptr<Commons> commons_;
  std::shared_ptr<Lender> lender_;
  Signature signature_;
  Outline outline_;

  std::unique_ptr<Dispatcher> dispatcher_;
  // Does the work of a call.
  std::function<absl::Status(absl::FunctionRef<absl::Status()>)> around_call_ = Cancellable;
  const bool updates_in_place_;

  bool has_state_ = false;
  State no_state_;
  std::optional<TrainingState> training_;

  Merger merger_;
  std::atomic<uint64_t> calls_ = 0;
};

}  // namespace geartrain

#endif  // API_MODEL_MODEL_H_
