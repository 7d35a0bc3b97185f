// Pooling and its gradient. A thread goes through one window.
#include <string>

#include "absl/strings/str_cat.h"
#include "backends/cuda/steps/steps.h"

namespace geartrain::cuda {
namespace {

class Windows {
 public:
  Windows(sdk::Node node, sdk::Ints counts)
      : sizes_(node.operand(0).sizes()),
        counts_(std::move(counts)),
        window_(node.GetInts("window")),
        strides_(node.GetInts("strides")),
        dilations_(node.GetInts("dilations")),
        low_(node.GetInts("low")),
        moved_(std::ssize(sizes_)) {
    while (moved_ > 0 && window_[moved_ - 1] == 1 && strides_[moved_ - 1] == 1 &&
           counts_[moved_ - 1] == sizes_[moved_ - 1])
      --moved_;
  }

  // How many consecutive elements go through the same windows.
  int64_t run() const { return SizeOf(sizes_, moved_, std::ssize(sizes_)); }

  // Runs the statements with `at` on each element of window i.
  void ForEachElement(KernelWriter& writer, std::string_view statements) const {
    std::string at = "Index(0)";
    for (int64_t axis = 0; axis < moved_; ++axis) {
      OpenTaps(writer, axis);
      writer.Line("  const Index p$0 = $1 * $2 + w$0 * $3 - $4;", axis,
                  CoordinateText(counts_, axis, "i"), strides_[axis], dilations_[axis], low_[axis]);
      writer.Line("  if (p$0 < 0 || p$0 >= $1) continue;", axis, sizes_[axis]);
      at = absl::Substitute("($0 * $1 + p$2)", at, sizes_[axis], axis);
    }
    Close(writer, at, statements);
  }

  // Runs them with `at` on each window that holds element i.
  void ForEachWindow(KernelWriter& writer, std::string_view statements) const {
    std::string at = "Index(0)";
    for (int64_t axis = 0; axis < moved_; ++axis) {
      OpenTaps(writer, axis);
      writer.Line("  const Index p$0 = $1 + $2 - w$0 * $3;", axis,
                  CoordinateText(sizes_, axis, "i"), low_[axis], dilations_[axis]);
      writer.Line("  if (p$0 < 0 || p$0 % $1 != 0 || p$0 / $1 >= $2) continue;", axis,
                  strides_[axis], counts_[axis]);
      at = absl::Substitute("($0 * $1 + p$2 / $3)", at, counts_[axis], axis, strides_[axis]);
    }
    Close(writer, at, statements);
  }

 private:
  void OpenTaps(KernelWriter& writer, int64_t axis) const {
    writer.Reach(counts_[axis] * strides_[axis] + window_[axis] * dilations_[axis] + low_[axis]);
    writer.Line("  for (Index w$0 = 0; w$0 < $1; ++w$0) {", axis, window_[axis]);
  }

  void Close(KernelWriter& writer, std::string_view at, std::string_view statements) const {
    writer.Line("  const Index at = $0 * $1 + i % $1;\n  $2\n  $3", at, run(), statements,
                std::string(moved_, '}'));
  }

  sdk::Ints sizes_, counts_, window_, strides_, dilations_, low_;
  int64_t moved_;
};

}  // namespace

absl::Status PlanWindowReduce(const Region& region, Program& program) {
  GT_ASSIGN_OR_RETURN(const std::vector<Access> operands, OperandsOf(region));
  GT_ASSIGN_OR_RETURN(const Epilogue epilogue, program.EpilogueOf(region));
  const sdk::Node node = region.anchor();
  const Windows windows(node, node.result().sizes());
  const int64_t width = WidthFor(operands[0].dtype, windows.run());
  KernelWriter writer;
  writer.Reader("Source", operands[0], width);
  WriteCombiner(writer, node.GetString("kind"), operands[0].dtype);
  writer.Line(
      "DEVICE auto Anchor(const Arguments& a, Index i) {\n  auto totals = Splat<$0>(Identity());",
      width);
  windows.ForEachElement(writer, absl::Substitute(R"(const auto x = Source(a, at);
  UNROLLED for (int k = 0; k < $0; ++k) totals.at[k] = Combine(totals.at[k], x.at[k]);)",
                                                  width));
  writer.Line("  return totals;\n}");
  program.Add(AsLoop(writer, epilogue, width));
  program.Describe("cuda_windows");
  return absl::OkStatus();
}

// Finds each window's winner, and then has each element collect the shares that it won.
absl::Status PlanWindowScatter(const Region& region, Program& program) {
  GT_ASSIGN_OR_RETURN(const std::vector<Access> operands, OperandsOf(region));
  GT_ASSIGN_OR_RETURN(const Epilogue epilogue, program.EpilogueOf(region));
  const Access& shares = operands[1];
  const Windows windows(region.anchor(), shares.view.sizes);
  const Access winners = program.Scratch(GT_I64, shares.view.sizes);

  KernelWriter finder;
  finder.Reader("Source", operands[0], 1);
  finder.Line(
      "DEVICE auto Anchor(const Arguments& a, Index i) {\n  i64 winner = -1;\n  $0 best = 0;",
      LaneType(shares.dtype));
  windows.ForEachElement(finder, R"(const auto x = Source(a, at).at[0];
  if (winner < 0 || x > best || x != x) winner = at, best = x;)");
  finder.Line("  return Splat<1>(winner);\n}");
  program.Add(AsLoop(finder, Epilogue::Into(winners), 1));

  KernelWriter collector;
  collector.Reader("Winner", winners, 1);
  collector.Reader("Share", shares, 1);
  collector.Line("DEVICE auto Anchor(const Arguments& a, Index i) {\n  $0 total = 0;",
                 LaneType(shares.dtype));
  windows.ForEachWindow(collector, "if (Winner(a, at).at[0] == i) total += Share(a, at).at[0];");
  collector.Line("  return Splat<1>(total);\n}");
  program.Add(AsLoop(collector, epilogue, 1));
  program.Describe("cuda_window_scatter");
  return absl::OkStatus();
}

}  // namespace geartrain::cuda
