#include "api/config/rank_config.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

constexpr int64_t kMaxRanks = 1 << 20;
constexpr int64_t kMaxMicrobatches = 4096;

std::optional<int64_t> FsdpDegree(const Config& config) {
  return config.Optional<int64_t>("fsdp_degree");
}

absl::Status CheckNests(int64_t degree, int64_t experts) {
  GT_REQUIRE(degree % experts == 0 || experts % degree == 0, "one of fsdp_degree ", degree,
             " and ep_size ", experts, " must divide the other");
  return absl::OkStatus();
}

// As in "tp_size 2 times fsdp_degree 4".
std::string FactorsText(const Config& config) {
  std::vector<std::string> factors;
  const bool experts_lead = config.Int("ep_size") > FsdpDegree(config).value_or(1);
  for (const char* key :
       {"pp_size", "cp_size", "tp_size", experts_lead ? "ep_size" : "fsdp_degree"}) {
    const int64_t size = config.Optional<int64_t>(key).value_or(1);
    if (size > 1) factors.push_back(absl::StrCat(key, " ", size));
  }
  return absl::StrJoin(factors, " times ");
}

}  // namespace

absl::Status CheckRankKeys(const Config& config) {
  int64_t product = 1;
  for (const char* key : {"tp_size", "pp_size", "cp_size", "ep_size", "fsdp_degree"}) {
    const int64_t size = config.Optional<int64_t>(key).value_or(1);
    GT_REQUIRE(size > 0, key, " must be at least 1");
    GT_REQUIRE(size <= kMaxRanks, key, " must be at most ", kMaxRanks);
    GT_REQUIRE((product *= size) <= kMaxRanks * kMaxRanks, "a job has at most ", kMaxRanks,
               " ranks");
  }
  GT_REQUIRE(config.Int("microbatches") > 0 && config.Int("microbatches") <= kMaxMicrobatches,
             "microbatches must be from 1 to ", kMaxMicrobatches);
  const int64_t degree = FsdpDegree(config).value_or(1);
  const bool shards = degree > 1 || config.IsSet("fsdp_modules");
  GT_REQUIRE(!shards || config.Flag("fsdp_enabled"),
             "fsdp_degree and fsdp_modules need fsdp_enabled");
  GT_REQUIRE(!shards || config.training(), "fsdp_degree and fsdp_modules are for training");
  for (const char* key : {"pp_size", "microbatches", "cp_size", "ep_size"}) {
    if (config.Int(key) == 1) continue;
    GT_REQUIRE(config.training(), key, " is for training");
    GT_REQUIRE(!config.IsSet("shape_handling"), key, " cannot be used with shape_handling");
  }
  GT_REQUIRE(config.pp_size() == 1 || config.has_optimizer(), "pp_size needs an optimizer");
  GT_REQUIRE(config.pp_size() * config.Int("microbatches") == 1 ||
                 !config.IsSet("fsdp_reshard_after_forward"),
             "with pp_size or microbatches, weights stay gathered for the whole step; leave out "
             "fsdp_reshard_after_forward");
  return CheckNests(degree, config.Int("ep_size"));
}

int64_t RanksPerPart(const Config& config) {
  return config.Int("pp_size") * config.Int("cp_size") * config.Int("tp_size");
}

int64_t FewestRanks(const Config& config) {
  return RanksPerPart(config) * std::max(FsdpDegree(config).value_or(1), config.Int("ep_size"));
}

absl::Status FitToRanks(int64_t rank_count, Config& config) {
  GT_REQUIRE(rank_count <= kMaxRanks, "a job has at most ", kMaxRanks, " ranks");
  GT_REQUIRE(rank_count % FewestRanks(config) == 0, FactorsText(config),
             " does not divide the world size of ", rank_count,
             rank_count == 1 ? "; set enable_mpi, and start the ranks with mpiexec" : "");
  const bool shards = config.training() && config.Flag("fsdp_enabled");
  config.Set("fsdp_degree",
             FsdpDegree(config).value_or(shards ? rank_count / RanksPerPart(config) : 1));
  config.Set("enable_mpi", rank_count > 1);
  // This key brings in the pipeline's pass.
  if (config.pp_size() > 1) config.Set("microbatches", config.Int("microbatches"));
  return absl::OkStatus();
}

}  // namespace geartrain
