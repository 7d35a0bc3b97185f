#include "core/plugin/plugin_ops.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_split.h"
#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/plugin/library.h"

namespace geartrain {
namespace {

struct Inference {
  Types types;
  bool malformed = false;
};

void AddResult(void* results, gt_type type) noexcept {
  Inference& inference = *static_cast<Inference*>(results);
  try {
    if (type.rank < 0 || (type.rank > 0 && type.shape == nullptr)) throw std::exception();
    inference.types.push_back({type.dtype, Shape(type.shape, type.shape + type.rank)});
  } catch (...) {
    inference.malformed = true;
  }
}

absl::StatusOr<Types> InferByPlugin(const Node& node) {
  GT_RETURN_IF_ERROR(CheckKnowsDtypes(node.def->plugin, node.def->known_dtypes, node));
  Inference inference;
  GT_RETURN_IF_ERROR(AdoptStatus(
      Caught([&] { return AdoptStatus(node.def->table->infer(&node, AddResult, &inference)); })));
  GT_REQUIRE(!inference.malformed && !inference.types.empty(), "the plugin '", node.def->plugin,
             "' gave no result, or a malformed one");
  return inference.types;
}

// A map with the wrong number of entries is left with wrong ranks, for the verifier to report.
void RelateByPlugin(const Node& node, IndexMap& map) {
  const char* text = node.def->table->index_map(&node);
  if (text == nullptr || *text == '\0') return;
  const auto fill = [](std::string_view side, absl::Span<std::string> all) {
    const std::vector<std::string_view> labels = absl::StrSplit(side, ',');
    for (size_t i = 0; i < all.size(); ++i) {
      all[i] =
          labels.size() == all.size() ? std::string(labels[i]) : std::string(GT_MAX_RANK + 1, '?');
    }
  };
  const std::pair<std::string_view, std::string_view> sides = absl::StrSplit(text, "->");
  fill(sides.first, absl::MakeSpan(map.operands));
  fill(sides.second, absl::MakeSpan(map.results));
}

absl::StatusOr<AttrDef> DefineAttr(const gt_attr& attr) {
  GT_REQUIRE(attr.name != nullptr && attr.kind >= GT_ATTR_INTS && attr.kind <= GT_ATTR_STRING,
             "an attribute needs a name, and must hold integers, a float or a string");
  AttrType type = attr.kind == GT_ATTR_FLOAT ? AttrType::kFloat : AttrType::kString;
  if (attr.kind == GT_ATTR_INTS) type = attr.count == 1 ? AttrType::kDim : AttrType::kDims;
  const bool optional = attr.data != nullptr;
  return AttrDef{.name = attr.name,
                 .type = type,
                 .optional = optional,
                 .declared = optional ? &attr : nullptr};
}

struct Definition {
  gt_operator table;
  std::string plugin;
  OpDef def;
};

// Libraries are never unloaded, so each of their ops is defined once for the process.
absl::StatusOr<const OpDef*> Intern(const Plugin& plugin, const gt_operator& table) {
  static absl::NoDestructor<std::mutex> mutex;
  static absl::NoDestructor<std::map<std::pair<const char*, std::string>, Definition>> all;
  // Nothing is known of what its kernel does.
  uint32_t traits = GT_TRAIT_FROM_PLUGIN | GT_TRAIT_MAY_FAIL | GT_TRAIT_DTYPE_BOUND;
  if (table.decompose != nullptr) traits |= GT_TRAIT_COMPOSITE;
  OpDef def = {.name = table.name,
               .min_operands = table.min_operands,
               .max_operands = table.max_operands,
               .traits = traits,
               .infer = InferByPlugin,
               .relate = table.index_map != nullptr ? RelateByPlugin : nullptr};
  GT_ASSIGN_OR_RETURN(def.known_dtypes, KnownDtypes(plugin));
  for (size_t i = 0; table.attrs != nullptr && i < table.attr_count; ++i) {
    const absl::StatusOr<AttrDef> attr = DefineAttr(table.attrs[i]);
    GT_RETURN_IF_ERROR(
        Annotate(attr.status(), absl::StrCat(plugin.manifest_path, ": ", table.name)));
    def.attrs.push_back(*attr);
  }
  const std::scoped_lock lock(*mutex);
  const auto [entry, is_new] = all->try_emplace(
      {table.name, plugin.manifest.name}, Definition{table, plugin.manifest.name, std::move(def)});
  Definition& definition = entry->second;
  if (is_new) {
    definition.def.table = &definition.table;
    definition.def.plugin = definition.plugin.c_str();
  }
  return &definition.def;
}

class PluginOps : public OpLibrary {
 public:
  explicit PluginOps(const Catalog& catalog) {
    for (const Plugin& plugin : catalog.plugins()) {
      for (const std::string& name : plugin.manifest.operators) {
        // An unusable plugin explains the op's absence, unless another provides it.
        const auto [entry, is_new] = plugins_.try_emplace(name, plugin);
        if (!is_new && !entry->second.error.ok()) entry->second = plugin;
      }
    }
  }

  absl::StatusOr<const OpDef*> Find(std::string_view name) const override {
    const auto plugin = plugins_.find(name);
    if (plugin == plugins_.end()) return nullptr;
    const std::scoped_lock lock(mutex_);
    const OpDef*& def = loaded_[plugin->first];
    if (def != nullptr) return def;
    const absl::StatusOr<gt_operator> table = LoadOperator(plugin->second, name);
    // Callers take NOT_FOUND to mean that no plugin claims the op.
    if (!table.ok()) return absl::FailedPreconditionError(table.status().message());
    GT_ASSIGN_OR_RETURN(def, Intern(plugin->second, *table));
    return def;
  }

 private:
  std::map<std::string, Plugin, std::less<>> plugins_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, const OpDef*> loaded_;
};

}  // namespace

std::shared_ptr<const OpLibrary> PluginOpsOf(const Catalog& catalog) {
  return std::make_shared<PluginOps>(catalog);
}

}  // namespace geartrain
