// Reads a model's file into a graph.
#ifndef CORE_COMPILE_IMPORT_H_
#define CORE_COMPILE_IMPORT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/compile/outline.h"
#include "core/ir/graph.h"
#include "core/plugin/catalog.h"
#include "core/plugin/context.h"

namespace geartrain {

// Something that cannot be computed. The source belongs to the graph.
struct Refusal {
  std::string what;
  std::string reason;
  const Source* source = nullptr;
};

struct Program {
  GraphRef graph;
  // If there are any, the graph is incomplete and must not run.
  std::vector<Refusal> refusals;
  Outline outline;
};

// IR text and packed files are read here, and every other file goes to a front end. Errors do not
// name the path.
absl::StatusOr<Program> Import(const std::string& path, const Catalog& catalog,
                               const Environment& environment, size_t max_nodes);

// Lists the refusals, grouped by what was refused. OK if there are none.
absl::Status RefusalError(const std::vector<Refusal>& refusals);

}  // namespace geartrain

#endif  // CORE_COMPILE_IMPORT_H_
