#include "geartrain/kit/accelerator/context.h"

#include <new>
#include <string>
#include <utility>

#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/status.h"

namespace geartrain {

absl::Status DeviceContext::With(absl::FunctionRef<absl::Status()> work) const {
  void* previous = nullptr;
  GT_RETURN_IF_ERROR(Enter(&previous));
  absl::Status status;
  try {
    status = work();
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("out of host memory");
  }
  status.Update(Leave(previous));
  return status;
}

void DeviceContext::CleanUp(absl::FunctionRef<absl::Status()> work) const {
  // Cancelled means that the process is ending, and the library has gone first.
  const absl::Status status = With(work);
  if (!status.ok() && !absl::IsCancelled(status))
    GEARTRAIN_LOG(WARNING, std::string(status.message()));
}

Handle DeviceContext::Own(void* object, std::function<absl::Status(void*)> destroy) const {
  return {object, [this, destroy = std::move(destroy)](void* owned) {
            CleanUp([&] { return destroy(owned); });
          }};
}

}  // namespace geartrain
