// Simplifies what goes into and comes out of the bodies of control flow. The host then has the
// pass run on the bodies themselves.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "geartrain/kit/bodies.h"
#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

// A constant is sunk into the bodies, where it can be folded and packed.
enum class ArgumentFate : uint8_t { kPassed, kSunk, kDropped };

std::vector<ArgumentFate> ChooseFates(Node node, bool before_autodiff) {
  const std::vector<Value> arguments = BodyArguments(node);
  std::vector<ArgumentFate> fates(arguments.size(), ArgumentFate::kDropped);
  for (const auto& [name, body] : node.bodies()) {
    const std::vector<Value> inputs = InputsOf(body);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].use_count() > 0) fates[i] = ArgumentFate::kPassed;
    }
  }
  const size_t carried = CarriedCount(node);
  const size_t first_whole = carried + SlicedCount(node);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (i >= first_whole && IsConstant(arguments[i])) {
      fates[i] = ArgumentFate::kSunk;
    } else if (i < carried ||
               (before_autodiff && node.Is("case") && sdk::IsFloat(arguments[i].dtype()))) {
      fates[i] = ArgumentFate::kPassed;
    }
  }
  return fates;
}

// A loop needs what it carries for the next iteration, and every body needs an output.
std::vector<size_t> NeededResults(Node node) {
  std::vector<size_t> needed;
  for (size_t i = 0; i < node.result_count(); ++i) {
    if (i < CarriedCount(node) || node.result(i).use_count() > 0) needed.push_back(i);
  }
  if (needed.empty()) needed.push_back(0);
  return needed;
}

// What stands for each of the body's inputs in its copy. A dropped one is null.
std::vector<Value> NewInputs(Builder& inner, sdk::Graph body, const std::vector<Value>& arguments,
                             const std::vector<ArgumentFate>& fates) {
  std::vector<Value> inputs = InputsOf(body);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Node model = (fates[i] == ArgumentFate::kSunk ? arguments : inputs)[i].node();
    inner.set_source(model.source());
    inputs[i] =
        fates[i] == ArgumentFate::kDropped ? Value() : Builder::First(inner.Clone(model, {}));
  }
  return inputs;
}

}  // namespace

std::vector<Value> SimplifyControlFlow(Builder& builder, Node node, bool before_autodiff) {
  const std::vector<Value> arguments = BodyArguments(node);
  const std::optional<double> known = ScalarValue(node.operand(0));
  if (known && node.Is("case") && !before_autodiff) {
    return InlineBody(builder, node.GetGraph(*known != 0 ? "if_true" : "if_false"), arguments,
                      node.source());
  }

  const std::vector<ArgumentFate> fates = ChooseFates(node, before_autodiff);
  std::vector<Value> operands = {node.operand(0)};
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (fates[i] == ArgumentFate::kPassed) operands.push_back(arguments[i]);
  }
  const std::vector<size_t> needed = NeededResults(node);
  const bool drops_results = needed.size() < node.result_count();
  if (operands.size() == node.operand_count() && !drops_results) return {};

  std::vector<sdk::Attr> attrs;
  if (const std::span sliced = std::span(fates).subspan(CarriedCount(node), SlicedCount(node));
      !sliced.empty())
    attrs.emplace_back("sliced", std::ranges::count(sliced, ArgumentFate::kPassed));
  const Node rebuilt = CloneWithBodies(
      builder, node, operands,
      [&](Builder& inner, sdk::Graph body) {
        const std::vector<Value> outputs =
            InlineBody(inner, body, NewInputs(inner, body, arguments, fates), node.source());
        for (size_t i = 0; i < outputs.size(); ++i) {
          if (!drops_results || std::ranges::binary_search(needed, i))
            inner.Create("output", {outputs[i]});
        }
        inner.Fail(inner.graph().EraseDeadNodes());
      },
      attrs);
  if (!rebuilt) return {};
  std::vector<Value> results(node.result_count());
  for (size_t i = 0; i < needed.size(); ++i) results[needed[i]] = rebuilt.result(i);
  return results;
}

}  // namespace geartrain::simplify
