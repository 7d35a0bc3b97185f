// geartrain.h: what a configuration that rounds costs.
#include "api/c_api/boundary.h"
#include "api/c_api/json.h"
#include "api/verify/accuracy.h"
#include "core/base/status.h"
#include "geartrain/geartrain.h"

namespace geartrain {

extern "C" GT_EXPORT gt_status* gt_accuracy(const char* path, const gt_options* options,
                                            const gt_tensor* inputs, size_t input_count,
                                            char** json) {
  return ReportOnFile(path, options, json, [&](Options read) -> Text {
    GT_REQUIRE(inputs != nullptr || input_count == 0, "the inputs are null");
    read.training = false;
    GT_ASSIGN_OR_RETURN(const Accuracy accuracy,
                        MeasureAccuracy(path, read, {inputs, input_count}));
    Json results = Json::array();
    for (const Accuracy::Result& result : accuracy.results) {
      Json entry = TensorJson(absl::StrCat("output_", results.size()), result.type);
      if (!result.label.empty()) entry["label"] = result.label;
      entry["error"] = result.error;
      results.push_back(entry);
    }
    Json layers = Json::array();
    for (const Accuracy::Layer& layer : accuracy.layers)
      layers.push_back(WithSource({{"share", layer.share}}, layer.source));
    return Dump({{"passes", accuracy.passes}, {"results", results}, {"layers", layers}});
  });
}

}  // namespace geartrain
