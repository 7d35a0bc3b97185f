// Lets something outside a plan hold up a call, or fail it, at the two places where that is safe.
#ifndef CORE_RUNTIME_RENDEZVOUS_H_
#define CORE_RUNTIME_RENDEZVOUS_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/base/memory.h"

namespace geartrain {

struct Plan;

class Rendezvous {
 public:
  // Gives an input's bytes on the host.
  using InputReader = absl::FunctionRef<absl::StatusOr<Block>(size_t)>;

  virtual ~Rendezvous() = default;

  virtual absl::Status BeforeFirstStep(const Plan& plan, InputReader input) = 0;
  // Comes after the steps that may fail, with their outcome, and before anything is changed.
  virtual absl::Status BeforeCommit(const Plan& plan, const absl::Status& outcome) = 0;
};

}  // namespace geartrain

#endif  // CORE_RUNTIME_RENDEZVOUS_H_
