// geartrain.h: the files that a load reads.
#include "api/c_api/boundary.h"
#include "api/c_api/json.h"
#include "api/compile/compiler.h"
#include "core/base/status.h"
#include "geartrain/geartrain.h"

namespace geartrain {

extern "C" GT_EXPORT gt_status* gt_input_files(const gt_options* options, char** json) {
  return GiveText(json, [&]() -> Text {
    GT_ASSIGN_OR_RETURN(const Options read, ReadOptions(options));
    GT_ASSIGN_OR_RETURN(const auto setup, ReadSetup(read));
    const auto& [catalog, config] = setup;
    Json files = Json::array();
    if (!config->String("weights").empty()) files.push_back(config->String("weights"));
    for (const Plugin& plugin : catalog.plugins()) {
      files.push_back(plugin.manifest_path);
      if (!plugin.library_path.empty()) files.push_back(plugin.library_path);
    }
    return Dump({{"files", files}});
  });
}

}  // namespace geartrain
