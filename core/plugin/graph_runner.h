// What stands behind the host's context_run. The core cannot do that alone, since it takes the
// configuration to choose passes and plan options.
#ifndef CORE_PLUGIN_GRAPH_RUNNER_H_
#define CORE_PLUGIN_GRAPH_RUNNER_H_

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "core/ir/graph.h"

namespace geartrain {

// It serves the passes that run on its thread, for as long as it lives.
class GraphRunner {
 public:
  GraphRunner();
  GraphRunner(const GraphRunner&) = delete;
  GraphRunner& operator=(const GraphRunner&) = delete;
  virtual ~GraphRunner();

  // Null if there is none.
  static GraphRunner* Current();

  // There is an input of each type for each call. Gives the outputs of each call in turn.
  virtual absl::StatusOr<std::vector<BufferRef>> Run(const Graph& graph, const Types& types,
                                                     size_t calls,
                                                     absl::Span<Buffer* const> inputs) = 0;

 private:
  GraphRunner* outer_;
};

}  // namespace geartrain

#endif  // CORE_PLUGIN_GRAPH_RUNNER_H_
