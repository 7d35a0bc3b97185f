// torch.autocast on the CPU. The file keeps the region, and leaves its casts to whoever runs it.
#ifndef PLUGINS_PT2_AUTOCAST_H_
#define PLUGINS_PT2_AUTOCAST_H_

#include <optional>

#include "plugins/pt2/trace/tracer.h"

namespace geartrain::pt2 {

// The dtype that products are computed in, where autocast is on.
using Autocast = std::optional<gt_dtype>;

// What holds inside a wrap_with_autocast node.
Autocast EnterAutocast(const FxNode& region, Autocast outside);

// A scope in which the node's arguments stand for their casts, if autocast changes the operator.
std::optional<Scope> CastArguments(Tracer& tracer, const Scope& scope, const FxNode& node,
                                   gt_dtype low);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_AUTOCAST_H_
