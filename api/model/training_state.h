// What is in the one state of a model that trains: its weights, and what the passes keep beside
// them.
#ifndef API_MODEL_TRAINING_STATE_H_
#define API_MODEL_TRAINING_STATE_H_

#include <atomic>
#include <cstddef>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "api/compile/compiler.h"
#include "api/compile/state_dict.h"
#include "api/gears/prepared_model.h"
#include "api/model/state.h"
#include "api/ranks/cut.h"

namespace geartrain {

struct StateSpec {
  std::string name;
  Type type;
  Cuts cuts;  // Empty unless this rank holds a piece.

  const Type& whole() const { return cuts.empty() ? type : cuts[0].whole; }
};

struct TrainingState {
  // The state is too large to keep a second time, so this moves the contents of the `state` nodes
  // out of the model's graphs. `state_dict` is of the graph as it was imported.
  static absl::StatusOr<TrainingState> Take(StateDict state_dict, const PreparedModel& model,
                                            const Compiler& compiler, State& state);

  // Of all that is no weight.
  size_t OtherBytes() const;
  absl::Status CheckLoadedWhole() const;

  StateDict state_dict;
  std::vector<StateSpec> specs;                // For each block of the state.
  std::vector<std::string> gradients;          // The names of the weights that have one.
  std::set<std::string, std::less<>> trained;  // Those, and the buffers that a step changes.
  // Whether the last load of a checkpoint failed partway.
  std::unique_ptr<std::atomic<bool>> half_loaded = std::make_unique<std::atomic<bool>>(false);
};

}  // namespace geartrain

#endif  // API_MODEL_TRAINING_STATE_H_
