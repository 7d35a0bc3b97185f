// Takes a queue's copies to and from the host through a bounded buffer of pinned memory, which is
// the only kind that a device reads and writes while the host goes on.
#ifndef GEARTRAIN_KIT_ACCELERATOR_STAGING_H_
#define GEARTRAIN_KIT_ACCELERATOR_STAGING_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"

namespace geartrain {

class Staging {
 public:
  class Port {
   public:
    virtual ~Port() = default;
    virtual absl::StatusOr<std::shared_ptr<std::byte>> AllocatePinned(size_t bytes) = 0;
    virtual absl::Status StartUpload(void* to, const void* pinned, size_t bytes) = 0;
    virtual absl::Status StartDownload(void* pinned, const void* from, size_t bytes) = 0;
    // Waits for all that the queue holds.
    virtual absl::Status Synchronize() = 0;
  };

  explicit Staging(Port& port) : port_(port) {}

  absl::Status Upload(void* to, const void* from, size_t bytes);
  absl::Status Download(void* to, const void* from, size_t bytes);
  // Synchronizes, and completes the downloads. After a failure it forgets them.
  absl::Status Drain();

 private:
  struct Pending {
    std::byte* to;
    const std::byte* pinned;
    size_t bytes;
  };

  absl::StatusOr<std::byte*> Reserve(size_t bytes);

  Port& port_;
  std::shared_ptr<std::byte> buffer_;
  size_t capacity_ = 0;
  size_t used_ = 0;
  std::vector<Pending> downloads_;
};

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_ACCELERATOR_STAGING_H_
