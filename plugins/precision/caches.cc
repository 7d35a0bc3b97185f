#include "plugins/precision/caches.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "absl/status/statusor.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/builder.h"
#include "plugins/precision/rounding.h"

namespace geartrain::precision {
namespace {

// Whether each element of the result is one of the float operands', unchanged.
bool OnlyMoves(sdk::Node node) {
  if (node.Is("scatter")) return node.GetString("kind") == "replace";
  return node.Has(GT_TRAIT_VIEW) || node.Is("update_slice") || node.Is("concat") ||
         node.Is("gather") || node.Is("select");
}

// The nodes that move the state's elements, read them or keep them. Empty unless it is a cache.
std::unordered_set<sdk::Node> UsersOfCache(sdk::Value state, bool factors_are_rounded) {
  std::unordered_set<sdk::Node> users;
  std::unordered_set<sdk::Value> forms = {state};
  sdk::Value kept;
  bool is_read = false;
  for (std::vector<sdk::Value> waiting = {state}; !waiting.empty();) {
    const sdk::Value form = waiting.back();
    waiting.pop_back();
    int readers = 0;
    for (const sdk::Node user : form.users()) {
      users.insert(user);
      if (OnlyMoves(user)) {
        if (forms.insert(user.result()).second) waiting.push_back(user.result());
      } else if (user.Is("update") && user.operand(0) == state) {
        kept = user.operand(1);
      } else if (user.Is("attention")) {
        if (user.operand(0) == form || (user.operand_count() > 3 && user.operand(3) == form))
          return {};
        ++readers;
      } else if (factors_are_rounded && user.Is("matmul") && !IsOuterProduct(user)) {
        ++readers;
      } else {
        return {};
      }
    }
    if (readers > 1 && !factors_are_rounded) return {};
    is_read = is_read || readers > 0;
  }
  if (!is_read || !forms.contains(kept)) return {};
  return users;
}

// Most caches start as zeros, for which a state needs no data.
absl::StatusOr<sdk::Buffer> RoundedStart(const sdk::Buffer& wide) {
  constexpr size_t kPiece = size_t{1} << 16;
  const std::vector<uint8_t> zeros(kPiece);
  std::vector<uint8_t> piece(kPiece);
  for (size_t done = 0; done < wide.size(); done += kPiece) {
    GT_RETURN_IF_ERROR(wide.Read(done, std::min(kPiece, wide.size() - done), piece.data()));
    if (piece != zeros) return RoundedCopy(wide);
  }
  sdk::Buffer nothing;
  void* unused = nullptr;
  GT_RETURN_IF_ERROR(sdk::Buffer::Create(0, &nothing, &unused));
  return nothing;
}

// `users` are in graph order.
absl::Status NarrowCache(sdk::Graph graph, sdk::Node state, const std::vector<sdk::Node>& users) {
  GT_ASSIGN_OR_RETURN(const sdk::Buffer start, RoundedStart(state.GetBuffer("data")));
  sdk::Builder beside(graph, state);
  std::unordered_map<sdk::Value, sdk::Value> narrow = {
      {state.result(),
       sdk::Builder::First(beside.Clone(state, {}, {{"dtype", GT_BF16}, {"data", start}}))}};
  if (!beside.status().ok()) return ToAbsl(beside.status());
  std::vector<sdk::Node> replaced = {state};
  for (const sdk::Node user : users) {
    sdk::Builder builder(graph, user);
    std::vector<sdk::Value> operands = user.operands();
    const bool reads = user.Has(GT_TRAIT_PRODUCT | GT_TRAIT_ATTENTION);
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto known = narrow.find(operands[i]);
      if (known == narrow.end()) {
        if (!reads && operands[i].dtype() == GT_F32)
          operands[i] = builder.Convert(operands[i], GT_BF16);
      } else if (!reads) {
        operands[i] = known->second;
      } else if (const sdk::Value wide = builder.Convert(known->second, GT_F32)) {
        builder.Fail(user.SetOperand(i, wide));
      }
    }
    if (!reads) {
      const sdk::Node clone = builder.Clone(user, operands);
      if (clone && clone.result_count() > 0) narrow[user.result()] = clone.result();
      replaced.push_back(user);
    }
    if (!builder.status().ok()) return ToAbsl(builder.status());
  }
  for (; !replaced.empty(); replaced.pop_back()) GT_RETURN_IF_ERROR(replaced.back().Erase());
  return absl::OkStatus();
}

}  // namespace

absl::Status NarrowCaches(sdk::Graph graph, bool factors_are_rounded) {
  std::vector<sdk::Node> states = graph.nodes();
  std::erase_if(
      states, [](sdk::Node node) { return !node.Is("state") || node.result().dtype() != GT_F32; });
  for (const sdk::Node state : states) {
    const std::unordered_set<sdk::Node> users = UsersOfCache(state.result(), factors_are_rounded);
    if (users.empty()) continue;
    std::vector<sdk::Node> ordered;
    for (sdk::Node node = state; node && ordered.size() < users.size(); node = node.next()) {
      if (users.contains(node)) ordered.push_back(node);
    }
    GT_RETURN_IF_ERROR(NarrowCache(graph, state, ordered));
  }
  return absl::OkStatus();
}

}  // namespace geartrain::precision
