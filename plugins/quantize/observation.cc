// The graph itself reduces each layer's inputs, so a call leaves only a few rows for each.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/kit/tensor.h"
#include "plugins/quantize/calibration.h"

namespace geartrain::quantize {
namespace {

constexpr int64_t kExampleRows = 128;

// As a matrix with a column for each channel.
Tensor InputRows(Emitter& emitter, sdk::Node product) {
  const Tensor x(product.operand(0), &emitter);
  const int64_t axis = x.rank() + ChannelAxis(product);
  const Ints others = OtherAxes({axis}, x.rank());
  return x.To(GT_F32)
      .Permute(Join(others, {axis}))
      .Reshape({sdk::ElementCount(SizesOf(x, others)), x.dim(axis)});
}

// Steps of the golden ratio keep out of step with the lines of an image and the ends of sequences.
Tensor SpreadRows(Tensor rows, int64_t count) {
  constexpr double kWhole = 1 << 16;
  constexpr double kStep = 40503;
  const Tensor shares = Binary("rem", (rows.emitter().Iota(count) + 1) * kStep, kWhole);
  return rows.Take(0, shares * shares.Size(rows.dim(0)) / kWhole);
}

// Adds two outputs: the means, the mean squares and some examples, and then the work.
void Watch(Emitter& emitter, const ModelCopy& copy, const Layer& layer, int64_t examples) {
  Tensors parts;
  Dim results = 0;
  for (const sdk::Node product : layer.products()) {
    parts.push_back(InputRows(emitter, copy.Of(product)));
    results = results + sdk::ElementCount(product.result().shape());
  }
  const Tensor x = Concat(parts, 0);
  emitter.Create(
      "output",
      {Concat({x.Reduce("mean", {0}), (x * x).Reduce("mean", {0}), SpreadRows(x, examples)}, 0)});
  emitter.Create("output", {emitter.Size(GT_F32, results)});
}

bool GetsInput(const Layer& layer) {
  return std::ranges::any_of(layer.products(), [](sdk::Node product) {
    return sdk::ElementCount(product.operand(0).shape()) != 0;
  });
}

}  // namespace

absl::Status Observe(sdk::Graph graph, sdk::Context context, const Samples& samples,
                     std::vector<Layer>& layers) {
  const int64_t calls = samples.calls();
  const int64_t examples = std::max<int64_t>(kExampleRows / calls, 4);
  const int64_t stride = std::max<int64_t>(calls * examples / kExampleRows, 1);
  const ModelCopy copy(graph);
  Emitter emitter(copy.graph());
  std::vector<Layer*> watched;
  for (Layer& layer : layers) {
    if (!GetsInput(layer)) continue;
    Watch(emitter, copy, layer, examples);
    layer.activity.mean.resize(layer.channels);
    layer.activity.mean_square.resize(layer.channels);
    watched.push_back(&layer);
  }
  if (watched.empty()) return absl::OkStatus();
  GT_RETURN_IF_ERROR(copy.graph().EraseDeadNodes());

  int64_t call = 0;
  GT_RETURN_IF_ERROR(samples.Run(context, copy.graph(), calls, [&](Samples::Results results) {
    for (size_t i = 0; i < watched.size(); ++i) {
      const int64_t channels = watched[i]->channels;
      const std::vector<float>& seen = results[2 * i];
      Activity& activity = watched[i]->activity;
      for (int64_t k = 0; k < channels; ++k) {
        activity.mean[k] += seen[k] / static_cast<float>(calls);
        activity.mean_square[k] += seen[channels + k] / static_cast<float>(calls);
      }
      if (call % stride == 0)
        activity.examples.insert(activity.examples.end(), seen.begin() + 2 * channels, seen.end());
      activity.work = results[2 * i + 1][0] * static_cast<double>(watched[i]->depth());
    }
    ++call;
  }));

  constexpr float kLeastSteadyShare = 1.0F / 16;
  for (Layer* layer : watched) {
    Activity& activity = layer->activity;
    for (int64_t k = 0; k < layer->channels; ++k) {
      if (!std::isfinite(activity.mean_square[k])) {
        return absl::InvalidArgumentError(absl::StrCat("the samples give NaN or huge inputs to ",
                                                       layer->products()[0].Describe()));
      }
      float& mean = activity.mean[k];
      if (mean * mean < kLeastSteadyShare * activity.mean_square[k]) mean = 0;
    }
  }
  return absl::OkStatus();
}

}  // namespace geartrain::quantize
