// Finds the layers whose rounding causes most of a model's error, in far fewer runs than there are
// layers. It measures ranges of them first, and then each layer of the worst ranges.
#ifndef GEARTRAIN_KIT_CULPRITS_H_
#define GEARTRAIN_KIT_CULPRITS_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain {

struct LayerRange {
  size_t first = 0;
  size_t end = 0;
};

struct Culprits {
  // The sum of the squared errors of all ranges.
  double total = 0;
  // The layers that were measured alone, the worst first, each with its share of that.
  std::vector<std::pair<size_t, double>> shares;
};

struct CulpritSearch {
  size_t most_ranges = 0;  // To look into.
  double harmless = 0;     // A total that needs no looking into.
};

// Gives the squared error of the results where only the layers of a range are rounded, for each.
using MeasureRanges =
    absl::FunctionRef<absl::StatusOr<std::vector<double>>(const std::vector<LayerRange>&)>;

inline absl::StatusOr<Culprits> FindCulprits(size_t layers, CulpritSearch search,
                                             MeasureRanges measure) {
  // With few layers, two rounds save nothing.
  constexpr size_t kFewLayers = 12;
  const auto length = static_cast<size_t>(layers <= kFewLayers ? 1 : std::sqrt(layers));
  std::vector<LayerRange> ranges;
  for (size_t first = 0; first < layers; first += length)
    ranges.push_back({first, std::min(first + length, layers)});
  GT_ASSIGN_OR_RETURN(std::vector<double> errors, measure(ranges));
  Culprits culprits = {std::accumulate(errors.begin(), errors.end(), 0.0)};
  if (culprits.total <= search.harmless || !std::isfinite(culprits.total)) return culprits;

  if (length > 1) {
    std::vector<LayerRange> singles;
    for (size_t i = 0; i < std::min(search.most_ranges, ranges.size()); ++i) {
      const auto worst = std::ranges::max_element(errors);
      const LayerRange range = ranges[worst - errors.begin()];
      *worst = -1;
      for (size_t layer = range.first; layer < range.end; ++layer)
        singles.push_back({layer, layer + 1});
    }
    ranges = singles;
    GT_ASSIGN_OR_RETURN(errors, measure(ranges));
  }
  for (size_t i = 0; i < ranges.size(); ++i) {
    const double share = errors[i] / culprits.total;
    if (share > 0) culprits.shares.emplace_back(ranges[i].first, std::min(share, 1.0));
  }
  std::ranges::stable_sort(culprits.shares, std::greater(), &std::pair<size_t, double>::second);
  return culprits;
}

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_CULPRITS_H_
