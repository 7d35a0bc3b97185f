#include "api/train/gathers.h"

#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "core/ops/ops.h"

namespace geartrain {
namespace {

class Joiner {
 public:
  Joiner(Graph& graph, Node& before, const Node& state)
      : graph_(graph),
        before_(before),
        source_(graph.sources()->Intern(
            {{{"category", "communication"}, {"name", state.String("name") + ".gather"}}})) {}

  absl::StatusOr<Value*> Join(Value* piece, const Cut& cut) {
    const Type largest = cut.PieceOf(0);
    GT_ASSIGN_OR_RETURN(piece, PadTo(largest.shape, piece));
    GT_ASSIGN_OR_RETURN(
        Value* const all,
        Add("all_gather", {piece}, {{"ranks", {cut.group.size}}, {"stride", {cut.group.stride}}}));
    if (cut.axis == GT_CUT_FLAT) {
      const auto count = static_cast<int64_t>(cut.whole.bytes() / gt_dtype_size(largest.dtype));
      GT_ASSIGN_OR_RETURN(Value * flat, Reshape(all, {cut.group.size * largest.shape[0]}));
      GT_ASSIGN_OR_RETURN(flat, Slice(flat, {0}, {count}));
      return Reshape(flat, cut.whole.shape);
    }
    std::vector<Value*> parts;
    Shape taken(cut.group.size, 0);
    for (const int64_t length : cut.segments) {
      for (int32_t member = 0; member < cut.group.size; ++member) {
        Shape starts(all->type.rank(), 0);
        Shape shape = all->type.shape;
        starts[0] = member;
        starts[1 + cut.axis] = taken[member];
        shape[0] = 1;
        taken[member] += shape[1 + cut.axis] = ShareOf(length, cut.group.size, member).length;
        GT_ASSIGN_OR_RETURN(parts.emplace_back(), Slice(all, starts, shape));
      }
    }
    GT_ASSIGN_OR_RETURN(Value* const joined, Add("concat", parts, {{"axis", {1 + cut.axis}}}));
    return Reshape(joined, cut.whole.shape);
  }

  absl::Status SendToOtherStages(Value* whole, const Holder& holder) {
    for (int32_t stage = 0; stage < holder.stages.size; ++stage) {
      if (stage != holder.first)
        GT_RETURN_IF_ERROR(Add("send", {whole}, Peer(holder, stage)).status());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Value*> Receive(const Type& type, const Holder& holder) {
    Numbers numbers = Peer(holder, holder.first);
    numbers.insert(numbers.end(), {{"dtype", {type.dtype}}, {"shape", type.shape}});
    return Add("receive", {}, numbers);
  }

 private:
  using Numbers = std::vector<std::pair<const char*, Shape>>;

  static Numbers Peer(const Holder& holder, int32_t stage) {
    return {
        {"ranks", {holder.stages.size}}, {"stride", {holder.stages.stride}}, {"member", {stage}}};
  }

  absl::StatusOr<Value*> Add(const char* op, const std::vector<Value*>& operands,
                             const Numbers& numbers) {
    std::vector<Attribute> held;
    held.reserve(numbers.size());
    std::vector<gt_attr> attrs;
    attrs.reserve(numbers.size());
    for (const auto& [name, list] : numbers)
      attrs.push_back(ViewAttribute(name, held.emplace_back(list)));
    GT_ASSIGN_OR_RETURN(const Node* node,
                        CreateNode(graph_, &before_, op, operands, attrs, source_));
    return node->results[0];
  }
  absl::StatusOr<Value*> Reshape(Value* x, const Shape& shape) {
    return Add("reshape", {x}, {{"shape", shape}});
  }
  absl::StatusOr<Value*> Slice(Value* x, const Shape& starts, const Shape& shape) {
    return Add("slice", {x},
               {{"starts", starts}, {"shape", shape}, {"steps", Shape(shape.size(), 1)}});
  }
  absl::StatusOr<Value*> PadTo(Shape shape, Value* x) {
    if (shape == x->type.shape) return x;
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] -= x->type.shape[axis];
    GT_ASSIGN_OR_RETURN(Value * zero, Add("size", {}, {{"value", {0}}}));
    GT_ASSIGN_OR_RETURN(zero, Add("convert", {zero}, {{"dtype", {x->type.dtype}}}));
    return Add("pad", {x, zero}, {{"low", Shape(shape.size(), 0)}, {"high", shape}});
  }

  Graph& graph_;
  Node& before_;
  const Source* source_;
};

absl::Status Gather(Graph& graph, Node& state, Node& reader, const StateSpec& spec, int32_t rank) {
  Joiner joiner(graph, reader, state);
  const std::optional<Holder>& holder = spec.holder;
  if (holder && holder->stages.MemberOf(rank) != holder->first) {
    GT_ASSIGN_OR_RETURN(Value* const received, joiner.Receive(spec.whole(), *holder));
    GT_RETURN_IF_ERROR(graph.ReplaceUses(state.results[0], received));
    return graph.Erase(&state);
  }
  const Attribute shape = spec.type.shape;
  std::vector<gt_attr> attrs = state.attribute_views;
  for (gt_attr& attr : attrs) {
    if (attr.name == std::string_view("shape")) attr = ViewAttribute("shape", shape);
  }
  GT_ASSIGN_OR_RETURN(const Node* piece,
                      CreateNode(graph, &state, "state", {}, attrs, state.source));
  Value* whole = piece->results[0];
  for (const Cut& cut : std::views::reverse(spec.cuts)) {
    GT_ASSIGN_OR_RETURN(whole, joiner.Join(whole, cut));
  }
  if (holder) GT_RETURN_IF_ERROR(joiner.SendToOtherStages(whole, *holder));
  GT_RETURN_IF_ERROR(graph.ReplaceUses(state.results[0], whole));
  return graph.Erase(&state);
}

}  // namespace

absl::Status GatherAheadOfUse(Graph& graph, int32_t rank,
                              absl::FunctionRef<const StateSpec*(const Node& state)> spec_of) {
  absl::flat_hash_map<Node*, const StateSpec*> waiting;
  for (Node* state : StatesOf(graph)) {
    const StateSpec* spec = spec_of(*state);
    if (spec == nullptr || spec->is_whole_everywhere()) continue;
    waiting[state] = spec;
    if (state->results[0]->uses.empty())
      GT_RETURN_IF_ERROR(graph.Erase(waiting.extract(state).key()));
  }
  for (Node& node : graph) {
    for (const Value* operand : node.operands) {
      if (const auto found = waiting.extract(operand->node))
        GT_RETURN_IF_ERROR(Gather(graph, *found.key(), node, *found.mapped(), rank));
    }
  }
  return absl::OkStatus();
}

}  // namespace geartrain
