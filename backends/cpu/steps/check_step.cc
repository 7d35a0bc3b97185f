// The checks that a call makes of its data.
#include <memory>

#include "backends/cpu/steps/steps.h"
#include "geartrain/kit/checks.h"

namespace geartrain::cpu {
namespace {

class CheckStep : public Step {
 public:
  explicit CheckStep(sdk::Node node) : check_(node) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* /*workspace*/) const override {
    return check_.Run(operands, results[0]);
  }
  const char* kernel() const override { return "check"; }

 private:
  RunTimeCheck check_;
};

}  // namespace

std::unique_ptr<Step> PlanCheck(const Region& region, const Device& /*device*/) {
  return region.outer() == region.anchor() ? std::make_unique<CheckStep>(region.anchor()) : nullptr;
}

}  // namespace geartrain::cpu
