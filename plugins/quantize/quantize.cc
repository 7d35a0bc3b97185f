// Stores the weights that products and convolutions multiply by, and that embeddings look rows up
// in, as codes of 8 or 4 bits with scales. This file chooses the layers (layer.h) and their
// formats. With samples, calibration.h improves on that. Then the weights are rounded (rounding.h)
// and their readers replaced (rewrite.h).
#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/globs.h"
#include "geartrain/kit/quantized.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/quantize/calibration.h"
#include "plugins/quantize/handover.h"
#include "plugins/quantize/layer.h"
#include "plugins/quantize/rewrite.h"
#include "plugins/quantize/rounding.h"

namespace geartrain::quantize {
namespace {

using sdk::Node;

// A smaller weight saves too little to be worth its error.
constexpr int64_t kFewestElements = 1 << 12;
// Kernels pad the channels of each tap to a chunk, which fewer than these would mostly waste. Such
// a filter also tends to read raw pixels, whose rounding harms more than that of any later layer.
constexpr int64_t kFewestChannels = kQuantizedChunk / 2;

// Left by the first of its two stages that quantizes.
constexpr char kDoneNote[] = "quantize.done";

// A key without a default is an empty list until it is given.
template <typename T>
std::optional<T> IfGiven(sdk::Config config, const char* key) {
  const auto list = config.Get<std::vector<T>>(key);
  return list.empty() ? std::nullopt : std::optional(list[0]);
}

// The weights that the globs under one key name. One that was folded with another, as with batch
// norm's, has lost its name, and goes by the module of the product that reads it.
class Choice {
 public:
  absl::Status Read(sdk::Graph graph, sdk::Context context, const char* key) {
    const WeightGlobs weights(graph, context);
    const std::vector<Node> nodes = graph.nodes();
    globs_ = context.config().Get<std::vector<std::string>>(key);
    for (const std::string& glob : globs_) {
      const sdk::Status status = weights.Choose(key, {glob}, &names_);
      const auto matches = [&](Node node) {
        return (node.Has(GT_TRAIT_PRODUCT) || node.Is("grouped_matmul")) && IsInModule(node, glob);
      };
      if (!status.ok() && std::ranges::none_of(nodes, matches)) return ToAbsl(status);
    }
    return absl::OkStatus();
  }

  bool empty() const { return globs_.empty(); }
  bool Has(const Layer& layer) const {
    const std::string_view name = layer.weight().GetString("name");
    if (!name.empty()) return names_.contains(name);
    return std::ranges::any_of(
        globs_, [&](const std::string& glob) { return IsInModule(layer.readers[0], glob); });
  }

 private:
  static bool IsInModule(Node reader, const std::string& glob) {
    return !MatchedPrefix(absl::StrCat(reader.source().Get("module"), ".weight"), glob).empty();
  }

  std::vector<std::string> globs_;
  WeightNames names_;
};

class Quantize : public sdk::Pass {
 public:
  static constexpr char kName[] = "quantize";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    trains_ = config.Get<bool>("training");
    for (const char* key : {"quantize.activations", "quantize.calibration"}) {
      if (trains_ && IfGiven<std::string>(config, key))
        return {GT_INVALID_ARGUMENT, absl::StrCat(key, " is for inference, and not for training")};
    }
    if (trains_ && config.tp_size() > 1)
      return {GT_UNIMPLEMENTED, "quantize and tp_size cannot be used together in training"};
    if (!context().Note(kDoneNote).empty()) return {};
    const bool is_early = context().stage() == GT_STAGE_PREPARE;
    const bool is_split = config.tp_size() > 1;
    GT_RETURN_IF_ERROR(ReadKeys(graph, config));
    GT_RETURN_IF_ERROR(graph.EraseDeadNodes());
    std::vector<Layer> layers = FindLayers(graph);
    // Each expert sees other rows, so calibration says too little of any.
    std::vector<Layer> experts;
    std::ranges::copy_if(layers, std::back_inserter(experts), &Layer::has_experts);
    std::erase_if(layers, std::mem_fn(&Layer::has_experts));

    if (const auto path = IfGiven<std::string>(config, "quantize.calibration")) {
      if (is_split && !is_early) {
        TakeOver(context(), layers);
      } else {
        GT_RETURN_IF_ERROR(Annotate(Calibrate(graph, *path, layers), "quantize.calibration"));
        if (is_split) HandOver(context(), layers);
      }
    }
    if (is_split && is_early) return {};

    context().LeaveNote(kDoneNote, "1");
    layers.insert(layers.end(), experts.begin(), experts.end());
    std::vector<Node> originals;
    for (const Layer& layer : layers) {
      if (layer.format.bits == Format::kNotRounded) continue;
      GT_ASSIGN_OR_RETURN(const std::optional<Rounded> rounded, Round(layer));
      if (!rounded) continue;
      originals.push_back(layer.weight());
      GT_RETURN_IF_ERROR(UseRounded(graph, context(), layer, *rounded));
    }
    if (trains_ && originals.empty())
      return {GT_INVALID_ARGUMENT, "in training, quantize is for frozen matrices, and finds none"};
    context().LogOnRank0(originals.empty() ? GT_LOG_WARNING : GT_LOG_INFO,
                         absl::StrCat(originals.size(), " weights were quantized"));
    GT_RETURN_IF_ERROR(graph.EraseDeadNodes());
    // A state is never dead.
    for (const Node state : trains_ ? originals : std::vector<Node>())
      GT_RETURN_IF_ERROR(state.Erase());
    return {};
  }

 private:
  absl::Status ReadKeys(sdk::Graph graph, sdk::Config config) {
    bits_ = config.Get<std::string>("quantize.weights") == "int4" ? 4 : 8;
    has_activations_ = IfGiven<std::string>(config, "quantize.activations").has_value();
    group_size_ = IfGiven<int64_t>(config, "quantize.group_size").value_or(0);
    if (group_size_ % kQuantizedChunk != 0) {
      return absl::InvalidArgumentError(absl::StrCat(
          "quantize.group_size is ", group_size_, ", but must be a multiple of ", kQuantizedChunk));
    }
    GT_RETURN_IF_ERROR(chosen_.Read(graph, context(), "quantize.modules"));
    return skipped_.Read(graph, context(), "quantize.skip");
  }

  // In training, the weights are state.
  bool IsFrozen(Node node) const {
    if (!trains_) return node.Is("constant");
    return node.Is("state") && !node.GetFlag("trainable") && node.GetBuffer("data").size() > 0;
  }

  std::optional<Format> FormatOf(const Layer& layer) const {
    if (trains_ && (layer.is_filter || layer.has_experts)) return std::nullopt;
    if (layer.is_filter)
      return layer.channels >= kFewestChannels ? std::optional(Format()) : std::nullopt;
    // A token's whole meaning is one row of an embedding, and a tied head gives the logits.
    Format format = layer.has_lookups ? Format{.bits = 8, .x_bits = 16} : Format{.bits = bits_};
    // The gradient is that of activations which are not rounded.
    if (trains_) format.x_bits = 16;
    if (layer.channels % kQuantizedChunk != 0) {
      format.bits = 8;
      return has_activations_ ? std::optional(format) : std::nullopt;
    }
    // A row that the groups do not fit gets smaller ones.
    if (group_size_ != 0) {
      format.group_size = std::gcd(group_size_, layer.channels);
    } else if (!has_activations_ || bits_ == 4 || layer.has_lookups) {
      format.group_size = kQuantizedChunk;
    }
    return format;
  }

  // In the order of their first readers.
  std::vector<Layer> FindLayers(sdk::Graph graph) const {
    std::unordered_map<Node, Layer> by_reader;
    for (const Node node : graph.nodes()) {
      std::optional<Layer> layer = IsFrozen(node) ? Layer::Of(node) : std::nullopt;
      if (!layer || layer->rows * layer->depth() < kFewestElements || skipped_.Has(*layer) ||
          (!chosen_.empty() && !chosen_.Has(*layer)))
        continue;
      const std::optional<Format> format = FormatOf(*layer);
      if (!format) continue;
      layer->format = *format;
      by_reader.emplace(layer->readers[0], *layer);
    }
    std::vector<Layer> layers;
    for (const Node node : graph.nodes()) {
      if (const auto found = by_reader.find(node); found != by_reader.end())
        layers.push_back(found->second);
    }
    return layers;
  }

  absl::Status Calibrate(sdk::Graph graph, const std::string& path,
                         std::vector<Layer>& layers) const {
    GT_ASSIGN_OR_RETURN(const Samples samples, Samples::Read(path, graph));
    GT_RETURN_IF_ERROR(Annotate(Observe(graph, context(), samples, layers), path));
    GT_RETURN_IF_ERROR(Smooth(graph, context(), layers));
    return WidenSensitive(graph, context(), samples, /*may_regroup=*/group_size_ == 0, layers);
  }

  bool trains_ = false;
  int64_t bits_ = 8;
  bool has_activations_ = false;
  int64_t group_size_ = 0;  // Where none is given.
  Choice chosen_;
  Choice skipped_;
};

GEARTRAIN_REGISTER_PASS(Quantize);

}  // namespace
}  // namespace geartrain::quantize
