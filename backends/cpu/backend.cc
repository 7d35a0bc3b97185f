// The CPU back end: picks the instruction set, and a step for each node.
//
// A node, or a fusion of nodes, is read as a *region* (kit/region.h), whose *anchor* is the one op
// that is neither a view nor elementwise. The *planner* for the anchor's op makes a *step*, which
// splits the work among threads and calls kernels. Elementwise ops after the anchor are its
// *epilogue*. What no planner takes, such as an SVD, goes to the reference back end.
//
// steps/ has the planners and steps, fused/ evaluates elementwise ops a tile at a time, kernels/
// has the vector code for each instruction set, and host/ has the thread pool.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "backends/cpu/ceilings.h"
#include "backends/cpu/device.h"
#include "backends/cpu/host/host_info.h"
#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/steps.h"
#include "geartrain/kit/region.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain::cpu {
namespace {

// The best that the processor has, up to the one named in GEARTRAIN_CPU_ISA. One that is slow here
// is used only where it is named.
absl::StatusOr<Isa> ChooseIsa() {
  const char* variable = std::getenv("GEARTRAIN_CPU_ISA");
  const std::string_view limit = variable != nullptr ? variable : "";
  bool allowed = limit.empty();
  for (size_t level = kIsaNames.size(); level-- > 0;) {
    const auto isa = static_cast<Isa>(level);
    const bool named = NameOf(isa) == limit;
    allowed = allowed || named;
    if (allowed && IsAvailable(isa) && (named || !IsSlow(isa))) return isa;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "GEARTRAIN_CPU_ISA is '", limit, "', but must be one of ", absl::StrJoin(kIsaNames, ", ")));
}

std::unique_ptr<Step> PlanStep(sdk::Node node, const Device& device) {
  // The first planner for the anchor's op that takes the region wins.
  static constexpr std::pair<std::string_view, Planner*> kPlanners[] = {
      {"arg_reduce", PlanScan},
      {"assert", PlanCheck},
      {"attention", PlanFewQueries},
      {"attention", PlanAttention},
      {"attention", PlanBfloat16Attention},
      {"attention_gradient", PlanAttentionGradient},
      {"blend", PlanBlend},
      {"cholesky", PlanFactorization},
      {"concat", PlanConcat},
      {"conv", PlanDepthwiseConv},
      {"conv", PlanWinogradConv},
      {"conv", PlanTransposedConv},
      {"conv", PlanFewColumnsConv},
      {"conv", PlanConv},
      {"conv", PlanWideConv},
      {"dropout_attention", PlanAttention},
      {"fft", PlanFourier},
      {"filter_gradient", PlanDepthwiseGradient},
      {"filter_gradient", PlanFilterGradient},
      {"gather", PlanGather},
      {"grouped_matmul", PlanGroupedByPanels},
      {"grouped_matmul", PlanGrouped},
      {"grouped_outer", PlanGrouped},
      {"grouped_quantized_matmul", PlanGroupedByPanels},
      {"irfft", PlanFourier},
      {"layer_norm", PlanRowwise},
      {"lu", PlanFactorization},
      {"matmul", PlanFewColumnsMatmul},
      {"matmul", PlanMatmul},
      {"matmul", PlanWideMatmul},
      {"matrix_exp", PlanFactorization},
      {"pad", PlanPad},
      {"plain_attention", PlanAttention},
      {"qr", PlanFactorization},
      {"quantized_conv", PlanQuantized},
      {"quantized_matmul", PlanQuantized},
      {"reduce", PlanReduce},
      {"reduce", PlanSum},
      {"reflect", PlanFactorization},
      {"rfft", PlanFourier},
      {"rms_norm", PlanRowwise},
      {"scan", PlanScan},
      {"scatter", PlanScatter},
      {"softmax", PlanSoftmaxColumns},
      {"softmax", PlanRowwise},
      {"sort", PlanSort},
      {"swap_rows", PlanFactorization},
      {"top_k", PlanSort},
      {"triangular_solve", PlanFactorization},
      {"update_slice", PlanUpdateSlice},
      {"window_reduce", PlanWindows},
      {"window_scatter", PlanWindows},
      {"within_room", PlanCheck},
  };
  std::optional<Region> region = Region::Of(node);
  if (!region) return nullptr;
  if (!region->anchor()) return PlanElementwise(*region, device);
  if (region->anchor().Is("matmul") || region->anchor().Is("conv")) region->ReadThroughWidenings();
  const bool gives_all = region->results() == region->anchor().results();
  if (!gives_all && (node.result_count() > 1 || region->anchor().result_count() > 1))
    return nullptr;
  for (const auto& [op, planner] : kPlanners) {
    if (!region->anchor().Is(op)) continue;
    if (std::unique_ptr<Step> step = planner(*region, device)) return step;
  }
  return nullptr;
}

class CpuBackend : public sdk::Backend {
 public:
  static constexpr char kName[] = "cpu";

  static int32_t DeviceCount() { return 1; }
  static std::string Describe(int32_t /*index*/) {
    const absl::StatusOr<Isa> isa = ChooseIsa();
    return absl::StrCat(ProcessorName(), "; usable cores: ", UsableCores(),
                        "; kernels: ", isa.ok() ? NameOf(*isa) : isa.status().message());
  }

  sdk::Status Open(int32_t /*index*/, int32_t threads) override {
    if (threads > kMaxThreads) {
      return {GT_INVALID_ARGUMENT,
              absl::StrCat("threads is ", threads, ", above the limit of ", kMaxThreads)};
    }
    GT_ASSIGN_OR_RETURN(const Isa isa, ChooseIsa());
    cores_ = std::clamp(UsableCores() / sdk::Placement().core_sharers, 1, kMaxThreads);
    device_ = std::make_unique<Device>(isa, threads > 0 ? threads : cores_);
    device_->gemm.multiply_pairs = PairKernelFor(isa);
    TraceWorkers(sdk::Host().trace_begin, sdk::Host().trace_end);
    GEARTRAIN_LOG(INFO,
                  absl::StrCat("cpu: ", NameOf(isa), " kernels, threads: ", device_->threads));
    return {};
  }

  void DescribeMemory(gt_device_memory* memory) const noexcept override {
    memory->capacity = InstalledMemoryBytes();
  }

  void CountThreads(int32_t* threads, int32_t* cores) const noexcept override {
    *threads = device_->threads;
    *cores = cores_;
  }

  void RunInParallel(size_t count, void (*task)(void*, size_t),
                     void* user) const noexcept override {
    ParallelFor(device_->threads, static_cast<int64_t>(count),
                [&](int64_t index, int /*thread*/) { task(user, index); });
  }

  sdk::Status Measure(gt_ceilings* ceilings) const override {
    return MeasureCeilings(*device_, *ceilings);
  }

  bool Supports(sdk::Node node) const override { return PlanStep(node, *device_) != nullptr; }

  sdk::Status Prepare(sdk::Node node, sdk::Context context,
                      std::unique_ptr<sdk::Step>* prepared) const override {
    Device device = *device_;
    device.allows_winograd = context.config().Option<bool>("winograd");
    std::unique_ptr<Step> step = PlanStep(node, device);
    if (!step) return {GT_UNIMPLEMENTED, absl::StrCat("no CPU kernel for this ", node.op())};
    GT_RETURN_IF_ERROR(step->Prepare(context));
    *prepared = std::move(step);
    return {};
  }

 private:
  std::unique_ptr<Device> device_;
  int cores_ = 1;  // This rank's share of them.
};

GEARTRAIN_REGISTER_BACKEND(CpuBackend);

}  // namespace
}  // namespace geartrain::cpu
