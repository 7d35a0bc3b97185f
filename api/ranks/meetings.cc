#include "api/ranks/meetings.h"

#include "absl/crc/crc32c.h"
#include "core/base/status.h"
#include "core/runtime/plan.h"

namespace geartrain {

absl::Status CallMeetings::BeforeFirstStep(const Plan& plan, InputReader input) {
  absl::crc32c_t checksum{0};
  for (size_t i = 0; i < plan.inputs.size() && input_sharers_ > 1; ++i) {
    const Type& type = plan.inputs[i].type;
    const auto* sizes = reinterpret_cast<const char*>(type.shape.data());
    GT_ASSIGN_OR_RETURN(const Block block, input(i));
    const auto* data = reinterpret_cast<const char*>(block.data());
    checksum = absl::ExtendCrc32c(checksum, {sizes, type.shape.size() * sizeof(gt_dim)});
    checksum = absl::ExtendCrc32c(checksum, {data, type.bytes()});
  }
  return team_.Meet("a call", {},
                    {static_cast<uint32_t>(checksum), input_sharers_,
                     "inputs, since they form a tensor-parallel group"});
}

absl::Status CallMeetings::BeforeCommit(const Plan& plan, const absl::Status& outcome) {
  // A device that has failed leaves the others waiting in its collectives.
  if (plan.accelerator != nullptr && absl::IsInternal(outcome)) team_.world().EndJob(outcome);
  return team_.Meet("the end of a call", outcome);
}

}  // namespace geartrain
