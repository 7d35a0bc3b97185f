#include "core/compile/pipeline.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/base/logging.h"
#include "core/base/status.h"
#include "core/compile/size_class.h"
#include "core/compile/size_slots.h"
#include "core/ops/ops.h"
#include "core/plugin/host.h"
#include "core/plugin/library.h"
#include "geartrain/kit/templates.h"

namespace geartrain {
namespace {

class PassContext : public Context {
 public:
  // `sizes` is null unless the passes run for a class of calls.
  PassContext(const Pass& pass, Graph& root, Target& target, const Bindings& bindings,
              SizeClass* sizes)
      : Context(target.environment(), pass.name),
        stage_(pass.stage),
        root_(root),
        target_(target),
        bindings_(bindings),
        sizes_(sizes) {}

  gt_stage stage() const override { return stage_; }
  Graph* noted_graph() const override { return &root_; }
  Dim Bind(Dim size) const override {
    if (sizes_ == nullptr) return size.Substitute(bindings_);
    size = size.Substitute(sizes_->fixed);
    if (const Interval range = size.bounds(); !size.fixed() && range.min >= 0 && range.max <= 1)
      return sizes_->conditions[size.raw()] = size.Substitute(bindings_).raw();
    return stage_ == GT_STAGE_SPECIALIZE ? size : size.Substitute(sizes_->typical);
  }
  bool Supports(const Node& node) override {
    if (sizes_ == nullptr) return node.fixed() && IsTaken(node);
    SizeSlots slots;
    slots.Add(const_cast<Node&>(node));
    if (slots.sizes().empty()) return IsTaken(node);
    const absl::Cleanup restore = [&] { slots.Restore(); };
    return slots.Fill(sizes_->typical) && ObeysShapeRules(node) && IsTaken(node);
  }
  absl::StatusOr<std::vector<BufferRef>> Evaluate(const Node& node) override {
    return target_.Evaluate(node);
  }
  absl::StatusOr<Node*> Cut(Node& node, const gt_cut& cut) override {
    if (stage_ >= GT_STAGE_GEARS || node.graph != &root_) return Context::Cut(node, cut);
    return environment().cut(node, cut);
  }

 private:
  bool IsTaken(const Node& node) const {
    return !NeedsKernel(node) || target_.Taker(node) != nullptr;
  }

  Stage stage_;
  Graph& root_;
  Target& target_;
  const Bindings& bindings_;
  SizeClass* sizes_;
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

// Only passes that take symbolic sizes are ready for such a fusion.
absl::Status CheckFusionsAreFixed(const Graph& graph) {
  for (const Node& node : graph) {
    for (const Graph* body : node.bodies()) {
      GT_RETURN_IF_ERROR(CheckFusionsAreFixed(*body));
      GT_REQUIRE(node.role() != OpRole::kFusion || (node.fixed() && SymbolsOf(*body).empty()),
                 node.Describe(), ": its operands and its body cannot have symbolic sizes");
    }
  }
  return absl::OkStatus();
}

absl::Status RunInOrder(const std::vector<Pass>& passes, Graph& graph, Target& target,
                        const Bindings& bindings, SizeClass* sizes, const PassObserver& observer) {
  for (const Pass& pass : passes) {
    const Stopwatch stopwatch;
    const uint64_t revision = graph.revision();
    const size_t size = graph.size();
    GT_RETURN_IF_ERROR(CheckDtypes(pass, graph));
    if (!pass.symbolic_sizes || pass.stage < GT_STAGE_SPECIALIZE)
      GT_RETURN_IF_ERROR(CheckFusionsAreFixed(graph));
    PassContext context(pass, graph, target, bindings, sizes);
    GT_RETURN_IF_ERROR(RunPass(pass, graph, context));
    const PassRun run = {pass, graph, graph.revision() != revision, size, stopwatch.seconds()};
    GT_LOG(INFO, "pass '", pass.name, "' took ", run.seconds * 1e3, " ms: ", size, " nodes to ",
           graph.size());
    if (observer) GT_RETURN_IF_ERROR(observer(run));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunPasses(const std::vector<Pass>& passes, Graph& graph, Target& target,
                       const Bindings& bindings, const PassObserver& observer) {
  return RunInOrder(passes, graph, target, bindings, /*sizes=*/nullptr, observer);
}

absl::Status RunPassesForClass(const std::vector<Pass>& passes, Graph& graph, Target& target,
                               const Bindings& call, SizeClass& sizes,
                               const PassObserver& observer) {
  graph.metadata()[kTemplateNote] = "1";
  const absl::Cleanup erase = [&] { graph.metadata().erase(kTemplateNote); };
  return RunInOrder(passes, graph, target, call, &sizes, observer);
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
