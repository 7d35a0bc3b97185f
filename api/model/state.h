// The buffers that last from one call of a model to the next.
#ifndef API_MODEL_STATE_H_
#define API_MODEL_STATE_H_

#include <cstddef>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/memory.h"
#include "core/base/turn.h"
#include "core/ir/graph.h"

namespace geartrain {

class Executor;

// One user's buffers, in the order of the graph's `state` nodes.
struct State {
  // Once the mutex is taken: undoes a call that was writing when the process forked.
  void Mend();

  Turn mutex;  // Held for the length of a call or a reset.
  std::vector<Block> blocks;
  // Whether a call that updates it in place was cut short, by its canceller or by a fork.
  bool torn = false;
  Executor* writer = nullptr;  // Of the call in flight.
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

// Gives a new state a copy of another's buffers.
absl::Status CopyState(const State& from, State& to);

}  // namespace geartrain

#endif  // API_MODEL_STATE_H_
