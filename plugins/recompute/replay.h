// Repeats parts of the forward pass where the backward pass needs their values.
#ifndef PLUGINS_RECOMPUTE_REPLAY_H_
#define PLUGINS_RECOMPUTE_REPLAY_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::recompute {

// A graph of fixed shapes in numbers, on which choices can be tried.
struct Steps {
  struct Step {
    sdk::Node node;
    std::vector<size_t> operands;  // The steps that give them.
    double bytes = 0;              // Of the results, if they are in the arena.
    double body_bytes = 0;         // What its bodies need while it runs.
    bool aliases = false;          // Its result is the first operand's memory.
    bool repeatable = false;
    bool backward = false;
  };

  explicit Steps(sdk::Graph graph);

  std::vector<Step> steps;
  // How many steps lead up to the loss. In a pipeline, some of those are backward.
  size_t forward = 0;
  double fixed_bytes = 0;  // Of the weights and the state.
};

// For each step of the forward pass, the segment that repeats it.
using Segments = std::vector<int32_t>;
inline constexpr int32_t kKept = -1;
// A step that is repeated whichever other steps read it.
inline constexpr int32_t kAlone = -2;

// The steps in order, with the repeats. A segment keeps only what other forward steps read of it.
class Replay {
 public:
  Replay(const Steps& steps, const Segments& segments);

  double PeakBytes() const;
  size_t repeats() const { return runs_.size() - steps_.steps.size(); }
  absl::Status ApplyTo(sdk::Graph graph) const;

 private:
  struct Run {
    size_t step;
    bool repeat;
    std::vector<size_t> operands;  // Earlier runs.
  };

  const Steps& steps_;
  std::vector<Run> runs_;
};

}  // namespace geartrain::recompute

#endif  // PLUGINS_RECOMPUTE_REPLAY_H_
