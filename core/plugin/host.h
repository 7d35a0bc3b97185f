// The table of services that every plugin receives.
#ifndef CORE_PLUGIN_HOST_H_
#define CORE_PLUGIN_HOST_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/plugin/context.h"
#include "geartrain/plugin_abi.h"

namespace geartrain {

const gt_host& HostTable();

// The bytes of all the buffers that plugins have created on this thread.
size_t BufferBytesCreated();

// Runs a callback that receives `context`. It fails if the callback fails or throws, if a
// service failed during it, or if the work was cancelled.
absl::Status CallPlugin(const Context& context, absl::FunctionRef<gt_status*()> callback);

}  // namespace geartrain

#endif  // CORE_PLUGIN_HOST_H_
