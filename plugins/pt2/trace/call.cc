#include "plugins/pt2/trace/call.h"

#include <algorithm>
#include <utility>

namespace geartrain::pt2 {
namespace {

std::string Describe(Key key) {
  return "the argument " +
         (key.position < 0 ? std::string(key.name) : std::to_string(key.position));
}

}  // namespace

Call::Call(Tracer& tracer, const Scope& scope, const FxNode& node, std::string_view op)
    : tracer_(tracer), scope_(scope), node_(node), op_(op), read_(node.inputs.size()) {}

std::optional<size_t> Call::Find(Key key) const {
  for (size_t i = 0; i < node_.inputs.size(); ++i) {
    if (key.position < 0 ? node_.inputs[i].name == key.name : std::cmp_equal(key.position, i)) {
      return i;
    }
  }
  return std::nullopt;
}

const Argument& Call::Read(Key key) {
  const std::optional<size_t> index = Find(key);
  if (!index) Refuse("this form, without " + Describe(key) + ", is not supported");
  read_[*index] = true;
  return node_.inputs[*index].value;
}

bool Call::Has(Key key) {
  const std::optional<size_t> index = Find(key);
  if (!index) return false;
  if (node_.inputs[*index].value.kind != Argument::kNone) return true;
  read_[*index] = true;
  return false;
}

bool Call::IsTensor(Key key) {
  return Has(key) && node_.inputs[*Find(key)].value.kind == Argument::kTensor;
}

void Call::Ignore(std::initializer_list<Key> keys) {
  for (const Key key : keys) {
    if (Has(key)) Read(key);
  }
}

void Call::IgnorePlacement() {
  // A sparse layout shows in the result's recorded type, and is refused there.
  Ignore({"device", "layout", "pin_memory", "non_blocking", "memory_format"});
}

void Call::RefuseUnreadArguments() const {
  for (size_t i = 0; i < read_.size(); ++i) {
    if (!read_[i]) Refuse(Describe(node_.inputs[i].name.c_str()) + " is not supported");
  }
}

Alias* Call::GetAlias(Key key) {
  Alias* alias = scope_.Resolve(Read(key)).alias;
  if (alias == nullptr) Refuse(Describe(key) + " is only supported as a tensor");
  return alias;
}

std::vector<Alias*> Call::GetAliases(Key key) {
  const Argument& list = Read(key);
  if (list.kind != Argument::kList) return {GetAlias(key)};
  std::vector<Alias*> aliases;
  for (const Argument& item : list.items) {
    aliases.push_back(scope_.Resolve(item).alias);
    if (aliases.back() == nullptr) Refuse(Describe(key) + " is only supported as tensors");
  }
  return aliases;
}

Tensor Call::InputWithAxis() {
  const Tensor x = Input();
  added_axis_ = x.rank() == 0;
  return x.WithRank(1);
}

Tensors Call::GetTensors(Key key) {
  const Argument& list = Read(key);
  if (list.kind != Argument::kList) Refuse(Describe(key) + " is only supported as a list");
  Tensors tensors;
  for (const Argument& item : list.items) {
    Alias* alias = scope_.Resolve(item).alias;
    if (alias == nullptr && item.kind != Argument::kNone) {
      Refuse(Describe(key) + " is only supported as tensors");
    }
    tensors.push_back(alias != nullptr ? alias->Read() : Tensor());
  }
  return tensors;
}

Tensor Call::Operand(Key key, gt_dtype dtype) {
  return IsTensor(key) ? Get(key).To(dtype) : GetScalar(key).ToTensor(emitter(), dtype);
}

Tensor Call::Operand(Key key, gt_dtype dtype, double fallback) {
  return Has(key) ? Operand(key, dtype) : emitter().Real(dtype, fallback);
}

Tensor Call::Scaled(Tensor x, Key key) {
  if (!Has(key)) return x;
  const Scalar factor = GetScalar(key);
  return factor.fixed() && factor.ToDouble() == 1 ? x : x * Operand(key, x.dtype());
}

Scalar Call::ToScalar(const Argument& argument) const {
  RefuseUnless(argument.kind != Argument::kComplex, "this number cannot be complex");
  if (const std::optional<Scalar> scalar = scope_.Resolve(argument).scalar) return *scalar;
  Refuse(argument.kind == Argument::kOther
             ? "an argument of kind " + argument.text + " is not supported"
             : "this form takes a tensor where only a number is supported");
}

Scalar Call::GetScalar(Key key) { return ToScalar(Read(key)); }

std::string_view Call::Text(Key key, std::string_view fallback) {
  if (!Has(key)) return fallback;
  const Argument& argument = Read(key);
  if (argument.kind != Argument::kString) Refuse(Describe(key) + " is not text");
  return argument.text;
}

gt_dtype Call::Dtype(Key key, gt_dtype fallback) {
  if (!Has(key)) return fallback;
  const Argument& argument = Read(key);
  if (argument.kind != Argument::kScalarType) Refuse(Describe(key) + " is not a dtype");
  return ToDtype(InvolvesComplex(node_, scope_) ? PartType(argument.integer) : argument.integer);
}

int64_t Call::Axis(Key key, int64_t rank, int64_t fallback) {
  return WrapAxis(Int(key, fallback), rank);
}

std::vector<Scalar> Call::Scalars(Key key) {
  if (!Has(key)) return {};
  const Argument& argument = Read(key);
  if (argument.kind != Argument::kList) return {ToScalar(argument)};
  std::vector<Scalar> scalars;
  for (const Argument& item : argument.items) scalars.push_back(ToScalar(item));
  return scalars;
}

Shape Call::Sizes(Key key) {
  Shape sizes;
  for (const Scalar& scalar : Scalars(key)) sizes.push_back(scalar.ToDim());
  return sizes;
}

Ints Call::IntList(Key key) {
  Ints numbers;
  for (const Dim size : Sizes(key)) numbers.push_back(Fixed(size));
  return numbers;
}

Ints Call::Axes(Key key, int64_t rank) {
  Ints axes = IntList(key);
  for (int64_t& axis : axes) axis = WrapAxis(axis, rank);
  return axes;
}

Shape Call::PerAxis(Key key, int64_t count, const Shape& fallback) {
  Shape sizes = Sizes(key);
  if (sizes.empty()) sizes = fallback;
  if (sizes.size() == 1) sizes = Shape(count, sizes[0]);
  if (std::ssize(sizes) != count) Refuse(Describe(key) + " does not have one number per axis");
  return sizes;
}

Ints Call::PerAxis(Key key, int64_t count, int64_t fallback) {
  Ints numbers;
  for (const Dim size : PerAxis(key, count, Shape{fallback})) numbers.push_back(Fixed(size));
  return numbers;
}

const TensorMeta& Call::InputMeta() const { return scope_.MetaOf(node_.inputs.at(0).value); }

const TensorMeta& Call::ResultMeta(size_t index) const {
  return scope_.MetaOf(node_.outputs.at(index));
}

TensorType Call::ResultType(size_t index) const {
  return tracer_.symbols().TypeOf(ResultMeta(index));
}

Alias* Call::ViewOfInput(View view) { return tracer_.NewView(GetAlias(0), std::move(view)); }

}  // namespace geartrain::pt2
