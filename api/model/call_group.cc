#include "api/model/call_group.h"

#include <algorithm>
#include <cstddef>
#include <list>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "api/model/merger.h"
#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/runtime/overlap.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

// Calls with larger arenas have much to do for each weight that they read.
constexpr size_t kMostArenaBytes = size_t{256} << 20;
// Looking further for company would make a long list on one session take quadratic time.
constexpr size_t kMostPassedOver = 16 * kMostCallsTogether;

// The calls of one lockstep. Each is made as a lone call is, with its checks, its gears and its
// state's turn. Where it would run its steps, it starts the next call, and the innermost runs the
// steps of all. Each then commits or rolls back as the calls return.
class CallGroup : public Company {
 public:
  // Takes the calls that it makes off the list, and at least the first.
  CallGroup(Model& model, std::list<ListedCall>& pending, size_t most_members)
      : model_(model), pending_(pending), next_(pending.begin()), most_members_(most_members) {
    members_.reserve(most_members);
  }

  void StartCalls() {
    while (next_ != pending_.end() && !has_run_ && members_.size() < most_members_ &&
           arena_bytes_ < kMostArenaBytes && passed_over_ < kMostPassedOver) {
      const auto call = next_++;
      if (!put_off_.contains(call->state) && TryCall(*call)) {
        pending_.erase(call);
      } else if (call->state->blocks.empty()) {
        return;
      } else {
        put_off_.insert(call->state);
        ++passed_over_;
      }
    }
  }

  absl::Status Run(const Frame& frame, Lockstep& lockstep) override {
    Cursor cursor(frame);
    members_.push_back(&cursor);
    const absl::Cleanup close = [this] { has_run_ = true; };
    arena_bytes_ += frame.plan().arena_bytes;
    StartCalls();
    if (!std::exchange(has_run_, true))
      outcome_ = model_.merger().RunAll(members_, lockstep, model_.may_wait_for_company());
    return outcome_.ok() ? cursor.Finish() : outcome_;
  }

 private:
  // With calls under way, waiting for a state or for memory might be waiting for one of them.
  bool TryCall(ListedCall& call) {
    Model::Entry& entry = call.entry;
    entry = {.company = this, .may_wait = members_.empty(), .counted = entry.counted};
    *call.status = Caught([&] {
      GT_RETURN_IF_ERROR(Poll());
      absl::Status status = model_.RunAs(entry, *call.state, call.inputs, call.outputs);
      return status.ok() || !WasCancelled() ? status : Poll();
    });
    return !entry.put_off;
  }

  Model& model_;
  std::list<ListedCall>& pending_;
  std::list<ListedCall>::iterator next_;
  size_t most_members_;
  absl::flat_hash_set<const State*> put_off_;
  size_t passed_over_ = 0;
  std::vector<Cursor*> members_;
  size_t arena_bytes_ = 0;
  bool has_run_ = false;
  absl::Status outcome_ =
      absl::ResourceExhaustedError("out of memory");  // Stays if an exception ends the group.
};

// Whether a call changes an input that another also has. A group's calls all read before any
// writes.
bool ShareChangedInputs(const Signature& signature, absl::Span<const ListedCall> calls) {
  const std::vector<InputSpec>& specs = signature.inputs();
  if (std::ranges::none_of(specs, &InputSpec::mutated)) return false;
  const auto can_be_read = [](const gt_tensor& x) { return CheckTensor(x).ok(); };
  std::vector<gt_tensor> inputs;
  for (const ListedCall& call : calls) {
    // The others will be refused.
    if (call.inputs.size() == specs.size() && std::ranges::all_of(call.inputs, can_be_read))
      inputs.insert(inputs.end(), call.inputs.begin(), call.inputs.end());
  }
  return FindSharedMemory(inputs, [&](size_t i) { return specs[i % specs.size()].mutated; })
      .has_value();
}

}  // namespace

void RunTogether(Model& model, absl::Span<const ListedCall> calls) {
  // Ranks meet once for each call, and a lender serves one at a time.
  if (model.team() != nullptr || model.borrows()) {
    for (const ListedCall& call : calls)
      *call.status = Caught([&] { return model.Run(*call.state, call.inputs, call.outputs); });
    return;
  }
  std::list<ListedCall> pending(calls.begin(), calls.end());
  // Each call has an outcome of its own, since some may have ended before the work is cancelled.
  FreeStatus(Caught([&] {
    return Cancellable([&] {
      const size_t most = ShareChangedInputs(model.signature(), calls) ? 1 : kMostCallsTogether;
      while (!pending.empty()) CallGroup(model, pending, most).StartCalls();
      return absl::OkStatus();
    });
  }));
  for (const ListedCall& call : pending)
    *call.status = NewStatus(GT_RESOURCE_EXHAUSTED, "out of memory");
}

}  // namespace geartrain
