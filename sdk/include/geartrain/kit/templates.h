// For the passes of a plan whose manifests say `symbolic_sizes`. They may be run once for many
// plans, on a graph that keeps its symbolic sizes: a *template*.
#ifndef GEARTRAIN_KIT_TEMPLATES_H_
#define GEARTRAIN_KIT_TEMPLATES_H_

#include "geartrain/sdk/context.h"

namespace geartrain {

inline constexpr char kTemplateNote[] = "template";

inline bool MakesTemplate(sdk::Context context) { return !context.Note(kTemplateNote).empty(); }

// Whether a comparison of sizes holds. A template then serves only the calls that agree, so the
// answer may decide what is computed. Each answer that calls differ in costs another template.
inline bool Holds(sdk::Context context, sdk::Dim condition) { return context.Bind(condition) == 1; }

// After SPECIALIZE. They may only steer choices that leave the graph right for all sizes.
inline sdk::Ints TypicalSizes(sdk::Context context, const sdk::Shape& shape) {
  sdk::Ints sizes;
  sizes.reserve(shape.size());
  for (const sdk::Dim size : shape)
    sizes.push_back((size.fixed() ? size : context.Bind(size)).raw());
  return sizes;
}

// A fusion without operands becomes no step. Each plan computes it once, and keeps the results.
inline bool IsComputedAhead(sdk::Node node) {
  return node.Is("fusion") && node.operand_count() == 0;
}

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_TEMPLATES_H_
