#include "api/model/shared_tensors.h"

#include <algorithm>
#include <string_view>

#include "absl/crc/crc32c.h"
#include "api/compile/state_dict.h"
#include "api/model/state.h"
#include "api/records/records.h"
#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/ops/ops.h"
#include "geartrain/kit/programs.h"

namespace geartrain {
namespace {

// A weight that is mapped from its file never has to be resident as a whole.
constexpr size_t kPieceBytes = size_t{1} << 20;

absl::Status ReadPiece(Buffer& buffer, size_t offset, std::string& piece) {
  GT_RETURN_IF_ERROR(Poll());
  piece.resize(std::min(kPieceBytes, buffer.size() - offset));
  return buffer.ReadInto(offset, piece.size(), reinterpret_cast<std::byte*>(piece.data()));
}

absl::StatusOr<bool> HaveSameBytes(Buffer& a, Buffer& b) {
  if (a.size() != b.size()) return false;
  std::string of_a;
  std::string of_b;
  for (size_t offset = 0; offset < a.size(); offset += kPieceBytes) {
    GT_RETURN_IF_ERROR(ReadPiece(a, offset, of_a));
    GT_RETURN_IF_ERROR(ReadPiece(b, offset, of_b));
    if (of_a != of_b) return false;
  }
  return true;
}

void ListConstants(const Graph& graph, std::vector<Node*>& constants) {
  for (Node& node : graph) {
    if (node.role() == OpRole::kConstant) constants.push_back(&node);
    for (const Graph* body : node.bodies()) ListConstants(*body, constants);
  }
}

// One program's constant or state.
struct Member {
  size_t program;
  Node* node;
  std::string overlaps;
};

// Tensors that have a name in common, if only by way of tied ones, are in one group.
absl::StatusOr<std::map<size_t, std::vector<Member>>> GroupByName(
    absl::Span<const NamedProgram> programs) {
  std::vector<Member> members;
  std::vector<size_t> parents;
  const auto root = [&](size_t member) {
    while (parents[member] != member) member = parents[member] = parents[parents[member]];
    return member;
  };
  std::map<std::string, size_t> first_with_name;
  for (size_t program = 0; program < programs.size(); ++program) {
    Graph& graph = *programs[program].program.graph;
    std::map<std::string_view, size_t> by_node;
    for (Node& node : graph) {
      if (!node.Has(GT_TRAIT_STORED) || node.String("name").empty()) continue;
      by_node[node.String("name")] = members.size();
      parents.push_back(members.size());
      members.push_back({program, &node});
    }
    GT_ASSIGN_OR_RETURN(const auto names, ReadRecords<record::TensorName>(graph));
    for (const auto& [name, node, overlaps] : names) {
      const auto found = by_node.find(node);
      if (found == by_node.end()) continue;
      members[found->second].overlaps = overlaps;
      const size_t first = first_with_name.emplace(name, found->second).first->second;
      parents[root(found->second)] = root(first);
    }
  }
  std::map<size_t, std::vector<Member>> groups;
  for (size_t i = 0; i < members.size(); ++i) groups[root(i)].push_back(members[i]);
  return groups;
}

// Whether `member` can be the very tensor that `writer` is.
absl::Status CheckJoin(const Member& writer, const Member& member,
                       absl::Span<const NamedProgram> programs) {
  const auto refuse = [&](const auto&... reason) {
    return absl::InvalidArgumentError(absl::StrCat(
        "program '", programs[writer.program].name, "' changes '", writer.node->String("name"),
        "', which by its name is also '", member.node->String("name"), "' of program '",
        programs[member.program].name, "', but ", reason...,
        "; export both from one tensor, or give them different names"));
  };
  if (!member.overlaps.empty())
    return refuse("there it shares part of its storage with '", member.overlaps, "'");
  const Type& type = writer.node->result_type();
  if (type != member.node->result_type())
    return refuse("one is ", type.text(), " and the other ", member.node->result_type().text());
  GT_ASSIGN_OR_RETURN(const bool same, HaveSameBytes(writer.node->data(), member.node->data()));
  return same ? absl::OkStatus() : refuse("they start with different values");
}

absl::StatusOr<Value*> Convert(Value* value, gt_dtype dtype, Node& before) {
  const Attribute number = Shape{dtype};
  GT_ASSIGN_OR_RETURN(const Node* node,
                      CreateNode(*before.graph, &before, "convert", {value},
                                 {ViewAttribute("dtype", number)}, before.source));
  return node->results[0];
}

// Puts `narrow`, which is ahead of all its uses, in the place of a state that has another dtype.
absl::Status Narrow(Node& wide, const Node& narrow) {
  Graph& graph = *wide.graph;
  Value* state = wide.results[0];
  for (Node& node : graph) {
    if (node.role() != OpRole::kUpdate || node.operands[0] != state) continue;
    GT_ASSIGN_OR_RETURN(Value* const kept,
                        Convert(node.operands[1], narrow.result_type().dtype, node));
    GT_RETURN_IF_ERROR(
        CreateNode(graph, &node, "update", {narrow.results[0], kept}, {}, node.source).status());
    GT_RETURN_IF_ERROR(graph.Erase(&node));
    break;
  }
  GT_ASSIGN_OR_RETURN(Value* const widened, Convert(narrow.results[0], state->type.dtype, wide));
  GT_RETURN_IF_ERROR(graph.ReplaceUses(state, widened));
  return graph.Erase(&wide);
}

// Makes the graph's states those of `all`. `places` says where its own belong.
absl::Status AlignStates(Graph& graph, const std::vector<size_t>& places,
                         const std::vector<const Node*>& all) {
  const std::vector<Node*> own = StatesOf(graph);
  GT_REQUIRE(own.size() == places.size(), "a pass changed the model's state");
  std::vector<Node*> nodes(all.size());
  for (size_t i = 0; i < own.size(); ++i) nodes[places[i]] = own[i];
  for (size_t place = all.size(); place-- > 0;) {
    Node* node = nodes[place];
    if (node == nullptr || node->result_type() != all[place]->result_type()) {
      GT_ASSIGN_OR_RETURN(node, CreateNode(graph, node, "state", {}, all[place]->attribute_views,
                                           /*source=*/nullptr));
      if (nodes[place] != nullptr) GT_RETURN_IF_ERROR(Narrow(*nodes[place], *node));
    }
    SetData(*node, BufferRef::Share(&all[place]->data()));
    if (node != graph.first_node()) GT_RETURN_IF_ERROR(graph.Move(node, graph.first_node()));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Graph*> GraphsOf(const PreparedModel& model) {
  std::vector<Graph*> graphs = {model.graph.get()};
  if (model.gearing && model.gearing->graph) graphs.push_back(model.gearing->graph.get());
  return graphs;
}

absl::StatusOr<BufferRef> SharedWeights::Find(const Node& constant) {
  GT_ASSIGN_OR_RETURN(const absl::crc32c_t checksum, ChecksumOf(constant.data()));
  std::vector<BufferRef>& candidates =
      known_[{constant.result_type().text(), static_cast<uint32_t>(checksum)}];
  for (const BufferRef& candidate : candidates) {
    GT_ASSIGN_OR_RETURN(const bool same, HaveSameBytes(*candidate, constant.data()));
    if (same) return candidate;
  }
  return candidates.emplace_back(BufferRef::Share(&constant.data()));
}

absl::Status SharedWeights::Share(const PreparedModel& model) {
  std::vector<Node*> constants;
  for (const Graph* graph : GraphsOf(model)) ListConstants(*graph, constants);
  std::map<const Buffer*, BufferRef> found;
  std::vector<BufferRef> chosen;
  for (const Node* constant : constants) {
    BufferRef& equal = found[&constant->data()];
    if (!equal) {
      GT_ASSIGN_OR_RETURN(equal, Find(*constant));
    }
    chosen.push_back(equal);
  }
  for (size_t i = 0; i < constants.size(); ++i) SetData(*constants[i], chosen[i]);
  return absl::OkStatus();
}

absl::StatusOr<SharedBuffers> SharedBuffers::Join(absl::Span<const NamedProgram> programs) {
  SharedBuffers shared;
  shared.numbers_.resize(programs.size());
  GT_ASSIGN_OR_RETURN(auto groups, GroupByName(programs));
  const auto is_state = [](const Member& member) { return member.node->role() == OpRole::kState; };
  for (auto& [number, group] : groups) {
    // A program has all the tensors of its module, whether it uses them or not.
    std::erase_if(group, [](const Member& member) {
      return member.node->results[0]->uses.empty() && member.overlaps.empty();
    });
    const auto writer = std::ranges::find_if(group, is_state);
    if (writer == group.end() || group.size() == 1) continue;
    for (size_t i = 0; i < group.size(); ++i) {
      const Member& member = group[i];
      const std::string name = member.node->String("name");
      GT_REQUIRE(i + 1 == group.size() || group[i + 1].program != member.program, "'", name,
                 "' and '", group[i + 1].node->String("name"), "' are two tensors in program '",
                 programs[member.program].name, "', but one in another, and a program changes it");
      shared.numbers_[member.program][name] = number;
      if (&member != &*writer) GT_RETURN_IF_ERROR(CheckJoin(*writer, member, programs));
      if (is_state(member)) continue;
      Node& constant = *member.node;
      GT_RETURN_IF_ERROR(TurnIntoState(*constant.graph, constant, constant.source).status());
    }
  }
  return shared;
}

absl::Status SharedBuffers::Align(absl::Span<const PreparedModel> models) const {
  std::vector<const Node*> all;
  std::map<size_t, size_t> place_of_number;
  std::vector<std::vector<size_t>> places(models.size());
  for (size_t program = 0; program < models.size(); ++program) {
    std::map<std::string, size_t> unseen = numbers_[program];
    for (const Node* state : StatesOf(*models[program].graph)) {
      size_t place = all.size();
      if (const auto joined = unseen.extract(state->String("name")))
        place = place_of_number.emplace(joined.mapped(), place).first->second;
      if (place == all.size()) all.push_back(state);
      const Type& type = state->result_type();
      const Type& other = all[place]->result_type();
      GT_REQUIRE(type == other || (type.shape == other.shape && IsFloat(type.dtype) &&
                                   IsFloat(other.dtype) && type.bytes() != other.bytes()),
                 "a pass made '", state->String("name"), "' ", type.text(), " in one program and ",
                 other.text(), " in another");
      if (type.bytes() < other.bytes()) all[place] = state;
      places[program].push_back(place);
    }
    GT_REQUIRE(unseen.empty(), "a pass removed '", unseen.begin()->first,
               "', which several programs share");
  }
  for (size_t program = 0; program < models.size(); ++program) {
    if (places[program].empty()) continue;
    for (Graph* graph : GraphsOf(models[program]))
      GT_RETURN_IF_ERROR(AlignStates(*graph, places[program], all));
  }
  return absl::OkStatus();
}

}  // namespace geartrain
