// Turns a gather whose indices count up into a slice.
#include <cstdint>
#include <optional>

#include "plugins/simplify/match.h"
#include "plugins/simplify/ramp.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

// Indices that count up in ones, as a Range does.
struct IndexRun {
  Dim start;
  Dim count;
  int64_t axis;
};

std::optional<IndexRun> MatchConstantRun(Value indices) {
  const std::optional<Range> range = MatchRange(Unbroadcast(indices));
  if (!range || !Dim(range->start).fixed()) return std::nullopt;
  return IndexRun{range->start, range->count, range->axis};
}

std::optional<IndexRun> MatchRampRun(Value indices) {
  const std::optional<Ramp> ramp = Ramp::Of(indices);
  if (!ramp) return std::nullopt;
  if (ramp->IsFlat()) return IndexRun{ramp->start, 1, -1};
  const std::optional<int64_t> axis = ramp->CountingAxis();
  if (!axis) return std::nullopt;
  return IndexRun{ramp->start, indices.dim(*axis), *axis};
}

// The first place that a run of indices addresses, provided that all of them are in bounds.
std::optional<Dim> StartWithin(const IndexRun& run, Dim size, bool wrap) {
  Dim start = run.start;
  if (start.upper_bound() < 0 && wrap && size.fixed()) start = start + size;
  const Dim spare = size - start - run.count;
  if (!spare.valid() || start.lower_bound() < 0 || spare.lower_bound() < 0) return std::nullopt;
  return start;
}

// Each index must vary along an axis of its own, later than those of the indices before it, as in
// mask[arange(b)[:, None], arange(k)[None, :]].
Value GatherAsSlice(Builder& builder, Node node, std::optional<IndexRun> (*match)(Value)) {
  if (!node.Is("gather")) return {};
  const Value x = node.operand(0);
  const int64_t first_axis = node.GetInt("axis");
  const int64_t index_count = static_cast<int64_t>(node.operand_count()) - 1;
  // The result's axes from first_axis up to this one come from the indices.
  const int64_t end_axis = node.result().rank() - (x.rank() - first_axis - index_count);

  Shape starts(x.rank(), 0);
  Shape sliced = x.shape();
  Shape placed = node.result().shape();
  for (int64_t axis = first_axis; axis < end_axis; ++axis) placed[axis] = 1;
  int64_t last_varying = -1;
  for (int64_t i = 0; i < index_count; ++i) {
    const int64_t axis = first_axis + i;
    const std::optional<IndexRun> range = match(node.operand(i + 1));
    if (!range) return {};
    const std::optional<Dim> start = StartWithin(*range, x.dim(axis), node.GetFlag("wrap"));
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

}  // namespace

Value SimplifyGather(Builder& builder, Node node) {
  return GatherAsSlice(builder, node, MatchConstantRun);
}

Value SimplifyGatherOfRamps(Builder& builder, Node node) {
  return GatherAsSlice(builder, node, MatchRampRun);
}

}  // namespace geartrain::simplify
