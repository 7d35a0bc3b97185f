// An operator with only a shape rule and a decomposition. It runs on every back end and can be
// trained, since geartrain knows the ops that it is made of.
//
//   @torch.library.custom_op("example::softcap", mutates_args=())
//   def softcap(x: torch.Tensor, cap: float = 30.0) -> torch.Tensor:
//       return cap * torch.tanh(x / cap)
#include <vector>

#include "geartrain/sdk/plugin.h"

namespace example {

namespace sdk = geartrain::sdk;

class Softcap : public sdk::Operator {
 public:
  static constexpr char kName[] = "example.softcap";

  Definition Define() const override { return {1, 1, {{"cap", 30.0}}}; }

  sdk::Status Infer(sdk::Node node, std::vector<sdk::Type>* results) const override {
    const sdk::Value x = node.operand(0);
    if (!sdk::IsFloat(x.dtype())) return {GT_INVALID_ARGUMENT, "it takes floats only"};
    results->push_back({x.dtype(), x.shape()});
    return {};
  }

  sdk::Status Decompose(sdk::Builder& builder, sdk::Node node,
                        std::vector<sdk::Value>* results) const override {
    const sdk::Value x = node.operand(0);
    const sdk::Value cap = builder.Scalar(x.dtype(), node.GetFloat("cap"));
    *results = {builder.Op("mul", {cap, builder.Op("tanh", {builder.Op("div", {x, cap})})})};
    return {};
  }
};

GEARTRAIN_REGISTER_OPERATOR(Softcap);

}  // namespace example
