// What the machine offers this process.
#ifndef BACKENDS_CPU_HOST_HOST_INFO_H_
#define BACKENDS_CPU_HOST_HOST_INFO_H_

#include <cstdint>
#include <optional>
#include <string>

namespace geartrain::cpu {

// The cores in the affinity mask, or fewer under a cgroup CPU quota.
int UsableCores();

// The tightest CPU quota on this process's cgroup and its ancestors, rounded up to whole cores.
// `root` stands for "/".
std::optional<int> CgroupCoreLimit(const std::string& root);

int64_t L2CacheBytes();
int64_t InstalledMemoryBytes();

std::string ProcessorName();

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_HOST_HOST_INFO_H_
