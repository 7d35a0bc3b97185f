// Gives a model weights that another owns and changes, as a trainer does to its evaluators.
#ifndef API_MODEL_LENDER_H_
#define API_MODEL_LENDER_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "api/config/config.h"
#include "core/base/memory.h"
#include "core/ir/graph.h"

namespace geartrain {

class Lender {
 public:
  virtual ~Lender() = default;

  // Turns the weights of an imported graph into state without contents.
  virtual absl::Status Claim(const Config& config, Graph& graph) = 0;
  // Once the passes at load have run: for each state of the graph, whether it is lent.
  virtual absl::StatusOr<std::vector<bool>> Settle(const Graph& graph) = 0;
  // Puts the lent blocks among those of a state, and keeps them as they are during the work.
  virtual absl::Status Lend(std::vector<Block>& blocks,
                            absl::FunctionRef<absl::Status()> work) const = 0;
};

}  // namespace geartrain

#endif  // API_MODEL_LENDER_H_
