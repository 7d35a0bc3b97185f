// Turns a gather whose indices count up into a slice.
#include <cstdint>
#include <optional>

#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

// The first place that a range of indices addresses, provided that all of them are in bounds.
std::optional<int64_t> StartWithin(const Range& range, Dim size, bool wrap) {
  int64_t start = range.start;
  if (start < 0 && wrap && size.fixed()) start += size.raw();
  if (start < 0 || start > size.lower_bound() - range.count) return std::nullopt;
  return start;
}

}  // namespace

// Each index must vary along an axis of its own, later than those of the indices before it, as in
// mask[arange(b)[:, None], arange(k)[None, :]].
Value SimplifyGather(Builder& builder, Node node) {
  if (!node.Is("gather")) return {};
  const Value x = node.operand(0);
  const int64_t first_axis = node.GetInt("axis");
  const int64_t index_count = static_cast<int64_t>(node.operand_count()) - 1;
  // The result's axes from first_axis up to this one come from the indices.
  const int64_t end_axis = node.result().rank() - (x.rank() - first_axis - index_count);

  Ints starts(x.rank(), 0);
  Shape sliced = x.shape();
  Shape placed = node.result().shape();
  for (int64_t axis = first_axis; axis < end_axis; ++axis) placed[axis] = 1;
  int64_t last_varying = -1;
  for (int64_t i = 0; i < index_count; ++i) {
    const int64_t axis = first_axis + i;
    const std::optional<Range> range = MatchRange(Unbroadcast(node.operand(i + 1)));
    if (!range) return {};
    const std::optional<int64_t> start = StartWithin(*range, x.dim(axis), node.GetFlag("wrap"));
    if (!start) return {};
    starts[axis] = *start;
    sliced[axis] = range->count;
    if (range->count == 1) continue;
    if (end_axis + range->axis <= last_varying) return {};
    last_varying = end_axis + range->axis;
    placed[last_varying] = range->count;
  }
  const Value slice = builder.Op(
      "slice", {x}, {{"starts", starts}, {"shape", sliced}, {"steps", Ints(x.rank(), 1)}});
  return builder.Broadcast(builder.Reshape(slice, placed), node.result().shape());
}

}  // namespace geartrain::simplify
