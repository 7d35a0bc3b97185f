// The outputs whose sizes depend on data. A plan gives them padded, and their true sizes as further
// outputs that callers never see.
#ifndef API_COMPILE_RESULT_SIZES_H_
#define API_COMPILE_RESULT_SIZES_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "core/ir/graph.h"
#include "geartrain/sdk/records.h"
#include "geartrain/types.h"

namespace geartrain {

class ResultSizes {
 public:
  static absl::StatusOr<ResultSizes> Of(const Graph& graph);

  // How many of the graph's last outputs are sizes.
  size_t count() const { return axes_.size(); }
  // As in "u0 + 1". Empty for an axis that does not depend on data.
  std::string TextOf(size_t output, int axis) const;

  // Takes all of a plan's outputs, on the host, and gives new results without their padding.
  absl::Status Trim(absl::Span<const gt_tensor> padded, absl::Span<gt_tensor> results) const;

 private:
  std::vector<sdk::record::ResultSize> axes_;
};

}  // namespace geartrain

#endif  // API_COMPILE_RESULT_SIZES_H_
