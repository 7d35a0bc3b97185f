#include "api/train/checkpoint.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>

#include "api/formats/checkpoint_names.h"
#include "api/train/description.h"
#include "api/train/snapshots.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

using checkpoint::Description;
using checkpoint::kRest;
using checkpoint::kWeights;
using Path = std::filesystem::path;

bool Leads(const Team* team) { return team == nullptr || team->world().rank() == 0; }

absl::Status CreateFolder(const Path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  return absl::ErrnoToStatus(error.value(), "cannot write");
}

// Null if the run holds the folder already.
absl::StatusOr<FolderLock::Held> ClaimUnlessHeld(const Path& folder, const Claims& claims) {
  const auto holds = [&](const FolderLock::Held& claim) { return claim->Claims(folder); };
  return std::ranges::any_of(claims, holds) ? nullptr : FolderLock::Claim(folder);
}

// A snapshot that is being written. Rank 0 looks after it, and discards it unless it is committed.
class Draft {
 public:
  explicit Draft(Team* team) : team_(team) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (Leads(team_) && !path_.empty()) checkpoint::Discard(path_);
  }

  const Path& path() const { return path_; }

  absl::Status Begin(const Path& folder) {
    std::string name;
    if (Leads(team_)) {
      GT_RETURN_IF_ERROR(checkpoint::CheckReplaceable(folder));
      GT_ASSIGN_OR_RETURN(name, checkpoint::NewSnapshot(folder));
      path_ = folder / name;
    }
    GT_RETURN_IF_ERROR(Meet(team_, "naming a snapshot"));
    if (team_ != nullptr) path_ = folder / team_->world().Broadcast(0, name);
    return absl::OkStatus();
  }

  absl::Status Commit(const Description& description) {
    return Leads(team_) ? checkpoint::Commit(std::exchange(path_, {}), description)
                        : absl::OkStatus();
  }

 private:
  Team* team_;
  Path path_;
};

// A save that replaces `DIR/latest` locks DIR.
absl::StatusOr<FolderLock::Held> LockForReading(const Path& folder) {
  const Path named = folder.has_filename() ? folder : folder.parent_path();
  if (named.filename() == checkpoint::kLatest) {
    absl::StatusOr<FolderLock::Held> lock = FolderLock::ForReading(named.parent_path() / ".");
    if (lock.ok()) return lock;
  }
  return FolderLock::ForReading(folder);
}

absl::StatusOr<std::vector<StoredTensor>> ReadTensors(Team* team, const Path& path,
                                                      Fingerprint expected, Checkpoint& into) {
  GT_ASSIGN_OR_RETURN(const std::shared_ptr<MappedFile> file, MappedFile::Open(path));
  into.files.push_back(file);
  GT_ASSIGN_OR_RETURN(const Fingerprint found, FingerprintOf(team, file->bytes()));
  absl::StatusOr<std::vector<StoredTensor>> tensors =
      absl::DataLossError("it is damaged or cut off: its size or checksum has changed");
  if (found == expected) tensors = ParseSafetensors(file->bytes());
  GT_RETURN_IF_ERROR(file->CheckUnchanged());
  return tensors;
}

}  // namespace

absl::Status Checkpoint::CheckUnchanged() const {
  for (const std::shared_ptr<MappedFile>& file : files)
    GT_RETURN_IF_ERROR(Annotate(file->CheckUnchanged(), Path(file->path()).filename().string()));
  return absl::OkStatus();
}

absl::StatusOr<bool> ClaimFolder(Team* team, const std::string& folder,
                                 const NewCheckpoint& checkpoint, Claims& claims) {
  GT_RETURN_IF_ERROR(Meet(team, "claiming a folder"));
  FolderLock::Held claim;
  FolderLock::Held turn;
  if (Leads(team)) {
    GT_RETURN_IF_ERROR(CreateFolder(folder));
    GT_ASSIGN_OR_RETURN(claim, ClaimUnlessHeld(folder, claims));
    GT_ASSIGN_OR_RETURN(turn, FolderLock::ForWriting(folder));
  }
  Draft draft(team);
  GT_RETURN_IF_ERROR(draft.Begin(folder));
  GT_RETURN_IF_ERROR(Meet(team, "trying a snapshot", CheckStripeOpens(draft.path() / kWeights)));
  bool found = false;
  if (Leads(team)) {
    GT_RETURN_IF_ERROR(checkpoint::Rehearse(draft.path(), FileBytes(checkpoint.weights),
                                            FileBytes(checkpoint.rest)));
    found = !absl::IsNotFound(checkpoint::FindSnapshot(folder).status());
  }
  GT_RETURN_IF_ERROR(Meet(team, "the end of claiming"));
  if (team != nullptr) found = team->world().Broadcast(0, found ? "1" : "0") == "1";
  if (claim != nullptr) claims.push_back(std::move(claim));
  return found;
}

// Rank 0 commits once every rank's stripes are on the disk.
absl::Status WriteCheckpoint(Team* team, const std::string& folder, const NewCheckpoint& checkpoint,
                             const Claims& claims) {
  GT_RETURN_IF_ERROR(Annotate(checkpoint::CheckPosition(checkpoint.position), "the position"));
  GT_RETURN_IF_ERROR(Meet(team, "saving"));
  // The turn comes first here, so that runs without a claim wait for each other.
  FolderLock::Held turn;
  FolderLock::Held claim;
  if (Leads(team)) {
    GT_RETURN_IF_ERROR(CreateFolder(folder));
    GT_ASSIGN_OR_RETURN(turn, FolderLock::ForWriting(folder));
    GT_ASSIGN_OR_RETURN(claim, ClaimUnlessHeld(folder, claims));
  }
  Draft draft(team);
  GT_RETURN_IF_ERROR(draft.Begin(folder));
  Description description = {.updates = checkpoint.updates,
                             .position = std::string(checkpoint.position)};
  GT_ASSIGN_OR_RETURN(description.weights,
                      WriteStriped(team, draft.path() / kWeights, checkpoint.weights));
  GT_ASSIGN_OR_RETURN(description.rest, WriteStriped(team, draft.path() / kRest, checkpoint.rest));
  GT_RETURN_IF_ERROR(draft.Commit(description));
  return Meet(team, "the end of saving");
}

absl::StatusOr<Checkpoint> ReadCheckpoint(Team* team, const std::string& folder) {
  GT_RETURN_IF_ERROR(Meet(team, "opening a checkpoint"));
  GT_ASSIGN_OR_RETURN(const FolderLock::Held turn, LockForReading(folder));
  GT_ASSIGN_OR_RETURN(const Path snapshot, checkpoint::FindSnapshot(folder));
  GT_ASSIGN_OR_RETURN(const Description description, Description::Read(snapshot));
  Checkpoint checkpoint = {description.version, description.position};
  auto weights = ReadTensors(team, snapshot / kWeights, description.weights, checkpoint);
  GT_RETURN_IF_ERROR(Annotate(weights.status(), kWeights));
  auto rest = ReadTensors(team, snapshot / kRest, description.rest, checkpoint);
  GT_RETURN_IF_ERROR(Annotate(rest.status(), kRest));
  checkpoint.weights = *std::move(weights);
  checkpoint.rest = *std::move(rest);
  return checkpoint;
}

}  // namespace geartrain
