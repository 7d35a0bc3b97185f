#include "plugins/quantize/noise.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "geartrain/kit/status_macros.h"
#include "plugins/quantize/rounding.h"

namespace geartrain::quantize {

int64_t InputGroupSize(const Layer& layer) {
  constexpr int64_t kLargest = 128;
  if (layer.format.group_size != Format::kWholeRow)
    return std::gcd(layer.format.group_size, kLargest);
  return std::min((layer.channels + kRunLength - 1) / kRunLength * kRunLength, kLargest);
}

absl::StatusOr<NoiseModel> NoiseModel::Of(const Layer& layer) {
  constexpr int64_t kRowsTried = 48;
  const int64_t stride = std::max<int64_t>(layer.rows / kRowsTried, 1);
  const int64_t depth = layer.depth();
  NoiseModel model(layer);
  std::vector<float> sums(depth);
  GT_RETURN_IF_ERROR(layer.VisitRows([&](int64_t first, const std::vector<float>& piece) {
    for (int64_t i = 0; i < std::ssize(piece) / depth; ++i) {
      const float* row = &piece[i * depth];
      for (int64_t k = 0; k < depth; ++k) sums[k] += row[k] * row[k];
      if ((first + i) % stride == 0)
        model.some_rows_.insert(model.some_rows_.end(), row, row + depth);
    }
    return absl::OkStatus();
  }));
  for (int64_t k = 0; k < depth; ++k) model.energy_[k / layer.taps] += sums[k];
  return model;
}

Noise NoiseModel::With(const std::vector<float>& factors) const {
  return {OfWeights(factors), layer_->format.x_bits == 8 ? OfInputs(factors) : 0};
}

// The rows that are tried give the error's ratio to the results, which all rows give the size of.
double NoiseModel::OfWeights(const std::vector<float>& factors) const {
  std::vector<float> squares = layer_->activity.mean_square;
  double whole = 0;
  std::vector<float> spread;
  for (int64_t k = 0; k < layer_->channels; ++k) {
    whole += double{energy_[k]} * squares[k];
    squares[k] /= factors[k] * factors[k];
    spread.insert(spread.end(), layer_->taps, factors[k]);
  }
  RowRounder rounder(*layer_, squares);
  std::vector<float> row(spread.size());
  std::vector<double> kept(row.size());
  std::vector<double> lost(row.size());
  for (size_t first = 0; first < some_rows_.size(); first += row.size()) {
    for (size_t k = 0; k < row.size(); ++k) row[k] = some_rows_[first + k] * spread[k];
    rounder.Round(row.data());
    const std::vector<float>& errors = rounder.Lost();
    for (size_t k = 0; k < row.size(); ++k) {
      kept[k] += row[k] * row[k];
      lost[k] += errors[k] * errors[k];
    }
  }
  double signal = 0;
  double noise = 0;
  for (size_t k = 0; k < row.size(); ++k) {
    signal += kept[k] * squares[k / layer_->taps];
    noise += lost[k] * squares[k / layer_->taps];
  }
  return signal > 0 ? noise / signal * whole : 0;
}

double NoiseModel::OfInputs(const std::vector<float>& factors) const {
  const int64_t channels = layer_->channels;
  const int64_t size = InputGroupSize(*layer_);
  const std::vector<float>& examples = layer_->activity.examples;
  const int64_t count = std::ssize(examples) / channels;
  std::vector<float> x((channels + size - 1) / size * size);
  std::vector<float> lost(x.size());
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t k = 0; k < channels; ++k) x[k] = examples[row * channels + k] / factors[k];
    for (int64_t first = 0; first < channels; first += size) {
      float largest = 0;
      for (const float* run = &x[first]; run != &x[first] + size; run += kRunLength)
        largest = std::max(largest, std::inner_product(run, run + kRunLength, run, 0.0F));
      // An error is spread evenly over a step, but is never more than the number itself.
      const float usual = largest / (12 * kStepsInNorm * kStepsInNorm);
      for (int64_t k = first; k < first + size; ++k) lost[k] += std::min(usual, x[k] * x[k]);
    }
  }
  double noise = 0;
  for (int64_t k = 0; k < channels; ++k)
    noise += double{lost[k]} * energy_[k] * factors[k] * factors[k];
  return noise / static_cast<double>(count);
}

}  // namespace geartrain::quantize
