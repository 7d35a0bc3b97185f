#include "plugins/pt2/outline.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace geartrain::pt2 {
namespace {

// The stack is "key,path,class" for each module from the outermost in, separated by semicolons.
std::string InnermostModule(std::string_view stack) {
  stack.remove_prefix(stack.rfind(';') + 1);
  stack = stack.substr(0, stack.rfind(','));
  return std::string(stack.substr(stack.rfind(',') + 1));
}

// A frame starts with a line such as: File "model.py", line 12, in forward
std::string InnermostUserLine(std::string_view trace) {
  std::string found;
  for (const std::string_view line : absl::StrSplit(trace, '\n')) {
    const std::vector<std::string_view> parts = absl::StrSplit(line, '"');
    constexpr std::string_view kLine = ", line ";
    if (parts.size() != 3 || !parts[0].ends_with("File ") || !parts[2].starts_with(kLine)) continue;
    if (absl::StrContains(parts[1], "/torch/") || absl::StrContains(parts[1], "/geartrain/_torch/"))
      continue;
    const std::string_view number = parts[2].substr(kLine.size());
    found = absl::StrCat(parts[1], ":", number.substr(0, number.find(',')));
  }
  return found;
}

void RecordNode(const FxNode& node, sdk::Graph graph, sdk::Context context) {
  std::vector<const char*> operands;
  for (const NamedArgument& input : node.inputs) CollectNames(input.value, operands);
  context.Outline(GT_OUTLINE_OPERATOR, SourceOf(node, graph), operands);
  for (const Argument& output : node.outputs) {
    if (output.text.empty() || (!node.gives_list && output.text == node.name)) continue;
    const FxNode pick = {.name = output.text,
                         .target = "_operator.getitem",
                         .stack_trace = node.stack_trace,
                         .nn_module_stack = node.nn_module_stack,
                         .source_fn_stack = node.source_fn_stack,
                         .torch_fn = node.torch_fn};
    context.Outline(GT_OUTLINE_OPERATOR, SourceOf(pick, graph), {node.name.c_str()});
  }
}

}  // namespace

void CollectNames(const Argument& argument, std::vector<const char*>& names) {
  if (argument.kind == Argument::kTensor || argument.kind == Argument::kSymbolic)
    names.push_back(argument.text.c_str());
  for (const Argument& item : argument.items) CollectNames(item, names);
}

sdk::Source SourceOf(const FxNode& node, sdk::Graph graph) {
  return graph.CreateSource({{"name", node.name},
                             {"target", node.target},
                             {"module", InnermostModule(node.nn_module_stack)},
                             {"line", InnermostUserLine(node.stack_trace)},
                             {"nn_module_stack", node.nn_module_stack},
                             {"source_fn_stack", node.source_fn_stack},
                             {"torch_fn", node.torch_fn},
                             {"checkpoint", node.checkpoint}});
}

void RecordOutline(const Program& program, sdk::Graph graph, sdk::Context context) {
  for (size_t i = 0; i < program.input_specs.size(); ++i) {
    context.Outline(IsWeight(program.input_specs[i]) ? GT_OUTLINE_WEIGHT : GT_OUTLINE_INPUT,
                    graph.CreateSource({{"name", program.graph.inputs[i].text}}), {});
  }
  for (const FxNode& node : program.graph.nodes) RecordNode(node, graph, context);
  std::vector<const char*> results;
  for (const Argument& output : program.graph.outputs) CollectNames(output, results);
  context.Outline(GT_OUTLINE_OUTPUT, graph.CreateSource({{"name", "output"}}), results);
}

}  // namespace geartrain::pt2
