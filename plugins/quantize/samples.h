// The calibration file, as calls of the model.
#ifndef PLUGINS_QUANTIZE_SAMPLES_H_
#define PLUGINS_QUANTIZE_SAMPLES_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "geartrain/sdk/context.h"
#include "geartrain/sdk/graph.h"
#include "sdk/formats/tensor.h"

namespace geartrain::quantize {

class Samples {
 public:
  static absl::StatusOr<Samples> Read(const std::string& path, sdk::Graph model);

  int64_t calls() const { return calls_; }

  using Results = std::span<const std::vector<float>>;
  // Makes `count` of the calls, evenly spread, of a graph that has the model's inputs and float32
  // outputs of fixed sizes.
  absl::Status Run(sdk::Context context, sdk::Graph graph, int64_t count,
                   absl::FunctionRef<void(Results)> take) const;

 private:
  // One input. Its tensor is a list of items, which each call takes some of. The list starts again
  // where it runs out, which fills a short last batch.
  struct Feed {
    absl::StatusOr<sdk::Buffer> For(int64_t call) const;

    formats::Tensor tensor;
    formats::Shape shape;  // In a call.
    int64_t items = 1;
    int64_t items_per_call = 1;
  };

  absl::Status ChooseShapes(const std::vector<sdk::Node>& inputs);
  absl::Status CountCalls();

  std::vector<Feed> feeds_;
  int64_t calls_ = 1;
};

// A copy of the model that has no outputs or updates yet.
class ModelCopy {
 public:
  explicit ModelCopy(sdk::Graph model);

  sdk::Graph graph() const { return sdk::Graph(graph_.raw()); }
  // The counterparts of the model's nodes and values.
  sdk::Node Of(sdk::Node original) const { return nodes_.at(original); }
  sdk::Value Of(sdk::Value original) const;

 private:
  sdk::Body graph_;
  std::unordered_map<sdk::Node, sdk::Node> nodes_;
};

}  // namespace geartrain::quantize

#endif  // PLUGINS_QUANTIZE_SAMPLES_H_
