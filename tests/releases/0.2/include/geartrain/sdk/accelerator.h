// For back ends whose devices have memory of their own. Each method is described beside its
// function in gt_accelerator.
#ifndef GEARTRAIN_SDK_ACCELERATOR_H_
#define GEARTRAIN_SDK_ACCELERATOR_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "geartrain/sdk/plugin.h"

namespace geartrain::sdk {

class Recording {
 public:
  virtual ~Recording() = default;
};

// One member's part in a collective.
struct Collective {
  void* link;
  gt_collective kind;
  gt_dtype dtype;
  const void* operand;
  void* result;
  size_t count;
  double timeout_seconds;
};

class Queue {
 public:
  virtual ~Queue() = default;
  virtual Status Copy(gt_copy kind, void* to, const void* from, size_t bytes) = 0;
  virtual Status Fill(void* to, uint8_t value, size_t bytes) = 0;
  virtual Status Follow(void* stream) = 0;
  virtual Status Finish() = 0;
  // Leaving `*recording` null has the core enqueue the work every time.
  virtual Status Record(const std::function<Status()>& /*enqueue*/,
                        std::unique_ptr<Recording>* /*recording*/) {
    return {};
  }
  virtual Status Replay(Recording& /*recording*/) { return {GT_UNIMPLEMENTED, "it cannot replay"}; }
  // Called only once a link is open.
  virtual Status Start(const Collective& /*collective*/) { return {GT_INTERNAL, "it has no link"}; }
  virtual Status Wait(const void* /*result*/) { return {GT_INTERNAL, "it has no link"}; }
};

// Its steps are QueuedSteps. A subclass also has these:
//   static constexpr int32_t kDlpackType;
//   static constexpr size_t kTokenBytes;  // 0 without collectives.
class Accelerator : public Backend {
 public:
  virtual Status Allocate(size_t bytes, void** memory) = 0;
  virtual void Release(void* memory) noexcept = 0;
  virtual Status OpenQueue(std::unique_ptr<Queue>* queue) = 0;
  virtual Status MakeToken(void* /*token*/) { return {GT_UNIMPLEMENTED, "it has no collectives"}; }
  virtual Status OpenLink(const void* /*token*/, int32_t /*member*/, int32_t /*members*/,
                          void** /*link*/) {
    return {GT_UNIMPLEMENTED, "it has no collectives"};
  }
};

namespace internal {

template <typename Owner, auto kMethod, typename... Arguments>
gt_status* Forward(void* owner, Arguments... arguments) {
  return Guarded([&] { return (static_cast<Owner*>(owner)->*kMethod)(arguments...); });
}

inline void ExportQueue(gt_accelerator& table) {
  table.queue_close = [](void* queue) { delete static_cast<Queue*>(queue); };
  table.copy = Forward<Queue, &Queue::Copy>;
  table.fill = Forward<Queue, &Queue::Fill>;
  table.follow = Forward<Queue, &Queue::Follow>;
  table.finish = Forward<Queue, &Queue::Finish>;
  table.record = [](void* queue, gt_status* (*enqueue)(void*), void* user, void** recording) {
    return Guarded([&] {
      std::unique_ptr<Recording> kept;
      Status status =
          static_cast<Queue*>(queue)->Record([&] { return Status::Adopt(enqueue(user)); }, &kept);
      if (status.ok()) *recording = kept.release();
      return status;
    });
  };
  table.replay = [](void* queue, void* recording) {
    return Guarded(
        [&] { return static_cast<Queue*>(queue)->Replay(*static_cast<Recording*>(recording)); });
  };
  table.recording_free = [](void* recording) { delete static_cast<Recording*>(recording); };
  table.start = [](void* queue, void* link, gt_collective kind, gt_dtype dtype, const void* operand,
                   void* result, size_t count, double timeout_seconds) {
    const Collective collective = {link, kind, dtype, operand, result, count, timeout_seconds};
    return Guarded([&] { return static_cast<Queue*>(queue)->Start(collective); });
  };
  table.wait = Forward<Queue, &Queue::Wait>;
}

template <typename T>
GEARTRAIN_PLUGIN_LOCAL gt_backend AcceleratorTable() {
  static gt_accelerator table = {};
  table.struct_size = sizeof(table);
  table.dlpack_type = T::kDlpackType;
  table.allocate = Forward<T, &T::Allocate>;
  table.release = [](void* device, void* memory) { static_cast<T*>(device)->Release(memory); };
  table.queue_open = [](void* device, void** queue) {
    return Guarded([&] {
      std::unique_ptr<Queue> opened;
      Status status = static_cast<T*>(device)->OpenQueue(&opened);
      if (status.ok()) *queue = opened.release();
      return status;
    });
  };
  ExportQueue(table);
  table.token_bytes = T::kTokenBytes;
  table.link_token = Forward<T, &T::MakeToken>;
  table.link_open = Forward<T, &T::OpenLink>;
  gt_backend backend = BackendTable<T>();
  backend.accelerator = &table;
  return backend;
}

}  // namespace internal
}  // namespace geartrain::sdk

#define GEARTRAIN_REGISTER_ACCELERATOR(Class) \
  GEARTRAIN_REGISTER(gt_backend, AcceleratorTable, Class)

#endif  // GEARTRAIN_SDK_ACCELERATOR_H_
