#include "core/memory/overlap_check.h"

#include <iterator>
#include <map>

#include "absl/types/span.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

// Which tensor each part of the arena holds. One that is partly overwritten is gone.
class Contents {
 public:
  explicit Contents(const Plan& plan) : plan_(plan) {}

  absl::Status Write(const Location& location) {
    if (!InArena(location)) return absl::OkStatus();
    const size_t end = location.offset + plan_.tensors[location.tensor].type.bytes();
    if (end > plan_.arena_bytes) return Fault(location, "reaches beyond the arena");
    auto first = parts_.upper_bound(location.offset);
    if (first != parts_.begin() && std::prev(first)->second.end > location.offset) --first;
    parts_.erase(first, parts_.lower_bound(end));
    parts_[location.offset] = {end, location.tensor};
    return absl::OkStatus();
  }

  absl::Status Read(const Location& location) const {
    if (!InArena(location)) return absl::OkStatus();
    const auto part = parts_.find(location.offset);
    if (part != parts_.end() && part->second.tensor == location.tensor) return absl::OkStatus();
    return Fault(location, "is overwritten while it is needed");
  }

 private:
  struct Part {
    size_t end;
    int32_t tensor;
  };

  static bool InArena(const Location& location) {
    return location.base == kArenaBase && location.tensor != kNoTensor;
  }

  absl::Status Fault(const Location& location, std::string_view what) const {
    const PlanTensor& tensor = plan_.tensors[location.tensor];
    return absl::InternalError(absl::StrCat("the memory plan is wrong: ", tensor.type.text(),
                                            SourceSuffix(tensor.source), " ", what));
  }

  const Plan& plan_;
  std::map<size_t, Part> parts_;
};

absl::Status Replay(const Step& step, const Location* locations, Contents& contents) {
  const absl::Span<const Location> operands(locations, step.operand_count);
  const absl::Span<const Location> written(operands.end(), step.result_count + 1);
  for (const Location& operand : operands) GT_RETURN_IF_ERROR(contents.Read(operand));
  for (const Location& location : written) GT_RETURN_IF_ERROR(contents.Write(location));
  // A kernel may touch any of them at any time, so all must have survived each other.
  for (const Location& location : written) GT_RETURN_IF_ERROR(contents.Read(location));
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool in_place = step.kernel.MayOverwrite(i) && written[0].base == kArenaBase &&
                          written[0].offset == operands[i].offset;
    if (!in_place) GT_RETURN_IF_ERROR(contents.Read(operands[i]));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckOverlaps(const Plan& plan) {
  Contents contents(plan);
  const Location* next = plan.locations.data();
  auto undoable = plan.undoable.begin();
  for (const Step& step : plan.steps) {
    if (step.saves) GT_RETURN_IF_ERROR(contents.Write((undoable++)->record));
    GT_RETURN_IF_ERROR(Replay(step, next, contents));
    next += size_t{step.operand_count} + step.result_count + 1;
  }
  for (const UndoableStep& step : plan.undoable) GT_RETURN_IF_ERROR(contents.Read(step.record));
  for (const std::vector<Copy>* copies : {&plan.result_copies, &plan.state_updates}) {
    for (const Copy& copy : *copies) {
      GT_RETURN_IF_ERROR(contents.Write(copy.to));
      GT_RETURN_IF_ERROR(contents.Read(copy.from));
    }
  }
  for (const PlanInput& input : plan.inputs) GT_RETURN_IF_ERROR(contents.Read(input.new_value));
  return absl::OkStatus();
}

}  // namespace geartrain
