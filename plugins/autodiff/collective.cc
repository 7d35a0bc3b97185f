// Gradients that travel between ranks. Each member's result has a gradient of its own.
#include "plugins/autodiff/rules.h"

namespace geartrain::autodiff {
namespace {

Attrs GroupOf(const Step& step) {
  return {{"ranks", step.node().GetInt("ranks")}, {"stride", step.node().GetInt("stride")}};
}

void FanOut(const Step& step) {
  step.Give(0, [&] { return step.gradient().Widen().Op("all_reduce", GroupOf(step)); });
}

void AllGather(const Step& step) {
  step.Give(0, [&] { return step.gradient().Widen().Op("reduce_scatter", GroupOf(step)); });
}

void ReduceScatter(const Step& step) {
  step.Give(0, [&] { return step.gradient().Op("all_gather", GroupOf(step)); });
}

void AllToAll(const Step& step) {
  step.Give(0, [&] {
    return step.emitter().Clone(
        step.node(), {step.gradient(), step.x(1)},
        {{"rows", step.x().dim(0)}, {"back", !step.node().GetFlag("back")}});
  });
}

void HandOver(const Step& step) {
  const Attrs back = {{"from", step.node().GetInt("to")}, {"to", step.node().GetInt("from")}};
  step.Give(0, [&] { return step.gradient().Op("hand_over", back); });
}

}  // namespace

Rules CollectiveRules() {
  return {{"fan_out", FanOut},
          {"all_gather", AllGather},
          {"reduce_scatter", ReduceScatter},
          {"all_to_all", AllToAll},
          {"hand_over", HandOver}};
}

}  // namespace geartrain::autodiff
