// Padding is done on the host, so a caller's tensors on a device go there and back.
#ifndef API_GEARS_HOST_COPIES_H_
#define API_GEARS_HOST_COPIES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "core/runtime/plan.h"
#include "geartrain/geartrain.h"

namespace geartrain {

class HostCopies {
 public:
  // The plan is one of the call's. It and the tensors must outlive this.
  static absl::StatusOr<HostCopies> Of(const Plan& plan, absl::Span<const gt_tensor> given);

  absl::Span<const gt_tensor> inputs() const { return inputs_; }
  // Replaces the results with copies on the device, and writes back the inputs that changed. On
  // failure it frees the results.
  absl::Status Return(absl::Span<gt_tensor> results) const;

 private:
  HostCopies(const Plan& plan, absl::Span<const gt_tensor> given) : plan_(&plan), given_(given) {}

  absl::Status Enqueue(absl::Span<const gt_tensor> results,
                       absl::Span<const gt_tensor> on_device) const;

  const Plan* plan_;
  absl::Span<const gt_tensor> given_;
  std::vector<gt_tensor> inputs_;
  std::vector<Block> blocks_;
  std::shared_ptr<Queue> queue_;
};

}  // namespace geartrain

#endif  // API_GEARS_HOST_COPIES_H_
