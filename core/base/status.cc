#include "core/base/status.h"

#include <exception>
#include <memory>
#include <new>

#include "core/base/fork.h"

namespace geartrain {
namespace {

gt_status* OutOfMemory() {
  // The message fits inside the string, so this allocates nothing.
  static gt_status status = {GT_RESOURCE_EXHAUSTED, "out of memory"};
  return &status;
}

// A thread's first exception allocates the runtime's thread-local data, and aborts if it cannot. So
// that is done ahead, before memory runs out.
void PrepareToThrow() { [[maybe_unused]] const volatile int count = std::uncaught_exceptions(); }

}  // namespace

gt_status* NewStatus(gt_code code, std::string_view message) noexcept {
  try {
    return new gt_status{code == GT_OK ? GT_INTERNAL : code, std::string(message)};
  } catch (const std::exception&) {
    return OutOfMemory();
  }
}

void FreeStatus(gt_status* status) noexcept {
  if (status != OutOfMemory()) delete status;
}

absl::Status AdoptStatus(gt_status* status) {
  if (status == nullptr) return absl::OkStatus();
  const std::unique_ptr<gt_status, decltype(&FreeStatus)> owner(status, FreeStatus);
  return {static_cast<absl::StatusCode>(status->code), status->message};
}

gt_status* Caught(absl::FunctionRef<absl::Status()> body) noexcept {
  try {
    const absl::Status status = body();
    return status.ok() ? nullptr : NewStatus(status.raw_code(), status.message());
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  } catch (const std::exception& error) {
    return NewStatus(GT_INTERNAL, error.what());
  } catch (...) {
    return NewStatus(GT_INTERNAL, "an exception of unknown type was thrown");
  }
}

gt_status* Guarded(absl::FunctionRef<absl::Status()> body) noexcept {
  const ForkBarrier barrier;
  PrepareToThrow();
  return Caught(body);
}

}  // namespace geartrain
