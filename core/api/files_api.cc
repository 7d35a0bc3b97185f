// geartrain.h: the files that a load reads.
#include "core/api/boundary.h"
#include "core/api/json.h"
#include "core/base/status.h"
#include "core/compile/compiler.h"
#include "geartrain/geartrain.h"

namespace geartrain {

extern "C" GT_EXPORT gt_status* gt_input_files(const gt_options* options, char** json) {
  return GiveText(json, [&]() -> Text {
    GT_ASSIGN_OR_RETURN(const Options read, ReadOptions(options));
    const absl::StatusOr<Config> config = ParseConfig(read.config, read.config_overrides);
    GT_RETURN_IF_ERROR(Annotate(config.status(), "configuration"));
    GT_ASSIGN_OR_RETURN(const Catalog catalog, Catalog::Discover(read.plugin_dirs));
    Json files = Json::array();
    if (!config->weights.empty()) files.push_back(config->weights);
    for (const Plugin& plugin : catalog.plugins()) {
      files.push_back(plugin.manifest_path);
      if (!plugin.library_path.empty()) files.push_back(plugin.library_path);
    }
    return Dump({{"files", files}});
  });
}

}  // namespace geartrain
