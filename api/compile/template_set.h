// The templates of one prepared graph, each made when its class of sizes is first called.
#ifndef API_COMPILE_TEMPLATE_SET_H_
#define API_COMPILE_TEMPLATE_SET_H_

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "api/compile/compiler.h"
#include "api/compile/signature.h"
#include "core/compile/graph_template.h"

namespace geartrain {

// Not thread-safe. What it gives for some sizes does not depend on those that came before.
class TemplateSet {
 public:
  // Null where each plan must run the passes: for fixed shapes, training, several ranks, or a pass
  // that needs fixed sizes. The compiler must outlive it.
  static std::unique_ptr<TemplateSet> Create(const Compiler& compiler, const GraphRef& prepared,
                                             const Signature& signature);

  // A template that has been given these sizes, and lasts until the next call. Null if they need
  // passes of their own, which then also say why if they do not suit the model.
  absl::StatusOr<GraphTemplate*> Bind(const Bindings& call);

  // How often the passes have run for it.
  size_t made() const { return made_; }

 private:
  struct Entry {
    SizeClass sizes;
    std::unique_ptr<GraphTemplate> graph;  // Null if it could not be made.
  };

  TemplateSet(const Compiler& compiler, GraphRef prepared, Bindings example);

  bool SuitsModel(const Bindings& sizes) const;
  std::optional<Bindings> ChooseTypical(const Bindings& fixed) const;
  absl::StatusOr<Entry> Make(const Bindings& call);

  const Compiler& compiler_;
  GraphRef prepared_;
  Bindings example_;
  // One of each kind of symbolic node in the prepared graph. Passes may drop a node whose shape
  // rule would refuse a call.
  std::vector<const Node*> checked_;
  SizeSlots checked_slots_;
  std::list<Entry> entries_;  // The most recently used comes first.
  size_t made_ = 0;
};

// Whether work that failed so should not be tried in another way.
bool EndsCompiling(const absl::Status& status);

}  // namespace geartrain

#endif  // API_COMPILE_TEMPLATE_SET_H_
