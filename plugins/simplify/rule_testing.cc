#include "plugins/simplify/rule_testing.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace geartrain::testing {
namespace {

std::string WithOutput(std::string_view ir) { return absl::StrCat(ir, "\noutput(%y)\n"); }

}  // namespace

std::string Simplified(std::string_view ir) {
  const absl::StatusOr<std::string> text = RunPasses(WithOutput(ir), "simplify");
  if (!text.ok()) ADD_FAILURE() << text.status();
  return text.value_or("");
}

std::string OpsLeft(std::string_view ir) {
  const std::string text = Simplified(ir);
  std::vector<std::string_view> ops;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    if (!line.starts_with('%')) continue;
    line.remove_prefix(line.find(" = ") + 3);
    const std::string_view op = line.substr(0, line.find_first_of(" ("));
    if (op != "input" && op != "constant") ops.push_back(op);
  }
  return absl::StrJoin(ops, " ");
}

::testing::AssertionResult Becomes(std::string_view ir, std::string_view ops,
                                   std::string_view fragment) {
  const std::string text = Simplified(ir);
  if (OpsLeft(ir) != ops || !absl::StrContains(text, fragment)) {
    return ::testing::AssertionFailure() << "the result is\n" << text;
  }
  return MatchesReference(WithOutput(ir), {.passes = true});
}

}  // namespace geartrain::testing
