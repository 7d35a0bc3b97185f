#include "core/plugin/catalog.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/base/logging.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace geartrain {
namespace {

namespace fs = std::filesystem;

constexpr char kManifestName[] = "manifest.textproto";
constexpr size_t kMaxManifestBytes = size_t{1} << 20;

bool IsFolder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool HasManifest(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(folder / kManifestName, ignored));
}

// Beside this library, or else beside the file that it is a link to.
fs::path FindInstalledFolder() {
  Dl_info info = {};
  if (dladdr(kManifestName, &info) == 0 || info.dli_fname == nullptr) return {};
  // A bare name is that of a program found through PATH, not of a file in the working directory.
  const fs::path library = info.dli_fname;
  if (!library.has_parent_path()) return {};
  std::error_code ignored;
  const fs::path beside = fs::absolute(library, ignored).parent_path() / "geartrain/plugins";
  const fs::path beside_target =
      fs::canonical(library, ignored).parent_path() / "geartrain/plugins";
  return !IsFolder(beside) && beside_target.is_absolute() && IsFolder(beside_target) ? beside_target
                                                                                     : beside;
}

// Found as the library loads, because its path may be relative to the working directory of the
// time.
const absl::NoDestructor<fs::path> kInstalledFolder(FindInstalledFolder());

absl::Status ReadPlugin(const fs::path& folder, Plugin& plugin) {
  GT_ASSIGN_OR_RETURN(const std::string text,
                      ReadRegularFile(plugin.manifest_path, kMaxManifestBytes));
  GT_REQUIRE(text.size() < kMaxManifestBytes, "is too large to be a manifest");
  GT_RETURN_IF_ERROR(ParseManifest(text, plugin.manifest));
  plugin.library_path = folder / plugin.manifest.library;
  return Annotate(ReadRegularFile(plugin.library_path, 0).status(),
                  "its library " + plugin.library_path);
}

absl::Status CheckDistinct(const Manifest& manifest, const Plugin& other) {
  const auto taken = [&](const char* what, const std::string& name) {
    return absl::FailedPreconditionError(
        absl::StrCat("the ", what, " '", name, "' is already taken by ", other.manifest_path));
  };
  if (manifest.name == other.manifest.name) return taken("name", manifest.name);
  const auto op = std::ranges::find_first_of(manifest.operators, other.manifest.operators);
  if (op != manifest.operators.end()) return taken("operator", *op);
  const auto key = std::ranges::find_first_of(manifest.keys, other.manifest.keys, {}, &KeyDef::name,
                                              &KeyDef::name);
  return key != manifest.keys.end() ? taken("key", key->name) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<Catalog> Catalog::Discover(const std::vector<std::string>& folders) {
  Catalog catalog;
  if (!kInstalledFolder->empty()) catalog.Search(*kInstalledFolder);
  if (const char* setting = std::getenv("GEARTRAIN_PLUGIN_PATH")) {
    for (const std::string_view folder : absl::StrSplit(setting, ':', absl::SkipEmpty()))
      catalog.Search(folder);
  }
  for (const std::string& folder : folders) {
    if (!IsFolder(folder))
      return absl::NotFoundError(absl::StrCat("there is no plugin folder '", folder, "'"));
    catalog.Search(folder);
  }
  return catalog;
}

void Catalog::Search(const fs::path& folder) {
  std::error_code error;
  const fs::path root = fs::absolute(folder, error);
  if (std::ranges::count(search_path_, root.string()) > 0) return;
  search_path_.push_back(root);
  if (HasManifest(root)) return Add(root);
  std::vector<fs::path> children;
  for (fs::directory_iterator entry(root, error), end; !error && entry != end;
       entry.increment(error)) {
    if (HasManifest(entry->path())) children.push_back(entry->path());
  }
  std::ranges::sort(children);
  for (const fs::path& child : children) Add(child);
  if (children.empty() && IsFolder(root))
    GT_LOG(WARNING, "there is no ", kManifestName, " in ", root.string(), " or in its folders");
}

void Catalog::Add(const fs::path& folder) {
  Plugin plugin = {.manifest_path = folder / kManifestName};
  std::error_code error;
  const fs::path real_path = fs::canonical(plugin.manifest_path, error);
  if (!real_manifest_paths_.insert(error ? plugin.manifest_path : real_path.string()).second)
    return;

  absl::Status status = ReadPlugin(folder, plugin);
  std::string& name = plugin.manifest.name;
  if (name.empty()) name = (folder / "").parent_path().filename();
  for (const Plugin& other : plugins_) {
    if (status.ok() && other.error.ok()) status = CheckDistinct(plugin.manifest, other);
  }
  plugin.error = Annotate(status, plugin.manifest_path);
  plugins_.push_back(std::move(plugin));
}

std::vector<const Plugin*> Catalog::OfKind(PluginKind kind) const {
  std::vector<const Plugin*> found;
  for (const Plugin& plugin : plugins_) {
    if (plugin.manifest.kind == kind) found.push_back(&plugin);
  }
  std::ranges::stable_sort(found, [](const Plugin* a, const Plugin* b) {
    return std::tie(b->manifest.priority, a->manifest.name) <
           std::tie(a->manifest.priority, b->manifest.name);
  });
  return found;
}

absl::StatusOr<const Plugin*> Catalog::Find(PluginKind kind, std::string_view name) const {
  const Plugin* found = nullptr;
  for (const Plugin& plugin : plugins_) {
    if (plugin.manifest.name != name) continue;
    GT_RETURN_IF_ERROR(plugin.error);
    if (plugin.manifest.kind == kind) found = &plugin;
  }
  if (found == nullptr) return NotFoundError(kind, name);
  return found;
}

absl::Status Catalog::NotFoundError(PluginKind kind, std::string_view name) const {
  std::vector<std::string> names;
  for (const Plugin* plugin : OfKind(kind)) names.push_back(plugin->manifest.name);
  const std::string lead = absl::StrCat("there is no ", KindName(kind), " named '", name, "'");
  if (names.empty()) return absl::NotFoundError(lead + " in " + absl::StrJoin(search_path_, ":"));
  // Back ends' names are too short to guess from: 'gpu' is nearest to 'npu'.
  return absl::NotFoundError(lead + (kind == PluginKind::kBackend
                                         ? "; installed are " + absl::StrJoin(names, ", ")
                                         : SuggestNearest(name, names)));
}

}  // namespace geartrain
