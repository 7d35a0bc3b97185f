// For passes that take apart, or build, the bodies of `fusion`, `loop` and `case`.
#ifndef GEARTRAIN_KIT_BODIES_H_
#define GEARTRAIN_KIT_BODIES_H_

#include <cstddef>
#include <deque>
#include <unordered_map>
#include <vector>

#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/graph.h"

namespace geartrain {

// The operands that become each body's inputs.
inline std::vector<sdk::Value> BodyArguments(sdk::Node node) {
  std::vector<sdk::Value> arguments = node.operands();
  if (node.Has(GT_TRAIT_CONTROL_FLOW)) arguments.erase(arguments.begin());
  return arguments;
}

// How many of the first arguments, and of the first results, a loop hands from step to step.
inline size_t CarriedCount(sdk::Node node) {
  if (node.Is("scan_loop")) return node.GetInt("carried");
  return node.Is("loop") ? node.result_count() : 0;
}

// How many arguments after those give the body one slice at each step.
inline size_t SlicedCount(sdk::Node node) {
  return node.Is("scan_loop") ? node.GetInt("sliced") : 0;
}

inline std::vector<sdk::Value> InputsOf(sdk::Graph graph) {
  std::vector<sdk::Value> inputs;
  for (sdk::Node node = graph.first_node(); node; node = node.next()) {
    if (node.Is("input")) inputs.push_back(node.result());
  }
  return inputs;
}

inline std::vector<sdk::Value> OutputsOf(sdk::Graph graph) {
  std::vector<sdk::Value> outputs;
  for (sdk::Node node = graph.first_node(); node; node = node.next()) {
    if (node.Is("output")) outputs.push_back(node.operand(0));
  }
  return outputs;
}

// Adds an input that has the type of `like` to the builder's graph.
inline sdk::Value AddInput(sdk::Builder& builder, sdk::Value like) {
  return builder.Op("input", {}, {{"dtype", like.dtype()}, {"shape", like.shape()}});
}

// Copies the body's nodes, with `arguments` for its inputs, and gives what stands for its outputs.
// A node without a source gets `source`. If the builder fails, the list is empty.
inline std::vector<sdk::Value> InlineBody(sdk::Builder& builder, sdk::Graph body,
                                          const std::vector<sdk::Value>& arguments,
                                          sdk::Source source = {}) {
  std::unordered_map<sdk::Value, sdk::Value> copies;
  std::vector<sdk::Value> outputs;
  size_t next_input = 0;
  for (const sdk::Node node : body.nodes()) {
    std::vector<sdk::Value> operands = node.operands();
    for (sdk::Value& operand : operands) operand = copies.at(operand);
    if (node.Is("input")) {
      copies[node.result()] = arguments.at(next_input++);
    } else if (node.Is("output")) {
      outputs.push_back(operands[0]);
    } else {
      builder.set_source(node.source().raw() != nullptr ? node.source() : source);
      const sdk::Node copy = builder.Clone(node, operands);
      if (!copy) return {};
      for (size_t i = 0; i < node.result_count(); ++i) copies[node.result(i)] = copy.result(i);
    }
  }
  builder.set_source(source);
  return outputs;
}

inline std::vector<sdk::Value> AddInputs(sdk::Builder& builder,
                                         const std::vector<sdk::Value>& like) {
  std::vector<sdk::Value> inputs;
  inputs.reserve(like.size());
  for (const sdk::Value value : like) inputs.push_back(AddInput(builder, value));
  return inputs;
}

inline void AddOutputs(sdk::Builder& builder, const std::vector<sdk::Value>& values) {
  for (const sdk::Value value : values) builder.Create("output", {value});
}

// Makes the builder's empty graph a copy of `body`, with the inputs ahead of all other nodes.
inline void CopyBody(sdk::Builder& builder, sdk::Graph body) {
  AddOutputs(builder, InlineBody(builder, body, AddInputs(builder, InputsOf(body))));
}

// A node like this one, with other operands and new bodies. `fill(inner, body)` builds, with the
// Builder `inner`, the graph that takes the place of `body`.
template <typename Fill>
sdk::Node CloneWithBodies(sdk::Builder& builder, sdk::Node node,
                          const std::vector<sdk::Value>& operands, const Fill& fill,
                          std::vector<sdk::Attr> attrs = {}) {
  std::deque<sdk::Body> bodies;
  for (const auto& [name, body] : node.bodies()) {
    sdk::Builder inner(bodies.emplace_back(builder.graph()));
    inner.set_source(node.source());
    fill(inner, body);
    builder.Fail(inner.status());
    attrs.emplace_back(name, inner.graph());
  }
  return builder.Clone(node, operands, attrs);
}

// Erases `node`, whose users get the results of `replacement`. Removing dead nodes would not do,
// since a node whose body holds an assertion is never dead.
inline void ReplaceNode(sdk::Builder& builder, sdk::Node node, sdk::Node replacement) {
  for (size_t i = 0; replacement && i < node.result_count(); ++i)
    builder.Fail(builder.Replace(node.result(i), replacement.result(i)));
  if (builder.status().ok()) builder.Fail(node.Erase());
}

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_BODIES_H_
