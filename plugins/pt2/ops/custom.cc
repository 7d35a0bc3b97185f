// The operators of a torch.library, whose shape rules and kernels come from plugins.
#include <string>
#include <string_view>

#include "absl/strings/strip.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

bool HoldsTensors(const Argument& argument) {
  return argument.kind == Argument::kTensor ||
         (!argument.items.empty() && argument.items[0].kind == Argument::kTensor);
}

sdk::Attr AttrOf(Call& call, const NamedArgument& input) {
  const char* name = input.name.c_str();
  switch (input.value.kind) {
    case Argument::kString:
      return {name, call.Text(name)};
    case Argument::kFloat:
      return {name, call.Float(name, 0)};
    case Argument::kScalarType:
      return {name, call.Dtype(name, GT_F32)};
    default:
      return {name, call.Sizes(name)};
  }
}

}  // namespace

// Tensors are the operands, in their order, and the other arguments are attributes.
Results PluginOperator(Call& call) {
  RefuseUnless(!call.node().outputs.empty() && call.node().outputs[0].kind == Argument::kTensor,
               "a custom operator must give tensors, and cannot change its arguments");
  Tensors operands;
  Attrs attrs;
  bool skipped = false;
  for (const NamedArgument& input : call.node().inputs) {
    const char* name = input.name.c_str();
    if (!call.Has(name)) {
      skipped = true;
    } else if (HoldsTensors(input.value)) {
      RefuseUnless(
          !skipped,
          "None ahead of a tensor would leave its plugin unable to tell the operands apart");
      operands = Join(operands, input.value.kind == Argument::kList ? call.GetTensors(name)
                                                                    : Tensors{call.Get(name)});
    } else {
      attrs.push_back(AttrOf(call, input));
    }
  }
  const std::string op(absl::StripSuffix(call.node().target, ".default"));
  const Tensors results = call.emitter().Create(op.c_str(), operands, attrs);
  return {results.begin(), results.end()};
}

}  // namespace geartrain::pt2
