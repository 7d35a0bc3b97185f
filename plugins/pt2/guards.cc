#include "plugins/pt2/guards.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "plugins/pt2/trace/size_parser.h"

namespace geartrain::pt2 {
namespace {

constexpr char kUnknownName[] = "it refers to something other than an input's size";

std::optional<size_t> IndexOf(const std::vector<std::string>& names, const std::string& name) {
  const auto found = std::find(names.begin(), names.end(), name);
  return found == names.end() ? std::nullopt : std::optional<size_t>(found - names.begin());
}

size_t ToIndex(const std::string& step, size_t count) {
  size_t index = 0;
  RefuseUnless(absl::SimpleAtoi(step, &index) && index < count, kUnknownName);
  return index;
}

size_t LeafCount(const Tree& tree) {
  size_t count = tree.kind == Tree::kLeaf ? 1 : 0;
  for (const Tree& child : tree.children) count += LeafCount(child);
  return count;
}

// A place among the arguments, and how many steps of a path led there.
struct Cursor {
  const Tree* tree;
  size_t first_leaf;
  size_t steps;

  Cursor Child(size_t index, size_t steps_taken) const {
    size_t leaf = first_leaf;
    for (size_t i = 0; i < index; ++i) leaf += LeafCount(tree->children.at(i));
    return {&tree->children.at(index), leaf, steps + steps_taken};
  }
};

// A path starts with L, the locals of `forward`, and the name of a parameter. The items of *args
// are recorded as args_0, args_1 and so on, and those of **kwargs under their own names.
Cursor FindParameter(const Program& program, const NamePath& path) {
  RefuseUnless(path.size() >= 2 && path[0] == "L", kUnknownName);
  const Cursor args = {&program.args, 0, 1};
  const Cursor kwargs = {&program.kwargs, LeafCount(program.args), 1};
  if (const auto index = IndexOf(program.arg_names, path[1])) return args.Child(*index, 1);
  if (const auto index = IndexOf(program.kwargs.names, path[1])) return kwargs.Child(*index, 1);
  RefuseUnless(path.size() >= 3, kUnknownName);
  if (const auto index = IndexOf(program.arg_names, path[1] + "_" + path[2])) {
    return args.Child(*index, 2);
  }
  if (const auto index = IndexOf(program.kwargs.names, path[2])) return kwargs.Child(*index, 2);
  static const Tree kLeaf;
  RefuseUnless(path[1] == "flat_args", kUnknownName);
  return {&kLeaf, ToIndex(path[2], SIZE_MAX), 3};
}

Cursor FindLeaf(const Program& program, const NamePath& path) {
  Cursor cursor = FindParameter(program, path);
  while (cursor.tree->kind != Tree::kLeaf) {
    RefuseUnless(cursor.steps < path.size(), kUnknownName);
    const std::string& step = path[cursor.steps];
    const std::optional<size_t> named = IndexOf(cursor.tree->names, step);
    cursor = cursor.Child(named ? *named : ToIndex(step, cursor.tree->children.size()), 1);
  }
  return cursor;
}

// Inputs may be laid out in any way, so a stride is taken to be what it was at export.
const SymInt& FindProperty(const TensorMeta& meta, const NamePath& steps) {
  if (steps == NamePath{"storage_offset"}) return meta.offset;
  RefuseUnless(steps.size() == 2 && (steps[0] == "size" || steps[0] == "stride"), kUnknownName);
  const std::vector<SymInt>& list = steps[0] == "size" ? meta.sizes : meta.strides;
  return list[ToIndex(steps[1], list.size())];
}

// For each size, the first input and axis that has it.
std::map<gt_dim, std::string> AxisLabels(const std::vector<const Argument*>& inputs,
                                         const Scope& scope, Tracer& tracer) {
  std::map<gt_dim, std::string> labels;
  for (const Argument* input : inputs) {
    if (input->kind != Argument::kTensor) continue;
    const std::vector<SymInt>& sizes = scope.MetaOf(*input).sizes;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      labels.try_emplace(tracer.symbols().Evaluate(sizes[axis]).raw(),
                         absl::StrCat(input->text, ".shape[", axis, "]"));
    }
  }
  return labels;
}

// The ranges of derived sizes, such as 2*s0, are recorded beside those of the symbols.
void RequireDerivedRanges(const Program& program, const std::map<gt_dim, std::string>& labels,
                          Tracer& tracer) {
  for (const auto& [text, range] : program.ranges) {
    Dim size;
    try {
      size = tracer.symbols().Evaluate({text});
    } catch (const Refusal&) {
      continue;  // It depends on data, and is refused at the node that yields it.
    }
    tracer.Attempt("the range of " + text, {}, [&] {
      const std::string& label = labels.contains(size.raw()) ? labels.at(size.raw()) : text;
      if (range.min > 2) {
        tracer.emitter().Require(AtMost(*range.min, size),
                                 absl::StrCat(label, " must be at least ", *range.min));
      }
      if (range.max >= 0 && range.max < size.upper_bound()) {
        tracer.emitter().Require(AtMost(size, *range.max),
                                 absl::StrCat(label, " must be at most ", *range.max));
      }
    });
  }
}

}  // namespace

void RequireGuards(const Program& program, const std::vector<const Argument*>& inputs,
                   const Scope& scope, Tracer& tracer) {
  const auto refused = [&](const Argument* input) { return scope.Lacks(*input); };
  if (std::any_of(inputs.begin(), inputs.end(), refused)) return;
  const NameResolver resolve = [&](const NamePath& path) {
    const Cursor leaf = FindLeaf(program, path);
    const Argument& input = *inputs.at(leaf.first_leaf);
    const NamePath rest(path.begin() + static_cast<ptrdiff_t>(leaf.steps), path.end());
    if (input.kind == Argument::kTensor) {
      return tracer.symbols().Evaluate(FindProperty(scope.MetaOf(input), rest));
    }
    const std::optional<Scalar> scalar = scope.Resolve(input).scalar;
    RefuseUnless(scalar && rest.empty(), kUnknownName);
    return scalar->ToDim();
  };
  RequireDerivedRanges(program, AxisLabels(inputs, scope, tracer), tracer);
  for (const std::string& guard : program.guards) {
    tracer.Attempt("the guard " + guard, {}, [&] {
      tracer.emitter().Require(ParseSize(guard, resolve), "the export assumed that " + guard);
    });
  }
}

}  // namespace geartrain::pt2
