// Runs one thread's list of calls together.
#ifndef API_MODEL_CALL_GROUP_H_
#define API_MODEL_CALL_GROUP_H_

#include "absl/types/span.h"
#include "api/model/model.h"

namespace geartrain {

struct ListedCall {
  State* state;
  absl::Span<const gt_tensor> inputs;
  absl::Span<gt_tensor> outputs;
  gt_status** status;  // Receives the outcome.
  Model::Entry entry;
};

// Each call succeeds or fails by itself. Those with one state run in their order.
void RunTogether(Model& model, absl::Span<const ListedCall> calls);

}  // namespace geartrain

#endif  // API_MODEL_CALL_GROUP_H_
