// Loads plugins' libraries, which then stay for the life of the process.
#ifndef CORE_PLUGIN_LIBRARY_H_
#define CORE_PLUGIN_LIBRARY_H_

#include <string_view>

#include "absl/status/statusor.h"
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

// Loads a plugin of any kind, to learn whether it is usable.
absl::Status CheckLoads(const Plugin& plugin);

}  // namespace geartrain

#endif  // CORE_PLUGIN_LIBRARY_H_
