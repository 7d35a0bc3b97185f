// Writes rows to the places that indices name, as a cache does, or combines them with what is
// there.
#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backends/cpu/fused/loop.h"
#include "backends/cpu/fused/prologues.h"
#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/lines.h"
#include "backends/cpu/steps/places.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

// Threads share out the outer axis, and then long rows or else the table's places. So each element
// takes its updates in order.
class ScatterStep : public Step {
 public:
  ScatterStep(sdk::Node node, const std::vector<Access>& operands, Prologues prologues, Loop copy,
              const Combiner& combiner, const Device& device)
      : base_(operands[0]),
        updates_(operands[1]),
        prologues_(std::move(prologues)),
        copy_(std::move(copy)),
        places_(node, std::span(operands).subspan(2), updates_.view.sizes, device),
        combiner_(combiner) {
    constexpr int64_t kLeastPiece = 128;
    threads_ = device.ThreadsForElements(updates_.view.element_count());
    // Each part would look at every single element's place, which is most of its work.
    parts_ = places_.row() == 1 ? 1 : CeilDiv(threads_, places_.outer());
    splits_rows_ = places_.row() >= kLeastPiece * parts_;
    may_overwrite_ = base_.view.IsContiguous() &&
                     base_.operand_elements == base_.view.element_count() && base_.operand < 64 &&
                     std::ranges::count(operands, base_.operand, &Access::operand) == 1;
  }

  absl::Status Prepare(sdk::Context /*context*/) override {
    places_.Prepare();
    return absl::OkStatus();
  }

  sdk::Status Run(const void* const* given, void* const* results, void* workspace) const override {
    auto* const room = static_cast<std::byte*>(workspace);
    const void* const* operands = prologues_.Run(given, room);
    auto* places = reinterpret_cast<int64_t*>(room + prologues_.workspace_bytes());
    if (sdk::Status status = places_.Find(operands, places); !status.ok()) return status;
    if (!may_overwrite_ || operands[base_.operand] != results[0])
      copy_.Run(operands, results[0], nullptr);
    ParallelRanges(threads_, places_.outer() * parts_, [&](int64_t first, int64_t last, int) {
      for (int64_t task = first; task < last; ++task)
        RunTask(task / parts_, task % parts_, StartOf(updates_, operands), places, results[0]);
    });
    return {};
  }
  const char* kernel() const override { return "scatter"; }
  size_t workspace_bytes() const override { return prologues_.workspace_bytes() + places_.bytes(); }
  double flops() const override {
    return static_cast<double>(updates_.view.element_count()) + prologues_.flops();
  }
  uint64_t in_place_operands() const override {
    return may_overwrite_ ? uint64_t{1} << base_.operand : 0;
  }

  // The record is the places, and then the rows that lie there.
  size_t undo_bytes() const override {
    const int64_t elements = updates_.view.element_count();
    if (!may_overwrite_ || elements > base_.operand_elements) return 0;
    return places_.bytes() + elements * element_bytes();
  }
  sdk::Status SaveOverwritten(const void* const* operands, void* record) const override {
    auto* places = static_cast<int64_t*>(record);
    if (sdk::Status status = places_.Find(operands, places); !status.ok()) return status;
    const auto* table = static_cast<const std::byte*>(operands[base_.operand]);
    auto* saved = static_cast<std::byte*>(record) + places_.bytes();
    ForEachRow(places, [&](int64_t in_table, int64_t in_record, int64_t bytes) {
      std::memcpy(saved + in_record, table + in_table, bytes);
    });
    return {};
  }
  void RestoreOverwritten(const void* record, void* result) const noexcept override {
    const auto* saved = static_cast<const std::byte*>(record) + places_.bytes();
    ForEachRow(static_cast<const int64_t*>(record),
               [&](int64_t in_table, int64_t in_record, int64_t bytes) {
                 std::memcpy(static_cast<std::byte*>(result) + in_table, saved + in_record, bytes);
               });
  }

 private:
  // Calls visit(where a row lies in the table, where among the rows, its size), in bytes.
  template <typename Visit>
  void ForEachRow(const int64_t* places, const Visit& visit) const {
    const int64_t bytes = places_.row() * element_bytes();
    for (int64_t outer = 0, next = 0; outer < places_.outer(); ++outer) {
      for (int64_t i = 0; i < places_.count(); ++i, next += bytes)
        visit((outer * places_.slab() + places[i]) * element_bytes(), next, bytes);
    }
  }

  int64_t element_bytes() const { return BytesOf(base_.dtype); }

  void RunTask(int64_t outer, int64_t part, const void* updates, const int64_t* places,
               void* out) const {
    const int64_t row = places_.row();
    const int64_t col_parts = splits_rows_ ? parts_ : 1;
    const int64_t piece = RoundUp(CeilDiv(row, col_parts), 16);
    const int64_t col = splits_rows_ ? part * piece : 0;
    if (col >= row) return;
    const int64_t span = CeilDiv(places_.slab(), parts_ / col_parts);
    const int64_t first_place = splits_rows_ ? 0 : part * span;
    combiner_.scatter(
        {.updates = Advance(updates, outer * places_.count() * row + col, base_.dtype),
         .row_stride = row,
         .places = places,
         .rows = places_.count(),
         .cols = std::min(piece, row - col),
         .first_place = first_place,
         .last_place = first_place + span,
         .out = Advance(out, outer * places_.slab() + col, base_.dtype)});
  }

  Access base_;
  Access updates_;
  Prologues prologues_;
  Loop copy_;
  Places places_;
  const Combiner& combiner_;
  int64_t parts_;  // For each place on the outer axis.
  bool splits_rows_;
  int threads_;
  bool may_overwrite_;
};

}  // namespace

std::unique_ptr<Step> PlanScatter(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  const bool replaces = node.GetString("kind") == "replace";
  const Combiner* combiner =
      FindCombiner(device.isa, node.GetString("kind"), node.result().dtype());
  if (region.result().node() != node || combiner == nullptr) return nullptr;
  Prologues prologues(region);
  std::vector<Access> operands;
  for (size_t i = 0; i < node.operand_count(); ++i) {
    std::optional<Access> operand = region.Operand(node, i);
    // A cache's rows may first be gathered from their heads, rotated and rounded.
    if (i == 1 && (!operand || !operand->view.IsContiguous()))
      operand = replaces ? prologues.Add(region, i, device) : std::nullopt;
    if (!operand) return nullptr;
    operands.push_back(*std::move(operand));
  }
  std::optional<Loop> copy = Loop::Plan(Expression::CopyOf(operands[0]),
                                        StridedView::Packed(node.result().sizes()), device);
  if (!copy) return nullptr;
  return std::make_unique<ScatterStep>(node, operands, std::move(prologues), *std::move(copy),
                                       *combiner, device);
}

}  // namespace geartrain::cpu
