// Finds the nodes that came from the `forward` of a torch.autograd.Function.
#ifndef PLUGINS_PT2_FUNCTION_NODES_H_
#define PLUGINS_PT2_FUNCTION_NODES_H_

#include <unordered_map>

#include "plugins/pt2/file/program.h"

namespace geartrain::pt2 {

enum class FunctionSign {
  // Dynamo's own mark, which it only gives where an argument required a gradient.
  kMarked,
  // A call of `forward` that is no module's, or of `apply`.
  kStackTrace,
  // The view that autograd makes of an argument that is given back as it is. A module's backward
  // hooks leave one too.
  kViewOfItself,
};

using FunctionNodes = std::unordered_map<const FxNode*, FunctionSign>;

// Includes the nodes of regions and branches.
FunctionNodes FindFunctionNodes(const Program& program);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_FUNCTION_NODES_H_
