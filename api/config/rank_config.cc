#include "api/config/rank_config.h"

#include <optional>

#include "core/base/status.h"

namespace geartrain {
namespace {

constexpr int64_t kMaxRanks = 1 << 20;

std::optional<int64_t> FsdpDegree(const Config& config) {
  return config.Optional<int64_t>("fsdp_degree");
}

}  // namespace

absl::Status CheckRankKeys(const Config& config) {
  const int64_t degree = FsdpDegree(config).value_or(1);
  GT_REQUIRE(degree > 0, "fsdp_degree must be at least 1");
  GT_REQUIRE(config.Int("tp_size") > 0, "tp_size must be at least 1");
  GT_REQUIRE(config.Int("tp_size") <= kMaxRanks && degree <= kMaxRanks,
             "tp_size and fsdp_degree must be at most ", kMaxRanks);
  const bool shards = degree > 1 || config.IsSet("fsdp_modules");
  GT_REQUIRE(!shards || config.Flag("fsdp_enabled"),
             "fsdp_degree and fsdp_modules need fsdp_enabled");
  GT_REQUIRE(!shards || config.training(), "fsdp_degree and fsdp_modules are for training");
  return absl::OkStatus();
}

int64_t FewestRanks(const Config& config) {
  return config.tp_size() * FsdpDegree(config).value_or(1);
}

absl::Status FitToRanks(int64_t rank_count, Config& config) {
  const std::optional<int64_t> degree = FsdpDegree(config);
  GT_REQUIRE(rank_count <= kMaxRanks, "a job has at most ", kMaxRanks, " ranks");
  GT_REQUIRE(rank_count % FewestRanks(config) == 0, "tp_size ", config.tp_size(),
             degree ? absl::StrCat(" times fsdp_degree ", *degree) : "",
             " does not divide the world size of ", rank_count,
             rank_count == 1 ? "; set enable_mpi, and start the ranks with mpiexec" : "");
  const bool shards = config.training() && config.Flag("fsdp_enabled");
  config.Set("fsdp_degree", degree.value_or(shards ? rank_count / config.tp_size() : 1));
  config.Set("enable_mpi", rank_count > 1);
  return absl::OkStatus();
}

}  // namespace geartrain
