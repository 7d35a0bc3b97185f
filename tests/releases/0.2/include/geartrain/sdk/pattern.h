// Finds trees of ops, and rewrites them:
//
//   Value x;
//   const auto silu = Op("mul", Any(&x), Only(Op("sigmoid", Same(&x))));
//   Status status = RewriteAll(graph, silu, [&](Builder& builder) { return builder.Op("silu", {x});
//   });
//
// A pattern is called with a value and a function that matches the rest, so the operands of a
// commutative op are tried both ways round at any depth. Captures are filled from left to right,
// and mean nothing after a mismatch.
#ifndef GEARTRAIN_SDK_PATTERN_H_
#define GEARTRAIN_SDK_PATTERN_H_

#include <cstddef>
#include <string_view>
#include <tuple>
#include <vector>

#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::sdk {
namespace pattern {

// Borrows the function that matches the rest. With a type of its own for each, the names in a deep
// pattern would grow until the compiler gives up.
class Rest {
 public:
  template <typename Function>
  Rest(const Function& function)  // NOLINT(google-explicit-constructor)
      : function_(&function), call_([](const void* borrowed) -> bool {
          return (*static_cast<const Function*>(borrowed))();
        }) {}

  bool operator()() const { return call_(function_); }

 private:
  const void* function_;
  bool (*call_)(const void*);
};

namespace internal {

template <size_t kIndex, typename Patterns>
bool MatchOperands(Node node, bool swapped, const Patterns& patterns, Rest rest) {
  if constexpr (kIndex == std::tuple_size_v<Patterns>) {
    return rest();
  } else {
    return std::get<kIndex>(patterns)(node.operand(swapped ? 1 - kIndex : kIndex), [&] {
      return MatchOperands<kIndex + 1>(node, swapped, patterns, rest);
    });
  }
}

}  // namespace internal

// Any value, which is stored in `*capture`.
inline auto Any(Value* capture = nullptr) {
  return [capture](Value value, Rest rest) {
    if (capture != nullptr) *capture = value;
    return rest();
  };
}

// The value that a pattern further left has captured.
inline auto Same(const Value* captured) {
  return [captured](Value value, Rest rest) { return value == *captured && rest(); };
}

// The first result of a node with this op and these operands.
template <typename... Patterns>
auto Op(std::string_view op, Patterns... operands) {
  return [op, patterns = std::make_tuple(operands...)](Value value, Rest rest) {
    const Node node = value.node();
    if (!node.Is(op) || node.operand_count() != sizeof...(Patterns) || node.result() != value) {
      return false;
    }
    const bool commutes = sizeof...(Patterns) == 2 && node.Has(GT_TRAIT_COMMUTATIVE);
    for (int swapped = 0; swapped <= (commutes ? 1 : 0); ++swapped) {
      if (internal::MatchOperands<0>(node, swapped != 0, patterns, rest)) return true;
    }
    return false;
  };
}

// A match of `inner` whose value also passes `test`, which may read the captures so far.
template <typename Pattern, typename Test>
auto Where(Pattern inner, Test test) {
  return [inner, test](Value value, Rest rest) {
    return inner(value, [&] { return test(value) && rest(); });
  };
}

// A match of `inner` that nothing else uses, so that a rewrite leaves no copy of it behind.
template <typename Pattern>
auto Only(Pattern inner) {
  return [inner](Value value, Rest rest) { return value.use_count() == 1 && inner(value, rest); };
}

// A match of `inner`, which is stored in `*capture`.
template <typename Pattern>
auto Capture(Value* capture, Pattern inner) {
  return [capture, inner](Value value, Rest rest) {
    *capture = value;
    return inner(value, rest);
  };
}

}  // namespace pattern

template <typename Pattern>
bool Matches(Value value, const Pattern& pattern) {
  return pattern(value, [] { return true; });
}

// Replaces each match, in graph order, with what `rewrite(builder)` builds. That may give null to
// leave a match alone. Nodes that are no longer used are erased.
template <typename Pattern, typename Rewrite>
Status RewriteAll(Graph graph, const Pattern& pattern, const Rewrite& rewrite) {
  for (const Node node : graph.nodes()) {
    if (node.result_count() == 0 || !Matches(node.result(), pattern)) continue;
    Builder builder(graph, node);
    if (const Value built = rewrite(builder)) builder.Fail(builder.Replace(node.result(), built));
    if (!builder.status().ok()) return builder.status();
  }
  return graph.EraseDeadNodes();
}

}  // namespace geartrain::sdk

#endif  // GEARTRAIN_SDK_PATTERN_H_
