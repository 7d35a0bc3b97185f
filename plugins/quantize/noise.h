// Estimates the error of one layer from its activity. The errors of single numbers are taken to be
// independent, so their squares add up.
#ifndef PLUGINS_QUANTIZE_NOISE_H_
#define PLUGINS_QUANTIZE_NOISE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "plugins/quantize/layer.h"

namespace geartrain::quantize {

// How kernels round inputs to 8 bits at their coarsest, on a processor without a dot product of
// bytes. A group's step is its largest norm over a run of channels, divided by this. Calibration
// assumes so on any device, so that its choices hold wherever the model goes.
inline constexpr float kStepsInNorm = 140;
inline constexpr int64_t kRunLength = 16;
int64_t InputGroupSize(const Layer& layer);

// The expected squared error of a row of results.
struct Noise {
  double total() const { return of_weights + of_inputs; }

  double of_weights = 0;
  double of_inputs = 0;
};

class NoiseModel {
 public:
  // The layer must outlive the model.
  static absl::StatusOr<NoiseModel> Of(const Layer& layer);

  // The sum of the squares of each channel's weights. It is not finite if a weight is not.
  const std::vector<float>& energy() const { return energy_; }
  // If the inputs were divided by a factor for each channel, and the weights multiplied.
  Noise With(const std::vector<float>& factors) const;

 private:
  explicit NoiseModel(const Layer& layer) : layer_(&layer), energy_(layer.channels) {}

  double OfWeights(const std::vector<float>& factors) const;
  double OfInputs(const std::vector<float>& factors) const;

  const Layer* layer_;
  std::vector<float> energy_;
  std::vector<float> some_rows_;
};

}  // namespace geartrain::quantize

#endif  // PLUGINS_QUANTIZE_NOISE_H_
