// Keeps the ranks that share a model in step. They meet before anything that cannot be undone, so a
// failure on one becomes the same error on all, and nobody waits for a rank that has given up.
#ifndef API_RANKS_TEAM_H_
#define API_RANKS_TEAM_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "api/ranks/world.h"

namespace geartrain {

// What each run of `span` consecutive members must have alike, and so must those that lie `period`
// apart.
struct Alike {
  uint32_t checksum = 0;
  int32_t span = 1;
  std::string_view what;
  int32_t period = INT32_MAX;
};

class Team {
 public:
  // The members are consecutive ranks. `model` tells this team from others of the same members.
  Team(World& world, int32_t size, int64_t model) : world_(world), group_{size, 1}, model_(model) {}

  World& world() const { return world_; }
  Group group() const { return group_; }
  // The same model's team of all ranks, which load it together.
  Team Everyone() const { return {world_, world_.everyone().size, model_}; }

  // Does the work in the world's turn. If it fails on this rank alone, the others learn so when
  // they next meet, so work that succeeds must end after a meeting.
  absl::Status Do(absl::FunctionRef<absl::Status()> work);

  // The rest is for that work. Each fails on all members or on none.

  // Fails if a member brings a failure, or has come for something else.
  absl::Status Meet(std::string_view occasion, const absl::Status& status = {}, Alike alike = {});
  // The same where threads may bring their calls in a different order on each member. The first
  // member's call goes ahead. The work of a thread that has another is given up, and done again.
  absl::Status MeetInAnyOrder(std::string_view occasion, Alike alike);
  // For a team of all ranks, of which each run of `span` must have the same lines. The error shows
  // the first that differs.
  absl::Status Compare(std::string_view what, const std::vector<std::string>& lines,
                       int32_t span = INT32_MAX);

 private:
  struct Report {
    int64_t model;
    int64_t occasion;
    int64_t code;
    int64_t checksum;
    int64_t is_final;  // Its sender will not wait for another thread.
  };

  std::vector<Report> GatherReports(const Report& mine);
  absl::Status Judge(const std::vector<Report>& all, std::string_view occasion,
                     const absl::Status& status, Alike alike);
  absl::Status FailTogether(absl::Status status);
  int32_t RankOf(size_t member) const;

  World& world_;
  Group group_;
  int64_t model_;
  bool all_know_ = false;  // Of the failure of the current work.
  bool gave_way_ = false;
};

// These take a null team for a model that has one rank.
absl::Status DoTogether(Team* team, absl::FunctionRef<absl::Status()> work);
absl::Status Meet(Team* team, std::string_view occasion, const absl::Status& status = {},
                  Alike alike = {});

}  // namespace geartrain

#endif  // API_RANKS_TEAM_H_
