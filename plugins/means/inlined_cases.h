// Lets the pass see a mean that a `case` computes. Both branches are copied into the graph with a
// `select` for each result, and once the loss is rewritten they go back into a `case`, so that only
// the chosen one runs.
#ifndef PLUGINS_MEANS_INLINED_CASES_H_
#define PLUGINS_MEANS_INLINED_CASES_H_

#include <array>
#include <cstddef>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "plugins/means/facts.h"

namespace geartrain::means {

// Throws a Refusal. No node may be erased from a branch until Restore.
class InlinedCases {
 public:
  // Branches are numbered from 1.
  static constexpr size_t kNoBranch = 0;

  explicit InlinedCases(sdk::Graph graph);

  // Finds the values that are confined to their branch: computing them where it is not taken could
  // fail.
  void FindConfinedValues(const Analysis& analysis);
  size_t BranchThatConfines(Value value) const;

  // A part of the batch has its count whichever branch it takes, so this computes the value again
  // at the end of the graph. A confined value is 0 instead where its branch is not taken.
  Value Hoist(Value value);

  // Any other value of a branch that has got a user outside becomes a result of the `case`. It is 1
  // where the branch is not taken, which is safe to divide by.
  void Restore();

 private:
  struct InlinedCase {
    size_t parent = kNoBranch;
    // Constants that stand ahead of each branch, and ahead of the selects.
    std::array<Node, 3> markers;
    std::vector<Node> selects;
  };

  // Gives the first new node.
  Node Inline(Node node);
  void Restore(const InlinedCase& inlined);
  size_t BranchOf(Node node) const;

  sdk::Graph graph_;
  std::vector<InlinedCase> cases_;  // Each comes before those in its branches.
  absl::flat_hash_map<Node, size_t> branches_;
  absl::flat_hash_set<Node> confined_;
  absl::flat_hash_map<Value, Value> hoisted_;
  absl::flat_hash_set<Value> zero_if_not_taken_;
};

}  // namespace geartrain::means

#endif  // PLUGINS_MEANS_INLINED_CASES_H_
