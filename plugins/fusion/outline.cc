#include "plugins/fusion/outline.h"

#include <algorithm>
#include <optional>
#include <span>
#include <unordered_map>

#include "geartrain/kit/region.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/kit/strided_view.h"
#include "geartrain/kit/templates.h"
#include "geartrain/sdk/builder.h"

namespace geartrain::fusion {
namespace {

// As ApplyView, with typical sizes in place of symbolic ones.
std::optional<StridedView> ApplyTypicalView(sdk::Context context, sdk::Node node,
                                            const StridedView& operand) {
  const sdk::Ints sizes = TypicalSizes(context, node.result().shape());
  if (std::ranges::any_of(sizes, [](int64_t size) { return size <= 0; })) return std::nullopt;
  if (node.Is("reshape")) return operand.Reshaped(sizes);
  if (node.Is("broadcast")) return operand.BroadcastTo(sizes);
  if (!node.Is("slice")) return ApplyView(node, operand);
  return operand.Sliced(TypicalSizes(context, node.GetDims("starts")), sizes,
                        node.GetInts("steps"));
}

// Whether the views can be read through strides, and that is no slower than copying them.
bool WorthAbsorbing(sdk::Context context, std::span<const sdk::Node> chain) {
  std::optional<StridedView> view =
      StridedView::Packed(TypicalSizes(context, chain.front().operand(0).shape()));
  bool shared = false;
  for (const sdk::Node node : chain) {
    if (Widens(node)) continue;
    view = ApplyTypicalView(context, node, *view);
    if (!view) return false;
    shared = shared || node.result().use_count() > 1;
  }
  // Reading across rows is slow, so several users had better share one copy.
  const sdk::Ints strides = view->Collapsed().strides;
  return !shared || strides.empty() || strides.back() <= 1;
}

// The views to absorb on the way to `value`, earliest first.
std::vector<sdk::Node> ViewsLeadingTo(sdk::Context context, sdk::Value value, bool widenings) {
  constexpr size_t kMaxViews = 8;
  std::vector<sdk::Node> chain;
  const auto is_view = [&](sdk::Node node) {
    return node.Has(GT_TRAIT_VIEW) || (widenings && Widens(node));
  };
  for (; is_view(value.node()) && chain.size() < kMaxViews; value = value.node().operand(0)) {
    chain.insert(chain.begin(), value.node());
  }
  // A leading reshape is free where it is.
  while (!chain.empty() && (chain.front().Is("reshape") || !WorthAbsorbing(context, chain))) {
    chain.erase(chain.begin());
  }
  return chain;
}

}  // namespace

std::vector<sdk::Node> WideningsOfFactors(sdk::Context context, sdk::Node node) {
  if (!node.Has(GT_TRAIT_PRODUCT) || node.operand_count() != 2) return {};
  std::vector<sdk::Node> widenings;
  for (const sdk::Value factor : node.operands()) {
    const std::vector<sdk::Node> chain = ViewsLeadingTo(context, factor, /*widenings=*/true);
    const auto found = std::ranges::find_if(chain, Widens);
    if (found == chain.end()) return {};
    widenings.push_back(*found);
  }
  return widenings;
}

bool ReadsNarrowWeight(sdk::Node node) {
  const sdk::Node producer =
      node.Is("matmul") || node.Is("conv") ? node.operand(1).node() : sdk::Node();
  return Widens(producer) && producer.operand(0).node().Is("constant");
}

absl::StatusOr<Candidate> Outline(sdk::Graph graph, sdk::Context context, const Group& group) {
  const sdk::Body body(graph);
  sdk::Builder inner(body);
  Candidate candidate;
  std::vector<sdk::Value> operands;
  const auto copy = [&](sdk::Node node, const std::vector<sdk::Value>& inputs) {
    candidate.copied.push_back(node);
    inner.set_source(node.source());
    return sdk::Builder::First(inner.Clone(node, inputs));
  };
  // Every use gets an input of its own, so that a back end may pack one without touching another.
  const auto take_in = [&](sdk::Value value, const std::vector<sdk::Node>& views) {
    const sdk::Value root = operands.emplace_back(views.empty() ? value : views.front().operand(0));
    sdk::Value imported = inner.Op("input", {}, {{"dtype", root.dtype()}, {"shape", root.shape()}});
    for (const sdk::Node view : views) imported = copy(view, {imported});
    return imported;
  };

  std::unordered_map<sdk::Value, sdk::Value> inside;
  std::vector<sdk::Node> members = group.prologue;
  members.insert(members.end(), group.nodes.begin(), group.nodes.end());
  for (const sdk::Node node : members) {
    std::vector<sdk::Value> inputs = node.operands();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool through_views = node == group.nodes.front()
                                     ? i >= group.first_views.size() || group.first_views[i]
                                     : group.other_views;
      const auto known = inside.find(inputs[i]);
      if (known != inside.end()) {
        inputs[i] = known->second;
      } else if (!through_views) {
        inputs[i] = take_in(inputs[i], {});
      } else {
        const bool narrow = i == 1 && !group.widenings && ReadsNarrowWeight(node);
        inputs[i] =
            take_in(inputs[i], narrow ? std::vector{inputs[i].node()}
                                      : ViewsLeadingTo(context, inputs[i], group.widenings));
      }
    }
    inside[node.result()] = copy(node, inputs);
  }
  if (const sdk::Node last = inside[group.nodes.back().result()].node()) {
    for (const sdk::Value result : last.results()) inner.Create("output", {result});
  }
  if (!inner.status().ok()) return ToAbsl(inner.status());

  sdk::Builder outer(graph, group.nodes.back());
  outer.set_source(group.nodes.front().source());
  candidate.fusion = outer.Create("fusion", operands, {{"body", sdk::Graph(body)}});
  if (!outer.status().ok()) return ToAbsl(outer.status());
  return candidate;
}

}  // namespace geartrain::fusion
