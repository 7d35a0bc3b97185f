// What all the programs of a package have in common, and a lone model has to itself: the compiler
// and its device, the state, the callers' memory, and the budget for it all.
#ifndef API_MODEL_COMMONS_H_
#define API_MODEL_COMMONS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "api/compile/compiler.h"
#include "api/compile/plan_set.h"
#include "api/model/budget.h"
#include "api/model/callers.h"
#include "api/model/dispatcher.h"
#include "api/model/state.h"

namespace geartrain {

// Thread-safe once loading has ended.
struct Commons : PlanKeeper {
  explicit Commons(std::unique_ptr<Compiler> given)
      : compiler(std::move(given)),
        shared(*compiler),
        budget(compiler->config().Int("memory_budget"), *this, *callers) {}

  uint64_t PlansCompiled() const override { return shared.plans_compiled; }
  Held Count() const override;
  bool DropPlan() override;

  // Ends loading, once every program has its first plan.
  absl::Status CreateOwnState();

  // First, because its devices must outlive every step and packed weight.
  const std::unique_ptr<Compiler> compiler;
  SharedCompiler shared;
  std::vector<Dispatcher*> dispatchers;  // One for each program, whose model owns it.

  InitialState initial_state;
  State state;  // Of the callers that bring none of their own.

  const std::shared_ptr<Callers> callers = std::make_shared<Callers>();
  Budget budget;
};

// A user's own state, which counts toward the budget for as long as it lives.
class SessionState {
 public:
  // Starts as `original` is once a call in flight has ended, or else as the file holds it. It fails
  // unless a call that needs `least` bytes would still fit.
  static absl::StatusOr<std::shared_ptr<SessionState>> Open(std::shared_ptr<Commons> commons,
                                                            State* original, size_t least);
  explicit SessionState(std::shared_ptr<Commons> commons) : commons_(std::move(commons)) {}
  SessionState(const SessionState&) = delete;
  SessionState& operator=(const SessionState&) = delete;
  ~SessionState() { commons_->budget.RemoveSession(counted_bytes_); }

  State& state() { return state_; }

 private:
  const std::shared_ptr<Commons> commons_;
  size_t counted_bytes_ = 0;
  State state_;
};

}  // namespace geartrain

#endif  // API_MODEL_COMMONS_H_
