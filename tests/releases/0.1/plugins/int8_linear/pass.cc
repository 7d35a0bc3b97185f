// A rewrite: finds Linear layers by source partition, and replaces each as a whole.
#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "geartrain/sdk/partitions.h"
#include "geartrain/sdk/plugin.h"

namespace {

namespace sdk = geartrain::sdk;
using sdk::Node;
using sdk::Value;

constexpr char kLinear[] = "torch.nn.modules.linear.Linear";

struct Layer {
  Value input;
  Value weight;
  Value bias;  // May be null.
};

// Nothing unless the partition is plainly x W^T + b, in float32 and with stored weights.
std::optional<Layer> ReadLayer(const sdk::Partition& partition) {
  Layer layer;
  for (const Node node : partition.nodes) {
    const bool turns_weight = node.Is("transpose") && node.operand(0).node().Is("constant");
    if (!turns_weight && !node.Is("matmul") && !node.Is("add") && !node.Is("reshape"))
      return std::nullopt;
    for (const Value operand : node.operands()) {
      if (std::count(partition.params.begin(), partition.params.end(), operand.node()) > 0) {
        if (!operand.node().Is("constant")) return std::nullopt;
        (operand.rank() == 2 ? layer.weight : layer.bias) = operand;
      } else if (std::count(partition.nodes.begin(), partition.nodes.end(), operand.node()) == 0) {
        if (layer.input) return std::nullopt;
        layer.input = operand;
      }
    }
  }
  const bool plain = layer.input && layer.weight && layer.weight.dtype() == GT_F32 &&
                     layer.input.dim(-1) == layer.weight.dim(1) &&
                     partition.output_nodes.size() == 1 &&
                     partition.output_nodes[0] == partition.nodes.back();
  return plain ? std::optional(layer) : std::nullopt;
}

// The int8 weight and a scale for each of its rows. None if an element is not finite.
std::vector<Value> Quantize(sdk::Graph graph, Value weight, sdk::Status& status) {
  const int64_t rows = weight.sizes()[0];
  const int64_t width = weight.sizes()[1];
  const auto* values = static_cast<const float*>(weight.node().GetBuffer("data").data());
  if (!std::all_of(values, values + rows * width, [](float x) { return std::isfinite(x); }))
    return {};
  std::vector<int8_t> levels(rows * width);
  std::vector<float> scales(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const float* first = values + row * width;
    for (int64_t i = 0; i < width; ++i)
      scales[row] = std::max(scales[row], std::abs(first[i]) / 127);
    for (int64_t i = 0; i < width && scales[row] > 0; ++i) {
      levels[row * width + i] =
          static_cast<int8_t>(std::clamp(std::lround(first[i] / scales[row]), -127L, 127L));
    }
  }
  sdk::Builder builder(graph, weight.node());
  std::vector<Value> made = {
      builder.Constant(GT_I8, weight.shape(), levels.data(), levels.size()),
      builder.Constant(GT_F32, {rows}, scales.data(), scales.size() * sizeof(float))};
  status = builder.status();
  return made;
}

class Int8Linear : public sdk::Pass {
 public:
  static constexpr char kName[] = "int8_linear";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    const auto globs = config.Option<std::vector<std::string>>("modules");
    const auto selected = [&](Node node) {
      const std::string path(node.source().Get("module"));
      return std::any_of(globs.begin(), globs.end(), [&](const std::string& glob) {
        return fnmatch(glob.c_str(), path.c_str(), 0) == 0;
      });
    };
    sdk::PartitionOptions options;
    options.enclosing = true;  // Each call of a layer is a partition of its own.
    sdk::Partitions found = sdk::SourcePartitions(graph, {kLinear}, options, selected);
    for (const sdk::Partition& partition : found[kLinear]) {
      if (sdk::Status status = Rewrite(graph, partition); !status.ok()) return status;
    }
    return graph.EraseDeadNodes();
  }

 private:
  sdk::Status Rewrite(sdk::Graph graph, const sdk::Partition& partition) {
    const std::optional<Layer> layer = ReadLayer(partition);
    sdk::Status status;
    if (layer && quantized_.count(layer->weight) == 0)
      quantized_[layer->weight] = Quantize(graph, layer->weight, status);
    if (!layer || !status.ok() || quantized_[layer->weight].empty()) {
      context().Log(GT_LOG_WARNING, "leaving " + partition.nodes[0].Describe() + " as it is");
      return status;
    }
    const std::vector<Value>& weight = quantized_[layer->weight];
    return sdk::ReplacePartition(
        graph, partition, [&](sdk::Builder& builder, const std::vector<Value>& outputs) {
          Value y = builder.Op("int8_linear.matmul", {layer->input, weight[0], weight[1]});
          if (layer->bias) y = builder.Op("add", {y, layer->bias});
          return std::vector{builder.Reshape(y, outputs[0].shape())};
        });
  }

  std::unordered_map<Value, std::vector<Value>> quantized_;
};

GEARTRAIN_REGISTER_PASS(Int8Linear);

}  // namespace
