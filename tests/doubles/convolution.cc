#include "tests/doubles/convolution.h"

#include <cstddef>
#include <functional>
#include <numeric>

namespace geartrain::doubles {

Strided Strided::Packed(const Sizes& sizes) {
  Strided packed = {sizes, sizes};
  std::exclusive_scan(sizes.rbegin(), sizes.rend(), packed.strides.rbegin(), int64_t{1},
                      std::multiplies<>());
  return packed;
}

int64_t Strided::count() const {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

int64_t Strided::span() const { return count() == 0 ? 0 : Offset(count() - 1) + 1; }

int64_t Strided::Offset(int64_t index) const {
  int64_t offset = 0;
  for (size_t axis = sizes.size(); axis-- > 0; index /= sizes[axis])
    offset += index % sizes[axis] * strides[axis];
  return offset;
}

bool Convolution::IsConsistent() const {
  const size_t rank = padding.size() + 2;
  if (image.sizes.size() != rank || filter.sizes.size() != rank || strides.size() != rank - 2 ||
      dilations.size() != rank - 2)
    return false;
  Sizes expected = {image.sizes[0], filter.sizes[0]};
  for (size_t i = 0; i < padding.size(); ++i) {
    const int64_t room =
        image.sizes[i + 2] + 2 * padding[i] - (filter.sizes[i + 2] - 1) * dilations[i] - 1;
    if (padding[i] < 0 || strides[i] < 1 || dilations[i] < 1 || room < 0) return false;
    expected.push_back(room / strides[i] + 1);
  }
  return output.sizes == expected && image.sizes[1] == filter.sizes[1] * groups &&
         filter.sizes[0] % groups == 0;
}

void Convolution::ForEachProduct(absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit) const {
  const int64_t channels = filter.sizes[1];
  const int64_t taps = filter.count() / filter.sizes[0] / channels;
  for (int64_t element = 0; element < output.count(); ++element) {
    const int64_t in_output = output.Offset(element);
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t rest = element;
      int64_t in_image = 0;
      int64_t in_filter = 0;
      bool inside = true;
      for (int64_t i = std::ssize(padding) - 1, left = tap; i >= 0; --i) {
        const int64_t k = left % filter.sizes[i + 2];
        const int64_t place =
            rest % output.sizes[i + 2] * strides[i] + k * dilations[i] - padding[i];
        inside = inside && place >= 0 && place < image.sizes[i + 2];
        in_image += place * image.strides[i + 2];
        in_filter += k * filter.strides[i + 2];
        left /= filter.sizes[i + 2];
        rest /= output.sizes[i + 2];
      }
      const int64_t out = rest % output.sizes[1];
      in_image += rest / output.sizes[1] * image.strides[0] +
                  out / (output.sizes[1] / groups) * channels * image.strides[1];
      for (int64_t c = 0; inside && c < channels; ++c)
        visit(in_image + c * image.strides[1],
              in_filter + out * filter.strides[0] + c * filter.strides[1], in_output);
    }
  }
}

}  // namespace geartrain::doubles
