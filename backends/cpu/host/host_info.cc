#include "backends/cpu/host/host_info.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace geartrain::cpu {
namespace {

// Version 2 writes "QUOTA PERIOD" or "max PERIOD" in one file. Version 1 has two, with -1 for none.
std::optional<int> QuotaIn(const std::string& folder, bool unified) {
  int64_t quota = 0;
  int64_t period = 0;
  if (unified) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

}  // namespace

std::optional<int> CgroupCoreLimit(const std::string& root) {
  std::optional<int> limit;
  std::ifstream memberships(root + "/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const bool unified = fields[1].empty();
    const std::vector<std::string_view> controllers = absl::StrSplit(fields[1], ',');
    if (!unified && !absl::c_linear_search(controllers, "cpu")) continue;
    const std::string mount = root + (unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // A container often mounts its own group as the root, which the walk upwards reaches last.
    for (std::string group = fields[2];; group.resize(group.rfind('/'))) {
      if (const std::optional<int> quota = QuotaIn(mount + group, unified)) {
        limit = std::min(*quota, limit.value_or(INT_MAX));
      }
      if (!absl::StrContains(group, '/')) break;
    }
  }
  return limit;
}

int UsableCores() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  return std::max(1, std::min(cores, CgroupCoreLimit("").value_or(INT_MAX)));
}

int64_t L2CacheBytes() {
  constexpr int64_t kWhenUnknown = int64_t{512} * 1024;
  const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return bytes > 0 ? bytes : kWhenUnknown;
}

int64_t InstalledMemoryBytes() {
  return std::max(sysconf(_SC_PHYS_PAGES), 0L) * sysconf(_SC_PAGESIZE);
}

std::string ProcessorName() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (absl::StartsWith(line, "model name")) {
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
    }
  }
  return "CPU";
}

}  // namespace geartrain::cpu
