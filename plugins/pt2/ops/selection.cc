// Operators whose results have a size that depends on data.
#include <algorithm>
#include <string>
#include <vector>

#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/table.h"
#include "plugins/pt2/trace/size_arithmetic.h"

namespace geartrain::pt2 {
namespace {

Tensor Nonzero(Call& call) {
  const Tensor x = call.Input();
  return Unravel(TruePlaces(call.tracer(), x), x.shape());
}

Tensor MaskedSelect(Call& call) {
  const Shape shape = BroadcastShapes(call.Input().shape(), call.Get("mask").shape());
  const Tensor places = TruePlaces(call.tracer(), call.Get("mask").Broadcast(shape));
  return call.Input().Broadcast(shape).Flatten().Take(0, places);
}

Tensor Tally(Tensor places, Tensor amounts, Dim size) {
  return ScatterSlices(amounts.Real(0).Broadcast({size}), 0, places, amounts, "sum");
}

Tensor Bincount(Call& call) {
  const Tensor x = call.Input().To(GT_I64);
  const Dim size =
      call.tracer().SizeFromData(Maximum(CountOfClasses(x), x.Size(call.Size("minlength", 0))));
  if (!call.Has("weights")) return Tally(x, x.Real(1), size);
  // PyTorch 2.11 records int64 for the result, which would truncate the weights.
  const Tensor weights = call.Get("weights");
  return Tally(x, weights.To(weights.dtype() == GT_F32 ? GT_F32 : GT_F64), size);
}

// The order that sorts a matrix's rows as words are sorted.
Tensor OrderOfRows(Tensor rows) {
  constexpr int64_t kWidest = 4096;
  RefuseUnless(Fixed(rows.dim(1)) <= kWidest, "a slice may have at most 4,096 elements");
  Tensor order;
  for (int64_t column = Fixed(rows.dim(1)); column-- > 0;) {
    const Tensor keys = rows.Narrow(1, column, 1).Squeeze({1});
    order = order ? order.Take(0, SortAlong(keys.Take(0, order), 0)[1]) : SortAlong(keys, 0)[1];
  }
  return order ? order : rows.emitter().Iota(rows.dim(0));
}

// Serves unique and unique_consecutive, of elements and of slices.
Results Unique(Call& call) {
  call.Ignore({"sorted"});  // They always are, as on PyTorch's CPU.
  const Tensor input = call.Input();
  const bool by_slices = call.Has("dim");
  const int64_t axis = call.Axis("dim", std::max<int64_t>(input.rank(), 1));
  const Tensor x = by_slices ? input.WithRank(1) : input.Flatten();
  const Dim count = x.dim(axis);
  const Ints others = OtherAxes({axis}, x.rank());
  Tensor rows = x.Detach()
                    .Permute(Join({axis}, others))
                    .Reshape({count, sdk::ElementCount(SizesOf(x, others))});
  const Tensor place = call.emitter().Iota(count);
  const bool sorts = !call.op().ends_with("consecutive");
  const Tensor order = sorts ? OrderOfRows(rows) : place;
  if (sorts) rows = rows.Take(0, order);
  const Tensor differences = Ne(rows, rows.Take(0, Maximum(place - 1, 0))).To(GT_I64);
  const Tensor starts_run = Eq(place, 0) | (differences.Reduce("sum", {1}).Squeeze({1}) > 0);
  const Tensor starts = TruePlaces(call.tracer(), starts_run);
  const Tensor run = starts_run.To(GT_I64).Op("scan", {{"kind", "sum"}, {"axis", 0}}) - 1;
  const Tensor inverse = ScatterSlices(place, 0, order, run, "replace");
  Results results = {x.Take(axis, order.Take(0, starts)),
                     by_slices ? inverse : inverse.Reshape(input.shape()),
                     Tally(run, run.Real(1), starts.dim(0))};
  // What was not asked for is empty, although some forms give it anyway.
  call.Ignore({"return_inverse", "return_counts"});
  results.resize(call.node().outputs.size(), Tensor());
  for (size_t i = 1; i < results.size(); ++i) {
    const std::vector<SymInt>& sizes = call.ResultMeta(i).sizes;
    if (sizes.size() == 1 && sizes[0].expression.empty() && sizes[0].example == 0)
      results[i] = run.Real(0).Broadcast({0});
  }
  return results;
}

Results Item(Call& call) {
  const Tensor x = call.Input().Detach().Reshape({});
  const FxGraph& graph = call.scope().graph();
  const std::string& name = call.node().outputs.at(0).text;
  if (const auto found = graph.booleans.find(name); found != graph.booleans.end())
    return {call.tracer().NumberFromData(x.To(GT_BOOL), &found->second)};
  if (const auto found = graph.integers.find(name); found != graph.integers.end())
    return {call.tracer().NumberFromData(x.To(GT_I64), &found->second)};
  return {Scalar{.kind = GT_F64, .computed = x.To(GT_F64)}};
}

// The operator plugin torchvision says which boxes stay, once they are in the order of their
// scores.
Tensor SuppressOverlaps(Call& call) {
  const Tensor order = call.emitter().Create("sort", {call.Get("scores").Detach()},
                                             {{"axis", 0}, {"descending", true}})[1];
  const Tensor stays = call.Get("dets").Detach().Widen().Take(0, order).Op(
      "torchvision.suppress", {{"iou_threshold", call.Float("iou_threshold", 0)}});
  const Tensor kept = order.Take(0, TruePlaces(call.tracer(), stays));
  // Export takes two boxes at least to stay.
  call.tracer().waived().insert(ApplySizeFunction("ge", {{kept.dim(0)}, {2}}).Whole().raw());
  return kept;
}

}  // namespace

Rows SelectionOps() {
  return {
      {"nonzero argwhere", Nonzero},
      {"nonzero_numpy", TrueCoordinates},
      {"masked_select", MaskedSelect},
      {"bincount", Bincount},
      {"_unique _unique2 unique_dim unique_consecutive unique_dim_consecutive", Unique},
      {"item _local_scalar_dense is_nonzero", Item},
      {"torchvision.nms", SuppressOverlaps},
      // torchvision asks for this ahead of its operators, and drops the answer.
      {"torchvision._cuda_version", [](Call&) { return Results(); }},
  };
}

}  // namespace geartrain::pt2
