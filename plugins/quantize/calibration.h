// What the samples are used for, in this order. Each is a file of its own.
#ifndef PLUGINS_QUANTIZE_CALIBRATION_H_
#define PLUGINS_QUANTIZE_CALIBRATION_H_

#include <vector>

#include "absl/status/status.h"
#include "geartrain/sdk/context.h"
#include "plugins/quantize/layer.h"
#include "plugins/quantize/samples.h"

namespace geartrain::quantize {

// Runs the model on all samples, and fills in the activity of each layer that multiplies.
absl::Status Observe(sdk::Graph graph, sdk::Context context, const Samples& samples,
                     std::vector<Layer>& layers);

// Moves outliers from the layers' inputs into their weights. The graph stays one of floats, and
// its results stay the same.
absl::Status Smooth(sdk::Graph graph, sdk::Context context, std::vector<Layer>& layers);

// Measures what the rounding of the layers does to the results, and gives a wider format to the few
// whose harm far exceeds their cost. `may_regroup` lets it give them more scales.
absl::Status WidenSensitive(sdk::Graph graph, sdk::Context context, const Samples& samples,
                            bool may_regroup, std::vector<Layer>& layers);

}  // namespace geartrain::quantize

#endif  // PLUGINS_QUANTIZE_CALIBRATION_H_
