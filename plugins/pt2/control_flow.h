// Turns torch.cond into `case`, and torch.while_loop into `loop`.
#ifndef PLUGINS_PT2_CONTROL_FLOW_H_
#define PLUGINS_PT2_CONTROL_FLOW_H_

#include "plugins/pt2/autocast.h"
#include "plugins/pt2/trace/tracer.h"

namespace geartrain::pt2 {

// Each gives false, with no complaint, if the node depends on a refused value that has no stand-in.
bool TranslateCond(Tracer& tracer, Scope& scope, const FxNode& node, Autocast autocast);
// Serves torch's map too.
bool TranslateScan(Tracer& tracer, Scope& scope, const FxNode& node, Autocast autocast);
bool TranslateWhile(Tracer& tracer, Scope& scope, const FxNode& node, Autocast autocast);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_CONTROL_FLOW_H_
