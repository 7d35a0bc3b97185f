// The loss as a linear combination of means and other terms.
#ifndef PLUGINS_MEANS_TERMS_H_
#define PLUGINS_MEANS_TERMS_H_

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "plugins/means/count.h"
#include "plugins/means/facts.h"
#include "plugins/means/inlined_cases.h"

namespace geartrain::means {

struct LossTerm {
  Value value;
  bool has_gradient = false;
  // It is the same for every batch, as a penalty on the weights is.
  bool is_shared = false;
  // For a mean, its place in `counts`.
  std::optional<size_t> count;
};

class Combination {
 public:
  Combination(const std::vector<Node>& nodes, InlinedCases& cases, Value loss);

  const std::vector<LossTerm>& terms() const { return terms_; }
  // One for all the means that weigh parts alike.
  const std::vector<Count>& counts() const { return counts_; }
  const std::vector<Node>& divisions() const { return divisions_; }
  // Whether the model chooses between terms, and so may deal with an empty batch itself.
  bool selects() const;

  // The loss, with something else in place of each term, which is given by its place.
  Tensor Rebuild(Emitter& emitter, absl::FunctionRef<Tensor(size_t)> replace) const;

 private:
  // A node, and the operands that it is linear in.
  struct Link {
    Node node;
    std::vector<size_t> operands;
  };

  void AddTerm(const Analysis& analysis, InlinedCases& cases, Value value);

  Value loss_;
  std::vector<Link> links_;  // From the loss down.
  std::vector<LossTerm> terms_;
  std::vector<Count> counts_;
  std::vector<Node> divisions_;
};

}  // namespace geartrain::means

#endif  // PLUGINS_MEANS_TERMS_H_
