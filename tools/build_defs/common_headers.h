// The library headers that most files include. Parsing them is half of compiling a typical file,
// so they are parsed once. A file still includes what it uses: the sanitizer builds go without.
#ifndef GEARTRAIN_TOOLS_BUILD_DEFS_COMMON_HEADERS_H_
#define GEARTRAIN_TOOLS_BUILD_DEFS_COMMON_HEADERS_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#endif  // GEARTRAIN_TOOLS_BUILD_DEFS_COMMON_HEADERS_H_
