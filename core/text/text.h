// The text form of the IR, which is for people and for tests. What the printer writes, the parser
// reads back as the same graph, through the same checks as any new node. docs/ir.md has the syntax.
#ifndef CORE_TEXT_TEXT_H_
#define CORE_TEXT_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/graph.h"

namespace geartrain {

inline constexpr std::string_view kIrMagic = "geartrain-ir";
inline constexpr int kIrVersion = 1;

// A constant with more than `max_elements` is printed as `data = elided`, which does not parse.
absl::StatusOr<std::string> PrintGraph(const Graph& graph, size_t max_elements = SIZE_MAX);

// The graph in Graphviz's DOT language, with a cluster for each module.
std::string DrawGraph(const Graph& graph);

// Whether a file that starts like this claims to be IR text.
bool LooksLikeIrText(std::string_view start);

// An error's message starts with "line:column: ".
absl::StatusOr<GraphRef> ParseGraph(std::string_view text, GraphSettings settings = {});

}  // namespace geartrain

#endif  // CORE_TEXT_TEXT_H_
