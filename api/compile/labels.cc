#include "api/compile/labels.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "api/records/records.h"
#include "nlohmann/json.hpp"

namespace geartrain {
namespace {

bool IsNumberedSymbol(Dim symbol) {
  const std::string name = symbol.text();
  return name.size() > 1 && name[0] == 's' &&
         std::all_of(name.begin() + 1, name.end(), absl::ascii_isdigit);
}

// With these, the name of a module, file or node is one word, and so never passes for a symbol.
bool IsPartOfName(char c) {
  return absl::ascii_isalnum(c) || std::string_view("_.'%/").find(c) != std::string_view::npos;
}

// Walks a tree of the metadata "call", which may come from any file.
void CollectResultLabels(const nlohmann::json& tree, const std::string& path, int depth,
                         absl::flat_hash_map<size_t, std::string>& labels) {
  constexpr int kMaxDepth = 32;
  constexpr size_t kMaxLength = 200;
  if (!tree.is_object() || depth > kMaxDepth || path.size() > kMaxLength) return;
  const auto fields = tree.find("fields");
  const auto descend = [&](const nlohmann::json& key, const nlohmann::json& child) {
    std::string longer = path;
    if (key.is_string()) {
      absl::StrAppend(&longer, path.empty() ? "" : ".", key.get_ref<const std::string&>());
    } else if (key.is_number() && !path.empty()) {
      absl::StrAppend(&longer, "[", key.dump(), "]");
    }
    CollectResultLabels(child, longer, depth + 1, labels);
  };
  for (auto entry = tree.begin(); entry != tree.end(); ++entry) {
    const std::string& kind = entry.key();
    if ((kind == "tensor" || kind == "scalar") && entry->is_number_unsigned())
      labels.try_emplace(entry->get<size_t>(), path);
    for (size_t i = 0; entry->is_array() && i < entry->size(); ++i) {
      const nlohmann::json& item = (*entry)[i];
      if (kind == "dict" && item.is_array() && item.size() == 2) {
        descend(item[0], item[1]);
      } else if (fields != tree.end() && fields->is_array() && i < fields->size()) {
        descend((*fields)[i], item);
      } else if (kind == "list" || kind == "tuple") {
        descend(i, item);
      }
    }
  }
}

}  // namespace

SizeLabels::SizeLabels(const Graph& graph) {
  std::vector<std::pair<Dim, std::string>> derived;
  size_t index = 0;
  for (const Node& node : graph) {
    if (node.role() != OpRole::kInput) continue;
    const std::string name = InputName(node, index++);
    for (int axis = 0; axis < node.result_type().rank(); ++axis) {
      const Dim size = node.result_type().dim(axis);
      std::vector<Dim> symbols;
      size.CollectSymbols(symbols);
      if (std::ranges::none_of(symbols, IsNumberedSymbol)) continue;
      std::string label = absl::StrCat(name, ".shape[", axis, "]");
      if (size == symbols[0]) {
        by_text_.try_emplace(size.text(), std::move(label));
      } else {
        derived.emplace_back(size, std::move(label));
      }
    }
  }
  for (const auto& [size, label] : derived) AddAxis(size, label);
}

// An axis of the size a * s + b labels s, unless s has a label.
void SizeLabels::AddAxis(Dim size, const std::string& label) {
  std::vector<Dim> symbols;
  size.CollectSymbols(symbols);
  if (symbols.size() != 1 || by_text_.contains(symbols[0].text())) return;
  const Dim offset = size.Substitute({{symbols[0].raw(), 0}});
  const Dim scale = size.Substitute({{symbols[0].raw(), 1}}) - offset;
  if (!offset.fixed() || !scale.fixed() || scale * symbols[0] + offset != size) return;
  std::string solved = label;
  if (offset.raw() > 0) solved = absl::StrCat("(", solved, " - ", offset.raw(), ")");
  if (offset.raw() < 0) solved = absl::StrCat("(", solved, " + ", -offset.raw(), ")");
  if (scale != 1) solved = absl::StrCat("(", solved, " / ", scale.raw(), ")");
  by_text_[size.text()] = label;
  by_text_[symbols[0].text()] = std::move(solved);
}

std::string SizeLabels::Of(Dim size) const {
  const std::string text = size.text();
  const auto found = by_text_.find(text);
  return found != by_text_.end() ? found->second : Reword(text);
}

std::string SizeLabels::Of(const Shape& shape) const {
  const auto append = [this](std::string* text, Dim size) { *text += Of(size); };
  return absl::StrCat("[", absl::StrJoin(shape, ", ", append), "]");
}

std::string SizeLabels::Reword(std::string_view message) const {
  std::string reworded;
  while (!message.empty()) {
    const size_t length = std::ranges::find_if_not(message, IsPartOfName) - message.begin();
    const std::string_view word = message.substr(0, std::max<size_t>(length, 1));
    const auto found = by_text_.find(word);
    reworded += found != by_text_.end() ? std::string_view(found->second) : word;
    message.remove_prefix(word.size());
  }
  return reworded;
}

ResultLabels::ResultLabels(const Graph& graph) {
  if (!graph.metadata().contains("call")) return;
  const nlohmann::json call =
      nlohmann::json::parse(graph.MetadataValue("call"), nullptr, /*allow_exceptions=*/false);
  if (!call.contains("result")) return;
  CollectResultLabels(call["result"], "", 0, by_output_);
  // A training step keeps the loss, and gives gradients in the place of the other results.
  if (HasRecords<record::Gradient>(graph))
    absl::erase_if(by_output_, [](const auto& entry) { return entry.first > 0; });
}

std::string ResultLabels::Of(size_t output) const {
  const auto found = by_output_.find(output);
  return found != by_output_.end() ? found->second : "";
}

std::string ResultLabels::Describe(size_t output) const {
  const std::string label = Of(output);
  return absl::StrCat("output_", output, label.empty() ? "" : absl::StrCat(" (", label, ")"));
}

}  // namespace geartrain
