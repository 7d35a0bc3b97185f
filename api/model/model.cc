#include "api/model/model.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

size_t LeastBytesOf(const Plan& plan) { return plan.arena_bytes + plan.results_bytes; }

// Marks the state as torn for as long as the steps may have written only part of it.
absl::Status UpdateInPlace(State& state, absl::FunctionRef<absl::Status()> run) {
  if (state.torn) {
    return absl::FailedPreconditionError(
        "the state is half updated, since update_state_in_place is set and a call was cancelled or "
        "the process forked during one; reset it");
  }
  NoteWorkIsInPlace();
  state.torn = true;
  const absl::Cleanup settle = [&] { state.torn = WasCancelled(); };
  return run();
}

}  // namespace

absl::StatusOr<std::shared_ptr<SessionState>> Model::OpenSession(State* original) {
  return SessionState::Open(commons_, original, LeastBytesOf(*Plans()[0]));
}

absl::Status Model::WithCaller(Entry& entry, State& state, const Dispatcher::Call& call,
                               absl::Span<const gt_tensor> inputs, Work work) {
  std::unique_lock<Turn> turn;
  if (!state.blocks.empty()) {
    if (entry.may_wait) GT_RETURN_IF_ERROR(state.mutex.Take());
    entry.put_off = !entry.may_wait && !state.mutex.try_lock();
    if (entry.put_off) return absl::OkStatus();
    turn = std::unique_lock(state.mutex, std::adopt_lock);
    state.Mend();
  }
  Callers::Loan loan(*commons_->callers);
  Budget& budget = commons_->budget;
  const Plan& plan = *call.plans[0];
  if (budget.limit() == 0) {
    loan.TryTake({plan.arena_bytes, plan.results_bytes});
  } else if (entry.may_wait) {
    GT_RETURN_IF_ERROR(budget.Admit(loan, dispatcher_->NeedOf(call, inputs), LeastBytesOf(plan)));
  } else {
    entry.put_off = !budget.TryAdmit(loan, dispatcher_->NeedOf(call, inputs));
    if (entry.put_off) return absl::OkStatus();
  }
  Caller& caller = *loan;
  caller.executor.set_company(entry.company);
  CallMeetings* meetings = commons_->compiler->meetings();
  if (meetings != nullptr) meetings->history() = state.history;
  if (!turn) return work(caller, state.blocks);
  state.writer = &caller.executor;
  const absl::Cleanup done = [&] { state.writer = nullptr; };
  if (!borrows()) {
    GT_RETURN_IF_ERROR(work(caller, state.blocks));
    if (meetings != nullptr) state.history = meetings->history();
    return absl::OkStatus();
  }
  std::vector<Block> blocks = state.blocks;
  return lender_->Lend(blocks, [&] { return work(caller, blocks); });
}

absl::Status Model::CheckInputs(absl::Span<const gt_tensor> inputs) {
  GT_RETURN_IF_ERROR(signature_.CheckTypes(inputs));
  return Cancellable([&] { return dispatcher_->Prepare(inputs, /*count=*/false).status(); });
}

absl::Status Model::Run(State& state, absl::Span<const gt_tensor> inputs,
                        absl::Span<gt_tensor> outputs) {
  Entry entry = {may_wait_for_company() ? &merger_ : nullptr};
  return around_call_([&] { return RunAs(entry, state, inputs, outputs); });
}

absl::Status Model::RunAs(Entry& entry, State& state, absl::Span<const gt_tensor> inputs,
                          absl::Span<gt_tensor> outputs) {
  GT_REQUIRE(outputs.size() == signature_.result_count(), "the model has ",
             signature_.result_count(), " outputs, but there is room for ", outputs.size());
  GT_RETURN_IF_ERROR(signature_.CheckTypes(inputs));
  if (signature_.result_sizes().count() == 0) return RunPadded(entry, state, inputs, outputs);
  std::vector<gt_tensor> padded(signature_.outputs().size());
  const absl::Cleanup free_padded = [&] { std::ranges::for_each(padded, FreeResult); };
  GT_RETURN_IF_ERROR(RunPadded(entry, state, inputs, absl::MakeSpan(padded)));
  return entry.put_off ? absl::OkStatus() : signature_.result_sizes().Trim(padded, outputs);
}

absl::Status Model::RunPadded(Entry& entry, State& state, absl::Span<const gt_tensor> inputs,
                              absl::Span<gt_tensor> outputs) {
  GT_ASSIGN_OR_RETURN(Dispatcher::Call call,
                      dispatcher_->Prepare(inputs, /*count=*/!entry.counted));
  if (!std::exchange(entry.counted, true)) calls_.fetch_add(1, std::memory_order_relaxed);
  while (true) {
    absl::Status status =
        WithCaller(entry, state, call, inputs, [&](Caller& caller, absl::Span<const Block> blocks) {
          const auto run = [&] { return dispatcher_->Run(call, caller, inputs, blocks, outputs); };
          const bool may_tear =
              updates_in_place_ && (call.plans[0]->steps_write_state || state.torn);
          return may_tear ? UpdateInPlace(state, run) : run();
        });
    if (status.ok()) return status;
    GT_ASSIGN_OR_RETURN(call, dispatcher_->PrepareAgain(call, std::move(status), inputs));
    entry.company = nullptr;  // The others have gone on.
  }
}

absl::StatusOr<Profile> Model::Measure(absl::Span<const gt_tensor> inputs, int32_t repeats,
                                       bool trace_helpers) {
  Profile profile;
  GT_RETURN_IF_ERROR(
      around_call_([&] { return MeasureHere(inputs, repeats, trace_helpers, profile); }));
  return profile;
}

absl::Status Model::MeasureHere(absl::Span<const gt_tensor> inputs, int32_t repeats,
                                bool trace_helpers, Profile& profile) {
  GT_REQUIRE(repeats > 0, "the number of repeats must be positive");
  GT_RETURN_IF_ERROR(signature_.CheckTypes(inputs));
  GT_ASSIGN_OR_RETURN(const Dispatcher::Call call, dispatcher_->Prepare(inputs, /*count=*/false));
  profile.plan = call.plans[0];
  profile.skipped.resize(profile.plan->steps.size());
  Entry entry;
  State& own = UsedPartOf(state());
  return WithCaller(
      entry, own, call, inputs,
      [&](Caller& caller, absl::Span<const Block> blocks) -> absl::Status {
        GT_ASSIGN_OR_RETURN(inputs, dispatcher_->FirstInputs(call, caller, inputs));
        State copy;
        const bool copied = profile.plan->steps_write_state;
        GT_REQUIRE(!copied || !borrows(),
                   "an evaluator that has state of its own cannot be profiled");
        if (copied) GT_RETURN_IF_ERROR(commons_->initial_state.Copy(own, copy));
        std::optional<TraceRecording> recording;
        if (trace_helpers) recording.emplace();
        for (int32_t repeat = 0; repeat < repeats; ++repeat) {
          GT_RETURN_IF_ERROR(Poll());
          GT_RETURN_IF_ERROR(caller.executor.Profile(
              *profile.plan, inputs, copied ? copy.blocks : blocks, profile.runs.emplace_back(),
              repeat == 0 ? profile.skipped.data() : nullptr));
        }
        if (recording) profile.helpers = recording->Take();
        return absl::OkStatus();
      });
}

ModelStats Model::Stats() const {
  const std::vector<PlanCache::Entry> plans = Plans();
  ModelStats stats = {.device = device().name(),
                      .threads = commons_->compiler->options().threads,
                      .plans_compiled = commons_->shared.plans_compiled,
                      .plans_bound = commons_->shared.plans_bound,
                      .calls = calls_,
                      .calls_together = merger_.calls_together(),
                      .plans_cached = plans.size(),
                      .arena_bytes = plans[0]->arena_bytes,
                      .lower_bound_bytes = plans[0]->lower_bound_bytes};
  for (const auto& [op, bytes] : plans[0]->bytes_sent) stats.bytes_sent += bytes;
  stats.gears = dispatcher_->Stats();
  const PlanKeeper::Held held = commons_->Count();
  stats.weights_bytes = held.weights_bytes;
  stats.plans_bytes = held.plans_bytes;
  stats.callers_bytes = commons_->callers->bytes();
  stats.sessions_bytes = commons_->budget.sessions_bytes();
  if (training_) {
    stats.training_state_bytes = training_->OtherBytes();
    stats.weights_bytes -= training_->OtherBytes();
  }
  return stats;
}

}  // namespace geartrain
