// Signs that a model relies on what the direct method of convolution keeps: exact counts, zeros and
// signs, and equal results from equal windows.
#ifndef BACKENDS_CPU_STEPS_EXACTNESS_H_
#define BACKENDS_CPU_STEPS_EXACTNESS_H_

#include <cstdint>
#include <span>

#include "geartrain/kit/region.h"

namespace geartrain::cpu {

// Whether some output channel of a filter [outputs, channels, taps] counts, averages, picks or
// leaves a tap out, or has a weight that is huge or NaN, as no learned one does.
bool IsHandMade(std::span<const float> filter, int64_t outputs, int64_t taps);

// Whether the anchor's result reaches an op with a jump or an unbounded slope, before a sum has
// mixed it with others.
bool AmplifiesNoise(const Region& region);

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_EXACTNESS_H_
