// Turns a layer's weights into codes and scales; see kit/quantized.h.
#ifndef PLUGINS_QUANTIZE_ROUNDING_H_
#define PLUGINS_QUANTIZE_ROUNDING_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "geartrain/sdk/graph.h"
#include "plugins/quantize/layer.h"

namespace geartrain::quantize {

// Rounds one row at a time to the layer's format.
class RowRounder {
 public:
  // `importance` says how much the squared error of each channel's weights counts. It may be empty.
  RowRounder(const Layer& layer, const std::vector<float>& importance);

  // The weights are finite.
  void Round(const float* row);

  // These describe the last row. The scales are bfloat16.
  void Store(uint8_t* codes, uint16_t* scales) const;
  // Each weight, less what it became.
  const std::vector<float>& Lost();

 private:
  int64_t bits_;
  int64_t channels_;
  int64_t taps_;
  bool is_multiplied_;
  // As kernels read a row: tap by tap, with the channels of each padded to whole chunks.
  int64_t tap_length_;
  int64_t group_length_;
  std::vector<float> arranged_;
  std::vector<float> steps_;
  std::vector<float> importance_;
  std::vector<float> scales_;
  std::vector<float> lost_;
};

struct Rounded {
  sdk::Buffer codes;   // u8[rows, depth * bits / 8]
  sdk::Buffer scales;  // bf16[rows, groups]
  // What each output lacks on average. Empty without calibration.
  std::vector<float> shortfall;
};

// The result is empty where a weight is not finite.
absl::StatusOr<std::optional<Rounded>> Round(const Layer& layer);

}  // namespace geartrain::quantize

#endif  // PLUGINS_QUANTIZE_ROUNDING_H_
