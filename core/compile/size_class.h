// The calls that one run of the passes serves.
#ifndef CORE_COMPILE_SIZE_CLASS_H_
#define CORE_COMPILE_SIZE_CLASS_H_

#include <vector>

#include "absl/status/status.h"
#include "core/compile/pipeline.h"

namespace geartrain {

struct SizeClass {
  // The symbols that are 0 or 1. Those decide which tensors are empty and which views are free.
  static Bindings FixedPart(const Bindings& call);

  // Whether a call belongs to the class.
  bool Has(const Bindings& call) const;

  Bindings fixed;
  // Values for all symbols, which steer the choices that affect only speed.
  Bindings typical;
  // What passes have asked that can only be 0 or 1, and the answers.
  Bindings conditions;
};

// As RunPasses, for passes that take symbolic sizes. They learn how `call` decides the conditions
// that they ask about, and those join the class.
absl::Status RunPassesForClass(const std::vector<Pass>& passes, Graph& graph, Target& target,
                               const Bindings& call, SizeClass& sizes,
                               const PassObserver& observer);

}  // namespace geartrain

#endif  // CORE_COMPILE_SIZE_CLASS_H_
