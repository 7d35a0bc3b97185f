// Loads plugins' libraries, which then stay for the life of the process.
#ifndef CORE_PLUGIN_LIBRARY_H_
#define CORE_PLUGIN_LIBRARY_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/graph.h"
#include "core/plugin/catalog.h"
#include "geartrain/plugin_abi.h"

namespace geartrain {

// Each gives a full-sized copy of the table that the library registers under the manifest's name,
// with every required function present.
absl::StatusOr<gt_frontend> LoadFrontend(const Plugin& plugin);
absl::StatusOr<gt_pass> LoadPass(const Plugin& plugin);
absl::StatusOr<gt_backend> LoadBackend(const Plugin& plugin);
absl::StatusOr<gt_transport> LoadTransport(const Plugin& plugin);
// The same for one of the manifest's `operators`.
absl::StatusOr<gt_operator> LoadOperator(const Plugin& plugin, std::string_view name);

// The dtypes that the library may be offered, as in gt_plugin.
absl::StatusOr<uint64_t> KnownDtypes(const Plugin& plugin);
// Says that the node has a dtype that is not among them.
absl::Status CheckKnowsDtypes(std::string_view plugin, uint64_t known, const Node& node);

// Loads a plugin of any kind, to learn whether it is usable.
absl::Status CheckLoads(const Plugin& plugin);

}  // namespace geartrain

#endif  // CORE_PLUGIN_LIBRARY_H_
