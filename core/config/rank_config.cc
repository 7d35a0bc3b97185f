#include "core/config/rank_config.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/proto/config.pb.h"

namespace geartrain {
namespace {

constexpr uint32_t kMaxRanks = 1 << 20;
constexpr uint64_t kDefaultBucketBytes = 1 << 20;
constexpr uint64_t kDefaultInFlightBytes = 32 << 20;

}  // namespace

absl::Status CompleteRankKeys(proto::Config& message) {
  GT_REQUIRE(!message.has_fsdp_degree() || message.fsdp_degree() > 0,
             "fsdp_degree must be at least 1");
  if (!message.has_enable_overlap()) message.set_enable_overlap(true);
  if (!message.has_fsdp_enabled()) message.set_fsdp_enabled(true);
  if (!message.has_fsdp_reshard_after_forward()) message.set_fsdp_reshard_after_forward(true);
  if (!message.has_bucket_bytes()) message.set_bucket_bytes(kDefaultBucketBytes);
  if (!message.has_max_in_flight_bytes()) message.set_max_in_flight_bytes(kDefaultInFlightBytes);
  if (!message.has_tp_size()) message.set_tp_size(1);
  GT_REQUIRE(message.tp_size() > 0, "tp_size must be at least 1");
  GT_REQUIRE(message.tp_size() <= kMaxRanks && message.fsdp_degree() <= kMaxRanks,
             "tp_size and fsdp_degree must be at most ", kMaxRanks);
  const bool shards = message.fsdp_degree() > 1 || !message.fsdp_modules().empty();
  GT_REQUIRE(!shards || message.fsdp_enabled(), "fsdp_degree and fsdp_modules need fsdp_enabled");
  GT_REQUIRE(!shards || message.training(), "fsdp_degree and fsdp_modules are for training");
  return absl::OkStatus();
}

int64_t FewestRanks(const Config& config) {
  return int64_t{config.tp_size} * std::max(config.fsdp_degree, 1);
}

absl::Status FitToRanks(int64_t rank_count, Config& config) {
  GT_REQUIRE(rank_count <= kMaxRanks, "a job has at most ", kMaxRanks, " ranks");
  GT_REQUIRE(rank_count % FewestRanks(config) == 0, "tp_size ", config.tp_size,
             config.fsdp_degree > 0 ? absl::StrCat(" times fsdp_degree ", config.fsdp_degree) : "",
             " does not divide the world size of ", rank_count,
             rank_count == 1 ? "; set enable_mpi, and start the ranks with mpiexec" : "");
  if (config.fsdp_degree == 0) {
    const bool shards = config.training && std::get<bool>(config.settings.at("fsdp_enabled")[0]);
    config.fsdp_degree = shards ? static_cast<int32_t>(rank_count / config.tp_size) : 1;
  }
  config.settings["fsdp_degree"] = {int64_t{config.fsdp_degree}};
  config.json["fsdp_degree"] = absl::StrCat(config.fsdp_degree);
  config.settings["enable_mpi"] = {rank_count > 1};
  config.json["enable_mpi"] = rank_count > 1 ? "true" : "false";
  config.given_keys.erase("enable_mpi");
  if (rank_count > 1) config.given_keys.emplace("enable_mpi");
  return absl::OkStatus();
}

}  // namespace geartrain
