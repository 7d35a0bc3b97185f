// Measures what a configuration that rounds, as `quantize` does, costs in one call.
#ifndef API_VERIFY_ACCURACY_H_
#define API_VERIFY_ACCURACY_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "api/compile/compiler.h"
#include "geartrain/geartrain.h"

namespace geartrain {

struct Accuracy {
  struct Result {
    Type type;
    double error = 0;  // As Distance in array.h gives it.
    std::string label;
  };
  struct Layer {
    const Source* source = nullptr;
    double share = 0;  // Of the squared error.
  };

  // Those that rounded something.
  std::vector<std::string> passes;
  std::vector<Result> results;
  // The few worst, in order.
  std::vector<Layer> layers;
  std::shared_ptr<SourceTable> sources;
};

// Whether the pass is there to trade exactness for speed or size.
bool RoundsOnPurpose(const Catalog& catalog, const Pass& pass);
Pipeline WithoutRounding(const Catalog& catalog, Pipeline pipeline);

// Compares the model with itself without those passes, both on the chosen device.
absl::StatusOr<Accuracy> MeasureAccuracy(const std::string& path, const Options& options,
                                         absl::Span<const gt_tensor> inputs);

}  // namespace geartrain

#endif  // API_VERIFY_ACCURACY_H_
