// The way from a call's inputs to the plans that compute it.
#ifndef API_MODEL_DISPATCHER_H_
#define API_MODEL_DISPATCHER_H_

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "api/compile/plan_set.h"
#include "api/compile/signature.h"
#include "api/gears/gearbox.h"
#include "api/model/callers.h"

namespace geartrain {

// Thread-safe. The inputs have the model's types.
class Dispatcher {
 public:
  using Inputs = absl::Span<const gt_tensor>;
  struct Call : Gearbox::Call {
    Dispatcher* inner = nullptr;  // Where one dispatcher hands calls on to others.
  };

  virtual ~Dispatcher() = default;

  virtual absl::Status CompileAtLoad() = 0;
  // Finds or compiles the plans. For sizes that it has seen, it allocates nothing. `count` says
  // whether the call goes into the statistics.
  virtual absl::StatusOr<Call> Prepare(Inputs inputs, bool count) = 0;
  // For a call that has failed: other plans, if those may succeed, or else the error to give.
  virtual absl::StatusOr<Call> PrepareAgain(const Call& /*failed*/, absl::Status error,
                                            Inputs /*inputs*/) {
    return error;
  }
  virtual CallNeed NeedOf(const Call& call, Inputs inputs) const = 0;
  virtual absl::Status Run(const Call& call, Caller& caller, Inputs inputs,
                           absl::Span<const Block> states, absl::Span<gt_tensor> outputs) = 0;
  // What the call's first plan takes.
  virtual absl::StatusOr<Inputs> FirstInputs(const Call& call, Caller& caller,
                                             Inputs inputs) const = 0;

  // Those that are kept. The first was used last.
  virtual std::vector<PlanCache::Entry> Plans() const = 0;
  virtual bool DropPlan() = 0;
  virtual std::optional<GearStats> Stats() const = 0;
};

// The signature and the compiler must outlive these.

// Runs each call on a plan for its very sizes.
std::unique_ptr<Dispatcher> MakeExactDispatcher(const Signature& signature, GraphRef graph,
                                                SharedCompiler& shared);
// Pads and splits calls to the sizes of its gears.
std::unique_ptr<Dispatcher> MakeGearedDispatcher(const Signature& signature, GraphRef graph,
                                                 Gearing gearing, SharedCompiler& shared);

// Has a dispatcher for each choice of the signature's rooms, and enlarges those that a call finds
// too small.
using DispatcherMaker = std::function<std::unique_ptr<Dispatcher>(const Signature&)>;
std::unique_ptr<Dispatcher> MakeGrowingDispatcher(const Signature& signature, DispatcherMaker make,
                                                  SharedCompiler& shared);

// The memory of a caller that runs this plan. What is staged is packed, padded, or copied to or
// from a device: either all inputs and results, or only the inputs that have strides.
size_t ScratchBytes(const Plan& plan, Dispatcher::Inputs inputs, bool stages_all);

}  // namespace geartrain

#endif  // API_MODEL_DISPATCHER_H_
