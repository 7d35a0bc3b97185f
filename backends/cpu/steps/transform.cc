#include "backends/cpu/steps/transform.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "backends/cpu/host/thread_pool.h"

namespace geartrain::cpu {
namespace {

// A bundle of this length and its spare copy fill a fifth of a small L2.
constexpr int64_t kLongestPass = 1024;

// Empty if a prime factor is too large.
std::optional<std::vector<int>> RadicesOf(int64_t length) {
  std::vector<int> radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int radix = 2; radix <= kLargestRadix; ++radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length == 1 ? std::optional(radices) : std::nullopt;
}

// The shortest of 4, 5, 6 and 7 times a power of two that is as long.
int64_t QuickLength(int64_t least) {
  return RoundUp(least, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(least))) / 4);
}

template <typename T>
Split<const T> PartsOf(const std::vector<T>& table) {
  return {table.data(), table.data() + table.size() / 2};
}

}  // namespace

template <typename T>
Transform<T>::Transform(int64_t rows, int64_t length, const Device& device)
    : device_(device),
      kernels_(FourierKernelsFor<T>(device.isa)),
      copy_(CopyKernelFor(device.isa, sizeof(T))),
      rows_(rows),
      length_(length),
      threads_(device.ThreadsForElements(4 * rows * length)) {
  if (!RadicesOf(length)) {
    padded_ = std::make_unique<Transform>(rows, QuickLength(2 * length - 1), device);
  } else if (length <= kLongestPass) {
    passes_.push_back({length, rows});
  } else {
    int64_t height = 1;
    for (int64_t i = 2; i * i <= length; ++i) height = length % i == 0 ? i : height;
    passes_ = {{height, length / height}, {length / height, height}};
  }
}

template <typename T>
void Transform<T>::Prepare() {
  if (padded_) return PrepareConvolution();
  for (Pass& pass : passes_) {
    pass.radices = RadicesOf(pass.length).value_or(std::vector<int>());
    for (int64_t power = 0; power < pass.length; ++power) {
      const std::complex<T> root(RootOfUnity(power, pass.length));
      pass.roots.insert(pass.roots.end(), {root.real(), root.imag()});
    }
  }
  if (passes_.size() == 1) return;
  Pass& first = passes_[0];
  const int64_t lanes = kernels_.lanes;
  first.twists.resize(2 * RoundUp(first.columns, lanes) * first.length);
  ParallelFor(threads_, first.columns, [&](int64_t column, int /*thread*/) {
    T* factor = &first.twists[2 * (column - column % lanes) * first.length + column % lanes];
    for (int64_t k = 0; k < first.length; ++k, factor += 2 * lanes) {
      const std::complex<T> root(RootOfUnity(k * column, length_));
      factor[0] = root.real();
      factor[lanes] = root.imag();
    }
  });
}

// j k is half of j^2 + k^2 - (k - j)^2. So the transform is a product with a chirp, a convolution
// with the chirp's conjugate, and another such product.
template <typename T>
void Transform<T>::PrepareConvolution() {
  padded_->Prepare();
  const int64_t size = padded_->length_;
  chirp_.resize(2 * length_);
  std::vector<T> taps(2 * size);
  for (int64_t k = 0, square = 0; k < length_; square = (square + 2 * k++ + 1) % (2 * length_)) {
    const std::complex<T> root(RootOfUnity(square, 2 * length_));
    chirp_[k] = root.real();
    chirp_[length_ + k] = root.imag();
    for (const int64_t place : {k, (size - k) % size}) {
      taps[place] = root.real() / static_cast<T>(size);
      taps[size + place] = -root.imag() / static_cast<T>(size);
    }
  }
  Transform single(1, size, device_);
  single.Prepare();
  std::vector<T> room(single.room());
  filter_.resize(2 * size);
  single.Run({taps.data(), taps.data() + size, size}, {filter_.data(), filter_.data() + size, size},
             room.data());
}

template <typename T>
int64_t Transform<T>::RoomOfAThread() const {
  return 4 * kernels_.lanes * RoundUp(passes_.back().length, 2);
}

template <typename T>
int64_t Transform<T>::room() const {
  if (padded_) return 4 * RoundUp(rows_ * padded_->length_, 16) + padded_->room();
  return (passes_.size() > 1 ? 2 * RoundUp(rows_ * length_, 16) : 0) + threads_ * RoomOfAThread();
}

template <typename T>
void Transform<T>::RunPass(const Pass& pass, int64_t matrices, const Signal<T>& x, Strides from,
                           const Signal<T>& y, Strides to, T* room) const {
  const int64_t lanes = kernels_.lanes;
  const int64_t bundles = CeilDiv(pass.columns, lanes);
  const int64_t size = 2 * lanes * pass.length;
  ParallelRanges(threads_, matrices * bundles, [&](int64_t first, int64_t last, int thread) {
    T* const own = room + thread * RoomOfAThread();
    for (int64_t task = first; task < last; ++task) {
      const int64_t column = task % bundles * lanes;
      const int64_t count = std::min(lanes, pass.columns - column);
      const auto columns = [&](T* part, Strides strides) {
        return Tile{part + task / bundles * strides.matrix + column * strides.column,
                    strides.sample, strides.column};
      };
      if (count < lanes || x.real == nullptr || x.imaginary == nullptr) std::fill_n(own, size, 0);
      if (from.sample == 2 && x.real != nullptr && x.imaginary == x.real + 1) {
        // Parts that alternate, as they do in a bundle, need only one transposition.
        const Tile source = columns(x.real, {from.matrix, 1, from.column});
        copy_(&source, {own, lanes, 1}, 2 * pass.length, count);
      } else {
        for (const int64_t part : {0, 1}) {
          T* const given = part == 0 ? x.real : x.imaginary;
          if (given == nullptr) continue;
          const Tile source = columns(given, from);
          copy_(&source, {own + part * lanes, 2 * lanes, 1}, pass.length, count);
        }
      }
      T* const bundle = kernels_.transform(pass.radices, pass.roots.data(), own, own + size);
      if (!pass.twists.empty())
        kernels_.twist(&pass.twists[task % bundles * size], pass.length, bundle);
      for (const int64_t part : {0, 1}) {
        const Tile result = {bundle + part * lanes, 2 * lanes, 1};
        copy_(&result, columns(part == 0 ? y.real : y.imaginary, to), pass.length, count);
      }
    }
  });
}

template <typename T>
void Transform<T>::Convolve(const Signal<T>& x, const Signal<T>& y, T* room) const {
  const int64_t size = padded_->length_;
  const Signal<T> samples = TakeSignal(room, rows_, size);
  const Signal<T> spectrum = TakeSignal(room, rows_, size);
  const auto for_each_row = [&](const auto& visit) {
    ParallelRanges(threads_, rows_, [&](int64_t first, int64_t last, int /*thread*/) {
      for (int64_t row = first; row < last; ++row) visit(row);
    });
  };
  const auto copy = [&](T* from, int64_t from_step, T* to, int64_t to_step) {
    const Tile source = {from, 0, from_step};
    copy_(&source, {to, 0, to_step}, 1, length_);
  };
  for_each_row([&](int64_t row) {
    const Split<T> padded = samples.Row(row);
    for (const auto& [given, part] :
         {std::pair(x.real, padded.real), {x.imaginary, padded.imaginary}}) {
      if (given != nullptr) copy(given + row * x.row_stride, x.step, part, 1);
      std::fill(part + (given != nullptr ? length_ : 0), part + size, 0);
    }
    kernels_.multiply(samples.ConstRow(row), PartsOf(chirp_), length_, padded);
  });
  padded_->Run(samples, spectrum, room);
  for_each_row([&](int64_t row) {
    kernels_.multiply(spectrum.ConstRow(row), PartsOf(filter_), size, spectrum.Row(row));
  });
  padded_->Run(spectrum.Swapped(), samples.Swapped(), room);
  for_each_row([&](int64_t row) {
    kernels_.multiply(samples.ConstRow(row), PartsOf(chirp_), length_, samples.Row(row));
    copy(samples.Row(row).real, 1, y.Row(row).real, y.step);
    copy(samples.Row(row).imaginary, 1, y.Row(row).imaginary, y.step);
  });
}

template <typename T>
void Transform<T>::Run(const Signal<T>& x, const Signal<T>& y, T* room) const {
  if (padded_) return Convolve(x, y, room);
  if (passes_.size() == 1)
    return RunPass(passes_[0], 1, x, {0, x.step, x.row_stride}, y, {0, y.step, y.row_stride}, room);
  const int64_t height = passes_[0].length;
  const int64_t width = passes_[1].length;
  const Signal<T> between = TakeSignal(room, rows_, length_);
  RunPass(passes_[0], rows_, x, {x.row_stride, width * x.step, x.step}, between,
          {length_, 1, height}, room);
  RunPass(passes_[1], rows_, between, {length_, height, 1}, y,
          {y.row_stride, height * y.step, y.step}, room);
}

template class Transform<float>;
template class Transform<double>;

}  // namespace geartrain::cpu
