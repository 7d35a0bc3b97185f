// geartrain.h: several ranks.
#include <algorithm>
#include <vector>

#include "api/c_api/boundary.h"
#include "api/ranks/team.h"
#include "core/base/logging.h"
#include "core/base/placement.h"
#include "core/base/status.h"

namespace geartrain {

extern "C" {

GT_EXPORT gt_status* gt_mpi_set(const char* key, const char* json) {
  return Guarded([&] {
    GT_REQUIRE(key != nullptr && json != nullptr, "the key or the value is null");
    return SetMpiSetting(key, json);
  });
}

GT_EXPORT gt_status* gt_mpi_get(const char* key, char** json) {
  return GiveText(json, [&]() -> Text {
    GT_REQUIRE(key != nullptr, "the key is null");
    return GetMpiSetting(key);
  });
}

GT_EXPORT void gt_ranks_placement(gt_placement* placement) { ExportPlacement(placement); }

GT_EXPORT gt_status* gt_ranks_sum(double* numbers, size_t count) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(numbers != nullptr || count == 0, "the numbers are null");
    World* world = World::Joined();
    if (world == nullptr) return absl::OkStatus();
    Team team(*world, world->everyone().size, /*model=*/0);
    return team.Do([&] {
      const std::vector<double> mine(numbers, numbers + count);
      GT_RETURN_IF_ERROR(team.Meet(absl::StrCat("a sum of ", count, " numbers")));
      if (count > 0)
        world->Run({world->everyone(), GT_ALL_SUM}, GT_F64, mine.data(), numbers, count);
      return absl::OkStatus();
    });
  });
}

GT_EXPORT void gt_log_rank0(gt_log_level level, const char* file, int32_t line,
                            const char* message) {
  FreeStatus(Guarded([&] {
    if (message != nullptr && Rank0LogEnabled(level))
      Log(level, file != nullptr ? file : "", line, message);
    return absl::OkStatus();
  }));
}

}  // extern "C"
}  // namespace geartrain
