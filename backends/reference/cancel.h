// Lets a long kernel end early when its call has been cancelled.
#ifndef BACKENDS_REFERENCE_CANCEL_H_
#define BACKENDS_REFERENCE_CANCEL_H_

#include <stdexcept>

#include "geartrain/sdk/status.h"

namespace geartrain::reference {

// The SDK catches the exception.
inline void ThrowIfCancelled() {
  if (sdk::Host().trace_begin() < 0) throw std::runtime_error("cancelled");
}

}  // namespace geartrain::reference

#endif  // BACKENDS_REFERENCE_CANCEL_H_
