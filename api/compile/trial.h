// Runs a graph that is not yet the model's, or never will be, to see what it computes.
#ifndef API_COMPILE_TRIAL_H_
#define API_COMPILE_TRIAL_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "api/compile/compiler.h"
#include "core/plugin/graph_runner.h"
#include "core/runtime/executor.h"

namespace geartrain {

// A plan for one set of inputs' types. It makes no updates, so every call sees the first values of
// the states. What it packs goes with it, and leaves the graph's weights as they were.
class Trial {
 public:
  // Runs the stages of each plan on a copy. Only the types of the inputs count.
  static absl::StatusOr<Trial> Compile(const Compiler& compiler, const Pipeline& pipeline,
                                       const Graph& graph, absl::Span<const gt_tensor> inputs);

  const std::vector<Type>& outputs() const { return plan_->outputs; }
  // The inputs have those types. The results are packed, and on the host.
  absl::StatusOr<std::vector<Block>> Call(absl::Span<const gt_tensor> inputs);

 private:
  std::unique_ptr<Plan> plan_;
  std::vector<Block> states_;
  std::unique_ptr<Executor> executor_ = std::make_unique<Executor>();
};

// Serves passes with trials. Ranks that load a model together all get the first one's results, so
// that they decide alike whatever their processors.
class TrialRunner : public GraphRunner {
 public:
  explicit TrialRunner(const Compiler& compiler) : compiler_(compiler) {}

  absl::StatusOr<std::vector<BufferRef>> Run(const Graph& graph, const Types& types, size_t calls,
                                             absl::Span<Buffer* const> inputs) override;

 private:
  const Compiler& compiler_;
};

}  // namespace geartrain

#endif  // API_COMPILE_TRIAL_H_
