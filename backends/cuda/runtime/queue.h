// The streams of one call at a time.
#ifndef BACKENDS_CUDA_RUNTIME_QUEUE_H_
#define BACKENDS_CUDA_RUNTIME_QUEUE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/cuda/runtime/gpu.h"
#include "geartrain/sdk/accelerator.h"
#include "support/staging.h"

namespace geartrain::cuda {

// A way in which a step's data can be wrong. "$0" in the message stands for the value at fault.
struct Fault {
  absl::StatusCode code;
  std::string message;
};

// What a kernel that meets one leaves; see Raise in kernels/prelude.cu.
struct FaultRecord {
  static constexpr size_t kMaxKinds = 32;

  const std::vector<Fault>* site;
  int64_t kind;
  int64_t values[kMaxKinds];
};

// Kernels run on one stream, copies to and from the host on a second, and collectives on a third.
class Queue : public sdk::Queue, private Staging::Port {
 public:
  static absl::StatusOr<std::unique_ptr<Queue>> Open(Gpu& gpu);

  sdk::Status Copy(gt_copy kind, void* to, const void* from, size_t bytes) override;
  sdk::Status Fill(void* to, uint8_t value, size_t bytes) override;
  sdk::Status Follow(void* stream) override;
  sdk::Status Finish() override;
  sdk::Status Record(const std::function<sdk::Status()>& enqueue,
                     std::unique_ptr<sdk::Recording>* recording) override;
  sdk::Status Replay(sdk::Recording& recording) override;
  sdk::Status Start(const sdk::Collective& collective) override;
  sdk::Status Wait(const void* result) override;

  // These are for steps, which make the context current.
  Gpu& gpu() const { return gpu_; }
  absl::StatusOr<void*> ComputeStream() { return Use(kCompute); }
  // It is set to that stream.
  absl::StatusOr<void*> DnnHandle();
  void* fault_address() const { return fault_address_; }

 private:
  enum Role : uint8_t { kCompute, kCopy, kCommunication, kRoleCount };

  explicit Queue(Gpu& gpu) : gpu_(gpu), staging_(*this) {}

  absl::Status Create();
  absl::StatusOr<Handle> NewEvent() const;
  // Puts what `later` gets from now on behind what `earlier` holds.
  absl::Status Order(void* earlier, void* later) const;
  // The stream for the next piece of work, behind the last piece.
  absl::StatusOr<void*> Use(Role role);
  absl::Status Await(void* stream) const;
  absl::StatusOr<Handle> Capture(const std::function<sdk::Status()>& enqueue);

  absl::StatusOr<std::shared_ptr<std::byte>> AllocatePinned(size_t bytes) override;
  absl::Status StartUpload(void* to, const void* pinned, size_t bytes) override;
  absl::Status StartDownload(void* pinned, const void* from, size_t bytes) override;
  absl::Status Synchronize() override;

  Gpu& gpu_;
  std::array<Handle, kRoleCount> streams_;
  Role last_ = kCompute;
  Handle event_;
  Handle dnn_;
  Staging staging_;
  std::shared_ptr<std::byte> fault_;  // In host memory that the device writes.
  void* fault_address_ = nullptr;
  bool records_ = true;

  std::map<const void*, Handle> in_flight_;  // The event that ends each collective, by its result.
  std::vector<Handle> spare_events_;
  std::set<void*> links_;
  double timeout_seconds_ = 0;
};

}  // namespace geartrain::cuda

#endif  // BACKENDS_CUDA_RUNTIME_QUEUE_H_
