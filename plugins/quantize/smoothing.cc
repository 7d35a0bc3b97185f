// A channel with large inputs coarsens the steps of its whole group, and magnifies the errors of
// its own weights. Dividing its inputs by a factor and multiplying its weights cures both. The
// division goes into the constants of the norm or layer before. The factors are powers of two, so
// nothing is rounded on the way.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/elements.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/builder.h"
#include "plugins/quantize/calibration.h"
#include "plugins/quantize/noise.h"

namespace geartrain::quantize {
namespace {

using sdk::Node;
using sdk::Value;

// The share of the squared error that may be left, for the factors to be used. Others that read the
// value need it multiplied back, which takes a little time.
constexpr double kMostErrorLeft = 0.95;
constexpr double kMostErrorLeftIfShared = 0.7;

// An operand that is a constant, with the axis to scale, counted from the end.
struct Site {
  Node node;
  size_t operand;
  int64_t axis;
};

// The layers that read one value, and what scaling it takes.
struct Junction {
  Value value;
  int64_t axis;
  std::vector<Layer*> layers;
  std::vector<Node> other_users;
  std::vector<Site> sources;
  std::vector<float> factors;
};

// Whether the node hands on each channel of its operand in its place.
bool KeepsChannels(Node node, int64_t axis) {
  return ConvertsFloats(node) ||
         (node.Is("reshape") && axis == -1 && node.operand(0).dim(-1) == node.result().dim(-1));
}

// float16 has too little range to spare.
bool IsScalable(Value x) {
  const Value stored = Unconverted(x);
  return stored.node().Is("constant") && stored.dtype() != GT_F16;
}

bool IsOnlyUse(Value x) {
  return x.use_count() == 1 && (!ConvertsFloats(x.node()) || IsOnlyUse(x.node().operand(0)));
}

bool IsZero(Value x) {
  return x.node().Is("constant") && x.element_count() == 1 &&
         LoadAsDouble(x.dtype(), x.node().GetBuffer("data").data()) == 0;
}

// Finds the constants that scale each channel of `x` when they are scaled. If there are none, it
// leaves `sites` as it was.
bool FindSources(Value x, int64_t axis, std::vector<Site>& sites, int steps_left = 16) {
  if (x.dtype() == GT_F16 || steps_left == 0) return false;
  const Node node = x.node();
  const auto is_vector = [&](size_t i) {
    return IsScalable(node.operand(i)) && node.operand(i).dim(axis) == x.dim(axis) &&
           node.operand(i).element_count() == x.dim(axis);
  };
  const auto through = [&](size_t i) {
    const Value operand = node.operand(i);
    return operand.use_count() == 1 && operand.dim(axis) == x.dim(axis) &&
           FindSources(operand, axis, sites, steps_left - 1);
  };
  const auto take = [&](size_t i, int64_t along) {
    sites.push_back({node, i, along});
    return true;
  };
  if (KeepsChannels(node, axis)) return through(0);
  if (node.Is("rms_norm")) return axis == -1 && is_vector(1) && take(1, axis);
  if (node.Is("layer_norm"))
    return axis == -1 && is_vector(1) && is_vector(2) && take(1, axis) && take(2, axis);
  if (node.Is("mul")) return is_vector(1) ? take(1, axis) : through(1) || through(0);
  if (node.Is("add")) return is_vector(1) && through(0) && take(1, axis);
  if (node.Is("max")) return IsZero(node.operand(1)) && through(0);
  if (!node.Is("matmul") && !node.Is("conv")) return false;
  const Value weight = node.operand(1);
  if (ChannelAxis(node) != axis || !IsScalable(weight) || !IsOnlyUse(weight)) return false;
  if (node.Is("conv")) return take(1, -weight.rank());
  return take(1, node.GetFlag("transpose_b") ? -2 : -1);
}

class Smoother {
 public:
  Smoother(sdk::Graph graph, sdk::Context context, std::vector<Layer>& layers)
      : graph_(graph), context_(context) {
    for (Layer& layer : layers) {
      if (layer.readers.size() == 1 && !layer.activity.examples.empty() &&
          IsScalable(layer.weight().result()) && layer.readers[0].result().dtype() != GT_F16)
        by_reader_[layer.readers[0]] = &layer;
    }
  }

  absl::Status Run() {
    std::vector<Junction> junctions = FindJunctions();
    for (Junction& junction : junctions) GT_RETURN_IF_ERROR(ChooseFactors(junction));
    std::erase_if(junctions, [](const Junction& junction) { return junction.factors.empty(); });
    for (const Junction& junction : junctions) GT_RETURN_IF_ERROR(Apply(junction));
    context_.LogOnRank0(GT_LOG_INFO, absl::StrCat("moved the outliers of ", junctions.size(),
                                                  " values into weights"));
    return absl::OkStatus();
  }

 private:
  // Whether all that the user does with `x` is to hand it to layers, which it adds.
  bool CollectLayers(Node user, Value x, int64_t axis, std::vector<Layer*>& layers) const {
    if (KeepsChannels(user, axis) && user.result().dtype() != GT_F16) {
      return std::ranges::all_of(user.result().users(), [&](Node next) {
        return CollectLayers(next, user.result(), axis, layers);
      });
    }
    const auto found = by_reader_.find(user);
    if (found == by_reader_.end() || user.operand(0) != x || ChannelAxis(user) != axis)
      return false;
    layers.push_back(found->second);
    return true;
  }

  std::vector<Junction> FindJunctions() const {
    std::vector<Junction> junctions;
    std::unordered_set<Value> seen;
    for (const Node node : graph_.nodes()) {
      if (!by_reader_.contains(node)) continue;
      Junction junction = {node.operand(0), ChannelAxis(node)};
      Value& x = junction.value;
      while (KeepsChannels(x.node(), junction.axis)) x = x.node().operand(0);
      if (!seen.insert(x).second || !FindSources(x, junction.axis, junction.sources)) continue;
      for (const Node user : x.users()) {
        const size_t known = junction.layers.size();
        if (CollectLayers(user, x, junction.axis, junction.layers)) continue;
        junction.layers.resize(known);
        junction.other_users.push_back(user);
      }
      if (!junction.layers.empty()) junctions.push_back(junction);
    }
    return junctions;
  }

  // Both kinds of error grow with the size of the inputs times that of the weights. That is least
  // where the two are alike in each channel. This gives the factors for it, with a median of 1.
  static std::vector<double> Balancing(const Junction& junction,
                                       const std::vector<NoiseModel>& models) {
    const auto median = [](std::vector<double> numbers) {
      const auto middle = numbers.begin() + std::ssize(numbers) / 2;
      std::ranges::nth_element(numbers, middle);
      return *middle;
    };
    const std::vector<float>& squares = junction.layers[0]->activity.mean_square;
    std::vector<double> inputs(squares.begin(), squares.end());
    std::vector<double> weights(inputs.size());
    for (const NoiseModel& model : models) {
      for (size_t k = 0; k < weights.size(); ++k) weights[k] += model.energy()[k];
    }
    // A channel that was silent for the samples may not be for other inputs.
    const double least_input = median(inputs) / 16;
    const double least_weight = median(weights) / 256;
    if (least_input == 0 || least_weight == 0 ||
        !std::ranges::all_of(weights, [](double sum) { return std::isfinite(sum); }))
      return {};
    for (size_t k = 0; k < inputs.size(); ++k)
      inputs[k] = std::sqrt(std::sqrt((inputs[k] + least_input) / (weights[k] + least_weight)));
    const double middle = median(inputs);
    for (double& factor : inputs) factor /= middle;
    return inputs;
  }

  static absl::Status ChooseFactors(Junction& junction) {
    std::vector<NoiseModel> models;
    for (const Layer* layer : junction.layers) {
      GT_ASSIGN_OR_RETURN(NoiseModel model, NoiseModel::Of(*layer));
      models.push_back(std::move(model));
    }
    std::vector<double> ideal = Balancing(junction, models);
    if (ideal.empty()) return absl::OkStatus();
    std::vector<float> factors(ideal.size(), 1);
    const auto error = [&] {
      double sum = 0;
      for (const NoiseModel& model : models) sum += model.With(factors).total();
      return sum;
    };
    double least =
        error() * (junction.other_users.empty() ? kMostErrorLeft : kMostErrorLeftIfShared);
    // All the way, and half of it.
    for (int attempt = 0; attempt < 2; ++attempt) {
      for (size_t k = 0; k < ideal.size(); ++k) {
        const int nearest = std::ilogb(ideal[k] * std::numbers::sqrt2);
        factors[k] = std::ldexp(1.0F, std::clamp(nearest, -2, 6));
        ideal[k] = std::sqrt(ideal[k]);
      }
      const double found = error();
      if (found >= least) continue;
      least = found;
      junction.factors = factors;
    }
    return absl::OkStatus();
  }

  static Value Laid(sdk::Builder& builder, gt_dtype dtype, int64_t axis,
                    const std::vector<float>& factors) {
    const size_t size = gt_dtype_size(dtype);
    std::vector<char> bytes(factors.size() * size);
    for (size_t k = 0; k < factors.size(); ++k)
      StoreFromDouble(dtype, factors[k], &bytes[k * size]);
    return builder.Constant(dtype, ShapeAlong(axis, std::ssize(factors)), bytes);
  }

  absl::Status Scale(const Site& site, const std::vector<float>& factors) const {
    Value old = site.node.operand(site.operand);
    const Value stored = Unconverted(old);
    const std::string name(IsOnlyUse(old) ? stored.node().GetString("name") : "");
    sdk::Builder builder(graph_, site.node);
    const Value product =
        builder.Op("mul", {stored, Laid(builder, stored.dtype(), site.axis, factors)});
    if (!builder.status().ok()) return ToAbsl(builder.status());
    std::vector<sdk::Buffer> data;
    GT_RETURN_IF_ERROR(context_.Evaluate(product.node(), &data));
    GT_RETURN_IF_ERROR(product.node().Erase());
    builder.set_source(stored.node().source());
    const Node scaled =
        builder.Clone(stored.node(), {}, {{"data", data[0]}, {"name", std::string_view(name)}});
    const Value replacement = builder.Convert(sdk::Builder::First(scaled), old.dtype());
    if (!builder.status().ok()) return ToAbsl(builder.status());
    GT_RETURN_IF_ERROR(site.node.SetOperand(site.operand, replacement));
    // At once, or every weight would be in memory twice.
    while (old && old.use_count() == 0) {
      const Node unused = old.node();
      old = unused.Is("convert") ? unused.operand(0) : Value();
      GT_RETURN_IF_ERROR(unused.Erase());
    }
    return absl::OkStatus();
  }

  absl::Status Apply(const Junction& junction) const {
    const std::vector<float>& factors = junction.factors;
    std::vector<float> inverses = factors;
    for (float& factor : inverses) factor = 1 / factor;
    for (const Site& site : junction.sources) GT_RETURN_IF_ERROR(Scale(site, inverses));
    for (Layer* layer : junction.layers) {
      const int64_t axis = layer->by_columns ? -2 : 1 - layer->weight().result().rank();
      GT_RETURN_IF_ERROR(Scale({layer->readers[0], 1, axis}, factors));
      Activity& activity = layer->activity;
      for (size_t k = 0; k < factors.size(); ++k) {
        activity.mean[k] *= inverses[k];
        activity.mean_square[k] *= inverses[k] * inverses[k];
      }
      for (size_t i = 0; i < activity.examples.size(); ++i)
        activity.examples[i] *= inverses[i % factors.size()];
    }
    const Value x = junction.value;
    for (const Node user : junction.other_users) {
      sdk::Builder builder(graph_, user);
      const Value restored =
          builder.Op("mul", {x, Laid(builder, x.dtype(), junction.axis, factors)});
      if (!builder.status().ok()) return ToAbsl(builder.status());
      for (size_t i = 0; i < user.operand_count(); ++i) {
        if (user.operand(i) == x) GT_RETURN_IF_ERROR(user.SetOperand(i, restored));
      }
    }
    return absl::OkStatus();
  }

  sdk::Graph graph_;
  sdk::Context context_;
  std::unordered_map<Node, Layer*> by_reader_;
};

}  // namespace

absl::Status Smooth(sdk::Graph graph, sdk::Context context, std::vector<Layer>& layers) {
  GT_RETURN_IF_ERROR(Smoother(graph, context, layers).Run());
  return ToAbsl(graph.EraseDeadNodes());
}

}  // namespace geartrain::quantize
