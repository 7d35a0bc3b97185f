#include "api/compile/state_dict.h"

#include <algorithm>
#include <set>
#include <utility>

#include "api/records/records.h"
#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ops/ops.h"

namespace geartrain {
namespace {

absl::Status TurnWeightIntoState(Graph& graph, Node& stored) {
  const char* name = SourceValue(stored.source, "name");
  const Source* source = graph.sources()->Intern({{{"category", "weights"}, {"name", name}}});
  if (stored.role() != OpRole::kState) return TurnIntoState(graph, stored, source).status();
  stored.source = source;
  return absl::OkStatus();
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

absl::StatusOr<StateDict::Matched> StateDict::MatchSome(const std::vector<StoredTensor>& tensors,
                                                        std::string_view prefix) const {
  std::map<std::string_view, const StoredTensor*> by_name;
  for (const StoredTensor& tensor : tensors) by_name[tensor.name] = &tensor;
  Matched matched;
  for (const Entry& entry : entries) {
    const auto found = by_name.find(absl::StrCat(prefix, entry.key));
    if (found == by_name.end()) continue;
    const StoredTensor& tensor = *found->second;
    const StoredTensor& first = *matched.emplace(entry.node, &tensor).first->second;
    GT_REQUIRE(&first == &tensor || first.bytes == tensor.bytes, "the model ties '", first.name,
               "' to '", tensor.name, "', but they differ here");
  }
  return matched;
}

absl::Status StateDict::CheckComplete(const Matched& matched, const std::vector<std::string>& names,
                                      std::string_view prefix) const {
  for (const Entry& entry : entries) {
    if (matched.contains(entry.node)) continue;
    const std::string key = absl::StrCat(prefix, entry.key);
    return absl::NotFoundError(absl::StrCat("there is no '", key, "'", SuggestNearest(key, names)));
  }
  return absl::OkStatus();
}

absl::StatusOr<StateDict::Matched> StateDict::Match(
    const std::vector<StoredTensor>& tensors) const {
  std::map<std::string_view, const Type*> types;
  for (const Entry& entry : entries) types[entry.key] = &entry.type;
  std::vector<std::string> names;
  for (const StoredTensor& tensor : tensors) {
    const auto type = types.find(names.emplace_back(tensor.name));
    if (type != types.end()) GT_RETURN_IF_ERROR(CheckStored(tensor, *type->second));
  }
  GT_ASSIGN_OR_RETURN(Matched matched, MatchSome(tensors));
  GT_RETURN_IF_ERROR(CheckComplete(matched, names));
  for (const std::string& name : names)
    GT_REQUIRE(types.contains(name), "the model has no place for '", name, "'");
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

absl::Status DropData(Node& state) {
  GT_ASSIGN_OR_RETURN(Block nothing, AllocateBlock(0));
  SetData(state, Buffer::Own(std::move(nothing)));
  return absl::OkStatus();
}

absl::StatusOr<absl::crc32c_t> ChecksumOf(Buffer& data) {
  absl::crc32c_t checksum{0};
  std::string piece;
  for (size_t offset = 0; offset < data.size(); offset += piece.size()) {
    GT_RETURN_IF_ERROR(Poll());
    piece.resize(std::min(data.size() - offset, size_t{4} << 20));
    GT_RETURN_IF_ERROR(
        data.ReadInto(offset, piece.size(), reinterpret_cast<std::byte*>(piece.data())));
    checksum = absl::ExtendCrc32c(checksum, piece);
  }
  return checksum;
}

absl::StatusOr<Node*> TurnIntoState(Graph& graph, Node& constant, const Source* source) {
  GT_ASSIGN_OR_RETURN(Node* const state,
                      CreateNode(graph, &constant, "state", {}, constant.attribute_views, source));
  GT_RETURN_IF_ERROR(graph.ReplaceUses(constant.results[0], state->results[0]));
  GT_RETURN_IF_ERROR(graph.Erase(&constant));
  return state;
}

absl::Status TurnWeightsIntoState(Graph& graph, const StateDict& weights) {
  std::set<std::string> names;
  for (const StateDict::Entry& entry : weights.entries) names.insert(entry.node);
  for (Node* next = graph.first_node(); next != nullptr;) {
    Node& node = *std::exchange(next, next->next);
    if (node.Has(GT_TRAIT_STORED) && names.contains(node.String("name")))
      GT_RETURN_IF_ERROR(TurnWeightIntoState(graph, node));
  }
  return absl::OkStatus();
}

}  // namespace geartrain
