// A *trial* rounds some layers and no others, and compares the results with the model's. Several
// trials are one graph, in which each repeats only the nodes that come after its layers.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <unordered_map>
#include <vector>

#include "absl/strings/str_format.h"
#include "geartrain/kit/culprits.h"
#include "geartrain/kit/quantized.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/kit/tensor.h"
#include "plugins/quantize/calibration.h"
#include "plugins/quantize/noise.h"
#include "plugins/quantize/rewrite.h"
#include "plugins/quantize/rounding.h"

namespace geartrain::quantize {
namespace {

// The trials make more than one call only within this many multiplications, a few seconds' worth.
constexpr double kWorkOfTrials = 1.5e11;
constexpr int64_t kMostTrialCalls = 8;
// Results that are this close need no help.
constexpr double kHarmlessError = 0.01;
// Widening may add this share to the time of the products, or for int4 to their size.
constexpr double kBudget = 0.05;
// It must remove this share of the squared error, and several times as much as it adds.
constexpr double kLeastGain = 0.03;
constexpr double kLeastGainPerCost = 3;

// As noise.h describes it.
Tensor RoundAsKernels(Tensor input, int64_t axis, int64_t group) {
  const int64_t last = input.rank() - 1;
  const Ints order = Join(OtherAxes({axis}, input.rank()), {axis});
  const Tensor x = input.To(GT_F32).Permute(order);
  const int64_t channels = x.dim(last).raw();
  const int64_t padded = (channels + group - 1) / group * group;
  Tensor whole = x;
  if (padded > channels) {
    whole = x.emitter().Op(
        "pad", {x, x.Real(0)},
        {{"low", Ints(x.rank(), 0)}, {"high", Join(Ints(last, 0), {padded - channels})}});
  }
  const Dim groups = sdk::ElementCount(SizesOf(x, Span(0, last))) * (padded / group);
  const Tensor norms = (whole * whole)
                           .Reshape({groups, group / kRunLength, kRunLength})
                           .Reduce("sum", {2})
                           .Reshape({groups, group / kRunLength});
  const Tensor step =
      Maximum(Sqrt(norms.Reduce("max", {1})) / kStepsInNorm, std::numeric_limits<float>::min());
  whole = ((whole.Reshape({groups, group}) / step).Op("round") * step).Reshape(whole.shape());
  if (padded > channels) whole = whole.Narrow(last, 0, channels);
  return whole.Permute(InversePermutation(order)).To(input.dtype());
}

Tensor SumOfFiniteSquares(Tensor x) {
  const Tensor squares = x * x;
  return Where(squares < INFINITY, squares, 0).Flatten().Reduce("sum", {0});
}

class Trials {
 public:
  Trials(sdk::Graph graph, sdk::Context context, const Samples& samples,
         const std::vector<Layer*>& layers)
      : graph_(graph), context_(context), samples_(samples), layers_(layers) {
    for (const sdk::Node node : graph.nodes()) {
      if (node.Is("output") && IsFloat(node.operand(0).dtype())) judged_.push_back(node.operand(0));
    }
    // Classes and token numbers change too seldom to measure by.
    if (judged_.empty()) judged_.push_back(layers.back()->products().back().result());
    double work = 0;
    for (const Layer* layer : layers) work += layer->activity.work;
    const double affordable = kWorkOfTrials / (1.5 * std::sqrt(layers.size()) * work + 1);
    calls_ = static_cast<int64_t>(std::clamp<double>(
        affordable, 1, static_cast<double>(std::min(samples.calls(), kMostTrialCalls))));
  }

  // The squared error of each trial, relative to the size of each result and summed over those.
  absl::StatusOr<std::vector<double>> Measure(const std::vector<LayerRange>& trials) const {
    const ModelCopy copy(graph_);
    const std::vector<sdk::Node> nodes = copy.graph().nodes();
    Emitter emitter(copy.graph());
    const auto exact = [&](sdk::Value value) {
      return Tensor(copy.Of(value), &emitter).To(GT_F32);
    };
    for (const sdk::Value value : judged_)
      emitter.Create("output", {SumOfFiniteSquares(exact(value))});
    for (const LayerRange trial : trials) {
      GT_ASSIGN_OR_RETURN(const Changes changes, Branch(emitter, copy, nodes, trial));
      for (const sdk::Value value : judged_) {
        const Tensor got(Changed(changes, copy.Of(value)), &emitter);
        emitter.Create("output", {SumOfFiniteSquares(got.To(GT_F32) - exact(value))});
      }
    }
    GT_RETURN_IF_ERROR(copy.graph().EraseDeadNodes());
    std::vector<double> sums((1 + trials.size()) * judged_.size());
    GT_RETURN_IF_ERROR(samples_.Run(context_, copy.graph(), calls_, [&](Samples::Results results) {
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += results[i][0];
    }));
    std::vector<double> errors(trials.size());
    for (size_t i = judged_.size(); i < sums.size(); ++i) {
      const double size = sums[i % judged_.size()];
      if (size > 0 && std::isfinite(size)) errors[i / judged_.size() - 1] += sums[i] / size;
    }
    return errors;
  }

 private:
  using Changes = std::unordered_map<sdk::Value, sdk::Value>;

  static sdk::Value Changed(const Changes& changes, sdk::Value value) {
    const auto found = changes.find(value);
    return found != changes.end() ? found->second : value;
  }

  absl::StatusOr<Changes> Branch(Emitter& emitter, const ModelCopy& copy,
                                 const std::vector<sdk::Node>& nodes, LayerRange trial) const {
    sdk::Builder builder(copy.graph());
    std::unordered_map<sdk::Node, std::pair<const Layer*, StoredLayer>> rounded_at;
    for (size_t i = trial.first; i < trial.end; ++i) {
      GT_ASSIGN_OR_RETURN(const std::optional<Rounded> rounded, Round(*layers_[i]));
      if (!rounded) continue;
      const StoredLayer stored(builder, *layers_[i], *rounded);
      for (const sdk::Node product : layers_[i]->products())
        rounded_at.emplace(copy.Of(product), std::pair(layers_[i], stored));
    }
    Changes changes;
    for (const sdk::Node node : nodes) {
      std::vector<sdk::Value> operands = node.operands();
      for (sdk::Value& operand : operands) operand = Changed(changes, operand);
      builder.set_source(node.source());
      if (const auto found = rounded_at.find(node); found != rounded_at.end()) {
        const auto& [layer, stored] = found->second;
        Tensor x(operands[0], &emitter);
        if (layer->format.x_bits == 8)
          x = RoundAsKernels(x, x.rank() + ChannelAxis(node), InputGroupSize(*layer));
        changes[node.result()] = stored.Correct(builder, node, stored.Apply(builder, node, x, 16));
      } else if (operands != node.operands() && !node.Has(GT_TRAIT_PINNED)) {
        const sdk::Node again = builder.Clone(node, operands);
        for (size_t i = 0; again && i < node.result_count(); ++i)
          changes[node.result(i)] = again.result(i);
      }
      if (!builder.status().ok()) return ToAbsl(builder.status());
    }
    return changes;
  }

  sdk::Graph graph_;
  sdk::Context context_;
  const Samples& samples_;
  const std::vector<Layer*>& layers_;
  std::vector<sdk::Value> judged_;
  int64_t calls_;
};

struct Widening {
  Layer* layer;
  Format format;
  double gain;  // The share of the model's squared error that it removes.
  double cost;  // In shares of all layers' time or size.
};

// The formats that are wider than a layer's, each with what it adds to the layer's cost.
std::vector<std::pair<Format, double>> WiderFormats(const Layer& layer, bool may_regroup) {
  const Format now = layer.format;
  if (now.bits == 4) return {{{8, now.group_size, now.x_bits}, 1}};
  std::vector<std::pair<Format, double>> formats = {{{8, now.group_size, 16}, 1}};
  if (may_regroup && !layer.is_filter && now.group_size == Format::kWholeRow &&
      layer.channels % kQuantizedChunk == 0) {
    formats.insert(formats.end(), {{{8, kQuantizedChunk, now.x_bits}, 0.2},  //
                                   {{8, kQuantizedChunk, 16}, 1.2}});
  }
  // A filter has no groups, so floats are all that helps its weights.
  if (layer.is_filter) formats.push_back({{.bits = Format::kNotRounded}, 2.5});
  return formats;
}

// The widening of one layer that is most worth its cost, if any is.
absl::StatusOr<std::optional<Widening>> BestWidening(Layer& layer, double share_of_error,
                                                     double share_of_cost, bool may_regroup) {
  Layer tried = layer;
  GT_ASSIGN_OR_RETURN(const NoiseModel model, NoiseModel::Of(tried));
  const std::vector<float> ones(layer.channels, 1);
  const double before = model.With(ones).total();
  std::optional<Widening> best;
  double most = 0;
  for (const auto& [format, added] : WiderFormats(layer, may_regroup)) {
    tried.format = format;
    const double after = format.bits == Format::kNotRounded ? 0 : model.With(ones).total();
    const Widening widening = {&layer, format, share_of_error * (1 - after / before),
                               added * share_of_cost};
    const double worth = widening.gain - kLeastGainPerCost * widening.cost;
    if (widening.gain >= kLeastGain && widening.cost <= kBudget && worth > most) {
      most = worth;
      best = widening;
    }
  }
  return best;
}

std::string FormatText(Format format) {
  if (format.bits == Format::kNotRounded) return "floats";
  return absl::StrFormat(
      "%d-bit weights%s and %d-bit inputs", format.bits,
      format.group_size == Format::kWholeRow ? "" : absl::StrFormat(" by %d", format.group_size),
      format.x_bits);
}

}  // namespace

absl::Status WidenSensitive(sdk::Graph graph, sdk::Context context, const Samples& samples,
                            bool may_regroup, std::vector<Layer>& layers) {
  std::vector<Layer*> measured;
  double all_work = 0;
  double all_bits = 0;
  const auto bits_of = [](const Layer& layer) {
    return static_cast<double>(layer.rows * layer.depth() * layer.format.bits);
  };
  for (Layer& layer : layers) {
    all_work += layer.activity.work;
    all_bits += bits_of(layer);
    // A tied table is as wide as it gets.
    if (!layer.activity.examples.empty() && !layer.has_lookups) measured.push_back(&layer);
  }
  if (measured.empty()) return absl::OkStatus();

  const Trials trials(graph, context, samples, measured);
  GT_ASSIGN_OR_RETURN(
      const Culprits culprits,
      FindCulprits(measured.size(), {.most_ranges = 2, .harmless = kHarmlessError * kHarmlessError},
                   [&](const std::vector<LayerRange>& ranges) { return trials.Measure(ranges); }));
  context.LogOnRank0(GT_LOG_INFO, absl::StrFormat("the samples' results are off by about %.2g%%",
                                                  100 * std::sqrt(culprits.total)));
  std::vector<Widening> widenings;
  for (const auto& [index, share] : culprits.shares) {
    if (share < kLeastGain) break;
    Layer& layer = *measured[index];
    const double cost =
        layer.format.bits == 4 ? bits_of(layer) / all_bits : layer.activity.work / all_work;
    GT_ASSIGN_OR_RETURN(const std::optional<Widening> best,
                        BestWidening(layer, share, cost, may_regroup));
    if (best) widenings.push_back(*best);
  }
  std::ranges::stable_sort(widenings, {}, [](const Widening& one) { return one.cost / one.gain; });
  double spent = 0;
  for (const Widening& widening : widenings) {
    if (spent + widening.cost > kBudget) continue;
    spent += widening.cost;
    widening.layer->format = widening.format;
    context.LogOnRank0(
        GT_LOG_INFO,
        absl::StrFormat("%s gets %s, which removes %.0f%% of the squared error",
                        widening.layer->name(), FormatText(widening.format), 100 * widening.gain));
  }
  return absl::OkStatus();
}

}  // namespace geartrain::quantize
