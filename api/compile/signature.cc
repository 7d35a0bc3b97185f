#include "api/compile/signature.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "api/records/records.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

std::string RangeText(Interval range) {
  return range.max == INT64_MAX ? absl::StrCat("at least ", range.min)
                                : absl::StrCat("from ", range.min, " to ", range.max);
}

absl::Status DtypeError(const InputSpec& input, gt_dtype given) {
  const char* wanted = gt_dtype_name(input.type.dtype);
  std::string advice = absl::StrCat(".to(torch.", wanted, ")");
  if (input.type.dtype != GT_BF16) absl::StrAppend(&advice, " or .astype('", wanted, "')");
  return absl::InvalidArgumentError(absl::StrCat("input '", input.name, "' is ",
                                                 gt_dtype_name(given), ", but the model takes ",
                                                 wanted, "; convert it with ", advice));
}

void EraseDataSymbols(const Graph& graph, std::vector<Dim>& symbols) {
  for (const Node& node : graph) {
    if (node.role() == OpRole::kDataSize) std::erase(symbols, Dim(node.Int("symbol")));
    for (const Graph* body : node.bodies()) EraseDataSymbols(*body, symbols);
  }
}

}  // namespace

absl::StatusOr<Signature> Signature::Of(const Graph& graph) {
  Signature signature;
  signature.symbols_ = SymbolsOf(graph);
  signature.call_ = graph.MetadataValue("call");
  signature.size_labels_ = SizeLabels(graph);
  signature.result_labels_ = ResultLabels(graph);
  absl::flat_hash_map<const Value*, size_t> indices;
  absl::flat_hash_set<std::string> names;
  for (const Node& node : graph) {
    if (node.role() == OpRole::kInput) {
      const size_t index = indices[node.results[0]] = signature.inputs_.size();
      const std::string name = InputName(node, index);
      GT_REQUIRE(names.insert(name).second, "two inputs are named '", name, "'");
      signature.inputs_.push_back({name, node.result_type(), node.Ints("example")});
    } else if (node.role() == OpRole::kOutput) {
      signature.outputs_.push_back(node.operand_type(0));
    } else if (node.role() == OpRole::kUpdate && indices.contains(node.operands[0])) {
      signature.inputs_[indices[node.operands[0]]].mutated = true;
    }
  }
  GT_RETURN_IF_ERROR(signature.SetDataSizesApart(graph));
  GT_RETURN_IF_ERROR(signature.FindEquations());
  signature.ChooseMissingExamples();
  GT_RETURN_IF_ERROR(signature.ReadStrides(graph));
  return signature;
}

absl::Status Signature::SetDataSizesApart(const Graph& graph) {
  // Small, since a call does the work of the whole room, and a result may have it on several axes.
  constexpr int64_t kFirstRoom = 256;
  EraseDataSymbols(graph, symbols_);
  GT_ASSIGN_OR_RETURN(result_sizes_, ResultSizes::Of(graph));
  GT_ASSIGN_OR_RETURN(const auto rooms, ReadRecords<record::Room>(graph));
  for (const record::Room& room : rooms) {
    const auto symbol = std::ranges::find(symbols_, room.symbol, &Dim::text);
    if (symbol == symbols_.end()) continue;
    rooms_[symbol->raw()] = kFirstRoom;
    symbols_.erase(symbol);
  }
  return absl::OkStatus();
}

absl::Status Signature::ReadStrides(const Graph& graph) {
  GT_ASSIGN_OR_RETURN(const auto records, ReadRecords<record::InputStrides>(graph));
  for (const auto& [index, strides] : records) {
    GT_REQUIRE(index >= 0 && index < std::ssize(inputs_) &&
                   strides.size() == inputs_[index].example.size(),
               "the metadata 'input_strides' does not fit the inputs");
    inputs_[index].strides.emplace(inputs_[index].example, Shape(strides.begin(), strides.end()));
  }
  return absl::OkStatus();
}

const Signature::Equation* Signature::EquationFor(Dim symbol) const {
  const auto found = equation_places_.find(symbol.raw());
  return found != equation_places_.end() ? &equations_[found->second] : nullptr;
}

void Signature::TryToSolve(size_t input, int axis) {
  const Dim size = inputs_[input].type.dim(axis);
  std::vector<Dim> unknown;
  size.CollectSymbols(unknown);
  std::erase_if(unknown, [this](Dim symbol) { return EquationFor(symbol) != nullptr; });
  if (unknown.size() != 1) return;
  const Dim symbol = unknown[0];
  const Dim offset = size.Substitute({{symbol.raw(), 0}});
  const Dim scale = size.Substitute({{symbol.raw(), 1}}) - offset;
  if (scale.fixed() && scale != 0 && scale * symbol + offset == size) {
    equation_places_[symbol.raw()] = equations_.size();
    equations_.push_back({input, axis, symbol, scale.raw(), offset});
  }
}

absl::Status Signature::FindEquations() {
  for (size_t solved = SIZE_MAX; solved != equations_.size();) {
    solved = equations_.size();
    for (size_t input = 0; input < inputs_.size(); ++input) {
      for (int axis = 0; axis < inputs_[input].type.rank(); ++axis) TryToSolve(input, axis);
    }
  }
  for (const Dim symbol : symbols_) {
    GT_REQUIRE(EquationFor(symbol) != nullptr, "the symbol '", symbol,
               "' does not follow from the inputs' shapes");
  }
  return absl::OkStatus();
}

// A symbol takes its value from the examples that there are, or else the nearest to 2 that it can.
void Signature::ChooseMissingExamples() {
  Bindings bindings;
  for (const Equation& equation : equations_) {
    const Interval range = equation.symbol.bounds();
    Dim value = std::clamp<int64_t>(2, range.min, range.max);
    if (const Shape& example = inputs_[equation.input].example; !example.empty()) {
      value =
          FloorDiv(example[equation.axis] - equation.offset.Substitute(bindings), equation.scale);
    }
    bindings[equation.symbol.raw()] = value.raw();
  }
  for (InputSpec& input : inputs_) {
    if (!input.example.empty()) continue;
    for (const Dim size : input.type.shape)
      input.example.push_back(size.Substitute(bindings).raw());
  }
}

std::vector<Shape> Signature::ExampleShapes() const {
  std::vector<Shape> shapes;
  shapes.reserve(inputs_.size());
  for (const InputSpec& input : inputs_) shapes.push_back(input.example);
  return shapes;
}

absl::Status Signature::CheckTypes(absl::Span<const gt_tensor> tensors) const {
  const auto append_name = [](std::string* text, const InputSpec& input) { *text += input.name; };
  GT_REQUIRE(tensors.size() == inputs_.size(), "the model takes ", inputs_.size(), " inputs (",
             absl::StrJoin(inputs_, ", ", append_name), "), but got ", tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const InputSpec& input = inputs_[i];
    if (tensors[i].dtype != input.type.dtype) return DtypeError(input, tensors[i].dtype);
    GT_REQUIRE(tensors[i].rank == input.type.rank(), "input '", input.name, "' has rank ",
               tensors[i].rank, ", but the model takes the shape ",
               size_labels_.Of(input.type.shape));
    GT_REQUIRE(tensors[i].shape != nullptr || tensors[i].rank == 0, "input '", input.name,
               "' has no shape");
    if (input.strides && tensors[i].data != nullptr)
      GT_RETURN_IF_ERROR(input.strides->Check(tensors[i], input.name));
  }
  return absl::OkStatus();
}

std::string Signature::SizeText(size_t input, int axis, const Shape& shape) const {
  return absl::StrCat("input '", inputs_[input].name, "' has the shape [",
                      absl::StrJoin(shape, ", "), "], but the model takes ",
                      size_labels_.Of(inputs_[input].type.shape), ": axis ", axis, " is ",
                      shape[axis]);
}

// What goes ahead of the symbol's range, as in "2 * n with n ".
std::string Signature::FormText(const Equation& equation) const {
  const Dim size = inputs_[equation.input].type.dim(equation.axis);
  if (size == equation.symbol) return "";
  // A label would explain the axis by itself.
  const bool labelled = size_labels_.Of(equation.symbol) != equation.symbol.text();
  const Dim free = labelled ? Dim::Symbol("n", 0) : equation.symbol;
  const Dim form = equation.scale * free + equation.offset;
  return absl::StrCat(size_labels_.Reword(form.text()), " with ", free, " ");
}

absl::Status Signature::Solve(const Equation& equation, const std::vector<Shape>& shapes,
                              Bindings& bindings) const {
  const Shape& shape = shapes[equation.input];
  const Dim scaled = shape[equation.axis] - equation.offset.Substitute(bindings);
  const Dim value = FloorDiv(scaled, equation.scale);
  const Interval range = equation.symbol.bounds();
  if (Mod(scaled, equation.scale) == 0 && value.raw() >= range.min && value.raw() <= range.max) {
    bindings[equation.symbol.raw()] = value.raw();
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(SizeText(equation.input, equation.axis, shape),
                                                 " and must be ", FormText(equation),
                                                 RangeText(range)));
}

absl::Status Signature::CheckSize(size_t input, int axis, const Shape& shape,
                                  const Bindings& bindings) const {
  const Dim size = inputs_[input].type.dim(axis);
  const Dim wanted = size.Substitute(bindings);
  if (wanted == shape[axis]) return absl::OkStatus();
  std::string message = absl::StrCat(SizeText(input, axis, shape), " and must be ", wanted);
  std::vector<Dim> symbols;
  size.CollectSymbols(symbols);
  for (const Dim symbol : symbols) {
    const Equation& origin = *EquationFor(symbol);
    if (size_labels_.Of(symbol) == symbol.text()) {
      absl::StrAppend(&message, "; axis ", origin.axis, " of input '", inputs_[origin.input].name,
                      "' makes ", symbol, " = ", bindings.at(symbol.raw()));
    } else {
      const Dim given = inputs_[origin.input].type.dim(origin.axis);
      absl::StrAppend(&message, "; ", size_labels_.Of(given), " is ", given.Substitute(bindings));
    }
  }
  if (symbols.empty()) message += "; to let it vary, export with dynamic_shapes";
  return absl::InvalidArgumentError(message);
}

absl::StatusOr<Bindings> Signature::Bind(const std::vector<Shape>& shapes) const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    GT_REQUIRE(std::ranges::all_of(shapes[i], [](int64_t size) { return size >= 0; }), "input '",
               inputs_[i].name, "' has a negative size");
    GT_RETURN_IF_ERROR(Annotate(CheckType({inputs_[i].type.dtype, shapes[i]}),
                                absl::StrCat("input '", inputs_[i].name, "'")));
  }
  Bindings bindings = rooms_;
  for (const Equation& equation : equations_) GT_RETURN_IF_ERROR(Solve(equation, shapes, bindings));
  for (size_t i = 0; i < inputs_.size(); ++i) {
    for (int axis = 0; axis < inputs_[i].type.rank(); ++axis)
      GT_RETURN_IF_ERROR(CheckSize(i, axis, shapes[i], bindings));
  }
  return bindings;
}

}  // namespace geartrain
