// What a graph asks of its symbols, checked without compiling it.
#ifndef API_GEARS_SIZE_CHECKS_H_
#define API_GEARS_SIZE_CHECKS_H_

#include <set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/ir/graph.h"

namespace geartrain {

// Layers repeat, so a graph has few distinct conditions. The graphs must outlive this, unchanged.
class SizeChecks {
 public:
  // Takes in the shape rules of the model's own graph, which apply to a call's true sizes.
  void AddRules(const Graph& graph);
  // Takes in the shape rules in the bodies of the geared graph, which apply to the padded sizes. A
  // plan compiles although those do not suit a branch, and would then fail a call whose true sizes
  // do.
  void AddPaddedRules(const Graph& graph);
  // Takes in a graph's sizes, and the pairs of them that its ops take to be equal.
  void AddSizes(const Graph& graph);

  // Whether some op or requirement takes the two to be equal, or an axis of the one size is indexed
  // by counting up to the other.
  bool Ties(Dim a, Dim b) const;
  // Whether some condition holds both symbols, as when their products with lengths must be equal.
  bool Relates(Dim a, Dim b) const;

  // Fails where the exact plan would refuse the sizes, or might treat them differently.
  absl::Status CheckTrue(const Bindings& sizes) const;
  // Fails unless every padded tensor has room for the true one.
  absl::Status CheckPadded(const Bindings& sizes, const Bindings& padded) const;

 private:
  struct Use {
    Dim size;
    Dim equal;  // The size itself, where there is no other.
    const Node* node;
  };

  void Add(Dim size, Dim equal, const Node& node);
  void AddCountingIndices(const Node& gather);
  absl::Status CheckAgreement(const Bindings& bindings) const;

  std::vector<const Node*> rules_;
  std::vector<const Node*> padded_rules_;
  std::vector<Use> uses_;
  std::set<std::pair<gt_dim, gt_dim>> seen_;
  std::set<std::pair<gt_dim, gt_dim>> counted_;
  std::set<gt_dim> required_;
};

}  // namespace geartrain

#endif  // API_GEARS_SIZE_CHECKS_H_
