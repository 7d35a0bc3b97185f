#include "plugins/pt2/ops/slopes.h"

namespace geartrain::pt2 {

Tensor WithPath(Tensor y, absl::FunctionRef<Tensor()> path) {
  if (!y.emitter().for_training() || !IsFloat(y.dtype())) return y;
  return y.Detach(path().To(y.dtype()).Broadcast(y.shape()));
}

Tensor Sloped(Tensor x, Tensor slope) { return x * slope.Detach(); }

Tensor WithZeroSlope(Tensor y, Tensor x) {
  if (!IsFloat(x.dtype())) return y;
  return WithPath(y, [&] {
    return y + x.Op("sign").Reduce("sum", Span(0, x.rank())).Reshape({}).To(y.dtype());
  });
}

Tensor Relu(Tensor x) {
  const Tensor y = Maximum(x, 0);
  return WithPath(y, [&] { return Where(y <= 0, 0, x); });
}

Tensor Between(Tensor x, Term low, Term high) {
  const Tensor y = Clamp(x, low, high);
  return WithPath(y, [&] { return Where((y <= low) | (y >= high), 0, x); });
}

Tensor ClampToLimits(Tensor x, Tensor low, Tensor high) {
  Tensor y = low ? Maximum(x, low) : x;
  if (high) y = Minimum(y, high);
  if (!low && !high) return y;
  return WithPath(y, [&] {
    if (!high) return Where(x >= low, x, Where(x < low, low, 0));
    if (!low) return Where(x <= high, x, Where(x > high, high, 0));
    const Tensor below = Where(x < low, Where(low < high, low, 0), 0);
    const Tensor outside = Where(high < low, high, Where(x > high, high, below));
    return Where(x >= low, Where(x <= high, x, outside), outside);
  });
}

Tensor RootOfSquares(Tensor sum) {
  const Tensor root = Sqrt(sum);
  return WithPath(root, [&] { return Where(Eq(sum, 0), 0, root); });
}

}  // namespace geartrain::pt2
