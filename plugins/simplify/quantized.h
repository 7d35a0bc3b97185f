// Makes quantized products of those whose weights a model dequantizes.
#ifndef PLUGINS_SIMPLIFY_QUANTIZED_H_
#define PLUGINS_SIMPLIFY_QUANTIZED_H_

#include <map>

#include "plugins/simplify/match.h"

namespace geartrain::simplify {

// What was made from each weight's bytes, so that a weight with several readers is stored once.
using MadeBuffers = std::multimap<const gt_buffer*, sdk::Buffer>;

// A rule, for a graph whose constants have been folded up to this node. It would undo `decompose`,
// and what it builds has no gradient.
Value UseQuantizedWeights(Builder& builder, Node node, MadeBuffers& made);

}  // namespace geartrain::simplify

#endif  // PLUGINS_SIMPLIFY_QUANTIZED_H_
