// The `random` op: number `counter` of the SplitMix64 sequence that starts at `key`.
#ifndef GEARTRAIN_KIT_RANDOM_H_
#define GEARTRAIN_KIT_RANDOM_H_

#include <cstdint>

namespace geartrain {

inline constexpr uint64_t kRandomStep = 0x9E3779B97F4A7C15;
inline constexpr uint64_t kRandomMixers[] = {0xBF58476D1CE4E5B9, 0x94D049BB133111EB};

inline int64_t RandomBits(int64_t key, int64_t counter) {
  uint64_t bits = static_cast<uint64_t>(key) + (static_cast<uint64_t>(counter) + 1) * kRandomStep;
  bits = (bits ^ bits >> 30) * kRandomMixers[0];
  bits = (bits ^ bits >> 27) * kRandomMixers[1];
  return static_cast<int64_t>(bits ^ bits >> 31);
}

// In [0, 1), from the highest 24 bits.
inline float RandomFraction(int64_t key, int64_t counter) {
  const auto high = static_cast<int32_t>(static_cast<uint64_t>(RandomBits(key, counter)) >> 40);
  return static_cast<float>(high) * 0x1p-24f;
}

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_RANDOM_H_
