#include "api/pack/packed_settings.h"

#include <algorithm>
#include <utility>

#include "api/config/given_keys.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/packed/packed_file.h"

namespace geartrain {
namespace {

using nlohmann::json;

constexpr const char* kPassLists[] = {"disabled_passes", "enabled_passes"};
constexpr std::string_view kStorableLibraryKeys[] = {
    "compile_gears_ahead", "disabled_passes",      "enabled_passes", "max_plans",
    "memory_budget",       "plugin_options",       "poison_memory",  "shape_handling",
    "strict_gears",        "update_state_in_place"};

std::optional<std::string> SettingsText(const std::string& path) {
  constexpr size_t kEnoughToTell = 64;
  if (!LooksPacked(ReadRegularFile(path, kEnoughToTell).value_or(""))) return std::nullopt;
  absl::StatusOr<std::string> text = ReadPackedSettings(path);
  return text.ok() ? std::optional(*std::move(text)) : std::nullopt;
}

absl::StatusOr<PackedSettings> ParseSettings(const std::string& text) {
  // Copying and printing recurse.
  constexpr int kMaxDepth = 64;
  bool too_deep = false;
  const auto watch = [&](int depth, json::parse_event_t, json&) {
    too_deep = too_deep || depth > kMaxDepth;
    return !too_deep;
  };
  try {
    const json all = json::parse(text, watch);
    if (!too_deep) {
      return PackedSettings{all.at("applied_keys").get<std::set<std::string>>(),
                            all.at("applied_passes").get<std::set<std::string>>(),
                            all.at("stored_keys").get<json::object_t>()};
    }
  } catch (const json::exception& fault) {
    return absl::DataLossError(absl::StrCat("its settings are malformed: ", fault.what()));
  }
  return absl::DataLossError("its settings are nested too deeply");
}

absl::Status CheckGiven(const PackedSettings& settings, const Options& options, const json& given) {
  GT_REQUIRE(!options.training.value_or(given.value("training", given.contains("optimizer"))),
             "training needs the exported model, since a packed file is prepared for inference");
  GT_REQUIRE(given.value("weights", "").empty(),
             "weights cannot replace those of a packed file, which passes have changed; give that "
             "key to `geartrain pack`");
  for (const std::string& key : settings.applied_keys) {
    GT_REQUIRE(
        !given.contains(key) || given[key] == settings.stored_keys.value(key, json()), key,
        " was applied when the file was packed; leave it out, or pack the exported model again");
    GT_REQUIRE(given.value("tp_size", 1U) == 1,
               "tp_size cannot split weights that were packed with ", key,
               "; give both keys to a load of the exported model");
  }
  json rest = given;
  for (const std::string& pass : settings.applied_passes) {
    GT_REQUIRE(!ForgetPass(pass, rest), "the pass '", pass,
               "' ran when the file was packed, so it can no longer be enabled, disabled or given "
               "options");
  }
  return absl::OkStatus();
}

// A given key replaces a stored one, except that each pass and plugin counts as a key of its own.
json Joined(json stored, const json& given) {
  for (const char* list : kPassLists) {
    for (const json& name : given.value(list, json::array())) {
      for (const char* any : kPassLists) {
        if (stored.contains(any)) std::erase(stored[any].get_ref<json::array_t&>(), name);
      }
    }
  }
  for (const auto& [key, value] : given.items()) {
    if (key == "plugin_options" && stored.contains(key)) {
      stored[key].update(value);
    } else if (std::ranges::count(kPassLists, key) > 0) {
      for (const json& name : value) stored[key].push_back(name);
    } else {
      stored[key] = value;
    }
  }
  return stored;
}

absl::StatusOr<Options> ApplySettings(const std::string& path, const std::string& text,
                                      Options options) {
  GT_ASSIGN_OR_RETURN(const Catalog catalog, Catalog::Discover(options.plugin_dirs));
  GT_ASSIGN_OR_RETURN(const json given, GivenKeys(catalog, options));
  const absl::StatusOr<PackedSettings> settings = ParseSettings(text);
  GT_RETURN_IF_ERROR(
      Annotate(settings.ok() ? CheckGiven(*settings, options, given) : settings.status(), path));
  // Reading them as a configuration checks their types.
  const absl::StatusOr<json> stored = GivenKeys(catalog, {.config = settings->stored_keys.dump()});
  GT_RETURN_IF_ERROR(Annotate(stored.status(), path + ": its stored keys"));
  for (const auto& [key, value] : stored->items())
    GT_REQUIRE(CanBeStored(key, catalog), path, ": it stores the key ", key,
               ", which no file may set");
  json keys = Joined(*stored, given);
  for (const std::string& pass : settings->applied_passes) {
    if (catalog.Find(PluginKind::kPass, pass).ok()) keys["disabled_passes"].push_back(pass);
  }
  options.config = keys.dump();
  options.config_overrides.clear();
  return options;
}

}  // namespace

absl::StatusOr<std::optional<PackedSettings>> PackedSettings::Of(const std::string& path) {
  const std::optional<std::string> text = SettingsText(path);
  if (!text) return std::nullopt;
  return ParseSettings(*text);
}

std::string PackedSettings::Text() const {
  return json{{"applied_keys", applied_keys},
              {"applied_passes", applied_passes},
              {"stored_keys", stored_keys}}
      .dump();
}

bool RewritesOnce(const Manifest& manifest) {
  if (manifest.kind != PluginKind::kPass || manifest.stages.empty()) return false;
  const Stage last = std::ranges::max(manifest.stages);
  return last >= GT_STAGE_PREPARE && last < GT_STAGE_GEARS;
}

bool CanBeStored(std::string_view key, const Catalog& catalog) {
  if (key == kComputeDtypeKey || std::ranges::count(kStorableLibraryKeys, key) > 0) return true;
  return std::ranges::any_of(catalog.plugins(), [&](const Plugin& plugin) {
    const Manifest& manifest = plugin.manifest;
    return std::ranges::count(manifest.keys, key, &KeyDef::name) > 0 && !RewritesOnce(manifest) &&
           manifest.needs_key != "enable_mpi";
  });
}

absl::StatusOr<json> GivenKeys(const Catalog& catalog, const Options& options) {
  const absl::StatusOr<std::string> text =
      GivenKeysAsJson(catalog, options.config, options.config_overrides);
  GT_RETURN_IF_ERROR(Annotate(text.status(), "configuration"));
  return json::parse(*text);
}

bool ForgetPass(const std::string& name, json& keys) {
  size_t count = 0;
  for (const char* key : {"disabled_passes", "enabled_passes", "plugin_options"}) {
    if (!keys.contains(key)) continue;
    json& names = keys[key];
    count += names.is_object() ? names.erase(name)
                               : std::erase(names.get_ref<json::array_t&>(), json(name));
    if (names.empty()) keys.erase(key);
  }
  return count > 0;
}

bool IsPackedFile(const std::string& path) { return SettingsText(path).has_value(); }

absl::Status WithOptionsFor(const std::string& path, const Options& options,
                            absl::FunctionRef<absl::Status(const Options&)> work) {
  const std::optional<std::string> text = SettingsText(path);
  GT_ASSIGN_OR_RETURN(const Options joined, text ? ApplySettings(path, *text, options) : options);
  GT_RETURN_IF_ERROR(work(joined));
  // The work opens the file anew, and another may have been moved to its name meanwhile.
  if (const std::optional<std::string> now = SettingsText(path); now && now != text)
    return absl::DataLossError(path + ": the file changed while it was read");
  return absl::OkStatus();
}

}  // namespace geartrain
