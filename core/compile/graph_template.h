// A graph that has been through the passes of a plan with its sizes still symbolic. A call of its
// class needs no pass: its sizes are written into the graph, which is then lowered.
#ifndef CORE_COMPILE_GRAPH_TEMPLATE_H_
#define CORE_COMPILE_GRAPH_TEMPLATE_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "core/compile/kernels.h"
#include "core/compile/size_class.h"
#include "core/compile/size_slots.h"

namespace geartrain {

// Not thread-safe.
class GraphTemplate {
 public:
  // Whether the passes of a plan, and the graph's ops, all take symbolic sizes.
  static bool CanMake(const Pipeline& pipeline, const Graph& prepared);
  // Adds to the class the conditions that the passes asked about, even if it fails.
  static absl::StatusOr<std::unique_ptr<GraphTemplate>> Make(const Pipeline& pipeline,
                                                             const Graph& prepared, Target& target,
                                                             const Bindings& call, SizeClass& sizes,
                                                             const PassObserver& observer);

  // Gives the graph the sizes of a call. False if those need passes of their own: they break a
  // shape rule, leave a tensor empty, or make another device take a node.
  absl::StatusOr<bool> Bind(const Bindings& call, Target& target);

  // These are for after a Bind that gave true.
  const GraphRef& graph() const { return graph_; }
  KernelCache& kernels() { return kernels_; }

  const std::vector<BufferRef>& buffers() const { return buffers_; }

 private:
  struct AlikeNodes {
    std::vector<Node*> nodes;
    std::vector<Dim> sizes;  // The symbolic ones among theirs.
    // The values of those that were last found to suit, if any.
    std::vector<Dim> checked;
    const Device* device = nullptr;  // Null if they need none.
  };

  explicit GraphTemplate(GraphRef graph);

  absl::Status ChooseDevices(const Bindings& typical, Target& target);

  GraphRef graph_;
  std::vector<BufferRef> buffers_;
  SizeSlots slots_;
  std::vector<AlikeNodes> groups_;
  KernelCache kernels_;
};

}  // namespace geartrain

#endif  // CORE_COMPILE_GRAPH_TEMPLATE_H_
