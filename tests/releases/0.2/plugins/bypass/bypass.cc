// A rewrite by source partition: each call of a chosen layer gives its input, unchanged.
#include <fnmatch.h>

#include <algorithm>
#include <string>
#include <vector>

#include "geartrain/sdk/partitions.h"
#include "geartrain/sdk/plugin.h"

namespace {

namespace sdk = geartrain::sdk;

sdk::Status Remove(sdk::Graph graph, const sdk::Partition& call) {
  const bool has_one_input =
      call.input_nodes.size() == 1 && call.input_nodes[0].result_count() == 1;
  const sdk::Value input = has_one_input ? call.input_nodes[0].result() : sdk::Value();
  if (!input || call.output_nodes.size() != 1 ||
      call.output_nodes[0].result().shape() != input.shape()) {
    return {GT_INVALID_ARGUMENT, "the layer of " + call.nodes[0].Describe() +
                                     " needs one input and one result of the same shape"};
  }
  return sdk::ReplacePartition(graph, call,
                               [&](sdk::Builder& builder, const std::vector<sdk::Value>& outputs) {
                                 return std::vector{builder.Convert(input, outputs[0].dtype())};
                               });
}

class Bypass : public sdk::Pass {
 public:
  static constexpr char kName[] = "bypass";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    const auto source = config.Option<std::string>("source");
    const auto globs = config.Option<std::vector<std::string>>("modules");
    const auto selected = [&](sdk::Node node) {
      const std::string path(node.source().Get("module"));
      return std::any_of(globs.begin(), globs.end(), [&](const std::string& glob) {
        return fnmatch(glob.c_str(), path.c_str(), 0) == 0;
      });
    };
    sdk::PartitionOptions options;
    options.enclosing = true;  // Each call of a layer is a partition of its own.
    const std::vector<sdk::Partition> calls =
        sdk::SourcePartitions(graph, {source}, options, selected)[source];
    if (calls.empty())
      return {GT_INVALID_ARGUMENT, "modules matches no layer of the class " + source};
    // The last goes first, since a call's input may be the result of the one before.
    for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
      if (sdk::Status status = Remove(graph, *call); !status.ok()) return status;
    }
    return graph.EraseDeadNodes();
  }
};

GEARTRAIN_REGISTER_PASS(Bypass);

}  // namespace
