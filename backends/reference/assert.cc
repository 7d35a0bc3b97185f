// Fails a call whose data break a condition.
#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "backends/reference/kernel.h"
#include "backends/reference/loop.h"

namespace geartrain::reference {

Kernel Assert(sdk::Node node) {
  const int64_t count = Product(node.operand(0).sizes());
  const std::string message(node.GetString("message"));
  Kernel kernel;
  kernel.run = [=](const Call& call) {
    *static_cast<uint8_t*>(call.results[0]) = 1;
    const auto* holds = static_cast<const uint8_t*>(call.operands[0]);
    const int64_t failed = std::find(holds, holds + count, 0) - holds;
    if (failed == count) return absl::OkStatus();
    return absl::InvalidArgumentError(
        count == 1 ? message : absl::StrCat(message, " (element ", failed, " of ", count, ")"));
  };
  return kernel;
}

}  // namespace geartrain::reference
