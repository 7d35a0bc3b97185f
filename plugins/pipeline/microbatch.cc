// A sum over the batch becomes an *estimate*: the microbatch's own sum, times their number. If the
// loss is linear in the estimates, its mean over the microbatches is the loss of the batch. What
// is no activation, such as a count of labels, is still taken from the whole batch.
#include "plugins/pipeline/microbatch.h"

#include <algorithm>
#include <optional>
#include <unordered_set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/axis_splitter.h"

namespace geartrain::pipeline {
namespace {

using sdk::Node;
using sdk::Value;

[[noreturn]] void RefuseMixing(Node node, const char* what) {
  Refuse(absl::StrCat("microbatches: ", node.Describe(), " ", what,
                      ", so microbatches would change the result; leave the key out, or use "
                      "accumulation_steps"));
}

class BatchSplitter : public AxisSplitter {
 public:
  BatchSplitter(sdk::Graph graph, Dim batch, int64_t count)
      : AxisSplitter(graph, batch, count, 1), count_(static_cast<double>(count)) {}

  void CheckLossIsLinear() {
    std::unordered_set<Node> varying;
    for (const Node node : emitter().graph().nodes()) {
      const std::vector<Value> operands = node.operands();
      const auto varies = [&](Value x) { return varying.contains(x.node()); };
      if (node.Is("microbatch") || std::ranges::any_of(operands, varies)) varying.insert(node);
      if (std::ranges::none_of(operands, [&](Value x) { return estimates_.contains(x.node()); }) ||
          node.Is("output"))
        continue;
      const bool is_alone = std::ranges::count_if(operands, varies) == 1;
      for (size_t i = 0; i < operands.size(); ++i) {
        const bool is_linear = node.OperandHas(i, GT_OPERAND_ADDITIVE) ||
                               (is_alone && node.OperandHas(i, GT_OPERAND_LINEAR)) ||
                               node.Has(GT_TRAIT_IDENTITY) || node.Is("convert");
        if (varies(operands[i]) && (!estimates_.contains(operands[i].node()) || !is_linear ||
                                    node.result_count() != 1 || !IsFloat(node.result().dtype())))
          RefuseMixing(node, "needs a sum over the whole batch");
      }
      estimates_.insert(node);
    }
  }

 private:
  Tensor OwnUnits() override { return emitter().Op("microbatch", {}).Reshape({1}); }
  Tensor Enter(Tensor whole) override { return whole; }
  Tensor Sum(Tensor term) override {
    const Tensor estimate = emitter().Op("mul", {term, term.Real(count_)});
    estimates_.insert(estimate.node());
    return estimate;
  }
  Tensor Join(Node user, Value /*value*/) override {
    RefuseMixing(user, "may mix the rows of a batch");
  }

  double count_;
  std::unordered_set<Node> estimates_;
};

}  // namespace

void SplitBatch(sdk::Graph graph, int64_t microbatches) {
  const std::optional<Dim> batch = AxisSplitter::ExtentOfInputs(graph, 0);
  if (!batch) Refuse("microbatches: no input has a batch");
  BatchSplitter splitter(graph, *batch, microbatches);
  splitter.SplitInputs(0, absl::StrCat("microbatches ", microbatches,
                                       " must divide this rank's batch size, ", batch->text()));
  RefuseUnless(splitter.Run(), "microbatches: no layer works along the inputs' first axis");
  splitter.CheckLossIsLinear();
  for (const Node node : graph.nodes()) {
    if (!node.Is("output") || !IsFloat(node.operand(0).dtype())) continue;
    const Value loss = node.operand(0);
    sdk::Builder builder(graph, node);
    const Value share = builder.Op("div", {loss, builder.Scalar(loss.dtype(), microbatches)});
    RefuseFailure(builder.status());
    RefuseFailure(node.SetOperand(0, share));
  }
}

}  // namespace geartrain::pipeline
