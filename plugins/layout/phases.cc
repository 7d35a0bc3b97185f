#include "plugins/layout/phases.h"

#include <algorithm>
#include <cstdint>

namespace geartrain {
namespace {

using sdk::Ints;
using sdk::Value;

constexpr int64_t kMostPhases = 16;

// Only the batch may be symbolic, and the image has elements.
bool HasFixedImage(sdk::Node conv) {
  const auto is_positive = [](sdk::Dim size) { return size.fixed() && size.raw() > 0; };
  const sdk::Shape image = conv.operand(0).shape();
  return image[0] != 0 && std::all_of(image.begin() + 1, image.end(), is_positive) &&
         conv.operand(1).fixed() && std::ranges::all_of(conv.GetDims("low"), &sdk::Dim::fixed) &&
         std::ranges::all_of(conv.GetDims("high"), &sdk::Dim::fixed);
}

// The results at `phase`, in steps of the input dilation along each axis. Null if they are all
// zero.
Value ConvolvePhase(sdk::Builder& builder, sdk::Node conv, const Ints& phase) {
  const Ints spacing = conv.GetInts("input_dilations");
  Ints low = conv.GetInts("low");
  Ints high(low.size());
  Ints taps = conv.operand(1).sizes();
  Ints first_taps(taps.size(), 0);
  Ints steps(taps.size(), 1);
  for (size_t i = 0; i < spacing.size(); ++i) {
    const size_t axis = i + 2;
    const int64_t step = steps[axis] = spacing[i];
    first_taps[axis] = ((low[i] - phase[axis]) % step + step) % step;
    taps[axis] = (taps[axis] - first_taps[axis] + step - 1) / step;
    const int64_t count = (conv.result().sizes()[axis] - phase[axis] + step - 1) / step;
    if (taps[axis] == 0 || count == 0) return {};
    low[i] = (low[i] - phase[axis] - first_taps[axis]) / step;
    high[i] = count + taps[axis] - 1 - conv.operand(0).sizes()[axis] - low[i];
  }
  const Value filter = builder.Op("slice", {conv.operand(1)},
                                  {{"starts", first_taps}, {"shape", taps}, {"steps", steps}});
  return sdk::Builder::First(
      builder.Clone(conv, {conv.operand(0), filter},
                    {{"input_dilations", Ints(spacing.size(), 1)}, {"low", low}, {"high", high}}));
}

}  // namespace

Value SplitIntoPhases(sdk::Builder& builder, sdk::Node conv) {
  const auto all_ones = [&](const char* name) {
    return std::ranges::all_of(conv.GetInts(name), [](int64_t number) { return number == 1; });
  };
  // A constant filter stays whole for the back end to pack, unless it is a small depthwise one.
  const bool is_depthwise = conv.GetInt("groups") > 1 && conv.operand(1).dim(1) == 1;
  if (conv.GetFlag("channels_last") || (conv.operand(1).node().Is("constant") && !is_depthwise) ||
      !HasFixedImage(conv) || all_ones("input_dilations") || !all_ones("strides") ||
      !all_ones("dilations")) {
    return {};
  }
  Ints steps = {1, 1};
  int64_t phases = 1;
  for (const int64_t step : conv.GetInts("input_dilations")) {
    phases *= steps.emplace_back(step);
    if (phases > kMostPhases) return {};
  }
  const Value whole = conv.result();
  Value result = builder.Broadcast(builder.Scalar(whole.dtype(), 0), whole.shape());
  for (int64_t number = 0; number < phases; ++number) {
    Ints phase;
    for (int64_t digits = number; const int64_t step : steps) {
      phase.push_back(digits % step);
      digits /= step;
    }
    if (const Value part = ConvolvePhase(builder, conv, phase))
      result = builder.Op("update_slice", {result, part}, {{"starts", phase}, {"steps", steps}});
  }
  return result;
}

}  // namespace geartrain
