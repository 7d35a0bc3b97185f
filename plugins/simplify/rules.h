// The families of rewrite rules.
//
// A rule looks at one node, whose operands have been simplified already. It either returns null and
// builds nothing, or builds and returns a value that is to replace the node's result. What it
// builds is simplified in turn, so it may leave the tidying to other rules, but no two may undo
// each other.
#ifndef PLUGINS_SIMPLIFY_RULES_H_
#define PLUGINS_SIMPLIFY_RULES_H_

#include <vector>

#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/context.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::simplify {

using Rule = sdk::Value (*)(sdk::Builder& builder, sdk::Node node);

sdk::Value SimplifyConstants(sdk::Builder& builder, sdk::Node node);
sdk::Value SimplifyMovement(sdk::Builder& builder, sdk::Node node);
sdk::Value SinkBroadcasts(sdk::Builder& builder, sdk::Node node);
sdk::Value SimplifyAlgebra(sdk::Builder& builder, sdk::Node node);
sdk::Value SimplifyGather(sdk::Builder& builder, sdk::Node node);
sdk::Value SimplifyProducts(sdk::Builder& builder, sdk::Node node);
sdk::Value SinkTransposeOfCodes(sdk::Builder& builder, sdk::Node node);

// Only for one plan's graph, since the passes that split and differentiate follow a concatenation
// more easily.
sdk::Value SimplifyRotation(sdk::Builder& builder, sdk::Node node);

// Likewise, since it would change the gradient at 0.
sdk::Value SimplifyLeakyRelu(sdk::Builder& builder, sdk::Node node);

// Gives a node whose results replace all of this one's, or null.
sdk::Node SimplifyAttention(sdk::Builder& builder, sdk::Node node);

// For `loop` and `case`. Gives a value for each result, which is null for an unused one, or none at
// all. Before autodiff, a `case` keeps both branches and every float operand that may be a weight.
std::vector<sdk::Value> SimplifyControlFlow(sdk::Builder& builder, sdk::Node node,
                                            bool before_autodiff);

// Forms only what the back end takes, and so never undoes `decompose`.
sdk::Value RecognizeComposite(sdk::Builder& builder, sdk::Node node, sdk::Context context);
// Likewise, and only for one plan's graph, since these composites have no gradients.
sdk::Value RecognizeSelection(sdk::Builder& builder, sdk::Node node, sdk::Context context);
sdk::Value RecognizeWrittenAttention(sdk::Builder& builder, sdk::Node node, sdk::Context context);

// Only for a template, in which positions are not constants.
sdk::Value SimplifyPositions(sdk::Builder& builder, sdk::Node node);
sdk::Value SimplifyGatherOfRamps(sdk::Builder& builder, sdk::Node node);

// Builds arithmetic on weights, so it pays only where constants are folded.
sdk::Value FoldIntoWeights(sdk::Builder& builder, sdk::Node node);

}  // namespace geartrain::simplify

#endif  // PLUGINS_SIMPLIFY_RULES_H_
