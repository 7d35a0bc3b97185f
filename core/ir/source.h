// Where nodes came from.
#ifndef CORE_IR_SOURCE_H_
#define CORE_IR_SOURCE_H_

#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/node_hash_set.h"
#include "geartrain/plugin_abi.h"

struct gt_source {
  // Sorted by key. Each string ends in NUL and belongs to the table.
  std::vector<std::pair<std::string_view, std::string_view>> entries;

  friend bool operator==(const gt_source&, const gt_source&) = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const gt_source& source) {
    return Hash::combine(std::move(hash), source.entries);
  }
};

namespace geartrain {

using Source = gt_source;

// Interns the sources of a graph, its bodies and its clones. Thread-safe.
class SourceTable {
 public:
  // Empty values are left out, and the first of two equal keys wins.
  const Source* Intern(Source source);

 private:
  std::mutex mutex_;
  absl::node_hash_set<std::string> strings_;
  absl::node_hash_set<Source> sources_;
};

// "" where the source or the key is absent.
const char* SourceValue(const Source* source, std::string_view key);

// As in " (node add_1, module encoder.0, model.py:12)"; "" if nothing is known.
std::string SourceSuffix(const Source* source);

}  // namespace geartrain

#endif  // CORE_IR_SOURCE_H_
