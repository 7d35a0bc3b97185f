// Padding and splitting by shapes alone, for callers that run something else in between.
#ifndef API_GEARS_PLAIN_H_
#define API_GEARS_PLAIN_H_

#include <cstdint>
#include <deque>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "api/config/gear_rule.h"
#include "api/gears/axes.h"
#include "core/base/memory.h"
#include "core/runtime/box.h"

namespace geartrain {

struct GroupLayout {
  int64_t first_row = 0;
  int64_t rows = 0;
  int64_t padded_rows = 0;
  std::vector<Shape> real;
  std::vector<Shape> padded;
};

// What transform does to inputs of certain shapes.
struct PlainLayout {
  static absl::StatusOr<PlainLayout> Of(const std::vector<GearRule>& rules,
                                        const std::vector<Shape>& shapes);

  int batch_axis = kNoAxis;  // None if no input has rows.
  std::vector<bool> has_rows;
  std::vector<double> fills;
  // Of the first input that the SEQLEN rule chose; -1 if there is none.
  int64_t length = -1;
  int64_t padded_length = -1;
  std::vector<GroupLayout> groups;
};

// The record of one transform. Nothing else is kept, so any number may be in progress.
class Groups {
 public:
  // The inputs' memory must last until Recover.
  absl::Status Transform(const std::vector<GearRule>& rules, absl::Span<const gt_tensor> inputs);
  // Takes note of the groups' contents, so that later changes to them can be told.
  void Seal();

  const PlainLayout& layout() const { return layout_; }
  absl::Span<const gt_tensor> inputs(size_t group) const { return tensors_[group]; }

  // `results` has those of each group in turn. `axes` has one entry per result, or none.
  absl::Status Recover(absl::Span<const gt_tensor> results, absl::Span<const gt_result_axes> axes,
                       gt_tensor* outputs) const;

 private:
  struct PaddedCopy {
    Box original;
    Box real;
    Block block;
    bool read_only;
    size_t digest = 0;
  };

  absl::StatusOr<gt_tensor> Pad(const gt_tensor& input, const GroupLayout& group, size_t index);

  PlainLayout layout_;
  std::vector<std::vector<gt_tensor>> tensors_;
  std::deque<Box> views_;
  std::vector<PaddedCopy> copies_;
};

}  // namespace geartrain

#endif  // API_GEARS_PLAIN_H_
