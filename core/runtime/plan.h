// A plan is a model compiled for one set of input shapes: a flat list of steps, each of which calls
// one kernel. The values between steps lie in one block of memory, the arena, at offsets that were
// chosen ahead. A call first runs the steps that may fail, and only then commits: it writes the new
// state and the changed inputs. An executor (executor.h) holds the memory of one call, and a frame
// (frame.h) runs the steps on it.
#ifndef CORE_RUNTIME_PLAN_H_
#define CORE_RUNTIME_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/base/memory.h"
#include "core/ir/source.h"
#include "core/ir/type.h"
#include "core/plugin/device.h"
#include "core/runtime/rendezvous.h"

namespace geartrain {

// Each call has a table of base addresses: the arena, then the inputs, outputs and states.
inline constexpr int32_t kArenaBase = 0;
inline constexpr int32_t kNoBase = -1;
inline constexpr int32_t kNoTensor = -1;

// Where a value is: at an offset from a base, or else at a constant address, which may be null.
struct Location {
  int32_t base = kNoBase;
  int32_t tensor = kNoTensor;  // In Plan::tensors.
  size_t offset = 0;
  std::byte* address = nullptr;
};

struct Step {
  Kernel kernel;
  // The step's share of Plan::locations: its operands, its results, then its workspace.
  uint32_t operand_count = 0;
  uint32_t result_count = 0;
  // Whether the call may be cancelled in this step or just after it.
  bool polls = false;
  // Whether it writes a state in place. It is then in Plan::undoable.
  bool saves = false;
};

// A step that writes a state in place, and saves in the arena what it overwrites.
struct UndoableStep {
  size_t step = 0;
  Location record;
  Location state;
};

// What reports and errors say about a step. It is kept apart from what running needs.
struct StepInfo {
  const char* op = "";
  const Device* device = nullptr;
  bool fallback = false;
  const Source* source = nullptr;
  Type result;
  size_t bytes = 0;  // Read and written.
  // Whether it starts or ends a collective. One that starts names the step that ends it.
  bool communicates = false;
  size_t end = 0;
  // Whether the host waits for the accelerator in this step.
  bool waits = false;
};

// A value or workspace that a call needs room for: in the arena, or as one of its results.
struct PlanTensor {
  enum Kind : uint8_t { kValue, kWorkspace, kResult };

  Kind kind = kValue;
  Type type;
  const Source* source = nullptr;
  size_t footprint = 0;
  size_t offset = 0;
  // The steps at which it is live, both included. The one after the last step makes the copies.
  size_t first = 0;
  size_t last = 0;
  // The tensor that it overwrites in place, and the one that overwrites it.
  int32_t predecessor = kNoTensor;
  int32_t successor = kNoTensor;
};

// Memory that stays between calls.
struct PlanWeight {
  std::string name;
  const Source* user = nullptr;
  size_t footprint = 0;
  bool is_state = false;
};

struct Copy {
  Location from;
  Location to;
  size_t bytes = 0;
};

struct PlanInput {
  Type type;
  std::string name;
  bool mutated = false;
  Location new_value;
};

// Immutable once built, and shared by every caller.
struct Plan {
  const Device* device = nullptr;
  // Where every address of the plan is. Null on the host.
  Accelerator* accelerator = nullptr;
  bool results_on_host = false;  // Even if the inputs are on the device.
  // Lets those who keep something for the plan see when it is gone.
  std::shared_ptr<void> life = std::make_shared<bool>();

  // Declared ahead of the steps, which may point into them.
  std::vector<Block> weights;
  std::shared_ptr<SourceTable> sources;

  std::vector<PlanInput> inputs;
  std::vector<Type> outputs;
  size_t state_count = 0;

  std::vector<Step> steps;
  std::vector<StepInfo> step_infos;
  std::vector<Location> locations;
  size_t max_step_locations = 0;
  // After the steps: outputs that no step wrote, and old values that an update would overwrite.
  std::vector<Copy> result_copies;
  // Last of all, together with the mutated inputs.
  std::vector<Copy> state_updates;
  // Whether steps make some of the updates themselves, besides those that can be undone.
  bool steps_write_state = false;
  std::vector<UndoableStep> undoable;  // In their order.
  // Whether some steps can read their weights together with those of other calls, and whether that
  // is worth waiting for a call in flight.
  bool shares_weights = false;
  bool gains_from_company = false;

  // The steps from this one on cannot fail, and are part of the commit.
  size_t first_final_step = 0;
  Rendezvous* rendezvous = nullptr;
  std::map<std::string, uint64_t> bytes_sent;  // By op.

  size_t arena_bytes = 0;
  size_t lower_bound_bytes = 0;
  size_t results_bytes = 0;
  size_t own_bytes = 0;  // Of its lists and its kernels' tables, which is partly an estimate.
  std::vector<PlanTensor> tensors;
  std::vector<PlanWeight> weight_infos;  // Only in a plan whose weights were counted.
  // For each step, the tensors to overwrite after it. Empty unless memory is poisoned.
  std::vector<std::vector<int32_t>> poisoned;

  // A step's time, roughly, as the bytes that could be moved in it.
  double CostOf(size_t step) const {
    constexpr double kLeastBytes = 8 << 10;
    constexpr double kFlopsPerByte = 8;
    return kLeastBytes + static_cast<double>(step_infos[step].bytes) +
           steps[step].kernel.flops() / kFlopsPerByte;
  }

  static int32_t InputBase(size_t index) { return static_cast<int32_t>(1 + index); }
  int32_t OutputBase(size_t index) const { return InputBase(inputs.size() + index); }
  int32_t StateBase(size_t index) const { return OutputBase(outputs.size() + index); }
  size_t base_count() const { return StateBase(state_count); }
};

}  // namespace geartrain

#endif  // CORE_RUNTIME_PLAN_H_
