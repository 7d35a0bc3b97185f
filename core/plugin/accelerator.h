// A device with memory of its own, and its queues.
#ifndef CORE_PLUGIN_ACCELERATOR_H_
#define CORE_PLUGIN_ACCELERATOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/base/memory.h"
#include "geartrain/plugin_abi.h"

namespace geartrain {

// A handle to a queue; see gt_accelerator. Sizes may be 0 here.
class Queue {
 public:
  Queue(const gt_accelerator& table, void* handle) : table_(&table), handle_(handle) {}

  void* handle() const { return handle_; }
  absl::Status Copy(gt_copy kind, void* to, const void* from, size_t bytes) const;
  absl::Status Fill(void* to, uint8_t value, size_t bytes) const;
  absl::Status Follow(void* stream) const;
  // Finishes even after a failure, since the queue may still write to the caller's memory. A fault
  // of a step came first, so it takes the place of `status`, unless the device has failed.
  absl::Status Finish(const absl::Status& status = {}) const;
  // Null if the back end keeps no recordings.
  absl::StatusOr<std::shared_ptr<void>> Record(absl::FunctionRef<absl::Status()> enqueue) const;
  absl::Status Replay(void* recording) const;

 private:
  const gt_accelerator* table_;
  void* handle_;
};

// Its blocks and queues keep it, and so its device, open.
class Accelerator : public DeviceMemory, public std::enable_shared_from_this<Accelerator> {
 public:
  struct Identity {
    std::string name;
    int32_t index;
    size_t alignment;
    size_t padding;
  };

  Accelerator(const gt_accelerator& table, std::shared_ptr<void> device, Identity identity)
      : table_(table), device_(std::move(device)), identity_(std::move(identity)) {}
  ~Accelerator() override;

  static bool IsComplete(const gt_accelerator& table);

  const gt_accelerator& table() const { return table_; }
  void* device() const { return device_.get(); }
  const Identity& identity() const { return identity_; }
  size_t Footprint(size_t bytes) const {
    return AlignUp(bytes + identity_.padding, identity_.alignment);
  }

  absl::StatusOr<std::shared_ptr<Queue>> OpenQueue();

  absl::StatusOr<Block> Allocate(size_t bytes) override;
  absl::Status Copy(gt_copy kind, void* to, const void* from, size_t bytes) override;
  absl::Status Clear(const Block& block) override;

  // For a caller's result. Freeing it does not wait for the device: the memory is kept for later
  // calls that follow the same stream, and so come after whatever still reads it.
  absl::StatusOr<Block> AllocateResult(size_t bytes, void* stream);
  // Frees what all devices have kept so.
  static void EmptyCache();

 private:
  absl::Status Transfer(absl::FunctionRef<absl::Status(const Queue&)> enqueue);

  const gt_accelerator table_;
  const std::shared_ptr<void> device_;
  const Identity identity_;
  std::mutex mutex_;
  void* transfers_ = nullptr;  // A queue, opened on first need.
};

}  // namespace geartrain

#endif  // CORE_PLUGIN_ACCELERATOR_H_
