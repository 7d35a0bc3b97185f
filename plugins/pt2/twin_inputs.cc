#include "plugins/pt2/twin_inputs.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "geartrain/kit/status_macros.h"
#include "plugins/pt2/file/sample_inputs.h"
#include "plugins/pt2/outline.h"

namespace geartrain::pt2 {
namespace {

using Names = std::set<std::string_view>;

Names ReadByValue(const FxGraph& graph) {
  std::vector<const char*> names;
  for (const FxNode& node : graph.nodes) {
    if (ReadsOnlyTypes(node)) continue;
    for (const NamedArgument& input : node.inputs) CollectNames(input.value, names);
  }
  for (const Argument& output : graph.outputs) CollectNames(output, names);
  return {names.begin(), names.end()};
}

// The sample inputs may be large, and need no look unless an unread input resembles a read one.
bool MayHaveTwins(const FxGraph& graph, const std::vector<const Argument*>& inputs,
                  const Names& read) {
  std::map<std::pair<int64_t, Ints>, std::set<bool>> kinds;
  for (const Argument* input : inputs) {
    const auto meta = graph.tensors.find(input->text);
    if (input->kind != Argument::kTensor || meta == graph.tensors.end()) continue;
    std::set<bool>& uses = kinds[{meta->second.scalar_type, Examples(meta->second.sizes)}];
    uses.insert(read.contains(input->text));
    if (uses.size() == 2) return true;
  }
  return false;
}

std::string TwinMessage(const Argument& a, const Argument& b, std::string_view fault) {
  return absl::StrCat("inputs '", a.text, "' and '", b.text,
                      "' had one example tensor, so the export cannot tell them apart, and ", fault,
                      "; export with a separate tensor for each, such as a clone()");
}

}  // namespace

absl::StatusOr<TwinInputs> TwinInputs::Find(const Archive& archive, const std::string& name,
                                            const Program& program,
                                            const std::vector<const Argument*>& inputs) {
  TwinInputs twins;
  if (inputs.size() < 2) return twins;
  const Names read = ReadByValue(program.graph);
  if (!MayHaveTwins(program.graph, inputs, read)) return twins;
  std::vector<bool> is_tensor;
  is_tensor.reserve(inputs.size());
  for (const Argument* input : inputs) is_tensor.push_back(input->kind == Argument::kTensor);
  GT_ASSIGN_OR_RETURN(const std::vector<uint32_t> identities,
                      SampleIdentities(archive, name, program, is_tensor));

  std::map<uint32_t, std::vector<Input>> groups;
  for (size_t leaf = 0, index = 0; leaf < inputs.size(); ++leaf) {
    if (is_tensor[leaf]) groups[identities[leaf]].push_back({inputs[leaf], index++});
  }
  groups.erase(0);
  const auto is_read = [&](const Input& input) { return read.contains(input.name->text); };
  for (const auto& [identity, group] : groups) {
    const auto kept = std::ranges::find_if(group, is_read);
    if (kept == group.end()) continue;
    for (const Input& input : group) {
      if (!is_read(input)) twins.pairs_.push_back({*kept, input});
    }
  }
  return twins;
}

void TwinInputs::RequireEqual(const Scope& scope, Tracer& tracer) const {
  for (const Pair& pair : pairs_) {
    const Argument& name = *pair.unread.name;
    tracer.Attempt("input " + name.text, tracer.NamedSource(name.text), [&] {
      if (scope.Lacks(name) || scope.Lacks(*pair.read.name)) return;
      const Tensor a = scope.Resolve(*pair.read.name).alias->Read();
      Tensor b = scope.Resolve(name).alias->Read();
      const std::string message = TwinMessage(name, *pair.read.name, "they must be equal");
      for (int64_t axis = 0; axis < a.rank(); ++axis)
        tracer.emitter().Require(Equal(a.dim(axis), b.dim(axis)), message);
      b = b.Reshape(a.shape());
      Tensor same = IsFloat(a.dtype()) ? Eq(a, b) | (IsNan(a) & IsNan(b)) : Eq(a, b);
      // An assertion is slow for each element. The first axis stays, so that a batch can be split.
      if (a.rank() > 1 && Less(Dim(0), a.dim(-1)) == 1) same = same.Reduce("min", {a.rank() - 1});
      same.Op("assert", {{"message", message}});
    });
  }
}

void TwinInputs::RequireUnchanged(const Scope& scope, Tracer& tracer) const {
  for (const Pair& pair : pairs_) {
    const Argument& name = *pair.read.name;
    tracer.Attempt("input " + name.text, tracer.NamedSource(name.text), [&] {
      if (scope.Lacks(name) || !scope.Resolve(name).alias->written()) return;
      const std::string message = TwinMessage(*pair.unread.name, name, "the model changes one");
      tracer.emitter().Integer(GT_BOOL, 0).Op("assert", {{"message", message}});
    });
  }
}

std::string TwinInputs::Json() const {
  if (pairs_.empty()) return "";
  const auto append = [](std::string* text, const Pair& pair) {
    absl::StrAppend(text, "[", pair.read.index, ",", pair.unread.index, "]");
  };
  return absl::StrCat("[", absl::StrJoin(pairs_, ",", append), "]");
}

}  // namespace geartrain::pt2
