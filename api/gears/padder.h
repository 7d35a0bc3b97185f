// Pads a call's inputs for each piece of its route, and trims and joins the results.
#ifndef API_GEARS_PADDER_H_
#define API_GEARS_PADDER_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "api/gears/router.h"
#include "core/runtime/box.h"
#include "core/runtime/executor.h"

namespace geartrain {

// The memory of one call at a time. Like an executor's, it grows until it is trimmed.
class Padder {
 public:
  // `plans` has one for each piece. On failure no output, input or state has changed.
  absl::Status Run(const Route& route, const BatchAxis* batch, absl::Span<const Plan* const> plans,
                   Executor& executor, absl::Span<const gt_tensor> inputs,
                   absl::Span<const Block> states, gt_tensor* outputs);

  // The plan's inputs for the route's first rows. They are valid until the next call.
  absl::StatusOr<absl::Span<const gt_tensor>> FirstInputs(const Route& route,
                                                          const BatchAxis* batch, const Plan& plan,
                                                          absl::Span<const gt_tensor> inputs);

  size_t bytes() const { return padded_.size() + changed_.size(); }
  void Trim() {
    padded_.Trim();
    changed_.Trim();
  }

 private:
  absl::Status Begin(const Plan& plan, const BatchAxis* batch, absl::Span<const gt_tensor> inputs);
  absl::Status Stage(const Piece& piece, const Plan& plan);
  void PadInput(const Piece& piece, size_t index, const Box& rows, const gt_tensor& padded) const;
  void Collect(const Piece& piece, const Plan& plan);
  // Where the current piece's part of an input lies in a tensor of its whole shape.
  Box InputPart(const Piece& piece, size_t index, const gt_tensor& whole) const;

  // The call in progress.
  const BatchAxis* batch_ = nullptr;
  absl::Span<const gt_tensor> inputs_;
  int64_t next_row_ = 0;

  Scratch padded_;
  Scratch changed_;  // The new values of changed inputs, until every piece has succeeded.
  std::vector<Box> parts_;
  std::vector<gt_tensor> plan_inputs_;
  std::vector<gt_tensor> plan_outputs_;
  std::vector<gt_tensor> new_values_;
  std::vector<gt_tensor> results_;
  std::vector<int64_t> result_rows_;  // How far each result is filled along its batch axis.
};

}  // namespace geartrain

#endif  // API_GEARS_PADDER_H_
