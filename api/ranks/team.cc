#include "api/ranks/team.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "api/ranks/working_team.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

thread_local Team* working_team = nullptr;

// How long a call waits for a thread of each other member to bring the same one.
constexpr std::chrono::seconds kPatience(2);
constexpr std::chrono::microseconds kPauseAfterGivingWay(100);

// A step fails with this if it has been sent nonsense, which is likely another rank's fault.
constexpr auto kAborted = static_cast<int64_t>(absl::StatusCode::kAborted);

uint32_t Checksum(std::string_view bytes) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
}

std::string Shortened(std::string_view line) {
  constexpr size_t kLongest = 300;
  return line.size() > kLongest ? absl::StrCat(line.substr(0, kLongest), "...") : std::string(line);
}

}  // namespace

absl::Status Team::Do(absl::FunctionRef<absl::Status()> work) {
  for (;; std::this_thread::sleep_for(kPauseAfterGivingWay)) {
    const std::scoped_lock lock(world_.turn());
    all_know_ = gave_way_ = false;
    Team* const outer = std::exchange(working_team, this);
    absl::Status status = AdoptStatus(Guarded(work));
    working_team = outer;
    if (!gave_way_) return status.ok() || all_know_ ? status : Meet("a failure", status);
  }
}

absl::Status Team::FailTogether(absl::Status status) {
  all_know_ = true;
  return status;
}

int32_t Team::RankOf(size_t member) const {
  return world_.rank() - group_.MemberOf(world_.rank()) + static_cast<int32_t>(member);
}

std::vector<Team::Report> Team::GatherReports(const Report& mine) {
  std::vector<Report> all(group_.size);
  world_.Run({group_}, GT_I64, &mine, all.data(), sizeof(Report) / sizeof(int64_t));
  return all;
}

absl::Status Team::Meet(std::string_view occasion, const absl::Status& status, Alike alike) {
  return Judge(GatherReports({model_, Checksum(occasion), status.raw_code(), alike.checksum, 1}),
               occasion, status, alike);
}

absl::Status Team::MeetInAnyOrder(std::string_view occasion, Alike alike) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  for (bool is_final = false;; is_final = std::chrono::steady_clock::now() > deadline) {
    const Report mine = {model_, Checksum(occasion), 0, alike.checksum, is_final ? 1 : 0};
    const std::vector<Report> all = GatherReports(mine);
    const auto follows = [&](const Report& report) {
      return report.model == all[0].model && report.checksum == all[0].checksum;
    };
    const auto is_elsewhere = [&](const Report& report) {
      return report.code != 0 || report.occasion != mine.occasion;
    };
    if (all[0].is_final != 0 || std::ranges::all_of(all, follows) ||
        std::ranges::any_of(all, is_elsewhere))
      return Judge(all, occasion, {}, alike);
    gave_way_ = !follows(mine);
    if (gave_way_) return absl::AbortedError("another call goes first");
  }
}

absl::Status Team::Judge(const std::vector<Report>& all, std::string_view occasion,
                         const absl::Status& status, Alike alike) {
  const auto has_failed = [](const Report& report) { return report.code != 0; };
  const auto failed = std::ranges::max_element(all, {}, [](const Report& report) {
    return report.code == 0 ? 0 : report.code == kAborted ? 1 : 2;
  });
  if (has_failed(*failed)) {
    const std::vector<std::string> messages = world_.Exchange(group_, status.message());
    const size_t member = failed - all.begin();
    const auto others = std::ranges::count_if(all, has_failed) - 1;
    return FailTogether({failed->code == kAborted ? absl::StatusCode::kInvalidArgument
                                                  : static_cast<absl::StatusCode>(failed->code),
                         absl::StrCat("rank ", RankOf(member),
                                      others > 0 ? absl::StrCat(" (and ", others, " more)") : "",
                                      ": ", messages[member])});
  }
  for (size_t i = 1; i < all.size(); ++i) {
    if (all[i].model == all[0].model && all[i].occasion == all[0].occasion) continue;
    const std::vector<std::string> occasions = world_.Exchange(
        group_, absl::StrCat(occasion, model_ > 0 ? absl::StrCat(" of model ", model_) : ""));
    return FailTogether(absl::FailedPreconditionError(
        absl::StrCat("the ranks are out of step: rank ", RankOf(0), " is at ", occasions[0],
                     ", and rank ", RankOf(i), " at ", occasions[i])));
  }
  for (size_t i = 1; i < all.size(); ++i) {
    const size_t first = i % alike.period - i % alike.span;
    if (all[i].checksum == all[first].checksum) continue;
    return FailTogether(absl::InvalidArgumentError(absl::StrCat(
        "rank ", RankOf(first), " and rank ", RankOf(i), " must have the same ", alike.what)));
  }
  return absl::OkStatus();
}

absl::Status Team::Compare(std::string_view what, const std::vector<std::string>& lines,
                           int32_t span) {
  GT_RETURN_IF_ERROR(Meet(absl::StrCat("comparing the ", what)));
  const std::string text = absl::StrJoin(lines, std::string_view("\0", 1));
  const std::vector<std::string> sums = world_.Exchange(group_, absl::StrCat(Checksum(text)));
  int32_t rank = 0;
  while (rank < group_.size && sums[rank] == sums[rank - rank % span]) ++rank;
  if (rank == group_.size) return absl::OkStatus();

  const int32_t first = rank - rank % span;
  std::vector<std::string> left = absl::StrSplit(world_.Broadcast(first, text), '\0');
  std::vector<std::string> right = absl::StrSplit(world_.Broadcast(rank, text), '\0');
  const size_t place = std::ranges::mismatch(left, right).in1 - left.begin();
  for (std::vector<std::string>* side : {&left, &right}) side->resize(place + 1, "nothing more");
  return FailTogether(absl::FailedPreconditionError(
      absl::StrCat("the ranks differ in their ", what, ":\n  rank ", first, ": ",
                   Shortened(left[place]), "\n  rank ", rank, ": ", Shortened(right[place]))));
}

Team* WorkingTeam() { return working_team; }

absl::Status DoTogether(Team* team, absl::FunctionRef<absl::Status()> work) {
  return team != nullptr ? team->Do(work) : work();
}

absl::Status Meet(Team* team, std::string_view occasion, const absl::Status& status, Alike alike) {
  return team != nullptr ? team->Meet(occasion, status, alike) : status;
}

}  // namespace geartrain
