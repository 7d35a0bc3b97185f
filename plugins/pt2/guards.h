// The conditions on sizes that the export relied on.
#ifndef PLUGINS_PT2_GUARDS_H_
#define PLUGINS_PT2_GUARDS_H_

#include <vector>

#include "plugins/pt2/trace/tracer.h"

namespace geartrain::pt2 {

// `inputs` are the user's, one for each leaf of the program's args and kwargs.
void RequireGuards(const Program& program, const std::vector<const Argument*>& inputs,
                   const Scope& scope, Tracer& tracer);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_GUARDS_H_
