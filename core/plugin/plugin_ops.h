// Turns the operators that plugins register into op definitions.
#ifndef CORE_PLUGIN_PLUGIN_OPS_H_
#define CORE_PLUGIN_PLUGIN_OPS_H_

#include <memory>

#include "core/ir/op_def.h"
#include "core/plugin/catalog.h"

namespace geartrain {

// Loads a plugin's library when one of its ops is first asked for. It needs the catalog no longer.
std::shared_ptr<const OpLibrary> PluginOpsOf(const Catalog& catalog);

}  // namespace geartrain

#endif  // CORE_PLUGIN_PLUGIN_OPS_H_
