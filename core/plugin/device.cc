#include "core/plugin/device.h"

#include <algorithm>
#include <bit>

#include "absl/strings/numbers.h"
#include "core/base/memory.h"
#include "core/base/placement.h"
#include "core/base/sized_table.h"
#include "core/base/status.h"
#include "core/plugin/device_choice.h"
#include "core/plugin/host.h"
#include "core/plugin/library.h"

namespace geartrain {
namespace {

struct Choice {
  const Plugin* plugin;
  gt_backend table;
  int32_t index = 0;
};

absl::StatusOr<Choice> Choose(const Catalog& catalog, std::string_view name, Among among) {
  const size_t colon = name.find(':');
  int32_t index = 0;
  GT_REQUIRE(colon == std::string_view::npos ||
                 (absl::SimpleAtoi(name.substr(colon + 1), &index) && index >= 0),
             "device '", name, "': what follows the colon must be an index");
  const absl::StatusOr<const Plugin*> plugin =
      name == "auto" ? FirstWithDevice(catalog, among)
                     : catalog.Find(PluginKind::kBackend, name.substr(0, colon));
  if (!plugin.ok()) return Annotate(plugin.status(), absl::StrCat("device '", name, "'"));
  GT_ASSIGN_OR_RETURN(const gt_backend table, LoadBackend(**plugin));
  // The ranks of a host share out its devices.
  if (colon == std::string_view::npos)
    index = Placement().local_rank % std::max(table.device_count(), 1);
  return Choice{*plugin, table, index};
}

absl::Status AbsentError(std::string_view name, const gt_backend& table) {
  const int32_t count = table.device_count();
  return absl::NotFoundError(
      absl::StrCat("device '", name, "' does not exist: ",
                   count > 0 ? absl::StrCat("its back end has ", count) : AbsenceOf(table)));
}

}  // namespace

std::string DeviceName(std::string_view backend, int32_t index) {
  return index == 0 ? std::string(backend) : absl::StrCat(backend, ":", index);
}

std::string AbsenceOf(const gt_backend& table) {
  const char* reason = table.absence != nullptr ? table.absence() : nullptr;
  return reason != nullptr ? reason : "it found no device";
}

Device::Device(Manifest manifest, const gt_backend& table, int32_t index, void* handle)
    : manifest_(std::move(manifest)),
      table_(table),
      index_(index),
      handle_(handle, [close = table.device_close](void* device) {
        if (close != nullptr) close(device);
      }) {}

absl::StatusOr<std::unique_ptr<Device>> Device::Open(const Catalog& catalog, std::string_view name,
                                                     int32_t threads, IfAbsent if_absent) {
  GT_ASSIGN_OR_RETURN(const Choice choice, Choose(catalog, name, Among::kFitForAuto));
  return OpenAt(*choice.plugin, choice.index, threads, if_absent);
}

absl::StatusOr<std::pair<std::string, int32_t>> Device::Find(const Catalog& catalog,
                                                             std::string_view name) {
  GT_ASSIGN_OR_RETURN(const Choice choice, Choose(catalog, name, Among::kAll));
  const std::string found = DeviceName(choice.plugin->manifest.name, choice.index);
  const int32_t count = choice.table.device_count();
  if (choice.index >= count) return AbsentError(found, choice.table);
  return std::pair(found, count);
}

const Device& Device::ForPluginOps() {
  static const gt_backend kTable = {
      .supports = [](void*, const gt_node* node) -> int32_t {
        return node->def->table != nullptr && node->def->table->prepare != nullptr ? 1 : 0;
      },
      .prepare = [](void*, const gt_node* node, gt_context* context,
                    gt_step* step) { return node->def->table->prepare(node, context, step); }};
  static const Device* const kDevice = new Device({.name = "plugin"}, kTable, 0, nullptr);
  return *kDevice;
}

absl::StatusOr<std::unique_ptr<Device>> Device::OpenFallback(const Catalog& catalog,
                                                             int32_t threads) {
  GT_ASSIGN_OR_RETURN(const Plugin* plugin, FirstWithDevice(catalog, Among::kFallbacks));
  return OpenAt(*plugin, 0, threads, IfAbsent::kFail);
}

absl::StatusOr<std::unique_ptr<Device>> Device::OpenAt(const Plugin& plugin, int32_t index,
                                                       int32_t threads, IfAbsent if_absent) {
  GT_ASSIGN_OR_RETURN(const gt_backend table, LoadBackend(plugin));
  const std::string name = DeviceName(plugin.manifest.name, index);
  const std::string subject = absl::StrCat("device '", name, "'");
  const int32_t count = table.device_count();
  const auto imagine = if_absent == IfAbsent::kImagine ? table.device_imagine : nullptr;
  const auto open = index < count ? table.device_open : imagine;
  if (open == nullptr) return AbsentError(name, table);
  void* handle = nullptr;
  GT_RETURN_IF_ERROR(Annotate(AdoptStatus(open(index, threads, &handle)), subject));
  std::unique_ptr<Device> device(new Device(plugin.manifest, table, index, handle));
  GT_ASSIGN_OR_RETURN(device->known_dtypes_, KnownDtypes(plugin));
  if (table.device_threads != nullptr)
    table.device_threads(handle, &device->threads_, &device->cores_);
  if (table.device_memory != nullptr) table.device_memory(handle, &device->memory_);
  const gt_device_memory& memory = device->memory_;
  GT_REQUIRE(memory.alignment <= kHugePageBytes && memory.padding <= kHugePageBytes &&
                 std::popcount(memory.alignment) <= 1,
             subject, ": its alignment is no power of two, or that or its padding is above 2 MiB");
  if (table.accelerator == nullptr) return device;
  const gt_accelerator services = ReadSizedTable(table.accelerator);
  GT_REQUIRE(Accelerator::IsComplete(services) && !plugin.manifest.fallback, subject,
             ": its back end leaves out a function of accelerators, or claims to be the fallback");
  const Accelerator::Identity identity = {
      name, index, std::max<size_t>(memory.alignment, kAlignment), memory.padding};
  device->accelerator_ = std::make_shared<Accelerator>(services, device->handle_, identity);
  return device;
}

size_t Device::Footprint(size_t bytes) const {
  if (bytes == 0) return 0;
  return AlignUp(bytes + memory_.padding, std::max<size_t>(memory_.alignment, kAlignment));
}

std::string Device::name() const { return DeviceName(backend(), index_); }

std::string Device::description() const {
  const char* text =
      table_.device_description != nullptr ? table_.device_description(index_) : nullptr;
  return text != nullptr ? text : "";
}

absl::StatusOr<gt_ceilings> Device::Measure() const {
  gt_ceilings ceilings = {.struct_size = sizeof(gt_ceilings)};
  if (table_.device_measure != nullptr)
    GT_RETURN_IF_ERROR(AdoptStatus(table_.device_measure(handle_.get(), &ceilings)));
  return ceilings;
}

void Device::RunInParallel(size_t count, absl::FunctionRef<void(size_t)> task) const {
  if (table_.device_parallel == nullptr) {
    for (size_t index = 0; index < count; ++index) task(index);
    return;
  }
  table_.device_parallel(
      handle_.get(), count,
      [](void* user, size_t index) { (*static_cast<decltype(task)*>(user))(index); }, &task);
}

absl::StatusOr<Kernel> Device::Prepare(const Node& node, Context& context) const {
  gt_step step = {.struct_size = sizeof(gt_step)};
  absl::Status status =
      CallPlugin(context, [&] { return table_.prepare(handle_.get(), &node, &context, &step); });
  Kernel kernel(step);
  if (accelerator_ != nullptr ? step.enqueue == nullptr : step.run == nullptr)
    status.Update(absl::InternalError("it gave no step"));
  for (const size_t bytes : {step.workspace_bytes, step.together_bytes, step.undo_bytes}) {
    if (bytes > kMaxBytes) status.Update(OutOfMemoryError(bytes));
  }
  if (status.ok()) return kernel;
  return Annotate(
      status, absl::StrCat("the back end '", backend(), "' could not prepare ", node.Describe()));
}

}  // namespace geartrain
