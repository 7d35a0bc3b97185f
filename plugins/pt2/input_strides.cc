#include "plugins/pt2/input_strides.h"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <ranges>
#include <set>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace geartrain::pt2 {
namespace {

bool IsAnyOf(const FxNode& node, std::initializer_list<std::string_view> names) {
  std::string_view name = absl::StripPrefix(node.target, "aten.");
  name = absl::StripSuffix(name.substr(0, name.find('.')), "_");
  return std::ranges::count(names, name) > 0;
}

// The counts of elements at which a new axis starts.
std::set<uint64_t> AxisStarts(const TensorMeta& meta) {
  std::set<uint64_t> starts = {1};
  uint64_t count = 1;
  for (const SymInt& size : std::views::reverse(meta.sizes)) starts.insert(count *= size.example);
  return starts;
}

bool IsFork(const FxNode& node, const Scope& scope) {
  if (IsAnyOf(node, {"contiguous", "ravel"})) return true;
  const bool reshapes = IsAnyOf(node, {"reshape", "reshape_as", "flatten"});
  if (!reshapes && !IsAnyOf(node, {"to"})) return false;
  const TensorMeta& from = scope.MetaOf(node.inputs.at(0).value);
  const TensorMeta& to = scope.MetaOf(node.outputs.at(0));
  // Any strides can express a shape that merges no axes.
  if (reshapes) return !std::ranges::includes(AxisStarts(to), AxisStarts(from));
  const auto is_format = [](const NamedArgument& input) {
    return input.value.kind == Argument::kMemoryFormat;
  };
  return from.scalar_type == to.scalar_type && std::ranges::any_of(node.inputs, is_format);
}

bool IsDenseInOrder(const TensorMeta& meta, const Ints& axes) {
  uint64_t expected = 1;
  for (const int64_t axis : std::views::reverse(axes)) {
    const int64_t size = meta.sizes[axis].example;
    if (size != 1 && static_cast<uint64_t>(meta.strides.at(axis).example) != expected) return false;
    expected *= size;
  }
  return true;
}

// In one of PyTorch's memory formats.
bool IsContiguous(const TensorMeta& meta) {
  const auto rank = std::ssize(meta.sizes);
  return IsDenseInOrder(meta, Span(0, rank)) ||
         ((rank == 4 || rank == 5) && IsDenseInOrder(meta, Join(Join({0}, Span(2, rank)), {1})));
}

// The nodes within such a region speak for it.
bool IsInlined(const FxNode& node) { return node.target.starts_with("higher_order.wrap_with_"); }

}  // namespace

void StrideDependence::AddInput(Alias* input) {
  inputs_.push_back(input);
  families_[PlaceOf(input).family].has_contiguous_member = IsContiguous(*input->root_meta());
}

StrideDependence::Place StrideDependence::PlaceOf(const Alias* alias) {
  for (const Alias* known : {alias, static_cast<const Alias*>(alias->root())}) {
    if (const auto found = places_.find(known); found != places_.end()) return found->second;
  }
  families_.emplace_back();
  return places_[alias->root()] = {families_.size() - 1, 0};
}

void StrideDependence::PassedToBody(const Alias* outside, const Alias* inside) {
  const Place place = PlaceOf(outside);
  places_[inside] = place;
}

void StrideDependence::NoteRead(const Alias* alias) {
  const Place place = PlaceOf(alias);
  Family& family = families_[place.family];
  const Write& other = family.last.side != place.side ? family.last : family.last_elsewhere;
  // What was written before the fork is on both of its sides.
  if (other.time > place.side) family.strides_matter = true;
}

void StrideDependence::NoteWrite(const Alias* alias) {
  const Place place = PlaceOf(alias);
  Family& family = families_[place.family];
  if (family.last.side != place.side) family.last_elsewhere = family.last;
  family.last = {place.side, time_};
  family.strides_matter |= family.has_hidden_fork;
}

void StrideDependence::Before(const FxNode& node, Scope& scope) {
  write_counts_.clear();
  if (IsInlined(node) || ReadsOnlyTypes(node)) return;
  for (const Alias* operand : scope.OperandsOf(node)) {
    NoteRead(operand);
    write_counts_.push_back(operand->write_count());
  }
}

size_t StrideDependence::NewFamily(const FxNode& node, const std::vector<Alias*>& operands) {
  std::vector<size_t> parents;
  // These lay their results out in one way only.
  if (!IsAnyOf(node, {"linear", "mm", "addmm", "bmm", "embedding", "layer_norm"})) {
    for (const Alias* operand : operands) parents.push_back(PlaceOf(operand).family);
  }
  families_.push_back({parents});
  return families_.size() - 1;
}

void StrideDependence::After(const FxNode& node, Scope& scope) {
  ++time_;
  const std::vector<Alias*> operands = scope.OperandsOf(node);
  if (IsInlined(node) || operands.empty()) return;
  for (size_t i = 0; !HasBody(node) && i < write_counts_.size(); ++i) {
    if (operands[i]->write_count() != write_counts_[i]) NoteWrite(operands[i]);
  }
  if (IsAnyOf(node,
              {"as_strided", "as_strided_copy", "as_strided_scatter", "resize", "sym_stride"}))
    families_[PlaceOf(operands[0]).family].strides_matter = true;

  const bool forks = IsFork(node, scope);
  std::optional<size_t> new_family;
  for (const Argument& output : node.outputs) {
    const Alias* result = scope.Resolve(output).alias;
    if (result == nullptr) continue;
    if (forks && result == operands[0]) families_[PlaceOf(result).family].has_hidden_fork = true;
    if (places_.contains(result)) continue;
    Place place = {PlaceOf(operands[0]).family, time_};
    if (!forks) {
      const auto base = std::ranges::find(operands, result->root(), &Alias::root);
      if (base == operands.end() && !new_family) new_family = NewFamily(node, operands);
      place = base != operands.end() ? PlaceOf(*base) : Place{new_family.value_or(0), 0};
    }
    places_[result] = place;
    families_[place.family].has_contiguous_member |= IsContiguous(scope.MetaOf(output));
  }
}

std::vector<sdk::record::InputStrides> StrideDependence::Finish(
    const Scope& scope, const std::vector<Spec>& output_specs) {
  for (size_t i = 0; i < output_specs.size(); ++i) {
    if (output_specs[i].kind == "token") continue;
    if (const Alias* result = scope.Resolve(scope.graph().outputs[i]).alias) NoteRead(result);
  }
  for (const Alias* input : inputs_) {
    NoteRead(input);
    // Export records no contiguous() that had nothing to do, so any write may have been to a copy.
    Family& family = families_[PlaceOf(input).family];
    family.strides_matter |= input->written() && family.has_contiguous_member;
  }
  for (const Family& family : std::views::reverse(families_)) {
    for (const size_t parent : family.parents)
      families_[parent].strides_matter |= family.strides_matter;
  }
  std::vector<sdk::record::InputStrides> records;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Ints strides = Examples(inputs_[i]->root_meta()->strides);
    if (!strides.empty() && families_[PlaceOf(inputs_[i]).family].strides_matter)
      records.push_back({static_cast<int64_t>(i), strides});
  }
  return records;
}

}  // namespace geartrain::pt2
