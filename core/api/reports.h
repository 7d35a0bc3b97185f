// The JSON reports of the C API; docs/c-api.md lists their keys.
#ifndef CORE_API_REPORTS_H_
#define CORE_API_REPORTS_H_

#include <string>

#include "absl/status/statusor.h"
#include "core/model/analysis.h"
#include "core/model/model.h"
#include "core/plugin/catalog.h"
#include "core/verify/verify.h"

namespace geartrain {

absl::StatusOr<std::string> SignatureReport(const Signature& signature);
std::string MemoryReport(const ModelStats& stats);
std::string StatsReport(const ModelStats& stats);
std::string ProfileReport(const Profile& profile);
std::string CeilingsReport(const gt_ceilings& ceilings);
std::string TraceReport(const Profile& profile);
std::string CheckReport(const Support& support);
absl::StatusOr<std::string> InspectReport(const Program& program);
std::string VerifyReport(const Verdict& verdict);
// These two load libraries, to tell which of them work.
std::string PluginsReport(const Catalog& catalog);
std::string DevicesReport(const Catalog& catalog);

}  // namespace geartrain

#endif  // CORE_API_REPORTS_H_
