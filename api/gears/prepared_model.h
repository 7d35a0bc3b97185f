// A model after the stages that run while it loads, with or without gears.
#ifndef API_GEARS_PREPARED_MODEL_H_
#define API_GEARS_PREPARED_MODEL_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "api/compile/compiler.h"
#include "api/compile/signature.h"
#include "api/gears/axes.h"
#include "api/gears/size_checks.h"

namespace geartrain {

struct Gearing {
  GearAxes axes;
  // The model's graph where its sizes are padded; null if none can be. After the model's inputs it
  // takes an int64 for each of `live_sizes`, which is that size without padding.
  GraphRef graph;
  std::vector<Dim> live_sizes;
  // Refers to both graphs, where they have symbols.
  SizeChecks checks;
};

struct PreparedModel {
  Signature signature;
  GraphRef graph;
  std::optional<Gearing> gearing;
};

// The compiler's device is open. The compiler must outlive the result.
absl::StatusOr<PreparedModel> PrepareModel(Compiler& compiler, GraphRef graph);

// Runs the same stages on a graph that is to be stored, and leaves in it what a later PrepareModel
// could no longer find out.
absl::Status PrepareForStorage(Compiler& compiler, Graph& graph);

}  // namespace geartrain

#endif  // API_GEARS_PREPARED_MODEL_H_
