#include "api/compile/state_dict.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "absl/strings/strip.h"
#include "api/records/records.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ops/ops.h"
#include "geartrain/kit/files.h"

namespace geartrain {
namespace {

absl::StatusOr<BufferRef> ToBuffer(const StoredTensor& tensor,
                                   const std::shared_ptr<MappedFile>& file) {
  auto* start = reinterpret_cast<std::byte*>(const_cast<char*>(tensor.bytes.data()));
  if (reinterpret_cast<uintptr_t>(start) % gt_dtype_size(tensor.dtype) == 0) {
    const auto evict = [size = tensor.bytes.size(), file](const std::byte* bytes) {
      EvictMappedPages(bytes, size);
    };
    return Buffer::Map({{start, evict}, tensor.bytes.size()});
  }
  GT_ASSIGN_OR_RETURN(Block copy, AllocateBlock(tensor.bytes.size()));
  std::memcpy(copy.data(), start, copy.size);
  return Buffer::Own(std::move(copy));
}

absl::Status TurnWeightIntoState(Graph& graph, Node& stored) {
  const char* name = SourceValue(stored.source, "name");
  const Source* source = graph.sources()->Intern({{{"category", "weights"}, {"name", name}}});
  if (stored.role() != OpRole::kState) return TurnIntoState(graph, stored, source).status();
  stored.source = source;
  return absl::OkStatus();
}

std::set<std::string> KeysOf(const StateDict& dict, std::string_view prefix) {
  std::set<std::string> keys;
  for (const StateDict::Entry& entry : dict.entries) keys.insert(absl::StrCat(prefix, entry.key));
  return keys;
}

}  // namespace

absl::StatusOr<StateDict> StateDict::Of(const Graph& graph) {
  StateDict dict;
  std::map<std::string, Type, std::less<>> types;
  for (const Node& node : graph) {
    if (!node.Has(GT_TRAIT_STORED)) continue;
    const std::string& name = node.String("name");
    GT_REQUIRE(!name.empty() || node.Int("trainable") == 0, "a trainable weight has no name");
    if (name.empty()) continue;
    GT_REQUIRE(types.emplace(name, node.result_type()).second, "two weights are named '", name,
               "'");
    dict.entries.push_back({name, name, node.result_type()});
  }
  if (!HasRecords<record::WeightKey>(graph)) return dict;
  dict.entries.clear();
  GT_ASSIGN_OR_RETURN(const auto keys, ReadRecords<record::WeightKey>(graph));
  for (const auto& [key, node] : keys) {
    const auto type = types.find(node);
    GT_REQUIRE(type != types.end(), "the graph lacks the weight '", key, "'");
    dict.entries.push_back({key, node, type->second});
  }
  return dict;
}

absl::StatusOr<std::map<std::string, const StoredTensor*>> StateDict::Match(
    const std::vector<StoredTensor>& tensors, std::string_view prefix) const {
  std::map<std::string, const StoredTensor*, std::less<>> unused;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.name.starts_with(prefix)) unused[tensor.name.substr(prefix.size())] = &tensor;
  }
  std::map<std::string, const StoredTensor*> matched;
  for (const Entry& entry : entries) {
    const auto found = unused.extract(entry.key);
    if (!found) continue;
    const StoredTensor& tensor = *found.mapped();
    GT_RETURN_IF_ERROR(CheckStored(tensor, entry.type));
    const StoredTensor& first = *matched.emplace(entry.node, &tensor).first->second;
    GT_REQUIRE(&first == &tensor || first.bytes == tensor.bytes, "the model ties '", first.name,
               "' to '", tensor.name, "', but they differ here");
  }
  for (const Entry& entry : entries) {
    if (matched.contains(entry.node)) continue;
    std::vector<std::string> names;
    names.reserve(tensors.size());
    for (const StoredTensor& tensor : tensors) names.push_back(tensor.name);
    const std::string key = absl::StrCat(prefix, entry.key);
    return absl::NotFoundError(absl::StrCat("there is no '", key, "'", SuggestNearest(key, names)));
  }
  GT_REQUIRE(unused.empty(), "the model has no place for '", unused.begin()->second->name, "'");
  return matched;
}

absl::Status CheckStored(const StoredTensor& tensor, const Type& type) {
  const Type found = {tensor.dtype, Shape(tensor.shape.begin(), tensor.shape.end())};
  GT_REQUIRE(found == type, "'", tensor.name, "' is ", found.text(), ", where the model has ",
             type.text());
  GT_REQUIRE(
      type.dtype != GT_BOOL ||
          std::ranges::all_of(tensor.bytes, [](char byte) { return byte == 0 || byte == 1; }),
      "'", tensor.name, "' holds a bool that is neither 0 nor 1");
  return absl::OkStatus();
}

absl::StatusOr<Block> KeepContents(const Node& node, WeightAllocator& allocator) {
  if (node.data().size() == node.result_type().bytes()) return node.data().Keep(allocator);
  GT_ASSIGN_OR_RETURN(const Block zeros, allocator.Allocate(node.result_type().bytes()));
  GT_RETURN_IF_ERROR(ClearBlock(zeros));
  return zeros;
}

void SetData(Node& node, BufferRef data) {
  *std::ranges::find_if(node.attributes, [](const Attribute& attribute) {
    return std::holds_alternative<BufferRef>(attribute);
  }) = std::move(data);
  node.UpdateViews();
}

absl::Status LoadWeights(const std::string& path, std::string_view prefix,
                         absl::Span<Graph* const> graphs) {
  GT_ASSIGN_OR_RETURN(const std::shared_ptr<MappedFile> file, MappedFile::Open(path));
  GT_ASSIGN_OR_RETURN(const std::vector<StoredTensor> tensors, ParseSafetensors(file->bytes()));
  std::vector<StateDict> dicts;
  std::set<std::string> all_keys;
  for (const Graph* graph : graphs) {
    GT_ASSIGN_OR_RETURN(dicts.emplace_back(), StateDict::Of(*graph));
    all_keys.merge(KeysOf(dicts.back(), prefix));
  }
  for (size_t i = 0; i < graphs.size(); ++i) {
    const std::set<std::string> keys = KeysOf(dicts[i], prefix);
    std::vector<StoredTensor> offered = tensors;
    std::erase_if(offered, [&](const StoredTensor& tensor) {
      return all_keys.contains(tensor.name) && !keys.contains(tensor.name);
    });
    GT_ASSIGN_OR_RETURN(const auto matched, dicts[i].Match(offered, prefix));
    for (Node& node : *graphs[i]) {
      const auto found =
          node.Has(GT_TRAIT_STORED) ? matched.find(node.String("name")) : matched.end();
      if (found == matched.end()) continue;
      GT_ASSIGN_OR_RETURN(BufferRef data, ToBuffer(*found->second, file));
      SetData(node, std::move(data));
    }
  }
  return file->CheckUnchanged();
}

absl::StatusOr<Node*> TurnIntoState(Graph& graph, Node& constant, const Source* source) {
  GT_ASSIGN_OR_RETURN(Node* const state,
                      CreateNode(graph, &constant, "state", {}, constant.attribute_views, source));
  GT_RETURN_IF_ERROR(graph.ReplaceUses(constant.results[0], state->results[0]));
  GT_RETURN_IF_ERROR(graph.Erase(&constant));
  return state;
}

absl::Status TurnWeightsIntoState(Graph& graph) {
  GT_ASSIGN_OR_RETURN(const StateDict dict, StateDict::Of(graph));
  std::set<std::string> names;
  for (const StateDict::Entry& entry : dict.entries) names.insert(entry.node);
  for (Node* next = graph.first_node(); next != nullptr;) {
    Node& node = *std::exchange(next, next->next);
    if (node.Has(GT_TRAIT_STORED) && names.contains(node.String("name")))
      GT_RETURN_IF_ERROR(TurnWeightIntoState(graph, node));
  }
  return absl::OkStatus();
}

}  // namespace geartrain
