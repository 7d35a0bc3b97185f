// Fourier transforms by Eigen's, which allocates as it runs. Its time grows with the square of the
// length's largest prime factor.
#include <algorithm>
#include <complex>
#include <cstdint>
#include <vector>

#include "backends/reference/cancel.h"
#include "backends/reference/kernel.h"
#include "backends/reference/lanes.h"
#include "unsupported/Eigen/FFT"

namespace geartrain::reference {

Kernel Fourier(sdk::Node node) {
  const gt_dtype dtype = node.result().dtype();
  const int64_t given = node.operand(0).dim(-1).raw();
  const int64_t wanted = node.result().dim(-1).raw();
  const int64_t length = std::max(given, wanted);
  const int64_t rows = node.operand(0).element_count() / given;
  const size_t operands = node.operand_count();
  const size_t results = node.result_count();
  const bool synthesizes = node.Is("irfft");
  return {[=](const Call& call) {
    Eigen::FFT<double> fft;
    std::vector<std::complex<double>> x(length);
    std::vector<std::complex<double>> y(length);
    std::vector<double> parts[2] = {std::vector<double>(length), std::vector<double>(length)};
    for (int64_t row = 0; row < rows; ++row) {
      ThrowIfCancelled();
      for (size_t i = 0; i < operands; ++i)
        Load(dtype, call.operands[i], {row * given, given}, parts[i].data());
      for (int64_t k = 0; k < given; ++k) x[k] = {parts[0][k], operands > 1 ? parts[1][k] : 0};
      // The forward transform of the conjugate spectrum has the same real part as the inverse.
      for (int64_t k = 0; synthesizes && k < given; ++k) {
        const int64_t mirror = (length - k) % length;
        x[mirror] = k == mirror ? x[k].real() : x[k];
        x[k] = std::conj(x[mirror]);
      }
      if (length == 1) y = x;
      if (length > 1) fft.fwd(y.data(), x.data(), length);
      for (int64_t k = 0; k < wanted; ++k) {
        parts[0][k] = y[k].real();
        parts[1][k] = operands == 1 && 2 * k % length == 0 ? 0 : y[k].imag();
      }
      for (size_t i = 0; i < results; ++i)
        Store(dtype, call.results[i], {row * wanted, wanted}, parts[i].data());
    }
    return absl::OkStatus();
  }};
}

}  // namespace geartrain::reference
