// Under tensor parallelism the whole model is calibrated, but each rank rounds its own pieces in a
// later stage. A note carries each layer's format and activity there.
#ifndef PLUGINS_QUANTIZE_HANDOVER_H_
#define PLUGINS_QUANTIZE_HANDOVER_H_

#include <vector>

#include "geartrain/sdk/context.h"
#include "plugins/quantize/layer.h"

namespace geartrain::quantize {

void HandOver(sdk::Context context, const std::vector<Layer>& layers);
// A piece that has only some of the channels gets no activity, since it cannot tell which.
void TakeOver(sdk::Context context, std::vector<Layer>& pieces);

}  // namespace geartrain::quantize

#endif  // PLUGINS_QUANTIZE_HANDOVER_H_
