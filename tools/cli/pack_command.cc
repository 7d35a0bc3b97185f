// The command that writes a packed file.
#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/status_macros.h"
#include "tools/cli/api.h"
#include "tools/cli/commands.h"
#include "tools/cli/text.h"

namespace geartrain::cli {

absl::Status Pack(const Flags& flags) {
  GT_ASSIGN_OR_RETURN(const Json report, FetchReport(flags, [&](auto* options, char** text) {
                        return gt_pack(flags.model.c_str(), options, flags.output_file.c_str(),
                                       text);
                      }));
  if (flags.json) {
    PrintJson(report);
    return absl::OkStatus();
  }
  PrintLine(absl::StrCat("Wrote ", flags.output_file, " (", FormatBytes(report.at("bytes")), ")"));
  std::vector<Row> rows;
  for (const Json& pass : report.at("applied_passes")) rows.push_back({Plain(pass)});
  PrintTable("Passes that were applied", "l", rows);
  rows.clear();
  for (const auto& [key, value] : report.at("stored_keys").items())
    rows.push_back({key, Plain(value)});
  PrintTable("Keys that hold at each load", "ll", rows);
  return absl::OkStatus();
}

}  // namespace geartrain::cli
