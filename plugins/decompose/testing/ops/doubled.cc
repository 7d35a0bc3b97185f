// An op that doubles its operand `times` times, by doubling it once and leaving the rest to itself.
// With a negative count that never ends. With `in_case`, the rest is done in the bodies of a case.
#include <cstdint>
#include <vector>

#include "geartrain/kit/bodies.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain {
namespace {

class Doubled : public sdk::Operator {
 public:
  static constexpr char kName[] = "test.doubled";

  Definition Define() const override { return {1, 1, {{"times", 1}, {"in_case", 0}}}; }

  sdk::Status Infer(sdk::Node node, std::vector<sdk::Type>* results) const override {
    results->push_back({node.operand(0).dtype(), node.operand(0).shape()});
    return {};
  }

  sdk::Status Decompose(sdk::Builder& builder, sdk::Node node,
                        std::vector<sdk::Value>* results) const override {
    const sdk::Value twice = builder.Op("add", {node.operand(0), node.operand(0)});
    const int64_t left = node.GetInt("times") - 1;
    const auto rest = [&](sdk::Builder& where, sdk::Value x) {
      return left == 0 ? x : sdk::Builder::First(where.Clone(node, {x}, {{"times", left}}));
    };
    if (!node.GetFlag("in_case")) {
      *results = {rest(builder, twice)};
      return {};
    }
    const sdk::Body body(builder.graph());
    sdk::Builder inner(body);
    inner.Create("output", {rest(inner, AddInput(inner, twice))});
    *results = {builder.Op("case", {builder.Scalar(GT_BOOL, 1), twice},
                           {{"if_true", sdk::Graph(body)}, {"if_false", sdk::Graph(body)}})};
    return inner.status();
  }
};

GEARTRAIN_REGISTER_OPERATOR(Doubled);

}  // namespace
}  // namespace geartrain
