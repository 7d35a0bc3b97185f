// Embeddings, and reductions over segments of an axis.
#include <cmath>
#include <string_view>

#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

// How many of `places` are each number below `count`.
Tensor Occurrences(Tensor places, Dim count) {
  return ScatterSlices(places.Real(0).Broadcast({count}), 0, places, places.Real(1), "sum");
}

Tensor Embedding(Call& call) {
  call.Ignore({"padding_idx", "scale_grad_by_freq", "sparse"});  // These concern gradients only.
  const Tensor weight = call.Get("weight");
  const Tensor indices = call.Get("indices").To(GT_I64);
  const Tensor rows = weight.Take(0, indices);
  if (!call.emitter().for_training()) return rows;
  Tensor path = rows;
  if (call.Flag("scale_grad_by_freq")) {
    path =
        path / Occurrences(indices, weight.dim(0)).Take(0, indices).Unsqueeze(-1).To(rows.dtype());
  }
  if (const Dim padding = call.Size("padding_idx", -1); padding != -1) {
    path = Where(Eq(indices, indices.Size(padding)).Unsqueeze(-1), 0, path);
  }
  return rows.Detach(path);
}

Tensor EmbeddingGradient(Call& call, Tensor gradient) {
  const Tensor indices = call.Get("indices").To(GT_I64).Flatten();
  const Dim count = call.Size("num_weights");
  Tensor rows = gradient.Reshape({indices.dim(0), gradient.dim(-1)});
  if (call.Flag("scale_grad_by_freq")) {
    rows = rows / Occurrences(indices, count).Take(0, indices).Unsqueeze(1).To(rows.dtype());
  }
  rows = Where(Eq(indices, indices.Size(call.Size("padding_idx"))).Unsqueeze(1), 0, rows);
  return ScatterSlices(rows.Real(0).Broadcast({count, rows.dim(1)}), 0, indices, rows, "sum");
}

Tensor RenormalizeRows(Call& call, Tensor weight) {
  const Tensor given = call.Get("indices").To(GT_I64).Flatten();
  const Tensor indices = Where(given < 0, given + given.Size(weight.dim(0)), given);
  const Tensor rows = LimitNorm(weight.Take(0, indices), call.Float("norm_type", 2), {1},
                                call.Float("max_norm", 0));
  return ScatterSlices(weight, 0, indices, rows, "replace");
}

// For each of `length` elements along the last axis, how many of `starts` are not beyond it.
Tensor StartsPassed(Tensor starts, Dim length) {
  const int64_t axis = starts.rank() - 1;
  const Tensor none = starts.Real(0).Broadcast(Join(SizesOf(starts, Span(0, axis)), {length + 1}));
  return ScatterAlong(none, axis, starts, starts.Real(1), "sum")
      .Op("scan", {{"kind", "sum"}, {"axis", axis}})
      .Narrow(axis, 0, length);
}

// Which rows of the weight go into which bag. One more bag, the last, takes those that go nowhere.
struct Bags {
  explicit Bags(Call& call) : indices(call.Get("indices").To(GT_I64)) {
    const Tensor offsets = call.Get("offsets").To(GT_I64);
    count = offsets.dim(0) - (call.Flag("include_last_offset") ? 1 : 0);
    owners = StartsPassed(offsets.Narrow(0, 0, count), indices.dim(0)) - 1;
    targets = count == 0 ? owners + 1 : owners;
    if (!call.Has("padding_idx")) return;
    // The operator's inner forms write -1 for no padding.
    const Dim given = call.Size("padding_idx");
    const Dim padding = call.op() == "embedding_bag" ? FromEnd(given, call.Input().dim(0)) : given;
    targets = Where(Eq(indices, indices.Size(padding)), indices.Size(count), targets);
  }

  // `values` has a row for each index.
  Tensor Reduce(Tensor values, const char* kind, Tensor start) const {
    const Tensor all = start.Broadcast({count + 1, values.dim(1)});
    return ScatterSlices(all, 0, targets, values, kind);
  }

  Tensor indices;
  Dim count;
  Tensor owners;
  Tensor targets;  // As `owners`, but padding goes to the last bag.
};

// The largest elements, and the indices that they came from. As in PyTorch, a NaN only counts at
// the start of its bag.
Tensors LargestOfBags(const Bags& bags, Tensor rows) {
  const Tensor place = rows.Iota(0);
  const Tensor nowhere = place.Size(rows.dim(0));
  const Tensor first = Eq(bags.Reduce(place, "min", nowhere).Take(0, bags.targets), place);
  rows = Where(IsNan(rows) & ~first, -INFINITY, rows);
  const Tensor largest = bags.Reduce(rows, "max", rows.Real(-INFINITY));
  const Tensor wins = Eq(largest.Take(0, bags.targets), rows) | IsNan(rows);
  const Tensor winner = bags.Reduce(Where(wins, place, nowhere), "min", nowhere);
  const Tensor values = WithPath(Where(winner < nowhere, largest, 0), [&] {
    return bags.Reduce(Where(Eq(winner.Take(0, bags.targets), place), rows, 0), "sum",
                       rows.Real(0));
  });
  return {values, Concat({bags.indices, place.Real(0).Unsqueeze(0)}, 0).Take(0, winner)};
}

Results EmbeddingBag(Call& call) {
  enum Mode { kSum, kMean, kMax };
  call.Ignore({"scale_grad_by_freq", "sparse"});  // These concern gradients only.
  RefuseUnless(!call.emitter().for_training() || !call.Flag("scale_grad_by_freq"),
               "scale_grad_by_freq is not supported");
  const int64_t mode = call.Int("mode", kSum);
  RefuseUnless(mode >= kSum && mode <= kMax, "this mode is not supported");
  const Bags bags(call);
  Tensor rows = call.Input().Take(0, bags.indices).Widen();
  if (call.Has("per_sample_weights")) {
    rows = rows * call.Operand("per_sample_weights", rows.dtype()).Unsqueeze(1);
  }
  const Tensor sizes = Occurrences(bags.targets, bags.count + 1);
  // The other results serve the gradient, and PyTorch leaves out or zero those that it will not
  // need.
  const Tensor needed_sizes = mode == kSum ? sizes.Real(0).Broadcast(sizes.shape()) : sizes;
  Tensors found = mode == kMax ? LargestOfBags(bags, rows)
                               : Tensors{bags.Reduce(rows, "sum", rows.Real(0)), needed_sizes};
  if (mode == kMean) found[0] = found[0] / Maximum(sizes, 1).Unsqueeze(1).To(rows.dtype());
  Results results;
  for (const Tensor value : {found[0], bags.owners, needed_sizes, found[1]}) {
    const TensorType type = call.ResultType(results.size());
    results.emplace_back(value.Narrow(0, 0, type.shape.at(0)).To(type.dtype));
  }
  return results;
}

Tensor SegmentOffsets(Call& call) {
  if (call.Has("offsets")) return call.Get("offsets").To(GT_I64);
  const Tensor lengths = call.Get("lengths").To(GT_I64);
  const int64_t axis = lengths.rank() - 1;
  const Tensor zero = lengths.Real(0).Broadcast(Join(SizesOf(lengths, Span(0, axis)), {1}));
  return Concat({zero, lengths}, axis).Op("scan", {{"kind", "sum"}, {"axis", axis}});
}

Tensor SegmentReduce(Call& call, Tensor x) {
  call.Ignore({"unsafe"});  // It only turns checks off.
  const std::string_view how = call.Text("reduce");
  const bool extreme = how == "max" || how == "min";
  RefuseUnless(extreme || how == "sum" || how == "mean" || how == "prod",
               "this reduction is not supported");
  const char* kind = how == "max"    ? "max"
                     : how == "min"  ? "min"
                     : how == "prod" ? "product"
                                     : "sum";
  const double neutral = extreme ? (how == "max" ? -INFINITY : INFINITY) : how == "prod" ? 1 : 0;
  const int64_t axis = call.Axis("axis", x.rank());
  const Tensor offsets = SegmentOffsets(call);
  const Dim count = offsets.dim(axis) - 1;
  const auto spread = [&](Tensor t) {
    return t.Reshape(Join(t.shape(), Shape(x.rank() - axis - 1, 1)));
  };
  // Two more segments take what lies before the first offset and after the last.
  Shape shape = x.shape();
  shape[axis] = count + 2;
  const Tensor owners = spread(StartsPassed(offsets, x.dim(axis))).Broadcast(x.shape());
  const Tensor start = call.Operand("initial", x.dtype(), neutral).Broadcast(shape);
  const Tensor all = ScatterAlong(start, axis, owners, x, kind);
  const auto among_winners = [&] {
    const Winners winners(all, axis, owners, x);
    return winners.sum / Maximum(winners.count, 1);
  };
  const Tensor y = (extreme ? WithPath(all, among_winners) : all).Narrow(axis, 1, count);
  if (how != "mean") return y;
  const Tensor lengths = spread(offsets.Narrow(axis, 1, count) - offsets.Narrow(axis, 0, count));
  return y / (call.Has("initial") ? Maximum(lengths, 1) : lengths).To(x.dtype());
}

}  // namespace

Rows EmbeddingOps() {
  return {
      {"embedding", Embedding},
      {"embedding_dense_backward", Promotion::kFormula, EmbeddingGradient},
      {"embedding_renorm", Promotion::kFormula, RenormalizeRows},
      {"embedding_bag _embedding_bag _embedding_bag_forward_only", EmbeddingBag},
      {"segment_reduce", Promotion::kFormula, SegmentReduce},
  };
}

}  // namespace geartrain::pt2
