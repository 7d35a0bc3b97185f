// The host's side of plugins. A plugin is a folder with a manifest and a shared library, and the
// catalog lists them without loading any. A library is loaded when it is first needed (library.h).
// It receives the host table, whose functions are all that it can call (host.h), and a context with
// each callback (context.h). An opened device of a back end prepares kernels (device.h).
#ifndef CORE_PLUGIN_CATALOG_H_
#define CORE_PLUGIN_CATALOG_H_

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/manifest/manifest.h"

namespace geartrain {

struct Plugin {
  Manifest manifest;
  std::string manifest_path;
  std::string library_path;
  // Why the plugin is unusable, as far as its files tell. The message names the manifest.
  absl::Status error;
};

class Catalog {
 public:
  // Searches the installation, GEARTRAIN_PLUGIN_PATH and then `folders`, which must exist. A folder
  // is one plugin's, or holds plugins' folders.
  static absl::StatusOr<Catalog> Discover(const std::vector<std::string>& folders);

  const std::vector<std::string>& search_path() const { return search_path_; }
  const std::vector<Plugin>& plugins() const { return plugins_; }

  // The highest priority comes first, and ties go by name. Unusable plugins are included.
  std::vector<const Plugin*> OfKind(PluginKind kind) const;
  // Fails unless exactly one plugin has the name and it is usable.
  absl::StatusOr<const Plugin*> Find(PluginKind kind, std::string_view name) const;
  // Says that no plugin has the name, and suggests one.
  absl::Status NotFoundError(PluginKind kind, std::string_view name) const;

 private:
  void Search(const std::filesystem::path& folder);
  void Add(const std::filesystem::path& folder);

  std::vector<std::string> search_path_;
  std::set<std::string> real_manifest_paths_;
  std::vector<Plugin> plugins_;
};

}  // namespace geartrain

#endif  // CORE_PLUGIN_CATALOG_H_
