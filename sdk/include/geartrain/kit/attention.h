// What the attention ops have in common.
#ifndef GEARTRAIN_KIT_ATTENTION_H_
#define GEARTRAIN_KIT_ATTENTION_H_

#include <cstddef>

#include "geartrain/sdk/graph.h"

namespace geartrain {

inline constexpr size_t kSeedsOperand = 3;
inline constexpr size_t kGradientOperand = 4;

inline bool IsAttention(sdk::Node node) { return node && node.Has(GT_TRAIT_ATTENTION); }

inline bool HasSeeds(sdk::Node attention) {
  return !attention.Is("attention") && !attention.Is("plain_attention");
}

// The place of the mask, which is the last operand if it is there.
inline size_t MaskOperand(sdk::Node attention) {
  return !HasSeeds(attention) ? 3 : attention.Is("dropout_attention") ? 4 : 5;
}

inline bool HasMask(sdk::Node attention) {
  return attention.operand_count() > MaskOperand(attention);
}

inline double DropoutOf(sdk::Node attention) {
  return HasSeeds(attention) ? attention.GetFloat("dropout") : 0;
}

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_ATTENTION_H_
