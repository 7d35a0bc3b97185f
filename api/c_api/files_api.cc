// geartrain.h: the files that a load reads, and packed ones.
#include "api/c_api/boundary.h"
#include "api/c_api/json.h"
#include "api/pack/pack.h"
#include "core/base/reserve.h"
#include "core/base/status.h"
#include "core/packed/packed_file.h"
#include "geartrain/geartrain.h"

namespace geartrain {

extern "C" {

GT_EXPORT gt_status* gt_input_files(const gt_options* options, char** json) {
  return GiveText(json, [&]() -> Text {
    GT_ASSIGN_OR_RETURN(const Options read, ReadOptions(options));
    GT_ASSIGN_OR_RETURN(const std::vector<std::string> files, InputFiles(read));
    return Dump({{"files", files}});
  });
}

GT_EXPORT gt_status* gt_pack(const char* path, const gt_options* options, const char* output,
                             char** json) {
  return GiveText(json, [&]() -> Text {
    GT_REQUIRE(path != nullptr && output != nullptr, "the path or the output is null");
    GT_ASSIGN_OR_RETURN(const Options read, ReadOptions(options));
    GT_RETURN_IF_ERROR(MemoryReserve::Check());
    GT_ASSIGN_OR_RETURN(const Packed packed, PackModel(path, read, output));
    nlohmann::json report = nlohmann::json::parse(packed.settings.Text());
    report["format_version"] = kPackedVersion;
    report["bytes"] = packed.bytes;
    return report.dump();
  });
}

}  // extern "C"
}  // namespace geartrain
