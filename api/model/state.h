// The buffers that last from one call of a model to the next.
#ifndef API_MODEL_STATE_H_
#define API_MODEL_STATE_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "api/model/paged_memory.h"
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
  // Where the blocks of a large state on the host lie. A reset or a copy may move them.
  std::optional<PagedMemory> pages;
  // Whether a call that updates it in place was cut short, by its canceller or by a fork.
  bool torn = false;
  uint32_t history = 0;        // Among ranks; see CallMeetings.
  Executor* writer = nullptr;  // Of the call in flight.
};

// What every State of a model starts as. Immutable.
class InitialState {
 public:
  // Each graph has all the states, or none. Large contents move out of the graphs, into pages that
  // every State shares. `device` is null for the host. A state that is lent gets an empty block.
  static absl::StatusOr<InitialState> Take(absl::Span<Graph* const> graphs, DeviceMemory* device,
                                           const std::vector<bool>& is_lent = {});

  // Of one State that is full.
  size_t bytes() const;
  // What this keeps itself is in these two. A block is null if it is frozen, or holds zeros.
  const std::vector<Block>& contents() const { return contents_; }
  size_t frozen_bytes() const { return frozen_bytes_; }

  // Gives a new state its buffers.
  absl::Status Create(State& state) const;
  // Waits for the call that is using the state.
  absl::Status Reset(State& state) const;

  // The turn of `from` is held for these.

  // Lets later copies share what has changed, if that is worth it and the process can afford it.
  void Freeze(State& from) const;
  // Gives a new state its buffers, with the contents of another.
  absl::Status Copy(const State& from, State& state) const;

 private:
  void LayOut(const std::vector<bool>& is_zero);
  absl::Status FreezeContents(absl::Span<Node* const> nodes, const std::vector<bool>& is_zero);
  bool is_paged() const { return device_ == nullptr && whole_bytes_ >= kFewestSharedBytes; }
  absl::Status Allocate(State& state) const;
  absl::Status Fill(State& state) const;
  // These change nothing but the addresses of a state that has its blocks, and cannot fail then.
  void PlaceIn(const Block& whole, State& state) const;
  void PlaceIn(PagedMemory pages, State& state) const;

  DeviceMemory* device_ = nullptr;
  std::vector<size_t> sizes_;
  // On the host, the buffers are parts of one block.
  std::vector<size_t> offsets_;
  size_t whole_bytes_ = 0;
  std::vector<Block> contents_;
  std::shared_ptr<const FrozenPages> frozen_;
  size_t frozen_bytes_ = 0;
};

std::vector<Node*> StatesOf(const Graph& graph);

}  // namespace geartrain

#endif  // API_MODEL_STATE_H_
