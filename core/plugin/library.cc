#include "core/plugin/library.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_join.h"
#include "core/base/logging.h"
#include "core/base/memory.h"
#include "core/base/sized_table.h"
#include "core/base/status.h"
#include "core/plugin/host.h"

namespace geartrain {
namespace {

absl::StatusOr<gt_plugin> Enter(void* library) {
  const auto entry = reinterpret_cast<gt_plugin_entry_fn>(dlsym(library, GT_PLUGIN_ENTRY_NAME));
  GT_REQUIRE(entry != nullptr, "its library does not export " GT_PLUGIN_ENTRY_NAME);
  const gt_plugin* description = nullptr;
  GT_RETURN_IF_ERROR(AdoptStatus(Caught([&] {
    description = entry(&HostTable());
    return absl::OkStatus();
  })));
  GT_REQUIRE(description != nullptr, "its library needs a newer geartrain");
  return ReadSizedTable(description);
}

absl::StatusOr<gt_plugin> OpenLibrary(const Plugin& plugin) {
  static absl::NoDestructor<std::mutex> mutex;
  // By handle, since several paths may lead to one library.
  static absl::NoDestructor<std::map<void*, absl::StatusOr<gt_plugin>>> entered;
  const std::scoped_lock lock(*mutex);
  const Stopwatch stopwatch;
  // A library that runs out of memory as it starts cannot say so, and would end the process.
  constexpr size_t kRoomToStart = size_t{8} << 20;
  void* library = dlopen(plugin.library_path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
  if (library == nullptr) {
    GT_RETURN_IF_ERROR(AllocateBlock(kRoomToStart).status());
    library = dlopen(plugin.library_path.c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  if (library == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("its library does not load: ", dlerror()));
  }
  if (const auto known = entered->find(library); known != entered->end()) return known->second;
  absl::StatusOr<gt_plugin> description = Enter(library);
  if (!absl::IsResourceExhausted(description.status())) entered->emplace(library, description);
  GT_LOG(INFO, "loaded ", plugin.library_path, " in ", stopwatch.milliseconds(), " ms");
  return description;
}

bool IsComplete(const gt_frontend& table) { return table.read != nullptr; }
bool IsComplete(const gt_pass& table) { return table.run != nullptr; }
bool IsComplete(const gt_backend& table) {
  return table.device_count != nullptr && table.device_open != nullptr &&
         table.supports != nullptr && table.prepare != nullptr;
}

bool IsComplete(const gt_operator& table) { return table.infer != nullptr; }
bool IsComplete(const gt_transport& table) {
  return table.join != nullptr && table.open != nullptr && table.start != nullptr &&
         table.wait != nullptr && table.leave != nullptr && table.abort != nullptr;
}

// The table that a library registers, by its kind and name.
struct Wanted {
  PluginKind kind;
  std::string_view name;
};

template <typename Table>
absl::StatusOr<Table> FindTable(const Plugin& plugin, Wanted wanted,
                                const Table* const* gt_plugin::* tables,
                                size_t gt_plugin::* count) {
  const Manifest& manifest = plugin.manifest;
  GT_ASSIGN_OR_RETURN(const gt_plugin library, OpenLibrary(plugin));
  GT_REQUIRE(library.abi_version == manifest.abi_version, "the manifest says ABI version ",
             manifest.abi_version, ", but its library was built for version ", library.abi_version);
  std::vector<std::string_view> others;
  for (size_t i = 0; library.*tables != nullptr && i < library.*count; ++i) {
    if ((library.*tables)[i] == nullptr) continue;
    const Table table = ReadSizedTable((library.*tables)[i]);
    if (table.name == nullptr) continue;
    if (table.name == wanted.name) {
      GT_REQUIRE(IsComplete(table), "its library leaves out a required function");
      return table;
    }
    others.emplace_back(table.name);
  }
  return absl::FailedPreconditionError(
      absl::StrCat("its library registers no ", KindName(wanted.kind), " named '", wanted.name, "'",
                   others.empty() ? "" : ", only ", absl::StrJoin(others, ", ")));
}

template <typename Table>
absl::StatusOr<Table> Load(const Plugin& plugin, Wanted wanted,
                           const Table* const* gt_plugin::* tables, size_t gt_plugin::* count) {
  GT_RETURN_IF_ERROR(plugin.error);
  absl::StatusOr<Table> table = FindTable(plugin, wanted, tables, count);
  if (!table.ok()) return Annotate(table.status(), plugin.manifest_path);
  return table;
}

}  // namespace

absl::StatusOr<gt_frontend> LoadFrontend(const Plugin& plugin) {
  return Load(plugin, {PluginKind::kFrontend, plugin.manifest.name}, &gt_plugin::frontends,
              &gt_plugin::frontend_count);
}

absl::StatusOr<gt_pass> LoadPass(const Plugin& plugin) {
  return Load(plugin, {PluginKind::kPass, plugin.manifest.name}, &gt_plugin::passes,
              &gt_plugin::pass_count);
}

absl::StatusOr<gt_backend> LoadBackend(const Plugin& plugin) {
  return Load(plugin, {PluginKind::kBackend, plugin.manifest.name}, &gt_plugin::backends,
              &gt_plugin::backend_count);
}

absl::StatusOr<gt_transport> LoadTransport(const Plugin& plugin) {
  return Load(plugin, {PluginKind::kTransport, plugin.manifest.name}, &gt_plugin::transports,
              &gt_plugin::transport_count);
}

absl::StatusOr<gt_operator> LoadOperator(const Plugin& plugin, std::string_view name) {
  return Load(plugin, {PluginKind::kOperator, name}, &gt_plugin::operators,
              &gt_plugin::operator_count);
}

absl::StatusOr<uint64_t> KnownDtypes(const Plugin& plugin) {
  constexpr uint64_t kOneToTen = 0b111'1111'1110;
  GT_ASSIGN_OR_RETURN(const gt_plugin library, OpenLibrary(plugin));
  return library.dtypes != 0 ? library.dtypes : kOneToTen;
}

absl::Status CheckKnowsDtypes(std::string_view plugin, uint64_t known, const Node& node) {
  const gt_dtype dtype = FindUnknownDtype(node, known);
  if (dtype == 0) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat("the plugin '", plugin, "' does not know ",
                                               gt_dtype_name(dtype),
                                               "; build it with the current headers"));
}

absl::Status CheckLoads(const Plugin& plugin) {
  for (const std::string& name : plugin.manifest.operators) {
    GT_RETURN_IF_ERROR(LoadOperator(plugin, name).status());
  }
  switch (plugin.manifest.kind) {
    case PluginKind::kFrontend:
      return LoadFrontend(plugin).status();
    case PluginKind::kPass:
      return LoadPass(plugin).status();
    case PluginKind::kBackend:
      return LoadBackend(plugin).status();
    case PluginKind::kTransport:
      return LoadTransport(plugin).status();
    default:
      return plugin.error;
  }
}

}  // namespace geartrain
