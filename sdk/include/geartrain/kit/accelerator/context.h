// A vendor's context, which each thread must make current before it uses the device.
#ifndef GEARTRAIN_KIT_ACCELERATOR_CONTEXT_H_
#define GEARTRAIN_KIT_ACCELERATOR_CONTEXT_H_

#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace geartrain {

// An object of a vendor's library, destroyed with its last copy.
using Handle = std::shared_ptr<void>;

// It lasts as long as the process.
class DeviceContext {
 public:
  virtual ~DeviceContext() = default;

  // Makes it current for the work, and then puts back the caller's.
  absl::Status With(absl::FunctionRef<absl::Status()> work) const;
  // The same for freeing something, whose failure can only be logged.
  void CleanUp(absl::FunctionRef<absl::Status()> work) const;
  Handle Own(void* object, std::function<absl::Status(void*)> destroy) const;

 private:
  virtual absl::Status Enter(void** previous) const = 0;
  virtual absl::Status Leave(void* previous) const = 0;
};

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_ACCELERATOR_CONTEXT_H_
