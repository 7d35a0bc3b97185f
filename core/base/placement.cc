#include "core/base/placement.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace geartrain {
namespace {

gt_placement joined = {};
std::atomic<bool> has_joined = false;

// The first of the variables that holds a number.
int32_t FromEnvironment(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* text = std::getenv(name);
    int32_t number = 0;
    if (text != nullptr && absl::SimpleAtoi(text, &number) && number >= 0) return number;
  }
  return 0;
}

// Slurm lists the tasks of each host, as in "4(x2),3" for three hosts. 0 if it does not.
int32_t SlurmTasksOfThisHost() {
  const char* list = std::getenv("SLURM_STEP_TASKS_PER_NODE");
  int64_t host = FromEnvironment({"SLURM_NODEID"});
  for (std::string_view entry : absl::StrSplit(list != nullptr ? list : "", ',')) {
    absl::ConsumeSuffix(&entry, ")");
    const std::pair<std::string_view, std::string_view> numbers = absl::StrSplit(entry, "(x");
    int32_t tasks = 0;
    int32_t hosts = 1;
    if (!absl::SimpleAtoi(numbers.first, &tasks) ||
        (!numbers.second.empty() && !absl::SimpleAtoi(numbers.second, &hosts)))
      return 0;
    if ((host -= hosts) < 0) return tasks;
  }
  return 0;
}

int32_t LocalRankCount() {
  const int32_t count =
      FromEnvironment({"LOCAL_WORLD_SIZE", "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"});
  return std::max(1, count > 0 ? count : SlurmTasksOfThisHost());
}

}  // namespace

gt_placement Placement() {
  if (has_joined.load(std::memory_order_acquire)) return joined;
  return {
      .struct_size = sizeof(gt_placement),
      .rank = FromEnvironment(
          {"RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID", "LOCAL_RANK"}),
      .rank_count = std::max(1, FromEnvironment({"WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE",
                                                 "SLURM_STEP_NUM_TASKS"})),
      .local_rank = FromEnvironment(
          {"LOCAL_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"}),
      .local_rank_count = LocalRankCount(),
      .core_sharers = 1};
}

void SetPlacement(const gt_placement& placement) {
  joined = placement;
  has_joined.store(true, std::memory_order_release);
}

void ExportPlacement(gt_placement* placement) {
  if (placement == nullptr) return;
  gt_placement whole = Placement();
  whole.struct_size = placement->struct_size;
  std::memcpy(placement, &whole, std::min(whole.struct_size, sizeof(whole)));
}

}  // namespace geartrain
