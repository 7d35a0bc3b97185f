#include "plugins/pt2/trace/tracer.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace geartrain::pt2 {
namespace {

bool IsName(const Argument& argument) {
  return argument.kind == Argument::kTensor || argument.kind == Argument::kSymbolic;
}

}  // namespace

Scalar Scalar::OfSize(gt_dtype kind, Dim size) {
  RefuseUnless(size.valid(), "a size overflows or is divided by zero");
  return size.fixed() ? Scalar{kind, size.raw()} : Scalar{.kind = kind, .size = size};
}

Dim Scalar::ToDim() const {
  RefuseUnless(kind != GT_F64, "a float stands where an integer belongs");
  RefuseUnless(kind != GT_U64, "an integer is too large for int64");
  // Lower numbers would be taken for expressions. They only make sense as the ends of slices.
  return size.value_or(std::max(integer, GT_DIM_SYMBOLIC + 1));
}

double Scalar::ToDouble() const {
  RefuseUnless(fixed(), "a number that must be fixed here depends on a dynamic size");
  if (kind == GT_U64) return static_cast<double>(static_cast<uint64_t>(integer));
  return kind == GT_F64 ? real : static_cast<double>(integer);
}

Tensor Scalar::ToTensor(Emitter& emitter, gt_dtype dtype) const {
  if (computed) return computed.To(dtype);
  if (size) return emitter.Size(dtype, *size);
  if (kind == GT_U64) return emitter.Integer(GT_U64, integer).To(dtype);
  return kind == GT_F64 ? emitter.Real(dtype, real) : emitter.Integer(dtype, integer);
}

const TensorMeta& Scope::MetaOf(const Argument& tensor) const {
  const auto found = graph_.tensors.find(tensor.text);
  if (found == graph_.tensors.end()) Refuse("the file has no tensor named " + tensor.text);
  return found->second;
}

Binding Scope::Resolve(const Argument& argument) const {
  if (argument.kind == Argument::kInt) return {.scalar = Scalar{GT_I64, argument.integer}};
  if (argument.kind == Argument::kUnsigned) return {.scalar = Scalar{GT_U64, argument.integer}};
  if (argument.kind == Argument::kBool) return {.scalar = Scalar{GT_BOOL, argument.integer}};
  if (argument.kind == Argument::kFloat) return {.scalar = Scalar{GT_F64, 0, argument.real}};
  if (!IsName(argument)) return {};
  const auto found = bindings_.find(argument.text);
  if (found == bindings_.end()) Refuse("the file uses " + argument.text + " before defining it");
  return found->second;
}

void Scope::Bind(const Argument& name, const Binding& binding) {
  if (IsName(name)) bindings_[name.text] = binding;
}

void Scope::BindResults(const FxNode& node, const Bindings& results) {
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].kind != Argument::kNone) Bind(node.outputs[i], results.at(i));
  }
}

bool Scope::Lacks(const Argument& argument) const {
  if (IsName(argument)) return Resolve(argument).empty();
  return std::any_of(argument.items.begin(), argument.items.end(),
                     [this](const Argument& item) { return Lacks(item); });
}

bool Scope::LacksInputOf(const FxNode& node) const {
  return std::ranges::any_of(node.inputs,
                             [this](const NamedArgument& input) { return Lacks(input.value); });
}

std::vector<Alias*> Scope::OperandsOf(const FxNode& node) const {
  std::vector<Alias*> operands;
  const auto add = [&](const Argument& argument) {
    if (Alias* alias = Resolve(argument).alias) operands.push_back(alias);
  };
  for (const NamedArgument& input : node.inputs) {
    add(input.value);
    std::ranges::for_each(input.value.items, add);
  }
  return operands;
}

bool HasBody(const FxNode& node) {
  return std::ranges::any_of(
      node.inputs, [](const NamedArgument& input) { return input.value.graph != nullptr; });
}

bool ReadsOnlyTypes(const FxNode& node) {
  return node.target.starts_with("aten.sym_size.") || node.target.starts_with("aten.sym_numel.") ||
         node.target.starts_with("aten._assert_tensor_metadata.");
}

Alias* Tracer::NewRoot(Tensor value, const TensorMeta* meta) {
  return &aliases_.emplace_back(value, meta);
}

Alias* Tracer::NewView(Alias* base, View view) {
  return &aliases_.emplace_back(base, std::move(view));
}

bool Tracer::Attempt(const std::string& what, sdk::Source source,
                     const std::function<void()>& work) {
  emitter().set_source(source);
  try {
    work();
    return true;
  } catch (const Refusal& refusal) {
    context_.Refuse(what, refusal.what(), source);
  } catch (const std::logic_error&) {
    // A checked subscript or a container's length, which only a malformed file can upset.
    context_.Refuse(what, "its arguments do not fit each other", source);
  }
  return false;
}

sdk::Source Tracer::NamedSource(const std::string& name) const {
  return emitter().graph().CreateSource({{"name", name}});
}

Binding Tracer::StandIn(const Scope& scope, const Argument& name) {
  if (name.kind != Argument::kTensor) return {};
  try {
    const TensorMeta& meta = scope.MetaOf(name);
    const TensorType type = symbols_.TypeOf(meta);
    return {NewRoot(emitter().Integer(type.dtype, 1).Broadcast(type.shape), &meta)};
  } catch (const Refusal&) {
    return {};
  }
}

}  // namespace geartrain::pt2
