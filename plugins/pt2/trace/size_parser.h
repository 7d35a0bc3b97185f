// Reads sizes and conditions from text.
#ifndef PLUGINS_PT2_TRACE_SIZE_PARSER_H_
#define PLUGINS_PT2_TRACE_SIZE_PARSER_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "geartrain/sdk/dim.h"

namespace geartrain::pt2 {

// A name with its subscripts and attributes: L['x'].size()[0] is {"L", "x", "size", "0"}.
using NamePath = std::vector<std::string>;
using NameResolver = std::function<sdk::Dim(const NamePath&)>;

// The text is a Python expression, which covers guards and sympy's form of a size alike. A
// condition gives 0 or 1. What cannot be expressed exactly is a Refusal.
sdk::Dim ParseSize(std::string_view text, const NameResolver& resolve);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_TRACE_SIZE_PARSER_H_
