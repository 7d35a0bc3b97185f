// Prints the page that lists the operators of the table.
#include <iostream>
#include <set>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

constexpr std::string_view kIntroduction = R"(# Operators

These are the operators that a `.pt2` file may hold, by their ATen names. A name covers its
overloads, its in-place form and its `out=` form. A form or an argument value that geartrain cannot
compute is refused by name; [Exporting a model](exporting.md) gives the limits.

`tools/bazel run //plugins/pt2/ops/listing >docs/operators.md` writes this page from the front end's
table.
)";

using Names = std::set<std::string_view>;

void AddNames(const Row& row, Names& names) {
  for (const std::string_view name : absl::StrSplit(row.names, ' ')) names.insert(name);
}

// The names as code, in lines of at most `width` characters.
std::string Listed(const Names& names, size_t width) {
  std::string text;
  size_t line_start = 0;
  for (const std::string_view name : names) {
    const std::string item = absl::StrCat("`", name, "`");
    const bool fits = text.size() - line_start + 1 + item.size() <= width;
    if (!text.empty()) text += fits ? ' ' : '\n';
    if (!fits) line_start = text.size();
    text += item;
  }
  return text;
}

std::string Page() {
  constexpr size_t kWidth = 100;
  std::string page(kIntroduction);
  std::string refused = "\n## Refused\n\n| Operators | Reason |\n|---|---|\n";
  for (const Family& family : Families()) {
    Names supported;
    for (const Row& row : family.rows) {
      Names names;
      AddNames(row, row.refusal == nullptr ? supported : names);
      if (names.empty()) continue;
      absl::StrAppend(&refused, "| ", Listed(names, std::string::npos), " | ", row.refusal, " |\n");
    }
    absl::StrAppend(&page, "\n## ", family.title, "\n\n", Listed(supported, kWidth), "\n");
  }
  Names complex;
  for (const Row& row : ComplexOps()) AddNames(row, complex);
  absl::StrAppend(&page, "\n## On complex tensors\n\n", Listed(complex, kWidth), "\n");
  return page + refused;
}

}  // namespace
}  // namespace geartrain::pt2

int main() {
  std::cout << geartrain::pt2::Page();
  return std::cout.flush() ? 0 : 1;
}
