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
  if (found != graph_.tensors.end()) return found->second;
  if (!added_metas_.contains(tensor.text)) Refuse("the file has no tensor named " + tensor.text);
  return *added_metas_.at(tensor.text);
}

Binding Scope::Resolve(const Argument& argument) const {
  if (argument.kind == Argument::kInt) return {.scalar = Scalar{GT_I64, argument.integer}};
  if (argument.kind == Argument::kUnsigned) return {.scalar = Scalar{GT_U64, argument.integer}};
  if (argument.kind == Argument::kBool) return {.scalar = Scalar{GT_BOOL, argument.integer}};
  if (argument.kind == Argument::kFloat) return {.scalar = Scalar{GT_F64, 0, argument.real}};
  if (argument.kind == Argument::kComplex)
    return {.scalar =
                Scalar{.kind = GT_F64, .real = argument.real, .imaginary = argument.imaginary}};
  if (!IsName(argument)) return {};
  const auto found = bindings_.find(argument.text);
  if (found == bindings_.end()) Refuse("the file uses " + argument.text + " before defining it");
  return found->second;
}

void Scope::Bind(const Argument& name, const Binding& binding) {
  if (IsName(name)) bindings_[name.text] = binding;
}

void Scope::Bind(const Argument& name, const Binding& binding, const TensorMeta& meta) {
  Bind(name, binding);
  added_metas_[name.text] = &meta;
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

bool InvolvesComplex(const FxNode& node, const Scope& scope) {
  const auto is_complex = [&](const Argument& argument) {
    return argument.kind == Argument::kComplex ||
           (argument.kind == Argument::kTensor && IsComplex(scope.MetaOf(argument)));
  };
  return std::ranges::any_of(node.outputs, is_complex) ||
         std::ranges::any_of(node.inputs, [&](const NamedArgument& input) {
           return is_complex(input.value) || std::ranges::any_of(input.value.items, is_complex);
         });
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

Binding Tracer::ViewAsComplex(Alias* pairs) {
  const int64_t axis = pairs->Read().rank() - 1;
  const auto part = [&](int64_t place) {
    return NewView(pairs, {[=](Tensor base) { return base.Narrow(axis, place, 1).Squeeze({axis}); },
                           [=](Tensor base, Tensor values) {
                             return base.Overwrite(axis, place, values.Unsqueeze(axis));
                           }});
  };
  return {.alias = part(0), .imaginary = part(1)};
}

Dim Tracer::Define(Tensor count, Dim symbol, std::optional<Dim> bound) {
  emitter().Create("data_size", {count.To(GT_I64).Reshape({})},
                   {{"symbol", symbol}, {"bound", bound ? Shape{*bound} : Shape()}});
  return symbol;
}

Dim Tracer::SizeFromData(Tensor count, std::optional<Dim> bound) {
  if (bound == Dim(0)) return 0;
  return Define(count, symbols_.NewFromData(0, bound ? bound->upper_bound() : INT64_MAX), bound);
}

// The symbol gets no range from the file, or the file's own checks would seem to hold always.
Scalar Tracer::NumberFromData(Tensor value, const SymInt* recorded) {
  const gt_dtype kind = value.dtype() == GT_BOOL ? GT_BOOL : GT_I64;
  const std::optional<int64_t> max = recorded != nullptr ? symbols_.MaxOf(*recorded) : std::nullopt;
  const Dim number = kind == GT_BOOL
                         ? SizeFromData(value, 1)
                         : Define(value, symbols_.NewFromData(INT64_MIN, INT64_MAX),
                                  max ? std::optional(sdk::Max(*max, 1)) : std::nullopt);
  if (max) {
    emitter().Require(AtMost(number, *max), "a number from the data is above " +
                                                std::to_string(*max) +
                                                ", which the model was exported to allow at most");
  }
  if (recorded == nullptr) return Scalar::OfSize(kind, number);
  symbols_.Match(*recorded, number);
  const Dim expected = symbols_.Evaluate(*recorded);
  emitter().Require(Equal(number, expected),
                    "the export assumed that a number from the data is " + expected.text());
  return Scalar::OfSize(kind, expected);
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

void Tracer::InventMeanings(const SymInt& size) {
  for (const std::string& name : symbols_.Unknown(size))
    symbols_.names().symbols[name] = SizeFromData(emitter().Integer(GT_I64, 1));
}

Binding Tracer::StandIn(const Scope& scope, const Argument& name) {
  try {
    if (name.kind == Argument::kSymbolic) {
      const FxGraph& graph = scope.graph();
      const bool is_bool = graph.booleans.contains(name.text);
      if (!is_bool && !graph.integers.contains(name.text))
        return {.scalar = Scalar{.kind = GT_F64, .computed = emitter().Real(GT_F64, 1)}};
      const SymInt& recorded = (is_bool ? graph.booleans : graph.integers).at(name.text);
      InventMeanings(recorded);
      return {.scalar = Scalar::OfSize(is_bool ? GT_BOOL : GT_I64, symbols_.Evaluate(recorded))};
    }
    if (name.kind != Argument::kTensor) return {};
    const TensorMeta& meta = scope.MetaOf(name);
    for (const SymInt& size : meta.sizes) InventMeanings(size);
    const TensorType type = symbols_.TypeOf(meta);
    const Tensor ones = emitter().Integer(type.dtype, 1).Broadcast(type.shape);
    return {.alias = NewRoot(ones, &meta),
            .imaginary = IsComplex(meta) ? NewRoot(ones, &meta) : nullptr};
  } catch (const Refusal&) {
    return {};
  }
}

}  // namespace geartrain::pt2
