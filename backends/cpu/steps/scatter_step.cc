// Writes rows to the places that indices name, as a cache does, or adds them, as gradients do.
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
#include "backends/cpu/steps/places.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

// Threads share out the outer axis and the row, so each place takes its updates in order.
class ScatterStep : public Step {
 public:
  ScatterStep(sdk::Node node, const std::vector<Access>& operands, Prologues prologues, Loop copy,
              const Device& device)
      : base_(operands[0]),
        updates_(operands[1]),
        prologues_(std::move(prologues)),
        copy_(std::move(copy)),
        places_(node, std::span(operands).subspan(2), updates_.view.sizes),
        add_(node.GetString("kind") == "sum" ? device.elementwise.find("add") : nullptr) {
    threads_ = device.ThreadsForElements(updates_.view.element_count());
    piece_ = RoundUp(CeilDiv(places_.row(), CeilDiv(threads_, places_.outer())), 16);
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
    const int64_t pieces = CeilDiv(places_.row(), piece_);
    ParallelRanges(
        threads_, places_.outer() * pieces, [&](int64_t first, int64_t last, int /*thread*/) {
          for (int64_t task = first; task < last; ++task) {
            const int64_t start = task % pieces * piece_;
            const int64_t from =
                updates_.view.offset + task / pieces * places_.count() * places_.row() + start;
            const int64_t to = task / pieces * places_.slab() + start;
            const int64_t width = std::min(piece_, places_.row() - start);
            const void* rows = operands[updates_.operand];
            if (add_ != nullptr) {
              AddRows(static_cast<const float*>(rows) + from, places, width,
                      static_cast<float*>(results[0]) + to);
            } else {
              WriteRows(static_cast<const std::byte*>(rows) + from * element_bytes(), places, width,
                        static_cast<std::byte*>(results[0]) + to * element_bytes());
            }
          }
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

  int64_t element_bytes() const { return static_cast<int64_t>(gt_dtype_size(base_.dtype)); }

  void WriteRows(const std::byte* rows, const int64_t* places, int64_t width,
                 std::byte* out) const {
    const int64_t bytes = element_bytes();
    for (int64_t i = 0; i < places_.count(); ++i)
      std::memcpy(out + places[i] * bytes, rows + i * places_.row() * bytes, width * bytes);
  }

  void AddRows(const float* rows, const int64_t* places, int64_t width, float* out) const {
    for (int64_t i = 0; i < places_.count(); ++i, rows += places_.row()) {
      if (width == 1) {
        out[places[i]] += *rows;
        continue;
      }
      const Tile arguments[] = {{out + places[i], 0, 1}, {const_cast<float*>(rows), 0, 1}};
      add_(arguments, arguments[0], 1, width);
    }
  }

  Access base_;
  Access updates_;
  Prologues prologues_;
  Loop copy_;
  Places places_;
  TileKernel add_;  // Null where rows replace.
  int64_t piece_;
  int threads_;
  bool may_overwrite_;
};

}  // namespace

std::unique_ptr<Step> PlanScatter(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  const bool replaces = node.GetString("kind") == "replace";
  const bool adds = node.GetString("kind") == "sum" && node.result().dtype() == GT_F32;
  if (region.result().node() != node || !(replaces || adds)) return nullptr;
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
                                       device);
}

}  // namespace geartrain::cpu
