// The nodes of a model's file, as far as source partitions need them.
#ifndef CORE_COMPILE_OUTLINE_H_
#define CORE_COMPILE_OUTLINE_H_

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/ir/graph.h"
#include "geartrain/sdk/source_matcher.h"

namespace geartrain {

struct Outline {
  struct Entry {
    gt_outline_kind kind;
    std::string name;
    const Source* source;
    std::vector<size_t> operands;
  };

  // For IR text, whose own nodes are the file's.
  static Outline Of(const Graph& graph);

  std::map<std::string, std::vector<sdk::source_matcher::Group>> Partitions(
      const std::vector<std::string>& wanted, const sdk::PartitionOptions& options) const;

  std::vector<Entry> entries;
  std::shared_ptr<SourceTable> sources;
};

}  // namespace geartrain

#endif  // CORE_COMPILE_OUTLINE_H_
