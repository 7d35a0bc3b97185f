// The JSON reports of the C API; docs/c-api.md lists their keys.
#ifndef API_C_API_REPORTS_H_
#define API_C_API_REPORTS_H_

#include <string>

#include "absl/status/statusor.h"
#include "api/model/analysis.h"
#include "api/model/model.h"
#include "api/verify/verify.h"
#include "core/plugin/catalog.h"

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

#endif  // API_C_API_REPORTS_H_
