// How attention's steps read their operands and write their result.
#ifndef BACKENDS_CPU_STEPS_ATTENTION_OPERANDS_H_
#define BACKENDS_CPU_STEPS_ATTENTION_OPERANDS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/fused/prologues.h"
#include "geartrain/kit/region.h"

namespace geartrain::cpu {

// The offset of one head's row in a view of [batch, heads, rows, features].
inline int64_t RowPosition(const StridedView& view, int64_t batch, int64_t head, int64_t row) {
  return view.offset + batch * view.strides[0] + head * view.strides[1] + row * view.strides[2];
}

inline bool HasConsecutiveRows(const StridedView& view) {
  return view.sizes[3] == 1 || view.strides[3] == 1;
}

// Broadcasts the mask and the seeds among the anchor's operands. False where the kernels cannot
// read them or the queries.
bool ArrangeAttentionOperands(sdk::Node anchor, std::vector<Access>& operands);

// Of attention in float32 or bfloat16. The queries may have a prologue, and float32 keys and values
// may be read as the bfloat16 that they are widened from.
struct ForwardOperands {
  // Empty where the kernels cannot read or write them.
  static std::optional<ForwardOperands> Of(const Region& region, const Device& device);

  std::vector<Access> operands;
  Prologues prologues;
  // Where the anchor's result goes: the output itself, or the output before a final transpose.
  StridedView out;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_ATTENTION_OPERANDS_H_
