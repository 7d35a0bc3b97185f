#include "core/manifest/key.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace geartrain {

absl::Status KeyDef::Check(const SettingElement& element) const {
  if (const auto* text = std::get_if<std::string>(&element)) {
    GT_REQUIRE(choices.empty() || std::ranges::count(choices, *text) > 0, name, " cannot be '",
               *text, "'", SuggestNearest(*text, choices));
    return absl::OkStatus();
  }
  if (std::holds_alternative<bool>(element) || !(min || max || above || below))
    return absl::OkStatus();
  const auto* integer = std::get_if<int64_t>(&element);
  const double number =
      integer != nullptr ? static_cast<double>(*integer) : std::get<double>(element);
  std::vector<std::string> rules;
  bool holds = true;
  const auto require = [&](bool condition, std::string rule) {
    holds = holds && condition;
    rules.push_back(std::move(rule));
  };
  if (integer == nullptr && !max && !below) require(std::isfinite(number), "finite");
  if (min) require(number >= *min, absl::StrCat("at least ", *min));
  if (above) require(number > *above, absl::StrCat("above ", *above));
  if (max && number > *max) require(false, absl::StrCat("at most ", *max));
  if (below) require(number < *below, absl::StrCat("below ", *below));
  GT_REQUIRE(holds && !std::isnan(number), name, " must be ",
             rules.empty() ? "a number" : absl::StrJoin(rules, " and "),
             repeated ? ", but one is " : ", but is ", number);
  return absl::OkStatus();
}

std::string_view KeyTypeName(KeyType type) {
  constexpr std::string_view kNames[] = {"", "bool", "int", "float", "string", "object"};
  return kNames[static_cast<int>(type)];
}

}  // namespace geartrain
