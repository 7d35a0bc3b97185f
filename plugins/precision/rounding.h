// Rounds what goes into the products of a model that is loaded to run.
#ifndef PLUGINS_PRECISION_ROUNDING_H_
#define PLUGINS_PRECISION_ROUNDING_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "geartrain/sdk/context.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::precision {

// Such a product stays in float32. It has no sums to speed up, and gives rotary embeddings their
// angles, from positions that 8 bits cannot tell apart.
inline bool IsOuterProduct(sdk::Node node) {
  return node.Is("matmul") && node.operand(0).dim(node.GetFlag("transpose_a") ? -2 : -1) == 1;
}

// So does this, which has no sums that bfloat16 would speed up.
bool IsDepthwise(sdk::Node node);

// From float32 to bfloat16.
absl::StatusOr<sdk::Buffer> RoundedCopy(const sdk::Buffer& wide);

// The factors of matrix products and convolutions become bfloat16, and are widened again for a
// product in float32. A back end that multiplies bfloat16 reads through those widenings.
absl::Status RoundFactors(sdk::Graph graph);

// Attention becomes bfloat16 as a whole, since its weights are factors too.
// The flag says whether the back end reads bfloat16 keys and values beside float32 queries.
absl::Status RoundAttention(sdk::Graph graph, sdk::Context context, bool reads_narrow_keys);

}  // namespace geartrain::precision

#endif  // PLUGINS_PRECISION_ROUNDING_H_
