// The buffers that last from one call of a model to the next.
#ifndef CORE_MODEL_STATE_H_
#define CORE_MODEL_STATE_H_

#include <cstddef>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "core/base/memory.h"
#include "core/base/turn.h"
#include "core/ir/graph.h"
#include "core/ranks/cut.h"

namespace geartrain {

// One user's buffers, in the order of the graph's `state` nodes.
struct State {
  Turn mutex;  // Held for the length of a call or a reset.
  std::vector<Block> blocks;
  // Whether a call that updates it in place was cut short, by its canceller or by a fork.
  bool torn = false;
};

// What every State of a model starts as. Immutable.
class InitialState {
 public:
  // `device` is null for the host, here and below.
  static absl::StatusOr<InitialState> Of(const Graph& graph, DeviceMemory* device);

  const std::vector<size_t>& sizes() const { return sizes_; }
  size_t bytes() const;
  // Null for a buffer of zeros, as a cache usually is, which is not worth keeping.
  const std::vector<Block>& contents() const { return contents_; }

  // Gives a new state its buffers.
  absl::Status Create(State& state) const;
  // Waits for the call that is using the state.
  absl::Status Reset(State& state) const;

 private:
  DeviceMemory* device_ = nullptr;
  std::vector<size_t> sizes_;
  std::vector<Block> contents_;
};

struct StateSpec {
  std::string name;
  Type type;
  Cuts cuts;  // Empty unless this rank holds a piece.

  const Type& whole() const { return cuts.empty() ? type : cuts[0].whole; }
};

// For the one state of a trainer, which is too large to keep a second time. Moves the contents of
// the `state` nodes into it, out of a graph and its copies.
absl::StatusOr<std::vector<StateSpec>> TakeState(absl::Span<Graph* const> graphs,
                                                 DeviceMemory* device, State& state);
// Gives the specs their cuts. A state named `kind/NAME` that has the shape of NAME is cut likewise.
absl::Status FindCuts(const Graph& graph, int32_t rank, int32_t rank_count,
                      std::vector<StateSpec>& specs);

// Gives a new state a copy of another's buffers.
absl::Status CopyState(const State& from, State& to);

}  // namespace geartrain

#endif  // CORE_MODEL_STATE_H_
