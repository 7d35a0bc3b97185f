// The text form of the IR, which is for people and for tests. What the printer writes, the parser
// reads back as the same graph, through the same checks as any new node. docs/ir.md has the syntax.
#ifndef CORE_TEXT_TEXT_H_
#define CORE_TEXT_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "core/ir/graph.h"

namespace geartrain {

inline constexpr std::string_view kIrMagic = "geartrain-ir";
inline constexpr int kIrVersion = 1;

// A constant with more than `max_elements` is printed as `data = elided`, which does not parse.
absl::StatusOr<std::string> PrintGraph(const Graph& graph, size_t max_elements = SIZE_MAX);

// Leaves the data apart: `data = #2` stands for the buffer that this puts at that place in the
// list.
absl::StatusOr<std::string> PrintGraphApart(const Graph& graph, std::vector<BufferRef>& buffers);

// The graph in Graphviz's DOT language, with a cluster for each module.
std::string DrawGraph(const Graph& graph);

// Whether a file that starts like this claims to be IR text.
bool LooksLikeIrText(std::string_view start);

// An error's message starts with "line:column: ". `buffers` are those that were left apart.
absl::StatusOr<GraphRef> ParseGraph(std::string_view text, GraphSettings settings = {},
                                    absl::Span<const BufferRef> buffers = {});

}  // namespace geartrain

#endif  // CORE_TEXT_TEXT_H_
