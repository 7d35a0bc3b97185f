#include <algorithm>
#include <iterator>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "core/base/text.h"
#include "core/ops/families.h"
#include "core/ops/ops.h"

namespace geartrain {
namespace {

absl::Status CheckDtypeClass(DtypeClass dtypes, gt_dtype dtype) {
  using enum DtypeClass;
  const bool is_float = IsFloat(dtype);
  GT_REQUIRE(dtypes != kNumber || dtype != GT_BOOL, "the op takes numbers only");
  GT_REQUIRE(dtypes != kFloat || is_float, "the op takes floats only");
  GT_REQUIRE(dtypes != kInteger || sdk::IsInteger(dtype), "the op takes integers only");
  GT_REQUIRE(dtypes != kIntegerOrBool || !is_float, "the op takes integers and bool only");
  return absl::OkStatus();
}

}  // namespace

const std::vector<OpDef>& AllOps() {
  static const absl::NoDestructor<std::vector<OpDef>> all([] {
    std::vector<OpDef> defs;
    for (const auto family :
         {ops::StructureOps, ops::BodyOps, ops::ElementwiseOps, ops::MovementOps, ops::ReductionOps,
          ops::ProductOps, ops::GroupedOps, ops::FourierOps, ops::AttentionOps,
          ops::LinearAlgebraOps, ops::CollectiveOps}) {
      std::ranges::move(family(), std::back_inserter(defs));
    }
    return defs;
  }());
  return *all;
}

absl::StatusOr<const OpDef*> FindOp(const Graph& graph, std::string_view name) {
  using Index = absl::flat_hash_map<std::string_view, const OpDef*>;
  static const absl::NoDestructor<Index> by_name([] {
    Index index;
    for (const OpDef& def : AllOps()) index[def.name] = &def;
    return index;
  }());
  if (const auto found = by_name->find(name); found != by_name->end()) return found->second;
  if (const auto& plugin_ops = graph.settings().plugin_ops) {
    const absl::StatusOr<const OpDef*> def = plugin_ops->Find(name);
    if (!def.ok() || *def != nullptr) return def;
  }
  if (name.find('.') != std::string_view::npos) {
    return absl::NotFoundError(absl::StrCat("no plugin defines the op '", name, "'"));
  }
  std::vector<std::string> names;
  for (const OpDef& def : AllOps()) names.emplace_back(def.name);
  return absl::InvalidArgumentError(
      absl::StrCat("there is no op '", name, "'", SuggestNearest(name, names)));
}

absl::StatusOr<size_t> FindAttr(const OpDef& def, std::string_view name) {
  for (size_t i = 0; i < def.attrs.size(); ++i) {
    if (def.attrs[i].name == name) return i;
  }
  std::vector<std::string> names;
  names.reserve(def.attrs.size());
  for (const AttrDef& attr : def.attrs) names.emplace_back(attr.name);
  return absl::InvalidArgumentError(
      absl::StrCat(def.name, " has no attribute '", name, "'", SuggestNearest(name, names)));
}

absl::StatusOr<Types> InferTypes(const Node& node) {
  const OpDef& def = *node.def;
  const size_t count = node.operands.size();
  GT_REQUIRE(count >= def.min_operands, "the op needs at least ", def.min_operands, " operands");
  GT_REQUIRE(count <= def.max_operands, "the op takes at most ", def.max_operands, " operands");
  if (count > 0) GT_RETURN_IF_ERROR(CheckDtypeClass(def.dtypes, node.operand_type(0).dtype));
  GT_ASSIGN_OR_RETURN(Types types, def.infer(node));
  for (const Type& type : types) GT_RETURN_IF_ERROR(CheckType(type));
  return types;
}

const Node& EndOf(const Node& collective) {
  const auto& uses = collective.results[0]->uses;
  return uses.size() == 1 && uses[0].node->role() == OpRole::kWait ? *uses[0].node : collective;
}

IndexMap IndexMapOf(const Node& node) {
  IndexMap map;
  for (const Value* operand : node.operands) map.operands.emplace_back(operand->type.rank(), '*');
  for (const Value* result : node.results) map.results.emplace_back(result->type.rank(), '*');
  if (node.def->relate != nullptr) node.def->relate(node, map);
  return map;
}

std::string IndexMapText(const Node& node) {
  const IndexMap map = IndexMapOf(node);
  return absl::StrCat(absl::StrJoin(map.operands, ","), "->", absl::StrJoin(map.results, ","));
}

}  // namespace geartrain
