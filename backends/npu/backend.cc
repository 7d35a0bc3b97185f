// The Ascend NPU back end: picks a planner for each node.
//
// It has no kernels of its own. A node, or a fusion of nodes, is read as a *region* (kit/region.h),
// whose *anchor* is the one op that is neither a view nor elementwise. The *planner* for the
// anchor's op fills a *program*: a list of calls to aclnn, the operator library of Huawei's CANN
// toolkit. What a planner declines runs on the CPU.
//
// steps/ has the planners, and runtime/ wraps CANN's streams, memory and collectives.
#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "backends/npu/runtime/libraries.h"
#include "backends/npu/runtime/npu.h"
#include "backends/npu/runtime/queue.h"
#include "backends/npu/steps/steps.h"
#include "backends/npu/steps/tensors.h"
#include "geartrain/kit/attention.h"
#include "geartrain/sdk/accelerator.h"

namespace geartrain::npu {
namespace {

constexpr std::string_view kCaveat = "this back end has never run on Ascend hardware";

bool HasKnownDtypes(sdk::Node node) {
  const auto known = [](sdk::Value value) { return IsIn(value.dtype(), kAllTypes); };
  return std::ranges::all_of(node.operands(), known) && std::ranges::all_of(node.results(), known);
}

absl::Status Translate(const Region& region, Program& program) {
  using Entry = std::pair<std::string_view, Planner*>;
  static constexpr Entry kPlanners[] = {
      {"arg_reduce", PlanArgReduce},
      {"assert", PlanAssert},
      {"concat", PlanConcat},
      {"conv", PlanConv},
      {"filter_gradient", PlanConv},
      {"gather", PlanGather},
      {"iota", PlanSequence},
      {"layer_norm", PlanNorm},
      {"pad", PlanPad},
      {"reduce", PlanReduce},
      {"rms_norm", PlanNorm},
      {"scan", PlanScan},
      {"scatter", PlanScatter},
      {"size", PlanSequence},
      {"softmax", PlanSoftmax},
      {"update_slice", PlanUpdateSlice},
      {"window_reduce", PlanWindowReduce},
      {"window_scatter", PlanWindowScatter},
  };
  if (!std::ranges::all_of(region.nodes(), HasKnownDtypes)) return Declined();
  const sdk::Node anchor = region.anchor();
  if (!anchor) return PlanElementwise(region, program);
  const bool several = region.results().size() > 1 || anchor.result_count() > 1;
  if (several && region.results() != anchor.results()) return Declined();
  if (anchor.Is("matmul")) return PlanMatmul(region, program);
  if (IsAttention(anchor)) return PlanAttention(region, program);
  const Entry* found = std::ranges::find(kPlanners, anchor.op(), &Entry::first);
  if (found == std::end(kPlanners)) return Declined();
  GT_ASSIGN_OR_RETURN(const std::vector<Access> operands, OperandsOfLoneAnchor(region));
  return found->second(anchor, operands, program);
}

class NpuBackend : public sdk::Accelerator {
 public:
  static constexpr char kName[] = "npu";
  // DLPack's number for an extension, which torch_npu uses.
  static constexpr int32_t kDlpackType = 12;
  static constexpr size_t kTokenBytes = sizeof(RootInfo);

  static int32_t DeviceCount() { return CountNpus().value_or(0); }
  static std::string Absence() {
    return absl::StrCat(CountNpus().status().message(), "; ", kCaveat);
  }
  static std::string Describe(int32_t /*index*/) {
    const char* chip = Acl::Get().aclrtGetSocName();
    std::string text = absl::StrCat(chip != nullptr ? chip : "Ascend", "; ", kCaveat);
    if (!Hccl::Get().status.ok()) absl::StrAppend(&text, "; ", Hccl::Get().status.message());
    std::string missing;
    for (const Operator& op : Operators()) {
      if (!op.found()) absl::StrAppend(&missing, " ", op.name);
    }
    return missing.empty() ? text : absl::StrCat(text, "; CANN lacks", missing);
  }

  sdk::Status Open(int32_t index, int32_t /*threads*/) override {
    GT_ASSIGN_OR_RETURN(npu_, Npu::Get(index));
    return {};
  }
  sdk::Status Imagine(int32_t /*index*/, int32_t /*threads*/) override { return {}; }

  void DescribeMemory(gt_device_memory* memory) const noexcept override {
    memory->capacity = npu_ != nullptr ? npu_->memory_bytes() : 0;
    memory->alignment = kAlignment;
    memory->padding = kPadding;
  }

  bool Supports(sdk::Node node) const override { return Plan(node, /*hf32=*/false) != nullptr; }

  sdk::Status Prepare(sdk::Node node, sdk::Context context,
                      std::unique_ptr<sdk::Step>* step) const override {
    std::unique_ptr<Program> program = Plan(node, context.config().Option<bool>("hf32"));
    if (program == nullptr)
      return {GT_UNIMPLEMENTED, absl::StrCat("CANN has nothing for this ", node.op())};
    GT_RETURN_IF_ERROR(program->Prepare(node.Describe()));
    *step = std::move(program);
    return {};
  }

  sdk::Status Allocate(size_t bytes, void** memory) override {
    if (npu_ == nullptr) return {GT_NOT_FOUND, Absence()};
    GT_ASSIGN_OR_RETURN(*memory, npu_->Allocate(bytes));
    return {};
  }
  void Release(void* memory) noexcept override { npu_->Release(memory); }

  sdk::Status OpenQueue(std::unique_ptr<sdk::Queue>* queue) override {
    if (npu_ == nullptr) return {GT_NOT_FOUND, Absence()};
    GT_ASSIGN_OR_RETURN(*queue, Queue::Open(*npu_));
    return {};
  }

  sdk::Status MakeToken(void* token) override {
    GT_RETURN_IF_ERROR(Annotate(Hccl::Get().status, "several ranks need HCCL"));
    return npu_->With(
        [&] { return GT_CANN(Hccl, HcclGetRootInfo, static_cast<RootInfo*>(token)); });
  }

  sdk::Status OpenLink(const void* token, int32_t member, int32_t members, void** link) override {
    GT_RETURN_IF_ERROR(Annotate(Hccl::Get().status, "several ranks need HCCL"));
    void* communicator = nullptr;
    GT_RETURN_IF_ERROR(npu_->With([&] {
      return GT_CANN(Hccl, HcclCommInitRootInfo, members, static_cast<const RootInfo*>(token),
                     member, &communicator);
    }));
    *link = new Link{communicator, member, members};
    return {};
  }

 private:
  std::unique_ptr<Program> Plan(sdk::Node node, bool hf32) const {
    const std::optional<Region> region = Region::Of(node);
    if (!region) return nullptr;
    auto program = std::make_unique<Program>(node, npu_, hf32);
    return Translate(*region, *program).ok() && program->possible() ? std::move(program) : nullptr;
  }

  const Npu* npu_ = nullptr;
};

GEARTRAIN_REGISTER_ACCELERATOR(NpuBackend);

}  // namespace
}  // namespace geartrain::npu
