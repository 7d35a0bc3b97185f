// The steps of the CPU back end. Each planner gives null for a region that it does not take.
#ifndef BACKENDS_CPU_STEPS_STEPS_H_
#define BACKENDS_CPU_STEPS_STEPS_H_

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "backends/cpu/device.h"
#include "geartrain/kit/region.h"
#include "geartrain/sdk/context.h"
#include "geartrain/sdk/step.h"

namespace geartrain::cpu {

// Planning is cheap, because passes ask about many nodes that never run. Only a step that will run
// is prepared.
class Step : public sdk::Step {
 public:
  // Packs weights and builds tables.
  virtual absl::Status Prepare(sdk::Context /*context*/) { return absl::OkStatus(); }
};

using Planner = std::unique_ptr<Step>(const Region& region, const Device& device);

Planner PlanElementwise;
Planner PlanConcat;
Planner PlanPad;
Planner PlanUpdateSlice;
Planner PlanGather;
Planner PlanScatter;
Planner PlanMatmul;
Planner PlanQuantized;
Planner PlanConv;
Planner PlanDepthwiseConv;
Planner PlanDepthwiseGradient;
Planner PlanWinogradConv;
Planner PlanTransposedConv;
Planner PlanFewColumnsConv;
Planner PlanFewColumnsMatmul;
Planner PlanFilterGradient;
Planner PlanFewQueries;
Planner PlanAttention;
Planner PlanBfloat16Attention;
Planner PlanAttentionGradient;
Planner PlanRowwise;
Planner PlanSoftmaxColumns;
Planner PlanSum;
Planner PlanReduce;
Planner PlanWindows;
Planner PlanScan;
Planner PlanSort;
Planner PlanBlend;
Planner PlanWideMatmul;
Planner PlanWideConv;
Planner PlanFactorization;
Planner PlanFourier;
Planner PlanGrouped;
Planner PlanGroupedByPanels;
Planner PlanCheck;

// As [the result's batch..., m, k] and [the same..., k, n].
std::pair<StridedView, StridedView> BatchedFactors(sdk::Node matmul, const StridedView& a,
                                                   const StridedView& b);

// The weights of an attention that is written out. A mask such as -100 would leave denormal numbers
// in them, which slow the product down fifty times.
bool OnlyFeedsMatmuls(sdk::Value weights);

struct ConvShape;
bool SuitsDepthwise(const ConvShape& shape, const Device& device);
std::unique_ptr<Step> PlanDirectConv(const ConvShape& shape, const Region& region,
                                     const Device& device);

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_STEPS_H_
