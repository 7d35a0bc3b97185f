#include "api/train/pending_save.h"

#include <tuple>
#include <utility>

#include "core/base/fork.h"
#include "core/base/status.h"

namespace geartrain {

PendingSave::~PendingSave() { LeaveToParent(); }

// A forked child has no thread to wait for, and must not discard the files.
void PendingSave::LeaveToParent() {
  if (generation_ != ForkGeneration()) std::ignore = saving_.release();
}

bool PendingSave::empty() const { return saving_ == nullptr || generation_ != ForkGeneration(); }

void PendingSave::Add(std::unique_ptr<Saving> saving, std::string folder) {
  LeaveToParent();
  saving->GoOnInBackground();
  saving_ = std::move(saving);
  folder_ = std::move(folder);
  generation_ = ForkGeneration();
}

absl::Status PendingSave::Finish() {
  if (empty()) return absl::OkStatus();
  return Annotate(std::exchange(saving_, nullptr)->Finish(), "the last save to " + folder_);
}

absl::Status PendingSave::FinishIfReady() {
  if (empty()) return absl::OkStatus();
  GT_ASSIGN_OR_RETURN(const bool ready, saving_->IsReady());
  return ready ? Finish() : absl::OkStatus();
}

}  // namespace geartrain
