#include "backends/cuda/runtime/availability.h"

#include <cstdlib>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "backends/cuda/runtime/compiler.h"
#include "backends/cuda/runtime/gpu.h"
#include "backends/cuda/runtime/libraries.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/status.h"

namespace geartrain::cuda {
namespace {

absl::StatusOr<int32_t> CountGpus() {
  GT_RETURN_IF_ERROR(Driver::Get().status);
  GT_TRY(Driver, cuInit, 0);
  int count = 0;
  GT_TRY(Driver, cuDeviceGetCount, &count);
  if (count == 0) return absl::NotFoundError("the NVIDIA driver sees no GPU");
  GT_RETURN_IF_ERROR(Nvrtc::Get().status);
  GT_RETURN_IF_ERROR(Blas::Get().status);
  for (int32_t index = 0; index < count; ++index) {
    GT_ASSIGN_OR_RETURN(const Properties properties, PropertiesOf(index));
    if (properties.architecture >= kOldestArchitecture) continue;
    return absl::FailedPreconditionError(absl::StrCat(properties.name, " is older than sm_",
                                                      kOldestArchitecture,
                                                      "; hide it with CUDA_VISIBLE_DEVICES"));
  }
  return count;
}

bool HidesEveryGpu() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && (*visible == '\0' || *visible == '-');
}

// Starting the driver takes long, and no child that is forked afterwards can use CUDA.
bool MayStartDriver() {
  const char* allowed = std::getenv("GEARTRAIN_AUTO_STARTS_DRIVERS");
  if (allowed != nullptr && std::string_view(allowed) == "1") return true;
  int count = 0;
  return Driver::Get().cuDeviceGetCount(&count) != kNotInitialized;
}

}  // namespace

const absl::StatusOr<int32_t>& GpuCount() {
  static const auto* const kCount = new absl::StatusOr<int32_t>(CountGpus());
  return *kCount;
}

std::string DescribeGpu(int32_t index) {
  const absl::StatusOr<Properties> gpu = PropertiesOf(index);
  if (!gpu.ok()) return std::string(gpu.status().message());
  std::string text =
      absl::StrCat(gpu->name, "; sm_", gpu->architecture, "; ", gpu->memory_bytes >> 20, " MiB");
  const absl::StatusOr<int> known = NearestArchitecture(gpu->architecture);
  if (known.ok() && *known != gpu->architecture) {
    absl::StrAppend(&text, "; NVRTC does not know it, so the driver compiles the PTX of sm_",
                    *known);
  }
  for (const absl::Status& status : {known.status(), Dnn::Get().status, Nccl::Get().status}) {
    if (!status.ok()) absl::StrAppend(&text, "; ", status.message());
  }
  return text;
}

std::optional<std::string> ObjectionToAuto() {
  if (!Driver::Get().status.ok() || HidesEveryGpu()) return "";
  if (!MayStartDriver())
    return "this process has not started CUDA, which would keep its forked children from using it";
  if (!GpuCount().ok()) return "";
  if (!Dnn::Get().status.ok()) return std::string(Dnn::Get().status.message());
  gt_placement place = {.struct_size = sizeof(place)};
  sdk::Host().placement(&place);
  if (place.rank_count > 1) return "jobs of several ranks have not been tested on real GPUs";
  return std::nullopt;
}

}  // namespace geartrain::cuda
