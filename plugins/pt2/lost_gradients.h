// What an export leaves out of the way that gradients go.
#ifndef PLUGINS_PT2_LOST_GRADIENTS_H_
#define PLUGINS_PT2_LOST_GRADIENTS_H_

#include "absl/status/status.h"
#include "geartrain/sdk/context.h"
#include "plugins/pt2/file/program.h"

namespace geartrain::pt2 {

// Refuses a program that cannot give the module's gradients, and warns of one that may not.
absl::Status CheckKeepsGradients(const Program& program, sdk::Context context);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_LOST_GRADIENTS_H_
