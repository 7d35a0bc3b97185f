// Pooling, as a reduction over a view of the windows. CANN's own max pool takes no NaN or -inf.
#include <cmath>
#include <numeric>

#include "backends/npu/steps/steps.h"

namespace geartrain::npu {
namespace {

using sdk::Ints;

class Windows {
 public:
  Windows(sdk::Node node, Ints counts)
      : counts_(std::move(counts)),
        window_(node.GetInts("window")),
        strides_(node.GetInts("strides")),
        dilations_(node.GetInts("dilations")),
        spread_{node.operand(0).sizes(), node.GetInts("low"), Ints(counts_.size(), 1)} {
    const Ints high = node.GetInts("high");
    for (size_t axis = 0; axis < high.size(); ++axis)
      spread_.sizes[axis] += spread_.low[axis] + high[axis];
  }

  const Spread& spread() const { return spread_; }
  int64_t taps() const { return SizeOf(window_, 0, std::ssize(window_)); }

  // [counts..., the window's axes that are longer than 1...] of a padded tensor.
  Access Of(const Access& padded) const {
    StridedView view = padded.view.Sliced(Ints(counts_.size(), 0), counts_, strides_);
    for (size_t axis = 0; axis < window_.size(); ++axis) {
      if (window_[axis] == 1) continue;
      view.sizes.push_back(window_[axis]);
      view.strides.push_back(padded.view.strides[axis] * dilations_[axis]);
    }
    return WithView(padded, view);
  }

 private:
  Ints counts_, window_, strides_, dilations_;
  Spread spread_;
};

}  // namespace

absl::Status PlanWindowReduce(sdk::Node node, const std::vector<Access>& operands,
                              Program& program) {
  const Access& x = operands[0];
  const bool sums = node.GetString("kind") == "sum";
  if (!sums && !sdk::IsFloat(x.dtype)) return Declined();
  const Windows windows(node, node.result().sizes());
  const Access all = windows.Of(Padded(program, x, windows.spread(), sums ? 0 : -INFINITY));
  Ints axes(all.view.rank() - x.view.rank());
  std::iota(axes.begin(), axes.end(), x.view.rank());
  if (axes.empty()) {
    program.Add("InplaceCopy", program.Result(), all);
  } else if (sums) {
    program.Add("ReduceSum", all, axes, false, Type{x.dtype}, program.Result());
  } else {
    program.Add("Amax", all, axes, false, program.Result());
  }
  program.Describe("npu_windows");
  return absl::OkStatus();
}

absl::Status PlanWindowScatter(sdk::Node node, const std::vector<Access>& operands,
                               Program& program) {
  // Each tap takes an operator.
  constexpr int64_t kMaxTaps = 64;
  const Access& x = operands[0];
  const Access& shares = operands[1];
  const Windows windows(node, shares.view.sizes);
  const int64_t taps = windows.taps();
  if (taps > kMaxTaps || !IsIn(x.dtype, Only(GT_F32) | Only(GT_F64))) return Declined();
  const Ints rows = {shares.view.element_count(), taps};
  const auto in_rows = [&](const Access& whole, double fill) {
    return Reshaped(program, windows.Of(Padded(program, whole, windows.spread(), fill)), rows);
  };
  const auto ranks = [&](int64_t first, int64_t step) {
    const Access sequence = program.Scratch(x.dtype, {taps});
    program.Add("Arange", Scalar<int64_t>{first}, Scalar<int64_t>{first + taps * step},
                Scalar<int64_t>{step}, sequence);
    return sequence;
  };

  // A later NaN outranks an earlier one, which outranks an earlier maximum, and that a later one.
  const Access zero = Constant(program, x.dtype, 0);
  const Access values = in_rows(x, -INFINITY);
  Access rank = Select(program, Binary(program, "EqTensor", values, Highest(program, values, 1)),
                       ranks(taps, -1), zero);
  rank = Select(program, Binary(program, "NeTensor", values, values), ranks(taps + 1, 1), rank);
  const Access one = Constant(program, x.dtype, 1);
  rank =
      Binary(program, "Mul", rank, in_rows(WithView(one, one.view.BroadcastTo(x.view.sizes)), 0));
  const Access wins = Binary(program, "EqTensor", rank, Highest(program, rank, 1));
  const Access won = Select(program, wins, Reshaped(program, shares, {rows[0], 1}), zero);

  const Access sums = program.Scratch(x.dtype, windows.spread().sizes);
  Fill(program, sums, 0);
  const StridedView all = windows.Of(sums).view;
  const std::vector<int64_t> offsets = all.Axes(x.view.rank(), all.rank()).Positions();
  for (int64_t tap = 0; tap < taps; ++tap) {
    Access target = WithView(sums, all.Axes(0, x.view.rank()));
    target.view.offset = offsets[tap];
    program.Add("Add", target, Reshaped(program, Sliced(won, 1, tap, 1), shares.view.sizes), kOne,
                target);
  }
  program.Add("InplaceCopy", program.Result(),
              WithView(sums, sums.view.Sliced(windows.spread().low, x.view.sizes,
                                              windows.spread().dilations)));
  program.Describe("npu_window_scatter");
  return absl::OkStatus();
}

}  // namespace geartrain::npu
