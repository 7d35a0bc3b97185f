// The gradient of each op, in one file for each family. Where there is no derivative, as at a tie
// or a corner, a rule follows PyTorch.
#ifndef PLUGINS_AUTODIFF_RULES_H_
#define PLUGINS_AUTODIFF_RULES_H_

#include <string_view>
#include <utility>
#include <vector>

#include "plugins/autodiff/tape.h"

namespace geartrain::autodiff {

// Gives the operands their gradients. It sees a node of which some result has one.
using Rule = void (*)(const Step& step);
using Rules = std::vector<std::pair<std::string_view, Rule>>;

Rules CollectiveRules();
Rules CompositeRules();
Rules ControlFlowRules();
Rules CustomRules();
Rules ElementwiseRules();
Rules FourierRules();
Rules LinearAlgebraRules();
Rules MovementRules();
Rules ProductRules();
Rules ReductionRules();

// Refuses an op that has none.
Rule FindRule(Node node);

}  // namespace geartrain::autodiff

#endif  // PLUGINS_AUTODIFF_RULES_H_
