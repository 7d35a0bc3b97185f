#include "core/compile/pipeline.h"

#include <utility>

#include "core/base/logging.h"
#include "core/base/status.h"
#include "core/ops/ops.h"
#include "core/plugin/host.h"
#include "core/plugin/library.h"

namespace geartrain {
namespace {

class PassContext : public Context {
 public:
  PassContext(const Pass& pass, Graph& root, Target& target, const Bindings& bindings)
      : Context(target.environment(), pass.name),
        stage_(pass.stage),
        root_(root),
        target_(target),
        bindings_(bindings) {}

  gt_stage stage() const override { return stage_; }
  Graph* noted_graph() const override { return &root_; }
  Dim Bind(Dim size) const override { return size.Substitute(bindings_); }
  bool Supports(const Node& node) override {
    return node.fixed() && (!NeedsKernel(node) || target_.Taker(node) != nullptr);
  }
  absl::StatusOr<std::vector<BufferRef>> Evaluate(const Node& node) override {
    return target_.Evaluate(node);
  }
  absl::StatusOr<Node*> Cut(Node& node, const gt_cut& cut) override {
    if (stage_ >= GT_STAGE_GEARS || node.graph != &root_) return Context::Cut(node, cut);
    return environment().cut(node, cut);
  }

 private:
  Stage stage_;
  Graph& root_;
  Target& target_;
  const Bindings& bindings_;
};

absl::Status RunPass(const Pass& pass, Graph& graph, PassContext& context);

absl::Status RunOnBodies(const Pass& pass, Graph& graph, PassContext& context) {
  if (!pass.enters_bodies) return absl::OkStatus();
  for (Node& node : graph) {
    for (size_t i = 0; node.Has(GT_TRAIT_CONTROL_FLOW) && i < node.attributes.size(); ++i) {
      const auto* frozen = std::get_if<GraphRef>(&node.attributes[i]);
      if (frozen == nullptr) continue;
      GraphRef body = (*frozen)->Clone();
      const uint64_t unchanged = body->revision();
      absl::Status status = RunPass(pass, *body, context);
      // Sizes need only suit the branch that is taken, so the pass decides when it sees the node.
      if (pass.stage == GT_STAGE_SPECIALIZE && node.role() == OpRole::kCase &&
          absl::IsInvalidArgument(status)) {
        continue;
      }
      if (!status.ok()) return status;
      if (body->revision() != unchanged) graph.ReplaceBody(node, i, std::move(body));
    }
  }
  return absl::OkStatus();
}

absl::Status RunPass(const Pass& pass, Graph& graph, PassContext& context) {
  const uint64_t revision = graph.revision();
  const std::string subject = absl::StrCat("pass '", pass.name, "'");
  // The types of a node's results follow from its bodies, so their sizes are fixed first. Other
  // passes may move something into a body, which they then get to see there.
  const bool bodies_first = pass.stage == GT_STAGE_SPECIALIZE;
  if (bodies_first) GT_RETURN_IF_ERROR(RunOnBodies(pass, graph, context));
  GT_RETURN_IF_ERROR(
      Annotate(CallPlugin(context, [&] { return pass.table.run(&graph, &context); }), subject));
  if (!bodies_first) GT_RETURN_IF_ERROR(RunOnBodies(pass, graph, context));
  if (graph.revision() == revision) return absl::OkStatus();
  return Annotate(Verify(graph), subject + " left an invalid graph");
}

absl::Status CheckDtypes(const Pass& pass, const Graph& graph) {
  if (pass.known_dtypes == sdk::AllDtypeBits()) return absl::OkStatus();
  for (const Node& node : graph)
    GT_RETURN_IF_ERROR(CheckKnowsDtypes(pass.name, pass.known_dtypes, node));
  return absl::OkStatus();
}

}  // namespace

absl::Status RunPasses(const std::vector<Pass>& passes, Graph& graph, Target& target,
                       const Bindings& bindings, const PassObserver& observer) {
  for (const Pass& pass : passes) {
    const Stopwatch stopwatch;
    const uint64_t revision = graph.revision();
    const size_t size = graph.size();
    GT_RETURN_IF_ERROR(CheckDtypes(pass, graph));
    PassContext context(pass, graph, target, bindings);
    GT_RETURN_IF_ERROR(RunPass(pass, graph, context));
    const PassRun run = {pass, graph, graph.revision() != revision, size, stopwatch.seconds()};
    GT_LOG(INFO, "pass '", pass.name, "' took ", run.seconds * 1e3, " ms: ", size, " nodes to ",
           graph.size());
    if (observer) GT_RETURN_IF_ERROR(observer(run));
  }
  return absl::OkStatus();
}

absl::Status CheckFixed(const Graph& graph) {
  for (const Node& node : graph) {
    if (node.Has(GT_TRAIT_CONTROL_FLOW)) {
      for (const Graph* body : node.bodies()) GT_RETURN_IF_ERROR(CheckFixed(*body));
    }
    if (node.fixed()) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "the model has dynamic shapes, but no pass of the stage ", StageName(GT_STAGE_SPECIALIZE),
        " fixed the sizes of ", node.Describe(), "; install or enable one"));
  }
  return absl::OkStatus();
}

}  // namespace geartrain
