#include "api/train/checkpoint.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <future>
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

class SnapshotSaving : public Saving {
 public:
  SnapshotSaving(Team* team, Path folder) : team_(team), folder_(std::move(folder)), draft_(team) {}

  absl::Status Write(const NewCheckpoint& checkpoint, const Claims& claims) {
    // The turn comes first here, so that runs without a claim wait for each other.
    if (Leads(team_)) {
      GT_RETURN_IF_ERROR(CreateFolder(folder_));
      GT_ASSIGN_OR_RETURN(turn_, FolderLock::ForWriting(folder_));
      GT_ASSIGN_OR_RETURN(claim_, ClaimUnlessHeld(folder_, claims));
    }
    GT_RETURN_IF_ERROR(draft_.Begin(folder_));
    description_ = {.updates = checkpoint.updates, .position = std::string(checkpoint.position)};
    GT_ASSIGN_OR_RETURN(description_.weights, WriteFile(kWeights, checkpoint.weights));
    GT_ASSIGN_OR_RETURN(description_.rest, WriteFile(kRest, checkpoint.rest));
    return absl::OkStatus();
  }

  void GoOnInBackground() override {
    // Ranks commit in a later call, for which no reader should have to wait.
    if (team_ != nullptr) turn_.reset();
    background_ = std::async(std::launch::async, [this] { return WorkAlone(); });
  }

  absl::StatusOr<bool> IsReady() const override {
    const bool ready = background_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    if (team_ == nullptr) return ready;
    GT_RETURN_IF_ERROR(team_->Meet("asking about a save"));
    return std::ranges::count(team_->world().Exchange(team_->group(), ready ? "1" : "0"), "0") == 0;
  }

  // Rank 0 commits once every rank's stripes are on the disk.
  absl::Status Finish() override {
    const absl::Status status = background_.valid() ? background_.get() : WorkAlone();
    if (team_ == nullptr) return status;
    GT_RETURN_IF_ERROR(team_->Meet("the end of a checkpoint's files", status));
    if (Leads(team_) && turn_ == nullptr) {
      GT_ASSIGN_OR_RETURN(turn_, FolderLock::ForWriting(folder_));
    }
    return team_->Meet("the end of saving", draft_.Commit(description_));
  }

 private:
  absl::StatusOr<Fingerprint> WriteFile(const char* name, const TensorSource& tensors) {
    GT_ASSIGN_OR_RETURN(OpenFile file, OpenForStripe(draft_.path() / name));
    return WriteStriped(team_, files_.emplace_back(std::move(file)), tensors);
  }

  absl::Status WorkAlone() {
    absl::Status status;
    for (const OpenFile& file : std::exchange(files_, {})) {
      if (fsync(file.descriptor()) != 0 && errno != EINVAL) status.Update(WriteError());
    }
    if (team_ != nullptr) return status;
    if (status.ok()) status = draft_.Commit(description_);
    claim_.reset();
    turn_.reset();
    return status;
  }

  Team* team_;
  Path folder_;
  FolderLock::Held turn_;
  FolderLock::Held claim_;
  Draft draft_;
  Description description_;
  std::vector<OpenFile> files_;
  std::future<absl::Status> background_;  // Last, so that its thread ends first.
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
  GT_RETURN_IF_ERROR(
      Meet(team, "trying a snapshot", OpenForStripe(draft.path() / kWeights).status()));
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

absl::StatusOr<std::unique_ptr<Saving>> Saving::Start(Team* team, const std::string& folder,
                                                      const NewCheckpoint& checkpoint,
                                                      const Claims& claims) {
  GT_RETURN_IF_ERROR(Annotate(checkpoint::CheckPosition(checkpoint.position), "the position"));
  GT_RETURN_IF_ERROR(Meet(team, "saving"));
  // The program may change its directory meanwhile.
  std::error_code ignored;
  auto saving = std::make_unique<SnapshotSaving>(team, std::filesystem::absolute(folder, ignored));
  GT_RETURN_IF_ERROR(saving->Write(checkpoint, claims));
  return saving;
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
