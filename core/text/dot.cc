#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/text/text.h"

namespace geartrain {
namespace {

// Deeper modules share a cluster, which bounds the recursion.
constexpr size_t kMaxClusterDepth = 32;

std::string Escaped(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '"' || c == '\\') escaped += '\\';
    if (c == '&') {
      escaped += "&amp;";
    } else {
      escaped += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return escaped;
}

std::string Label(const Node& node) {
  std::string label = node.def->name;
  if (node.role() == OpRole::kFusion) {
    for (const Node& inner : node.body()) {
      if (!inner.Has(GT_TRAIT_NO_KERNEL)) absl::StrAppend(&label, " ", inner.def->name);
    }
  }
  const char* name = SourceValue(node.source, "name");
  if (*name != '\0') absl::StrAppend(&label, "\\n", Escaped(name));
  for (const Value* result : node.results) absl::StrAppend(&label, "\\n", result->type.text());
  return label;
}

struct Cluster {
  void Print(const std::string& indent, size_t& count, std::string& text) const {
    for (const std::string& line : lines) absl::StrAppend(&text, indent, line, "\n");
    for (const auto& [name, child] : children) {
      absl::StrAppend(&text, indent, "subgraph cluster_", count++, " {\n", indent, "  label=\"",
                      Escaped(name), "\";\n");
      child.Print(indent + "  ", count, text);
      absl::StrAppend(&text, indent, "}\n");
    }
  }

  std::vector<std::string> lines;
  std::map<std::string, Cluster> children;
};

}  // namespace

std::string DrawGraph(const Graph& graph) {
  Cluster root;
  std::string edges;
  absl::flat_hash_map<const Node*, size_t> numbers;
  for (const Node& node : graph) {
    const size_t number = numbers.size();
    numbers[&node] = number;
    Cluster* cluster = &root;
    const std::string_view module = SourceValue(node.source, "module");
    for (const std::string_view part :
         absl::StrSplit(module, absl::MaxSplits('.', kMaxClusterDepth), absl::SkipEmpty())) {
      cluster = &cluster->children[std::string(part)];
    }
    cluster->lines.push_back(absl::StrCat("n", number, " [label=\"", Label(node), "\"",
                                          node.Has(GT_TRAIT_NO_KERNEL) ? ", style=rounded" : "",
                                          "];"));
    for (const Value* operand : node.operands)
      absl::StrAppend(&edges, "  n", numbers.at(operand->node), " -> n", number, ";\n");
  }
  std::string text = "digraph model {\n  node [shape=box, fontsize=10];\n";
  size_t clusters = 0;
  root.Print("  ", clusters, text);
  return absl::StrCat(text, edges, "}\n");
}

}  // namespace geartrain
