// A convolution with input dilation, as in the gradient of a strided one, mostly multiplies zeros.
// Each phase of its result needs only a plain convolution with some of the taps.
#ifndef PLUGINS_LAYOUT_PHASES_H_
#define PLUGINS_LAYOUT_PHASES_H_

#include "geartrain/sdk/builder.h"

namespace geartrain {

// Builds a value that replaces the node's result, or gives null.
sdk::Value SplitIntoPhases(sdk::Builder& builder, sdk::Node conv);

}  // namespace geartrain

#endif  // PLUGINS_LAYOUT_PHASES_H_
