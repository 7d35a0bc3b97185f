// Walks each line along an axis, for its running totals or the place of its extreme.
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/lines.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

class ScanStep : public Step {
 public:
  ScanStep(sdk::Node node, const Access& x, const Combiner& combiner, const Device& device)
      : x_(x),
        combiner_(combiner),
        searches_(node.Is("arg_reduce")),
        lines_(Lines::Along(x.view.sizes, node.GetInt("axis"))),
        threads_(device.ThreadsForElements(lines_.elements())),
        bundles_(lines_, threads_) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* /*workspace*/) const override {
    ParallelRanges(threads_, bundles_.count(), [&](int64_t first, int64_t last, int /*thread*/) {
      for (int64_t i = first; i < last; ++i) Walk(bundles_[i], StartOf(x_, operands), results[0]);
    });
    return {};
  }
  const char* kernel() const override { return searches_ ? "arg_reduce" : "scan"; }
  double flops() const override { return static_cast<double>(lines_.elements()); }

 private:
  void Walk(Bundles::Bundle bundle, const void* x, void* out) const {
    const bool along_rows = lines_.inner == 1;
    const int64_t start = lines_.StartOf(bundle.first_line);
    const Tile tile = {Advance(x, start, x_.dtype), along_rows ? lines_.length : lines_.inner, 1};
    const int64_t rows = along_rows ? bundle.lines : lines_.length;
    const int64_t cols = along_rows ? lines_.length : bundle.lines;
    if (searches_) {
      const auto search = along_rows ? combiner_.search_rows : combiner_.search_columns;
      search(tile, rows, cols, static_cast<int64_t*>(out) + bundle.first_line);
    } else {
      const auto scan = along_rows ? combiner_.scan_rows : combiner_.scan_columns;
      scan(tile, rows, cols, Advance(out, start, x_.dtype));
    }
  }

  Access x_;
  const Combiner& combiner_;
  bool searches_;
  Lines lines_;
  int threads_;
  Bundles bundles_;
};

}  // namespace

std::unique_ptr<Step> PlanScan(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  const std::optional<std::vector<Access>> operands = region.PlainAnchorOperands();
  const Combiner* combiner =
      FindCombiner(device.isa, node.GetString("kind"), node.operand(0).dtype());
  if (!operands || combiner == nullptr) return nullptr;
  return std::make_unique<ScanStep>(node, (*operands)[0], *combiner, device);
}

}  // namespace geartrain::cpu
