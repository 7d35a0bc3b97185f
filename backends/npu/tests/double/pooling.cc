// Max pooling and its gradient.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "backends/npu/tests/double/executor.h"

namespace geartrain::doubles {
namespace {

struct Pool {
  Sizes kernel, strides, padding;
  Sizes plane;   // The last two sizes of the input.
  Sizes result;  // All sizes of the output.
};

// Nothing if the window is not supported. One value serves for both axes.
std::optional<Pool> Describe(Operator& op, const Tensor& x, const IntArray* kernel,
                             const IntArray* stride, const IntArray* padding,
                             const IntArray* dilation, bool ceil) {
  Pool pool = {
      op.Value(kernel).values, op.Value(stride).values, op.Value(padding).values, {}, x.sizes};
  Sizes dilations = op.Value(dilation).values;
  if (pool.strides.empty()) pool.strides = pool.kernel;
  for (Sizes* values : {&pool.kernel, &pool.strides, &pool.padding, &dilations}) {
    if (values->size() == 1) values->push_back(values->front());
    if (values->size() != 2) return std::nullopt;
  }
  if (x.rank() != 4 && (x.rank() != 3 || x.format != kPlainFormat)) return std::nullopt;
  for (int i = 0; i < 2; ++i) {
    int64_t& size = pool.result[x.rank() - 2 + i];
    const int64_t k = pool.kernel[i], step = pool.strides[i], pad = pool.padding[i];
    if (k < 1 || step < 1 || pad < 0 || pad > k / 2 || dilations[i] != 1) return std::nullopt;
    const int64_t room = size + 2 * pad - k + (ceil ? step - 1 : 0);
    if (size < 1 || room < 0) return std::nullopt;
    pool.plane.push_back(size);
    size = room / step + (room / step * step < size + pad ? 1 : 0);
  }
  return pool;
}

}  // namespace

// NaN is documented as unsupported. Here it never wins, so a test that expects it fails.
OPERATOR(MaxPool2dWithIndices, const Tensor* self, const IntArray* kernel, const IntArray* stride,
         const IntArray* padding, const IntArray* dilation, bool ceil, const Tensor* out,
         const Tensor* index) {
  PHASE_1;
  const Tensor x = op.Take(self, kCoreFloats), y = op.Take(out, Only(x.dtype), kOut | kApart);
  const Tensor indices = op.Take(index, kIndices, kOut | kApart);
  const auto pool = Describe(op, x, kernel, stride, padding, dilation, ceil);
  NEED(pool.has_value() && y.sizes == pool->result && indices.sizes == y.sizes);
  NEED(y.format == x.format && indices.format == x.format);
  return op.Finish([=](Arrays& arrays) {
    const int64_t height = pool->plane[0], width = pool->plane[1];
    const int64_t rows = y.sizes[y.rank() - 2], columns = y.sizes.back();
    for (int64_t i = 0; i < y.count(); ++i) {
      const Number* plane = &arrays[0][i / (rows * columns) * height * width];
      const int64_t top = i / columns % rows * pool->strides[0] - pool->padding[0];
      const int64_t left = i % columns * pool->strides[1] - pool->padding[1];
      arrays[1][i] = -INFINITY;
      arrays[2][i] = -1;
      for (int64_t h = std::max<int64_t>(top, 0); h < std::min(top + pool->kernel[0], height);
           ++h) {
        for (int64_t w = std::max<int64_t>(left, 0); w < std::min(left + pool->kernel[1], width);
             ++w) {
          const int64_t at = h * width + w;
          if (arrays[2][i] < 0 || plane[at] > arrays[1][i]) arrays[2][i] = at;
          arrays[1][i] = std::max(arrays[1][i], plane[at]);
        }
      }
    }
  });
}

OPERATOR(MaxPool2dWithIndicesBackward, const Tensor* gradient, const Tensor* self,
         const Tensor* index, const IntArray* kernel, const IntArray* stride,
         const IntArray* padding, const IntArray* dilation, bool ceil, const Tensor* out) {
  PHASE_1;
  const Tensor dy = op.Take(gradient, Only(GT_F32)), x = op.Take(self, Only(GT_F32));
  const Tensor indices = op.Take(index, Only(GT_I32)),
               dx = op.Take(out, Only(GT_F32), kOut | kApart);
  const auto pool = Describe(op, x, kernel, stride, padding, dilation, ceil);
  NEED(pool.has_value() && dy.sizes == pool->result && indices.sizes == dy.sizes &&
       dx.sizes == x.sizes);
  NEED(dy.format == x.format && indices.format == x.format && dx.format == x.format);
  return op.Finish([=](Arrays& arrays) {
    const int64_t area = pool->plane[0] * pool->plane[1];
    const int64_t windows = dy.sizes[dy.rank() - 2] * dy.sizes.back();
    for (int64_t i = 0; i < dy.count(); ++i) {
      const auto at = static_cast<int64_t>(arrays[2][i]);
      DOUBLE_REQUIRE(at >= 0 && at < area, "the pooling index ", at, " is out of range");
      arrays[3][i / windows * area + at] += arrays[0][i];
    }
  });
}

}  // namespace geartrain::doubles
