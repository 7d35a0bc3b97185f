// Where attention's result goes, and how much of its mask matters.
#ifndef BACKENDS_CPU_STEPS_ATTENTION_VIEWS_H_
#define BACKENDS_CPU_STEPS_ATTENTION_VIEWS_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>

#include "geartrain/kit/region.h"

namespace geartrain::cpu {

// Where the anchor's result goes: the output itself, or the output before a final transpose.
inline std::optional<StridedView> AttentionOutput(const Region& region) {
  const sdk::Node last = region.result().node();
  const StridedView packed = StridedView::Packed(last.result().sizes());
  if (last == region.anchor()) return packed;
  if (!last.Is("transpose") || last.operand(0).node() != region.anchor()) return std::nullopt;
  const sdk::Ints permutation = last.GetInts("permutation");
  sdk::Ints inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(permutation); ++axis) inverse[permutation[axis]] = axis;
  return packed.Transposed(inverse);
}

// How many keys there are up to the last that a row of a bool mask keeps, and at least `fewest`.
inline int64_t ShownKeys(const uint8_t* keep, int64_t fewest, int64_t keys) {
  static constexpr std::array<uint8_t, 16> kHidden = {};
  while (keys - fewest >= std::ssize(kHidden) &&
         std::memcmp(keep + keys - kHidden.size(), kHidden.data(), kHidden.size()) == 0)
    keys -= std::ssize(kHidden);
  while (keys > fewest && keep[keys - 1] == 0) --keys;
  return keys;
}

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_ATTENTION_VIEWS_H_
