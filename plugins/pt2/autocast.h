// torch.autocast on the CPU. The file keeps the region, and leaves its casts to whoever runs it.
#ifndef PLUGINS_PT2_AUTOCAST_H_
#define PLUGINS_PT2_AUTOCAST_H_

#include <optional>
#include <string_view>

#include "plugins/pt2/trace/tracer.h"

namespace geartrain::pt2 {

// The dtype that products are computed in, where autocast is on.
struct AutocastMode {
  gt_dtype low;
  std::string_view device;  // Only the tensors that were there at export are cast.
};
using Autocast = std::optional<AutocastMode>;

// What holds inside a wrap_with_autocast node.
Autocast EnterAutocast(const FxNode& region, Autocast outside);

// A scope in which the node's arguments stand for their casts, if autocast changes the operator.
std::optional<Scope> CastArguments(Tracer& tracer, const Scope& scope, const FxNode& node,
                                   AutocastMode mode);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_AUTOCAST_H_
