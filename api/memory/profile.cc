#include "api/memory/profile.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace geartrain {
namespace {

constexpr size_t kNamedInErrors = 5;

// A pass marks what it adds, such as gradients, with a category in the node's source.
std::string CategoryOf(const Source* source, const char* otherwise) {
  const char* marked = SourceValue(source, "category");
  return *marked != '\0' ? marked : otherwise;
}

ProfileTensor Describe(const PlanTensor& tensor) {
  const bool result = tensor.kind == PlanTensor::kResult;
  const bool workspace = tensor.kind == PlanTensor::kWorkspace;
  std::string category = workspace ? kWorkspaceCategory : CategoryOf(tensor.source, "activations");
  return {.name = SourceValue(tensor.source, "name"),
          .module = SourceValue(tensor.source, "module"),
          .shape = workspace ? "" : tensor.type.text(),
          .category = result ? kResultsCategory : std::move(category),
          .bytes = tensor.footprint,
          .offset = result ? std::nullopt : std::optional(tensor.offset),
          .first = tensor.first,
          .last = tensor.last};
}

class Profiler {
 public:
  explicit Profiler(const Plan& plan) : plan_(plan) {}

  PlanProfile Run() && {
    profile_.arena_bytes = plan_.arena_bytes;
    profile_.lower_bound_bytes = plan_.lower_bound_bytes;
    profile_.bytes_sent = plan_.bytes_sent;
    AddWeights();
    AddTensors();
    AddSteps();
    AddCopies();
    for (ProfileTensor& tensor : profile_.tensors) {
      if (!tensor.offset) tensor.last = profile_.steps.size() - 1;
      if (tensor.name.empty())
        tensor.name = absl::StrCat(profile_.steps[tensor.first].op, "_", tensor.first);
    }
    NameEndsOfTraining();
    return std::move(profile_);
  }

 private:
  void NameEndsOfTraining() {
    for (size_t i = 0; i < plan_.step_infos.size(); ++i) {
      const std::string& name = profile_.steps[i].name;
      if (CategoryOf(plan_.step_infos[i].source, "") == "gradients") profile_.bp_end = name;
    }
    if (!profile_.bp_end.empty()) profile_.fp_start = profile_.steps[0].name;
  }

  void AddWeights() {
    for (const PlanWeight& weight : plan_.weight_infos) {
      profile_.weights.push_back({weight.name, SourceValue(weight.user, "module"),
                                  weight.is_state ? CategoryOf(weight.user, "state") : "weights",
                                  weight.footprint});
      profile_.weights_bytes += weight.footprint;
    }
  }

  void AddTensors() {
    for (const PlanTensor& tensor : plan_.tensors) {
      if (tensor.predecessor == kNoTensor) {
        places_.push_back(profile_.tensors.size());
        profile_.tensors.push_back(Describe(tensor));
      } else {
        places_.push_back(places_[tensor.predecessor]);
        profile_.tensors[places_.back()].last = tensor.last;
        profile_.tensors[places_.back()].shared = true;
      }
    }
  }

  void List(const Location& location, std::vector<size_t>& list) const {
    if (location.tensor != kNoTensor) list.push_back(places_[location.tensor]);
  }

  void Finish(ProfileStep step) {
    for (const size_t input : step.inputs) profile_.tensors[input].consumed = true;
    profile_.steps.push_back(std::move(step));
  }

  void AddSteps() {
    const Location* next = plan_.locations.data();
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      const Source* source = plan_.step_infos[i].source;
      ProfileStep step = {plan_.steps[i].kernel.name(), SourceValue(source, "name"),
                          SourceValue(source, "module")};
      if (step.op.empty()) step.op = plan_.step_infos[i].op;
      for (uint32_t k = 0; k < plan_.steps[i].operand_count; ++k) List(*next++, step.inputs);
      for (uint32_t k = 0; k < plan_.steps[i].result_count; ++k) List(*next++, step.outputs);
      List(*next++, step.workspaces);
      Finish(std::move(step));
    }
  }

  // The copies at the end of a call count as one more step.
  void AddCopies() {
    ProfileStep step = {"write_back"};
    for (const std::vector<Copy>* copies : {&plan_.result_copies, &plan_.state_updates}) {
      for (const Copy& copy : *copies) {
        List(copy.from, step.inputs);
        List(copy.to, copy.to.base == kArenaBase ? step.workspaces : step.outputs);
      }
    }
    for (const PlanInput& input : plan_.inputs) List(input.new_value, step.inputs);
    const bool idle = step.inputs.empty() && step.outputs.empty() && step.workspaces.empty();
    if (!idle || profile_.steps.empty()) Finish(std::move(step));
  }

  const Plan& plan_;
  PlanProfile profile_;
  std::vector<size_t> places_;  // Of the plan's tensors in the profile.
};

std::string Line(uint64_t bytes, std::string_view what, std::string_view module) {
  return absl::StrCat("\n  ", bytes, " bytes: ", what, module.empty() ? "" : " in module ", module);
}

}  // namespace

std::vector<uint64_t> PlanProfile::LiveBytes() const {
  std::vector<uint64_t> live(steps.size() + 1);
  live[0] = weights_bytes;
  for (const ProfileTensor& tensor : tensors) {
    live[tensor.first] += tensor.bytes;
    live[tensor.last + 1] -= tensor.bytes;  // Wraps around, and back again in the sum.
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  live.pop_back();
  return live;
}

size_t PlanProfile::PeakStep() const {
  const std::vector<uint64_t> live = LiveBytes();
  return std::ranges::max_element(live) - live.begin();
}

std::vector<size_t> PlanProfile::LiveAt(size_t step) const {
  std::vector<size_t> live;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].first <= step && step <= tensors[i].last) live.push_back(i);
  }
  std::ranges::stable_sort(live, std::greater(), [&](size_t i) { return tensors[i].bytes; });
  return live;
}

uint64_t PlanProfile::results_bytes() const {
  uint64_t bytes = 0;
  for (const ProfileTensor& tensor : tensors)
    bytes += tensor.category == kResultsCategory ? tensor.bytes : 0;
  return bytes;
}

uint64_t PlanProfile::total_bytes() const {
  return arena_bytes ? weights_bytes + *arena_bytes + results_bytes()
                     : std::ranges::max(LiveBytes());
}

PlanProfile ProfileOf(const Plan& plan) { return Profiler(plan).Run(); }

absl::Status CheckBudget(const PlanProfile& profile, uint64_t budget) {
  if (profile.total_bytes() <= budget) return absl::OkStatus();
  const size_t peak = profile.PeakStep();
  std::string message = absl::StrCat(
      "the plan needs ", profile.total_bytes(), " bytes (weights ", profile.weights_bytes,
      ", arena ", profile.arena_bytes.value_or(0), ", results ", profile.results_bytes(),
      "), but memory_budget is ", budget, ". The largest tensors at its peak, step ", peak, ":");
  std::vector<size_t> live = profile.LiveAt(peak);
  live.resize(std::min(live.size(), kNamedInErrors));
  for (const size_t place : live) {
    const ProfileTensor& tensor = profile.tensors[place];
    const std::string& kind = tensor.shape.empty() ? tensor.category : tensor.shape;
    message += Line(tensor.bytes, absl::StrCat(kind, " of ", tensor.name), tensor.module);
  }
  std::vector<ProfileWeight> weights = profile.weights;
  std::ranges::stable_sort(weights, std::greater(), &ProfileWeight::bytes);
  weights.resize(std::min(weights.size(), kNamedInErrors));
  if (!weights.empty()) message += "\nThe largest weights:";
  for (const ProfileWeight& weight : weights) {
    message += Line(weight.bytes, weight.name.empty() ? "a computed constant" : weight.name,
                    weight.module);
  }
  return absl::ResourceExhaustedError(message);
}

}  // namespace geartrain
