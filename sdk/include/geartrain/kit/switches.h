// Lets the library measure what each rounding costs. When it asks, a pass that rounds keeps the
// exact node too, and adds an input that chooses between them: a *switch*.
#ifndef GEARTRAIN_KIT_SWITCHES_H_
#define GEARTRAIN_KIT_SWITCHES_H_

#include <algorithm>
#include <string>
#include <string_view>

#include "geartrain/sdk/builder.h"

namespace geartrain {

// The metadata by which the library asks. It has a character for each switch so far, and one more.
inline constexpr char kSwitchesKey[] = "switches";
// A switch is a bool scalar whose name starts so. It has the source of its node.
inline constexpr std::string_view kSwitchPrefix = "switch of rounding ";

// Replaces the node's result. The builder inserts ahead of the node.
inline sdk::Status ReplaceWithRounded(sdk::Builder& builder, sdk::Node exact, sdk::Value rounded) {
  const std::string tally(builder.graph().metadata(kSwitchesKey));
  if (!tally.empty()) {
    builder.graph().SetMetadata(kSwitchesKey, tally + "|");
    const std::string name = std::string(kSwitchPrefix) + std::to_string(tally.size());
    const sdk::Value on =
        builder.Op("input", {},
                   {{"dtype", GT_BOOL}, {"shape", sdk::Shape()}, {"name", std::string_view(name)}});
    rounded = builder.Op(
        "select", {on, rounded, sdk::Builder::First(builder.Clone(exact, exact.operands()))});
  }
  return builder.Replace(exact.result(), rounded);
}

// Whether a switch stands for the node already, so that a later pass must leave it exact.
inline bool IsBehindSwitch(sdk::Node node) {
  return std::ranges::any_of(node.result().users(), [&](sdk::Node user) {
    if (!user.Is("select") || user.operand(2) != node.result()) return false;
    const sdk::Node condition = user.operand(0).node();
    return condition.Is("input") && condition.GetString("name").starts_with(kSwitchPrefix);
  });
}

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_SWITCHES_H_
