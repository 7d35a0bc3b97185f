// The checks that a call makes of its data.
#include "backends/reference/kernel.h"
#include "geartrain/kit/checks.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::reference {

Kernel Assert(sdk::Node node) {
  return {[check = RunTimeCheck(node)](const Call& call) {
    return ToAbsl(check.Run(call.operands, call.results[0]));
  }};
}

}  // namespace geartrain::reference
