// Reductions of a packed operand over whole axes.
#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/lines.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

// Takes [outer, length, inner] to [outer, parts, inner].
struct Stage {
  int64_t results() const { return lines.count() * parts; }

  Lines lines;
  int64_t parts = 1;
};

// A stage for each run of reduced axes, innermost first. A few long lines are first cut into parts
// for the threads to share. That depends on the sizes alone, so that the result's bits do too.
std::vector<Stage> StagesOf(sdk::Node reduce) {
  constexpr int64_t kTasks = 128;
  constexpr int64_t kLeastTaskElements = 16384;
  constexpr int64_t kLeastPartLength = 32;
  const sdk::Ints sizes = reduce.operand(0).sizes();
  const sdk::Ints kept = reduce.result().sizes();
  std::vector<Stage> stages;
  Lines lines = {.outer = reduce.operand(0).element_count()};
  const auto end_run = [&] {
    const int64_t tasks = lines.outer * CeilDiv(lines.inner, Combiner::kMostCols);
    const int64_t parts = std::min({kTasks / tasks, lines.length / kLeastPartLength,
                                    lines.elements() / tasks / kLeastTaskElements});
    if (parts > 1) stages.push_back({lines, parts});
    stages.push_back({{lines.outer, parts > 1 ? parts : lines.length, lines.inner}});
    lines.length = 1;
  };
  for (size_t axis = sizes.size(); axis-- > 0;) {
    if (kept[axis] > 1 && lines.length > 1) end_run();
    lines.outer /= sizes[axis];
    (kept[axis] > 1 ? lines.inner : lines.length) *= sizes[axis];
  }
  if (lines.length > 1 || stages.empty()) end_run();
  return stages;
}

class ReduceStep : public Step {
 public:
  ReduceStep(sdk::Node node, const Access& x, const Combiner& combiner, const Device& device)
      : x_(x),
        of_elements_(combiner),
        of_totals_(*FindCombiner(device.isa, node.GetString("kind"), combiner.total_dtype)),
        stages_(StagesOf(node)) {
    if (node.GetString("kind") == "mean")
      divisor_ = x.view.element_count() / node.result().element_count();
    for (const Stage& stage : stages_)
      threads_.push_back(device.ThreadsForElements(stage.lines.elements()));
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    const std::byte* from = StartOf(x_, operands);
    auto* to = static_cast<std::byte*>(workspace);
    for (size_t i = 0; i + 1 < stages_.size(); from = to, to += TotalsBytes(i++))
      RunStage(i, from, to);
    RunStage(stages_.size() - 1, from, results[0]);
    return {};
  }
  const char* kernel() const override { return "reduce"; }
  size_t workspace_bytes() const override {
    int64_t bytes = 0;
    for (size_t i = 0; i + 1 < stages_.size(); ++i) bytes += TotalsBytes(i);
    return bytes;
  }
  double flops() const override { return static_cast<double>(x_.view.element_count()); }

 private:
  int64_t TotalsBytes(size_t stage) const {
    return RoundUp(stages_[stage].results() * BytesOf(of_totals_.total_dtype), 64);
  }

  void RunStage(size_t index, const void* x, void* out) const {
    const Combiner& combiner = index == 0 ? of_elements_ : of_totals_;
    const gt_dtype dtype = index == 0 ? x_.dtype : combiner.total_dtype;
    const Lines& lines = stages_[index].lines;
    const int64_t parts = stages_[index].parts;
    const bool is_last = index + 1 == stages_.size();
    // The results of rows that are cut up do not lie together.
    const Bundles bundles(lines, parts == 1 ? threads_[index] : lines.inner == 1 ? kMaxThreads : 1);
    const auto reduce = [&](Bundles::Bundle bundle, int64_t part) {
      const int64_t first = lines.length * part / parts;
      const int64_t length = lines.length * (part + 1) / parts - first;
      const int64_t line = bundle.first_line;
      std::byte* corner = Advance(x, lines.StartOf(line) + first * lines.inner, dtype);
      const int64_t place = (line / lines.inner * parts + part) * lines.inner + line % lines.inner;
      std::array<double, Combiner::kMostCols> held;
      void* totals =
          is_last ? static_cast<void*>(held.data()) : Advance(out, place, combiner.total_dtype);
      if (lines.inner == 1) {
        combiner.reduce_rows({corner, lines.length, 1}, bundle.lines, length, totals);
      } else {
        combiner.reduce_columns({corner, lines.inner, 1}, length, bundle.lines, totals);
      }
      if (is_last)
        of_elements_.finish(totals, bundle.lines, divisor_, Advance(out, place, x_.dtype));
    };
    ParallelRanges(threads_[index], bundles.count() * parts,
                   [&](int64_t first, int64_t last, int /*thread*/) {
                     for (int64_t task = first; task < last; ++task)
                       reduce(bundles[task / parts], task % parts);
                   });
  }

  Access x_;
  const Combiner& of_elements_;
  const Combiner& of_totals_;
  std::vector<Stage> stages_;
  std::vector<int> threads_;
  int64_t divisor_ = 1;
};

}  // namespace

std::unique_ptr<Step> PlanReduce(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  const std::optional<std::vector<Access>> operands = region.PlainAnchorOperands();
  const Combiner* combiner =
      FindCombiner(device.isa, node.GetString("kind"), node.result().dtype());
  if (!operands || combiner == nullptr) return nullptr;
  return std::make_unique<ReduceStep>(node, (*operands)[0], *combiner, device);
}

}  // namespace geartrain::cpu
