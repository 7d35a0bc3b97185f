// An opened device of a back end, and the steps that it prepares.
#ifndef CORE_PLUGIN_DEVICE_H_
#define CORE_PLUGIN_DEVICE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "core/plugin/accelerator.h"
#include "core/plugin/catalog.h"
#include "core/plugin/context.h"
#include "geartrain/plugin_abi.h"

namespace geartrain {

// What a call of a step did not have to do; see gt_step's `skipped`.
struct SkippedWork {
  double flops = 0;
  double bytes = 0;
};

// A gt_step that owns its state. It must not outlive its device.
class Kernel {
 public:
  Kernel() = default;
  explicit Kernel(const gt_step& table) : table_(table) {}
  // Another handle to a kernel, which it keeps alive.
  explicit Kernel(std::shared_ptr<const Kernel> owner)
      : table_(owner->table_), owner_(std::move(owner)) {}
  Kernel(Kernel&& other) noexcept
      : table_(std::exchange(other.table_, {})), owner_(std::move(other.owner_)) {}
  Kernel& operator=(Kernel&& other) noexcept {
    std::swap(table_, other.table_);
    std::swap(owner_, other.owner_);
    return *this;
  }
  ~Kernel() {
    if (owner_ == nullptr && table_.destroy != nullptr) table_.destroy(table_.state);
  }

  gt_status* Run(const void* const* operands, void* const* results, void* workspace) const {
    return table_.run(table_.state, operands, results, workspace);
  }
  gt_status* Enqueue(const Queue& queue, const void* const* operands, void* const* results,
                     void* workspace) const {
    return table_.enqueue(table_.state, queue.handle(), operands, results, workspace);
  }
  // Null unless it can run together with others.
  const void* shared_weights() const {
    return table_.run_together != nullptr ? table_.shared_weights : nullptr;
  }
  size_t shared_bytes() const { return table_.shared_bytes; }
  size_t together_bytes() const { return table_.together_bytes; }
  gt_step_call CallOf(const void* const* operands, void* const* results, void* workspace) const {
    return {table_.state, operands, results, workspace};
  }
  gt_status* RunTogether(absl::Span<const gt_step_call> calls, void* scratch) const {
    return table_.run_together(calls.data(), calls.size(), scratch);
  }

  // 0 unless it can take back what it writes in place.
  size_t undo_bytes() const {
    return table_.save != nullptr && table_.restore != nullptr ? table_.undo_bytes : 0;
  }
  gt_status* Save(const void* const* operands, void* record) const {
    return table_.save(table_.state, operands, record);
  }
  void Restore(const void* record, void* result) const {
    table_.restore(table_.state, record, result);
  }

  size_t workspace_bytes() const { return table_.workspace_bytes; }
  const char* name() const { return table_.kernel != nullptr ? table_.kernel : ""; }
  double flops() const { return table_.flops; }
  SkippedWork Skipped(const void* workspace) const {
    SkippedWork work;
    if (table_.skipped != nullptr)
      table_.skipped(table_.state, workspace, &work.flops, &work.bytes);
    return work;
  }
  bool MayOverwrite(size_t operand) const {
    return operand < 64 && (table_.in_place_operands >> operand & 1) != 0;
  }

 private:
  gt_step table_ = {};
  std::shared_ptr<const Kernel> owner_;
};

// What to do about a device that is not there.
enum class IfAbsent : uint8_t { kFail, kImagine };

class Device {
 public:
  // `name` is "auto", or a back end's name with an optional ":index".
  static absl::StatusOr<std::unique_ptr<Device>> Open(const Catalog& catalog, std::string_view name,
                                                      int32_t threads,
                                                      IfAbsent if_absent = IfAbsent::kFail);
  // A device and how many its back end has. Here "auto" also takes what is untested on hardware.
  static absl::StatusOr<std::pair<std::string, int32_t>> Find(const Catalog& catalog,
                                                              std::string_view name);
  // Runs the ops that plugins define, with the kernels that come with them.
  static const Device& ForPluginOps();
  static absl::StatusOr<std::unique_ptr<Device>> OpenFallback(const Catalog& catalog,
                                                              int32_t threads);

  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  const std::string& backend() const { return manifest_.name; }
  bool is_fallback() const { return manifest_.fallback; }
  const std::string& delegate() const { return manifest_.delegate; }
  const std::vector<std::string>& wanted_passes() const { return manifest_.passes; }
  std::string name() const;
  std::string description() const;
  absl::StatusOr<gt_ceilings> Measure() const;
  // That a step may use, and that the process has.
  int32_t threads() const { return threads_; }
  int32_t cores() const { return cores_; }
  // As device_parallel. The task does not throw.
  void RunInParallel(size_t count, absl::FunctionRef<void(size_t)> task) const;
  // Null if its steps run on host memory.
  Accelerator* accelerator() const { return accelerator_.get(); }
  // 0 if it is not known.
  uint64_t capacity() const { return memory_.capacity; }
  // What a buffer of this size takes on the device: a multiple of kAlignment.
  size_t Footprint(size_t bytes) const;

  bool Supports(const Node& node) const {
    return FindUnknownDtype(node, known_dtypes_) == 0 && table_.supports(handle_.get(), &node) != 0;
  }
  absl::StatusOr<Kernel> Prepare(const Node& node, Context& context) const;

 private:
  Device(Manifest manifest, const gt_backend& table, int32_t index, void* handle);

  static absl::StatusOr<std::unique_ptr<Device>> OpenAt(const Plugin& plugin, int32_t index,
                                                        int32_t threads, IfAbsent if_absent);

  Manifest manifest_;
  gt_backend table_;
  int32_t index_;
  int32_t threads_ = 1;
  int32_t cores_ = 1;
  uint64_t known_dtypes_ = sdk::AllDtypeBits();
  std::shared_ptr<void> handle_;
  std::shared_ptr<Accelerator> accelerator_;
  gt_device_memory memory_ = {.struct_size = sizeof(gt_device_memory)};
};

// "cpu" for the first device, then "cpu:1" and so on.
std::string DeviceName(std::string_view backend, int32_t index);
// Why a back end has no device.
std::string AbsenceOf(const gt_backend& table);

}  // namespace geartrain

#endif  // CORE_PLUGIN_DEVICE_H_
