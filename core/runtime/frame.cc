#include "core/runtime/frame.h"

#include <cstring>

#include "core/base/status.h"

namespace geartrain {
namespace {

// NaN in every float type, and -1 in every signed one.
constexpr int kPoison = 0xFF;

}  // namespace

gt_status* Frame::Call(const Step& step, const Location*& next) const {
  const size_t count = size_t{step.operand_count} + step.result_count;
  for (size_t i = 0; i <= count; ++i) arguments_[i] = Resolve(next[i]);
  next += count + 1;
  return step.kernel.Run(arguments_, arguments_ + step.operand_count, arguments_[count]);
}

absl::Status Frame::StepError(const Step& step, gt_status* status) const {
  const StepInfo& info = plan_.step_infos[&step - plan_.steps.data()];
  return Annotate(AdoptStatus(status), absl::StrCat(info.op, SourceSuffix(info.source)));
}

absl::Status Frame::RunStep(size_t index, const Location*& next) const {
  gt_status* failure = Call(plan_.steps[index], next);
  return failure != nullptr ? StepError(plan_.steps[index], failure) : absl::OkStatus();
}

absl::Status Frame::RunPoisoning() const {
  std::byte* arena = bases_[kArenaBase];
  std::memset(arena, kPoison, plan_.arena_bytes);
  const Location* next = plan_.locations.data();
  for (size_t index = 0; index < plan_.steps.size(); ++index) {
    GT_RETURN_IF_ERROR(RunStep(index, next));
    for (const int32_t dead : plan_.poisoned[index]) {
      std::memset(arena + plan_.tensors[dead].offset, kPoison, plan_.tensors[dead].footprint);
    }
  }
  return absl::OkStatus();
}

absl::Status Frame::Run() const {
  if (!plan_.poisoned.empty()) {
    GT_RETURN_IF_ERROR(RunPoisoning());
  } else {
    const Location* next = plan_.locations.data();
    for (const Step& step : plan_.steps) {
      if (gt_status* failure = Call(step, next)) return StepError(step, failure);
    }
  }
  RunCopies(plan_.result_copies);
  return absl::OkStatus();
}

void Frame::RunCopies(const std::vector<Copy>& copies) const {
  for (const Copy& copy : copies) std::memcpy(Resolve(copy.to), Resolve(copy.from), copy.bytes);
}

}  // namespace geartrain
