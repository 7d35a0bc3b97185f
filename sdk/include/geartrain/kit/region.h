// Gives a fusion and a lone node one form: views of operands, then at most one anchor (an op that
// is neither a view nor elementwise), then elementwise ops. An operand of the anchor may
// also have elementwise ops ahead of it, its prologue.
#ifndef GEARTRAIN_KIT_REGION_H_
#define GEARTRAIN_KIT_REGION_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "geartrain/kit/strided_view.h"
#include "geartrain/sdk/graph.h"

namespace geartrain {

// A view of one of the step's operands.
struct Access {
  size_t operand = 0;
  gt_dtype dtype = GT_F32;
  StridedView view;
  // Of the whole operand.
  int64_t operand_elements = 0;
  // A constant that the step reads in no other way, so it may be packed.
  bool packable = false;
  // Set for a float32 constant of one element.
  std::optional<float> scalar;

  const float* Floats(const void* const* operands) const {
    return static_cast<const float*>(operands[operand]) + view.offset;
  }
};

// Whether it converts float16 or bfloat16 to float32.
bool Widens(sdk::Node node);

class Region {
 public:
  // Empty for several anchors, and where any tensor has no elements or a symbolic size.
  static std::optional<Region> Of(sdk::Node node);

  // The fusion or the lone node.
  sdk::Node outer() const { return outer_; }
  // In order, without the body's inputs and outputs.
  const std::vector<sdk::Node>& nodes() const { return nodes_; }
  size_t operand_count() const { return outer_.operand_count(); }
  // Null if there is none.
  sdk::Node anchor() const { return anchor_; }
  const std::vector<sdk::Value>& results() const { return results_; }
  // The last, and for most steps the only one.
  sdk::Value result() const { return results_.back(); }

  // From here on, an operand that is widened from a half type counts as a view, and its Access has
  // the half type. It is for kernels that multiply half types and sum in float32.
  void ReadThroughWidenings();

  // Empty where that operand of `user` is computed in the region, or its views need a copy.
  std::optional<Access> Operand(sdk::Node user, size_t index) const;
  // The result, where the region is nothing but views.
  std::optional<Access> ResultAsView() const;
  // Every operand of the anchor, where each is a view.
  std::optional<std::vector<Access>> AnchorOperands() const;
  // The same, where each is also contiguous and nothing follows the anchor.
  std::optional<std::vector<Access>> PlainAnchorOperands() const;

 private:
  Access OuterOperand(size_t index) const;

  sdk::Node outer_;
  std::vector<sdk::Node> inputs_;
  std::vector<sdk::Node> nodes_;
  sdk::Node anchor_;
  std::vector<sdk::Value> results_;
  bool through_widenings_ = false;
};

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_REGION_H_
