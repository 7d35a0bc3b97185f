#include "api/verify/accuracy.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "api/compile/signature.h"
#include "api/compile/trial.h"
#include "api/verify/array.h"
#include "core/base/status.h"
#include "geartrain/kit/culprits.h"
#include "geartrain/kit/switches.h"
#include "geartrain/sdk/records.h"

namespace geartrain {
namespace {

constexpr size_t kMostRangesSearched = 4;
constexpr size_t kMostLayersNamed = 10;
constexpr double kLeastShareNamed = 0.01;

absl::StatusOr<Arrays> ResultsOf(Trial& trial, absl::Span<const gt_tensor> inputs) {
  GT_ASSIGN_OR_RETURN(const std::vector<Block> blocks, trial.Call(inputs));
  Arrays results;
  for (size_t i = 0; i < blocks.size(); ++i) results.push_back({trial.outputs()[i], blocks[i]});
  return results;
}

class Meter {
 public:
  Meter(const Compiler& compiler, const Graph& imported, absl::Span<const gt_tensor> inputs)
      : compiler_(compiler), runner_(compiler), imported_(imported), inputs_(inputs) {}

  absl::StatusOr<Accuracy> Run() {
    GT_ASSIGN_OR_RETURN(const Pipeline whole, compiler_.ChoosePasses());
    const Pipeline exact = WithoutRounding(compiler_.catalog(), whole);
    GT_ASSIGN_OR_RETURN(const Arrays want, CallWith(exact, nullptr));

    Accuracy accuracy = {.sources = imported_.sources()};
    GT_ASSIGN_OR_RETURN(const Arrays got, CallWith(whole, [&](const PassRun& run) {
                          if (run.changed && RoundsOnPurpose(compiler_.catalog(), run.pass))
                            accuracy.passes.push_back(run.pass.name);
                          return absl::OkStatus();
                        }));
    for (size_t i = 0; i < want.size(); ++i)
      accuracy.results.push_back({.type = want[i].type, .error = Distance(got[i], want[i])});
    if (accuracy.passes.empty()) return accuracy;
    GT_ASSIGN_OR_RETURN(accuracy.layers, WorstLayers(whole.once, exact));
    return accuracy;
  }

 private:
  absl::StatusOr<Arrays> CallWith(const Pipeline& pipeline, const PassObserver& observer) const {
    const GraphRef graph = imported_.Clone();
    GT_RETURN_IF_ERROR(RunPasses(pipeline.once, *graph, compiler_.target(), {}, observer));
    GT_ASSIGN_OR_RETURN(Trial trial, Trial::Compile(compiler_, pipeline, *graph, inputs_));
    return ResultsOf(trial, inputs_);
  }

  // Turns on the rounding of some layers at a time; see kit/switches.h.
  absl::StatusOr<std::vector<Accuracy::Layer>> WorstLayers(const std::vector<Pass>& once,
                                                           const Pipeline& exact) const {
    const GraphRef graph = imported_.Clone();
    graph->metadata()[kSwitchesKey] = "|";
    GT_RETURN_IF_ERROR(RunPasses(once, *graph, compiler_.target(), {}));
    std::vector<gt_tensor> inputs;
    std::vector<std::pair<size_t, const Source*>> switches;
    uint8_t off = 0;
    uint8_t on = 1;
    for (const Node& node : *graph) {
      if (node.role() != OpRole::kInput) continue;
      const size_t given = inputs.size() - switches.size();
      if (node.String("name").starts_with(kSwitchPrefix)) {
        switches.emplace_back(inputs.size(), node.source);
        inputs.push_back({.data = &off, .dtype = GT_BOOL});
      } else {
        inputs.push_back(inputs_.at(given));
      }
    }
    // This counts inputs by their places, and the given ones have passed it already.
    graph->metadata().erase(sdk::record::InputStrides::kKey);
    GT_ASSIGN_OR_RETURN(Trial trial, Trial::Compile(compiler_, exact, *graph, inputs));
    GT_ASSIGN_OR_RETURN(const Arrays want, ResultsOf(trial, inputs));

    const auto measure =
        [&](const std::vector<LayerRange>& ranges) -> absl::StatusOr<std::vector<double>> {
      std::vector<double> errors;
      for (const LayerRange range : ranges) {
        std::vector<gt_tensor> switched = inputs;
        for (size_t i = range.first; i < range.end; ++i) switched[switches[i].first].data = &on;
        GT_ASSIGN_OR_RETURN(const Arrays got, ResultsOf(trial, switched));
        errors.push_back(SquaredError(got, want));
      }
      return errors;
    };
    GT_ASSIGN_OR_RETURN(
        const Culprits culprits,
        FindCulprits(switches.size(), {.most_ranges = kMostRangesSearched}, measure));
    std::vector<Accuracy::Layer> layers;
    for (const auto& [index, share] : culprits.shares) {
      if (share >= kLeastShareNamed && layers.size() < kMostLayersNamed)
        layers.push_back({switches[index].second, share});
    }
    return layers;
  }

  // Integers change by leaps, so they count only where there is no float to go by.
  static double SquaredError(const Arrays& got, const Arrays& want) {
    const auto is_float = [](const Array& array) { return IsFloat(array.type.dtype); };
    const bool has_floats = std::ranges::any_of(want, is_float);
    double sum = 0;
    for (size_t i = 0; i < want.size(); ++i) {
      // A result that is lost altogether must not hide which layer lost it.
      const double distance = std::min(Distance(got[i], want[i]), 1e6);
      if (is_float(want[i]) == has_floats) sum += has_floats ? distance * distance : distance;
    }
    return sum;
  }

  const Compiler& compiler_;
  TrialRunner runner_;
  const Graph& imported_;
  absl::Span<const gt_tensor> inputs_;
};

}  // namespace

bool RoundsOnPurpose(const Catalog& catalog, const Pass& pass) {
  const absl::StatusOr<const Plugin*> plugin = catalog.Find(PluginKind::kPass, pass.name);
  if (!plugin.ok()) return false;
  const std::string& key = (*plugin)->manifest.needs_key;
  return key == "quantize" || key == "compute_dtype";
}

Pipeline WithoutRounding(const Catalog& catalog, Pipeline pipeline) {
  for (std::vector<Pass>* passes : {&pipeline.once, &pipeline.specialize, &pipeline.per_plan})
    std::erase_if(*passes, [&](const Pass& pass) { return RoundsOnPurpose(catalog, pass); });
  return pipeline;
}

absl::StatusOr<Accuracy> MeasureAccuracy(const std::string& path, const Options& options,
                                         absl::Span<const gt_tensor> inputs) {
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Compiler> compiler, Compiler::Create(options));
  GT_REQUIRE(compiler->config().tp_size() == 1,
             "measuring the error takes one rank; leave out tp_size");
  GT_RETURN_IF_ERROR(compiler->OpenDevice());
  GT_ASSIGN_OR_RETURN(const Program program, compiler->Import(path));
  GT_RETURN_IF_ERROR(Annotate(RefusalError(program.refusals), path));
  GT_ASSIGN_OR_RETURN(const Signature signature, Signature::Of(*program.graph));
  GT_RETURN_IF_ERROR(signature.CheckTypes(inputs));
  GT_ASSIGN_OR_RETURN(Accuracy accuracy, Meter(*compiler, *program.graph, inputs).Run());
  for (size_t i = 0; i < accuracy.results.size(); ++i)
    accuracy.results[i].label = signature.result_labels().Of(i);
  return accuracy;
}

}  // namespace geartrain
