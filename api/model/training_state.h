// What is in the one state of a model that trains: its weights, and what the passes keep beside
// them.
#ifndef API_MODEL_TRAINING_STATE_H_
#define API_MODEL_TRAINING_STATE_H_

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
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

// Of a state that not all stages of a pipeline hold.
struct Holder {
  Group stages;
  int32_t first = 0;  // The stage that gives its values to the others.
  bool is_held_here = false;
};

struct StateSpec {
  std::string name;
  Type type;
  Cuts cuts;  // Empty unless this rank holds a piece.
  std::optional<Holder> holder;

  const Type& whole() const { return cuts.empty() ? type : cuts[0].whole; }
  bool is_held_here() const { return !holder || holder->is_held_here; }
  bool is_whole_everywhere() const { return cuts.empty() && !holder; }
};

// A model's weights before any pass has run.
struct ImportedWeights {
  static absl::StatusOr<ImportedWeights> Of(const Graph& graph);

  StateDict state_dict;
  std::map<std::string, BufferRef> frozen;  // By the names of their nodes.
};

struct TrainingState {
  // The state is too large to keep a second time, so this moves the contents of the `state` nodes
  // out of the model's graphs.
  static absl::StatusOr<TrainingState> Take(ImportedWeights imported, const PreparedModel& model,
                                            const Compiler& compiler, Team* everyone, State& state);

  // Of all that is no weight.
  size_t OtherBytes() const;
  absl::Status CheckLoadedWhole() const;

  StateDict state_dict;  // The weights that are in the state.
  StateDict base;        // Those that no step changes, and the absorbed ones.
  // The frozen weights that a pass has turned into constants, as by quantizing them, with the
  // checksums of what they were.
  std::map<std::string, absl::crc32c_t> absorbed;
  // For each block of the state, and then for what only other stages of a pipeline hold.
  std::vector<StateSpec> specs;
  std::vector<std::string> gradients;          // The names of the weights that have one.
  std::set<std::string, std::less<>> trained;  // Those, and the buffers that a step changes.
  // Whether the last load of a checkpoint failed partway.
  std::unique_ptr<std::atomic<bool>> half_loaded = std::make_unique<std::atomic<bool>>(false);
};

}  // namespace geartrain

#endif  // API_MODEL_TRAINING_STATE_H_
