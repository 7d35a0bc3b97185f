// Sampling an image or a volume at the points of a grid.
#include <vector>

#include "plugins/pt2/ops/product.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

// PyTorch's numbers for them.
enum Interpolation { kLinear, kNearest, kCubic };
enum Padding { kZeros, kBorder, kReflection };

// One of the elements that each point blends. The members broadcast to [batch, points, 1].
struct Tap {
  Tensor place;
  Tensor inside;
  Tensor weight;
};

class Sampler {
 public:
  Sampler(Call& call, bool volume)
      : interpolation_(call.Int("interpolation_mode")),
        padding_(call.Int("padding_mode")),
        align_corners_(call.Flag("align_corners")),
        volume_(volume) {
    RefuseUnless(interpolation_ >= kLinear && interpolation_ <= (volume ? kNearest : kCubic),
                 "this interpolation mode is not supported");
    RefuseUnless(padding_ >= kZeros && padding_ <= kReflection,
                 "this padding mode is not supported");
  }

  // The taps along an axis of `size` elements, over which `coordinate` goes from -1 to 1.
  std::vector<Tap> Taps(Tensor coordinate, Dim size) const {
    const Tensor scaled = (coordinate + 1) * (coordinate.Size(Extent(size)) * 0.5);
    const Tensor exact = align_corners_ ? scaled : scaled - 0.5;
    if (interpolation_ == kCubic) {
      std::vector<Tap> taps;
      for (const double offset : {-1, 0, 1, 2}) {
        const Tensor place = exact.Op("floor") + offset;
        taps.push_back(TapAt(Padded(place, size), size, CubicWeight(Abs(exact - place))));
      }
      return taps;
    }
    const Tensor place = Padded(exact, size);
    if (interpolation_ == kNearest) {
      return {TapAt(place.Op("round"), size, WithZeroSlope(place.Real(1), place))};
    }
    const Tensor left = place.Op("floor");
    const Tensor fraction = place - left;
    return {TapAt(left, size, 1 - fraction), TapAt(left + 1, size, fraction)};
  }

 private:
  Dim Extent(Dim size) const { return align_corners_ ? size - 1 : size; }

  Tensor Padded(Tensor place, Dim size) const {
    if (padding_ == kZeros) return place;
    if (padding_ == kReflection) {
      const double edge = align_corners_ ? 0 : -0.5;
      const Tensor period = place.Size(Extent(size) * 2);
      const Tensor phase = Binary("rem", Abs(place - edge), period);
      place = Minimum(phase, period - phase) + edge;
    }
    // PyTorch's two kernels clamp NaN to opposite ends.
    const Tensor last = place.Size(size - 1);
    return Where(IsNan(place), volume_ ? last : place.Real(0), Between(place, 0, last));
  }

  Tap TapAt(Tensor place, Dim size, Tensor weight) const {
    const Tensor inside = (place >= 0) & (place < place.Size(size));
    // Outside an image PyTorch reads 0, which a weight of NaN spoils. Outside a volume it skips.
    return {Where(inside, place, 0).To(GT_I64), inside,
            volume_ ? Where(inside, weight, 0) : weight};
  }

  int64_t interpolation_;
  int64_t padding_;
  bool align_corners_;
  bool volume_;
};

// Each tap of the earlier axes with each tap of the next, whose size is given.
std::vector<Tap> Combine(const std::vector<Tap>& earlier, const std::vector<Tap>& next, Dim size) {
  std::vector<Tap> taps;
  for (const Tap& a : earlier) {
    for (const Tap& b : next) {
      taps.push_back(
          {a.place * a.place.Size(size) + b.place, a.inside & b.inside, a.weight * b.weight});
    }
  }
  return taps;
}

// The channels go last, so that a tap reads one row.
Tensor GridSample(Call& call, Tensor x, Tensor grid) {
  const int64_t rank = x.rank() - 2;
  RefuseUnless(rank == 2 || rank == 3, "only images and volumes are sampled");
  const Sampler sampler(call, rank == 3);
  const Shape layout = SizesOf(grid, Span(1, rank + 1));
  const Tensor points = grid.Reshape({x.dim(0), sdk::ElementCount(layout), rank});
  std::vector<Tap> taps = {{points.Iota(0), call.emitter().Integer(GT_BOOL, 1), x.Real(1)}};
  for (int64_t i = 0; i < rank; ++i) {
    const Dim size = x.dim(2 + i);
    taps = Combine(taps, sampler.Taps(points.Narrow(2, rank - 1 - i, 1), size), size);
  }
  const Ints others = OtherAxes({1}, x.rank());
  const Tensor rows =
      x.Permute(Join(others, {1})).Reshape({sdk::ElementCount(SizesOf(x, others)), x.dim(1)});
  Tensor sum;
  for (const Tap& tap : taps) {
    const Tensor values = rows.Take(0, tap.place.Squeeze({2}));
    const Tensor term = Where(tap.inside, values, 0) * tap.weight;
    sum = sum ? sum + term : term;
  }
  return sum.Permute({0, 2, 1}).Reshape(Join({x.dim(0), x.dim(1)}, layout));
}

Tensor AffineGrid(Call& call, Tensor theta) {
  const Shape sizes = call.Sizes("size");
  RefuseUnless(sizes.size() == 4 || sizes.size() == 5, "only images and volumes have grids");
  const Shape layout(sizes.begin() + 2, sizes.end());
  const int64_t rank = std::ssize(layout);
  const bool align_corners = call.Flag("align_corners");
  const Dim count = sdk::ElementCount(layout);
  Tensors columns;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const Dim size = layout[axis];
    const Tensor i = call.emitter().Iota(size, axis, rank).To(theta.dtype());
    const Tensor coordinate =
        (i * 2 - i.Size(size - 1)) / i.Size(align_corners ? Max(size - 1, 1) : size);
    columns.push_back(coordinate.Broadcast(layout).Reshape({count, 1}));
  }
  columns.push_back(theta.Real(1).Broadcast({count, 1}));
  return Matmul(Concat(columns, 1), theta, /*transpose_b=*/true)
      .Reshape(Join(Join({theta.dim(0)}, layout), {rank}));
}

}  // namespace

Rows SamplingOps() {
  return {
      {"grid_sampler grid_sampler_2d grid_sampler_3d", Promotion::kFloat, GridSample},
      {"affine_grid_generator", Promotion::kFloat, AffineGrid},
  };
}

}  // namespace geartrain::pt2
