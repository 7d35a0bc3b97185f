#include "api/ranks/meetings.h"

#include "absl/crc/crc32c.h"
#include "core/base/status.h"
#include "core/runtime/plan.h"

namespace geartrain {

absl::Status CallMeetings::BeforeFirstStep(const Plan& plan, InputReader input) {
  absl::crc32c_t checksum{0};
  for (const PlanInput& each : plan.inputs) {
    const Shape& shape = each.type.shape;
    checksum = absl::ExtendCrc32c(
        checksum, {reinterpret_cast<const char*>(shape.data()), shape.size() * sizeof(gt_dim)});
  }
  if (rules_.shape_sharers > 1) {
    GT_RETURN_IF_ERROR(team_.Meet("a call", {},
                                  {static_cast<uint32_t>(checksum), rules_.shape_sharers,
                                   "shapes of inputs, since they share experts"}));
  }
  const bool has_stages = rules_.stage_ranks < team_.group().size;
  for (size_t i = 0; i < plan.inputs.size() && (rules_.input_sharers > 1 || has_stages); ++i) {
    GT_ASSIGN_OR_RETURN(const Block block, input(i));
    const auto* data = reinterpret_cast<const char*>(block.data());
    checksum = absl::ExtendCrc32c(checksum, {data, plan.inputs[i].type.bytes()});
  }
  if (!rules_.in_any_order) {
    return team_.Meet("a call", {},
                      {static_cast<uint32_t>(checksum), rules_.input_sharers,
                       "inputs, since they have one data_rank", rules_.stage_ranks});
  }
  history_ = static_cast<uint32_t>(
      absl::ExtendCrc32c(checksum, {reinterpret_cast<const char*>(&history_), sizeof(history_)}));
  return team_.MeetInAnyOrder("a call", {history_, rules_.input_sharers,
                                         "inputs, since they form a tensor-parallel group"});
}

absl::Status CallMeetings::BeforeCommit(const Plan& plan, const absl::Status& outcome) {
  // A device that has failed leaves the others waiting in its collectives.
  if (plan.accelerator != nullptr && absl::IsInternal(outcome)) team_.world().EndJob(outcome);
  return team_.Meet("the end of a call", outcome);
}

}  // namespace geartrain
