// Reductions, whose order depends on the shape alone.
#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/kernels/texts.h"
#include "backends/cuda/steps/steps.h"

namespace geartrain::cuda {
namespace {

constexpr int64_t kThreads = 256;

// How threads share out a reduction; see kernels/reduce.cu.
struct Layout {
  Layout(const sdk::Ints& sizes, const sdk::Ints& axes, gt_dtype dtype, bool may_split) {
    // Enough to fill the largest GPUs, so that no result depends on which one runs it.
    constexpr int64_t kWantedBlocks = 512;
    constexpr int64_t kTermsPerThread = 8;
    const StridedView whole = StridedView::Packed(sizes);
    for (int64_t axis = 0; axis < whole.rank(); ++axis) {
      const bool is_reduced = std::ranges::count(axes, axis) > 0;
      StridedView& part = is_reduced ? reduced : kept;
      part.sizes.push_back(sizes[axis]);
      part.strides.push_back(whole.strides[axis]);
      if (sizes[axis] > 1) along_rows = is_reduced;
    }
    const sdk::Ints inner = (along_rows ? reduced : kept).Collapsed().sizes;
    width = WidthFor(dtype, inner.empty() ? 1 : inner.back());
    const int64_t loads = reduced.element_count() / (along_rows ? width : 1);
    const int64_t groups = kept.element_count() / (along_rows ? 1 : width);
    const auto power_of_two = [](int64_t x) {
      return static_cast<int64_t>(std::bit_ceil<uint64_t>(x));
    };
    // Across rows, a warp's threads stay on neighbouring outputs where there are that many.
    const int64_t most =
        along_rows ? kThreads : kThreads / std::min<int64_t>(power_of_two(groups), 32);
    reducers = std::min(most, power_of_two(DivideUp(loads, along_rows ? 2 : kTermsPerThread)));
    blocks = DivideUp(groups, kThreads / reducers);
    if (may_split)
      splits = std::max<int64_t>(
          1, std::min(kWantedBlocks / blocks, loads / reducers / kTermsPerThread));
  }

  // Ends a kernel that has defined Total, Identity, Combine, Lift and Deliver.
  KernelText Finish(KernelWriter& writer, const Expression& terms) const {
    constexpr size_t kLargestTotal = 16;
    writer.Reach(kept.element_count() * reduced.element_count());
    writer.Constant("kOutputs", kept.element_count());
    writer.Constant("kTerms", reduced.element_count());
    writer.Constant("kWidth", width);
    writer.Constant("kReducers", reducers);
    writer.Constant("kSplits", splits);
    writer.Constant("kAlongRows", along_rows ? 1 : 0);
    writer.Line("DEVICE Index Place(Index output, Index term) { return $0 + $1; }",
                OffsetText(kept, "output"), OffsetText(reduced, "term"));
    WriteProduce(writer, terms, width);
    writer.Append(kReduceText);
    return writer.Finish({blocks * splits, kThreads, kThreads * kLargestTotal});
  }

  StridedView kept;
  StridedView reduced;
  bool along_rows = true;
  int64_t width;
  int64_t reducers;
  int64_t blocks;
  int64_t splits = 1;
};

struct Reduction {
  Expression terms;
  sdk::Ints sizes;
  sdk::Ints axes;
  std::string_view kind;
  int64_t divisor = 1;
};

gt_dtype LaneDtype(gt_dtype dtype) {
  return dtype == GT_F64 ? GT_F64 : sdk::IsFloat(dtype) ? GT_F32 : GT_I64;
}

void AddReduction(Program& program, const Reduction& reduction, const Epilogue& epilogue,
                  bool may_split = true) {
  const gt_dtype dtype = reduction.terms.operations.back().result_dtype;
  const Layout layout(reduction.sizes, reduction.axes, dtype, may_split);
  KernelWriter writer;
  WriteCombiner(writer, reduction.kind, dtype);
  writer.Line("DEVICE Total Lift(Total x, Index) { return x; }");
  constexpr std::string_view kDeliver =
      "DEVICE void Deliver(const Arguments& a, Index output, Index split, Total total) {\n"
      "  Finish(a, output * $0 + split, Splat<1>(total / $1));\n}";
  if (layout.splits == 1) {
    WriteFinish(writer, epilogue, 1);
    writer.Line(kDeliver, 1, reduction.divisor);
    return program.Add(layout.Finish(writer, reduction.terms));
  }
  const Access parts =
      program.Scratch(LaneDtype(dtype), {layout.kept.element_count(), layout.splits});
  WriteFinish(writer, Epilogue::Into(parts), 1);
  writer.Line(kDeliver, layout.splits, 1);
  program.Add(layout.Finish(writer, reduction.terms));
  AddReduction(
      program,
      {Expression::CopyOf(parts), parts.view.sizes, {1}, reduction.kind, reduction.divisor},
      epilogue, /*may_split=*/false);
}

}  // namespace

void AddContraction(Program& program, const Access& left, const Access& right, int64_t summed,
                    const Epilogue& epilogue) {
  const Operation product = {
      "mul", {{Term::kLeaf, 0}, {Term::kLeaf, 1}}, left.dtype, LaneDtype(left.dtype)};
  sdk::Ints axes(summed);
  std::iota(axes.begin(), axes.end(), left.view.rank() - summed);
  AddReduction(program, {{{left, right}, {product}}, left.view.sizes, axes, "sum"}, epilogue);
}

absl::Status PlanReduce(const Region& region, Program& program) {
  const sdk::Node node = region.anchor();
  Reduction reduction = {{}, node.operand(0).sizes(), node.GetInts("axes"), node.GetString("kind")};
  if (reduction.kind == "mean")
    reduction.divisor = node.operand(0).element_count() / node.result().element_count();
  Epilogue epilogue = Epilogue::Into(program.Result());
  if (std::optional<Expression> terms = Expression::OfAnchorOperand(region)) {
    if (!HasFormulas(*terms)) return Declined();
    reduction.terms = *std::move(terms);
  } else {
    GT_ASSIGN_OR_RETURN(const std::vector<Access> operands, OperandsOf(region));
    GT_ASSIGN_OR_RETURN(epilogue, program.EpilogueOf(region));
    reduction.terms = Expression::CopyOf(operands[0]);
  }
  AddReduction(program, reduction, epilogue);
  program.Describe("cuda_reduce", static_cast<double>(node.operand(0).element_count()));
  return absl::OkStatus();
}

absl::Status PlanArgReduce(const Region& region, Program& program) {
  GT_ASSIGN_OR_RETURN(const std::vector<Access> operands, OperandsOf(region));
  GT_ASSIGN_OR_RETURN(const Epilogue epilogue, program.EpilogueOf(region));
  const Access& x = operands[0];
  KernelWriter writer;
  WriteFinish(writer, epilogue, 1);
  writer.Line(R"(using Lane = $0;
struct Total {
  Lane value;
  Index place;
};
DEVICE Total Identity() { return {0, -1}; }
DEVICE Total Lift(Lane x, Index term) { return {x, term}; }
DEVICE bool Beats(Lane x, Lane y) { return y == y && (x != x || x $1 y); }
DEVICE Total Combine(Total x, Total y) {
  if (x.place < 0 || y.place < 0) return x.place < 0 ? y : x;
  return Beats(x.value, y.value) || (!Beats(y.value, x.value) && x.place < y.place) ? x : y;
}
DEVICE void Deliver(const Arguments& a, Index output, Index, Total total) {
  Finish(a, output, Splat<1>(i64(total.place)));
})",
              LaneType(x.dtype), region.anchor().GetString("kind") == "max" ? ">" : "<");
  const Layout layout(x.view.sizes, {region.anchor().GetInt("axis")}, x.dtype, /*may_split=*/false);
  program.Add(layout.Finish(writer, Expression::CopyOf(x)));
  program.Describe("cuda_arg_reduce");
  return absl::OkStatus();
}

}  // namespace geartrain::cuda
