// Puts quantized layers into the graph.
#ifndef PLUGINS_QUANTIZE_REWRITE_H_
#define PLUGINS_QUANTIZE_REWRITE_H_

#include <cstdint>

#include "absl/status/status.h"
#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/context.h"
#include "plugins/quantize/layer.h"
#include "plugins/quantize/rounding.h"

namespace geartrain::quantize {

// A layer's weights as nodes of one graph.
class StoredLayer {
 public:
  StoredLayer(sdk::Builder& builder, const Layer& layer, const Rounded& rounded);

  // What a reader gives for `input`, which is its indices if it is a lookup.
  sdk::Value Apply(sdk::Builder& builder, sdk::Node reader, sdk::Value input, int64_t x_bits) const;
  // Adds to that what it lacks on average, if that is known.
  sdk::Value Correct(sdk::Builder& builder, sdk::Node reader, sdk::Value result) const;

 private:
  int64_t bits_;
  sdk::Value codes_;
  sdk::Value scales_;
  sdk::Value shortfall_;
};

absl::Status UseRounded(sdk::Graph graph, sdk::Context context, const Layer& layer,
                        const Rounded& rounded);

}  // namespace geartrain::quantize

#endif  // PLUGINS_QUANTIZE_REWRITE_H_
