// Which keys attention has to read, so that the unused end of a cache, a sequence's padding and
// what lies before a sliding window cost nothing.
#ifndef BACKENDS_CPU_STEPS_ATTENTION_SPANS_H_
#define BACKENDS_CPU_STEPS_ATTENTION_SPANS_H_

#include <cstdint>
#include <optional>

#include "backends/cpu/device.h"
#include "geartrain/kit/region.h"

namespace geartrain::cpu {

struct KeySpan {
  int64_t count() const { return end - first; }

  int64_t first = 0;
  int64_t end = 0;
};

class MaskSpans {
 public:
  // The mask's view is [batch, heads, queries, keys].
  MaskSpans(const std::optional<Access>& mask, bool causal, int64_t keys, const Device& device);

  // A multiple of 64.
  int64_t table_bytes() const { return RoundUp(rows_ * int64_t{sizeof(KeySpan)}, 64); }
  // Looks at each distinct row of the mask once.
  void Scan(const void* const* operands, KeySpan* table) const;
  // The keys that matter to some of these queries, and at least one.
  KeySpan Of(const KeySpan* table, int64_t batch, int64_t first_head, int64_t heads,
             int64_t first_query, int64_t queries) const;

 private:
  std::optional<Access> mask_;  // Its broadcast axes have size 1.
  bool causal_;
  int64_t keys_;
  int64_t rows_ = 0;
  int threads_ = 1;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_ATTENTION_SPANS_H_
