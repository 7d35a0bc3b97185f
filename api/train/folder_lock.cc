#include "api/train/folder_lock.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

#include "api/formats/checkpoint_names.h"
#include "core/base/cancel.h"
#include "core/base/fork.h"
#include "geartrain/kit/files.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain {
namespace {

// A child that kept a descriptor would keep its lock after the parent's death. So all are listed
// for it to close, and without a mutex, which a fork could catch locked.
struct DescriptorSlot {
  std::atomic<int> descriptor;
  DescriptorSlot* next;
};
std::atomic<DescriptorSlot*> descriptor_slots = nullptr;

[[maybe_unused]] const int kClosesLocksOnFork = pthread_atfork(nullptr, nullptr, [] {
  for (DescriptorSlot* slot = descriptor_slots; slot != nullptr; slot = slot->next) {
    if (const int descriptor = slot->descriptor.exchange(-1); descriptor >= 0) close(descriptor);
  }
});

std::atomic<int>& ListDescriptor(int descriptor) {
  for (DescriptorSlot* slot = descriptor_slots; slot != nullptr; slot = slot->next) {
    if (int none = -1; slot->descriptor.compare_exchange_strong(none, descriptor))
      return slot->descriptor;
  }
  auto* slot = new DescriptorSlot{descriptor, descriptor_slots};
  while (!descriptor_slots.compare_exchange_weak(slot->next, slot)) {
  }
  return slot->descriptor;
}

}  // namespace

FolderLock::FolderLock(int descriptor)
    : descriptor_(ListDescriptor(descriptor)), process_(getpid()) {}

FolderLock::~FolderLock() {
  if (process_ != getpid()) return;
  if (!claimed_.empty() && Claims(claimed_)) unlink((claimed_ / checkpoint::kLock).c_str());
  // A child may have been forked before the descriptor was listed.
  flock(descriptor_, LOCK_UN);
  close(descriptor_.exchange(-1));
}

absl::StatusOr<FolderLock::Held> FolderLock::Wait(const std::filesystem::path& folder, int kind) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot open the checkpoint's folder");
  Held lock(new FolderLock(descriptor));
  while (flock(descriptor, kind | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    GT_RETURN_IF_ERROR(Poll());
    const ForkWindow window;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return lock;
}

absl::StatusOr<FolderLock::Held> FolderLock::ForReading(const std::filesystem::path& folder) {
  return Wait(folder, LOCK_SH);
}

absl::StatusOr<FolderLock::Held> FolderLock::ForWriting(const std::filesystem::path& folder) {
  return Wait(folder, LOCK_EX);
}

// It locks a file that is open for writing, since NFS shows no other lock to other hosts.
absl::StatusOr<FolderLock::Held> FolderLock::Claim(const std::filesystem::path& folder) {
  // A holder deletes the file as it leaves, maybe just after it was opened here.
  for (int attempt = 0; attempt < 8; ++attempt) {
    const int descriptor =
        open((folder / checkpoint::kLock).c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (descriptor < 0) return WriteError();
    Held lock(new FolderLock(descriptor));
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) break;
    if (!lock->Claims(folder)) continue;
    std::error_code ignored;
    lock->claimed_ = std::filesystem::absolute(folder, ignored);
    return lock;
  }
  return absl::FailedPreconditionError(
      "another run holds this folder; let it end, or name another folder");
}

bool FolderLock::Claims(const std::filesystem::path& folder) const {
  struct stat held{};
  struct stat named{};
  return process_ == getpid() && fstat(descriptor_, &held) == 0 &&
         stat((folder / checkpoint::kLock).c_str(), &named) == 0 && IsSameFile(held, named);
}

}  // namespace geartrain
