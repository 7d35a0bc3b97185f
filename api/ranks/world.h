// A job is several processes, its ranks, and the world is this one's link to the others, through a
// transport plugin. A group is ranks that run a collective together (group.h). A team is those that
// share a model, and they meet so that all fail or succeed alike (team.h). A cut says which piece
// of a weight each holds (cut.h).
#ifndef API_RANKS_WORLD_H_
#define API_RANKS_WORLD_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "api/config/config.h"
#include "api/ranks/group.h"
#include "core/base/turn.h"
#include "core/plugin/accelerator.h"
#include "core/plugin/catalog.h"

namespace geartrain {

// Behind gt_mpi_set and gt_mpi_get. Thread-safe.
absl::Status SetMpiSetting(std::string_view key, std::string_view json);
absl::StatusOr<std::string> GetMpiSetting(std::string_view key);

// Lasts as long as the process. A collective that fails cannot be taken back, so it ends the job.
class World {
 public:
  // Applies the configuration's settings, and joins the job if they say so. Null if the model is to
  // stay on this rank.
  static absl::StatusOr<World*> JoinIfEnabled(const Config& config, const Catalog& catalog);
  // Null until then.
  static World* Joined();

  int32_t rank() const { return rank_; }
  Group everyone() const { return {rank_count_, 1}; }
  // Held for the length of a call that communicates. The methods below need it.
  Turn& turn() { return turn_; }
  // Numbers the models, which all ranks load in the same order.
  int64_t NextModelNumber() { return ++models_; }

  // All ranks call this together. The others take channels that are open.
  void Open(Channel channel);
  void* Start(Channel channel, gt_dtype dtype, const void* operand, void* result, size_t count);
  void Wait(void* request);
  void Run(Channel channel, gt_dtype dtype, const void* operand, void* result, size_t count) {
    Wait(Start(channel, dtype, operand, result, count));
  }
  // Fails if the transport has no way to.
  absl::Status CheckCanTransfer() const;
  void* Transfer(Group group, absl::Span<const gt_message> messages);
  // Copies one member's bytes over those of the others.
  void Spread(Group group, int32_t from, void* data, size_t bytes);

  // Collectives for the members' devices. A failure to make a token is an error on every member.
  absl::Status OpenLink(Accelerator& device, Group group);
  gt_status* Start(Accelerator& device, void* queue, Channel channel, gt_dtype dtype,
                   const void* operand, void* result, size_t count);
  // For a failure that leaves the other ranks waiting.
  [[noreturn]] void EndJob(const absl::Status& failure) const;
  // Each member's bytes, which should be few.
  std::vector<std::string> Exchange(Group group, std::string_view mine);
  // The bytes of one rank, on all.
  std::string Broadcast(int32_t from, std::string_view bytes);

 private:
  explicit World(const gt_transport& transport) : transport_(transport) {}

  static absl::StatusOr<World*> Join(const Catalog& catalog);
  static absl::StatusOr<World*> JoinThrough(const Plugin& plugin);
  void FindNeighbours();
  void Leave(int exit_status);
  void EndJobIfFailed(gt_status* status) const;

  const gt_transport transport_;
  int32_t rank_ = 0;
  int32_t rank_count_ = 1;
  int64_t process_ = 0;
  int64_t models_ = 0;
  Turn turn_;
  std::map<Channel, void*> channels_;
  std::map<std::pair<std::string, Group>, void*> links_;  // By device.
};

}  // namespace geartrain

#endif  // API_RANKS_WORLD_H_
